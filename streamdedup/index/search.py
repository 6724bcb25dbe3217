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

from streamdedup.arrays.fingerprints import SearchPlan
from streamdedup.arrays.kernels import Array, kernel, tight
from streamdedup.index.buckets import Buckets, copy_posting
from streamdedup.index.candidates import (
    NONE,
    BatchBuckets,
    Candidates,
    add_to_buckets,
    gather,
    read_newest,
    sketch_distance,
    take_cheapest,
)
from streamdedup.index.clock import Timeline

# How a document stands to a candidate, from worst match to best. The last three are the methods' own relations. A void
# candidate was forgotten, or is too far away in time.
VOID, DIFFERENT, UPDATE, COPY = -1, 0, 1, 2

# A long chain of edits needs a pass for each link, so later passes stop looking far ahead.
_FULL_PASSES = 4
_PAIRS_IN_LATE_PASS = 64


class Questions(NamedTuple):
    """Pairs to judge: a row of the batch, and its candidate's posting."""

    rows: Array
    postings: Array


class Answers(NamedTuple):
    """For each pair: its relation, its `merit` among pairs of that relation, and whether the two have one id."""

    relations: Array
    merits: Array
    same_id: Array


class SearchResult(NamedTuple):
    """For each row: whether it is kept, its best pair or `NONE`, and the postings and full buckets that it met.

    Pairs are numbered in the order in which they were judged.
    """

    kept: Array
    best: Array
    postings_examined: Array
    full_buckets: Array


class _Judged(NamedTuple):
    """Every pair so far, with its candidate's number. A row's pairs are linked, from `last[row]` through `before`."""

    last: Array
    before: Array
    numbers: Array
    relations: Array
    merits: Array
    same_id: Array

    @classmethod
    def empty(cls, rows: int) -> "_Judged":
        return cls(
            last=np.full(rows, NONE),
            before=np.empty(0, np.int64),
            numbers=np.empty(0, np.uint64),
            relations=np.empty(0, np.int64),
            merits=np.empty(0, np.float64),
            same_id=np.empty(0, np.bool_),
        )


class _Asked(NamedTuple):
    """Room for a pass's `Questions`. `used` holds one number: how many there are so far."""

    rows: Array
    postings: Array
    used: Array


class _Own(NamedTuple):
    """The latest delivered version of a row's own id. If there is one, it is the one row of `posting`."""

    exists: bool
    posting: Array


def search(
    indexed: Buckets,
    sketches: Array,
    timeline: Timeline,
    plan: SearchPlan,
    judge: Callable[[Questions], Answers],
    alone: bool = False,
) -> SearchResult:
    """Searches for a batch. With `alone`, its documents do not meet each other.

    If the plan follows ids, `indexed` has one more column than the plan has keys: the last, for the id.
    """
    count = len(sketches)
    postings = np.column_stack([timeline.numbers, sketches])
    found = Candidates.empty(indexed, postings, plan)
    result = SearchResult(
        kept=np.ones(count, np.bool_),
        best=np.full(count, NONE),
        postings_examined=np.zeros(count, np.int64),
        full_buckets=np.zeros(count, np.int64),
    )
    judged = _Judged.empty(count)
    settled = passes = 0  # The rows before `settled` depend on no guess.
    while True:
        passes += 1
        room = count * (plan.shortlist + 1) if passes <= _FULL_PASSES or alone else _PAIRS_IN_LATE_PASS
        asked = _Asked(np.empty(room, np.int64), np.empty((room, postings.shape[1]), np.uint64), np.zeros(1, np.int64))
        in_batch = BatchBuckets.empty(indexed, postings)
        _run_pass(settled, alone, timeline.first_live, plan, indexed, in_batch, found, judged, asked, result)
        if not asked.used[0]:
            return result
        questions = Questions(asked.rows[: asked.used[0]], asked.postings[: asked.used[0]])
        judged = _with_answers(judged, questions, judge(questions))
        settled = int(questions.rows[0])


def _with_answers(judged: _Judged, questions: Questions, answers: Answers) -> _Judged:
    """Appends the pairs, and links each to the one before it in its row. A row's questions lie together."""
    rows, pairs = questions.rows, len(judged.numbers) + np.arange(len(questions.rows))
    starts_row = np.diff(rows, prepend=NONE) != 0
    ends_row = np.append(starts_row[1:], True)
    before = np.where(starts_row, judged.last[rows], pairs - 1)
    judged.last[rows[ends_row]] = pairs[ends_row]
    added = before, questions.postings[:, 0], *answers
    return _Judged(judged.last, *map(np.concatenate, zip(judged[1:], added, strict=True)))


@kernel
def _run_pass(
    settled: int,
    alone: bool,
    first_live: Array,
    plan: SearchPlan,
    indexed: Buckets,
    in_batch: BatchBuckets,
    found: Candidates,
    judged: _Judged,
    asked: _Asked,
    result: SearchResult,
) -> None:
    """Fills `result` and `asked`, and stops early if `asked` is full."""
    own_posting = np.empty((1, in_batch.postings.shape[1]), np.uint64)
    for row in range(len(first_live)):
        if row >= settled:
            count, postings_examined, full_buckets = gather(row, first_live[row], plan, indexed, in_batch, found)
            result.postings_examined[row], result.full_buckets[row] = postings_examined, full_buckets
            id_slot = indexed.slots[row, -1] if plan.follows_ids else NONE
            own = _Own(read_newest(id_slot, first_live[row], indexed, in_batch, own_posting), own_posting)
            result.kept[row], result.best[row] = _decide_row(row, own, count, plan, in_batch, found, judged, asked)
            if asked.used[0] == len(asked.rows):
                return
        if result.kept[row] and not alone:
            add_to_buckets(row, indexed.slots, in_batch)


@tight
def _decide_row(
    row: int,
    own: _Own,
    count: int,
    plan: SearchPlan,
    in_batch: BatchBuckets,
    found: Candidates,
    judged: _Judged,
    asked: _Asked,
) -> tuple[bool, int]:
    """Returns whether the row is kept, and its best pair. Both are guesses if it had to ask about a pair.

    1. The latest version of the row's own id is judged first. If the row copies it, that settles it.
    2. Then the cheapest candidates are, up to the plan's shortlist. The row is kept unless it copies one of them.
    3. A void candidate, or an older version of the row's id, takes no place on the shortlist.
    4. If the row updates its own id, only a copy of something newer than that version overrides it. So when an id
       says A, then B, then A again, the second A is delivered.
    5. A copy at the plan's `sure_cost` ends the walk.
    """
    own_number, own_pair = own.posting[0, 0], NONE
    if own.exists:
        own_pair = _find_pair(row, own_number, judged)
        if own_pair == NONE:
            _ask(row, own.posting, 0, asked)
            if sketch_distance(in_batch.postings[row], own.posting[0]) == 0:
                return False, NONE
        elif judged.relations[own_pair] == COPY:
            return False, own_pair
        elif judged.relations[own_pair] == VOID:
            own_pair = NONE
    updates_own = own_pair != NONE and judged.relations[own_pair] == UPDATE

    best, is_kept, has_asked = own_pair, True, False
    seen = skipped = extra_questions = 0
    while seen < plan.shortlist + extra_questions:
        candidate, cost = take_cheapest(found, count)
        if cost > plan.max_cost:
            break
        number = found.postings[candidate, 0]
        if own.exists and (number == own_number or (updates_own and number < own_number)):
            continue
        pair = _find_pair(row, number, judged)
        if pair == NONE:
            _ask(row, found.postings, candidate, asked)
            has_asked = True
            is_kept = is_kept and cost > plan.sure_cost
            seen += 1
        elif judged.relations[pair] == VOID or (own_pair != NONE and judged.same_id[pair]):
            skipped += 1
        else:
            can_be_best = judged.relations[pair] == COPY or not updates_own
            if can_be_best and (best == NONE or _is_better(pair, best, judged)):
                best = pair
                is_kept = judged.relations[pair] != COPY
            seen += 1
        # Where some candidates were skipped, more may be. Asking about that many more at once saves passes.
        extra_questions = skipped if has_asked else 0
        if not is_kept and cost <= plan.sure_cost and not extra_questions:
            break
    return is_kept, best


@tight
def _is_better(pair: int, other: int, judged: _Judged) -> bool:
    if judged.relations[pair] != judged.relations[other]:
        return bool(judged.relations[pair] > judged.relations[other])
    return bool(judged.merits[pair] > judged.merits[other])


@tight
def _find_pair(row: int, number: np.uint64, judged: _Judged) -> int:
    """Returns the judged pair of this row and this candidate, or `NONE`."""
    pair: int = judged.last[row]
    while pair != NONE and judged.numbers[pair] != number:
        pair = judged.before[pair]
    return pair


@tight
def _ask(row: int, postings: Array, candidate: int, asked: _Asked) -> None:
    """Adds a question, if there is room."""
    at = asked.used[0]
    if at < len(asked.rows):
        asked.rows[at] = row
        copy_posting(postings, candidate, asked.postings, at)
        asked.used[0] += 1
