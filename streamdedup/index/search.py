"""Finds each document's best candidate as if the batch had arrived one message at a time.

Which candidates a document meets depends on which earlier ones were kept, and that depends on how their own
candidates were judged. So the search runs in passes. A pass guesses where a pair is not judged yet and lists it; the
caller judges all those at once. The pass that needs no guess is exact. It is usually the second or third.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import SearchPlan
from streamdedup.arrays.kernels import Array, count_bits, kernel, mix, table_size, tight, u64
from streamdedup.index.buckets import Buckets
from streamdedup.index.timeline import Timeline

# A judged pair's score. Of the scores between these two, the highest is the best candidate.
VOID = -1.0  # Forgotten, or too far apart in time. It gives up its place on the shortlist.
DUPLICATE = 100.0

_NONE = -1
_TAKEN = 1 << 40
_COLUMN_BITS = 10
# A long chain of edits needs a pass for each link, so later passes stop looking far ahead.
_FULL_PASSES = 4
_PAIRS_IN_LATE_PASS = 64


class Unjudged(NamedTuple):
    """Pairs to judge: a row of the batch, and its candidate's posting."""

    rows: Array
    postings: Array


class _Judged(NamedTuple):
    """Pairs in the order they were listed. Those of one row are chained from `last` through `before`."""

    last: Array
    before: Array
    numbers: Array
    scores: Array


class _Progress(NamedTuple):
    """For each row: whether it is kept, its best pair, and the postings and full buckets that it met."""

    kept: Array
    best: Array
    effort: Array


class _Chains(NamedTuple):
    """The batch's kept rows join their buckets as chains, from `newest[slot]` through `older[row, column]`."""

    newest: Array
    older: Array


class _Found(NamedTuple):
    """Room for one row's candidates: their postings and costs, a hash table of them, and a bucket's batch rows."""

    postings: Array
    costs: Array
    places: Array
    used_places: Array
    rows: Array


class Search:
    """Call `unjudged` and `record` in turn until nothing is left to judge. Then `kept` and `best` are final."""

    def __init__(self, buckets: Buckets, sketches: Array, timeline: Timeline, plan: SearchPlan) -> None:
        count = len(sketches)
        self._batch = buckets, np.column_stack([timeline.numbers, sketches]), timeline.first_live, plan
        self._judged = _Judged(np.full(count, _NONE), np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0))
        self.kept, self.best = np.ones(count, np.bool_), np.full(count, _NONE)
        self.effort = np.zeros((count, 2), np.int64)
        self._settled = self._passes = 0

    def unjudged(self) -> Unjudged:
        self._passes += 1
        limit = len(self.kept) * self._batch[-1].shortlist if self._passes <= _FULL_PASSES else _PAIRS_IN_LATE_PASS
        progress = _Progress(self.kept, self.best, self.effort)
        pairs = Unjudged(*_search_pass(*self._batch, self._judged, progress, self._settled, limit))
        self._settled = int(pairs.rows[0]) if len(pairs.rows) else len(self.kept)
        return pairs

    def record(self, pairs: Unjudged, scores: Array) -> None:
        """`best` will name a pair by its place among all those recorded."""
        last, before, numbers, earlier_scores = self._judged
        before = np.concatenate([before, _chain(last, pairs.rows, len(before))])
        numbers = np.concatenate([numbers, pairs.postings[:, 0]])
        self._judged = _Judged(last, before, numbers, np.concatenate([earlier_scores, scores]))


@kernel
def _chain(last: Array, rows: Array, first_pair: int) -> Array:
    before = np.empty(len(rows), np.int64)
    for at, row in enumerate(rows):
        before[at] = last[row]
        last[row] = first_pair + at
    return before


@kernel
def _search_pass(
    buckets: Buckets,
    batch: Array,
    first_live: Array,
    plan: SearchPlan,
    judged: _Judged,
    progress: _Progress,
    settled: int,
    limit: int,
) -> tuple[Array, Array]:
    slots = buckets.slots
    chains = _Chains(np.full(len(buckets.starts) - 1, _NONE), np.empty(slots.shape, np.int64))
    most = min(slots.shape[1] * plan.bucket_size, len(buckets.postings) + len(batch))
    postings, places = np.empty((most, batch.shape[1]), np.uint64), np.full(table_size(most), _NONE)
    found = _Found(postings, np.empty(most, np.int64), places, np.empty(most, np.int64), np.empty(most, np.int64))
    listed = Unjudged(np.empty(limit, np.int64), np.empty((limit, batch.shape[1]), np.uint64))
    listed_count = 0

    for row in range(len(batch)):
        if row >= settled:
            count, progress.effort[row, 0], progress.effort[row, 1] = _gather(
                buckets, batch, row, first_live[row], plan, chains, found
            )
            progress.kept[row], progress.best[row] = True, _NONE
            if count:
                listed_count = _choose(row, postings[:count], found.costs, plan, judged, progress, listed, listed_count)
            if listed_count == limit:
                break
        if progress.kept[row]:
            for column, slot in enumerate(slots[row]):
                if slot >= 0:
                    chains.older[row, column], chains.newest[slot] = chains.newest[slot], row << _COLUMN_BITS | column
    return listed.rows[:listed_count], listed.postings[:listed_count]


@tight
def _gather(
    buckets: Buckets, batch: Array, row: int, first_live: np.uint64, plan: SearchPlan, chains: _Chains, found: _Found
) -> tuple[int, int, int]:
    """Puts the row's distinct candidates in `found`. Returns their count, then the postings and full buckets met."""
    farthest = plan.max_cost
    for reward in plan.key_rewards:
        farthest += reward
    count = examined = full = 0
    for column, slot in enumerate(buckets.slots[row]):
        if slot < 0 or (chains.newest[slot] == _NONE and buckets.starts[slot] == buckets.starts[slot + 1]):
            continue
        row_count, start = _bucket(buckets, batch, slot, first_live, plan.bucket_size, chains, found.rows)
        rows, stored = found.rows[:row_count], buckets.postings[start : buckets.starts[slot + 1]]
        is_full = len(rows) + len(stored) == plan.bucket_size
        examined, full = examined + len(rows) + len(stored), full + is_full
        # A key that fills its bucket is boilerplate, and sharing it says nothing.
        reward = 0 if is_full else plan.key_rewards[column]
        for at in range(len(rows) + len(stored)):
            posting = batch[rows[at]] if at < len(rows) else stored[at - len(rows)]
            distance = 0
            for word in range(1, len(posting)):
                distance += count_bits(batch[row, word] ^ posting[word])
            if distance <= farthest:
                count = _note(found, count, posting, distance, reward)
    for candidate in range(count):
        found.places[found.used_places[candidate]] = _NONE
    return count, examined, full


@tight
def _bucket(
    buckets: Buckets, batch: Array, slot: int, first_live: np.uint64, size: int, chains: _Chains, rows: Array
) -> tuple[int, int]:
    """A bucket's newest live members: how many are batch `rows`, and where the stored postings begin."""
    count, link = 0, chains.newest[slot]
    while link != _NONE and count < size and batch[link >> _COLUMN_BITS, 0] >= first_live:
        rows[count], count = link >> _COLUMN_BITS, count + 1
        link = chains.older[link >> _COLUMN_BITS, link & (1 << _COLUMN_BITS) - 1]
    end = buckets.starts[slot + 1]
    start = max(buckets.starts[slot], end - (size - count))
    while start < end and buckets.postings[start, 0] < first_live:
        start += 1
    return count, start


@tight
def _note(found: _Found, count: int, posting: Array, distance: int, reward: int) -> int:
    """Rewards a candidate, adding it first if it is new. Returns the count of candidates."""
    last_place = len(found.places) - 1
    place = np.int64(mix(posting[0]) & u64(last_place))
    while found.places[place] != _NONE and found.postings[found.places[place], 0] != posting[0]:
        place = (place + 1) & last_place
    if found.places[place] == _NONE:
        found.places[place], found.used_places[count], found.costs[count] = count, place, distance
        for word in range(len(posting)):
            found.postings[count, word] = posting[word]
        count += 1
    found.costs[found.places[place]] -= reward
    return count


@tight
def _choose(
    row: int,
    found: Array,
    costs: Array,
    plan: SearchPlan,
    judged: _Judged,
    progress: _Progress,
    listed: Unjudged,
    listed_count: int,
) -> int:
    """Walks the shortlist, cheapest first, as far as the first duplicate. Returns the new count of listed pairs."""
    seats = plan.shortlist
    voids = 0
    has_guessed = False
    while seats > (-voids if has_guessed else 0):  # Where some were void, more may be, so a guess lists more.
        candidate = _cheapest(found, costs)
        cost, costs[candidate] = costs[candidate], _TAKEN
        if cost > plan.max_cost:
            break
        pair = judged.last[row]
        while pair != _NONE and judged.numbers[pair] != found[candidate, 0]:
            pair = judged.before[pair]
        if pair == _NONE:
            has_guessed = True
            if listed_count < len(listed.rows):
                listed.rows[listed_count] = row
                for word in range(found.shape[1]):
                    listed.postings[listed_count, word] = found[candidate, word]
                listed_count += 1
            if cost <= plan.sure_cost or _was_duplicate(row, judged):
                progress.kept[row] = False
                if cost <= plan.sure_cost and not voids:
                    break
        elif judged.scores[pair] == VOID:
            voids += 1
            continue
        elif progress.best[row] == _NONE or judged.scores[pair] > judged.scores[progress.best[row]]:
            progress.best[row] = pair
            if judged.scores[pair] == DUPLICATE:
                progress.kept[row] = False
                break
        seats -= 1
    return listed_count


@tight
def _cheapest(found: Array, costs: Array) -> int:
    """Ties go to the lowest document number."""
    best = 0
    for at in range(1, len(found)):
        if costs[at] < costs[best] or (costs[at] == costs[best] and found[at, 0] < found[best, 0]):
            best = at
    return best


@tight
def _was_duplicate(row: int, judged: _Judged) -> bool:
    pair = judged.last[row]
    while pair != _NONE and judged.scores[pair] != DUPLICATE:
        pair = judged.before[pair]
    return bool(pair != _NONE)
