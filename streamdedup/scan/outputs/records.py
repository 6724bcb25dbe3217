"""`--unique-out` and its like: the records of one outcome, in the format that the file's name asks for."""

import csv
import io
from abc import abstractmethod
from pathlib import Path
from typing import Any

import msgspec

from streamdedup.errors import SettingsError, StreamdedupError
from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.base import RecordBatch
from streamdedup.model import Rejection
from streamdedup.scan.batch import ScannedBatch
from streamdedup.scan.outputs.base import Output
from streamdedup.scan.writing import content_suffix, create, writing

_SEPARATORS = {".csv": ",", ".tsv": "\t"}
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def open_record_file(path: Path, outcome: str, charset: str | None) -> Output:
    """Opens a file in the format that its name asks for. `charset` is that of input files that are not UTF-8."""
    suffix = content_suffix(path)
    if path.suffix.lower() == ".parquet":
        return _ParquetFile(path, outcome)
    if suffix in (".xlsx", ".xls", ".ods", ".parquet"):
        raise SettingsError(f"cannot write the format of {path}; end its name in .jsonl, .csv, .tsv or .parquet")
    if suffix in _SEPARATORS:
        return _TableFile(path, outcome, _SEPARATORS[suffix])
    return _LinesFile(path, outcome, charset)


class _StreamedFile(Output):
    """A file that is flushed after each batch, so that it can be read while the scan runs."""

    def __init__(self, path: Path, outcome: str) -> None:
        self._path, self._outcome = path, outcome
        self._file = create(path)

    def write(self, batch: ScannedBatch) -> None:
        encoded = self._encode(batch.records, _rows_with(self._outcome, batch))
        with writing(self._path):
            self._file.write(encoded)
            self._file.flush()

    def close(self) -> None:
        with writing(self._path):
            self._file.close()

    @abstractmethod
    def _encode(self, records: RecordBatch, rows: list[int]) -> bytes: ...


class _LinesFile(_StreamedFile):
    """One record a line, as it came."""

    def __init__(self, path: Path, outcome: str, charset: str | None) -> None:
        super().__init__(path, outcome)
        self._charset = charset

    def _encode(self, records: RecordBatch, rows: list[int]) -> bytes:
        return b"".join([self._line(records, row) + b"\n" for row in rows])

    def _line(self, records: RecordBatch, row: int) -> bytes:
        item = records.items[row]
        if isinstance(item, Rejection):
            return msgspec.json.encode({"id": item.id})
        if records.are_whole_files:
            return msgspec.json.encode({"id": item.source, "text": to_text(item.value, self._charset)})
        return item.value.strip().replace(b"\r\n", b" ").replace(b"\n", b" ")


class _TableFile(_StreamedFile):
    """CSV or TSV. Its columns are the fields of the first batch that has records for it."""

    def __init__(self, path: Path, outcome: str, separator: str) -> None:
        super().__init__(path, outcome)
        self._separator = separator
        self._columns: list[str] = []

    def _encode(self, records: RecordBatch, rows: list[int]) -> bytes:
        chosen = [records.record(row) for row in rows]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=self._separator)
        if chosen and not self._columns:
            self._columns = list(dict.fromkeys(name for record in chosen for name in record))
            text.write("\ufeff")  # Excel takes a file without it for the local charset.
            writer.writerow(map(_as_cell, self._columns))
        for record in chosen:
            if extra := record.keys() - self._columns:
                raise StreamdedupError(f"{self._path} has no column for the field {min(extra)!r}; write to .jsonl")
            writer.writerow(_as_cell(record.get(name)) for name in self._columns)
        return text.getvalue().encode(errors="replace")


class _ParquetFile(Output):
    """It is whole only once it is closed."""

    def __init__(self, path: Path, outcome: str) -> None:
        from streamdedup.feeds.files.parquet_output import ParquetOutput

        self._path, self._outcome = path, outcome
        with writing(path):
            self._parquet = ParquetOutput(path)

    def write(self, batch: ScannedBatch) -> None:
        with writing(self._path):
            self._parquet.write(batch.records, _rows_with(self._outcome, batch))

    def close(self) -> None:
        with writing(self._path):
            self._parquet.close()


def _rows_with(outcome: str, batch: ScannedBatch) -> list[int]:
    return [row for row, verdict in enumerate(batch.verdicts) if verdict.verdict == outcome]


def _as_cell(value: Any) -> str:
    """Returns a value as a cell.

    A spreadsheet would run text that starts like a formula. After an apostrophe, it stays text.
    """
    if value is None:
        return ""
    if not isinstance(value, str):
        return msgspec.json.encode(value).decode()
    is_signed_number = value[:1] in ("+", "-") and value[1:].replace(".", "", 1).isdecimal()
    return f"'{value}" if value.startswith(_FORMULA_STARTS) and not is_signed_number else value
