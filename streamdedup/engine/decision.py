"""Decides one batch: search the index, have the method judge the candidates, and name the verdicts and changes."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged
from streamdedup.engine.preparation import Prepared
from streamdedup.index import timeline
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.records import Records, are_equal, as_labels, stamp
from streamdedup.index.search import DUPLICATE, VOID, Search, Unjudged
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE, Judgements, Method, Pairs, Side
from streamdedup.model import Verdict

NOTHING_CLOSE = "nothing like it came before"
_LEAST_CLOSE = 0.3


class Decision(NamedTuple):
    """A batch's verdicts, and what applying it changes."""

    verdicts: list[Verdict]
    changes: Changes


def decide(method: Method, index: Index, batch: Prepared) -> Decision:
    worked = _Working(method, index, batch)
    effort = worked.postings_examined, worked.full_buckets
    return Decision(worked.verdicts, replace(worked.changes, is_new=worked.is_new, effort=effort))


class _Working:
    """Reads the index and leaves it unchanged. `is_new` marks the keys of `changes` that had no bucket."""

    def __init__(self, method: Method, index: Index, batch: Prepared) -> None:
        self._method, self._index, self._batch, prints = method, index, batch, batch.prints
        self._timeline = timeline.advance(batch.times, index.head.clock, index.head.last_number, index.window)
        self._records = batch.records  # The batch's own, then each stored one that has been fetched.
        stamp(*self._records, self._timeline.times)
        self._earlier: list[Array] = []  # These two have an entry for each pair judged, in order.
        self._judgements: list[Judgements] = []

        buckets = index.look_up(batch.filed, batch.slots)
        search = Search(buckets, prints.sketches, self._timeline, method.plan)
        while len((unjudged := search.unjudged()).rows):
            search.record(unjudged, self._score(unjudged))

        kept, numbers = np.flatnonzero(search.kept), self._timeline.numbers
        added = numbers[kept], prints.sketches[kept], prints.keys[kept], self._records.spans(kept).to_bytes()
        self.changes = Changes(int(self._timeline.clocks[-1]), int(numbers[-1]), *added)
        self.verdicts = self._name_verdicts(search.best)
        self.is_new = buckets.are_empty(kept)
        self.postings_examined, self.full_buckets = search.effort.sum(axis=0).tolist()

    def _score(self, unjudged: Unjudged) -> Array:
        """Judges the pairs, and keeps what the verdicts will need."""
        earlier = self._fetch(unjudged.postings[:, 0])
        is_found = self._records.sizes[earlier] > 0
        earlier = np.where(is_found, earlier, unjudged.rows)  # A void pair is a row and itself, which costs nothing.
        new, old = Records.of(self._records.spans(unjudged.rows)), Records.of(self._records.spans(earlier))
        judgements = relations, similarities, _, _ = self._method.judge(
            Pairs(
                Side(self._batch.prints.sketches[unjudged.rows], new.evidence),
                Side(unjudged.postings[:, 1:], old.evidence),
                are_equal(new.ids, old.ids),
                np.abs(new.times - old.times) / 1000,
            )
        )
        self._earlier.append(earlier)
        self._judgements.append(judgements)
        is_valid = is_found & (np.abs(new.times - old.times) < self._index.window)
        return np.where(is_valid, np.where(relations == COPY, DUPLICATE, 2 * relations + similarities), VOID)

    def _fetch(self, numbers: Array) -> Array:
        """Each candidate's row in `_records`. One that was forgotten gets an empty row."""
        rows: Array = np.searchsorted(self._timeline.numbers, numbers)
        is_stored = numbers < self._timeline.numbers[0]
        if is_stored.any():
            distinct, places = np.unique(numbers[is_stored], return_inverse=True)
            rows[is_stored] = len(self._records.starts) - 1 + places
            self._records = Ragged.joined([self._records, Ragged.of_bytes(self._index.records(distinct))])
        return rows

    def _name_verdicts(self, best: Array) -> list[Verdict]:
        ids, shown = self._batch.ids, self._batch.shown
        outcomes, originals, updated, likeness, reasons, sources = np.empty((6, len(ids)), object)
        outcomes[:], reasons[:] = "unique", NOTHING_CLOSE
        if self._judgements:
            relations, similarities, _, findings = map(np.concatenate, zip(*self._judgements, strict=True))
            close = np.flatnonzero((best >= 0) & ((relations != DIFFERENT) | (similarities >= _LEAST_CLOSE))[best])
            likeness[close] = similarities[best[close]].round(4)
            reasons[close] = self._method.reasons(findings[best[close]])
            copies, updates = (close[relations[best[close]] == relation] for relation in (COPY, UPDATE))
            outcomes[copies] = "duplicate"
            for rows, earlier_ids in ((copies, originals), (updates, updated)):
                earlier = Records.of(self._records.spans(np.concatenate(self._earlier)[best[rows]]))
                earlier_ids[rows] = as_labels(earlier.ids)
                sources[rows] = [source or None for source in as_labels(earlier.sources)]
        facts = (column.tolist() for column in (outcomes, originals, updated, likeness))
        return list(map(Verdict, ids, *facts, shown, reasons.tolist(), sources.tolist()))
