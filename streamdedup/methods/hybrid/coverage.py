"""Weighs how much of one text the other has, and what the rest is made of."""

import numpy as np

from streamdedup.arrays.kernels import Array, i64, kernel, u64
from streamdedup.methods.hybrid.alignment import ANCHOR, UNMATCHED
from streamdedup.methods.hybrid.edits import Side
from streamdedup.methods.hybrid.terms import IN_LEAD, IN_OTHER, IN_TITLE_AND_BODY
from streamdedup.methods.hybrid.tokens import CATEGORIES, FIGURE, LABEL, TAG
from streamdedup.text.uses import HANDLE

COVERAGE = np.dtype(
    [
        ("weight", "i4"),  # Of the text's content,
        ("shared", "i4"),  # of the part that is aligned with the other text,
        ("opening", "i4"),  # of the unmatched part before the first anchor,
        ("ending", "i4"),  # and of that after the last.
        ("novel", "i4"),  # The weight of the terms that are nowhere in the other document,
        ("echoed", "i4"),  # of those in both this document's title and its body,
        ("subject", "i4"),  # and of those that are both.
        ("in_lead", "i4"),  # The weight of the terms that are in the opening of this document's body.
        ("tokens", "i4"),  # Counts: of content tokens,
        ("figures", "i4"),  # of the figures among them,
        ("labels", "i4"),  # of the labels among them,
        ("handles", "i4"),  # of the tickers and accounts among those,
        ("length", "i4"),  # of all tokens,
        ("triples", "i4"),  # of those that end three matched tokens in a row,
        ("unmatched", "i4", CATEGORIES),  # of the unmatched tokens in each category,
        ("novel_tokens", "i4", CATEGORIES),  # and of the novel ones among those.
    ],
    align=True,
)


def measure_coverage(side: Side, starts: Array, ends: Array) -> Array:
    """Returns a row of `COVERAGE` for each text."""
    coverage = np.zeros(len(starts), COVERAGE)
    _measure_rows(side, np.ascontiguousarray(starts), np.ascontiguousarray(ends), coverage)
    return coverage


@kernel
def _measure_rows(side: Side, starts: Array, ends: Array, coverage: Array) -> None:
    for row in range(len(starts)):
        found = coverage[row]
        total = unmatched = since_anchor = echoed = in_lead = tokens = figures = labels = handles = in_a_row = (
            triples
        ) = 0
        has_anchor = False
        for at in range(starts[row], ends[row]):
            token = u64(at)
            category, state, terms = side.categories[token], side.states[token], side.terms[token]
            weight = i64(side.weights[token]) if category < TAG else 0
            total += weight
            echoed += weight if terms & IN_TITLE_AND_BODY else 0
            in_lead += weight if terms & IN_LEAD else 0
            tokens += 1 if weight else 0
            figures += 1 if category == FIGURE else 0
            labels += 1 if category == LABEL else 0
            handles += 1 if side.shapes[token] & 0xFF == HANDLE else 0
            in_a_row = 0 if state == UNMATCHED else in_a_row + 1
            triples += 1 if in_a_row >= 3 else 0
            if state == UNMATCHED:
                unmatched, since_anchor = unmatched + weight, since_anchor + weight
                found.unmatched[category] += 1
                if not terms & IN_OTHER:
                    found.novel_tokens[category] += 1
                    found.novel += weight
                    found.subject += weight if terms & IN_TITLE_AND_BODY else 0
            elif state == ANCHOR:
                if not has_anchor:
                    found.opening, has_anchor = since_anchor, True
                since_anchor = 0
        found.weight, found.shared, found.ending, found.echoed = total, total - unmatched, since_anchor, echoed
        found.in_lead, found.tokens, found.figures, found.labels = in_lead, tokens, figures, labels
        found.handles, found.length, found.triples = handles, ends[row] - starts[row], triples
