"""Decides one batch. These functions read the index and store nothing: `Engine.apply` does that."""

from collections.abc import Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from streamdedup.decisions.corrections import Corrected
from streamdedup.decisions.entries import DeadLetter
from streamdedup.decisions.pages import Pages
from streamdedup.engine.learning import FeedMemory
from streamdedup.engine.matching import Matches, find_matches, no_matches
from streamdedup.engine.preparation import Prepared
from streamdedup.engine.recording import entries_for, with_dead_letters
from streamdedup.index.changes import Changes
from streamdedup.index.clock import Timeline
from streamdedup.index.index import Index
from streamdedup.index.memos import memo_rows
from streamdedup.index.records import Records, as_labels, pack_records, set_fields
from streamdedup.kernels.fingerprints import COPY, DIFFERENT, UPDATE
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.base import Method
from streamdedup.methods.reasons import reason
from streamdedup.model import Verdict
from streamdedup.stories.links import Links, RecordUpdate
from streamdedup.stories.record import story_names
from streamdedup.stories.tracker import Assignment, StoryTracker

NOTHING_CLOSE, REPEATED = reason("nothing_close"), reason("repeated")


class Decision(NamedTuple):
    """A batch's verdicts, what applying it changes, and the record of each story that it changed.

    A decision about corrections says what came of each in `corrected`.
    """

    verdicts: list[Verdict]
    changes: Changes
    story_records: Sequence[RecordUpdate] = ()
    corrected: Sequence[Corrected] = ()


def decide(
    method: Method,
    index: Index,
    tracker: StoryTracker,
    memory: FeedMemory,
    log: Pages | None,
    batch: Prepared,
    dead_letters: Sequence[DeadLetter],
) -> Decision:
    """Judges each document against the index and the batch's earlier members."""
    # 1. Move the clock, which numbers each document and says which earlier ones are still live for it.
    timeline, clock = index.clock.advance(batch.times, index.head.last_number, index.window)
    set_fields(batch.records, time=timeline.times, is_timed=timeline.is_timed)

    # 2. Learn from each document, and judge its candidates by what the ones before it taught.
    knowledge, learned = memory.learn(batch, timeline, clock.first_live)
    matches = find_matches(method, index, batch, timeline, knowledge, alone=False) if batch.ids else no_matches(batch)

    # 3. Put each in the story of the message that it copies or updates, or in a new one.
    links = _links(batch, timeline, matches, clock.first_live)
    assigned = tracker.assign(links, batch.documents, batch.analysis.story_features)
    set_fields(batch.records, story=assigned.stories, version=assigned.versions)

    # 4. Log every verdict.
    verdicts = _verdicts(method, batch, matches, assigned)
    writes, last_number = assigned.writes, int(timeline.numbers[-1]) if batch.ids else index.head.last_number
    writes |= learned
    if log and (verdicts or dead_letters):
        entries = entries_for(method, batch, timeline, matches, assigned, verdicts, writes)
        log.append(*with_dead_letters(entries, dead_letters, last_number), writes)

    # 5. Only unique documents are indexed, so that a chain of small edits cannot drift away from its original.
    kept = matches.indexed.nonzero()[0]
    changes = Changes(
        clock=clock.time,
        last_number=last_number,
        numbers=timeline.numbers[kept],
        sketches=batch.analysis.fingerprints.sketches[kept],
        keys=batch.keys[kept],
        records=_records(batch, matches, kept),
        clock_state=clock.encode(),
        writes=writes,
        memos=memo_rows(timeline.numbers, matches.memos, batch.text_keys),
        notes=matches.notes,
    )
    return Decision(verdicts, changes, assigned.records)


def try_each(method: Method, index: Index, tracker: StoryTracker, memory: FeedMemory, batch: Prepared) -> list[Verdict]:
    """Returns the verdict that each document would get if it came next."""
    if not batch.ids:
        return []
    timeline = index.clock.try_each(batch.times, index.head.last_number, index.window)
    set_fields(batch.records, time=timeline.times, is_timed=timeline.is_timed)
    matches = find_matches(method, index, batch, timeline, memory.recall(batch, timeline), alone=True)
    links = _links(batch, timeline, matches, index.clock.first_live)
    assigned = tracker.assign(links, batch.documents, batch.analysis.story_features, alone=True)
    return _verdicts(method, batch, matches, assigned)


def _records(batch: Prepared, matches: Matches, rows: Array) -> list[bytes]:
    """Returns these rows' records. One that only renews its original bears that one's id and source."""
    records = batch.records.spans(rows).to_bytes()
    places = np.flatnonzero(~matches.kept[rows])
    if len(places) and (nearest := matches.nearest):
        own, originals = Records.of(batch.records.spans(rows[places])), nearest.rows.searchsorted(rows[places])
        ids, sources = (as_labels(each.where(originals)) for each in (nearest.earlier.ids, nearest.earlier.sources))
        renewed = pack_records(ids, sources, own.heads["id_hash"], Ragged.of_bytes(own.evidence.to_bytes()))
        set_fields(renewed, **{name: own.heads[name] for name in ("time", "is_timed", "story", "version")})
        for place, record in zip(places.tolist(), renewed.to_bytes(), strict=True):
            records[place] = record
    return records


def _links(batch: Prepared, timeline: Timeline, matches: Matches, first_live_after: int) -> Links:
    """Tells the story tracker which earlier message each one copies or updates."""
    count, nearest = len(batch.ids), matches.nearest
    linked_rows, stories, versions = np.full(count, -1), np.zeros(count, np.uint64), np.zeros(count, np.int64)
    if nearest:
        is_linked = nearest.judgements.relations != DIFFERENT
        linked_rows[nearest.rows] = np.where(is_linked, nearest.earlier_rows, -1)
        stories[nearest.rows] = nearest.earlier.heads["story"]
        versions[nearest.rows] = np.where(is_linked & (nearest.earlier_rows < 0), nearest.earlier.heads["version"], 0)

    def describe_stored(row: int) -> tuple[str, str, int]:
        assert nearest, "only a linked row is asked about"
        return nearest.earlier.describe(int(nearest.rows.searchsorted(row)))

    return Links(
        numbers=timeline.numbers,
        first_live=timeline.first_live,
        times=np.where(timeline.is_timed, timeline.times, -1),
        is_unique=matches.kept,
        new_stories=batch.new_stories,
        linked_rows=linked_rows,
        linked_stories=stories,
        linked_versions=versions,
        describe_linked=describe_stored,
        first_live_after=first_live_after,
    )


def _verdicts(method: Method, batch: Prepared, matches: Matches, assigned: Assignment) -> list[Verdict]:
    """Most documents come close to nothing, so all start with that verdict."""
    ids, shown = batch.ids, batch.shown_fingerprints
    stories, versions, none = story_names(assigned.stories), assigned.versions.tolist(), repeat(None)
    scopes = [document.scope for document in batch.documents]
    columns = ids, repeat("unique"), none, none, none, shown, repeat(NOTHING_CLOSE), none, stories, versions, none, none
    verdicts = list(map(Verdict, *columns, scopes))
    if not (nearest := matches.nearest):
        return verdicts

    judged = nearest.judgements
    reasons = method.reasons(judged.findings)
    for at in nearest.is_overruled.nonzero()[0].tolist():
        reasons[at] = REPEATED
    changes = iter(method.changes(judged.findings[judged.relations == UPDATE]))
    arrays = nearest.rows, judged.relations, judged.similarities.round(4), judged.scores.round(4)
    labels = as_labels(nearest.earlier.ids), as_labels(nearest.earlier.sources), reasons
    rows = zip(*[array.tolist() for array in arrays], *labels, strict=True)
    for row, relation, similarity, score, earlier_id, earlier_source, why in rows:
        verdicts[row] = Verdict(
            ids[row],
            "duplicate" if relation == COPY else "unique",
            earlier_id if relation == COPY else None,
            earlier_id if relation == UPDATE else None,
            similarity,
            shown[row],
            why,
            earlier_source if earlier_source and relation != DIFFERENT else None,
            stories[row],
            versions[row],
            earlier_id,
            score,
            scopes[row],
            next(changes) if relation == UPDATE else None,
        )
    return verdicts
