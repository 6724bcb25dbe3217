"""The postings of the latest documents, held in memory until there are enough to file in RocksDB as one sorted run.

Writing each batch's keys one by one would cost more than all the rest of deciding it. These are durable all the same:
each batch's rows are stored with its records, and are read back at the next start.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY
from streamdedup.arrays.kernels import Array, kernel, prefetch, tight, u64

# Bucket keys are stored big-endian with the top bit set, which puts them after everything else in the store.
BUCKET_BIT = 1 << 63
_BYTES_A_KEY = 30


class Chains(NamedTuple):
    """A hash table of keys. Each leads to its `newest` link, and a link, row × columns + column + 1, to an `older` one.

    `is_new` marks the keys that are known to have no bucket in RocksDB.
    """

    keys: Array
    newest: Array
    is_new: Array
    older: Array
    postings: Array


class Recent:
    """`stored_under` lists the keys in RocksDB of the rows that it was made from."""

    def __init__(self, capacity: int, key_count: int, sketch_words: int) -> None:
        self.capacity, self.count = capacity, 0
        self.stored_under: list[bytes] = []
        places = 1 << (capacity * key_count * 5 // 4).bit_length()
        table = np.zeros(places, np.uint64), np.zeros(places, np.int32), np.zeros(places, np.bool_)
        rows = np.empty(capacity * key_count + 1, np.int32), np.empty((capacity, 1 + sketch_words), np.uint64)
        self.chains = Chains(*table, *rows)

    @staticmethod
    def capacity_in(memory: int, key_count: int) -> int:
        """The most documents whose table, a power of two, fits."""
        places = 1 << (memory // _BYTES_A_KEY * 5 // 4).bit_length()
        return (places - 1) * 3 // 5 // key_count

    @property
    def last_number(self) -> int:
        return int(self.chains.postings[self.count - 1, 0]) if self.count else 0

    def add(self, rows: Array, stored_under: list[bytes], is_new: Array | None) -> None:
        """A row is a posting and then its keys."""
        width = self.chains.postings.shape[1]
        self.chains.postings[self.count : self.count + len(rows)], keys = rows[:, :width], rows[:, width:].copy()
        _link(self.chains, self.count, keys, np.zeros(keys.shape, np.bool_) if is_new is None else is_new)
        self.count += len(rows)
        self.stored_under += stored_under

    def sorted_keys(self) -> tuple[Array, Array]:
        """With `is_new` for each."""
        places = np.flatnonzero(self.chains.keys)
        places = places[np.argsort(self.chains.keys[places])]
        return self.chains.keys[places], self.chains.is_new[places]


@kernel
def _link(chains: Chains, first_row: int, keys: Array, is_new: Array) -> None:
    for row in range(len(keys)):
        for column in range(keys.shape[1]):
            expect(chains, keys[min(row + 2, len(keys) - 1), column])
            if keys[row, column] != NO_KEY:
                key, link = keys[row, column] | u64(BUCKET_BIT), (first_row + row) * keys.shape[1] + column + 1
                place = place_of(chains.keys, key)
                if not chains.keys[place]:
                    chains.keys[place], chains.is_new[place] = key, is_new[row, column]
                chains.older[link], chains.newest[place] = chains.newest[place], link


@tight
def expect(chains: Chains, key: Any) -> None:
    """The table is far larger than the processor's cache, so a key's place is fetched a little before it is needed."""
    prefetch(chains.keys, _home_of(chains.keys, key))
    prefetch(chains.newest, _home_of(chains.keys, key))


@tight
def _home_of(keys: Array, key: Any) -> Any:
    return (key >> u64(31) & u64(0xFFFFFFFF)) * u64(len(keys)) >> u64(32)


@tight
def place_of(keys: Array, key: Any) -> Any:
    """Where `key` is, or the empty place where it belongs. Sorted keys have sorted places, which suits the cache."""
    last, place = u64(len(keys) - 1), _home_of(keys, key)
    while keys[place] and keys[place] != key:
        place = place + u64(1) & last
    return place
