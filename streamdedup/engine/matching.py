"""Finds each document's nearest earlier one: the index names the candidates, and the method judges them."""

from typing import NamedTuple

import numpy as np

from streamdedup.engine.learning import Knowledge
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import SearchNotes
from streamdedup.index.clock import COUNT_BITS, Timeline
from streamdedup.index.index import Index
from streamdedup.index.memos import NO_MEMO
from streamdedup.index.records import Records
from streamdedup.index.search import FROM_MEMO, OTHER_TIME, RENEWS, SAME_TIME, VOID, Answers, PairsToJudge, search
from streamdedup.kernels.fingerprints import COPY, DIFFERENT, Trait
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans
from streamdedup.methods.base import Judgements, Method, Pairs, Side

# A different text that shares less than this is not worth naming as the nearest.
_LEAST_SIMILARITY = 0.3
_RENEWALS_IN_A_WINDOW = 8  # At most. Each stores the text again.
_FORGOTTEN = -1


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
    """For each row of a batch: whether it is kept, whether it is indexed, and the memo that it leaves.

    A row that is indexed and not kept renews its original's window. `nearest` is None if no row came close to any.
    """

    kept: Array
    indexed: Array
    memos: Array
    nearest: Nearest | None = None
    notes: SearchNotes | None = None


def find_matches(
    method: Method, index: Index, batch: Prepared, timeline: Timeline, knowledge: Knowledge, alone: bool
) -> Matches:
    """Reads the index and leaves it unchanged. The batch's records must have their times."""
    buckets = index.look_up(batch.stored, batch.slots)
    judge = _PairJudge(method, index, batch, timeline, knowledge)
    result = search(buckets, batch.analysis.fingerprints.sketches, timeline, method.plan, judge.answer, alone)
    notes = None if alone else SearchNotes(buckets.are_empty(result.indexed), *result.effort.sum(axis=0).tolist())
    return Matches(result.kept, result.indexed, result.memos, judge.nearest(result.best, result.kept), notes)


def no_matches(batch: Prepared) -> Matches:
    """Returns the matches of an empty batch."""
    kept = np.ones(len(batch.ids), np.bool_)
    return Matches(kept, kept, np.full(len(batch.ids), NO_MEMO))


class _Pass(NamedTuple):
    """The pairs that one pass of the search asked about: each candidate's row in the pool, and its judgement."""

    candidates: Array
    is_overruled: Array
    judgements: Judgements


class _PairJudge:
    """Judges the pairs that the search asks about, and keeps the judgements."""

    def __init__(self, method: Method, index: Index, batch: Prepared, timeline: Timeline, knowledge: Knowledge) -> None:
        self._method, self._window, self._batch, self._knowledge = method, index.window, batch, knowledge
        self._pool = _RecordPool(index, batch.records, timeline.numbers)
        self._passes: list[_Pass] = []

    def answer(self, pairs: PairsToJudge) -> Answers:
        numbers, is_from_memo = pairs.postings[:, 0] & ~FROM_MEMO, pairs.postings[:, 0] >= FROM_MEMO
        candidates = self._pool.fetch(numbers)
        # A forgotten candidate has no record, so the row stands in for it. Judging a row against itself is quick.
        is_forgotten = candidates == _FORGOTTEN
        candidates[is_forgotten] = pairs.rows[is_forgotten]
        new, old = self._pool.read(pairs.rows), self._pool.read(candidates)
        later = _side(self._batch.analysis.fingerprints.sketches[pairs.rows], new)
        earlier = _side(pairs.postings[:, 1:], old)
        same_id = (new.heads["id_hash"] == old.heads["id_hash"]) & self._batch.has_id[pairs.rows]
        judged = self._method.judge(Pairs(later, earlier, same_id, *self._knowledge.of_rows(pairs.rows)))

        # A memo spares a text a second judgement, but not one that an editor has taught otherwise.
        traits = self._method.traits(judged.findings)
        is_overruled = is_from_memo & (judged.relations != COPY)
        is_void = is_forgotten | (is_overruled & (traits & Trait.TAUGHT != 0))
        if is_overruled.any():
            scores = np.where(is_overruled, self._method.least_score, judged.scores)
            judged = judged._replace(relations=np.where(is_overruled, COPY, judged.relations), scores=scores)
        self._passes.append(_Pass(candidates, is_overruled, judged))

        is_copy, apart = judged.relations == COPY, np.abs(later.times - earlier.times)
        if (is_too_far := apart >= self._window).any():
            is_timeless = is_from_memo | (is_copy & (later.sketches == earlier.sketches).all(axis=1))
            is_void |= is_too_far & ~is_timeless
        age = (self._pool.numbers[pairs.rows] - numbers) >> np.uint64(COUNT_BITS)
        renews = (traits & Trait.UNCHANGED != 0) & (age > self._window // _RENEWALS_IN_A_WINDOW)
        flags = traits & _SEARCH_TRAITS | RENEWS * renews | SAME_TIME * (apart == 0) | OTHER_TIME * (apart > 0)
        merits = np.where(is_copy, judged.scores, judged.similarities)
        return Answers(np.where(is_void, VOID, judged.relations), merits, flags)

    def nearest(self, best: Array, kept: Array) -> Nearest | None:
        """Takes each row's best pair, or -1 where it has none, and whether the row is kept."""
        if not self._passes:
            return None
        candidates, is_overruled, judged = _joined(self._passes)
        is_close = (judged.relations != DIFFERENT) | (judged.similarities >= _LEAST_SIMILARITY)
        rows = ((best >= 0) & is_close[best]).nonzero()[0]
        if not len(rows):
            return None
        earlier = candidates[best[rows]]

        # A row that only renewed its original stands for that original, as it will once it is stored.
        delivered = earlier.copy()
        while len(renewals := np.flatnonzero((delivered < len(kept)) & ~kept.take(delivered, mode="clip"))):
            delivered[renewals] = candidates[best[delivered[renewals]]]
        records = self._pool.read(delivered)._replace(evidence=self._pool.read(earlier).evidence)
        judgements = Judgements(*[column[best[rows]] for column in judged])
        earlier_rows = np.where(delivered < len(kept), delivered, -1)
        return Nearest(rows, earlier_rows, records, judgements, is_overruled[best[rows]], self._pool.numbers[earlier])


_SEARCH_TRAITS = int(Trait.SAME_TEXT | Trait.VERSION | Trait.MAY_RETURN | Trait.OTHER_STATE)


def _side(sketches: Array, records: Records) -> Side:
    return Side(sketches, records.evidence, np.where(records.heads["is_timed"], records.heads["time"], np.nan))


def _joined(passes: list[_Pass]) -> _Pass:
    if len(passes) == 1:
        return passes[0]
    candidates, is_overruled, judgements = zip(*passes, strict=True)
    judged = Judgements(*map(np.concatenate, zip(*judgements, strict=True)))
    return _Pass(np.concatenate(candidates), np.concatenate(is_overruled), judged)


class _RecordPool:
    """The records that judging a batch needs, in one array: the batch's own, and then the stored ones that it meets."""

    def __init__(self, index: Index, records: Ragged, numbers: Array) -> None:
        self._index, self._numbers = index, numbers
        self.numbers = numbers  # Of every row, the stored ones too.
        self._values, self._starts = records.values, records.starts

    def fetch(self, numbers: Array) -> Array:
        """Returns each document's row, or `_FORGOTTEN`. It adds those that are stored, and so may block on RocksDB."""
        rows: Array = self._numbers.searchsorted(numbers)
        is_stored = numbers <= self._index.head.last_number
        stored = numbers[is_stored]
        if len(stored):
            distinct = sorted(set(stored.tolist()))
            fetched = Ragged.of_bytes(self._index.records(distinct))
            places = np.array(distinct, np.uint64).searchsorted(stored)
            rows[is_stored] = np.where(fetched.sizes[places], len(self._starts) - 1 + places, _FORGOTTEN)
            self._append(fetched)
            self.numbers = np.concatenate([self.numbers, np.array(distinct, np.uint64)])
        return rows

    def read(self, rows: Array) -> Records:
        return Records.of(Spans(self._values, self._starts[rows], self._starts[1:][rows]))

    def _append(self, records: Ragged) -> None:
        used = int(self._starts[-1])
        needed = used + len(records.values)
        if needed > len(self._values):
            roomier = np.empty(2 * needed, np.uint8)
            roomier[:used] = self._values[:used]
            self._values = roomier
        self._values[used:needed] = records.values
        self._starts = np.concatenate([self._starts, used + records.starts[1:]])
