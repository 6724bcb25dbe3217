"""Decides one batch: search the index, have the method judge the candidates, and name the verdicts and changes."""

from collections.abc import Sequence
from itertools import compress, repeat

import numpy as np

from streamdedup.compiled import Array
from streamdedup.fingerprints import Fingerprints
from streamdedup.index import timeline
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.records import Records, are_equal, id_and_source, pack_records
from streamdedup.index.search import DUPLICATE, VOID, Search, Unjudged
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE, Judgements, Method, Side
from streamdedup.model import Document, Verdict

NOTHING_CLOSE = "nothing like it came before"
_LEAST_CLOSE = 0.3


class Decision:
    """Reads the index and leaves it unchanged. `is_new` marks the keys of `changes` that had no bucket."""

    def __init__(self, method: Method, index: Index, documents: Sequence[Document], prints: Fingerprints) -> None:
        self._method, self._index, self._prints = method, index, prints
        head, ids = index.head, [document.id for document in documents]
        self._timeline = timeline.advance([d.time for d in documents], head.clock, head.last_number, index.window)
        self._records = pack_records(self._timeline.times, ids, [d.source for d in documents], prints.evidence)
        self._earlier: list[bytes] = []  # These two have an entry for each pair judged, in order.
        self._judgements: list[Judgements] = []

        buckets = index.look_up(prints.keys)
        search = Search(buckets, prints.sketches, self._timeline, method.plan)
        while len((unjudged := search.unjudged()).rows):
            search.record(unjudged, self._score(unjudged))

        kept, numbers = np.flatnonzero(search.kept), self._timeline.numbers
        added = (
            numbers[kept],
            prints.sketches[kept],
            prints.keys[kept],
            list(compress(self._records, search.kept.tolist())),
        )
        self.changes = Changes(int(self._timeline.clocks[-1]), int(numbers[-1]), *added)
        self.verdicts = self._name_verdicts(ids, search.best)
        self.is_new = buckets.are_empty(kept)
        self.postings_examined, self.full_buckets = search.effort.sum(axis=0).tolist()

    def _score(self, unjudged: Unjudged) -> Array:
        """Judges the pairs, and keeps what the verdicts will need."""
        later = [self._records[row] for row in unjudged.rows.tolist()]
        found = self._records_of(unjudged.postings[:, 0])
        earlier = [record or stand_in for record, stand_in in zip(found, later, strict=True)]
        new, old = Records.of(later), Records.of(earlier)
        judgements = relations, similarities, _ = self._method.judge(
            Side(self._prints.sketches[unjudged.rows], new.evidence),
            Side(unjudged.postings[:, 1:], old.evidence),
            are_equal(new.ids, old.ids),
        )
        self._earlier += earlier
        self._judgements.append(judgements)
        is_valid = np.fromiter(map(bool, found), np.bool_) & (np.abs(new.times - old.times) < self._index.window)
        return np.where(is_valid, np.where(relations == COPY, DUPLICATE, 2 * relations + similarities), VOID)

    def _records_of(self, numbers: Array) -> list[bytes | None]:
        """A candidate is either stored or an earlier member of this batch."""
        distinct, places = np.unique(numbers, return_inverse=True)
        first_in_batch = np.searchsorted(distinct, self._timeline.numbers[0])
        records = self._index.records(distinct[:first_in_batch])
        records += [self._records[row] for row in np.searchsorted(self._timeline.numbers, distinct[first_in_batch:])]
        return [records[place] for place in places.tolist()]

    def _name_verdicts(self, ids: list[str], best: Array) -> list[Verdict]:
        shown, nothing = self._prints.in_hex(), repeat(None)
        verdicts = list(map(Verdict, ids, repeat("unique"), nothing, nothing, nothing, shown, repeat(NOTHING_CLOSE)))
        if not self._judgements:
            return verdicts
        relations, similarities, findings = map(np.concatenate, zip(*self._judgements, strict=True))
        rows = np.flatnonzero((best >= 0) & ((relations != DIFFERENT) | (similarities >= _LEAST_CLOSE))[best])
        pairs = best[rows]
        columns = rows, pairs, relations[pairs], similarities[pairs].round(4)
        reasons = self._method.reasons(findings[pairs])
        for row, pair, relation, similarity, reason in zip(*(c.tolist() for c in columns), reasons, strict=True):
            earlier_id, source = id_and_source(self._earlier[pair])
            verdicts[row] = Verdict(
                ids[row],
                "duplicate" if relation == COPY else "unique",
                earlier_id if relation == COPY else None,
                earlier_id if relation == UPDATE else None,
                similarity,
                shown[row],
                reason,
                source or None,
            )
        return verdicts
