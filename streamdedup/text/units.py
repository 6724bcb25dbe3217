"""Cuts folded text into units: a character of an unspaced script, a word of a spaced one, a figure or a symbol.

A unit is 64 bits: a hash above, and below it the unit's kind, role and whether it is an aside. Marks are not units.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamdedup.compiled import GOLDEN, Array, absorb, kernel, mix, tight, u64
from streamdedup.ragged import Ragged
from streamdedup.text import characters, lexicon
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
    fold_all,
    hash_visible,
    kind_at,
)
from streamdedup.text.figures import HAN_NUMERALS, read_digits, read_han_numerals

CHARACTER, WORD, FIGURE = range(3)
KIND = 3
ROLE_SHIFT = 2  # Three bits, from the lexicon.
ASIDE = 32  # It is in brackets, or after a separator such as | or _.
CALENDAR = 64  # A figure that could be part of a date or a time.
FLAG_BITS = 8
MOST_BRIEF_UNITS = 64  # A text up to this long is a brief: a headline, a title or a short post.

_FLAGS = u64((1 << FLAG_BITS) - 1)
_LEXICON_BITS = 12
_NUMERAL = 255
_LONGEST_ASIDE = 40
_OPENS, _CLOSES, _SEPARATES = 1, 2, 3
_BRACKETS = np.zeros(0x3020, np.uint8)
_BRACKETS[[ord(mark) for mark in "([<【〔〖"]] = _OPENS
_BRACKETS[[ord(mark) for mark in ")]>】〕〗"]] = _CLOSES
_BRACKETS[[ord(mark) for mark in "|_"]] = _SEPARATES


class _Lexicon(NamedTuple):
    """Open addressing: a unit as it is spelt, and the unit that stands for it. `pairs` has rows of two and two.

    `traits` has the role bits of each character, or `_NUMERAL`, to spare the commonest units any search.
    """

    spelt: Array
    meant: Array
    pairs: Array
    traits: Array


def cut_units(folded: Ragged) -> Ragged:
    return Ragged(*_cut_rows(*folded, _lexicon()))


@functools.cache
def _lexicon() -> _Lexicon:
    places = 1 << _LEXICON_BITS
    traits = np.zeros(characters.TABLE_SIZE, np.uint8)
    traits[[ord(numeral) for numeral in HAN_NUMERALS]] = _NUMERAL
    table = _Lexicon(np.zeros(places, np.uint64), np.zeros(places, np.uint64), np.zeros((0, 4), np.uint64), traits)

    def units_of(words: str) -> list[int]:
        units = _cut_rows(*fold_all([words]), table)[0].tolist()
        return [unit & ~ASIDE for unit in units]

    meanings: dict[int, int] = {}
    for line in lexicon.SAME_WORDS.strip().splitlines():
        meanings |= dict.fromkeys(units_of(line), units_of(line)[0])
    for numbers in (lexicon.NUMBER_WORDS, lexicon.ORDINAL_WORDS):
        meanings |= {unit: units_of(str(value))[0] for value, unit in enumerate(units_of(numbers))}
    for role, words in lexicon.ROLES.items():
        meanings |= {unit: unit | role << ROLE_SHIFT for unit in units_of(words) if unit & KIND == WORD}
        traits[[ord(word) for word in words.split() if units_of(word)[0] & KIND == CHARACTER]] = role << ROLE_SHIFT
    for spelt, meant in meanings.items():
        place = spelt >> 64 - _LEXICON_BITS
        while table.spelt[place]:
            place = (place + 1) % places
        table.spelt[place], table.meant[place] = spelt, meant
    pairs = [units_of(f"{pair} {meant}") for pair, meant in lexicon.SAME_PAIRS.items()]
    return table._replace(pairs=np.array(pairs, np.uint64))


@kernel
def _cut_rows(folded: Array, starts: Array, known: _Lexicon) -> tuple[Array, Array]:
    units = np.empty(len(folded), np.uint64)
    unit_starts = np.zeros(len(starts), np.int64)
    size = 0
    for row in range(len(starts) - 1):
        size += _cut(folded[starts[row] : starts[row + 1]], units[size:], known.spelt, known.meant, known.traits)
        unit_starts[row + 1] = size
        if size - unit_starts[row] <= MOST_BRIEF_UNITS:
            _respell_pairs(units[unit_starts[row] : size], known.pairs)
    return units[:size], unit_starts


@tight
def _respell_pairs(units: Array, pairs: Array) -> None:
    for at in range(len(units) - 1):
        for pair in range(len(pairs)):
            if units[at] & ~u64(ASIDE) == pairs[pair, 0] and units[at + 1] & ~u64(ASIDE) == pairs[pair, 1]:
                units[at] = units[at] & u64(ASIDE) | pairs[pair, 2]
                units[at + 1] = units[at + 1] & u64(ASIDE) | pairs[pair, 3]


@tight
def _cut(text: Array, units: Array, spelt: Array, meant: Array, traits: Array) -> int:
    size = at = aside_until = 0
    while at < len(text):
        character = text[u64(at)]
        kind, code = character >> KIND_SHIFT, character & CODE
        aside = u64(ASIDE * (at < aside_until))
        if HAN <= kind <= UNSPACED and traits[code] != _NUMERAL:
            units[u64(size)] = u64(code) * GOLDEN & ~_FLAGS | u64(traits[code]) | aside
            at, size = at + 1, size + 1
            continue
        if kind < SYMBOL:
            if kind != SPACE:
                aside_until = _aside_after(text, at, aside_until)
            at += 1
            continue
        if kind == LETTER:
            (hashed, at), unit_kind = _read_word(text, at), WORD
        elif kind == DIGIT:
            hashed, at, is_calendar = read_digits(text, at)
            unit_kind = FIGURE | CALENDAR * is_calendar
        elif kind == HAN:
            hashed, at, is_calendar = read_han_numerals(text, at)
            unit_kind = FIGURE | CALENDAR * is_calendar
        else:
            hashed, unit_kind, at = mix(code), WORD, at + 1
        unit = hashed & ~_FLAGS | u64(unit_kind)
        place = unit >> u64(64 - _LEXICON_BITS)
        while spelt[place] and spelt[place] != unit:
            place = (place + u64(1)) & u64((1 << _LEXICON_BITS) - 1)
        units[u64(size)] = (meant[place] if spelt[place] else unit) | aside
        size += 1
    if not size and hash_visible(text) != hash_visible(text[:0]):  # Marks alone: they are all there is to go by.
        units[0], size = hash_visible(text) & ~_FLAGS | u64(WORD), 1
    return size


@tight
def _aside_after(text: Array, at: int, until: int) -> int:
    """Where the aside ends, given the mark at `at`."""
    code = code_at(text, at)
    bracket = _BRACKETS[code] if code < len(_BRACKETS) else 0
    is_dash = code in (ord("-"), ord("—")) and kind_at(text, at - 1) < LETTER and kind_at(text, at + 1) != DIGIT
    if bracket == _SEPARATES or is_dash:
        return len(text) if len(text) - at < min(at, _LONGEST_ASIDE) else until
    return at + _LONGEST_ASIDE if bracket == _OPENS else 0 if bracket == _CLOSES else until


@tight
def _read_word(text: Array, at: int) -> tuple[Any, int]:
    """A word's hash and its end. U.S. is US, won't is wont, rises is rising, and C++ is not C."""
    state = less_one = less_two = less_three = u64(1)  # The hash without the last so many letters.
    ending = length = 0
    while True:
        while kind_at(text, at) == LETTER:
            code = int(text[u64(at)] & CODE)
            less_three, less_two, less_one = less_two, less_one, state
            state, ending = absorb(state, code), ending << 8 | min(code, 255)
            at, length = at + 1, length + 1
        code = code_at(text, at)
        is_initial = code == ord(".") and kind_at(text, at - 2) != LETTER and kind_at(text, at + 2) != LETTER
        if not ((code == ord("'") or is_initial) and kind_at(text, at + 1) == LETTER):
            break
        at += 1
    if length < 3 and code in (ord("+"), ord("#")):
        return mix(absorb(state, code)), at + 1
    if length > 5 and ending & 0xFFFFFF == 0x696E67:  # -ing
        state = less_three
    elif length > 4 and ending & 0xFFFF in (0x6564, 0x6573):  # -ed, -es
        state = less_two
    elif length > 3 and ending & 0xFF in (ord("e"), ord("s")) and ending & 0xFFFF != 0x7373:
        state = less_one
    return mix(state), at


@tight
def role_of(unit: Any) -> int:
    return int(np.int64(unit) >> ROLE_SHIFT & 7)


@tight
def weight_of(kind: int) -> int:
    """A word or a figure says about as much as two Chinese characters."""
    return 1 if kind == CHARACTER else 2
