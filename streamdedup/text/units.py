"""Cuts folded text into units: a character of an unspaced script, a word of a spaced one, a figure or a symbol.

A unit is 64 bits: a hash above, and below it the unit's kind, role and whether it is an aside. Marks are not units.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, absorb, kernel, mix, tight, u64
from streamdedup.arrays.ragged import Ragged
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
_IDLE, _OTHER, _NUMERAL = 253, 254, 255
_LONGEST_ASIDE = 40
_OPENS, _CLOSES, _SEPARATES = 1, 2, 3
_BRACKETS = np.zeros(0x3020, np.uint8)
_BRACKETS[[ord(mark) for mark in "([<【〔〖"]] = _OPENS
_BRACKETS[[ord(mark) for mark in ")]>】〕〗"]] = _CLOSES
_BRACKETS[[ord(mark) for mark in "|_"]] = _SEPARATES


class _Lexicon(NamedTuple):
    """Open addressing: a unit as it is spelt, and the unit that stands for it. `pairs` has rows of two and two.

    `traits` spares the commonest units any search. It has the role bits of each character of an unspaced script, or
    else `_NUMERAL`, `_IDLE` for a space or a mark that affects no unit, or `_OTHER`.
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
    kinds = characters.kinds_by_code()
    traits = np.select([kinds < SYMBOL, (kinds == HAN) | (kinds == UNSPACED)], [_IDLE, 0], _OTHER).astype(np.uint8)
    traits[[*np.flatnonzero(_BRACKETS), *map(ord, "-—.'+#")]] = _OTHER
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
    size, trail = 0, np.empty(4, np.uint64)
    for row in range(len(starts) - 1):
        size += _cut(folded[starts[row] : starts[row + 1]], units[size:], known, trail)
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
def _cut(text: Array, units: Array, known: _Lexicon, trail: Array) -> int:
    size = at = aside_until = 0
    while at < len(text):
        kind, code = text[u64(at)] >> KIND_SHIFT, text[u64(at)] & CODE
        aside = u64(ASIDE * (at < aside_until))
        if kind < SYMBOL:
            if kind != SPACE:
                aside_until = _aside_after(text, at, aside_until)
            at += 1
            continue
        stretch = text[: aside_until if aside else len(text)]
        if HAN <= kind <= UNSPACED and known.traits[code] != _NUMERAL:
            at, size = _cut_unspaced(stretch, at, units, size, known.traits, aside)
            continue
        if kind == LETTER:
            start, (at, size) = at, _cut_plain_words(stretch, at, units, size, known, trail, aside)
            if at > start:
                continue
            (hashed, at), unit_kind = _read_word(text, at, trail), WORD
        elif kind == DIGIT:
            hashed, at, is_calendar = read_digits(text, at)
            unit_kind = FIGURE | CALENDAR * is_calendar
        elif kind == HAN:
            hashed, at, is_calendar = read_han_numerals(text, at)
            unit_kind = FIGURE | CALENDAR * is_calendar
        else:
            hashed, unit_kind, at = mix(code), WORD, at + 1
        units[u64(size)] = _meaning(hashed & ~_FLAGS | u64(unit_kind), known) | aside
        size += 1
    if not size and hash_visible(text) != hash_visible(text[:0]):  # Marks alone: they are all there is to go by.
        units[0], size = hash_visible(text) & ~_FLAGS | u64(WORD), 1
    return size


@tight
def _cut_unspaced(text: Array, at: int, units: Array, size: int, traits: Array, aside: Any) -> tuple[int, int]:
    """Takes characters of unspaced scripts, and the marks that mean nothing between them, with no branch on which."""
    while at < len(text):
        code = text[u64(at)] & CODE
        trait = traits[code]
        if trait >= _OTHER:
            break
        units[u64(size)] = u64(code) * GOLDEN & ~_FLAGS | u64(trait) | aside
        at, size = at + 1, size + (trait < _IDLE)
    return at, size


@tight
def _cut_plain_words(
    text: Array, at: int, units: Array, size: int, known: _Lexicon, trail: Array, aside: Any
) -> tuple[int, int]:
    """Takes words for as long as each is letters and then a space or a mark that means nothing."""
    while True:
        end, state, ending = u64(at), u64(1), u64(0)
        while end < u64(len(text)) and text[end] >> KIND_SHIFT == LETTER:
            code = u64(text[end] & CODE)
            state = trail[end & u64(3)] = absorb(state, code)
            end, ending = end + u64(1), ending << u64(21) | code
        length = int(np.int64(end)) - at
        if not length or end == u64(len(text)) or known.traits[text[end] & CODE] != _IDLE:
            return at, size
        hashed = mix(trail[end - u64(1 + _suffix_length(ending, length)) & u64(3)])
        units[u64(size)] = _meaning(hashed & ~_FLAGS | u64(WORD), known) | aside
        at, size = at + length + 1, size + 1


@tight
def _meaning(unit: Any, known: _Lexicon) -> Any:
    place = unit >> u64(64 - _LEXICON_BITS)
    while min(known.spelt[place], known.spelt[place] ^ unit):  # Neither empty nor this unit, which is seldom so.
        place = (place + u64(1)) & u64((1 << _LEXICON_BITS) - 1)
    return unit ^ known.spelt[place] ^ known.meant[place]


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
def _read_word(text: Array, at: int, trail: Array) -> tuple[Any, int]:
    """A word's hash and its end. U.S. is US, won't is wont, rises is rising, and C++ is not C.

    `trail` is room for the hash as it stood after each of the last four letters.
    """
    state, ending, length = u64(1), u64(0), 0
    while True:
        while kind_at(text, at) == LETTER:
            state = trail[length & 3] = absorb(state, code_at(text, at))
            ending, at, length = ending << u64(21) | u64(code_at(text, at)), at + 1, length + 1
        code = code_at(text, at)
        is_initial = code == ord(".") and kind_at(text, at - 2) != LETTER and kind_at(text, at + 2) != LETTER
        if not ((code == ord("'") or is_initial) and kind_at(text, at + 1) == LETTER):
            break
        at += 1
    if length < 3 and code in (ord("+"), ord("#")):
        return mix(absorb(state, code)), at + 1
    return mix(trail[length - 1 - _suffix_length(ending, length) & 3]), at


@tight
def _suffix_length(ending: Any, length: int) -> int:
    """Of -ing, -ed, -es, -e or -s, found with no branch. `ending` has the last three letters, in 21 bits each."""
    last, before, third = ending & u64(CODE), ending >> u64(21) & u64(CODE), ending >> u64(42) & u64(CODE)
    is_s = last == ord("s")
    has_three = (length > 5) & (third == ord("i")) & (before == ord("n")) & (last == ord("g"))
    has_two = (length > 4) & (before == ord("e")) & (is_s | (last == ord("d")))
    has_one = (length > 3) & ((last == ord("e")) | (is_s & (before != ord("s"))))
    return int(3 * np.int64(has_three) + np.int64(has_two) + np.int64(has_two | has_one))


@tight
def role_of(unit: Any) -> int:
    return int(np.int64(unit) >> ROLE_SHIFT & 7)


@tight
def weight_of(kind: int) -> int:
    """A word or a figure says about as much as two Chinese characters."""
    return 1 if kind == CHARACTER else 2
