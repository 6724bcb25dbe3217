"""Compares pairs of stored documents. One kernel takes each pair through every step, while it is in the cache."""

from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, kernel, tight
from streamdedup.kernels.ragged import Spans
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.alignment import AlignmentRoom, align
from streamdedup.methods.hybrid.coverage import COVERAGE, measure_coverage
from streamdedup.methods.hybrid.edits import EDITS, measure_edits
from streamdedup.methods.hybrid.terms import TermRoom, find_terms
from streamdedup.methods.hybrid.tokens import CATEGORIES, Span, Tokens, narrow_classes, read_tokens
from streamdedup.text.noise import IS_CUT

_HEADLINE_SLACK = 6  # Tokens by which a headline may be longer than the title that it repeats.


class Comparison(NamedTuple):
    """Two rows for each pair: for its titles, and for its bodies. `is_brief` says that both texts have wide codes."""

    new_coverage: Array
    old_coverage: Array
    edits: Array
    moved_runs: Array
    is_brief: Array


class _Stored(NamedTuple):
    """The new or the old documents: where each one's evidence starts, and two things that its trailer says."""

    evidence: Array
    starts: Array
    shapes_at: Array
    is_cut: Array

    @classmethod
    def of(cls, stored: Spans, trailers: Array) -> "_Stored":
        shapes_at, is_cut = trailers["shapes_at"].astype(np.int64), trailers["flags"] & IS_CUT != 0
        return cls(stored.values, np.ascontiguousarray(stored.starts), shapes_at, is_cut)


def compare(new_evidence: Spans, new_trailers: Array, old_evidence: Spans, old_trailers: Array) -> Comparison:
    """Compares one or more pairs. The trailers are from `evidence.trailers_of`."""
    new, old = _Stored.of(new_evidence, new_trailers), _Stored.of(old_evidence, old_trailers)
    rows, most = 2 * len(new_trailers), int(max(new.shapes_at.max(), old.shapes_at.max()))
    coverages = np.zeros(rows, COVERAGE), np.zeros(rows, COVERAGE)
    found = Comparison(*coverages, np.zeros(rows, EDITS), np.empty(rows, np.int64), np.empty(rows, np.bool_))
    rooms = Tokens.room_for(most), Tokens.room_for(most), AlignmentRoom.of(most), TermRoom.of(most)
    _compare_rows(new, old, narrow_classes(), *rooms, np.empty((2, CATEGORIES), np.int32), found)
    return found


@kernel
def _compare_rows(
    new_stored: _Stored,
    old_stored: _Stored,
    classes: Array,
    new: Tokens,
    old: Tokens,
    room: AlignmentRoom,
    term_room: TermRoom,
    counts: Array,
    found: Comparison,
) -> None:
    for pair in range(len(new_stored.shapes_at)):
        # 1. Read both documents, and look for each one's terms in the other.
        new_bytes = new_stored.evidence[new_stored.starts[pair] :]
        old_bytes = old_stored.evidence[old_stored.starts[pair] :]
        body, end = read_tokens(new_bytes, new_stored.shapes_at[pair], classes, new)
        old_body, old_end = read_tokens(old_bytes, old_stored.shapes_at[pair], classes, old)
        titles, bodies = Span(0, body, 0, old_body), Span(body, end, old_body, old_end)
        find_terms(new, old, titles, bodies, term_room)

        # 2. A text with no title may repeat the old title too. If it is no longer than that, it is the headline alone.
        are_briefs = _is_brief(new_bytes) and _is_brief(old_bytes)
        if old_body and not body:
            is_headline = _is_brief(new_bytes) and end <= old_body + _HEADLINE_SLACK
            titles, bodies = Span(0, 0, 0, 0), Span(0, end, 0, old_body if is_headline else old_end)
            are_briefs = are_briefs or is_headline

        # 3. Align the titles and then the bodies, and measure what differs and what does not.
        are_cut = new_stored.is_cut[pair], old_stored.is_cut[pair]
        for row in range(2 * pair, 2 * pair + 2):
            span, is_brief = (bodies, are_briefs) if row % 2 else (titles, True)
            found.is_brief[row], found.moved_runs[row] = is_brief, align(new, old, span, is_brief, room)
            measure_edits(new, old, span, room.partners, are_cut, counts, found.edits[row])
            measure_coverage(new, span.start, span.end, found.new_coverage[row])
            measure_coverage(old, span.old_start, span.old_end, found.old_coverage[row])


@tight
def _is_brief(stored: Array) -> bool:
    return bool(stored[evidence.FORM_AT] & (evidence.EXTENDED - 1) == evidence.BRIEF)
