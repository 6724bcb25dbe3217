"""Takes many texts through every step of reading: folded, cut into units, and each unit marked with its use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, kernel, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.text import mojibake
from streamdedup.text.characters import (
    CODE,
    HAN,
    KIND_SHIFT,
    LETTER,
    SPACE,
    STOP,
    code_at,
    fold_with_flags,
    is_capital_at,
    kind_at,
)
from streamdedup.text.noise import is_separator, mark_units
from streamdedup.text.phrases import Phrases, known_phrases
from streamdedup.text.units import MOST_BRIEF_UNITS, Units, locate_units

# What parts a unit from the one before: at most a space, punctuation, or the end of a passage.
NO_BREAK, PAUSE, NEW_PASSAGE = range(3)

MAY_BE_GARBLED = 4  # A flag of a whole text, beside those of noise.py.


class Marked(NamedTuple):
    """Many texts, read. `uses` and `breaks` have an entry for each unit; `flags` and `links` one for each text.

    `links` is a hash of a text's first link, or of all its links if it is bare. With no link, it is 0.
    """

    folded: Ragged
    units: Units
    uses: Array
    breaks: Array
    flags: Array
    links: Array


class TextUnits(NamedTuple):
    """The units of one text, with their places in it, their uses and the breaks before them."""

    values: Array
    places: Array
    uses: Array
    breaks: Array


@tight
def units_of(marked: Marked, row: int) -> TextUnits:
    first, end, units = marked.units.starts[row], marked.units.starts[row + 1], marked.units
    return TextUnits(units.values[first:end], units.places[first:end], marked.uses[first:end], marked.breaks[first:end])


def mark_texts(texts: Sequence[str]) -> Marked:
    """Reads the texts. The result takes up to 40 bytes for each character."""
    codes = Ragged.of_texts(texts)
    folded = fold_with_flags(codes)
    units = locate_units(folded)
    uses, breaks = np.empty((2, len(units.values)), np.uint8)
    marked = Marked(folded, units, uses, breaks, np.empty(len(texts), np.uint8), np.empty(len(texts), np.uint64))
    _mark_rows(codes, known_phrases(), np.empty(len(units.values) + 1, np.uint32), marked)
    return marked


@kernel
def _mark_rows(codes: Ragged, phrases: Phrases, room: Array, marked: Marked) -> None:
    folded, units = marked.folded, marked.units
    for row in range(len(marked.flags)):
        text = folded.values[folded.starts[row] : folded.starts[row + 1]]
        first, end = units.starts[row], units.starts[row + 1]
        places = units.places[first:end]
        marks = mark_units(text, units.values[first:end], places, phrases, room, marked.uses[first:end])
        is_garbled = mojibake.may_be_garbled(codes.values[codes.starts[row] : codes.starts[row + 1]])
        marked.flags[row], marked.links[row] = marks.flags | MAY_BE_GARBLED * is_garbled, marks.links
        _mark_breaks(text, places, marked.breaks[first:end])


@helper
def _mark_breaks(text: Array, places: Array, breaks: Array) -> None:
    end = 0
    for unit in range(len(places)):
        start = i64(places[u64(unit), 0])
        if not unit:
            breaks[0] = NEW_PASSAGE
        elif start == end or (start == end + 1 and text[u64(end)] >> KIND_SHIFT == SPACE):
            breaks[u64(unit)] = NO_BREAK
        elif len(places) <= MOST_BRIEF_UNITS and is_separator(text, end, start):
            breaks[u64(unit)] = NEW_PASSAGE
        else:
            breaks[u64(unit)] = _break_between(text, end, start)
        end = i64(places[u64(unit), 1])


@tight
def is_full_stop(text: Array, at: int) -> bool:
    """Returns whether there is a dot at the end of a word, unless that is as short as an initial or "Mr"."""
    is_short = kind_at(text, at - 1) == LETTER and (is_capital_at(text, at - 1) or is_capital_at(text, at - 2))
    is_short = is_short and (kind_at(text, at - 2) != LETTER or kind_at(text, at - 3) != LETTER)
    return code_at(text, at) == ord(".") and not is_short


@tight
def _break_between(text: Array, end: int, start: int) -> int:
    """Looks at the marks between two units. A line that was only wrapped, and the dot in a name, end no passage."""
    stops = lines = pauses = 0
    for at in range(end, start):
        is_line = text[u64(at)] & CODE == ord("\n")
        kind = text[u64(at)] >> KIND_SHIFT
        lines += int(is_line)
        stops += int(kind == STOP and not is_line)
        pauses += int(kind != SPACE and not is_line)
    code = code_at(text, start)
    has_case = code < 0x530  # Latin, Greek and Cyrillic.
    goes_on = lines < 2 and kind_at(text, start) == LETTER and has_case and not is_capital_at(text, start)
    is_inner_dot = start == end + 1 and kind_at(text, start) != HAN
    if (stops or lines or (is_full_stop(text, end) and not is_inner_dot)) and not goes_on:
        return NEW_PASSAGE
    return PAUSE if pauses else NO_BREAK
