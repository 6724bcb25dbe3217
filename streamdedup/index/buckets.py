"""Buckets: the postings under each key, oldest first. A posting is a document's number, then its sketch.

A bucket is what RocksDB holds under its key, followed by the key's postings that are still in a write buffer.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.errors import CorruptStateError
from streamdedup.index.key_filter import KeyFilter
from streamdedup.index.store import Run, Store
from streamdedup.index.write_buffer import BUCKET_BIT, PostingTable, WriteBuffer, find_place, prefetch_key
from streamdedup.kernels.fingerprints import NO_KEY, SearchPlan
from streamdedup.kernels.jit import Array, allocating_kernel, tight, u64
from streamdedup.kernels.ragged import Ragged, Spans, rows_as_bytes

_MOST_POSTINGS_FLUSHED_AT_ONCE = 1 << 16  # Few, since writing them holds the GIL.
_LEAST_KEYS_FLUSHED_AT_ONCE = 512
_KEYS_PREFETCHED = 16


class Buckets(NamedTuple):
    """The buckets of a batch's keys.

    `slots[document, column]` numbers that key's bucket, or is -1 where the document has no key. Bucket `s` is
    `postings[starts[s] : starts[s + 1]]`. The columns are the method's keys, then the id's and the address's if the
    plan follows ids, and last the text's, whose bucket holds memos.
    """

    slots: Array
    postings: Array
    starts: Array

    def are_empty(self, rows: Array) -> Array:
        """Tells, for each key of these documents but the text's, whether its bucket is known to be empty."""
        is_empty = np.zeros(len(self.starts), np.bool_)  # The extra entry is for slot -1, which was not looked up.
        np.equal(self.starts[1:], self.starts[:-1], out=is_empty[:-1])
        by_key: Array = is_empty[self.slots[rows, :-1]]
        return by_key


class StoredBuckets(NamedTuple):
    """What RocksDB held under some `keys`: `sizes` postings for each. It is complete up to the number `through`."""

    keys: Array
    postings: Array
    sizes: Array
    through: int

    @classmethod
    def unread(cls, keys: Array) -> "StoredBuckets":
        """Makes one that is out of date for any index, which therefore reads the keys when it looks them up."""
        return cls(keys, keys[:0], keys[:0], -1)


def distinct_keys(keys: Array) -> tuple[Array, Array]:
    """Returns a batch's distinct keys in order, and the `slots` of `Buckets`."""
    marked = np.where(keys == NO_KEY, NO_KEY, keys | np.uint64(BUCKET_BIT)).ravel()
    order = marked.argsort()
    ordered = marked[order]
    is_first = ordered != NO_KEY
    is_first[1:] &= ordered[1:] != ordered[:-1]
    slots = np.empty(len(marked), np.int32)
    slots[order] = is_first.cumsum(dtype=np.int32) - 1  # `NO_KEY` sorts first and is never counted, so it gets -1.
    return ordered[is_first], slots.reshape(keys.shape)


class BucketReader(NamedTuple):
    """Reads buckets from RocksDB, and completes them from the write buffers."""

    store: Store
    key_filter: KeyFilter
    plan: SearchPlan

    def read(self, keys: Array, through: int, may_be_stored: Array | None = None) -> StoredBuckets:
        """Reads the keys in one multi-get, but for those known to be absent. Any thread may call it."""
        width, sizes = 1 + self.plan.sketch_words, np.zeros(len(keys), np.int64)
        if not through:
            return StoredBuckets(keys, np.empty((0, width), np.uint64), sizes, through)
        is_wanted = self.key_filter.may_hold(keys)
        if may_be_stored is not None:
            is_wanted &= may_be_stored
        found = [value or b"" for value in self.store.get(_store_keys(keys[is_wanted]))]
        sizes[is_wanted] = np.fromiter(map(len, found), np.int64, len(found))
        if (sizes % (8 * width)).any():
            raise CorruptStateError(f"state directory {self.store.path.parent} holds a damaged bucket; delete it")
        postings = np.frombuffer(bytearray().join(found), "<u8").reshape(-1, width)
        return StoredBuckets(keys, postings, sizes // (8 * width), through)

    def complete(self, stored: StoredBuckets, buffers: Sequence[WriteBuffer], first_live: int = 0) -> Ragged:
        """Returns each key's whole bucket, given every buffer that is newer than `stored`, oldest first."""
        keys, postings, sizes, through = stored
        for buffer in buffers:
            bounds = np.uint64(first_live), np.uint64(through), self.plan.bucket_size
            buckets = Ragged(*_append_buffered(keys, postings, sizes, buffer.table, *bounds))
            postings, sizes, through = buckets.values, buckets.sizes, buffer.last_number
        return buckets

    def changed_buckets(self, through: int, buffer: WriteBuffer, first_live: int) -> Iterator[Run]:
        """Yields what flushing `buffer` writes, in order and some at a time, and adds its keys to the filter."""
        keys, is_new = buffer.sorted_keys()
        step = max(_MOST_POSTINGS_FLUSHED_AT_ONCE // self.plan.bucket_size, _LEAST_KEYS_FLUSHED_AT_ONCE)
        for start in range(0, len(keys), step):
            part = slice(start, start + step)
            stored = self.read(keys[part], through, may_be_stored=~is_new[part])
            buckets = self.complete(stored, [buffer], first_live)
            is_live = buckets.sizes > 0
            self.key_filter.add(keys[part][is_live])
            yield _store_keys(keys[part][is_live]), _store_values(buckets.spans(is_live))


def _store_keys(keys: Array) -> list[bytes]:
    return rows_as_bytes(keys.astype(">u8"))


def _store_values(buckets: Spans) -> list[bytes]:
    """Most buckets have one posting, and NumPy makes bytes of those several times as fast as slicing does."""
    values = rows_as_bytes(buckets.values[buckets.starts])
    longer = (buckets.ends - buckets.starts > 1).nonzero()[0]
    whole = Spans(buckets.values, buckets.starts[longer], buckets.ends[longer]).to_bytes()
    for at, value in zip(longer.tolist(), whole, strict=True):
        values[at] = value
    return values


@allocating_kernel
def _append_buffered(
    keys: Array, stored: Array, sizes: Array, table: PostingTable, first_live: np.uint64, through: np.uint64, size: int
) -> tuple[Array, Array]:
    """Returns each key's newest `size` postings from `first_live` on, and where each key's begin."""
    columns = (len(table.older) - 1) // len(table.postings)
    links = np.empty(len(keys), np.int32)
    most = len(stored)
    for slot in range(len(keys)):
        prefetch_key(table, keys[min(slot + _KEYS_PREFETCHED, len(keys) - 1)])
        link = links[slot] = table.newest[find_place(table.keys, keys[slot])]
        for _ in range(size):
            if not link:
                break
            link = table.older[link]
            most += 1

    # The lists run from the newest posting, so the result is filled from its end.
    postings, starts = np.empty((most, stored.shape[1]), np.uint64), np.empty(len(keys) + 1, np.int64)
    at, stored_end = most, len(stored)
    starts[-1] = most
    for slot in range(len(keys) - 1, -1, -1):
        link, full_at = links[slot], at - size
        while link and at > full_at and table.postings[(link - 1) // columns, 0] >= first_live:
            at -= 1
            copy_posting(table.postings, (link - 1) // columns, postings, at)
            link = table.older[link]
        for posting in range(stored_end - 1, stored_end - sizes[slot] - 1, -1):
            # During a flush, or after a crash in one, RocksDB can hold postings that are also still buffered.
            if at > full_at and first_live <= stored[posting, 0] <= through:
                at -= 1
                copy_posting(stored, posting, postings, at)
        starts[slot] = at
        stored_end -= sizes[slot]
    for slot in range(len(starts)):
        starts[slot] -= at
    return postings[at:], starts


@tight
def copy_posting(source: Array, source_row: int, target: Array, target_row: int) -> None:
    for word in range(target.shape[1]):
        target[u64(target_row), word] = source[u64(source_row), word]
