"""Many sequences in one array, which is how a batch enters and leaves a kernel."""

from collections.abc import Sequence, Sized
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array


class Spans(NamedTuple):
    """Row `i` is `values[starts[i] : ends[i]]`."""

    values: Array
    starts: Array
    ends: Array

    def where(self, rows: Array) -> "Spans":
        return Spans(self.values, self.starts[rows], self.ends[rows])

    def row(self, row: int) -> bytes:
        return self.values[self.starts[row] : self.ends[row]].tobytes()

    def to_bytes(self) -> list[bytes]:
        data, bounds = self.values.data, zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        return [data[start:end].tobytes() for start, end in bounds]


class Ragged(NamedTuple):
    """Row `i` is `values[starts[i] : starts[i + 1]]`."""

    values: Array
    starts: Array

    @classmethod
    def of_bytes(cls, rows: Sequence[bytes]) -> "Ragged":
        return cls(np.frombuffer(bytearray().join(rows), np.uint8), starts_of(rows))

    @classmethod
    def of_texts(cls, texts: Sequence[str]) -> "Ragged":
        """Makes a row of code points for each text, lone surrogates included."""
        starts = starts_of(texts)
        return cls(np.array(["".join(texts)]).view(np.uint32)[: starts[-1]], starts)

    @classmethod
    def of_utf8(cls, texts: Sequence[str]) -> "Ragged":
        if (whole := "".join(texts)).isascii():
            return cls(np.frombuffer(bytearray(whole, "ascii"), np.uint8), starts_of(texts))
        return cls.of_bytes([text.encode("utf-8", "surrogatepass") for text in texts])

    @classmethod
    def of_table(cls, table: Array) -> "Ragged":
        """Makes a row of bytes for each row of a table, which may have no columns."""
        width = table.shape[1] * table.itemsize
        return cls(table.ravel().view(np.uint8), np.arange(len(table) + 1) * width)

    @classmethod
    def empty(cls, rows: int) -> "Ragged":
        """Makes this many empty rows."""
        return cls(np.empty(0, np.uint8), np.zeros(rows + 1, np.int64))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """Puts the rows of each part after those of the part before."""
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum(np.concatenate([[0], *(part.sizes for part in parts)]))
        return cls(np.concatenate([part.values[: part.starts[-1]] for part in parts]), starts)

    @property
    def sizes(self) -> Array:
        sizes: Array = self.starts[1:] - self.starts[:-1]
        return sizes

    def spans(self, rows: Array | slice = slice(None)) -> Spans:
        return Spans(self.values, self.starts[:-1][rows], self.starts[1:][rows])

    def where(self, rows: Array) -> "Ragged":
        """Returns a copy of these rows of bytes, in this order."""
        return Ragged.of_bytes(self.spans(rows).to_bytes())

    def to_bytes(self) -> list[bytes]:
        return self.spans().to_bytes()


def starts_of(rows: Sequence[Sized]) -> Array:
    """Returns where each row would start if they were joined, and then where the last would end."""
    starts = np.zeros(len(rows) + 1, np.int64)
    np.fromiter(map(len, rows), np.int64, len(rows)).cumsum(out=starts[1:])
    return starts


def rows_as_bytes(table: Array) -> list[bytes]:
    """Returns the bytes of each row, or of each element if there is one dimension."""
    if not table.size:
        return [b""] * len(table)
    rows: list[bytes] = np.ascontiguousarray(table).view(f"V{table.nbytes // len(table)}").ravel().tolist()
    return rows
