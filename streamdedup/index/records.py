"""What is stored for each kept document, under its number: a head of fixed size, then its id, source and evidence."""

import hashlib
import struct
from collections.abc import Callable, Sequence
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
# Format 1's head is the time and the two sizes. The time's last byte is 0 or 255, and lies where `format` now does.
_FORMAT_1_HEAD = struct.Struct("<qHH")
_FORMAT, _FORMAT_AT = 2, 7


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
    records = Ragged(np.empty(sum(column.starts[-1] for column in columns), np.uint8), np.zeros(len(ids) + 1, np.int64))
    _join_columns(*columns, records)
    return records


def set_fields(records: Ragged, **columns: Array) -> None:
    """Writes fields in the heads of the first records, in place."""
    heads = _head_at_every_byte(records.values, _HEAD)
    for name, column in columns.items():
        heads[name][records.starts[: len(column)]] = column


def is_format_1(record: bytes) -> bool:
    return bool(record) and record[_FORMAT_AT] != _FORMAT


def upgrade_all(
    records: list[bytes], numbers: Sequence[int], hash_ids: Callable[[list[str]], Array] | None = None
) -> list[bytes]:
    """Returns stored records in today's layout. One of format 1 becomes the start of a story of its own.

    Format 1 has no hash of the id, so that is 0 unless `hash_ids` is given.
    """
    rows = [row for row, record in enumerate(records) if is_format_1(record)]
    if not rows:
        return records
    heads, ids = np.empty(len(rows), _HEAD), []
    for at, row in enumerate(rows):
        time, id_size, source_size = _FORMAT_1_HEAD.unpack_from(records[row])
        labels = records[row][_FORMAT_1_HEAD.size : _FORMAT_1_HEAD.size + id_size + source_size]
        story = int.from_bytes(hashlib.blake2b(numbers[row].to_bytes(8) + labels, digest_size=8).digest())
        heads[at] = 1, id_size, time > 0, _FORMAT, time, story, 0, source_size
        ids.append(labels[:id_size].decode("utf-8", "surrogatepass"))
    if hash_ids:
        heads["id_hash"] = hash_ids(ids)
    result = records.copy()
    for row, head in zip(rows, rows_as_bytes(heads), strict=True):
        result[row] = head + records[row][_FORMAT_1_HEAD.size :]
    return result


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
