"""Many sequences in one array, which is how a batch enters and leaves a kernel."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array


class Ragged(NamedTuple):
    """Row `i` is `values[starts[i] : starts[i + 1]]`."""

    values: Array
    starts: Array

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        return cls(np.frombuffer(b"".join(rows), np.uint8), starts_of(rows))

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Ragged":
        """Code points, lone surrogates included."""
        return cls(np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.uint32), starts_of(texts))

    def to_bytes(self) -> list[bytes]:
        values = self.values[: self.starts[-1]]
        whole, edges = values.tobytes(), (self.starts * values.strides[0]).tolist()
        return [whole[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007


class Spans(NamedTuple):
    """Row `i` is `values[starts[i] : ends[i]]`."""

    values: Array
    starts: Array
    ends: Array

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Spans":
        values, starts = Ragged.of_bytes(rows)
        return cls(values, starts[:-1], starts[1:])


def starts_of(rows: Sequence[Sized]) -> Array:
    starts = np.zeros(len(rows) + 1, np.int64)
    np.cumsum(np.fromiter(map(len, rows), np.int64, len(rows)), out=starts[1:])
    return starts


def rows_as_bytes(table: Array) -> list[bytes]:
    """The bytes of each row, or of each element if there is one dimension."""
    if not table.size:
        return [b""] * len(table)
    rows: list[bytes] = np.ascontiguousarray(table).view(f"V{table.nbytes // len(table)}").ravel().tolist()
    return rows
