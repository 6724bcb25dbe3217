"""Finds each document's nearest earlier one: the index names the candidates, and the method judges them."""

from typing import NamedTuple

import numpy as np

from streamdedup.engine.preparation import Prepared
from streamdedup.engine.record_pool import FORGOTTEN, RecordPool
from streamdedup.index.changes import SearchNotes
from streamdedup.index.clock import Timeline
from streamdedup.index.index import Index
from streamdedup.index.memos import NO_MEMO
from streamdedup.index.records import Records
from streamdedup.index.search import FROM_MEMO, VOID, Answers, PairsToJudge, search
from streamdedup.kernels.fingerprints import COPY, DIFFERENT
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Judgements, Method, Pairs, Side

# A different text that shares less than this is not worth naming as the nearest.
_LEAST_SIMILARITY = 0.3


class Nearest(NamedTuple):
    """The `rows` of a batch that came close to an earlier document, and for each, that document and the judgement.

    `earlier_rows` is the earlier document's row in the batch, or -1 if it is stored. `is_overruled` marks the copies
    that only a memo made so.
    """

    rows: Array
    earlier_rows: Array
    earlier: Records
    judgements: Judgements
    is_overruled: Array
    numbers: Array  # The earlier documents'.


class Matches(NamedTuple):
    """For each row of a batch, whether it is kept and the memo that it leaves. `nearest` is None if none came close."""

    kept: Array
    memos: Array
    nearest: Nearest | None = None
    notes: SearchNotes | None = None


def find_matches(method: Method, index: Index, batch: Prepared, timeline: Timeline, alone: bool) -> Matches:
    """Reads the index and leaves it unchanged. The batch's records must have their times."""
    buckets = index.look_up(batch.stored, batch.slots)
    judge = _PairJudge(method, index, batch, timeline)
    result = search(buckets, batch.analysis.fingerprints.sketches, timeline, method.plan, judge.answer, alone)
    notes = None if alone else SearchNotes(buckets.are_empty(result.kept), *result.effort.sum(axis=0).tolist())
    return Matches(result.kept, result.memos, judge.nearest(result.best), notes)


def no_matches(batch: Prepared) -> Matches:
    """Keeps every document, as if nothing had come before. Each cancels any memo of its text, to keep its copies."""
    return Matches(np.ones(len(batch.ids), np.bool_), np.full(len(batch.ids), NO_MEMO))


class _Pass(NamedTuple):
    """The pairs that one pass of the search asked about: each candidate's row in the pool, and its judgement."""

    candidates: Array
    is_overruled: Array
    judgements: Judgements


class _PairJudge:
    """Judges the pairs that the search asks about, and keeps the judgements."""

    def __init__(self, method: Method, index: Index, batch: Prepared, timeline: Timeline) -> None:
        self._method, self._window, self._sketches = method, index.window, batch.analysis.fingerprints.sketches
        self._pool = RecordPool(index, batch.records, timeline.numbers)
        self._passes: list[_Pass] = []

    def answer(self, pairs: PairsToJudge) -> Answers:
        numbers, is_from_memo = pairs.postings[:, 0] & ~FROM_MEMO, pairs.postings[:, 0] >= FROM_MEMO
        candidates = self._pool.fetch(numbers)
        # A forgotten candidate has no record, so the row stands in for it. Judging a row against itself is quick.
        is_forgotten = candidates == FORGOTTEN
        candidates[is_forgotten] = pairs.rows[is_forgotten]
        new, old = self._pool.read(pairs.rows), self._pool.read(candidates)
        later, earlier = Side(self._sketches[pairs.rows], new.evidence), Side(pairs.postings[:, 1:], old.evidence)
        same_id = new.heads["id_hash"] == old.heads["id_hash"]
        are_timed = new.heads["is_timed"] & old.heads["is_timed"]
        apart = np.where(are_timed, np.abs(new.heads["time"] - old.heads["time"]), np.nan)
        judged = self._method.judge(Pairs(later, earlier, same_id, apart / 1000))

        is_overruled = is_from_memo & (judged.relations != COPY)
        if is_overruled.any():
            scores = np.where(is_overruled, self._method.least_score, judged.scores)
            judged = judged._replace(relations=np.where(is_overruled, COPY, judged.relations), scores=scores)
        self._passes.append(_Pass(candidates, is_overruled, judged))

        is_copy, relations = judged.relations == COPY, np.where(is_forgotten, VOID, judged.relations)
        if (is_too_far := apart >= self._window).any():
            is_timeless = is_from_memo | (is_copy & (later.sketches == earlier.sketches).all(axis=1))
            relations[is_too_far & ~is_timeless] = VOID
        merits = np.where(is_copy, judged.scores, judged.similarities)
        return Answers(relations, merits, same_id, self._method.are_identical(judged.findings))

    def nearest(self, best: Array) -> Nearest | None:
        """Takes each row's best pair, or -1 where it has none."""
        if not self._passes:
            return None
        candidates, is_overruled, judged = _joined(self._passes)
        is_close = (judged.relations != DIFFERENT) | (judged.similarities >= _LEAST_SIMILARITY)
        rows = ((best >= 0) & is_close[best]).nonzero()[0]
        if not len(rows):
            return None
        best = best[rows]
        earlier = candidates[best]
        earlier_rows = np.where(earlier < len(self._sketches), earlier, -1)
        judgements = Judgements(*[column[best] for column in judged])
        records, numbers = self._pool.read(earlier), self._pool.numbers[earlier]
        return Nearest(rows, earlier_rows, records, judgements, is_overruled[best], numbers)


def _joined(passes: list[_Pass]) -> _Pass:
    if len(passes) == 1:
        return passes[0]
    candidates, is_overruled, judgements = zip(*passes, strict=True)
    judged = Judgements(*map(np.concatenate, zip(*judgements, strict=True)))
    return _Pass(np.concatenate(candidates), np.concatenate(is_overruled), judged)
