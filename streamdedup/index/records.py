"""What is stored for each kept document, under its number: its time, id, source and evidence."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array, kernel
from streamdedup.errors import InputError
from streamdedup.ragged import Ragged, Spans, rows_as_bytes

LONGEST_LABEL = 0xFFFF
_KEY = np.dtype([("prefix", "S1"), ("number", ">u8")])
_HEAD = np.dtype([("time", "<i8"), ("id_size", "<u2"), ("source_size", "<u2")])
_HEAD_BYTES = _HEAD.itemsize


class Records(NamedTuple):
    """Many records, read where they lie."""

    times: Array
    ids: Spans
    evidence: Spans

    @classmethod
    def of(cls, packed: Sequence[bytes]) -> "Records":
        values, starts = Ragged.of_bytes(packed)
        heads = values[starts[:-1, None] + np.arange(_HEAD_BYTES)].view(_HEAD).ravel()
        id_starts = starts[:-1] + _HEAD_BYTES
        id_ends = id_starts + heads["id_size"]
        return cls(
            heads["time"], Spans(values, id_starts, id_ends), Spans(values, id_ends + heads["source_size"], starts[1:])
        )


def pack_records(times: Array, ids: Sequence[str], sources: Sequence[str], evidence: Sequence[bytes]) -> list[bytes]:
    heads = np.empty(len(times), _HEAD)
    heads["time"] = times
    labels = [[label.encode("utf-8", "surrogatepass") for label in column] for column in (ids, sources)]
    for name, column in zip(("id_size", "source_size"), labels, strict=True):
        heads[name] = sizes = np.fromiter(map(len, column), np.int64, len(column))
        if sizes.max(initial=0) > LONGEST_LABEL:
            raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes")
    return list(map(b"".join, zip(rows_as_bytes(heads), *labels, evidence, strict=True)))


def id_and_source(packed: bytes) -> tuple[str, str]:
    source_at = _HEAD_BYTES + (packed[8] | packed[9] << 8)
    id, source = packed[_HEAD_BYTES:source_at], packed[source_at : source_at + (packed[10] | packed[11] << 8)]
    return id.decode("utf-8", "surrogatepass"), source.decode("utf-8", "surrogatepass")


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
