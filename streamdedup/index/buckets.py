"""Buckets: the postings filed under each key, oldest first. A posting is a document's number, then its sketch."""

from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array, kernel
from streamdedup.errors import CorruptStateError
from streamdedup.fingerprints import NO_KEY
from streamdedup.index.changes import Changes
from streamdedup.index.store import Store
from streamdedup.ragged import Ragged, rows_as_bytes

# Bucket keys are stored big-endian with the top bit set, which puts them after everything else in the store.
BUCKET_BIT = 1 << 63


class Buckets(NamedTuple):
    """The stored buckets of a batch's keys.

    `slots[document, column]` is the place of that key in the sorted `keys`, or -1. The bucket in slot `s` is
    `postings[starts[s] : starts[s + 1]]`.
    """

    keys: Array
    slots: Array
    postings: Array
    starts: Array


def look_up(store: Store, keys: Array, sketch_words: int) -> Buckets:
    """One multi-get, which serves both the search and the insert that follows it."""
    filed = np.where(keys == NO_KEY, NO_KEY, keys | np.uint64(BUCKET_BIT))
    distinct, slots = _number_distinct(filed.ravel(), np.argsort(filed, axis=None))
    values = store.get(stored_keys(distinct))
    found = [slot for slot, value in enumerate(values) if value]
    packed = list(filter(None, values))
    posting_bytes = 8 * (1 + sketch_words)
    sizes = np.zeros(len(distinct) + 1, np.int64)
    sizes[1:][found] = np.fromiter(map(len, packed), np.int64, len(packed))
    if (sizes % posting_bytes).any():
        raise CorruptStateError(f"state directory {store.path.parent} holds a damaged bucket; delete it")
    postings = np.frombuffer(bytearray().join(packed), "<u8").reshape(-1, 1 + sketch_words)
    return Buckets(distinct, slots.reshape(keys.shape), postings, np.cumsum(sizes // posting_bytes))


def stored_keys(keys: Array) -> list[bytes]:
    return rows_as_bytes(keys.astype(">u8"))


def with_additions(
    buckets: Buckets, changes: Changes, first_live: int, bucket_size: int
) -> tuple[list[bytes], list[bytes], int]:
    """The keys and new values of the buckets that `changes` adds to, and how many postings full buckets dropped.

    `buckets.slots` has a row for each added document.
    """
    added = np.column_stack([changes.numbers, changes.sketches])
    changed, postings, starts, dropped = _merge(*buckets[1:], added, np.uint64(first_live), bucket_size)
    return stored_keys(buckets.keys[changed]), Ragged(postings, starts).to_bytes(), dropped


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
def _merge(
    slots: Array, stored: Array, stored_starts: Array, added: Array, first_live: np.uint64, bucket_size: int
) -> tuple[Array, Array, Array, int]:
    slot_count = len(stored_starts) - 1
    additions = np.zeros(slot_count, np.int64)
    for slot in slots.flat:
        if slot >= 0:
            additions[slot] += 1

    changed = np.empty(slot_count, np.int64)
    starts = np.zeros(slot_count + 1, np.int64)
    merged = np.empty((len(stored) + slots.size, added.shape[1]), np.uint64)
    floors = np.empty(slot_count, np.int64)  # Where a slot's additions begin,
    cursors = np.empty(slot_count, np.int64)  # and where they end. They are written newest first.
    count = size = dropped = 0
    for slot in range(slot_count):
        if not additions[slot]:
            continue
        oldest, end = stored_starts[slot], stored_starts[slot + 1]
        while oldest < end and stored[oldest, 0] < first_live:
            oldest += 1
        excess = max(end - oldest + additions[slot] - bucket_size, 0)
        dropped += excess
        for posting in range(oldest + excess, end):
            for word in range(stored.shape[1]):
                merged[size, word] = stored[posting, word]
            size += 1
        floors[slot] = size
        size += min(additions[slot], bucket_size)
        cursors[slot] = starts[count + 1] = size
        changed[count] = slot
        count += 1

    for document in range(len(slots) - 1, -1, -1):
        for slot in slots[document]:
            if slot >= 0 and cursors[slot] > floors[slot]:
                cursors[slot] -= 1
                for word in range(added.shape[1]):
                    merged[cursors[slot], word] = added[document, word]
    return changed[:count], merged[:size], starts[: count + 1], dropped
