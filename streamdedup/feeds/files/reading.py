"""Reads files and folders as batches of records.

To add a format, write a module beside this one that defines a `FileFormat`, and list it in `FORMATS`.
"""

import io
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from streamdedup.errors import InputError
from streamdedup.feeds.files.archives import TAR, ZIP, files_under, refuse_path
from streamdedup.feeds.files.base import (
    MOST_BATCH_RECORDS,
    FileFormat,
    InputFile,
    RecordBatch,
    grouped,
    printable_name,
    size_of,
)
from streamdedup.feeds.files.json_files import JSON
from streamdedup.feeds.files.news_feeds import NEWS_FEED
from streamdedup.feeds.files.parquet import PARQUET
from streamdedup.feeds.files.streams import BLOCK_BYTES, STANDARD_INPUT, Stream
from streamdedup.feeds.files.tables import CSV, WORKBOOK
from streamdedup.feeds.files.text import HTML, TEXT, WHOLE_FILE
from streamdedup.feeds.files.warc import WARC
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Reading

_FIRST_BATCH_RECORDS = 125
_DEEPEST_ARCHIVE = 3
_MOST_SKIPPED_KINDS_SHOWN = 10

# Where two formats would take a file, the earlier one does.
FORMATS = (TAR, ZIP, WORKBOOK, PARQUET, WARC, NEWS_FEED, JSON, HTML, CSV, TEXT, WHOLE_FILE)


class InputFiles:
    """The records of `paths`, in order. A path that does not exist raises InputError before anything is read.

    One thread reads the batches. Any other may ask how far it has come.
    """

    def __init__(self, paths: Sequence[Path], settings: FeedSettings, block_bytes: int = BLOCK_BYTES) -> None:
        self.paths: list[Path] = []
        self._in_folder: list[bool] = []
        for path in paths:
            is_folder = _is_folder(path)
            found = files_under(path) if is_folder else [path]
            self.paths += found
            self._in_folder += [is_folder] * len(found)
        self._settings = settings
        self._block_bytes = block_bytes
        self._skipped: Counter[str] = Counter()
        self._finished_bytes = 0
        self._stream: Stream | None = None

    @property
    def bytes_read(self) -> int:
        stream = self._stream
        return self._finished_bytes + (stream.bytes_read if stream else 0)

    def total_bytes(self) -> int | None:
        """Returns None when a pipe is among the inputs."""
        if any(path == STANDARD_INPUT or not path.is_file() for path in self.paths):
            return None
        return sum(path.stat().st_size for path in self.paths)

    def describe_skipped(self) -> list[str]:
        """Returns a line for each kind of thing that was no message. Call it once the batches have ended."""
        commonest = self._skipped.most_common(_MOST_SKIPPED_KINDS_SHOWN)
        if others := self._skipped.total() - sum(count for _, count in commonest):
            commonest.append(("other kinds", others))
        return [f"{count:,} skipped: {kind}" for kind, count in commonest if count]

    def batches(self) -> Iterator[RecordBatch]:
        """Yields the records as they arrive.

        Never holds records back to wait for more input. Raises InputError at a file that cannot be read.
        """
        return _start_small(_join_whole_files(self._read_paths()))

    def _read_paths(self) -> Iterator[RecordBatch]:
        for path, in_folder in zip(self.paths, self._in_folder, strict=True):
            with _open(path) as source:
                self._finished_bytes, self._stream = self.bytes_read, None
                self._stream = Stream(source, printable_name(path), self._block_bytes)
                yield from _read_file(InputFile(self._stream, self._settings, self._skipped, in_folder))


def read_batches(paths: Sequence[Path], settings: FeedSettings) -> Iterator[list[Reading]]:
    """Yields a reading for each record of `paths`, in order. Raises InputError at a file that cannot be read."""
    with RecordReader(settings) as reader:
        for batch in InputFiles(paths, settings).batches():
            yield batch.read(reader)


def _is_folder(path: Path) -> bool:
    if path == STANDARD_INPUT:
        return False
    try:
        path.stat()
    except OSError as error:
        refuse_path(error)
    return path.is_dir()


def _open(path: Path) -> io.FileIO:
    try:
        return io.FileIO(0, closefd=False) if path == STANDARD_INPUT else io.FileIO(path)
    except OSError as error:
        raise InputError(f"cannot read {printable_name(path)}: {error.strerror}") from None


def _read_file(file: InputFile, archives_around: int = 0) -> Iterator[RecordBatch]:
    if archives_around > _DEEPEST_ARCHIVE:
        raise InputError(f"{file.name} lies more than {_DEEPEST_ARCHIVE} archives deep; unpack the outer ones")
    for part in _format_of(file).read(file):
        if isinstance(part, InputFile):
            yield from _read_file(part, archives_around + 1)
        else:
            yield part


def _join_whole_files(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Merges the batches of files that are one message each, which would be slow to judge one at a time."""
    for are_whole_files, run in groupby(batches, key=lambda batch: batch.are_whole_files):
        if not are_whole_files:
            yield from run
            continue
        for group in grouped(run, lambda batch: size_of(batch.items[0])):
            yield group[0]._replace(items=[batch.items[0] for batch in group])


def _start_small(batches: Iterator[RecordBatch]) -> Iterator[RecordBatch]:
    """Cuts the first batches small, so that deciding starts while the next are still being prepared."""
    size = _FIRST_BATCH_RECORDS
    for batch in batches:
        start = 0
        while start < len(batch.items):
            yield batch.slice(start, size)
            start += size
            size = min(2 * size, MOST_BATCH_RECORDS)


def _format_of(file: InputFile) -> FileFormat:
    """Returns the file's format. Blocks until its first line has arrived."""
    by_signature = next((format for format in FORMATS if format.has_signature(file)), None)
    if by_signature and by_signature.is_archive:
        return by_signature  # `--format` is then meant for the files inside.
    if file.settings.format != "auto":
        return next(format for format in FORMATS if format.name == file.settings.format)

    by_suffix = next((format for format in FORMATS if file.suffix in format.suffixes), None)
    if known := by_signature or by_suffix:
        return known
    if file.in_folder:
        return WHOLE_FILE
    return next((format for format in FORMATS if format.looks_like(file)), TEXT)
