"""What `scan` writes: verdict lines, files of records, and the summary."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, Self

import msgspec

from streamdedup.errors import SettingsError, StreamdedupError
from streamdedup.feeds import charsets
from streamdedup.feeds.files.files import Batch
from streamdedup.feeds.files.streams import STANDARD_INPUT
from streamdedup.feeds.records.payloads import parse_json
from streamdedup.feeds.rejections import RecordError
from streamdedup.model import RawRecord, Rejection, Verdict

_encoder = msgspec.json.Encoder()
_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class _Line(msgspec.Struct, gc=False):
    id: str
    verdict: str
    duplicate_of: str | None
    updates: str | None
    similarity: float | None
    fingerprint: str | None
    reason: str


@contextmanager
def writing(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamdedupError(f"cannot write {name}: {error.strerror}") from None


def print_verdicts(verdicts: Sequence[Verdict], output: BinaryIO) -> None:
    lines = [_Line(v.id, v.verdict, v.duplicate_of, v.updates, v.similarity, v.fingerprint, v.reason) for v in verdicts]
    with writing("the verdicts"):
        output.write(_encoder.encode_lines(lines))
        output.flush()


def refuse_overlap(inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
    """Opening an output empties it."""
    if not outputs:
        return
    taken = {_identity(Path("/dev/stdin") if path == STANDARD_INPUT else path) for path in inputs}
    for path in outputs:
        if _identity(path) in taken and not path.is_char_device():
            raise SettingsError(f"{path} is also an input or another output; choose another name")
        taken.add(_identity(path))


def _identity(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return path.absolute()
    return status.st_dev, status.st_ino


@dataclass
class Totals:
    outcomes: Counter[str] = field(default_factory=Counter)
    updates: int = 0
    rejections: Counter[str] = field(default_factory=Counter)
    first_rejections: dict[str, Rejection] = field(default_factory=dict)
    future_times: int = 0
    unreadable_times: int = 0
    seconds: float = 0

    @property
    def records(self) -> int:
        return self.outcomes.total()

    def add(self, verdicts: Sequence[Verdict], rejections: Iterable[Rejection]) -> None:
        outcomes = [verdict.verdict for verdict in verdicts]
        self.outcomes.update({outcome: outcomes.count(outcome) for outcome in set(outcomes)})
        self.updates += len([verdict for verdict in verdicts if verdict.updates is not None])
        for rejection in rejections:
            self.rejections[rejection.code] += 1
            self.first_rejections.setdefault(rejection.code, rejection)

    def describe(self) -> str:
        unique, duplicate, dead = (self.outcomes[outcome] for outcome in ("unique", "duplicate", "dead-letter"))
        lines = [
            f"{self.records:,} read in {self.seconds:.1f} s: {unique:,} unique ({self.updates:,} updating another), "
            f"{duplicate:,} duplicate ({duplicate / max(self.records, 1):.1%}), {dead:,} dead-letter"
        ]
        for code, count in self.rejections.most_common():
            first = self.first_rejections[code]
            lines.append(f"  {count:,} {code}, first at {first.id[:200]!r}: {first.reason}")
        if self.unreadable_times:
            lines.append(f"  {self.unreadable_times:,} with no readable time took the latest time before them")
        if self.future_times:
            lines.append(f"  {self.future_times:,} dated in the future took the present time")
        return "\n".join(lines)


class RecordFile:
    """The records of one outcome: a table if the name ends in .csv or .tsv, else one record a line."""

    def __init__(self, path: Path, outcome: str) -> None:
        self._path, self._outcome = path, outcome
        self._separator = _SEPARATORS.get(path.suffix.lower())
        self._columns: list[str] = []
        with writing(path):
            self._file = _create(path)

    def write(self, batch: Batch, verdicts: Sequence[Verdict]) -> None:
        chosen = (item for item, verdict in zip(batch.items, verdicts, strict=True) if verdict.verdict == self._outcome)
        lines = [_as_line(item, batch) for item in chosen]
        with writing(self._path):
            self._file.write(self._as_rows(lines, self._separator) if self._separator else b"".join(lines))
            self._file.flush()

    def _as_rows(self, lines: list[bytes], separator: str) -> bytes:
        records = [_as_record(line.decode(errors="replace")) for line in lines]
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
        return text.getvalue().encode()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with writing(self._path):
            self._file.close()


def _create(path: Path) -> Any:
    if path.suffix.lower() == ".gz":
        import gzip

        return gzip.open(path, "wb", compresslevel=6)
    return path.open("wb")


def _as_line(item: RawRecord | Rejection, batch: Batch) -> bytes:
    if isinstance(item, Rejection):
        return _encoder.encode({"id": item.id}) + b"\n"
    if batch.are_whole_files:
        return _encoder.encode({"id": item.source, "text": charsets.decode(item.value)}) + b"\n"
    return item.value.strip().replace(b"\r\n", b" ").replace(b"\n", b" ") + b"\n"


def _as_record(line: str) -> dict[str, Any]:
    try:
        record = parse_json(line)
    except RecordError:
        record = None
    return record if isinstance(record, dict) else {"text": line.rstrip("\n")}


def _as_cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula; after an apostrophe it stays text."""
    if not isinstance(value, str):
        return "" if value is None else _encoder.encode(value).decode()
    is_number = value[1:].replace(".", "", 1).isdecimal()
    return f"'{value}" if value.startswith(_FORMULA_STARTS) and not is_number else value
