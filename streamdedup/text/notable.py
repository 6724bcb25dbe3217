"""Lists the few units of a text that may have a special use, so that the searches for those uses can skip the rest."""

import numpy as np

from streamdedup.arrays.kernels import Array, helper, i64, u64
from streamdedup.text.characters import CAPITAL, CODE, KIND_SHIFT, SYMBOL
from streamdedup.text.units import CHARACTER, FIGURE, KIND

FILTER_SHIFT = 48
LONGEST_LABEL = 3


def ascii_set(members: str) -> Array:
    """Returns a table of flags by code point. Its last place, 128, stands for all that lie beyond ASCII."""
    table = np.zeros(129, np.bool_)
    table[list(members.encode())] = True
    return table


OPENS_TAG = ascii_set("/@#$[")


@helper
def list_notable(text: Array, units: Array, places: Array, begins_phrase: Array, notable: Array) -> int:
    """Lists the figures, symbols and short words in capitals, and the units that may begin a phrase or a tag.

    `begins_phrase` has a flag for each value of a unit shifted by `FILTER_SHIFT`. Notable units come too irregularly
    for a branch, so each unit's index is written to `notable`, and only those are counted. Returns the count.
    """
    size = u64(0)
    for index in range(len(units)):
        unit, start, end = units[u64(index)], places[u64(index), 0], places[u64(index), 1]
        before = text[u64(max(start - 1, 0))]
        is_notable = begins_phrase[unit >> u64(FILTER_SHIFT)] | OPENS_TAG[u64(min(before & CODE, 128))]
        if unit & u64(KIND) != CHARACTER:
            last = text[u64(end - 1)]
            is_label = (last & CAPITAL != 0) & (end - start <= LONGEST_LABEL)
            is_notable |= (unit & u64(KIND) == FIGURE) | (last >> KIND_SHIFT == SYMBOL) | is_label
        notable[size] = index
        size += u64(is_notable)
    return i64(size)
