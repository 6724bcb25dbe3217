"""Writes new documents as the first release did, so that `seed` leaves an app readable by it."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from streamdedup.index.clock import COUNT_BITS
from streamdedup.kernels.fingerprints import Fingerprints
from streamdedup.kernels.ragged import rows_as_bytes
from streamdedup.model import Document, Verdict

_RECORD_HEAD = struct.Struct("<qHH")  # The time, and the sizes of the id and the source.
_FRAME_BYTES = 8
_ENVELOPE_BYTES = 64


class _Value(msgspec.Struct, array_like=True):
    clock: int
    last_number: int
    sketch_words: int
    rows: bytearray
    records: list[bytes]
    forgotten: list[int] = []


class Position(NamedTuple):
    """Format 1's clock is simply the greatest time so far."""

    clock: int
    last_number: int


def encode_changes(
    documents: Sequence[Document], prints: Fingerprints, verdicts: Sequence[Verdict], start: Position, max_bytes: int
) -> list[bytes]:
    """Returns the changelog values that add the unique documents. `prints` must be of format 1."""
    clock, number = start
    sketch_words = prints.sketches.shape[1]
    words = rows_as_bytes(np.hstack([prints.sketches, prints.keys]).astype("<u8"))
    values, size = [_Value(clock, number, sketch_words, bytearray(), [])], _ENVELOPE_BYTES
    for document, verdict, fixed, evidence in zip(documents, verdicts, words, prints.evidence.to_bytes(), strict=True):
        time = clock if document.time is None else document.time
        clock = max(clock, time)
        number = max(clock << COUNT_BITS, number + 1)
        if not verdict.is_duplicate:
            name, source = (text.encode("utf-8", "surrogatepass") for text in (document.id, document.source))
            record = _RECORD_HEAD.pack(time, len(name), len(source)) + name + source + evidence
            row = number.to_bytes(8, "little") + fixed
            needed = len(row) + len(record) + _FRAME_BYTES
            if size + needed > max_bytes and values[-1].records:
                values.append(_Value(clock, number, sketch_words, bytearray(), []))
                size = _ENVELOPE_BYTES
            values[-1].rows += row
            values[-1].records.append(record)
            size += needed
        values[-1].clock, values[-1].last_number = clock, number
    return [msgspec.msgpack.encode(value) for value in values]
