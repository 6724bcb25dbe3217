"""What is stored for each kept document, under its number: its time, id, source and evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, kernel, tight
from streamdedup.arrays.ragged import Ragged, Spans, rows_as_bytes
from streamdedup.errors import InputError

LONGEST_LABEL = 0xFFFF
_KEY = np.dtype([("prefix", "S1"), ("number", ">u8")])
_HEAD = np.dtype([("time", "<i8"), ("id_size", "<u2"), ("source_size", "<u2")])
_HEAD_BYTES = _HEAD.itemsize


class Records(NamedTuple):
    """Many records, read where they lie."""

    times: Array
    ids: Spans
    sources: Spans
    evidence: Spans

    @classmethod
    def of(cls, packed: Spans) -> "Records":
        values = packed.values
        heads = _heads(values, packed.starts).view(_HEAD).ravel()
        ids = packed.starts + _HEAD_BYTES
        sources = ids + heads["id_size"]
        evidence = sources + heads["source_size"]
        parts = Spans(values, ids, sources), Spans(values, sources, evidence), Spans(values, evidence, packed.ends)
        return cls(heads["time"], *parts)


def pack_records(ids: Sequence[str], sources: Sequence[str], evidence: Ragged) -> Ragged:
    """Their times are left for `stamp`."""
    heads = np.zeros(len(ids), _HEAD)
    labels = Ragged.of_utf8(ids), Ragged.of_utf8(sources)
    for name, column in zip(("id_size", "source_size"), labels, strict=True):
        if column.sizes.max(initial=0) > LONGEST_LABEL:
            raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes")
        heads[name] = column.sizes
    return Ragged(*_side_by_side((Ragged.of_table(heads[:, None]), *labels, evidence)))


def as_labels(spans: Spans) -> list[str]:
    """Ids or sources, as text."""
    data, bounds = spans.values.data, zip(spans.starts.tolist(), spans.ends.tolist(), strict=True)
    return [str(data[start:end], "utf-8", "surrogatepass") for start, end in bounds]


def record_keys(numbers: Sequence[int] | Array) -> list[bytes]:
    keys = np.empty(len(numbers), _KEY)
    keys["prefix"], keys["number"] = b"d", numbers
    return rows_as_bytes(keys)


def number_of(record_key: bytes) -> int:
    return int.from_bytes(record_key[1:])


@kernel
def are_equal(first: Spans, second: Spans) -> Array:
    equal: Array = first.ends - first.starts == second.ends - second.starts
    for row in range(len(equal)):
        for at in range(first.ends[row] - first.starts[row] if equal[row] else 0):
            equal[row] &= first.values[first.starts[row] + at] == second.values[second.starts[row] + at]
    return equal


@kernel
def stamp(values: Array, starts: Array, times: Array) -> None:
    """Writes each packed record's time."""
    for row in range(len(times)):
        for byte in range(8):
            values[starts[row] + byte] = times[row] >> 8 * byte


@kernel
def _heads(values: Array, starts: Array) -> Array:
    heads = np.empty((len(starts), _HEAD_BYTES), np.uint8)
    for row in range(len(starts)):
        _copy(values[starts[row] : starts[row] + _HEAD_BYTES], heads[row])
    return heads


@kernel
def _side_by_side(columns: tuple[Ragged, ...]) -> tuple[Array, Array]:
    """Joins the bytes of each row across the columns."""
    starts = np.zeros(len(columns[0].starts), np.int64)
    for column in columns:
        starts += column.starts
    values, filled = np.empty(starts[-1], np.uint8), starts.copy()
    for column in columns:
        _append_rows(column.values, column.starts, values, filled)
    return values, starts


@tight
def _append_rows(source: Array, starts: Array, values: Array, filled: Array) -> None:
    for row in range(len(starts) - 1):
        _copy(source[starts[row] : starts[row + 1]], values[filled[row] :])
        filled[row] += starts[row + 1] - starts[row]


@tight
def _copy(source: Array, target: Array) -> None:
    for at in range(len(source)):
        target[at] = source[at]
