"""Weighs how much of one text the other has, and what the rest is made of."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import helper, i64, tight, u64
from streamdedup.methods.hybrid.alignment import ANCHOR, UNMATCHED
from streamdedup.methods.hybrid.terms import IN_LEAD, IN_OTHER, IN_TITLE_AND_BODY
from streamdedup.methods.hybrid.tokens import CATEGORIES, FIGURE, LABEL, TAG, Tokens
from streamdedup.text.uses import HANDLE

i32 = np.int32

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


@helper
def measure_coverage(side: Tokens, start: int, end: int, found: Any) -> None:
    """Fills `found`, a row of `COVERAGE` that is all zeros, for one of two aligned texts."""
    _add_up_all(side, start, end, found)
    _add_up_unmatched(side, start, end, found)


@tight
def _add_up_all(side: Tokens, start: int, end: int, found: Any) -> None:
    """These loops have no branch, and their sums are of 32 bits, so that they compile to wide vector instructions."""
    total = echoed = in_lead = tokens = figures = labels = handles = triples = i32(0)
    for at in range(start, end):
        token = u64(at)
        category, terms = side.categories[token], side.terms[token]
        weight = i32(side.weights[token] * (category < TAG))
        total = i32(total + weight)
        echoed = i32(echoed + weight * (terms & IN_TITLE_AND_BODY != 0))
        in_lead = i32(in_lead + weight * (terms & IN_LEAD != 0))
        tokens = i32(tokens + (weight != 0))
        figures = i32(figures + (category == FIGURE))
        labels = i32(labels + (category == LABEL))
        handles = i32(handles + (side.shapes[token] & 0xFF == HANDLE))
    for at in range(start + 2, end):
        least_state = min(side.states[u64(at)], side.states[u64(at - 1)], side.states[u64(at - 2)])
        triples = i32(triples + (least_state != UNMATCHED))
    found.weight, found.echoed, found.in_lead, found.length = total, echoed, in_lead, end - start
    found.tokens, found.figures, found.labels, found.handles, found.triples = tokens, figures, labels, handles, triples


@tight
def _add_up_unmatched(side: Tokens, start: int, end: int, found: Any) -> None:
    first_anchor, last_anchor = start, end - 1
    while first_anchor < end and side.states[u64(first_anchor)] != ANCHOR:
        first_anchor += 1
    while last_anchor >= start and side.states[u64(last_anchor)] != ANCHOR:
        last_anchor -= 1
    unmatched = opening = ending = novel = subject = 0
    for at in range(start, end):
        token = u64(at)
        if side.states[token] != UNMATCHED:
            continue
        category, terms = side.categories[token], side.terms[token]
        weight, is_novel = i64(side.weights[token]) * (category < TAG), terms & IN_OTHER == 0
        unmatched += weight
        opening += weight * (at < first_anchor)
        ending += weight * (at > last_anchor)
        novel += weight * is_novel
        subject += weight * (terms & (IN_OTHER | IN_TITLE_AND_BODY) == IN_TITLE_AND_BODY)
        found.unmatched[category] += 1
        found.novel_tokens[category] += is_novel
    found.shared, found.opening, found.ending = found.weight - unmatched, opening if first_anchor < end else 0, ending
    found.novel, found.subject = novel, subject
