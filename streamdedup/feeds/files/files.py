"""Files and folders in, batches of records out. What a file holds is told from its content and its name."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from streamdedup.errors import InputError
from streamdedup.feeds import charsets
from streamdedup.feeds.files import json_files, tables
from streamdedup.feeds.files.streams import BLOCK_BYTES, STANDARD_INPUT, Stream, as_utf8, split_lines
from streamdedup.feeds.html import markup
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings, Format
from streamdedup.model import Document, RawRecord, Rejection

_BATCH_RECORDS = 4000
_FIRST_BATCH_RECORDS = 125  # Batches grow from this, so that deciding starts while the next are still being read.
_COMPRESSED = (".gz", ".zst", ".zstd", ".bz2", ".xz")
_BY_SUFFIX: dict[str, Format] = {
    **dict.fromkeys((".json", ".jsonl", ".ndjson"), "json"),
    **dict.fromkeys((".csv", ".tsv", ".tab"), "csv"),
    **dict.fromkeys((".html", ".htm", ".xhtml", ".shtml"), "html"),
}
_OTHER_FILES = {
    b"PK\x03\x04": "a ZIP archive or an Excel workbook; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "an Excel or Word file; save it as CSV or text",
    b"PAR1": "a Parquet file; export it as JSON Lines",
    b"Obj\x01": "an Avro container; export it as JSON Lines",
    b"%PDF": "a PDF; extract its text first",
}
_JSON_START = re.compile(rb'\s*(?:\[\s*)?\{\s*(?:["}]|$)|\s*\[\s*(?:\]\s*)?$|\s*\[\s*"[^"]*"\s*,')
_LINE_OF_AN_OBJECT = re.compile(rb"^[ \t]*\{.*\}[ \t\r]*$", re.M)
_PREAMBLE = re.compile(rb"\A(?:\s*+(?:```|//|#)[^\n]*+\n)++")  # Comments, or the fence of a pasted block.
_SPANS_LINES = re.compile(rb'\s*(?:\[|\{\s*\n|\{[^\n]*[,{\[][ \t\r]*\n\s*")')

Item = RawRecord | Rejection


class Batch(NamedTuple):
    """Records that are read in one way. A Rejection stands for one that could not even be cut out of its file."""

    items: Sequence[Item]
    format: Format
    are_whole_files: bool = False

    def read(self, reader: RecordReader) -> list[Document | Rejection]:
        raws = [item for item in self.items if isinstance(item, RawRecord)]
        results = reader.read(raws, self.format)
        if len(raws) == len(self.items):
            return results
        remaining = iter(results)
        return [next(remaining) if isinstance(item, RawRecord) else item for item in self.items]


class Files:
    """The records of `paths`, in order. Every path is checked at once, before any is read."""

    def __init__(self, paths: Sequence[Path], settings: FeedSettings) -> None:
        self._settings = settings
        self._files = [found for path in paths for found in _expand(path)]
        self._finished_bytes = 0
        self._stream: Stream | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path, _ in self._files]

    @property
    def bytes_read(self) -> int:
        return self._finished_bytes + (stream.bytes_read if (stream := self._stream) else 0)

    def total_bytes(self) -> int | None:
        """None when a pipe is among the inputs."""
        are_files = all(path != STANDARD_INPUT and path.is_file() for path in self.paths)
        return sum(path.stat().st_size for path in self.paths) if are_files else None

    def batches(self) -> Iterator[Batch]:
        """A batch never waits for input that has not arrived. Files that are one message each share batches."""
        whole: list[Item] = []
        whole_format: Format = "text"
        size, limit = 0, _FIRST_BATCH_RECORDS
        try:
            for batch in chain.from_iterable(self._batches_of(*file) for file in self._files):
                if whole and (not batch.are_whole_files or batch.format != whole_format or _is_full(whole, size)):
                    yield Batch(whole, whole_format, True)
                    whole, size = [], 0
                if batch.are_whole_files:
                    whole, whole_format = [*whole, *batch.items], batch.format
                    size += sum(len(item.value) for item in batch.items if isinstance(item, RawRecord))
                else:
                    items = iter(batch.items)
                    while some := list(islice(items, limit)):
                        yield Batch(some, batch.format)
                        limit = min(2 * limit, _BATCH_RECORDS)
        except InputError:
            if whole:
                yield Batch(whole, whole_format, True)
            raise
        if whole:
            yield Batch(whole, whole_format, True)

    def _batches_of(self, path: Path, in_folder: bool) -> Iterator[Batch]:
        self._finished_bytes, self._stream = self.bytes_read, None
        stream = self._stream = Stream(path)
        settings, name = self._settings, stream.name
        head, blocks = _peek(stream.blocks())
        format = settings.format if settings.format != "auto" else _format_of(path, name, head, in_folder, settings)
        if format == "warc":
            from streamdedup.feeds.files.archives import read_pages

            yield from _grouped(read_pages(blocks, name, settings))
        elif format in ("html", "whole-file") or (format == "text" and in_folder):
            # A page is recognised in a text too, so both kinds of file can share a batch.
            value = _at_most(blocks, settings.max_record_size + 1)
            yield Batch([RawRecord(value, name)], "html" if settings.format == "html" else "text", True)
        else:
            yield from _records(as_utf8(blocks, settings.charset), format, name, settings)


def read_batches(paths: Sequence[Path], settings: FeedSettings) -> Iterator[list[Document | Rejection]]:
    """One result for each record of `paths`, in order. A file that cannot be read raises InputError."""
    with RecordReader(settings) as reader:
        for batch in Files(paths, settings).batches():
            yield batch.read(reader)


def _expand(path: Path) -> list[tuple[Path, bool]]:
    """Each file, and whether it was found in a folder. Hidden files are left out, and `2` sorts before `10`."""
    if path == STANDARD_INPUT:
        return [(path, False)]
    try:
        path.stat()
    except OSError as error:
        _refuse(error)
    if not path.is_dir():
        return [(path, False)]
    found = []
    for folder, subfolders, names in os.walk(path, onerror=_refuse):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    found.sort(key=lambda file: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)), file))
    return [(file, True) for file in found if file.is_file()]


def _refuse(error: OSError) -> None:
    raise InputError(f"cannot read {error.filename}: {error.strerror}") from None


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    """Enough of the start to tell the format by, which is one line, and all the blocks."""
    head = b""
    for block in blocks:
        head += block
        if len(head) >= BLOCK_BYTES or b"\n" in head.lstrip()[:BLOCK_BYTES]:
            break
    return head, chain([head], blocks)


def _format_of(path: Path, name: str, head: bytes, in_folder: bool, settings: FeedSettings) -> Format:
    suffix = (path.with_suffix("") if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    if head.startswith(b"WARC/"):
        return "warc"
    if in_folder:
        return _BY_SUFFIX.get(suffix, "whole-file")
    for signature, kind in _OTHER_FILES.items():
        if head.startswith(signature) and (charsets.is_binary(head[:200]) or signature == b"%PDF"):
            raise InputError(f"{name} is {kind}")
    if head[257:263] in (b"ustar\0", b"ustar "):
        raise InputError(f"{name} is a tar archive; unpack it and scan the folder")
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    head = next(as_utf8([head[: 64 << 10]], settings.charset), b"")
    if _JSON_START.match(head):
        return "json"
    if head.lstrip().startswith(b"<") and markup.is_page(head.decode(errors="replace")):
        return "html"
    header = tables.find_header(head.splitlines()[:10], settings)
    if header and len(header.names) > 1:
        return "csv"
    if charsets.is_binary(head) and not _LINE_OF_AN_OBJECT.search(head):
        raise InputError(f"{name} is binary data; if it is text after all, set --format and --charset")
    return "auto" if suffix != ".txt" or _LINE_OF_AN_OBJECT.search(head) else "text"


def _records(blocks: Iterator[bytes], format: Format, name: str, settings: FeedSettings) -> Iterator[Batch]:
    longest = settings.max_record_size
    if format == "csv":
        yield from (Batch(rows, "json") for rows in tables.read_rows(split_lines(blocks, longest), name, settings))
        return
    head, blocks = _peek(blocks)
    head = _PREAMBLE.sub(b"", head, count=1)
    wrapper = json_files.wrapper_length(head, settings) if format == "json" else 0
    if wrapper or (format == "json" and _spans_lines(head)):
        blocks = chain([head[wrapper:]], islice(blocks, 1, None))
        pieces = json_files.split_values(blocks, name, longest, wrapped=bool(wrapper))
    else:
        pieces = split_lines(blocks, longest)
    count = 0
    for values in pieces:
        numbered = enumerate(values, count + 1)
        yield Batch([RawRecord(value, f"{name}:{n}") for n, value in numbered if not value.isspace()], format)
        count += len(values)


def _spans_lines(head: bytes) -> bool:
    """False of JSON Lines, even if the first line is broken."""
    first, second, *_ = [*(line.rstrip() for line in head[:BLOCK_BYTES].lstrip().split(b"\n", 2)[:2]), b""]
    starts_as_lines = (first.endswith(b"]") or first == b"{") and second.startswith((b"{", b"["))
    return _SPANS_LINES.match(head) is not None and not starts_as_lines


def _at_most(blocks: Iterable[bytes], size: int) -> bytes:
    value = b""
    for block in blocks:
        value += block
        if len(value) >= size:
            break
    return value[:size]


def _is_full(items: Sequence[Item], size: int) -> bool:
    return size >= BLOCK_BYTES or len(items) >= _BATCH_RECORDS


def _grouped(items: Iterable[Item]) -> Iterator[Batch]:
    group: list[Item] = []
    size = 0
    try:
        for item in items:
            group.append(item)
            size += len(item.value) if isinstance(item, RawRecord) else 0
            if _is_full(group, size):
                yield Batch(group, "json")
                group, size = [], 0
    except InputError:
        yield Batch(group, "json")
        raise
    yield Batch(group, "json")
