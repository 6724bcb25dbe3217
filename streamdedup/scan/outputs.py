"""Where a scan's results go: the verdicts, the records of each outcome, the stories and the progress bar."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import asdict, replace

from streamdedup.errors import SettingsError, StreamdedupError
from streamdedup.feeds.files.archives import WORKBOOK_SUFFIXES
from streamdedup.feeds.files.base import RecordBatch, as_record, content_suffix
from streamdedup.feeds.files.parquet import ParquetOutput
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.files.streams import STANDARD_INPUT
from streamdedup.feeds.reader import emitted_fields, emitted_text
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord, Rejection
from streamdedup.scan.report import ScanReport
from streamdedup.scan.results import (
    Output,
    ScannedBatch,
    Totals,
    create,
    keeping,
    open_scratch_database,
    writing,
)

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")

_SCHEMA = "CREATE TABLE stories (story TEXT PRIMARY KEY, record BLOB) WITHOUT ROWID"
# The order must not depend on where batches began, which differs when a scan is resumed.
_LARGEST_FIRST = "SELECT record FROM stories ORDER BY json_extract(CAST(record AS TEXT), '$.messages') DESC, story"


@dataclass(frozen=True)
class Destinations:
    """Where the results go. `records` has a file for each outcome whose records are wanted."""

    verdicts: BinaryIO
    records: Mapping[str, Path] = field(default_factory=dict)
    report: Path | None = None
    progress: bool = False
    stories: Path | None = None

    @property
    def paths(self) -> list[Path]:
        return [path for path in (*self.records.values(), self.report, self.stories) if path]


def open_outputs(
    to: Destinations,
    files: InputFiles,
    named_inputs: Sequence[Path],
    feed: FeedSettings,
    match: MatchSettings,
    totals: Totals,
) -> Iterator[Output]:
    """Opens each output in turn, which empties its file. The caller closes them."""
    for outcome, path in to.records.items():
        yield RecordFile(path, outcome, as_text=feed.emit == "text")
    yield VerdictLines(to.verdicts, with_text=feed.emit == "text")
    if to.stories:
        yield StoryFile(to.stories)
    if to.report:
        yield ScanReport(to.report, named_inputs, match, totals)
    if to.progress:
        yield ProgressBar(files, totals)


def refuse_overlap(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    """Raises SettingsError if an output is also an input or another output, since opening it would empty it."""
    if not outputs:
        return
    taken = {_file_identity(Path("/dev/stdin") if path == STANDARD_INPUT else path) for path in inputs}
    for path in outputs:
        if _file_identity(path) in taken and not path.is_char_device():
            raise SettingsError(f"{path} is also an input or another output; choose another name")
        taken.add(_file_identity(path))


def _file_identity(path: Path) -> object:
    """Returns a value that is equal for two names of one file."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return status.st_dev, status.st_ino


class VerdictLines(Output):
    """Writes a line of JSON for each verdict and, `with_text`, what was extracted from its record."""

    def __init__(self, stream: BinaryIO, with_text: bool) -> None:
        self._stream, self._with_text = stream, with_text
        self._encoder = msgspec.json.Encoder()

    def write(self, batch: ScannedBatch) -> None:
        lines: list[Any] = [
            replace(verdict, original_source=None) if verdict.original_source is not None else verdict
            for verdict in batch.verdicts
        ]
        if self._with_text:
            texts = [emitted_fields(each) if isinstance(each, Document) else {} for each in batch.readings]
            lines = [asdict(line) | text for line, text in zip(lines, texts, strict=True)]
        # A line must not depend on the file's name or layout. Inside a string, these quotes would be escaped.
        encoded = self._encoder.encode_lines(lines).replace(b',"original_source":null', b"")
        with writing("the verdicts"):
            self._stream.write(encoded)
            self._stream.flush()


class RecordFile(Output):
    """Writes the records of one outcome, in the format that the file's name asks for.

    With `as_text`, each message's title and text take the place of its record.
    """

    def __init__(self, path: Path, outcome: str, as_text: bool) -> None:
        self._path, self._outcome, self._as_text = path, outcome, as_text
        suffix, is_parquet = content_suffix(path), path.suffix.lower() == ".parquet"
        if suffix in (*WORKBOOK_SUFFIXES, ".parquet") and not is_parquet:
            raise SettingsError(f"cannot write the format of {path}; end its name in .jsonl, .csv, .tsv or .parquet")
        with writing(path):
            self._file = ParquetOutput(path) if is_parquet else _LineOutput(path, _SEPARATORS.get(suffix))

    def write(self, batch: ScannedBatch) -> None:
        rows = [row for row, verdict in enumerate(batch.verdicts) if verdict.verdict == self._outcome]
        with writing(self._path):
            self._file.write(_extracted(batch) if self._as_text else batch.records, rows)

    def close(self) -> None:
        with writing(self._path):
            self._file.close()


def _extracted(batch: ScannedBatch) -> RecordBatch:
    """Returns records of each message's title and text. A dead letter stays as it is."""
    items = list(batch.records.items)
    for row, reading in enumerate(batch.readings):
        if isinstance(reading, Document):
            items[row] = RawRecord(emitted_text(reading), reading.source)
        elif batch.records.are_whole_files:
            items[row] = as_record(batch.records.record(row), reading.id)
    return RecordBatch(items, settings=batch.records.settings)


class _LineOutput:
    """Writes a record on each line, and flushes each batch so that the file can be read meanwhile.

    With a `separator` it is a table, whose columns are the fields of the first batch that has records for it.
    """

    def __init__(self, path: Path, separator: str | None) -> None:
        self._path, self._separator = path, separator
        self._file = create(path)
        self._columns: list[str] = []

    def write(self, batch: RecordBatch, rows: Sequence[int]) -> None:
        if self._separator:
            self._file.write(self._as_table([batch.record(row) for row in rows], self._separator))
        else:
            self._file.write(b"".join([_as_line(batch, row) + b"\n" for row in rows]))
        self._file.flush()

    def close(self) -> None:
        self._file.close()

    def _as_table(self, records: list[dict[str, Any]], separator: str) -> bytes:
        text = io.StringIO()
        writer = csv.writer(text, delimiter=separator)
        if records and not self._columns:
            self._columns = list(dict.fromkeys(name for record in records for name in record))
            text.write("\ufeff")  # Excel takes a file without it for the local charset.
            writer.writerow(map(_as_cell, self._columns))
        for record in records:
            if extra := record.keys() - self._columns:
                raise StreamdedupError(f"{self._path} has no column for the field {min(extra)!r}; write to .jsonl")
            writer.writerow(_as_cell(record.get(name)) for name in self._columns)
        return text.getvalue().encode(errors="replace")


def _as_line(records: RecordBatch, row: int) -> bytes:
    item = records.items[row]
    if isinstance(item, Rejection) or records.are_whole_files:
        return msgspec.json.encode(records.record(row))
    return item.value.strip().replace(b"\r\n", b" ").replace(b"\n", b" ")


def _as_cell(value: Any) -> str:
    """Returns a value as a cell. Text that starts like a formula gets an apostrophe, so that it stays text."""
    if value is None:
        return ""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()
    is_signed_number = value[:1] in ("+", "-") and value[1:].replace(".", "", 1).isdecimal()
    return f"'{value}" if value.startswith(_FORMULA_STARTS) and not is_signed_number else value


class StoryFile(Output):
    """Writes the last record of each story once the scan has ended, since any story may still grow until then."""

    def __init__(self, path: Path) -> None:
        if content_suffix(path) in (".csv", ".tsv", ".parquet", *WORKBOOK_SUFFIXES):
            raise SettingsError(f"--stories-out writes JSON Lines; name it {path.stem}.jsonl")
        self._path = path
        self._file = create(path)
        self._database = open_scratch_database(_SCHEMA)

    def write(self, batch: ScannedBatch) -> None:
        records = [(story, record) for story, record in batch.story_updates if record is not None]
        with keeping("the stories' records"):
            self._database.executemany("INSERT OR REPLACE INTO stories VALUES (?, ?)", records)

    def finish(self) -> None:
        with keeping("the stories' records"), writing(self._path):
            self._file.writelines(record + b"\n" for [record] in self._database.execute(_LARGEST_FIRST))

    def close(self) -> None:
        self._database.close()
        with writing(self._path):
            self._file.close()


class ProgressBar(Output):
    def __init__(self, files: InputFiles, totals: Totals) -> None:
        from rich.console import Console
        from rich.progress import Progress

        self._files, self._totals = files, totals
        self._bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        self._task = self._bar.add_task("reading", total=files.total_bytes())
        self._bar.start()

    def write(self, batch: ScannedBatch) -> None:
        counts = f"{self._totals.records:,} records, {self._totals.outcomes['duplicate']:,} duplicates"
        self._bar.update(self._task, completed=self._files.bytes_read, description=counts)

    def close(self) -> None:
        self._bar.stop()
