"""Measures what lies between the anchors of two aligned texts. Copies add, drop and respell; look-alikes swap."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, i64, kernel, tight, u64
from streamdedup.methods.hybrid.alignment import ANCHOR, SHARED, UNMATCHED, Alignment
from streamdedup.methods.hybrid.terms import IN_OTHER, IN_TITLE_AND_BODY
from streamdedup.methods.hybrid.tokens import (
    CATEGORIES,
    CHARACTER_WEIGHT,
    DOWN,
    FIGURE,
    LABEL,
    NAME,
    NEGATION,
    QUALIFIER,
    TAG,
    TURN,
    UP,
    WORD,
    Tokens,
)
from streamdedup.text.shapes import are_spelt_alike, have_one_initial, have_other_endings, is_rounding, length_in

EDITS = np.dtype(
    [
        ("count", "i4"),  # Places where either text has content that the other lacks.
        ("swaps", "i4"),  # Short places where both have,
        ("swapped_weight", "i4"),  # and the sum of their lighter sides.
        ("swapped", "i4", CATEGORIES),  # The tokens that stand opposite one of their own category there.
        ("novel_swaps", "i4"),  # Swaps in which each side has a term that is nowhere in the other document,
        ("subject_swaps", "i4"),  # and those in which each such term is in its own title and body.
        ("name_swaps", "i4"),  # Novel swaps that have a name on either side, and are not at the very edge.
        ("inner_swaps", "i4"),  # Swaps that are not near either end, where bylines and footers stand,
        ("inner_figure_swaps", "i4"),  # and the figures swapped in them.
        ("opening_swap", "i4"),  # The lighter side of a swap before the first anchor,
        ("closing_swap", "i4"),  # and of one after the last.
        ("replaced", "i4"),  # The heaviest passage that stands where the other text has another.
        ("largest_insertion", "i4"),
        ("insertions", "i4"),  # Places where only the new text has a word or two,
        ("deletions", "i4"),  # or only the old.
        ("longer_names", "i4"),  # Those of both that put a name or a label beside another.
        ("respellings", "i4"),
        ("inflections", "i4"),  # Anchors of a brief that have another ending: "to hold" and "holds".
        ("respelt_names", "i4"),
        ("roundings", "i4"),
        ("negations", "i4"),  # Short places where only one side has a negation,
        ("bare_negations", "i4"),  # and those with hardly any other change.
        ("turns", "i4"),  # Places of a few words where either side has a word such as "lifted".
        ("reversals", "i4"),  # Places where one side has a word such as "rise", and the other one such as "fall".
    ],
    align=True,
)

_WORD = 3 * CHARACTER_WEIGHT  # The weight of the longest word.
_FEW_WORDS, _SHORT = 2 * _WORD, 5 * _WORD
_FEW_TOKENS, _EDGE_TOKENS = 3, 20
_FARTHEST = 400  # Tokens. Looking no further bounds the work on a text that repeats itself.


class Side(NamedTuple):
    """The tokens of the new or the old texts, with their states and their flags from `find_terms`."""

    shapes: Array
    categories: Array
    weights: Array
    states: Array
    terms: Array


class _Gap(NamedTuple):
    """The unmatched content of one side of a place: its weight, its count of tokens, and its first and last token."""

    weight: int
    tokens: int
    first: int
    last: int
    is_novel: bool
    is_subject: bool


def side_of(tokens: Tokens, states: Array, terms: Array) -> Side:
    return Side(tokens.shapes, tokens.categories, tokens.weights, states, terms)


def measure_edits(new: Side, old: Side, spans: Array, alignment: Alignment, is_cut: Array) -> Array:
    """Returns a row of `EDITS` for each pair of texts, and marks respelt words as shared.

    A row of `is_cut` says whether the new text ends in an ellipsis, and whether the old one does.
    """
    edits = np.zeros(len(spans), EDITS)
    _measure_rows(new, old, spans, alignment.partners, is_cut, np.empty((2, CATEGORIES), np.int32), edits)
    return edits


@kernel
def _measure_rows(
    new: Side, old: Side, spans: Array, partners: Array, is_cut: Array, counts: Array, edits: Array
) -> None:
    for row in range(len(spans)):
        first, last, old_first, old_last = spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3]
        start, old_start = first, old_first  # Each is just after the last anchor.
        for end in range(first, last + 1):
            if end < last and new.states[u64(end)] != ANCHOR:
                continue
            partner = i64(partners[u64(end)]) if end < last else old_last
            if end < last and have_other_endings(i64(new.shapes[u64(end)]), i64(old.shapes[u64(partner)])):
                edits[row].inflections += 1
            if end > start or partner != old_start:
                old_end = old_start
                if start == first:  # The old side of the opening is what leads up to the first anchor's partner.
                    old_start = old_end = partner
                    while old_start > max(old_first, partner - _FARTHEST) and old.states[old_start - 1] != ANCHOR:
                        old_start -= 1
                while old_end < min(old_last, old_start + _FARTHEST) and old.states[old_end] != ANCHOR:
                    old_end += 1
                here, there = _tally(new, start, end, counts[0]), _tally(old, old_start, old_end, counts[1])
                is_stub = end == last and (
                    (is_cut[row, 0] and here.tokens == 1) or (is_cut[row, 1] and there.tokens == 1)
                )
                if _is_respelling(new, here, old, there, is_stub):
                    edits[row].respellings += 1
                    new.states[here.first] = old.states[there.first] = SHARED
                    if here.tokens + there.tokens == 3:
                        new.states[here.last] = old.states[there.last] = SHARED
                else:
                    _count_edit(new, here, old, there, counts, start, end, start - first, last - end, edits[row])
            start, old_start = end + 1, partner + 1


@tight
def _tally(side: Side, start: int, end: int, counts: Array) -> _Gap:
    """Sums up the unmatched tokens of a stretch, and writes how many are of each category."""
    for category in range(CATEGORIES):
        counts[category] = 0
    weight = tokens = first = last = 0
    is_novel = is_subject = False
    for at in range(start, end):
        token = u64(at)
        if side.states[token] != UNMATCHED:
            continue
        counts[side.categories[token]] += 1
        if side.categories[token] < TAG:
            first, last = first if tokens else at, at
            weight, tokens = weight + side.weights[token], tokens + 1
            is_novel |= not side.terms[token] & IN_OTHER
            is_subject |= side.terms[token] & (IN_OTHER | IN_TITLE_AND_BODY) == IN_TITLE_AND_BODY
    return _Gap(weight, tokens, first, last, is_novel, is_subject)


@tight
def _is_respelling(new: Side, here: _Gap, old: Side, there: _Gap, is_stub: bool) -> bool:
    """Returns whether the two sides are one word: mistyped, inflected, written as two, or cut short by an ellipsis."""
    if not (here.tokens and there.tokens) or new.categories[here.first] > NAME or old.categories[there.first] > NAME:
        return False
    shape, old_shape = i64(new.shapes[here.first]), i64(old.shapes[there.first])
    if not have_one_initial(shape, old_shape):
        return False
    if is_stub:
        return True
    if here.tokens + there.tokens == 3:
        second = i64(new.shapes[here.last] if here.tokens == 2 else old.shapes[there.last])
        return length_in(second) > 0 and abs(length_in(shape) - length_in(old_shape)) == length_in(second)
    # Two names that are spelt alike may well be two names, and two words of one stem were told apart on purpose.
    is_novel = here.is_novel or there.is_novel
    is_word = new.categories[here.first] == WORD or old.categories[there.first] == WORD
    return here.tokens + there.tokens == 2 and is_word and is_novel and are_spelt_alike(shape, old_shape)


@tight
def _count_edit(
    new: Side,
    here: _Gap,
    old: Side,
    there: _Gap,
    counts: Array,
    start: int,
    end: int,
    before: int,
    after: int,
    edits: Any,
) -> None:
    """The place runs from `start` to `end` in the new text, which has `before` and `after` tokens on either side."""
    lighter, heavier = min(here.weight, there.weight), max(here.weight, there.weight)
    if heavier:
        edits.count += 1
    if before and after:
        edits.replaced = max(edits.replaced, lighter)
        edits.largest_insertion = max(edits.largest_insertion, here.weight - there.weight)
    if heavier > _SHORT:
        return

    for category in range(CATEGORIES):
        edits.swapped[category] += min(counts[0, category], counts[1, category])
    if (counts[0, NEGATION] > 0) != (counts[1, NEGATION] > 0):
        edits.negations += 1
        if heavier <= _FEW_WORDS:
            edits.bare_negations += 1
    if heavier <= _FEW_WORDS and counts[0, TURN] + counts[1, TURN] + counts[0, QUALIFIER] + counts[1, QUALIFIER]:
        edits.turns += 1
    if (counts[0, UP] - counts[0, DOWN]) * (counts[1, UP] - counts[1, DOWN]) < 0:
        edits.reversals += 1

    if lighter:
        edits.swaps += 1
        edits.swapped_weight += lighter
        if here.is_novel and there.is_novel:
            edits.novel_swaps += 1
            if min(before, after) > _FEW_TOKENS and counts[0, NAME] + counts[1, NAME]:
                edits.name_swaps += 1
        if here.is_subject and there.is_subject:
            edits.subject_swaps += 1
        if min(before, after) > _EDGE_TOKENS:
            edits.inner_swaps += 1
            edits.inner_figure_swaps += min(counts[0, FIGURE], counts[1, FIGURE])
        if not before:
            edits.opening_swap = lighter
        if not after:
            edits.closing_swap = lighter
        shape, old_shape = i64(new.shapes[here.first]), i64(old.shapes[there.first])
        category, old_category = new.categories[here.first], old.categories[there.first]
        if category == old_category == FIGURE and is_rounding(shape, old_shape):
            edits.roundings += 1
        if category == old_category == NAME and are_spelt_alike(shape, old_shape):
            edits.respelt_names += 1
    elif 0 < heavier <= _FEW_WORDS:
        if here.weight:
            edits.insertions += 1
        else:
            edits.deletions += 1
        category = new.categories[here.first] if here.weight else old.categories[there.first]
        is_beside_name = (before > 0 and _is_name(new.categories[start - 1])) or (
            after > 0 and _is_name(new.categories[end])
        )
        if _is_name(category) and is_beside_name:
            edits.longer_names += 1


@tight
def _is_name(category: int) -> bool:
    return category == NAME or FIGURE <= category <= LABEL
