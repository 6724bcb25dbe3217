"""Finds each document's nearest earlier one: the index names the candidates, and the method judges them."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged
from streamdedup.engine.identifiers import hash_ids
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import SearchNotes
from streamdedup.index.clock import Timeline
from streamdedup.index.index import Index
from streamdedup.index.records import Records, set_fields, upgraded
from streamdedup.index.search import COPY, DIFFERENT, VOID, Answers, Questions, search
from streamdedup.methods.base import Judgements, Method, Pairs, Side

# A different text that shares less than this is not worth naming as the nearest.
_LEAST_SIMILARITY = 0.3


class Matches(NamedTuple):
    """The `rows` of a batch that came close to an earlier document, and for each, that document and the judgement.

    `nearest` are rows of `records`, which holds the batch's own records and then the stored ones that were fetched.
    `kept` has an entry for every row of the batch.
    """

    kept: Array
    rows: Array
    nearest: Array
    judgements: Judgements
    records: Ragged
    notes: SearchNotes | None


def find_matches(method: Method, index: Index, batch: Prepared, timeline: Timeline, alone: bool) -> Matches:
    """Reads the index and leaves it unchanged."""
    buckets = index.look_up(batch.stored, batch.slots)
    judge = _PairJudge(method, index, batch, timeline)
    result = search(buckets, batch.analysis.fingerprints.sketches, timeline, method.plan, judge.answer, alone)
    effort = int(result.postings_examined.sum()), int(result.full_buckets.sum())
    notes = SearchNotes(buckets.are_empty(result.kept), *effort)
    if not judge.judgements:
        return no_matches(batch, timeline)._replace(notes=notes)

    judged = Judgements(*map(np.concatenate, zip(*judge.judgements, strict=True)))
    is_close = (judged.relations != DIFFERENT) | (judged.similarities >= _LEAST_SIMILARITY)
    rows = np.flatnonzero((result.best >= 0) & is_close[result.best])
    best = result.best[rows]
    nearest = np.concatenate(judge.candidates)[best]
    return Matches(result.kept, rows, nearest, Judgements(*(column[best] for column in judged)), judge.records, notes)


def no_matches(batch: Prepared, timeline: Timeline) -> Matches:
    """Keeps every document, as if nothing had come before."""
    none = np.empty(0, np.int64)
    judgements = Judgements(none, np.empty(0), np.empty(0), none)
    return Matches(np.ones(len(batch.ids), np.bool_), none, none, judgements, _timed_records(batch, timeline), None)


def read_records(index: Index, numbers: Array) -> Ragged:
    """Fetches stored records, in today's layout. A forgotten document gets an empty row."""
    stored = zip(index.records(numbers), numbers.tolist(), strict=True)
    return Ragged.of_bytes([upgraded(record, number, _hash_id) for record, number in stored])


class _PairJudge:
    """Answers the search's questions. It keeps the judgement of each pair, and its candidate's row in `records`."""

    def __init__(self, method: Method, index: Index, batch: Prepared, timeline: Timeline) -> None:
        self._method, self._index, self._numbers = method, index, timeline.numbers
        self._sketches = batch.analysis.fingerprints.sketches
        self.records = _timed_records(batch, timeline)
        self.candidates: list[Array] = []
        self.judgements: list[Judgements] = []

    def answer(self, questions: Questions) -> Answers:
        candidates = self._fetch(questions.postings[:, 0])
        is_found = self.records.sizes[candidates] > 0
        # A forgotten candidate has no record, so the row stands in for it. Judging a row against itself is quick.
        candidates = np.where(is_found, candidates, questions.rows)
        new, old = Records.of(self.records.spans(questions.rows)), Records.of(self.records.spans(candidates))
        later, earlier = (
            Side(self._sketches[questions.rows], new.evidence),
            Side(questions.postings[:, 1:], old.evidence),
        )
        same_id = new.heads["id_hash"] == old.heads["id_hash"]
        are_timed = new.heads["is_timed"] & old.heads["is_timed"]
        apart = np.abs(new.heads["time"] - old.heads["time"])
        judged = self._method.judge(Pairs(later, earlier, same_id, np.where(are_timed, apart / 1000, np.nan)))
        self.candidates.append(candidates)
        self.judgements.append(judged)

        is_copy = judged.relations == COPY
        is_identical = is_copy & (later.sketches == earlier.sketches).all(axis=1)
        is_too_far = are_timed & (apart >= self._index.window) & ~is_identical
        relations = np.where(is_found & ~is_too_far, judged.relations, VOID)
        return Answers(relations, np.where(is_copy, judged.scores, judged.similarities), same_id)

    def _fetch(self, numbers: Array) -> Array:
        """Returns each document's row in `records`, adding those that are stored."""
        rows: Array = np.searchsorted(self._numbers, numbers)
        is_stored = numbers <= self._index.head.last_number
        if is_stored.any():
            distinct, places = np.unique(numbers[is_stored], return_inverse=True)
            rows[is_stored] = len(self.records.sizes) + places
            self.records = Ragged.joined([self.records, read_records(self._index, distinct)])
        return rows


def _timed_records(batch: Prepared, timeline: Timeline) -> Ragged:
    """Returns a copy of the batch's records, with their times."""
    records = Ragged(batch.records.values.copy(), batch.records.starts)
    set_fields(records, time=timeline.times, is_timed=timeline.is_timed)
    return records


def _hash_id(id: str) -> int:
    return int(hash_ids([id])[0])
