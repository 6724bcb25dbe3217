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
from streamdedup.kernels.fingerprints import COPY, SearchPlan, Trait
from streamdedup.kernels.jit import Array, allocating_kernel, tight, u64

VOID = -1  # The relation to a candidate that was forgotten, or is too far away in time.
# Set in a candidate's number when a memo names it. The caller must then call the pair a copy, unless it is forgotten.
# A memo holds no sketch, so the row's own stands in.
FROM_MEMO = u64(1 << 63)
# Flags of a pair. The row `RENEWS` an unchanged version that is growing old: it is withheld, but indexed in its place.
RENEWS, SAME_TIME, OTHER_TIME = 32, 64, 128
_SAME_TEXT, _VERSION = int(Trait.SAME_TEXT), int(Trait.VERSION)
_MAY_RETURN, _OTHER_STATE = int(Trait.MAY_RETURN), int(Trait.OTHER_STATE)
_MOST_LATER_STATES = 6  # Candidates that are judged to see whether an original has been superseded.

# A long chain of edits needs a pass for each link, so later passes stop looking far ahead. Calling the
# judge costs as much as judging a hundred pairs, so they still ask about more than that.
_FULL_PASSES = 4
_PAIRS_IN_LATE_PASS = 256


class PairsToJudge(NamedTuple):
    """For each pair: a row of the batch, and its candidate's posting."""

    rows: Array
    postings: Array


class Answers(NamedTuple):
    """For each pair: its relation, its `merit` among pairs of that relation, and its `Trait`s and other flags."""

    relations: Array
    merits: Array
    flags: Array


class SearchResult(NamedTuple):
    """For each row: whether it is kept and indexed, its best pair or `NONE`, and its new memo or `UNCHANGED`.

    Pairs are numbered in the order in which they were judged. A row of `effort` counts the postings and then the full
    buckets that it met.
    """

    kept: Array
    indexed: Array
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
    flags: Array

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
            flags=np.empty(room, np.uint8),
        )

    def doubled(self) -> "_Pairs":
        used, last, *columns = self
        return _Pairs(used, last, *[np.concatenate([column, column]) for column in columns])


class _Own(NamedTuple):
    """The latest delivered version of a row's key, id or address. If it `exists`, it is the one row of `posting`."""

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
        indexed=np.empty(count, np.bool_),
        best=np.empty(count, np.int64),
        memos=np.empty(count, np.uint64),
        effort=np.empty((count, 2), np.int64),
    )
    pairs_in_full_pass = count * (plan.shortlist + 2)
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
        pairs.relations[new], pairs.merits[new], pairs.flags[new] = answers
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
            has_own = False
            for column in range(len(plan.key_rewards), indexed.slots.shape[1] - 1):
                slot = indexed.slots[row, column]
                has_own = has_own or read_newest(slot, first_live[row], indexed, in_batch, own_posting)
            own = _Own(has_own, own_posting)
            memo = NO_MEMO if text_slot == NONE else read_memo(text_slot, first_live[row], indexed, in_batch.memos)
            is_kept, best = _decide_row(row, own, memo, count, plan, in_batch, found, pairs)
            result.kept[row], result.best[row] = is_kept, best
            is_own = has_own and best != NONE and pairs.postings[best, 0] == own_posting[0, 0]
            result.indexed[row] = is_kept or (is_own and pairs.flags[best] & RENEWS != 0)
            result.memos[row] = UNCHANGED if text_slot == NONE else _next_memo(memo, is_kept, best, pairs)
            if pairs.used[0] >= limit:
                return
        if result.indexed[row] and not alone:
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

    1. The latest version of the row's own key, id or address is judged first. If the row copies it, that settles it.
    2. If the row's text was withheld before, it copies the original that its `memo` names.
    3. Otherwise the cheapest candidates are judged, up to the plan's shortlist or a copy at its `sure_cost`. A void
       candidate does not count, and one older than a version that the row updates is passed over.
    4. A copy is kept after all if a later document gave another state of the same thing. So when a source says A, then
       B, then A again, the second A is delivered. That does not hold if the two A's have one time and B has another,
       since then the same item was polled again.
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
    updates_own = own_pair != NONE and pairs.flags[own_pair] & _VERSION != 0

    copy = NONE
    is_own = own.exists and original_of(memo) == own_number
    # An edit that was too slight in another's repost can still be news from the original's own publisher.
    if memo != NO_MEMO and (not is_own or memo & UNDER_ONE_ID != 0):
        copy = _find_pair(row, original_of(memo) | FROM_MEMO, pairs)
        if copy == NONE:
            _ask(row, original_of(memo) | FROM_MEMO, in_batch.postings, row, pairs)
            return False, NONE
        if pairs.relations[copy] == VOID:
            copy = NONE

    best, latest_copy, latest_state = own_pair, copy, own_pair if updates_own else NONE
    is_settled, seems_copy, has_asked = copy != NONE, False, False
    seen = skipped = later_states = 0
    while True:
        # Where some candidates were skipped, more may be. Asking about that many more at once saves passes.
        is_settled = is_settled or seen >= plan.shortlist + (skipped if has_asked else 0)
        may_return = copy != NONE and pairs.flags[copy] & _MAY_RETURN != 0 and later_states < _MOST_LATER_STATES
        if is_settled and not may_return:
            break
        candidate, cost = take_cheapest(found, count, plan.follows_ids)
        if cost > plan.max_cost:
            break
        number = found.postings[candidate, 0]
        may_be_polled = cost <= plan.sure_cost and updates_own and pairs.flags[own_pair] & OTHER_TIME != 0
        is_superseded = updates_own and number < own_number and not may_be_polled
        if (own.exists and number == own_number) or is_superseded or (is_settled and number <= _number(copy, pairs)):
            continue
        pair = _find_pair(row, number, pairs)
        if pair == NONE:
            _ask(row, number, found.postings, candidate, pairs)
            has_asked, seems_copy = True, seems_copy or cost <= plan.sure_cost
        elif pairs.relations[pair] == VOID:
            skipped += 1
            continue
        elif pairs.relations[pair] == COPY:
            latest_copy = pair if number > _number(latest_copy, pairs) else latest_copy
            copy = pair if not is_settled and (copy == NONE or _is_better(pair, copy, pairs)) else copy
        else:
            if pairs.flags[pair] & _OTHER_STATE and number > _number(latest_state, pairs):
                latest_state = pair
            if not updates_own and (best == NONE or _is_better(pair, best, pairs)):
                best = pair
        seen, later_states = seen + 1, later_states + int(is_settled)
        is_settled = is_settled or ((copy != NONE or seems_copy) and cost <= plan.sure_cost)

    if copy == NONE:
        return not seems_copy, best
    if _number(latest_state, pairs) > _number(copy, pairs):
        may_return = pairs.flags[copy] & _MAY_RETURN != 0 or latest_state == own_pair
        is_polled_again = pairs.flags[copy] & SAME_TIME != 0 and pairs.flags[latest_state] & OTHER_TIME != 0
        if may_return and not is_polled_again:
            is_kept = bool(_number(latest_state, pairs) > _number(latest_copy, pairs))
            return is_kept, latest_state if is_kept else latest_copy
    return False, copy


@tight
def _number(pair: int, pairs: _Pairs) -> np.uint64:
    """Returns the number of a pair's candidate, or 0 for `NONE`."""
    return u64(0) if pair == NONE else u64(original_of(pairs.postings[pair, 0]))


@tight
def _next_memo(memo: np.uint64, is_kept: bool, best: int, pairs: _Pairs) -> np.uint64:
    """Returns the memo that a row leaves, given the one that it found. A text that is itself indexed needs none."""
    if is_kept or (best != NONE and pairs.flags[best] & _SAME_TEXT):
        wanted = NO_MEMO
    elif best == NONE or pairs.postings[best, 0] >= FROM_MEMO:
        wanted = memo
    else:
        wanted = pairs.postings[best, 0] | (UNDER_ONE_ID if pairs.flags[best] & _VERSION else u64(0))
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
