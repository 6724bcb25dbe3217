"""What one batch does to the index. The changelog stores exactly this: documents, never postings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged, starts_of
from streamdedup.errors import CorruptStateError
from streamdedup.index.records import Records, as_labels

_ENVELOPE_BYTES = 64
_RECORD_FRAME_BYTES = 5


class _Encoded(msgspec.Struct, array_like=True):
    """A MessagePack array. `rows` holds each document's number, sketch and keys as little-endian 64-bit words."""

    clock: int
    last_number: int
    sketch_words: int
    rows: bytes
    records: list[bytes]
    forgotten: list[int]


_DECODER = msgspec.msgpack.Decoder(_Encoded)


@dataclass(frozen=True, slots=True, eq=False)
class Changes:
    """Documents to add, one a row; numbers to forget after that; and where the clock and the numbering then stand."""

    clock: int
    last_number: int
    numbers: Array
    sketches: Array
    keys: Array
    records: list[bytes]
    forgotten: Sequence[int] = ()
    is_new: Array | None = None
    effort: tuple[int, int] = (0, 0)

    @classmethod
    def without_documents(cls, clock: int, last_number: int, forgotten: Sequence[int] = ()) -> "Changes":
        nothing = np.empty((0, 1), np.uint64)
        return cls(clock, last_number, nothing[:, 0], nothing, nothing, [], forgotten)

    def __len__(self) -> int:
        return len(self.records) + len(self.forgotten)

    def documents(self) -> Iterator[tuple[int, str, str]]:
        """The number, id and source of each added document."""
        records = Records.of(Ragged.of_bytes(self.records).spans())
        return zip(self.numbers.tolist(), as_labels(records.ids), as_labels(records.sources), strict=True)

    def rows(self) -> Array:
        """Each added document's number, sketch and keys."""
        return np.column_stack([self.numbers, self.sketches, self.keys]).astype("<u8", copy=False)

    def encode(self, max_bytes: int) -> list[bytes]:
        """One value or more, each valid alone. Only a value that holds a single document can exceed `max_bytes`."""
        rows, room = self.rows(), max_bytes - _ENVELOPE_BYTES
        edges = starts_of(self.records) + np.arange(len(rows) + 1) * (8 * rows.shape[1] + _RECORD_FRAME_BYTES)
        parts, start = [], 0
        while start < len(rows):
            end = max(int(np.searchsorted(edges, edges[start] + room, "right")) - 1, start + 1)
            last_number = self.last_number if end == len(rows) else int(self.numbers[end - 1])
            width = self.sketches.shape[1]
            parts.append(
                _Encoded(self.clock, last_number, width, rows[start:end].tobytes(), self.records[start:end], [])
            )
            start = end
        step = max(room // 9, 1)
        for start in range(0, len(self.forgotten) or int(not parts), step):
            parts.append(_Encoded(self.clock, self.last_number, 0, b"", [], list(self.forgotten[start : start + step])))
        return [msgspec.msgpack.encode(part) for part in parts]

    @classmethod
    def decode(cls, values: Sequence[bytes]) -> "Changes":
        """Joins one or more encoded values, which must be in order."""
        try:
            parts = [_DECODER.decode(value) for value in values]
            records = [record for part in parts for record in part.records]
            forgotten = [number for part in parts for number in part.forgotten]
            if not records:
                return cls.without_documents(parts[-1].clock, parts[-1].last_number, forgotten)
            rows = np.frombuffer(b"".join([part.rows for part in parts]), "<u8").reshape(len(records), -1)
        except (msgspec.DecodeError, ValueError) as error:
            raise CorruptStateError(f"a changelog record cannot be read ({error})") from None
        keys_at = 1 + max(part.sketch_words for part in parts)
        columns = rows[:, 0].copy(), rows[:, 1:keys_at].copy(), rows[:, keys_at:].copy()
        return cls(parts[-1].clock, parts[-1].last_number, *columns, records, forgotten)
