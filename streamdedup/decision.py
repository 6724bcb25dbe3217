"""Decides one batch: search the index, have the method judge the candidates, and name the verdicts and changes."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from streamdedup.compiled import Array
from streamdedup.fingerprints import Fingerprints
from streamdedup.index import timeline
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.records import Record, pack_record
from streamdedup.index.search import DUPLICATE, VOID, Search, Unjudged
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE, Method, Side
from streamdedup.model import Document, Verdict

NOTHING_CLOSE = "nothing like it came before"
_LEAST_CLOSE = 0.3


class _Pair(NamedTuple):
    earlier: Record
    relation: int
    similarity: float
    findings: list[Any]


class Decision:
    """Reads the index and leaves it unchanged. `buckets` has a row for each document that `changes` adds."""

    def __init__(self, method: Method, index: Index, documents: Sequence[Document], prints: Fingerprints) -> None:
        self._method, self._index, self._documents, self._prints = method, index, documents, prints
        times = [document.time for document in documents]
        self._timeline = timeline.advance(times, index.head.clock, index.head.last_number, index.window)
        self._times: list[int] = self._timeline.times.tolist()
        self._pairs: list[_Pair | None] = []

        buckets = index.look_up(prints.keys)
        search = Search(buckets, prints.sketches, self._timeline, method.plan)
        while len((unjudged := search.unjudged()).rows):
            search.record(unjudged, self._judge(unjudged))

        kept = np.flatnonzero(search.kept)
        self.verdicts = self._name_verdicts(search.best)
        self.changes = self._list_changes(kept)
        self.buckets = buckets._replace(slots=buckets.slots[kept])
        self.postings_examined = int(search.examined.sum())

    def _judge(self, unjudged: Unjudged) -> Array:
        """Scores the pairs for the search, and keeps what the verdicts will need."""
        records = self._records(unjudged.postings[:, 0])
        window, times = self._index.window, self._times
        pairs = enumerate(zip(unjudged.rows.tolist(), records, strict=True))
        valid = [(at, row, record) for at, (row, record) in pairs if record and abs(times[row] - record.time) < window]
        scores = np.full(len(records), VOID)
        first = len(self._pairs)
        self._pairs += [None] * len(records)
        if not valid:
            return scores

        places, rows, earlier = map(list, zip(*valid, strict=True))
        relations, similarities, findings = self._method.judge(
            Side(self._prints.sketches[rows], [self._prints.evidence[row] for row in rows]),
            Side(unjudged.postings[places, 1:], [record.evidence for record in earlier]),
            np.array([self._documents[row].id == record.id for _, row, record in valid]),
        )
        scores[places] = np.where(relations == COPY, DUPLICATE, 2 * relations + similarities)
        judged = map(_Pair, earlier, relations.tolist(), similarities.round(4).tolist(), findings.tolist())
        for place, pair in zip(places, judged, strict=True):
            self._pairs[first + place] = pair
        return scores

    def _records(self, numbers: Array) -> list[Record | None]:
        """A candidate is either stored or an earlier member of this batch."""
        distinct, places = np.unique(numbers, return_inverse=True)
        first_in_batch = np.searchsorted(distinct, self._timeline.numbers[0])
        records = self._index.records(distinct[:first_in_batch])
        for row in np.searchsorted(self._timeline.numbers, distinct[first_in_batch:]).tolist():
            document = self._documents[row]
            records.append(Record(self._times[row], document.id, document.source, self._prints.evidence[row]))
        return [records[place] for place in places.tolist()]

    def _name_verdicts(self, best: Array) -> list[Verdict]:
        ids, shown, nothing = [document.id for document in self._documents], self._prints.in_hex(), repeat(None)
        verdicts = list(map(Verdict, ids, repeat("unique"), nothing, nothing, nothing, shown, repeat(NOTHING_CLOSE)))
        matched = np.flatnonzero(best >= 0)
        for row, place in zip(matched.tolist(), best[matched].tolist(), strict=True):
            pair = self._pairs[place]
            if pair and (pair.relation != DIFFERENT or pair.similarity >= _LEAST_CLOSE):
                verdicts[row] = Verdict(
                    ids[row],
                    "duplicate" if pair.relation == COPY else "unique",
                    pair.earlier.id if pair.relation == COPY else None,
                    pair.earlier.id if pair.relation == UPDATE else None,
                    pair.similarity,
                    shown[row],
                    self._method.reason(pair.findings),
                    pair.earlier.source or None,
                )
        return verdicts

    def _list_changes(self, kept: Array) -> Changes:
        documents, prints, times, numbers = self._documents, self._prints, self._times, self._timeline.numbers
        records = [
            pack_record(times[row], documents[row].id, documents[row].source, prints.evidence[row])
            for row in kept.tolist()
        ]
        clock = int(self._timeline.clocks[-1])
        return Changes(clock, int(numbers[-1]), numbers[kept], prints.sketches[kept], prints.keys[kept], records)
