"""What is stored for each kept document, under its number: a head of fixed size, then its id, source and evidence."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.errors import InputError
from streamdedup.kernels.jit import Array, kernel, tight, u64
from streamdedup.kernels.ragged import Ragged, Spans, rows_as_bytes

LONGEST_LABEL = 0xFFFF
_KEY = np.dtype([("prefix", "S1"), ("number", ">u8")])
_HEAD = np.dtype(
    [
        ("version", "<u4"),
        ("id_size", "<u2"),
        ("is_timed", "?"),
        ("format", "u1"),
        ("time", "<i8"),
        ("story", "<u8"),
        ("id_hash", "<u8"),
        ("source_size", "<u2"),
    ]
)
_OPAQUE_HEAD = np.dtype(f"V{_HEAD.itemsize}")  # NumPy copies this at once, and a `_HEAD` field by field.
_FORMAT = 2
_BYTES_A_CACHED_RECORD = 150  # Beside the record itself.


class Records(NamedTuple):
    """Many records, read where they lie. `heads` is a copy, with the fields of `_HEAD`."""

    heads: Array
    ids: Spans
    sources: Spans
    evidence: Spans

    @classmethod
    def of(cls, packed: Spans) -> "Records":
        values = packed.values
        heads = _head_at_every_byte(values, _OPAQUE_HEAD)[packed.starts].view(_HEAD)
        ids = packed.starts + _HEAD.itemsize
        sources = ids + heads["id_size"]
        evidence = sources + heads["source_size"]
        parts = Spans(values, ids, sources), Spans(values, sources, evidence), Spans(values, evidence, packed.ends)
        return cls(heads, *parts)

    def describe(self, row: int) -> tuple[str, str, int]:
        """Returns one record's id, source and time, which is -1 if it is unknown."""
        id, source = (as_labels(_one_of(part, row))[0] for part in (self.ids, self.sources))
        return id, source, int(self.heads["time"][row]) if self.heads["is_timed"][row] else -1


class RecordCache:
    """The newest records. Most candidates are recent, and a dict is ten times as quick as RocksDB's memtable.

    It holds two generations. When the younger has taken half of `memory`, the older is dropped.
    """

    def __init__(self, memory: int) -> None:
        self._room = self._half = memory // 2
        self._younger: dict[int, bytes] = {}
        self._older: dict[int, bytes] = {}

    def add(self, numbers: Iterable[int], records: Sequence[bytes]) -> None:
        size = sum(map(len, records)) + _BYTES_A_CACHED_RECORD * len(records)
        if size > self._room:
            self._older, self._younger, self._room = self._younger, {}, self._half
        if size <= self._room:
            self._younger.update(zip(numbers, records, strict=True))
            self._room -= size

    def remove(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            self._younger.pop(number, None)
            self._older.pop(number, None)

    def get(self, numbers: Iterable[int]) -> list[bytes | None]:
        younger, older = self._younger, self._older
        return [younger.get(number) or older.get(number) for number in numbers]


def pack_records(ids: Sequence[str], sources: Sequence[str], id_hashes: Array, evidence: Ragged) -> Ragged:
    """Makes a record for each document. Its time and story are left for `set_fields`."""
    heads = np.zeros(len(ids), _HEAD)
    heads["format"], heads["id_hash"] = _FORMAT, id_hashes
    labels = Ragged.of_utf8(ids), Ragged.of_utf8(sources)
    for name, column in zip(("id_size", "source_size"), labels, strict=True):
        sizes = column.sizes
        if len(column.values) > LONGEST_LABEL and sizes.max() > LONGEST_LABEL:
            raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes")
        heads[name] = sizes

    columns = Ragged.of_table(heads[:, None]), *labels, evidence
    room = sum(column.starts[-1] for column in columns) * 3 // 2  # The batch's stored candidates are put after it.
    records = Ragged(np.empty(room, np.uint8), np.zeros(len(ids) + 1, np.int64))
    _join_columns(*columns, records)
    return records


def set_fields(records: Ragged, **columns: Array) -> None:
    """Writes fields in the heads of the first records, in place."""
    heads = _head_at_every_byte(records.values, _HEAD)
    for name, column in columns.items():
        heads[name][records.starts[: len(column)]] = column


def as_labels(spans: Spans) -> list[str]:
    """Decodes ids or sources."""
    data, bounds = spans.values.data, zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)
    return [str(data[start:end], "utf-8", "surrogatepass") for start, end in bounds]


def record_keys(numbers: Sequence[int] | Array) -> list[bytes]:
    keys = np.empty(len(numbers), _KEY)
    keys["prefix"], keys["number"] = b"d", numbers
    return rows_as_bytes(keys)


def number_of(record_key: bytes) -> int:
    return int.from_bytes(record_key[1:])


def _one_of(spans: Spans, row: int) -> Spans:
    return Spans(spans.values, spans.starts[row : row + 1], spans.ends[row : row + 1])


def _head_at_every_byte(values: Array, head: np.dtype[np.void]) -> Array:
    """Views the bytes as overlapping heads, so that indexing by the records' starts reads or writes all at once."""
    return np.ndarray(max(len(values) - _HEAD.itemsize + 1, 0), head, values, strides=1)


@kernel
def _join_columns(heads: Ragged, ids: Ragged, sources: Ragged, evidence: Ragged, records: Ragged) -> None:
    for row in range(len(records.starts) - 1):
        end = _copy_row(heads, row, records.values, records.starts[row])
        end = _copy_row(ids, row, records.values, end)
        end = _copy_row(sources, row, records.values, end)
        records.starts[row + 1] = _copy_row(evidence, row, records.values, end)


@tight
def _copy_row(column: Ragged, row: int, target: Array, to: int) -> int:
    """Copies the row to `target[to:]`, and returns where it ends there."""
    values, start = column.values, column.starts[row]
    size: int = column.starts[row + 1] - start
    for at in range(size):
        target[u64(to + at)] = values[u64(start + at)]
    return to + size
