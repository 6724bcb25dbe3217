"""The records that judging a batch needs, in one array: the batch's own, and the stored ones that it meets."""

import numpy as np

from streamdedup.index.index import Index
from streamdedup.index.records import Records
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans

FORGOTTEN = -1


class RecordPool:
    """Its first rows are the batch's `records`, whose documents have these `numbers`. It never changes them."""

    def __init__(self, index: Index, records: Ragged, numbers: Array) -> None:
        self._index, self._numbers = index, numbers
        self.numbers = numbers  # Of every row, the stored ones too.
        self._values, self._starts = records.values[: records.starts[-1]], records.starts

    def fetch(self, numbers: Array) -> Array:
        """Returns each document's row, or `FORGOTTEN`. It adds those that are stored, and so may block on RocksDB."""
        rows: Array = self._numbers.searchsorted(numbers)
        is_stored = numbers <= self._index.head.last_number
        stored = numbers[is_stored]
        if len(stored):
            distinct = sorted(set(stored.tolist()))
            fetched = Ragged.of_bytes(self._index.records(distinct))
            places = np.array(distinct, np.uint64).searchsorted(stored)
            rows[is_stored] = np.where(fetched.sizes[places], len(self._starts) - 1 + places, FORGOTTEN)
            self._append(fetched)
            self.numbers = np.concatenate([self.numbers, np.array(distinct, np.uint64)])
        return rows

    def read(self, rows: Array) -> Records:
        return Records.of(Spans(self._values, self._starts[rows], self._starts[1:][rows]))

    def _append(self, records: Ragged) -> None:
        used = int(self._starts[-1])
        needed = used + len(records.values)
        if needed > len(self._values):
            roomier = np.empty(2 * needed, np.uint8)
            roomier[:used] = self._values[:used]
            self._values = roomier
        self._values[used:needed] = records.values
        self._starts = np.concatenate([self._starts, used + records.starts[1:]])
