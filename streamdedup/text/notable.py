"""Lists the few units of a text that may have a special use, so that the searches for those uses can skip the rest."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, kernel, u64
from streamdedup.arrays.ragged import Ragged
from streamdedup.text.characters import CAPITAL, CODE, KIND_SHIFT, SYMBOL
from streamdedup.text.units import FIGURE, KIND, Units

FILTER_SHIFT = 48
LONGEST_LABEL = 3


def ascii_set(members: str) -> Array:
    """Returns a table of flags by code point. Its last place, 128, stands for all that lie beyond ASCII."""
    table = np.zeros(129, np.bool_)
    table[list(members.encode())] = True
    return table


OPENS_TAG = ascii_set("/@#$[")


class Notable(NamedTuple):
    """Indexes of units. Those of text `i` are `units[starts[i] : starts[i + 1]]`."""

    units: Array
    starts: Array


def list_notable(folded: Ragged, units: Units, begins_phrase: Array) -> Notable:
    """Lists the figures, symbols and short words in capitals, and the units that may begin a phrase or a tag.

    `begins_phrase` has a flag for each value of a unit shifted by `FILTER_SHIFT`.
    """
    notable = Notable(np.empty(len(units.values) + 1, np.uint32), np.zeros_like(units.starts))
    _list_rows(*folded, *units, begins_phrase, *notable)
    return notable


@kernel
def _list_rows(
    folded: Array,
    text_starts: Array,
    units: Array,
    starts: Array,
    places: Array,
    begins_phrase: Array,
    notable: Array,
    notable_starts: Array,
) -> None:
    """Notable units come too irregularly for a branch, so each unit is written, and only those are counted."""
    size = u64(0)
    for row in range(len(starts) - 1):
        text = text_starts[row]
        for index in range(starts[row], starts[row + 1]):
            unit, start, end = units[u64(index)], places[u64(index), 0], places[u64(index), 1]
            before, last = folded[u64(text + max(start - 1, 0))], folded[u64(text + end - 1)]
            is_label = (last & CAPITAL != 0) & (end - start <= LONGEST_LABEL)
            is_special = (unit & u64(KIND) == FIGURE) | (last >> KIND_SHIFT == SYMBOL) | is_label
            notable[size] = index
            size += u64(is_special | begins_phrase[unit >> u64(FILTER_SHIFT)] | OPENS_TAG[u64(min(before & CODE, 128))])
        notable_starts[row + 1] = size
