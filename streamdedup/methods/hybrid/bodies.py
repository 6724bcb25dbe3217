"""Measures what lies between the runs that two bodies share. Copies add and drop; look-alikes swap."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, helper, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_FIGURE, FIRST_FULL_WORD, FIRST_WORD, NEGATES
from streamdedup.methods.hybrid.runs import NEARBY, common_runs

_LONGEST_FOOTER = 40  # Units, and at most a twentieth of the text. Counters and editors' names change there.
_LONGEST_NEGATED_GAP = 3
_FIGURE_SET_BITS = 15


class Coverage(NamedTuple):
    """A body's weight: in all, shared with the other, and unshared `before` and `after` all that is shared."""

    length: int
    shared: int
    before: int
    after: int


class Gaps(NamedTuple):
    """Of the `count` gaps between runs, `swaps` are short and have something different on each side.

    `replaced` is the weight of the largest passage that stands where the earlier body had another.
    """

    count: int  # type: ignore[assignment]
    swaps: int
    swapped_units: int
    swapped_figures: int
    negations: int
    replaced: int


class BodyEdits(NamedTuple):
    """`new_figures` are those of the later body's `figures` that are nowhere in the earlier one."""

    later: Coverage
    earlier: Coverage
    gaps: Gaps
    figures: int
    new_figures: int


class Alignment(NamedTuple):
    runs: Array
    old_is_shared: Array
    later: Coverage
    earlier: Coverage


@helper
def align_bodies(new: Array, old: Array) -> Alignment:
    runs = common_runs(new, old)
    new_is_shared, old_is_shared = _mask(len(new), runs, 0), _mask(len(old), runs, 1)
    return Alignment(runs, old_is_shared, _coverage(new, new_is_shared), _coverage(old, old_is_shared))


@helper
def measure_edits(new: Array, old: Array, alignment: Alignment) -> BodyEdits:
    runs, old_is_shared, later, earlier = alignment
    gaps = _gaps(new, old, runs, old_is_shared, min(later.before, earlier.before))
    figures, new_figures = _figures(new, old, np.zeros(1 << _FIGURE_SET_BITS - 6, np.uint64))
    return BodyEdits(later, earlier, gaps, figures, new_figures)


@helper
def _mask(size: int, runs: Array, side: int) -> Array:
    is_shared = np.zeros(size, np.uint8)
    for run in range(len(runs)):
        span = is_shared[runs[run, side] : runs[run, side] + runs[run, 2]]
        for at in range(len(span)):
            span[at] = 1
    return is_shared


@tight
def _coverage(codes: Array, is_shared: Array) -> Coverage:
    length = shared = before = after = 0
    for at in range(len(codes)):
        length, shared = length + _weight(codes[at]), shared + _weight(codes[at]) * is_shared[at]
    if not shared:
        return Coverage(length, 0, length, 0)
    first, last = 0, len(codes) - 1
    while first <= last and not is_shared[first]:
        before, first = before + _weight(codes[first]), first + 1
    while last > first and not is_shared[last]:
        after, last = after + _weight(codes[last]), last - 1
    return Coverage(length, shared, before, after)


@tight
def _gaps(new: Array, old: Array, runs: Array, old_is_shared: Array, replaced: int) -> Gaps:
    swaps = swapped_units = swapped_figures = negations = 0
    footer = len(new) - min(len(new) // 20, _LONGEST_FOOTER)
    for run in range(1, len(runs)):
        start, old_start = runs[run - 1, 0] + runs[run - 1, 2], runs[run - 1, 1] + runs[run - 1, 2]
        if runs[run, 1] < old_start or start > footer:
            continue
        here, there = new[start : runs[run, 0]], old[old_start : runs[run, 1]]
        if len(here) and len(there) and not old_is_shared[old_start]:
            replaced = max(replaced, min(len(here), len(there)) * _weight(here[0]))
        if max(len(here), len(there)) <= NEARBY:
            units, figures, negates = _own(here, there)
            old_units, old_figures, old_negates = _own(there, here)
            swaps += units > 0 and old_units > 0
            swapped_units += (units + old_units) * (units > 0 and old_units > 0)
            swapped_figures += min(figures, old_figures)
            negations += negates != old_negates and max(len(here), len(there)) <= _LONGEST_NEGATED_GAP
    return Gaps(max(len(runs) - 1, 0), swaps, swapped_units, swapped_figures, negations, replaced)


@tight
def _own(gap: Array, other_gap: Array) -> tuple[int, int, bool]:
    """How many units and figures of one gap the other lacks, light words aside, and whether one is a negation."""
    units, figures, negates = 0, 0, False
    for code in gap:
        is_own = not FIRST_WORD <= code < FIRST_FULL_WORD
        for other in other_gap:
            is_own &= other != code
        if is_own:
            units, figures, negates = units + 1, figures + (code >= FIRST_FIGURE), negates or code == NEGATES
    return units, figures, negates


@tight
def _figures(new: Array, old: Array, seen: Array) -> tuple[int, int]:
    for code in old:
        if code >= FIRST_FIGURE:
            seen[_bit(code) >> u64(6)] |= u64(1) << (_bit(code) & u64(63))
    figures = known = 0
    for code in new:
        if code >= FIRST_FIGURE:
            figures, known = figures + 1, known + (seen[_bit(code) >> u64(6)] >> (_bit(code) & u64(63)) & u64(1) != 0)
    return figures, figures - known


@tight
def _bit(code: int) -> Any:
    return u64(code) * GOLDEN >> u64(64 - _FIGURE_SET_BITS)


@tight
def _weight(code: int) -> int:
    return 1 + (code >= FIRST_WORD)
