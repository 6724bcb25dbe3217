"""Lists the few units of a text that may have a special use, so that the searches for those uses can skip the rest."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.text.characters import CAPITAL, CODE, KIND_SHIFT, SYMBOL
from streamdedup.text.units import CHARACTER, FIGURE, KIND, Units

LONGEST_LABEL = 3

# The filter is indexed by the top bits of a unit, or of two in a row. A collision only lists a unit needlessly.
_FILTER_SHIFT, _PAIR_SHIFT = u64(48), u64(16)
_IS_PHRASE, _LEADS_FIGURE, _LEADS_PAIR, _IS_PAIR = 1, 2, 4, 8


def ascii_set(members: str) -> Array:
    """Returns a table of flags by code point. Its last place, 128, stands for all that lie beyond ASCII."""
    table = np.zeros(129, np.bool_)
    table[list(members.encode())] = True
    return table


OPENS_TAG = ascii_set("/@#$[")


def phrase_filter(phrases: Units) -> Array:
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

    `phrases` comes from `phrase_filter`. Notable units come too irregularly for a branch, so each unit's index is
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
