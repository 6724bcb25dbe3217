"""Cuts folded text into units: a character of an unspaced script, a word of a spaced one, a figure or a symbol.

A unit is 64 bits: a hash above, and below it the unit's kind and what is known of its place. Marks are not units.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.compiled import GOLDEN, Array, absorb, helper, kernel, mix, u64
from streamdedup.ragged import Ragged
from streamdedup.text import characters
from streamdedup.text.characters import (
    CODE,
    DIGIT,
    HAN,
    KIND_SHIFT,
    LETTER,
    SPACE,
    SYMBOL,
    UNSPACED,
    code_at,
    hash_visible,
    kind_at,
)
from streamdedup.text.figures import han_numeral, hash_value, read_digits, read_han_numerals

CHARACTER, WORD, FIGURE = range(3)
KIND = 3
AFTER_MARK = 4  # Punctuation, or in unspaced text a space, comes before it.
CAPITAL = 8
FLAG_BITS = 4

_NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def _spelling(word: str) -> int:
    return int.from_bytes(word.encode())


_NUMBER_SPELLINGS = np.array([_spelling(word) for word in _NUMBER_WORDS], np.uint64)


class Units(NamedTuple):
    """Text `t` has `values[starts[t] : starts[t + 1]]`. `places` tells where each begins among the characters."""

    values: Array
    starts: Array
    places: Array


def cut_units(folded: Ragged) -> Units:
    return Units(*_cut_rows(*folded))


@kernel
def _cut_rows(folded: Array, starts: Array) -> tuple[Array, Array, Array]:
    units, places = np.empty(len(folded), np.uint64), np.empty(len(folded), np.int32)
    unit_starts = np.zeros(len(starts), np.int64)
    size = 0
    for row in range(len(starts) - 1):
        size += _cut(folded[starts[row] : starts[row + 1]], units[size:], places[size:])
        unit_starts[row + 1] = size
    return units[:size], unit_starts, places[:size]


@helper
def _cut(text: Array, units: Array, places: Array) -> int:
    size = at = 0
    flags = AFTER_MARK
    while at < len(text):
        character = text[u64(at)]
        kind, start = character >> KIND_SHIFT, at
        if kind == HAN and han_numeral(character & CODE) < 0 or kind == UNSPACED:
            hashed, at = u64(character & CODE) * GOLDEN, at + 1
        elif kind < SYMBOL:
            flags |= AFTER_MARK * _is_mark(text, at)
            at += 1
            continue
        elif kind == LETTER:
            hashed, at, unit_kind = _read_word(text, at)
            flags |= unit_kind | CAPITAL * (character & characters.CAPITAL != 0)
        elif kind == DIGIT:
            hashed, at = read_digits(text, at)
            flags |= FIGURE
        elif kind == HAN:
            hashed, at = read_han_numerals(text, at)
            flags |= FIGURE
        else:
            hashed, at, flags = mix(character & CODE), at + 1, flags | WORD
        units[u64(size)], places[u64(size)] = hashed >> u64(FLAG_BITS) << u64(FLAG_BITS) | u64(flags), start
        size, flags = size + 1, 0
    if not size and hash_visible(text) != hash_visible(text[:0]):  # Marks alone: they are all there is to go by.
        units[0], places[0], size = hash_visible(text) >> u64(FLAG_BITS) << u64(FLAG_BITS) | u64(WORD), 0, 1
    return size


@helper
def _is_mark(text: Array, at: int) -> bool:
    if kind_at(text, at) != SPACE:
        return True
    return bool(kind_at(text, at - 1) in (HAN, UNSPACED) and kind_at(text, at + 1) in (HAN, UNSPACED))


@helper
def _read_word(text: Array, at: int) -> tuple[Any, int, int]:
    """A word's hash, its end and its kind. U.S. is US, won't is wont, and C++ is not C."""
    start, state, spelling = at, u64(1), u64(0)
    while True:
        while kind_at(text, at) == LETTER:
            code = u64(text[u64(at)] & CODE)
            state, spelling, at = absorb(state, code), spelling << u64(8) | min(code, u64(255)), at + 1
        code = code_at(text, at)
        is_initial = code == ord(".") and kind_at(text, at - 2) != LETTER and kind_at(text, at + 2) != LETTER
        if not (kind_at(text, at + 1) == LETTER and (code == ord("'") or is_initial)):
            break
        at += 1
    while code_at(text, at) in (ord("+"), ord("#")) and at - start < 3:
        state, at = absorb(state, code_at(text, at)), at + 1
    number = -1
    for value in range(len(_NUMBER_SPELLINGS)):
        number = value if _NUMBER_SPELLINGS[value] == spelling else number
    return (mix(state), at, WORD) if number < 0 else (hash_value(float(number)), at, FIGURE)
