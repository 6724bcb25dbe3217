"""Measures what lies between the anchors of two aligned texts. Copies add, drop and respell; look-alikes swap."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.alignment import ANCHOR, SHARED, UNMATCHED
from streamdedup.methods.hybrid.terms import IN_OTHER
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
    Span,
    Tokens,
)
from streamdedup.text.shapes import are_spelt_alike, have_one_initial, have_other_endings, is_rounding, length_in

EDITS = np.dtype(
    [
        ("count", "i4"),  # Places where either text has content that the other lacks.
        ("swaps", "i4"),  # Short places where both have,
        ("swapped_weight", "i4"),  # and the sum of their lighter sides.
        ("swapped", "i4", CATEGORIES),  # The tokens that stand opposite one of their own category there.
        ("novel_swaps", "i4"),  # Swaps in which each side has a term that is nowhere in the other document.
        ("name_swaps", "i4"),  # Novel swaps that have a name on either side, and are not at the very edge.
        ("inner_swaps", "i4"),  # Swaps that are not near either end, where bylines and footers stand.
        ("replaced", "i4"),  # The heaviest passage that stands where the other text has another.
        ("deletions", "i4"),  # Places where only the old text has a word or two.
        ("longer_names", "i4"),  # Places where only one text has, and it puts a name or a label beside another.
        ("respellings", "i4"),
        ("inflections", "i4"),  # Anchors of a brief that have another ending: "to hold" and "holds".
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


class _Gap(NamedTuple):
    """The unmatched content of one side of a place: its weight, its count of tokens, and its first and last token."""

    weight: int
    tokens: int
    first: int
    last: int
    is_novel: bool


@helper
def measure_edits(
    new: Tokens, old: Tokens, span: Span, partners: Array, are_cut: tuple[bool, bool], counts: Array, edits: Any
) -> None:
    """Fills `edits`, a row of `EDITS` that is all zeros, and marks respelt words as shared.

    `are_cut` says whether the new text ends in an ellipsis, and whether the old one does. `counts` is room for two rows
    of `CATEGORIES` numbers.
    """
    first, last, old_first, old_last = span
    start, old_start = first, old_first  # Each is just after the last anchor.
    for end in range(first, last + 1):
        partner = old_last
        if end < last:
            if new.states[u64(end)] != ANCHOR:
                continue
            partner = i64(partners[u64(end)])
            if have_other_endings(i64(new.shapes[u64(end)]), i64(old.shapes[u64(partner)])):
                edits.inflections += 1
        if end > start or partner != old_start:
            old_end = old_start
            if start == first:  # The old side of the opening is what leads up to the first anchor's partner.
                old_start = old_end = partner
                while old_start > max(old_first, partner - _FARTHEST) and old.states[old_start - 1] != ANCHOR:
                    old_start -= 1
            while old_end < min(old_last, old_start + _FARTHEST) and old.states[u64(old_end)] != ANCHOR:
                old_end += 1
            gap, old_gap = _tally(new, start, end, counts[0]), _tally(old, old_start, old_end, counts[1])
            is_stub = end == last and ((are_cut[0] and gap.tokens == 1) or (are_cut[1] and old_gap.tokens == 1))
            if _is_respelling(new, gap, old, old_gap, is_stub):
                edits.respellings += 1
                new.states[gap.first] = old.states[old_gap.first] = SHARED
                if gap.tokens + old_gap.tokens == 3:
                    new.states[gap.last] = old.states[old_gap.last] = SHARED
            else:
                _count_edit(new, gap, old, old_gap, counts, start, end, start - first, last - end, edits)
        start, old_start = end + 1, partner + 1


@tight
def _tally(side: Tokens, start: int, end: int, counts: Array) -> _Gap:
    """Sums up the unmatched tokens of a stretch, and writes how many are of each category."""
    for category in range(CATEGORIES):
        counts[category] = 0
    weight = tokens = first = last = 0
    is_novel = False
    for at in range(start, end):
        token = u64(at)
        if side.states[token] != UNMATCHED:
            continue
        counts[side.categories[token]] += 1
        if side.categories[token] < TAG:
            first, last = first if tokens else at, at
            weight, tokens = weight + side.weights[token], tokens + 1
            is_novel |= not side.terms[token] & IN_OTHER
    return _Gap(weight, tokens, first, last, is_novel)


@tight
def _is_respelling(new: Tokens, gap: _Gap, old: Tokens, old_gap: _Gap, is_stub: bool) -> bool:
    """Returns whether the two sides are one word: mistyped, inflected, written as two, or cut short by an ellipsis."""
    if not (gap.tokens and old_gap.tokens) or new.categories[gap.first] > NAME or old.categories[old_gap.first] > NAME:
        return False
    shape, old_shape = i64(new.shapes[gap.first]), i64(old.shapes[old_gap.first])
    if not have_one_initial(shape, old_shape):
        return False
    if is_stub:
        return True
    if gap.tokens + old_gap.tokens == 3:
        second = i64(new.shapes[gap.last] if gap.tokens == 2 else old.shapes[old_gap.last])
        return length_in(second) > 0 and abs(length_in(shape) - length_in(old_shape)) == length_in(second)
    # Two names that are spelt alike may well be two names, and two words of one stem were told apart on purpose.
    is_novel = gap.is_novel or old_gap.is_novel
    is_word = new.categories[gap.first] == WORD or old.categories[old_gap.first] == WORD
    return gap.tokens + old_gap.tokens == 2 and is_word and is_novel and are_spelt_alike(shape, old_shape)


@tight
def _count_edit(
    new: Tokens,
    gap: _Gap,
    old: Tokens,
    old_gap: _Gap,
    counts: Array,
    start: int,
    end: int,
    before: int,
    after: int,
    edits: Any,
) -> None:
    """The place runs from `start` to `end` in the new text, which has `before` and `after` tokens on either side."""
    lighter, heavier = min(gap.weight, old_gap.weight), max(gap.weight, old_gap.weight)
    if heavier:
        edits.count += 1
    if before and after:
        edits.replaced = max(edits.replaced, lighter)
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
        if gap.is_novel and old_gap.is_novel:
            edits.novel_swaps += 1
            if min(before, after) > _FEW_TOKENS and counts[0, NAME] + counts[1, NAME]:
                edits.name_swaps += 1
        if min(before, after) > _EDGE_TOKENS:
            edits.inner_swaps += 1
        shape, old_shape = i64(new.shapes[gap.first]), i64(old.shapes[old_gap.first])
        category, old_category = new.categories[gap.first], old.categories[old_gap.first]
        if category == old_category == FIGURE and is_rounding(shape, old_shape):
            edits.roundings += 1
    elif 0 < heavier <= _FEW_WORDS:
        if not gap.weight:
            edits.deletions += 1
        category = new.categories[gap.first] if gap.weight else old.categories[old_gap.first]
        is_beside_name = (before > 0 and _is_name(new.categories[start - 1])) or (
            after > 0 and _is_name(new.categories[end])
        )
        if _is_name(category) and is_beside_name:
            edits.longer_names += 1


@tight
def _is_name(category: int) -> bool:
    return category == NAME or FIGURE <= category <= LABEL
