"""Gathers one document's candidates: the earlier documents that share a key with it, each with a cost.

The cost is the distance between the sketches, less a reward for each shared key. The cheaper, the likelier a copy.
An earlier document is either stored, and so in the batch's `Buckets`, or an earlier row of the same batch.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.index.buckets import Buckets, copy_posting
from streamdedup.index.memos import UNCHANGED
from streamdedup.kernels.fingerprints import SearchPlan
from streamdedup.kernels.jit import Array, count_bits, mix, tight, u64

NONE = -1
_TAKEN = 1 << 40  # A cost above any plan's limit.


class BatchBuckets(NamedTuple):
    """The batch's unique rows so far, as a linked list for each bucket.

    A link is row × columns + column. `newest[slot]` is a bucket's first link, and `older[link]` the next, or `NONE`.
    `postings` has each row's own posting, and `memos[slot]` the newest memo that the batch has left in a bucket.
    """

    newest: Array
    older: Array
    postings: Array
    memos: Array

    @classmethod
    def empty(cls, buckets: Buckets, postings: Array) -> "BatchBuckets":
        count = len(buckets.starts) - 1
        newest, older = np.empty(count, np.int64), np.empty(buckets.slots.size, np.int64)
        return cls(newest, older, postings, np.empty(count, np.uint64))


class Candidates(NamedTuple):
    """Room for one document's candidates: their `postings` and `costs`.

    `places` is a hash table from a document number to its candidate, and `used_places` tells how to empty it again.
    `rows` is room for the batch rows of one bucket.
    """

    postings: Array
    costs: Array
    places: Array
    used_places: Array
    rows: Array

    @classmethod
    def empty(cls, buckets: Buckets, postings: Array, plan: SearchPlan) -> "Candidates":
        # A document's keys differ, so it has no more candidates than there are postings.
        most = min(buckets.slots.shape[1] * plan.bucket_size, len(buckets.postings) + len(postings))
        return cls(
            postings=np.empty((most, postings.shape[1]), np.uint64),
            costs=np.empty(most, np.int64),
            places=np.empty(1 << (2 * most).bit_length(), np.int64),  # A power of two, and at most half full.
            used_places=np.empty(most, np.int64),
            rows=np.empty(most, np.int64),
        )


@tight
def start_pass(in_batch: BatchBuckets, found: Candidates) -> None:
    """Clears both, as is needed before their first use too."""
    for slot in range(len(in_batch.newest)):
        in_batch.newest[slot], in_batch.memos[slot] = NONE, UNCHANGED
    for place in range(len(found.places)):
        found.places[place] = NONE


@tight
def add_to_buckets(row: int, slots: Array, in_batch: BatchBuckets) -> None:
    """Lets the later rows of the batch find this one."""
    for column in range(slots.shape[1] - 1):
        slot, link = slots[row, column], row * slots.shape[1] + column
        if slot != NONE:
            in_batch.older[link] = in_batch.newest[slot]
            in_batch.newest[slot] = link


@tight
def read_newest(slot: int, first_live: np.uint64, indexed: Buckets, in_batch: BatchBuckets, out: Array) -> bool:
    """Copies a bucket's newest posting to the first row of `out`. Returns whether it has one that is live."""
    if slot == NONE:
        return False
    if in_batch.newest[slot] != NONE:
        copy_posting(in_batch.postings, in_batch.newest[slot] // indexed.slots.shape[1], out, 0)
    elif indexed.starts[slot] < indexed.starts[slot + 1]:
        copy_posting(indexed.postings, indexed.starts[slot + 1] - 1, out, 0)
    else:
        return False
    return bool(out[0, 0] >= first_live)


@tight
def gather(
    row: int, first_live: np.uint64, plan: SearchPlan, indexed: Buckets, in_batch: BatchBuckets, found: Candidates
) -> tuple[int, int, int]:
    """Puts the row's distinct candidates in `found`. Returns their count, then the postings and full buckets met."""
    farthest = plan.max_cost  # Beyond this distance, no rewards could bring a candidate's cost within the limit.
    for reward in plan.key_rewards:
        farthest += reward
    count = postings_examined = full_buckets = 0
    for column in range(len(plan.key_rewards)):
        slot = indexed.slots[row, column]
        if slot == NONE or (in_batch.newest[slot] == NONE and indexed.starts[slot] == indexed.starts[slot + 1]):
            continue
        row_count, start = _live_members(slot, first_live, plan.bucket_size, indexed, in_batch, found.rows)
        rows, postings = found.rows[:row_count], indexed.postings[start : indexed.starts[slot + 1]]
        size = len(rows) + len(postings)
        postings_examined += size
        reward = plan.key_rewards[column]
        if size == plan.bucket_size:  # A key that fills its bucket is boilerplate, and sharing it says nothing.
            full_buckets += 1
            reward = 0
        for member in range(size):
            table = in_batch.postings if member < len(rows) else postings
            at = rows[member] if member < len(rows) else member - len(rows)
            distance = sketch_distance(in_batch.postings[row], table[at])
            if distance <= farthest:
                count = _add_or_reward(found, count, table, at, distance, reward)
    for candidate in range(count):
        found.places[found.used_places[candidate]] = NONE
    return count, postings_examined, full_buckets


@tight
def take_cheapest(found: Candidates, count: int, prefers_latest: bool) -> tuple[int, int]:
    """Returns the cheapest candidate not yet taken, and its cost. Ties go to the latest document or the earliest."""
    costs, best = found.costs, 0
    for at in range(1, count):
        wins_tie = (found.postings[at, 0] > found.postings[best, 0]) == prefers_latest
        if costs[at] < costs[best] or (costs[at] == costs[best] and wins_tie):
            best = at
    if not count:
        return best, _TAKEN
    cost = costs[best]
    costs[best] = _TAKEN
    return best, cost


@tight
def sketch_distance(first: Array, second: Array) -> int:
    """Returns the Hamming distance between the sketches of two postings."""
    distance = 0
    for word in range(1, len(first)):
        distance += count_bits(first[word] ^ second[word])
    return distance


@tight
def _live_members(
    slot: int, first_live: np.uint64, size: int, indexed: Buckets, in_batch: BatchBuckets, rows: Array
) -> tuple[int, int]:
    """Finds a bucket's newest `size` live members. Returns how many are batch `rows`, and where the stored begin."""
    count, link = 0, in_batch.newest[slot]
    while link != NONE and count < size:
        row = link // indexed.slots.shape[1]
        if in_batch.postings[row, 0] < first_live:
            break
        rows[count] = row
        count += 1
        link = in_batch.older[link]
    end = indexed.starts[slot + 1]
    start = max(indexed.starts[slot], end - (size - count))
    while start < end and indexed.postings[start, 0] < first_live:
        start += 1
    return count, start


@tight
def _add_or_reward(found: Candidates, count: int, table: Array, at: int, distance: int, reward: int) -> int:
    """Lowers the cost of the candidate `table[at]`, adding it first if it is new. Returns the count of candidates."""
    number, last_place = table[at, 0], len(found.places) - 1
    place = np.int64(mix(number) & u64(last_place))
    while found.places[place] != NONE and found.postings[found.places[place], 0] != number:
        place = (place + 1) & last_place
    if found.places[place] == NONE:
        found.places[place] = count
        found.used_places[count] = place
        found.costs[count] = distance
        copy_posting(table, at, found.postings, count)
        count += 1
    found.costs[found.places[place]] -= reward
    return count
