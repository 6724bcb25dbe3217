"""Decides one batch. These functions read the index and change nothing: `Engine.apply` does that."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.engine.matching import Matches, find_matches, no_matches
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import Changes
from streamdedup.index.clock import Timeline
from streamdedup.index.index import Index
from streamdedup.index.records import Records, as_labels, set_fields
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE, Method
from streamdedup.model import Verdict
from streamdedup.stories.links import Assignment, Links, RecordUpdate
from streamdedup.stories.tracker import StoryTracker

NOTHING_CLOSE = "nothing like it came before"
RELEASED = "released by an operator"


class Decision(NamedTuple):
    """A batch's verdicts, what applying it changes, and the record of each story that it changed."""

    verdicts: list[Verdict]
    changes: Changes
    story_records: Sequence[RecordUpdate] = ()


def decide(method: Method, index: Index, tracker: StoryTracker, batch: Prepared, release: bool) -> Decision:
    """Judges each document against the index and the batch's earlier members. With `release`, all are unique."""
    # 1. Move the clock, which numbers each document and says which earlier ones are still live for it.
    timeline, clock = index.clock.advance(batch.times, index.head.last_number, index.window)

    # 2. Find and judge each document's candidates.
    if release or not batch.ids:
        matches = no_matches(batch, timeline)
    else:
        matches = find_matches(method, index, batch, timeline, alone=False)

    # 3. Put each in the story of the message that it copies or updates, or in a new one.
    links = _links(batch, timeline, matches, clock.first_live)._replace(is_release=release)
    assigned = tracker.assign(links, batch.documents, batch.analysis.story_features)
    set_fields(matches.records, story=assigned.stories, version=assigned.versions)

    # 4. Only unique documents are indexed, so that a chain of small edits cannot drift away from its original.
    kept = np.flatnonzero(matches.kept)
    changes = Changes(
        clock=clock.time,
        last_number=int(timeline.numbers[-1]) if batch.ids else index.head.last_number,
        numbers=timeline.numbers[kept],
        sketches=batch.analysis.fingerprints.sketches[kept],
        keys=batch.keys[kept],
        records=matches.records.spans(kept).to_bytes(),
        clock_state=clock.encode(),
        stories=assigned.changes,
        notes=matches.notes,
    )
    verdicts = _verdicts(method, batch, matches, assigned, RELEASED if release else NOTHING_CLOSE)
    return Decision(verdicts, changes, assigned.records)


def try_each(method: Method, index: Index, tracker: StoryTracker, batch: Prepared) -> list[Verdict]:
    """Returns the verdict that each document would get if it came next."""
    if not batch.ids:
        return []
    timeline = index.clock.try_each(batch.times, index.head.last_number, index.window)
    matches = find_matches(method, index, batch, timeline, alone=True)
    links = _links(batch, timeline, matches, index.clock.first_live)
    assigned = tracker.assign(links, batch.documents, batch.analysis.story_features, alone=True)
    return _verdicts(method, batch, matches, assigned, NOTHING_CLOSE)


def story_names(stories: Array) -> list[str]:
    return stories.astype(">u8").tobytes().hex(" ", 8).split()


def _links(batch: Prepared, timeline: Timeline, matches: Matches, first_live_after: int) -> Links:
    """Tells the story tracker which earlier message each one copies or updates."""
    count = len(batch.ids)
    is_linked = matches.judgements.relations != DIFFERENT
    earlier = np.full(count, -1)
    earlier[matches.rows[is_linked]] = matches.nearest[is_linked]
    is_stored = earlier >= count
    heads = Records.of(matches.records.spans(earlier[is_stored])).heads
    stories, versions = np.zeros(count, np.uint64), np.zeros(count, np.int64)
    stories[is_stored], versions[is_stored] = heads["story"], heads["version"]

    def describe_stored(row: int) -> tuple[str, str, int]:
        record = Records.of(matches.records.spans(earlier[row : row + 1]))
        time = int(record.heads["time"][0]) if record.heads["is_timed"][0] else -1
        return as_labels(record.ids)[0], as_labels(record.sources)[0], time

    return Links(
        numbers=timeline.numbers,
        first_live=timeline.first_live,
        times=np.where(timeline.is_timed, timeline.times, -1),
        is_unique=matches.kept,
        new_stories=batch.new_stories,
        linked_rows=np.where(is_stored, -1, earlier),
        linked_stories=stories,
        linked_versions=versions,
        linked=describe_stored,
        first_live_after=first_live_after,
    )


def _verdicts(method: Method, batch: Prepared, matches: Matches, assigned: Assignment, unmatched: str) -> list[Verdict]:
    """Makes the verdicts a column at a time. `unmatched` is the reason of a document that came close to nothing."""
    count, judged = len(batch.ids), matches.judgements
    outcomes, originals, updated, similarities, reasons, sources, nearest, scores = np.empty((8, count), object)
    outcomes[:], reasons[:] = "unique", unmatched
    if len(rows := matches.rows):
        earlier = Records.of(matches.records.spans(matches.nearest))
        nearest[rows] = as_labels(earlier.ids)
        sources[rows] = [source or None for source in as_labels(earlier.sources)]
        sources[rows[judged.relations == DIFFERENT]] = None
        similarities[rows], scores[rows] = judged.similarities.round(4), judged.scores.round(4)
        reasons[rows] = method.reasons(judged.findings)
        copies, updates = rows[judged.relations == COPY], rows[judged.relations == UPDATE]
        outcomes[copies], originals[copies] = "duplicate", nearest[copies]
        updated[updates] = nearest[updates]
    columns = (
        batch.ids,
        outcomes.tolist(),
        originals.tolist(),
        updated.tolist(),
        similarities.tolist(),
        batch.shown_fingerprints,
        reasons.tolist(),
        sources.tolist(),
        story_names(assigned.stories),
        assigned.versions.tolist(),
        nearest.tolist(),
        scores.tolist(),
    )
    return list(map(Verdict, *columns))
