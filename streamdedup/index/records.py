"""What is stored for each kept document, under its number."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array
from streamdedup.errors import InputError
from streamdedup.ragged import rows_as_bytes

LONGEST_LABEL = 0xFFFF
_KEY = np.dtype([("prefix", "S1"), ("number", ">u8")])
_HEAD = struct.Struct("<qHH")


class Record(NamedTuple):
    time: int
    id: str
    source: str
    evidence: bytes


def pack_record(time: int, id: str, source: str, evidence: bytes) -> bytes:
    id_bytes, source_bytes = id.encode("utf-8", "surrogatepass"), source.encode("utf-8", "surrogatepass")
    try:
        return b"".join((_HEAD.pack(time, len(id_bytes), len(source_bytes)), id_bytes, source_bytes, evidence))
    except struct.error:
        raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes") from None


def unpack_record(packed: bytes) -> Record:
    time, id_size, source_size = _HEAD.unpack_from(packed)
    source_at = _HEAD.size + id_size
    evidence_at = source_at + source_size
    id = packed[_HEAD.size : source_at].decode("utf-8", "surrogatepass")
    return Record(time, id, packed[source_at:evidence_at].decode("utf-8", "surrogatepass"), packed[evidence_at:])


def record_keys(numbers: Sequence[int] | Array) -> list[bytes]:
    keys = np.empty(len(numbers), _KEY)
    keys["prefix"], keys["number"] = b"d", numbers
    return rows_as_bytes(keys)


def number_of(record_key: bytes) -> int:
    return int.from_bytes(record_key[1:])
