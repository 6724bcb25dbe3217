"""Settles which units are noise, from where they stand: a counter or a hashtag inside a sentence is news."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, i64, kernel, tight, u64
from streamdedup.arrays.ragged import Ragged
from streamdedup.text import uses
from streamdedup.text.characters import HAN, SPACE, UNSPACED, code_at, kind_at
from streamdedup.text.endings import mark_endings
from streamdedup.text.lexicon import LIGHT
from streamdedup.text.notable import list_notable
from streamdedup.text.phrases import find_phrases, known_phrases
from streamdedup.text.tags import mark_tags
from streamdedup.text.units import KIND, MOST_BRIEF_UNITS, Units, role_of, weight_of

# Flags of a whole text.
IS_BARE = 1  # It says next to nothing but for its links, tags or pictographs, which are therefore kept.
IS_CUT = 2  # It ends in an ellipsis, so its last word may be incomplete.

_LEAST_WEIGHT = 6  # Three words or six characters. A text with less is bare.
_EDGE_UNITS = 30  # A page's own timestamp, or a wire's dateline, stands this near an end of the text.
_LONGEST_DATELINE = 18


class Marks(NamedTuple):
    """The use of each unit; and for each text, its flags and the two hashes of its links that `mark_tags` gives."""

    uses: Array
    flags: Array
    links: Array


def mark_units(folded: Ragged, units: Units) -> Marks:
    """Finds the use of every unit. Apart from `NOISE`, one above `LAST_STORED` came to nothing, and means `PLAIN`."""
    notable = list_notable(folded, units, known_phrases().begins_phrase)
    unit_uses = find_phrases(units, notable)
    links = mark_tags(folded, units, notable, unit_uses)
    flags = np.zeros(len(links), np.uint8)
    _settle_phrases(*folded, units.starts, units.places, *notable, unit_uses)
    _settle_tags(*folded, *units, unit_uses, flags)
    mark_endings(*folded, *units, unit_uses)
    return Marks(unit_uses, flags, links)


@kernel
def _settle_phrases(
    folded: Array,
    text_starts: Array,
    starts: Array,
    places: Array,
    notable: Array,
    notable_starts: Array,
    unit_uses: Array,
) -> None:
    """Marks counters, fillers and timestamps as noise where they are set apart, and datelines as credits."""
    for row in range(len(starts) - 1):
        text = folded[text_starts[row] : text_starts[row + 1]]
        first, end = starts[row], starts[row + 1]
        settled = first
        for entry in range(notable_starts[row], notable_starts[row + 1]):
            start = i64(notable[u64(entry)])
            use = unit_uses[u64(start)]
            if start < settled or not (uses.COUNTER <= use <= uses.REPOST or uses.DATE <= use <= uses.CLOCK):
                continue
            # Neighbours of one family are settled together, as in "14 likes 2 replies".
            family, members, settled = _family(use), 0, start
            while settled < end and _family(unit_uses[settled]) == family:
                members |= 1 << unit_uses[settled]
                settled += 1
            opens = start == first or _is_break(text, places, unit_uses, start - 1)
            closes = settled == end or _is_break(text, places, unit_uses, settled - 1)
            if use == uses.DATELINE:
                is_dateline = settled - first <= _LONGEST_DATELINE and settled < end
                if is_dateline:
                    _set_uses(unit_uses, first, settled, uses.CREDIT)
            elif use == uses.REPOST:
                # "ann: RT bob: ..." names accounts even without an @.
                if opens and start - first <= _LONGEST_DATELINE and code_at(text, places[start, 0] - 2) == ord(":"):
                    _set_uses(unit_uses, first, start, uses.NOISE)
                name_end = _end_of_attribution(text, places[settled - 1, 1] + 1)
                while settled < end and places[settled, 0] < name_end:
                    settled += 1
                _set_uses(unit_uses, start, settled, uses.NOISE)
            elif family == uses.DATE:
                if opens and _is_timestamp(members, use, min(start - first, end - settled), end - first):
                    starts_line = start == first or _has_line_break(text, places[start - 1, 1], places[start, 0])
                    if use == uses.STAMP or starts_line:
                        _set_uses(unit_uses, start, settled, uses.NOISE)
                if members == 1 << uses.STAMP and opens and closes:
                    _set_uses(unit_uses, start, settled, uses.NOISE)  # "Update:", or "Updated" before "3 hours ago".
            elif members != 1 << uses.TALLY:
                is_list = family == uses.COUNTER and settled - start > 3
                is_credit = family == uses.FILLER and settled < end and unit_uses[settled] == uses.MENTION
                if (closes and (opens or is_list)) or is_credit:
                    _set_uses(unit_uses, start, settled, uses.NOISE)


@tight
def _set_uses(unit_uses: Array, start: int, end: int, use: int) -> None:
    for unit in range(start, end):
        unit_uses[unit] = use


@tight
def _family(use: int) -> int:
    if use == uses.CLOCK or use == uses.STAMP or use == uses.TIME_PART:
        return uses.DATE
    return uses.COUNTER if use == uses.TALLY else use


@tight
def _is_timestamp(members: int, first_use: int, units_from_edge: int, text_units: int) -> bool:
    """`members` has a bit for each use in a run of dates and times. In a brief, a bare date and time may be news."""
    has_date, has_clock = members >> uses.DATE & 1 != 0, members >> uses.CLOCK & 1 != 0
    if first_use == uses.STAMP:
        return has_date or has_clock
    return has_date and has_clock and units_from_edge <= _EDGE_UNITS and text_units > MOST_BRIEF_UNITS


@tight
def _is_break(text: Array, places: Array, unit_uses: Array, unit: int) -> bool:
    """Returns whether more than a space between words parts `unit` from the next."""
    start, end = places[unit, 1], places[unit + 1, 0]
    if uses.NOISE <= unit_uses[unit] <= uses.CASHTAG or uses.NOISE <= unit_uses[unit + 1] <= uses.CASHTAG:
        return True
    if end - start != 1:
        return bool(end > start)
    if kind_at(text, start) != SPACE:
        return bool(code_at(text, start) != ord("-"))
    return bool(HAN <= kind_at(text, start - 1) <= UNSPACED or HAN <= kind_at(text, end) <= UNSPACED)


@tight
def _has_line_break(text: Array, start: int, end: int) -> bool:
    found = False
    for at in range(start, end):
        found = found or code_at(text, at) == ord("\n")
    return found


@kernel
def _settle_tags(
    folded: Array, text_starts: Array, units: Array, starts: Array, places: Array, unit_uses: Array, flags: Array
) -> None:
    """Marks mentions and hashtags as noise where they stand before or after all the words, and sets the flags."""
    for row in range(len(starts) - 1):
        text = folded[text_starts[row] : text_starts[row + 1]]
        first, end = starts[row], starts[row + 1]
        opening, closing = first, end  # The words lie between these.
        while opening < end and _is_decoration(unit_uses[opening]):
            opening += 1
        while closing > opening and _is_decoration(unit_uses[closing - 1]):
            closing -= 1
        ends_lightly = opening < closing < end and role_of(units[closing - 1]) == LIGHT
        if ends_lightly and places[closing, 0] - places[closing - 1, 1] == 2 and unit_uses[closing] != uses.NOISE:
            closing += 1  # "Floods in #Kessel" ends with its tag.

        weight = 0
        for unit in range(opening, closing):
            if not _is_decoration(unit_uses[unit]) and unit_uses[unit] != uses.TAG and role_of(units[unit]) != LIGHT:
                weight += weight_of(units[unit] & u64(KIND))
                if weight >= _LEAST_WEIGHT:
                    break
        is_bare = weight < _LEAST_WEIGHT
        if is_bare:
            flags[row] = IS_BARE
        elif _has_ellipsis(text, i64(places[closing - 1, 1])):
            flags[row] = IS_CUT

        has_tags = False  # Most texts have none, and this loop compiles to vector compares.
        for unit in range(first, end):
            has_tags |= (unit_uses[u64(unit)] >= uses.LINK) & (unit_uses[u64(unit)] <= uses.CASHTAG)
        if not (has_tags or is_bare):
            continue
        previous, follows_link = uses.PLAIN, False
        for unit in range(first, end):
            use = unit_uses[u64(unit)]
            if use == uses.TAG and is_bare:
                unit_uses[unit] = uses.PLAIN
            elif _is_decoration(use):
                is_inside = opening <= unit < closing
                settled = uses.PLAIN
                if use == uses.CASHTAG and _has_ellipsis(text, i64(places[unit, 1]) - 1):
                    settled = uses.NOISE  # It may be cut short.
                elif use == uses.CASHTAG:
                    # The dollar signs are units too, so a neighbour in a list is two units away.
                    is_in_list = previous == use or (unit + 2 < end and unit_uses[unit + 2] == use)
                    # A list before the words or after a link only files the post. One that ends a sentence is its news.
                    is_filing = is_in_list if unit < opening else follows_link
                    settled = uses.TAG if is_filing else uses.HANDLE
                elif use == uses.MENTION and is_inside:
                    settled = uses.NOISE if _end_of_attribution(text, i64(places[unit, 0])) else uses.HANDLE
                elif use == uses.HASHTAG and is_inside:
                    settled = uses.TAG if uses.LINK <= previous <= uses.CASHTAG else uses.PLAIN
                elif use <= uses.HASHTAG:
                    settled = uses.NOISE
                is_all_there_is = is_bare and (use != uses.NOISE or opening == end)
                unit_uses[unit] = uses.PLAIN if settled == uses.NOISE and is_all_there_is else settled
            if use != uses.NOISE:
                previous = use
                follows_link = use == uses.LINK or (follows_link and _is_decoration(use))


@tight
def _is_decoration(use: int) -> bool:
    return uses.NOISE <= use <= uses.CASHTAG


@tight
def _has_ellipsis(text: Array, at: int) -> bool:
    return bool(code_at(text, at + 1) == ord(".") and code_at(text, at + 2) == ord("."))


@tight
def _end_of_attribution(text: Array, at: int) -> int:
    """Returns the end of the account's name at `at` if a colon follows, as where it passes a message on; or else 0."""
    end = at
    while end - at < 30 and (kind_at(text, end) >= HAN or code_at(text, end) == ord("_")):
        end += 1
    return end if code_at(text, end) == ord(":") else 0
