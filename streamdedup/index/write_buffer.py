"""The newest postings, held in memory until there are enough to flush to RocksDB as one sorted file.

Writing each batch's keys one by one would cost more than all the rest of deciding it. They are durable all the same:
each batch's rows are stored with its records, and the buffer is rebuilt from them at the next start.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import NO_KEY
from streamdedup.kernels.jit import Array, kernel, prefetch, tight, u64

# Bucket keys are stored big-endian with the top bit set, which puts them after everything else in the store.
BUCKET_BIT = 1 << 63
_BYTES_A_KEY = 30
_ROWS_PREFETCHED = 2


class PostingTable(NamedTuple):
    """A hash table from each key to a linked list of its postings, newest first.

    `keys`, `newest` and `is_new` have an entry for each place in the table. `newest` is the list's first link, and
    `is_new` says that RocksDB is known to have no bucket for the key. A link stands for one key of one document: it is
    row × columns + column + 1, where the row is the document's in `postings`. `older[link]` is the next link, or 0.
    """

    keys: Array
    newest: Array
    is_new: Array
    older: Array
    postings: Array


class WriteBuffer:
    """Has room for `capacity` rows. `batch_keys` lists where RocksDB holds the rows that it was filled from."""

    def __init__(self, capacity: int, key_count: int, sketch_words: int) -> None:
        self.capacity, self.count = capacity, 0
        self.first_number = self.last_number = 0  # The lowest and the highest, once there are any.
        self.batch_keys: list[bytes] = []
        places = 1 << (capacity * key_count * 5 // 4).bit_length()
        self.table = PostingTable(
            keys=np.zeros(places, np.uint64),
            newest=np.zeros(places, np.int32),
            is_new=np.zeros(places, np.bool_),
            older=np.empty(capacity * key_count + 1, np.int32),
            postings=np.empty((capacity, 1 + sketch_words), np.uint64),
        )

    @staticmethod
    def capacity_in(memory: int, key_count: int) -> int:
        """Returns the most documents that fit in `memory`, given that the table's size is a power of two."""
        places = 1 << (memory // _BYTES_A_KEY * 5 // 4).bit_length()
        return (places - 1) * 3 // 5 // key_count

    def add(self, rows: Array, batch_keys: list[bytes], is_new: Array | None = None) -> None:
        """Adds rows, each a posting and then its keys. Those of any one key must come in the order of their numbers.

        `is_new` may cover only the first rows, and their first keys.
        """
        width = self.table.postings.shape[1]
        keys = rows[:, width:].copy()
        known_new = np.zeros(keys.shape, np.bool_)
        if is_new is not None:
            known_new[: len(is_new), : is_new.shape[1]] = is_new
        self.table.postings[self.count : self.count + len(rows)] = rows[:, :width]
        _link(self.table, self.count, keys, known_new)
        self.first_number = self.first_number or int(rows[:, 0].min())
        self.last_number = int(rows[:, 0].max())
        self.count += len(rows)
        self.batch_keys += batch_keys

    def sorted_keys(self) -> tuple[Array, Array]:
        """Returns the keys in order, and `is_new` for each."""
        places = np.flatnonzero(self.table.keys)
        places = places[self.table.keys[places].argsort(kind="stable")]  # Quick, since they are nearly in order.
        return self.table.keys[places], self.table.is_new[places]


@kernel
def _link(table: PostingTable, first_row: int, keys: Array, is_new: Array) -> None:
    """Puts each document at the front of the list of each of its keys."""
    for row in range(len(keys)):
        for column in range(keys.shape[1]):
            prefetch_key(table, keys[min(row + _ROWS_PREFETCHED, len(keys) - 1), column])
            if keys[row, column] == NO_KEY:
                continue
            key = keys[row, column] | u64(BUCKET_BIT)
            place = find_place(table.keys, key)
            if not table.keys[place]:
                table.keys[place] = key
                table.is_new[place] = is_new[row, column]
            link = (first_row + row) * keys.shape[1] + column + 1
            table.older[link] = table.newest[place]
            table.newest[place] = link


@tight
def prefetch_key(table: PostingTable, key: Any) -> None:
    """Call a little before looking `key` up: the table is far larger than the processor's cache."""
    prefetch(table.keys, _first_place(table.keys, key))
    prefetch(table.newest, _first_place(table.keys, key))


@tight
def find_place(keys: Array, key: Any) -> Any:
    """Returns where `key` is, or the empty place where it belongs."""
    last, place = u64(len(keys) - 1), _first_place(keys, key)
    while keys[place] and keys[place] != key:
        place = (place + u64(1)) & last
    return place


@tight
def _first_place(keys: Array, key: Any) -> Any:
    """Scales the 32 bits below `BUCKET_BIT` to the table's size. Sorted keys get sorted places, as the cache likes."""
    high_bits = (key >> u64(31)) & u64(0xFFFFFFFF)
    return (high_bits * u64(len(keys))) >> u64(32)
