"""Cuts folded text into units: a character of an unspaced script, a word of a spaced one, a figure or a symbol.

A unit is 64 bits: a hash in the upper 56, and flags for its kind, its role and whether it is an aside. Punctuation
makes no units. Stored indexes hold these hashes and flags, so they must never change.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import GOLDEN, Array, absorb, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged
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
    """The lexicon as kernels read it.

    `written` is a hash table of units as they are written, and `canonical` has the unit that stands for each. A row of
    `pairs` has two characters, then the two units that stand for them.

    `traits`, indexed by code point, spares the commonest units any search. For a character of an unspaced script it
    has the role bits, or `_NUMERAL`. For a space, or a mark that affects no unit, it has `_IDLE`; otherwise `_OTHER`.
    """

    written: Array
    canonical: Array
    pairs: Array
    traits: Array


class Units(NamedTuple):
    """The units of many texts. Those of text `i` are `values[starts[i] : starts[i + 1]]`.

    `places` has a row for each unit: where in its own folded text it starts, and where it ends.
    """

    values: Array
    starts: Array
    places: Array


def locate_units(folded: Ragged) -> Units:
    """Returns the units of each folded text, and where each one stands."""
    return _cut_with(folded, _lexicon())


def _cut_with(folded: Ragged, known: _Lexicon) -> Units:
    most = len(folded.values)
    units = Units(np.empty(most, np.uint64), np.zeros(len(folded.starts), np.int64), np.empty((most, 2), np.int32))
    size = _cut_rows(*folded, known, np.empty(4, np.uint64), *units)
    return Units(units.values[:size], units.starts, units.places[:size])


@functools.cache
def _lexicon() -> _Lexicon:
    places = 1 << _LEXICON_BITS
    kinds = characters.kinds_by_code()
    traits = np.select([kinds < SYMBOL, (kinds == HAN) | (kinds == UNSPACED)], [_IDLE, 0], _OTHER).astype(np.uint8)
    traits[[*np.flatnonzero(_BRACKETS), *map(ord, "-—.'+#")]] = _OTHER
    traits[[ord(numeral) for numeral in HAN_NUMERALS]] = _NUMERAL
    table = _Lexicon(np.zeros(places, np.uint64), np.zeros(places, np.uint64), np.zeros((0, 4), np.uint64), traits)

    def units_of(words: str) -> list[int]:
        units = _cut_with(fold_all([words]), table).values.tolist()
        return [unit & ~ASIDE for unit in units]

    meanings: dict[int, int] = {}
    for line in lexicon.SAME_WORDS.strip().splitlines():
        meanings |= dict.fromkeys(units_of(line), units_of(line)[0])
    for numbers in (lexicon.NUMBER_WORDS, lexicon.ORDINAL_WORDS):
        meanings |= {unit: units_of(str(value))[0] for value, unit in enumerate(units_of(numbers))}
    for role, words in lexicon.ROLES.items():
        meanings |= {unit: unit | role << ROLE_SHIFT for unit in units_of(words) if unit & KIND == WORD}
        traits[[ord(word) for word in words.split() if units_of(word)[0] & KIND == CHARACTER]] = role << ROLE_SHIFT
    for written, canonical in meanings.items():
        place = written >> (64 - _LEXICON_BITS)
        while table.written[place]:
            place = (place + 1) % places
        table.written[place], table.canonical[place] = written, canonical
    pairs = [units_of(f"{pair} {canonical}") for pair, canonical in lexicon.SAME_PAIRS.items()]
    return table._replace(pairs=np.array(pairs, np.uint64))


@kernel
def _cut_rows(
    folded: Array, starts: Array, known: _Lexicon, states: Array, units: Array, unit_starts: Array, places: Array
) -> int:
    """Returns the count of units. `states` is room for a word's hash after each of its last four letters."""
    size = 0
    for row in range(len(starts) - 1):
        size += _cut(folded[starts[row] : starts[row + 1]], units[size:], places[size:], known, states)
        unit_starts[row + 1] = size
        if size - unit_starts[row] <= MOST_BRIEF_UNITS:
            _respell_pairs(units[unit_starts[row] : size], known.pairs)
    return size


@tight
def _respell_pairs(units: Array, pairs: Array) -> None:
    for at in range(len(units) - 1):
        for pair in range(len(pairs)):
            if units[at] & ~u64(ASIDE) == pairs[pair, 0] and units[at + 1] & ~u64(ASIDE) == pairs[pair, 1]:
                units[at] = units[at] & u64(ASIDE) | pairs[pair, 2]
                units[at + 1] = units[at + 1] & u64(ASIDE) | pairs[pair, 3]


@tight
def _cut(text: Array, units: Array, places: Array, known: _Lexicon, states: Array) -> int:
    """Cuts one text, and returns the count of its units. Two fast loops take the commonest units many at a time."""
    size = at = aside_until = 0
    while at < len(text):
        kind, code = text[u64(at)] >> KIND_SHIFT, text[u64(at)] & CODE
        if kind < SYMBOL:
            if kind != SPACE:
                aside_until = _aside_after(text, at, aside_until)
            at += 1
            continue
        aside = u64(ASIDE if at < aside_until else 0)
        stretch = text[: aside_until if aside else len(text)]
        if HAN <= kind <= UNSPACED and known.traits[code] != _NUMERAL:
            at, size = _cut_unspaced(stretch, at, units, places, size, known.traits, aside)
            continue
        start = at
        if kind == LETTER:
            at, size = _cut_plain_words(stretch, at, units, places, size, known, states, aside)
            if at > start:
                continue
            hashed, at = _read_word(text, at, states)
            flags = WORD
        elif kind == SYMBOL:
            hashed, flags, at = mix(code), WORD, at + 1
        else:
            hashed, at, is_calendar = read_digits(text, at) if kind == DIGIT else read_han_numerals(text, at)
            flags = FIGURE | CALENDAR if is_calendar else FIGURE
        units[u64(size)] = _meaning(hashed & ~_FLAGS | u64(flags), known) | aside
        places[size, 0], places[size, 1] = start, at
        size += 1
    if not size:
        marks = hash_visible(text)
        if marks != mix(u64(1)):  # The text is only punctuation, which then makes one unit.
            units[0] = marks & ~_FLAGS | u64(WORD)
            places[0, 0], places[0, 1] = 0, len(text)
            return 1
    return size


@tight
def _cut_unspaced(
    text: Array, at: int, units: Array, places: Array, size: int, traits: Array, aside: Any
) -> tuple[int, int]:
    """Takes characters of unspaced scripts, and skips the punctuation between them. Returns the new `at` and `size`.

    Punctuation comes too irregularly for a branch, so it is written too, and the next character overwrites it.
    """
    while at < len(text):
        code = text[u64(at)] & CODE
        trait = traits[code]
        if trait >= _OTHER:
            break
        units[u64(size)] = u64(code) * GOLDEN & ~_FLAGS | u64(trait) | aside
        places[u64(size), 0], places[u64(size), 1] = at, at + 1
        at += 1
        size += int(trait < _IDLE)
    return at, size


@tight
def _cut_plain_words(
    text: Array, at: int, units: Array, places: Array, size: int, known: _Lexicon, states: Array, aside: Any
) -> tuple[int, int]:
    """Takes words while each is only letters and ends at a space or plain mark. Returns the new `at` and `size`."""
    while True:
        end, state, ending = u64(at), u64(1), u64(0)
        while end < u64(len(text)) and text[end] >> KIND_SHIFT == LETTER:
            code = u64(text[end] & CODE)
            state = states[end & u64(3)] = absorb(state, code)
            end, ending = end + u64(1), ending << u64(21) | code
        length = int(np.int64(end)) - at
        if not length or end == u64(len(text)) or known.traits[text[end] & CODE] != _IDLE:
            return at, size
        hashed = mix(states[(end - u64(1 + _suffix_length(ending, length))) & u64(3)])
        units[u64(size)] = _meaning(hashed & ~_FLAGS | u64(WORD), known) | aside
        places[u64(size), 0], places[u64(size), 1] = at, at + length
        at, size = at + length + 1, size + 1


@tight
def _meaning(unit: Any, known: _Lexicon) -> Any:
    """Returns the unit that stands for `unit`, which is itself unless the lexicon lists it.

    Listed and unlisted words alternate unpredictably, so both take one path. The search stops where the `min` is 0: at
    an empty place or at this unit. The XORs then cancel to `unit` in the first case, and to its meaning in the second.
    """
    place = unit >> u64(64 - _LEXICON_BITS)
    while min(known.written[place], known.written[place] ^ unit):
        place = (place + u64(1)) & u64((1 << _LEXICON_BITS) - 1)
    return unit ^ known.written[place] ^ known.canonical[place]


@tight
def _aside_after(text: Array, at: int, until: int) -> int:
    """Returns where the current aside ends, given the mark at `at`. Without that mark, it would end at `until`."""
    code = code_at(text, at)
    bracket = _BRACKETS[code] if code < len(_BRACKETS) else 0
    is_dash = code in (ord("-"), ord("—")) and kind_at(text, at - 1) < LETTER and kind_at(text, at + 1) != DIGIT
    if bracket == _SEPARATES or is_dash:
        return len(text) if len(text) - at < min(at, _LONGEST_ASIDE) else until
    if bracket == _OPENS:
        return at + _LONGEST_ASIDE
    return 0 if bracket == _CLOSES else until


@tight
def _read_word(text: Array, at: int, states: Array) -> tuple[Any, int]:
    """Returns a word's hash and its end. U.S. hashes as US, won't as wont and rises as rising, but C++ not as C."""
    state, ending, length = u64(1), u64(0), 0
    while True:
        while kind_at(text, at) == LETTER:
            state = states[length & 3] = absorb(state, code_at(text, at))
            ending, at, length = ending << u64(21) | u64(code_at(text, at)), at + 1, length + 1
        code = code_at(text, at)
        is_initial = code == ord(".") and kind_at(text, at - 2) != LETTER and kind_at(text, at + 2) != LETTER
        if not ((code == ord("'") or is_initial) and kind_at(text, at + 1) == LETTER):
            break
        at += 1
    if length < 3 and code in (ord("+"), ord("#")):
        return mix(absorb(state, code)), at + 1
    return mix(states[(length - 1 - _suffix_length(ending, length)) & 3]), at


@tight
def _suffix_length(ending: Any, length: int) -> int:
    """Returns the length of a final -ing, -ed, -es, -e or -s. `ending` has the last three letters, in 21 bits each.

    It adds up flags because a branch on each word's ending would often be mispredicted.
    """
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
