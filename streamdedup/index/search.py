"""Finds each document's best candidate, as if the batch had arrived one message at a time.

One at a time, it would be simple: gather a document's candidates, judge the cheapest few, and keep the document unless
one of them is its original. But judging is only fast in bulk, and which candidates a document meets depends on which
earlier rows of the batch were kept, and so on how *their* candidates were judged.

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

# How a document stands to a candidate, from worst match to best. A void candidate was forgotten, or is too far away in
# time, and gives up its place on the shortlist.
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


class _Asked(NamedTuple):
    """Room for a pass's `Questions`. `used` holds one number: how many there are so far."""

    rows: Array
    postings: Array
    used: Array


def search(
    stored: Buckets,
    sketches: Array,
    timeline: Timeline,
    plan: SearchPlan,
    judge: Callable[[Questions], Answers],
    alone: bool = False,
) -> SearchResult:
    """Searches for a batch. With `alone`, its documents do not meet each other.

    If the plan follows ids, `stored` has one more column than the plan has keys, for the id.
    """
    count = len(sketches)
    postings = np.column_stack([timeline.numbers, sketches])
    found = Candidates.empty(stored, postings, plan)
    result = SearchResult(np.ones(count, np.bool_), np.full(count, NONE), *np.zeros((2, count), np.int64))
    judged = _Judged(np.full(count, NONE), *(np.empty(0, kind) for kind in ("i8", "u8", "i8", "f8", "?")))
    settled = passes = 0  # The rows before `settled` depend on no guess.
    while True:
        passes += 1
        room = count * (plan.shortlist + 1) if passes <= _FULL_PASSES or alone else _PAIRS_IN_LATE_PASS
        asked = _Asked(np.empty(room, np.int64), np.empty((room, postings.shape[1]), np.uint64), np.zeros(1, np.int64))
        batch = BatchBuckets.empty(stored, postings)
        _run_pass(settled, alone, timeline.first_live, plan, stored, batch, found, judged, asked, result)
        if not asked.used[0]:
            return result
        questions = Questions(asked.rows[: asked.used[0]], asked.postings[: asked.used[0]])
        judged = _with_answers(judged, questions, judge(questions))
        settled = int(questions.rows[0])


def _with_answers(judged: _Judged, questions: Questions, answers: Answers) -> _Judged:
    """Appends the pairs, and links each to the one before it in its row. A row's questions lie together."""
    rows, pairs = questions.rows, len(judged.numbers) + np.arange(len(questions.rows))
    starts_row = np.diff(rows, prepend=NONE) != 0
    ends_row = np.roll(starts_row, -1)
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
    stored: Buckets,
    batch: BatchBuckets,
    found: Candidates,
    judged: _Judged,
    asked: _Asked,
    result: SearchResult,
) -> None:
    """Fills `result` and `asked`, and stops early if `asked` is full."""
    newest = np.empty((1, batch.postings.shape[1]), np.uint64)
    for row in range(len(first_live)):
        if row >= settled:
            count, postings_examined, full_buckets = gather(row, first_live[row], plan, stored, batch, found)
            result.postings_examined[row], result.full_buckets[row] = postings_examined, full_buckets
            id_slot = stored.slots[row, -1] if plan.follows_ids else NONE
            latest = newest if read_newest(id_slot, first_live[row], stored, batch, newest) else newest[:0]
            result.kept[row], result.best[row] = _decide_row(row, latest, count, plan, batch, found, judged, asked)
            if asked.used[0] == len(asked.rows):
                return
        if result.kept[row] and not alone:
            add_to_buckets(row, stored.slots, batch)


@tight
def _decide_row(
    row: int,
    latest: Array,
    count: int,
    plan: SearchPlan,
    batch: BatchBuckets,
    found: Candidates,
    judged: _Judged,
    asked: _Asked,
) -> tuple[bool, int]:
    """Returns whether the row is kept, and its best pair. Both are guesses if it had to ask about a pair.

    `latest` has the posting of the latest delivered version of the row's id, if there is one. It is judged first.
    """
    version = NONE
    if len(latest):
        version = _find_pair(row, latest[0, 0], judged)
        if version == NONE:
            _ask(row, latest, 0, asked)
            if sketch_distance(batch.postings[row], latest[0]) == 0:
                return False, NONE
        elif judged.relations[version] == COPY:
            return False, version
        elif judged.relations[version] == VOID:
            version = NONE
    return _walk_shortlist(row, latest, version, count, plan, found, judged, asked)


@tight
def _walk_shortlist(
    row: int,
    latest: Array,
    version: int,
    count: int,
    plan: SearchPlan,
    found: Candidates,
    judged: _Judged,
    asked: _Asked,
) -> tuple[bool, int]:
    """Looks at the cheapest candidates. `version` is the pair with the latest version of the row's id, or `NONE`."""
    updates_version = version != NONE and judged.relations[version] == UPDATE
    best, is_kept, has_guessed = version, True, False
    seen = voids = 0
    # Where some candidates were void, more may be. Asking about that many more at once saves passes.
    while seen < plan.shortlist + (voids if has_guessed else 0):
        candidate, cost = take_cheapest(found, count)
        if cost > plan.max_cost:
            break
        number = found.postings[candidate, 0]
        # An update must reach those who hold the latest version, even if it goes back to what was said before that.
        if len(latest) and (number == latest[0, 0] or (updates_version and number < latest[0, 0])):
            continue
        pair = _find_pair(row, number, judged)
        if pair == NONE:
            _ask(row, found.postings, candidate, asked)
            has_guessed = True
            if cost <= plan.sure_cost:
                is_kept = False
        elif judged.relations[pair] == VOID or (version != NONE and judged.same_id[pair]):
            voids += 1
            continue
        elif judged.relations[pair] == COPY or not updates_version:
            if best == NONE or _is_better(pair, best, judged):
                best = pair
            is_kept = judged.relations[best] != COPY
        seen += 1
        if not is_kept and cost <= plan.sure_cost and not (has_guessed and voids):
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
