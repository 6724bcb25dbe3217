"""Finds each document's best candidate, as if the batch had arrived one message at a time.

One at a time, it would be simple: gather a document's candidates, judge the cheapest few, and *keep* the document (call
it unique, and index it) unless one of them is its original. But judging is only fast in bulk, and which candidates a
document meets depends on which earlier rows of the batch were kept, and so on how *their* candidates were judged.

So the search runs in passes. A pass goes down the rows. Where it needs a judgement that it does not have, it asks for
that pair, and guesses whether the row will be kept. The caller then judges all those pairs at once. A pass that asks
for nothing has made no guess, so its result is exact. That is usually the second or third.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamdedup.index.buckets import Buckets, copy_posting
from streamdedup.index.candidates import (
    NONE,
    BatchBuckets,
    Candidates,
    add_to_buckets,
    gather,
    read_newest,
    sketch_distance,
    start_pass,
    take_cheapest,
)
from streamdedup.index.clock import Timeline
from streamdedup.index.memos import NO_MEMO, UNCHANGED, UNDER_ONE_ID, original_of, read_memo
from streamdedup.kernels.fingerprints import COPY, UPDATE, SearchPlan
from streamdedup.kernels.jit import Array, allocating_kernel, tight, u64

VOID = -1  # The relation to a candidate that was forgotten, or is too far away in time.
# Set in a candidate's number when a memo names it. The caller must then call the pair a copy, unless it is forgotten.
# A memo holds no sketch, so the row's own stands in.
FROM_MEMO = u64(1 << 63)

# A long chain of edits needs a pass for each link, so later passes stop looking far ahead. Calling the
# judge costs as much as judging a hundred pairs, so they still ask about more than that.
_FULL_PASSES = 4
_PAIRS_IN_LATE_PASS = 256


class PairsToJudge(NamedTuple):
    """For each pair: a row of the batch, and its candidate's posting."""

    rows: Array
    postings: Array


class Answers(NamedTuple):
    """For each pair: its relation, its `merit` among pairs of that relation, and whether it has one id or one text."""

    relations: Array
    merits: Array
    same_id: Array
    same_text: Array


class SearchResult(NamedTuple):
    """For each row: whether it is kept, its best pair or `NONE`, and the memo that it leaves or `UNCHANGED`.

    Pairs are numbered in the order in which they were judged. A row of `effort` counts the postings and then the full
    buckets that it met.
    """

    kept: Array
    best: Array
    memos: Array
    effort: Array


class _Pairs(NamedTuple):
    """Room for every pair of a search. A pass adds its `PairsToJudge`, and then the caller's `Answers` are filled in.

    `used` holds one number: how many there are. A row's pairs are linked, from `last[row]` through `before`.
    """

    used: Array
    last: Array
    before: Array
    rows: Array
    postings: Array
    relations: Array
    merits: Array
    same_id: Array
    same_text: Array

    @classmethod
    def empty(cls, postings: Array, room: int) -> "_Pairs":
        return cls(
            used=np.zeros(1, np.int64),
            last=np.full(len(postings), NONE),
            before=np.empty(room, np.int64),
            rows=np.empty(room, np.int64),
            postings=np.empty((room, postings.shape[1]), np.uint64),
            relations=np.empty(room, np.int64),
            merits=np.empty(room, np.float64),
            same_id=np.empty(room, np.bool_),
            same_text=np.empty(room, np.bool_),
        )

    def doubled(self) -> "_Pairs":
        used, last, *columns = self
        return _Pairs(used, last, *[np.concatenate([column, column]) for column in columns])


class _Own(NamedTuple):
    """The latest delivered version of a row's own id. If there is one, it is the one row of `posting`."""

    exists: bool
    posting: Array


def search(
    indexed: Buckets,
    sketches: Array,
    timeline: Timeline,
    plan: SearchPlan,
    judge: Callable[[PairsToJudge], Answers],
    alone: bool = False,
) -> SearchResult:
    """Searches for a batch. With `alone`, its documents do not meet each other."""
    count = len(sketches)
    postings = np.concatenate([timeline.numbers[:, None], sketches], axis=1)
    in_batch, found = BatchBuckets.empty(indexed, postings), Candidates.empty(indexed, postings, plan)
    result = SearchResult(
        kept=np.empty(count, np.bool_),
        best=np.empty(count, np.int64),
        memos=np.empty(count, np.uint64),
        effort=np.empty((count, 2), np.int64),
    )
    pairs_in_full_pass = count * (plan.shortlist + 1)
    pairs = _Pairs.empty(postings, 2 * pairs_in_full_pass)
    settled = passes = start = 0  # The rows before `settled` depend on no guess. The pairs before `start` are judged.
    while True:
        passes += 1
        limit = start + (pairs_in_full_pass if passes <= _FULL_PASSES or alone else _PAIRS_IN_LATE_PASS)
        while len(pairs.rows) < limit:
            pairs = pairs.doubled()
        _run_pass(settled, limit, alone, timeline.first_live, plan, indexed, in_batch, found, pairs, result)
        new = slice(start, int(pairs.used[0]))
        if new.stop == start:
            return result
        answers = judge(PairsToJudge(pairs.rows[new], pairs.postings[new]))
        pairs.relations[new], pairs.merits[new], pairs.same_id[new], pairs.same_text[new] = answers
        settled, start = int(pairs.rows[start]), new.stop


@allocating_kernel
def _run_pass(
    settled: int,
    limit: int,
    alone: bool,
    first_live: Array,
    plan: SearchPlan,
    indexed: Buckets,
    in_batch: BatchBuckets,
    found: Candidates,
    pairs: _Pairs,
    result: SearchResult,
) -> None:
    """Fills `result` from the row `settled` on, and adds to `pairs`. It stops early once those reach `limit`."""
    start_pass(in_batch, found)
    own_posting = np.empty((1, in_batch.postings.shape[1]), np.uint64)
    for row in range(len(first_live)):
        text_slot = indexed.slots[row, -1]
        if row >= settled:
            count, postings_examined, full_buckets = gather(row, first_live[row], plan, indexed, in_batch, found)
            result.effort[row, 0], result.effort[row, 1] = postings_examined, full_buckets
            id_slot = indexed.slots[row, -2] if plan.follows_ids else NONE
            own = _Own(read_newest(id_slot, first_live[row], indexed, in_batch, own_posting), own_posting)
            memo = NO_MEMO if text_slot == NONE else read_memo(text_slot, first_live[row], indexed, in_batch.memos)
            is_kept, best = _decide_row(row, own, memo, count, plan, in_batch, found, pairs)
            result.kept[row], result.best[row] = is_kept, best
            result.memos[row] = UNCHANGED if text_slot == NONE else _next_memo(memo, is_kept, best, pairs)
            if pairs.used[0] >= limit:
                return
        if result.kept[row] and not alone:
            add_to_buckets(row, indexed.slots, in_batch)
        if result.memos[row] != UNCHANGED and not alone:
            in_batch.memos[text_slot] = result.memos[row]


@tight
def _decide_row(
    row: int,
    own: _Own,
    memo: np.uint64,
    count: int,
    plan: SearchPlan,
    in_batch: BatchBuckets,
    found: Candidates,
    pairs: _Pairs,
) -> tuple[bool, int]:
    """Returns whether the row is kept, and its best pair. Both are guesses if it had to ask about a pair.

    1. The latest version of the row's own id is judged first. If the row copies it, that settles it.
    2. If the row's text was withheld before, it gets the original that its `memo` names.
    3. Otherwise the cheapest candidates are judged, up to the plan's shortlist. The row is kept unless it copies one.
    4. A void candidate, or an older version of the row's id, counts for neither.
    5. If the row updates its own id, only a copy of something newer than that version overrides it. So when an id
       says A, then B, then A again, the second A is delivered.
    6. A copy at the plan's `sure_cost` ends the walk.
    """
    own_number, own_pair = own.posting[0, 0], NONE
    if own.exists:
        own_pair = _find_pair(row, own_number, pairs)
        if own_pair == NONE:
            _ask(row, own_number, own.posting, 0, pairs)
            if sketch_distance(in_batch.postings[row], own.posting[0]) == 0:
                return False, NONE
        elif pairs.relations[own_pair] == COPY:
            return False, own_pair
        elif pairs.relations[own_pair] == VOID:
            own_pair = NONE
    updates_own = own_pair != NONE and pairs.relations[own_pair] == UPDATE

    if memo != NO_MEMO:
        original = original_of(memo)
        is_own = own.exists and original == own_number
        # An edit that was too slight in another's repost can still be news from the original's own publisher.
        applies = memo & UNDER_ONE_ID != 0 if is_own else not (updates_own and original < own_number)
        if applies:
            pair = _find_pair(row, original | FROM_MEMO, pairs)
            if pair == NONE:
                _ask(row, original | FROM_MEMO, in_batch.postings, row, pairs)
                return False, NONE
            is_older_version = own_pair != NONE and pairs.same_id[pair] and not is_own
            if pairs.relations[pair] != VOID and not is_older_version:
                return False, pair

    best, is_kept, has_asked = own_pair, True, False
    seen = skipped = extra_questions = 0
    while seen < plan.shortlist + extra_questions:
        candidate, cost = take_cheapest(found, count)
        if cost > plan.max_cost:
            break
        number = found.postings[candidate, 0]
        if own.exists and (number == own_number or (updates_own and number < own_number)):
            continue
        pair = _find_pair(row, number, pairs)
        if pair == NONE:
            _ask(row, number, found.postings, candidate, pairs)
            has_asked = True
            is_kept = is_kept and cost > plan.sure_cost
            seen += 1
        elif pairs.relations[pair] == VOID or (own_pair != NONE and pairs.same_id[pair]):
            skipped += 1
        else:
            can_be_best = pairs.relations[pair] == COPY or not updates_own
            if can_be_best and (best == NONE or _is_better(pair, best, pairs)):
                best = pair
                is_kept = pairs.relations[pair] != COPY
            seen += 1
        # Where some candidates were skipped, more may be. Asking about that many more at once saves passes.
        extra_questions = skipped if has_asked else 0
        if not is_kept and cost <= plan.sure_cost and not extra_questions:
            break
    return is_kept, best


@tight
def _next_memo(memo: np.uint64, is_kept: bool, best: int, pairs: _Pairs) -> np.uint64:
    """Returns the memo that a row leaves, given the one that it found. A text that is itself indexed needs none."""
    if is_kept or (best != NONE and pairs.same_text[best]):
        wanted = NO_MEMO
    elif best == NONE or pairs.postings[best, 0] >= FROM_MEMO:
        wanted = memo
    else:
        wanted = pairs.postings[best, 0] | (UNDER_ONE_ID if pairs.same_id[best] else u64(0))
    return UNCHANGED if wanted == memo else wanted


@tight
def _is_better(pair: int, other: int, pairs: _Pairs) -> bool:
    if pairs.relations[pair] != pairs.relations[other]:
        return bool(pairs.relations[pair] > pairs.relations[other])
    return bool(pairs.merits[pair] > pairs.merits[other])


@tight
def _find_pair(row: int, number: np.uint64, pairs: _Pairs) -> int:
    """Returns the judged pair of this row and this candidate, or `NONE`."""
    pair: int = pairs.last[row]
    while pair != NONE and pairs.postings[pair, 0] != number:
        pair = pairs.before[pair]
    return pair


@tight
def _ask(row: int, number: np.uint64, postings: Array, candidate: int, pairs: _Pairs) -> None:
    """Adds a pair, if there is room. The candidate has this number, and the sketch of `postings[candidate]`.

    A pass comes to each pair only once, so it never finds one that is yet to be judged.
    """
    pair = pairs.used[0]
    if pair < len(pairs.rows):
        pairs.rows[pair] = row
        copy_posting(postings, candidate, pairs.postings, pair)
        pairs.postings[pair, 0] = number
        pairs.before[pair] = pairs.last[row]
        pairs.last[row] = pair
        pairs.used[0] += 1
