"""Drops a text's noise, and gives each remaining unit a shape: the little that a judge needs of how it was written.

A shape is 32 bits, of which an article stores only the low byte. It is 0 where there is nothing to say.

    byte 0      a use from uses.py, or from `FIRST_SPELLING` on:
                  for a word, its capital, a hash of its first letter, and its length from 3 to 10
                  for a figure, its first two digits, and whether it has more than three that are not zeros
    byte 1      for a word, its ending and its length
    bytes 2, 3  for a word, a bit for each of its letters
"""

from typing import Any

from streamdedup.kernels.jit import Array, absorb, count_bits, helper, i64, mix, tight, u64
from streamdedup.text import uses
from streamdedup.text.characters import CAPITAL, CODE, DIGIT, KIND_SHIFT, code_at, kind_at
from streamdedup.text.figures import hash_value
from streamdedup.text.units import CHARACTER, FIGURE, FLAG_BITS, KIND, MOST_BRIEF_UNITS

FIRST_SPELLING = 32
_INITIALS, _LENGTHS, _SHORTEST = 14, 8, 3
FIRST_CAPITALISED = FIRST_SPELLING + _INITIALS * _LENGTHS
_FIRST_PRECISE = FIRST_SPELLING + 100
_NO_ENDING, _ENDS_S, _ENDS_E, _ENDS_ES, _ENDS_OTHERWISE = range(5)
_E_AND_S = 1 << (ord("e") & 15) | 1 << (ord("s") & 15)
_FLAGS = u64((1 << FLAG_BITS) - 1)
_LONG_FIGURE = 13  # Characters. `read_digits` knows a figure this long by its spelling, commas and all.


@helper
def shape_units(text: Array, units: Array, places: Array, unit_uses: Array, kept: Array, shapes: Array) -> int:
    """Writes the units that are not noise to `kept`, and their shapes to `shapes`. Returns their count."""
    size = u64(0)
    # Noise may yet bring a longer text down to a brief.
    may_be_brief = len(units) <= 2 * MOST_BRIEF_UNITS
    for index in range(len(units)):
        unit, use = units[u64(index)], i64(unit_uses[u64(index)])
        if use == uses.NOISE:
            continue
        shape = use if use <= uses.LAST_STORED else uses.PLAIN
        if unit & u64(KIND) != CHARACTER:
            start, end = i64(places[u64(index), 0]), i64(places[u64(index), 1])
            if unit & u64(KIND) == FIGURE:
                shape = shape or _figure_shape(text, start, end)
                if end - start >= _LONG_FIGURE and code_at(text, end - 4) == ord(","):
                    unit = _hash_without_commas(text, start, end) & ~_FLAGS | unit & _FLAGS
            else:
                shape = shape or _word_shape(text[u64(start)], end - start)
                if may_be_brief:
                    shape |= _spelling(text, start, end)
        kept[size], shapes[size] = unit, shape
        size += u64(1)
    return i64(size)


@tight
def _word_shape(initial: Any, length: int) -> int:
    first = FIRST_CAPITALISED if initial & CAPITAL else FIRST_SPELLING
    return int(first + (initial & CODE) % _INITIALS * _LENGTHS + min(max(length - _SHORTEST, 0), _LENGTHS - 1))


@tight
def _spelling(text: Array, start: int, end: int) -> int:
    """Returns the upper three bytes of a word's shape."""
    letters = 0
    for at in range(start, end):
        letters |= 1 << (text[u64(at)] & 15)
    last, before = code_at(text, end - 1), code_at(text, end - 2)
    ending = _NO_ENDING
    if last == ord("s") and before != ord("'"):
        ending = _ENDS_ES if before == ord("e") else _ENDS_S
    elif last == ord("e"):
        ending = _ENDS_E
    elif last == ord("d") or last == ord("g") or last == ord("s"):
        ending = _ENDS_OTHERWISE
    return letters << 16 | min(end - start, 31) << 11 | ending << 8


@tight
def _figure_shape(text: Array, start: int, end: int) -> int:
    leading = digits = significant = 0
    for at in range(start, end):
        digit = code_at(text, at) - ord("0")
        if text[u64(at)] >> KIND_SHIFT == DIGIT and (digit or digits):
            digits += 1
            if digits <= 2:
                leading += digit * 10 if digits == 1 else digit
            if digit:
                significant = digits
    return (_FIRST_PRECISE if significant > 3 else FIRST_SPELLING) + leading


@tight
def _hash_without_commas(text: Array, start: int, end: int) -> Any:
    """Returns the hash that `read_digits` gives the same figure when it has no commas."""
    value, state, digits = 0.0, u64(1), 0
    for at in range(start, end):
        if kind_at(text, at) == DIGIT:
            value, state = value * 10 + (code_at(text, at) - ord("0")), absorb(state, code_at(text, at))
            digits += 1
    return mix(state) if digits >= _LONG_FIGURE else hash_value(value)


@tight
def use_in(shape: int) -> int:
    return shape & 0xFF if shape & 0xFF < FIRST_SPELLING else uses.PLAIN


@tight
def length_in(shape: int) -> int:
    """Returns the length of a word, or 0 if its shape does not tell."""
    if shape >> 8:
        return (shape >> 11) & 31
    return (shape - FIRST_SPELLING) % _LENGTHS + _SHORTEST if shape >= FIRST_SPELLING else 0


@tight
def _ending_in(shape: int) -> int:
    return (shape >> 8) & 7


@tight
def _other_letters(first: int, second: int) -> int:
    """Returns a bit for each letter that only one of two words has."""
    return (first ^ second) >> 16


@tight
def have_one_initial(first: int, second: int) -> bool:
    """Returns whether two words may begin with the same letter, in either case."""
    first, second = (first & 0xFF) - FIRST_SPELLING, (second & 0xFF) - FIRST_SPELLING
    return first >= 0 and second >= 0 and first // _LENGTHS % _INITIALS == second // _LENGTHS % _INITIALS


@tight
def have_other_endings(first: int, second: int) -> bool:
    """Returns whether two words of one stem are known to end differently."""
    return first > 0xFF and second > 0xFF and _ending_in(first) != _ending_in(second)


@tight
def are_spelt_alike(first: int, second: int) -> bool:
    """Returns whether one word may be a misspelling of the other, or another form of it."""
    shorter, longer = min(length_in(first), length_in(second)), max(length_in(first), length_in(second))
    if shorter < 5 or longer - shorter > 1 or not have_one_initial(first, second):
        return False
    if min(first, second) <= 0xFF:  # An article keeps no letters.
        return True
    return count_bits(u64(_other_letters(first, second))) <= (2 if shorter >= 8 else 1)


@tight
def is_rounding(first: int, second: int) -> bool:
    """Returns whether one figure may be the other, rounded: 11.9 and 11,908,000."""
    return min(first, second) >= FIRST_SPELLING and abs(first - second) == _FIRST_PRECISE - FIRST_SPELLING


@tight
def tell_apart(first: int, second: int) -> bool:
    """Returns whether two units with one code are different all the same: car and care, 3.1 and 3.10, < 5 and > 5."""
    first_use, second_use = use_in(first), use_in(second)
    if first_use != second_use and first and second:
        if uses.BELOW <= first_use <= uses.ABOVE or uses.BELOW <= second_use <= uses.ABOVE:
            return True
        if first_use == uses.PADDED or second_use == uses.PADDED:
            return True
    if min(first, second) <= 0xFF or abs(length_in(first) - length_in(second)) > 1:
        return False
    # A silent e makes another word, and so do the plurals of the two. Irregular forms, as rose for rise, keep theirs.
    lesser, greater = min(_ending_in(first), _ending_in(second)), max(_ending_in(first), _ending_in(second))
    differ_by_e = _other_letters(first, second) & ~_E_AND_S == 0
    return differ_by_e and ((lesser <= _ENDS_S and greater == _ENDS_E) or (lesser == _ENDS_S and greater == _ENDS_ES))
