"""What one batch does to the store. The changelog holds exactly this: documents, memos and entries, never buckets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec
import numpy as np

from streamdedup.errors import CorruptStateError
from streamdedup.index.memos import MEMO_WORDS
from streamdedup.index.records import record_keys
from streamdedup.index.store import Writes
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import starts_of

_ENVELOPE_BYTES = 64
_RECORD_FRAME_BYTES = 5
_NUMBER_BYTES = 9
_WRITE_FRAME_BYTES = 16
_MEMO_BYTES = 8 * MEMO_WORDS


class _Encoded(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A MessagePack array. `rows` holds each document's number, sketch and keys as little-endian 64-bit words.

    Each of `writes` is a MessagePack map. A value too large for one record comes as several `pieces`: its key, where
    in the value the piece begins, and its bytes.
    """

    clock: int
    last_number: int
    sketch_words: int = 0
    rows: bytes = b""
    records: list[bytes] = []
    forgotten: list[int] = []
    clock_state: bytes = b""
    writes: list[bytes] = []
    memos: bytes = b""
    pieces: list[tuple[bytes, int, bytes]] = []


_DECODER = msgspec.msgpack.Decoder(_Encoded)
_WRITES_DECODER = msgspec.msgpack.Decoder(Writes)


class SearchNotes(NamedTuple):
    """What the search for a batch learned. It is left out of the changelog, since no verdict depends on it.

    `is_new` tells which keys of the added documents had no bucket, which spares a flush some reads. The counts
    are for the metrics.
    """

    is_new: Array
    postings_examined: int
    full_buckets: int


@dataclass(frozen=True, slots=True, eq=False)
class Changes:
    """Documents to add, one a row; numbers to forget after that; and where the clock and the numbering then stand.

    `clock_state` is the encoded `Clock`, and `clock` its time. `memos` has a row for each memo: see memos.py. `writes`
    are the other parts' entries in the store, such as stories and the decision log, and are opaque here.
    """

    clock: int
    last_number: int
    numbers: Array
    sketches: Array
    keys: Array
    records: list[bytes]
    forgotten: Sequence[int] = ()
    clock_state: bytes = b""
    writes: Writes = field(default_factory=dict)
    memos: Array = field(default_factory=lambda: np.empty((0, MEMO_WORDS), "<u8"))
    notes: SearchNotes | None = None

    @classmethod
    def without_documents(cls, clock: int, last_number: int, clock_state: bytes) -> "Changes":
        nothing = np.empty((0, 1), np.uint64)
        return cls(clock, last_number, nothing[:, 0], nothing, nothing, [], clock_state=clock_state)

    def rows(self) -> Array:
        """Returns each added document's number, sketch and keys."""
        return np.concatenate([self.numbers[:, None], self.sketches, self.keys], axis=1, dtype="<u8")

    def rows_to_file(self, width: int) -> Array:
        """Returns the rows of the documents and then those of the memos, widened to `width`."""
        rows = padded(self.rows(), width)
        return np.concatenate([rows, padded(self.memos, width)]) if len(self.memos) else rows

    def encode(self, max_bytes: int) -> list[bytes]:
        """Returns the changelog's values, which belong in one transaction.

        Only the clock, or a document's keys, can make a value exceed `max_bytes`.
        """
        room = max_bytes - _ENVELOPE_BYTES
        records, writes = self.records, self.writes
        if large := [row for row, record in enumerate(records) if len(record) > room // 2]:
            # Each of these goes as a write, which can be cut into pieces, and leaves an empty record in its row.
            records, writes = records.copy(), writes.copy()
            for row, key in zip(large, record_keys(self.numbers[large]), strict=True):
                records[row], writes[key] = b"", records[row]
        parts = list(self._encode_documents(records, room))
        step = max(room // _NUMBER_BYTES, 1)
        for start in range(0, len(self.forgotten), step):
            parts.append(_Encoded(self.clock, self.last_number, forgotten=list(self.forgotten[start : start + step])))
        step = max(room // _MEMO_BYTES, 1)
        for start in range(0, len(self.memos), step):
            parts.append(_Encoded(self.clock, self.last_number, memos=self.memos[start : start + step].tobytes()))
        parts += self._encode_writes(writes, room)
        parts.append(_Encoded(self.clock, self.last_number, clock_state=self.clock_state))
        return [msgspec.msgpack.encode(part) for part in parts]

    def _encode_documents(self, records: list[bytes], room: int) -> Iterator[_Encoded]:
        rows = self.rows()
        bytes_before = starts_of(records) + np.arange(len(rows) + 1) * (8 * rows.shape[1] + _RECORD_FRAME_BYTES)
        start = 0
        while start < len(rows):
            fitting = int(np.searchsorted(bytes_before, bytes_before[start] + room, "right")) - 1
            end = max(fitting, start + 1)
            last_number, sketch_words = int(self.numbers[end - 1]), self.sketches.shape[1]
            yield _Encoded(self.clock, last_number, sketch_words, rows[start:end].tobytes(), records[start:end])
            start = end

    def _encode_writes(self, writes: Writes, room: int) -> Iterator[_Encoded]:
        some: Writes = {}
        room_left = room
        for key, value in writes.items():
            size = len(key) + len(value or b"") + _WRITE_FRAME_BYTES
            if value and size > room:
                step = room - len(key) - _WRITE_FRAME_BYTES
                for at in range(0, len(value), step):
                    yield _Encoded(self.clock, self.last_number, pieces=[(key, at, value[at : at + step])])
                continue
            if size > room_left:
                yield _Encoded(self.clock, self.last_number, writes=[msgspec.msgpack.encode(some)])
                some, room_left = {}, room
            some[key] = value
            room_left -= size
        if some:
            yield _Encoded(self.clock, self.last_number, writes=[msgspec.msgpack.encode(some)])

    @classmethod
    def decode(cls, values: Sequence[bytes]) -> "Changes":
        """Joins the values of one or more transactions, given in order. Raises `CorruptStateError` on a damaged one."""
        try:
            parts = [_DECODER.decode(value) for value in values]
            tables = [np.frombuffer(part.rows, "<u8").reshape(len(part.records), -1) for part in parts if part.records]
            memos = np.frombuffer(b"".join(part.memos for part in parts), "<u8").reshape(-1, MEMO_WORDS)
            writes = _joined_writes(parts)
        except (msgspec.DecodeError, ValueError) as error:
            raise CorruptStateError(f"a changelog record is damaged, or is from a newer release ({error})") from None
        tables = tables or [np.empty((0, 1), np.uint64)]
        width = max(table.shape[1] for table in tables)
        rows = np.concatenate([padded(table, width) for table in tables])
        keys_at = 1 + max(part.sketch_words for part in parts)
        records = [record for part in parts for record in part.records]
        for row in [row for row, record in enumerate(records) if not record]:
            records[row] = writes.pop(record_keys(rows[row : row + 1, 0])[0], None) or b""
        return cls(
            clock=parts[-1].clock,
            last_number=parts[-1].last_number,
            numbers=rows[:, 0].copy(),
            sketches=rows[:, 1:keys_at].copy(),
            keys=rows[:, keys_at:].copy(),
            records=records,
            forgotten=[number for part in parts for number in part.forgotten],
            clock_state=parts[-1].clock_state,
            writes=writes,
            memos=memos,
        )


def _joined_writes(parts: Sequence[_Encoded]) -> Writes:
    """Returns the net effect. It leaves out a value whose first pieces retention has deleted."""
    writes: Writes = {}
    for part in parts:
        for encoded in part.writes:
            writes.update(_WRITES_DECODER.decode(encoded))
        for key, at, piece in part.pieces:
            if at == 0:
                writes[key] = piece
            elif len(start := writes.get(key) or b"") == at:
                writes[key] = start + piece
    return writes


def padded(rows: Array, width: int) -> Array:
    """Widens rows with `NO_KEY`, since a memo and a document of an older format have fewer keys."""
    if rows.shape[1] == width:
        return rows
    wide = np.zeros((len(rows), width), rows.dtype)
    wide[:, : rows.shape[1]] = rows
    return wide
