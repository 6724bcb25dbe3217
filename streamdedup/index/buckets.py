"""Buckets: the postings under each key, oldest first. A posting is a document's number, then its sketch.

A bucket is what RocksDB holds under its key, followed by the recent postings that are not filed there yet.
"""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY, SearchPlan
from streamdedup.arrays.kernels import Array, kernel, tight, u64
from streamdedup.arrays.ragged import Ragged, rows_as_bytes
from streamdedup.errors import CorruptStateError
from streamdedup.index.recent import BUCKET_BIT, Chains, Recent, expect, place_of
from streamdedup.index.store import Run, Store

_MOST_POSTINGS_FILED_AT_ONCE = 1 << 16  # Few, since writing them holds the GIL.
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


class Filed(NamedTuple):
    """What RocksDB held under some `keys`: `sizes` postings for each. It is complete up to the number `through`."""

    keys: Array
    postings: Array
    sizes: Array
    through: int


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """A batch's keys in order, and the `slots` of `Buckets`."""
    marked = np.where(keys == NO_KEY, NO_KEY, keys | np.uint64(BUCKET_BIT)).ravel()
    distinct, slots = _number_distinct(marked, np.argsort(marked))
    return distinct, slots.reshape(keys.shape)


class Shelves(NamedTuple):
    """Where filed postings are read from, and joined with recent ones."""

    store: Store
    plan: SearchPlan

    def read(self, keys: Array, through: int, may_be_stored: Array | None = None) -> Filed:
        """In one multi-get."""
        wanted = np.arange(len(keys) if through else 0)
        wanted = wanted if may_be_stored is None else wanted[may_be_stored[wanted]]
        values = self.store.get(_stored_keys(keys[wanted]))
        found, width = list(filter(None, values)), 1 + self.plan.sketch_words
        sizes = np.zeros(len(keys), np.int64)
        sizes[wanted[np.frombuffer(bytes(map(bool, values)), np.bool_)]] = np.fromiter(map(len, found), np.int64)
        if (sizes % (8 * width)).any():
            raise CorruptStateError(f"state directory {self.store.path.parent} holds a damaged bucket; delete it")
        postings = np.frombuffer(bytearray().join(found), "<u8").reshape(-1, width)
        return Filed(keys, postings, sizes // (8 * width), through)

    def join(self, filed: Filed, tables: Sequence[Recent], first_live: int = 0) -> Ragged:
        """Each key's whole bucket, given all the tables that follow on from `filed`, oldest first."""
        keys, postings, sizes, through = filed
        for recent in tables:
            bounds = np.uint64(first_live), np.uint64(through), self.plan.bucket_size
            buckets = Ragged(*_join(keys, postings, sizes, recent.chains, *bounds))
            postings, sizes, through = buckets.values, buckets.sizes, recent.last_number
        return buckets

    def changed_buckets(self, through: int, recent: Recent, first_live: int) -> Iterator[Run]:
        """The keys and values that filing `recent` writes, in order, some at a time."""
        keys, are_new = recent.sorted_keys()
        step = max(_MOST_POSTINGS_FILED_AT_ONCE // self.plan.bucket_size, _LEAST_KEYS_FILED_AT_ONCE)
        for part in (slice(start, start + step) for start in range(0, len(keys), step)):
            values = self.join(self.read(keys[part], through, ~are_new[part]), [recent], first_live).to_bytes()
            yield list(compress(_stored_keys(keys[part]), values)), list(filter(None, values))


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
def _join(
    keys: Array, stored: Array, sizes: Array, chains: Chains, first_live: np.uint64, filed: np.uint64, bucket_size: int
) -> tuple[Array, Array]:
    """Each key's newest `bucket_size` postings from `first_live` on, and where each key's begin."""
    columns = (len(chains.older) - 1) // len(chains.postings)
    links = np.empty(len(keys), np.int32)
    most = len(stored)
    for slot, key in enumerate(keys):
        expect(chains, keys[min(slot + 16, len(keys) - 1)])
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
            # During filing, or after a crash in it, RocksDB can hold postings that are also still recent.
            if at > floor and first_live <= stored[posting, 0] <= filed:
                at = _put_before(joined, at, stored, posting)
        starts[slot], stored_end = at, stored_end - sizes[slot]
    return joined[at:], starts - at


@tight
def _put_before(joined: Array, at: int, postings: Array, posting: int) -> int:
    for word in range(joined.shape[1]):
        joined[u64(at - 1), word] = postings[u64(posting), word]
    return at - 1
