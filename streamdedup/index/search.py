"""Finds each document's best candidate as if the batch had arrived one message at a time.

Which candidates a document meets depends on which earlier ones were kept, and that depends on how their own
candidates were judged. So the search runs in passes. A pass guesses where a pair is not judged yet and lists it; the
caller judges all those at once. The pass that needs no guess is exact. It is usually the second or third.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array, count_bits, helper, kernel, mix, table_size, tight, u64
from streamdedup.fingerprints import SearchPlan
from streamdedup.index.buckets import Buckets
from streamdedup.index.timeline import Timeline

# A judged pair's score. Of the scores between these two, the highest is the best candidate.
VOID = -1.0  # Forgotten, or too far apart in time. It gives up its place on the shortlist.
DUPLICATE = 100.0

_NONE = -1
_TAKEN = 1 << 40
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
    """For each row: whether it is kept, its best pair, and how many postings it examined."""

    kept: Array
    best: Array
    examined: Array


class Search:
    """Call `unjudged` and `record` in turn until nothing is left to judge. Then `kept` and `best` are final."""

    def __init__(self, buckets: Buckets, sketches: Array, timeline: Timeline, plan: SearchPlan) -> None:
        count = len(sketches)
        self._batch = buckets, np.column_stack([timeline.numbers, sketches]), timeline.first_live, plan
        self._judged = _Judged(np.full(count, _NONE), np.empty(0, np.int64), np.empty(0, np.uint64), np.empty(0))
        self.kept, self.best, self.examined = np.ones(count, np.bool_), np.full(count, _NONE), np.zeros(count, np.int64)
        self._settled = self._passes = 0

    def unjudged(self) -> Unjudged:
        self._passes += 1
        limit = len(self.kept) * self._batch[-1].shortlist if self._passes <= _FULL_PASSES else _PAIRS_IN_LATE_PASS
        progress = _Progress(self.kept, self.best, self.examined)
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
    # Kept rows of this batch join their buckets as chains, newest first: (row, column) as one index.
    newest = np.full(len(buckets.keys), _NONE, np.int64)
    older = np.empty(slots.size, np.int64)
    most = min(slots.shape[1] * plan.bucket_size, len(buckets.postings) + len(batch))
    found = np.empty((most, batch.shape[1]), np.uint64)
    costs = np.empty(most, np.int64)
    places = np.full(table_size(most), _NONE, np.int64)
    used_places = np.empty(most, np.int64)
    listed = Unjudged(np.empty(limit, np.int64), np.empty((limit, batch.shape[1]), np.uint64))
    listed_count = 0

    for row in range(len(batch)):
        if row >= settled:
            count, progress.examined[row] = _gather(
                buckets, batch, row, first_live[row], plan, newest, older, found, costs, places, used_places
            )
            progress.kept[row], progress.best[row] = True, _NONE
            if count:
                listed_count = _choose(row, found[:count], costs, plan, judged, progress, listed, listed_count)
            if listed_count == limit:
                break
        if progress.kept[row]:
            for column in range(slots.shape[1]):
                slot, link = slots[row, column], row * slots.shape[1] + column
                if slot >= 0:
                    older[link], newest[slot] = newest[slot], link
    return listed.rows[:listed_count], listed.postings[:listed_count]


@helper
def _gather(
    buckets: Buckets,
    batch: Array,
    row: int,
    first_live: np.uint64,
    plan: SearchPlan,
    newest: Array,
    older: Array,
    found: Array,
    costs: Array,
    places: Array,
    used_places: Array,
) -> tuple[int, int]:
    """Puts the row's distinct candidates in `found` and `costs`. Returns their count, and the postings examined."""
    slots, stored, starts = buckets.slots, buckets.postings, buckets.starts
    farthest = plan.max_cost + plan.key_rewards.sum()
    count = examined = 0
    for column in range(slots.shape[1]):
        slot = slots[row, column]
        if slot < 0:
            continue
        link, unread = newest[slot], starts[slot + 1]
        for _ in range(plan.bucket_size):
            in_batch = link != _NONE
            if in_batch:
                at, link = link // slots.shape[1], older[link]
            elif unread > starts[slot]:
                at = unread = unread - 1
            else:
                break
            number = batch[at, 0] if in_batch else stored[at, 0]
            if number < first_live:
                break
            examined += 1
            distance = 0
            for word in range(1, batch.shape[1]):
                distance += count_bits(batch[row, word] ^ (batch[at, word] if in_batch else stored[at, word]))
            if distance > farthest:
                continue
            place = np.int64(mix(number) & u64(len(places) - 1))
            while places[place] != _NONE and found[places[place], 0] != number:
                place = (place + 1) & (len(places) - 1)
            if places[place] == _NONE:
                places[place], used_places[count], costs[count] = count, place, distance
                for word in range(batch.shape[1]):
                    found[count, word] = batch[at, word] if in_batch else stored[at, word]
                count += 1
            costs[places[place]] -= plan.key_rewards[column]
    for candidate in range(count):
        places[used_places[candidate]] = _NONE
    return count, examined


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
