"""Marks the end of a headline that names its publisher, or may: "Dam reopens - Upland Post"."""

from streamdedup.kernels.jit import Array, helper, tight, u64
from streamdedup.text import uses
from streamdedup.text.characters import HAN, LETTER, UNSPACED, code_at, kind_at
from streamdedup.text.units import FIGURE, KIND, MOST_BRIEF_UNITS, weight_of

_LONGEST_TAIL, _LONGEST_CREDIT = 10, 14  # By weight.
_AMPLE_HEAD = 6  # Units. A headline shorter than this must be at least as long as its credit.


@helper
def mark_endings(text: Array, units: Array, places: Array, unit_uses: Array) -> None:
    """Marks what follows a dash, a bar or an underscore at the end of a brief: a credit, or else a tail."""
    end = len(units)
    if end > MOST_BRIEF_UNITS:
        return
    ending, use = end, uses.TAIL
    weight, has_outlet, has_fact = 0, False, False  # Of the part since the last separator met, going backwards.
    for unit in range(end - 1, 2, -1):
        if has_fact or weight > _LONGEST_CREDIT:
            break
        if unit_uses[unit] != uses.NOISE:
            weight += weight_of(units[unit] & u64(KIND))
            has_outlet = has_outlet or unit_uses[unit] == uses.OUTLET
            has_fact = units[unit] & u64(KIND) == FIGURE and kind_at(text, places[unit, 1]) != LETTER
        if weight and _is_separator(text, places[unit - 1, 1], places[unit, 0]):
            has_head = unit >= min(end - unit, _AMPLE_HEAD)
            if has_outlet and has_head and not has_fact and weight <= _LONGEST_CREDIT:
                ending, use = unit, uses.CREDIT
            elif ending == end and weight <= _LONGEST_TAIL and end - unit < unit:
                ending = unit
            weight, has_outlet = 0, False
    for unit in range(ending, end):
        found = unit_uses[unit]
        if found != uses.NOISE:
            is_fact = uses.NEGATION <= found <= uses.DATE
            if use == uses.CREDIT or not (is_fact or units[unit] & u64(KIND) == FIGURE):
                unit_uses[unit] = use


@tight
def _is_separator(text: Array, start: int, end: int) -> bool:
    """Returns whether the marks between two units hold a bar, or a dash that is no hyphen."""
    for at in range(start, min(end, start + 4)):
        code = code_at(text, at)
        if code == ord("|") or code == ord("·") or code == ord("•"):
            return True
        is_dash = code == ord("-") or code == ord("—") or code == ord("_")
        if is_dash and (kind_at(text, at - 1) < LETTER or HAN <= kind_at(text, at + 1) <= UNSPACED):
            return True
    return False
