"""Finds the words and phrases of vocabulary.toml among a text's units, and notes the use of each.

Few units can have a special use, so those are first listed as *notable*, and every later search skips the rest.
"""

import functools
import json
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, tight, u64
from streamdedup.text import uses
from streamdedup.text.characters import CAPITAL, CODE, KIND_SHIFT, SYMBOL, fold_all
from streamdedup.text.tags import LONGEST_LABEL, OPENS_TAG
from streamdedup.text.units import CHARACTER, FIGURE, FLAG_BITS, KIND, WORD, Units, locate_units

VOCABULARY_PATH = Path(__file__).with_name("vocabulary.toml")
CALENDAR_PATH = Path(__file__).with_name("calendar_words.json")

# The phrases form a trie, kept in a hash table. An entry stands for the first units of some phrase: it has their hash
# in its upper bits, and below that the fields named here.
_TABLE_BITS = 14
_USE = 0x1F  # The use of the phrase that ends here, if any does.
_CONTINUES = 0x20  # A longer phrase starts in this way.
_LENGTH_SHIFT = 8  # The letters that the word must have, or 0 for any. "Note" has the stem of "not", but is longer.
_FIELDS = u64(0xFFFF)

# The filter is indexed by the top bits of a unit, or of two in a row. A collision only lists a unit needlessly.
_FILTER_SHIFT, _PAIR_SHIFT = u64(48), u64(16)
_IS_PHRASE, _LEADS_FIGURE, _LEADS_PAIR, _IS_PAIR = 1, 2, 4, 8


class Phrases(NamedTuple):
    """The trie of phrases, and their filter for `list_notable`."""

    table: Array
    filter: Array


def listed_phrases() -> list[tuple[str, str, bool]]:
    """Returns each phrase, the name of its use, and whether its ending must be as listed."""
    vocabulary = tomllib.loads(VOCABULARY_PATH.read_text(encoding="utf-8"))
    calendar = json.loads(CALENDAR_PATH.read_text(encoding="utf-8"))
    exact = vocabulary.pop("exact")
    lists = [(name, calendar[name]) for name in ("date", "noise")]
    lists += [(name, ",".join(table.values()).split(",")) for name, table in vocabulary.items()]
    return [(phrase.strip(), name, name in exact) for name, phrases in lists for phrase in phrases]


@functools.cache
def known_phrases() -> Phrases:
    phrases = listed_phrases()
    units = locate_units(fold_all([phrase for phrase, _, _ in phrases]))
    phrase_uses = np.array([getattr(uses, name.upper()) for _, name, _ in phrases])
    table = np.zeros(1 << _TABLE_BITS, np.uint64)
    _fill_table(*units, phrase_uses, np.array([is_exact for _, _, is_exact in phrases]), table)
    return Phrases(table, _phrase_filter(units))


@kernel
def _fill_table(units: Array, starts: Array, places: Array, phrase_uses: Array, is_exact: Array, table: Array) -> None:
    for phrase in range(len(phrase_uses)):
        first, last = starts[phrase], starts[phrase + 1] - 1
        if first == last and units[first] & u64(KIND) == FIGURE:
            continue  # It would match every figure.
        state = u64(1)
        for at in range(first, last + 1):
            state = _step(state, units[at])
            place = _place(table, state)
            entry = table[place] | state & ~_FIELDS
            if at < last:
                table[place] = entry | u64(_CONTINUES)
                continue
            length = 0
            if is_exact[phrase] and first == last and units[at] & u64(KIND) == WORD:
                length = places[at, 1] - places[at, 0]
            if entry & u64(_USE) == phrase_uses[phrase] and (entry & _FIELDS) >> u64(_LENGTH_SHIFT) != length:
                length = 0  # Several forms of one stem are listed.
            table[place] = entry & (~_FIELDS | u64(_CONTINUES)) | u64(length << _LENGTH_SHIFT | phrase_uses[phrase])


@helper
def find_phrases(units: Array, places: Array, notable: Array, table: Array, found: Array) -> None:
    """Writes the use of each unit: that of the longest listed phrase which it is part of, or else `PLAIN`."""
    for unit in range(len(units)):
        found[u64(unit)] = uses.PLAIN
    for entry in range(len(notable)):
        start = i64(notable[u64(entry)])
        if found[u64(start)]:
            continue
        state = u64(1)
        for at in range(start, len(units)):
            state = _step(state, units[u64(at)])
            fields = i64(table[_place(table, state)] & _FIELDS)
            length = fields >> _LENGTH_SHIFT
            if fields & _USE and (not length or length == places[at, 1] - places[at, 0]):
                for member in range(start, at + 1):
                    found[u64(member)] = fields & _USE
            if not fields & _CONTINUES:
                break


@tight
def _step(state: Any, unit: Any) -> Any:
    """Adds a unit to the hash of a phrase. All figures count as the same unit."""
    return absorb(state, u64(0) if unit & u64(KIND) == FIGURE else unit >> u64(FLAG_BITS))


@tight
def _place(table: Array, state: Any) -> Any:
    """Returns the place of the entry for `state`, or the empty place where it would go."""
    place = state >> u64(64 - _TABLE_BITS)
    while table[place] and (table[place] ^ state) > _FIELDS:
        place = (place + u64(1)) & u64((1 << _TABLE_BITS) - 1)
    return place


def _phrase_filter(phrases: Units) -> Array:
    """Returns the table by which `list_notable` knows where one of these phrases may begin."""
    firsts, is_alone = phrases.values[phrases.starts[:-1]], np.diff(phrases.starts) == 1
    leads, seconds = firsts[~is_alone], phrases.values[phrases.starts[:-1][~is_alone] + 1]
    table = np.zeros(1 << (64 - _FILTER_SHIFT), np.uint8)
    table[firsts[is_alone] >> _FILTER_SHIFT] |= _IS_PHRASE
    table[leads[seconds & u64(KIND) == FIGURE] >> _FILTER_SHIFT] |= _LEADS_FIGURE
    table[leads >> _FILTER_SHIFT] |= _LEADS_PAIR
    table[(leads ^ (seconds << _PAIR_SHIFT)) >> _FILTER_SHIFT] |= _IS_PAIR
    return table


@helper
def list_notable(text: Array, units: Array, places: Array, phrases: Array, notable: Array) -> int:
    """Lists the figures, symbols and short words in capitals, and the units that may begin a phrase or a tag.

    `phrases` comes from `_phrase_filter`. Notable units come too irregularly for a branch, so each unit's index is
    written to `notable`, and only those are counted. Returns the count.
    """
    size = u64(0)
    for index in range(len(units)):
        unit, start, end = units[u64(index)], places[u64(index), 0], places[u64(index), 1]
        is_notable = OPENS_TAG[u64(min(text[u64(max(start - 1, 0))] & CODE, 128))]
        if unit & u64(KIND) == CHARACTER:  # Many common characters begin some phrase, so the next counts too.
            is_notable |= _may_begin_phrase(unit, units[u64(min(index + 1, len(units) - 1))], phrases)
        else:
            last = text[u64(end - 1)]
            is_label = (last & CAPITAL != 0) & (end - start <= LONGEST_LABEL)
            is_notable |= (unit & u64(KIND) == FIGURE) | (last >> KIND_SHIFT == SYMBOL) | is_label
            is_notable |= phrases[unit >> _FILTER_SHIFT] != 0
        notable[size] = index
        size += u64(is_notable)
    return i64(size)


@tight
def _may_begin_phrase(unit: Any, following: Any, phrases: Array) -> Any:
    is_pair = phrases[(unit ^ (following << _PAIR_SHIFT)) >> _FILTER_SHIFT] & _IS_PAIR != 0
    wanted = _IS_PHRASE | _LEADS_FIGURE * (following & u64(KIND) == FIGURE) | _LEADS_PAIR * is_pair
    return phrases[unit >> _FILTER_SHIFT] & wanted != 0
