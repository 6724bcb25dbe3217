"""Finds each document's nearest earlier one: the index names the candidates, and the method judges them."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import COPY, DIFFERENT
from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged, Spans
from streamdedup.engine.identifiers import hash_ids
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import SearchNotes
from streamdedup.index.clock import Timeline
from streamdedup.index.index import Index
from streamdedup.index.memos import NO_MEMO
from streamdedup.index.records import Records, upgrade_all
from streamdedup.index.search import FROM_MEMO, VOID, Answers, PairsToJudge, search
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


def read_records(index: Index, numbers: list[int]) -> list[bytes]:
    """Fetches stored records, in today's layout. That of a forgotten document is empty."""
    return upgrade_all(index.records(numbers), numbers, hash_ids)


class _Pass(NamedTuple):
    """The pairs that one pass of the search asked about: each one's candidate, and what was made of it."""

    numbers: Array
    is_overruled: Array
    judgements: Judgements


class _PairJudge:
    """Judges the pairs that the search asks about, and keeps the judgements."""

    def __init__(self, method: Method, index: Index, batch: Prepared, timeline: Timeline) -> None:
        self._method, self._index, self._batch, self._numbers = method, index, batch, timeline.numbers
        self._records: dict[int, bytes] = {}
        self._forgotten: list[int] = []
        self._passes: list[_Pass] = []

    def answer(self, pairs: PairsToJudge) -> Answers:
        rows, sketches = pairs.rows, self._batch.analysis.fingerprints.sketches
        numbers, is_from_memo = pairs.postings[:, 0] & ~FROM_MEMO, pairs.postings[:, 0] >= FROM_MEMO
        new, old = Records.of(self._batch.records.spans(rows)), self._read(numbers)
        later, earlier = Side(sketches[rows], new.evidence), Side(pairs.postings[:, 1:], old.evidence)
        same_id = new.heads["id_hash"] == old.heads["id_hash"]
        are_timed = new.heads["is_timed"] & old.heads["is_timed"]
        apart = np.where(are_timed, np.abs(new.heads["time"] - old.heads["time"]), np.nan)
        judged = self._method.judge(Pairs(later, earlier, same_id, apart / 1000))

        is_overruled = is_from_memo & (judged.relations != COPY)
        if is_overruled.any():
            scores = np.where(is_overruled, self._method.least_score, judged.scores)
            judged = judged._replace(relations=np.where(is_overruled, COPY, judged.relations), scores=scores)
        self._passes.append(_Pass(numbers, is_overruled, judged))

        is_copy, relations = judged.relations == COPY, judged.relations
        if (is_too_far := apart >= self._index.window).any():
            is_timeless = is_from_memo | (is_copy & (later.sketches == earlier.sketches).all(axis=1))
            relations = np.where(is_too_far & ~is_timeless, VOID, relations)
        if self._forgotten:
            relations = np.where(np.isin(numbers, np.array(self._forgotten, np.uint64)), VOID, relations)
        merits = np.where(is_copy, judged.scores, judged.similarities)
        return Answers(relations, merits, same_id, self._method.are_identical(judged.findings))

    def nearest(self, best: Array) -> Nearest | None:
        """Takes each row's best pair, or -1 where it has none."""
        if not self._passes:
            return None
        numbers, is_overruled, judged = _joined(self._passes)
        is_close = (judged.relations != DIFFERENT) | (judged.similarities >= _LEAST_SIMILARITY)
        rows = ((best >= 0) & is_close[best]).nonzero()[0]
        if not len(rows):
            return None
        best = best[rows]
        numbers = numbers[best]
        earlier_rows = np.where(numbers > self._index.head.last_number, self._numbers.searchsorted(numbers), -1)
        judgements = Judgements(*[column[best] for column in judged])
        return Nearest(rows, earlier_rows, self._read(numbers), judgements, is_overruled[best])

    def _read(self, numbers: Array) -> Records:
        """Returns the records of these documents, whether they are stored or of the batch."""
        places: dict[int, int] = {}
        rows = np.array([places.setdefault(number, len(places)) for number in numbers.tolist()])
        self._fetch([number for number in places if number not in self._records])
        values, starts = Ragged.of_bytes([self._records[number] for number in places])
        return Records.of(Spans(values, starts[rows], starts[rows + 1]))

    def _fetch(self, numbers: list[int]) -> None:
        last_stored = self._index.head.last_number
        values, starts = self._batch.records.values.data, self._batch.records.starts
        if in_batch := [number for number in numbers if number > last_stored]:
            rows = self._numbers.searchsorted(np.array(in_batch, np.uint64))
            for number, start, end in zip(in_batch, starts[rows].tolist(), starts[rows + 1].tolist(), strict=True):
                self._records[number] = values[start:end].tobytes()
        if stored := [number for number in numbers if number <= last_stored]:
            for number, record in zip(stored, read_records(self._index, stored), strict=True):
                # A forgotten document has no record. Any other can stand in for it, since its pairs are void.
                self._records[number] = record or values[: starts[1]].tobytes()
                if not record:
                    self._forgotten.append(number)


def _joined(passes: list[_Pass]) -> _Pass:
    if len(passes) == 1:
        return passes[0]
    numbers, is_overruled, judgements = zip(*passes, strict=True)
    judged = Judgements(*map(np.concatenate, zip(*judgements, strict=True)))
    return _Pass(np.concatenate(numbers), np.concatenate(is_overruled), judged)
