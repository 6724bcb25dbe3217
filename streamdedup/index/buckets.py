"""Buckets: the postings under each key, oldest first. A posting is a document's number, then its sketch.

A bucket is what RocksDB holds under its key, followed by the recent postings that are not filed there yet.
"""

from collections.abc import Iterator
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array, kernel, tight, u64
from streamdedup.errors import CorruptStateError
from streamdedup.fingerprints import NO_KEY, SearchPlan
from streamdedup.index.recent import BUCKET_BIT, Chains, Recent, place_of
from streamdedup.index.store import Store
from streamdedup.ragged import Ragged, rows_as_bytes

_MOST_POSTINGS_FILED_AT_ONCE = 1 << 19
_LEAST_KEYS_FILED_AT_ONCE = 512


class Buckets(NamedTuple):
    """The buckets of a batch's keys.

    `slots[document, column]` numbers that key's bucket, or is -1. Bucket `s` is `postings[starts[s] : starts[s + 1]]`.
    """

    slots: Array
    postings: Array
    starts: Array

    def are_empty(self, rows: Array) -> Array:
        """For each key of these documents."""
        is_empty: Array = np.append(self.starts[1:] == self.starts[:-1], True)[self.slots[rows]]
        return is_empty


class Shelves(NamedTuple):
    """Where buckets are read from. RocksDB has the postings up to the number `filed`, and `recent` the rest."""

    store: Store
    recent: Recent
    filed: int
    plan: SearchPlan

    def look_up(self, keys: Array) -> Buckets:
        """One multi-get for the whole batch."""
        marked = np.where(keys == NO_KEY, NO_KEY, keys | np.uint64(BUCKET_BIT)).ravel()
        distinct, slots = _number_distinct(marked, np.argsort(marked))
        return Buckets(slots.reshape(keys.shape), *self._read(distinct, 0))

    def changed_buckets(self, first_live: int) -> Iterator[tuple[list[bytes], list[bytes]]]:
        """The keys and values that filing the recent postings writes, in order, some at a time."""
        keys = self.recent.sorted_keys()
        step = max(_MOST_POSTINGS_FILED_AT_ONCE // self.plan.bucket_size, _LEAST_KEYS_FILED_AT_ONCE)
        for start in range(0, len(keys), step):
            values = self._read(keys[start : start + step], first_live).to_bytes()
            yield list(compress(_stored_keys(keys[start : start + step]), values)), list(filter(None, values))

    def _read(self, keys: Array, first_live: int) -> Ragged:
        wanted = np.flatnonzero(_may_be_stored(self.recent.chains, keys)) if self.filed else np.empty(0, np.int64)
        values = self.store.get(_stored_keys(keys[wanted]))
        found, width = list(filter(None, values)), 1 + self.plan.sketch_words
        sizes = np.zeros(len(keys), np.int64)
        sizes[wanted[np.frombuffer(bytes(map(bool, values)), np.bool_)]] = np.fromiter(map(len, found), np.int64)
        if (sizes % (8 * width)).any():
            raise CorruptStateError(f"state directory {self.store.path.parent} holds a damaged bucket; delete it")
        stored = np.frombuffer(b"".join(found), "<u8").reshape(-1, width)
        bounds = np.uint64(first_live), np.uint64(self.filed), self.plan.bucket_size
        return Ragged(*_join(keys, stored, sizes // (8 * width), self.recent.chains, *bounds))


def _stored_keys(keys: Array) -> list[bytes]:
    return rows_as_bytes(keys.astype(">u8"))


@kernel
def _number_distinct(keys: Array, order: Array) -> tuple[Array, Array]:
    distinct = np.empty(len(keys), np.uint64)
    slots = np.empty(len(keys), np.int32)
    count, previous = 0, NO_KEY
    for at in order:
        if keys[at] != previous:
            previous = distinct[count] = keys[at]
            count += 1
        slots[at] = count - 1
    return distinct[:count], slots


@kernel
def _may_be_stored(chains: Chains, keys: Array) -> Array:
    may_be = np.empty(len(keys), np.bool_)
    for at, key in enumerate(keys):
        may_be[at] = not chains.is_new[place_of(chains.keys, key)]
    return may_be


@kernel
def _join(
    keys: Array, stored: Array, sizes: Array, chains: Chains, first_live: np.uint64, filed: np.uint64, bucket_size: int
) -> tuple[Array, Array]:
    """Each key's newest `bucket_size` postings from `first_live` on, and where each key's begin."""
    columns = (len(chains.older) - 1) // len(chains.postings)
    links = np.empty(len(keys), np.int32)
    most = len(stored)
    for slot, key in enumerate(keys):
        link = links[slot] = chains.newest[place_of(chains.keys, key)]
        for _ in range(bucket_size):
            if not link:
                break
            link, most = chains.older[link], most + 1

    # Filled from the end, since chains run from the newest.
    joined, starts = np.empty((most, stored.shape[1]), np.uint64), np.full(len(keys) + 1, most)
    at, stored_end = most, len(stored)
    for slot in range(len(keys) - 1, -1, -1):
        link, floor = links[slot], at - bucket_size
        while link and at > floor and chains.postings[(link - 1) // columns, 0] >= first_live:
            at = _put_before(joined, at, chains.postings, (link - 1) // columns)
            link = chains.older[link]
        for posting in range(stored_end - 1, stored_end - sizes[slot] - 1, -1):
            # After a crash in the middle of filing, RocksDB can hold postings that are also still recent.
            if at > floor and first_live <= stored[posting, 0] <= filed:
                at = _put_before(joined, at, stored, posting)
        starts[slot], stored_end = at, stored_end - sizes[slot]
    return joined[at:], starts - at


@tight
def _put_before(joined: Array, at: int, postings: Array, posting: int) -> int:
    for word in range(joined.shape[1]):
        joined[u64(at - 1), word] = postings[u64(posting), word]
    return at - 1
