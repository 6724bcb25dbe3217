"""Aligns two headlines or short posts unit by unit, since one word or the order of two can reverse them."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, helper, tight
from streamdedup.text.lexicon import CORRECTION, LIGHT, NEGATION, QUALIFIER
from streamdedup.text.units import ASIDE, CHARACTER, FIGURE, FLAG_BITS, KIND, role_of, weight_of

_LONGEST_QUALIFYING_PHRASE = 4


class BriefEdits(NamedTuple):
    """Sizes are weights, light words apart. An aside counts as neither `added` nor `dropped`.

    `swapped` sums the lesser side of each place where both texts have something of their own, except that asides at
    the very end, where sites put their names, count as `swapped_endings`.
    """

    shared: int
    added: int
    dropped: int
    asides: int
    swapped: int
    swapped_endings: int
    swapped_figures: int
    added_figures: int
    moved_runs: int
    negations: int
    qualifiers: int
    corrections: int


@helper
def compare_briefs(later: Array, earlier: Array) -> BriefEdits:
    new, old = _without_light_words(later), _without_light_words(earlier)
    partners = _align(new, old)
    new_is_shared, old_is_shared = np.zeros(len(new), np.bool_), np.zeros(len(old), np.bool_)
    shared = 0
    for at in range(len(new)):
        if partners[at] >= 0:
            new_is_shared[at] = old_is_shared[partners[at]] = True
            shared += weight_of(new[at] & KIND)
    moved_runs = _mark_moved(new, old, new_is_shared, old_is_shared)

    added = dropped = asides = swapped = swapped_endings = swapped_figures = added_figures = dropped_figures = 0
    new_start = old_start = qualifiers = 0
    for new_end in range(len(new) + 1):
        old_end = partners[new_end] if new_end < len(new) else len(old)
        if old_end < 0:
            continue
        here = _weigh(new, new_is_shared, new_start, new_end)
        there = _weigh(old, old_is_shared, old_start, old_end)
        added, dropped, asides = added + here.plain, dropped + there.plain, asides + here.aside
        qualifiers += here.qualifiers - there.qualifiers
        added_figures, dropped_figures = added_figures + here.figures, dropped_figures + there.figures
        swapped_figures += min(here.figures + here.aside_figures, there.figures + there.aside_figures)
        either = min(here.plain + here.aside, there.plain + there.aside)
        if new_end == len(new):
            swapped, swapped_endings = swapped + min(here.plain, there.plain), either
        elif new_start == 0:  # What leads is the subject, in brackets or not.
            swapped += either
        else:
            swapped += max(min(here.plain, there.plain), min(here.aside, there.aside))
        new_start, old_start = new_end + 1, old_end + 1
    return BriefEdits(
        shared,
        added,
        dropped,
        asides,
        swapped,
        swapped_endings,
        max(swapped_figures, min(added_figures, dropped_figures)),
        added_figures,
        moved_runs,
        abs(_count_role(new, NEGATION) - _count_role(old, NEGATION)),
        abs(qualifiers),
        max(_count_role(new, CORRECTION) - _count_role(old, CORRECTION), 0),
    )


@helper
def term_overlap(later: Array, earlier: Array) -> float:
    """The Jaccard similarity of two briefs' terms: their words and figures, and their characters two by two."""
    new, old = _terms(later), _terms(earlier)
    shared = 0
    for term in new:
        is_shared = False
        for at in range(len(old)):
            is_shared |= old[at] == term
        shared += is_shared
    shared = min(shared, len(old))
    return shared / max(len(new) + len(old) - shared, 1)


@helper
def _terms(codes: Array) -> Array:
    terms = np.empty_like(codes)
    for at in range(len(codes)):
        before = codes[at - 1] >> FLAG_BITS if at and codes[at] & KIND == CHARACTER else 0
        terms[at] = before << 32 | codes[at] >> FLAG_BITS
    return terms


@helper
def _without_light_words(codes: Array) -> Array:
    kept = np.empty_like(codes)
    count = 0
    for code in codes:
        kept[count] = code
        count += role_of(code) != LIGHT
    return kept[:count] if count else codes


@helper
def _align(new: Array, old: Array) -> Array:
    """For each new unit, its partner in a longest common subsequence, or -1. Ties go to the earliest partners."""
    longest = np.zeros((len(new) + 1, len(old) + 1), np.int16)
    for row in range(len(new) - 1, -1, -1):
        for column in range(len(old) - 1, -1, -1):
            is_same = new[row] >> FLAG_BITS == old[column] >> FLAG_BITS
            skipping = max(longest[row + 1, column], longest[row, column + 1])
            longest[row, column] = longest[row + 1, column + 1] + 1 if is_same else skipping
    partners = np.full(len(new), -1, np.int64)
    row = column = 0
    while row < len(new) and column < len(old):
        if new[row] >> FLAG_BITS == old[column] >> FLAG_BITS:
            partners[row] = column
            row, column = row + 1, column + 1
        elif longest[row + 1, column] >= longest[row, column + 1]:
            row += 1
        else:
            column += 1
    _close_up(new, old, partners)
    return partners


@tight
def _close_up(new: Array, old: Array, partners: Array) -> None:
    """Moves a match up against the run after it where it fits there too, so that one swap is not cut in two."""
    row, column = len(new), len(old)  # Where that run starts.
    for at in range(len(new) - 1, -1, -1):
        partner = partners[at]
        if partner < 0:
            continue
        if new[row - 1] >> FLAG_BITS == old[column - 1] >> FLAG_BITS == new[at] >> FLAG_BITS and row < len(new):
            partners[at] = -1
            row, column = row - 1, column - 1
            partners[row] = column
        else:
            row, column = at, partner


@helper
def _mark_moved(new: Array, old: Array, new_is_shared: Array, old_is_shared: Array) -> int:
    """Marks as shared each run of a word or more that both texts have, out of order. Returns how many there are."""
    runs = 0
    for start in range(len(new)):
        for old_start in range(len(old)):
            length = weight = 0
            while (
                start + length < len(new)
                and old_start + length < len(old)
                and not (new_is_shared[start + length] or old_is_shared[old_start + length])
                and new[start + length] >> FLAG_BITS == old[old_start + length] >> FLAG_BITS
            ):
                weight, length = weight + weight_of(new[start + length] & KIND), length + 1
            if (
                weight >= 2
                and (length > 1 or new[start] & KIND != FIGURE)
                and not (new[start] | old[old_start]) & ASIDE
            ):
                new_is_shared[start : start + length] = True
                old_is_shared[old_start : old_start + length] = True
                runs += 1
    return runs


class _Unshared(NamedTuple):
    plain: int
    aside: int
    figures: int
    aside_figures: int
    qualifiers: int


@tight
def _weigh(codes: Array, is_shared: Array, start: int, end: int) -> _Unshared:
    plain = aside = figures = aside_figures = 0
    for at in range(start, end):
        kind = codes[at] & KIND
        if is_shared[at]:
            continue
        if codes[at] & ASIDE:
            aside, aside_figures = aside + weight_of(kind), aside_figures + (kind == FIGURE)
        else:
            plain, figures = plain + weight_of(kind), figures + (kind == FIGURE)
    # In a longer phrase, it qualifies that phrase and not what the two texts share.
    qualifiers = _count_role(codes[start:end], QUALIFIER) if plain + aside <= _LONGEST_QUALIFYING_PHRASE else 0
    return _Unshared(plain, aside, figures, aside_figures, qualifiers)


@tight
def _count_role(codes: Array, role: int) -> int:
    count = 0
    for code in codes:
        count += role_of(code) == role
    return count
