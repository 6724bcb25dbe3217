"""Puts a batch's verdicts in the decision log. It runs for every message, so it works on whole columns."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import astuple

from streamdedup.decisions.entries import DeadLetter, Details
from streamdedup.decisions.log import outlet_hash, scope_hash
from streamdedup.decisions.pages import (
    DEAD_LETTER,
    DUPLICATE,
    FULL_SCORE,
    NO_SCORE,
    NO_TIME,
    ROW,
    UNIQUE,
    short_hashes,
    text_key,
)
from streamdedup.engine.identifiers import hash_ids
from streamdedup.engine.matching import Matches
from streamdedup.engine.preparation import Prepared
from streamdedup.index.clock import Timeline
from streamdedup.index.store import Writes
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Method
from streamdedup.model import Document, Verdict
from streamdedup.stories.ledger import LONGEST_TITLE
from streamdedup.stories.outlets import outlet_of
from streamdedup.stories.tracker import Assignment

# An identical copy should cost little, so one with no title keeps only this much of its text in place of one.
_COPY_HEADING_BYTES = 120


class NewEntries(NamedTuple):
    """Three columns that pair up, for `Pages.append`. Each of `details` has the first fields of `Details`."""

    rows: Array
    titles: list[str]
    details: list[Any]


def entries_for(
    method: Method,
    batch: Prepared,
    timeline: Timeline,
    matches: Matches,
    assigned: Assignment,
    verdicts: Sequence[Verdict],
    writes: Writes,
) -> NewEntries:
    """Returns an entry for each document, and adds to `writes` each withheld text that differs from its original's."""
    documents, count = batch.documents, len(batch.ids)
    outlets, scopes = assigned.outlets, [document.scope for document in documents]
    rows = np.zeros(count, ROW)
    rows["number"], rows["time"] = timeline.numbers, np.where(timeline.is_timed, timeline.times, batch.times.times)
    rows["story"], rows["version"] = assigned.stories, assigned.versions
    rows["id"], rows["address"] = short_hashes(batch.id_hashes), short_hashes(batch.address_hashes)
    rows["scope"], rows["outlet"] = list(map(scope_hash, scopes)), list(map(outlet_hash, outlets))
    rows["verdict"], rows["score"] = np.where(matches.kept, UNIQUE, DUPLICATE), NO_SCORE

    own_evidence = batch.analysis.fingerprints.evidence
    titles = [(document.title or document.text)[:LONGEST_TITLE] for document in documents]
    for row in (row for row, title in enumerate(titles) if not title):  # A worker hands a text over in its evidence.
        _, text = method.text_of(own_evidence.spans().row(row)) or ("", "")
        titles[row] = text[:LONGEST_TITLE]

    texts, nearest_numbers = timeline.numbers.copy(), np.zeros(count, np.uint64)
    if nearest := matches.nearest:
        nearest_numbers[nearest.rows] = nearest.numbers
        rows["nearest"][nearest.rows] = short_hashes(nearest.earlier.heads["id_hash"])
        rows["score"][nearest.rows] = (nearest.judgements.scores * FULL_SCORE).round()
        is_copy = ~matches.indexed[nearest.rows]  # One that renews its original has a record in the index.
        copies, theirs = nearest.rows[is_copy], nearest.earlier.evidence.where(is_copy)
        own, records = own_evidence.spans(copies), batch.records.spans(copies)
        for at, row in enumerate(copies.tolist()):
            if own.row(at)[method.text_at :] == theirs.row(at)[method.text_at :]:
                texts[row] = nearest_numbers[row]
                if not documents[row].title:
                    titles[row] = titles[row].encode(errors="replace")[:_COPY_HEADING_BYTES].decode(errors="ignore")
            else:
                writes[text_key(int(texts[row]))] = records.row(at)

    details = zip(
        map(astuple, verdicts),
        outlets,
        [document.url for document in documents],
        scopes,
        [document.source for document in documents],
        [document.key for document in documents],
        assigned.lengths,
        texts.tolist(),
        nearest_numbers.tolist(),
        strict=True,
    )
    return NewEntries(rows, titles, list(details))


def with_dead_letters(entries: NewEntries, dead_letters: Sequence[DeadLetter], last_number: int) -> NewEntries:
    """Puts each dead letter in its place. It takes the number of the next document, or else the `last_number`."""
    if not dead_letters:
        return entries
    places = [each.row for each in dead_letters]
    rows = np.zeros(len(places), ROW)
    rows["number"] = np.append(entries.rows["number"], np.uint64(last_number))[places]
    rows["time"] = [NO_TIME if each.time is None else each.time for each in dead_letters]
    rows["id"] = rows["address"] = short_hashes(hash_ids([each.id for each in dead_letters]))
    rows["scope"], rows["outlet"] = scope_hash(""), outlet_hash("")
    rows["verdict"], rows["score"] = DEAD_LETTER, NO_SCORE
    titles, details = entries.titles.copy(), entries.details.copy()
    for earlier, each in enumerate(dead_letters):
        verdict = Verdict(each.id, "dead-letter", reason=each.reason)
        titles.insert(each.row + earlier, "")
        details.insert(each.row + earlier, (astuple(verdict), "", "", "", each.source, "", 0, 0, 0))
    return NewEntries(np.insert(entries.rows, places, rows), titles, details)


def unlogged_entry(document: Document, number: int) -> tuple[Array, str, Details]:
    """Makes the row, title and details of a message that was withheld, and of which the log knows nothing."""
    row, outlet = np.zeros(1, ROW), outlet_of(document)
    row["number"], row["time"] = number, NO_TIME if document.time is None else document.time
    row["id"], row["address"] = short_hashes(hash_ids([document.id, document.url or document.id]))
    row["scope"], row["outlet"], row["score"] = scope_hash(document.scope), outlet_hash(outlet), NO_SCORE
    judged = list(astuple(Verdict(document.id, "duplicate", scope=document.scope)))
    labels = outlet, document.url, document.scope, document.source, document.key
    details = Details(judged, *labels, len(document.text), 0, 0)
    return row, (document.title or document.text)[:LONGEST_TITLE], details
