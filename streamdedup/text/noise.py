"""Settles which units are noise, from where they stand: a counter or a hashtag inside a sentence is news.

Index keys are made of the units that are not noise, so a change here can hide stored documents from their copies.
"""

from typing import Any, NamedTuple

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.text import uses
from streamdedup.text.characters import HAN, LETTER, SPACE, UNSPACED, code_at, kind_at
from streamdedup.text.lexicon import LIGHT
from streamdedup.text.phrases import Phrases, find_phrases, list_notable
from streamdedup.text.tags import mark_figures_and_labels, mark_links_and_tags
from streamdedup.text.units import FIGURE, KIND, MOST_BRIEF_UNITS, role_of, weight_of

# Flags of a whole text.
IS_BARE = 1  # It says next to nothing but for its links, tags or pictographs, which are therefore kept.
IS_CUT = 2  # It ends in an ellipsis, so its last word may be incomplete.

_LEAST_WEIGHT = 6  # Three words or six characters. A text with less is bare.
_EDGE_UNITS = 30  # A page's own timestamp, or a wire's dateline, stands this near an end of the text.
_LONGEST_DATELINE = 18
_LONGEST_TAIL, _LONGEST_CREDIT = 10, 14  # By weight.
_AMPLE_HEAD = 6  # Units. A headline shorter than this must be at least as long as its credit.


class Marks(NamedTuple):
    """A text's flags, and a hash of its first link, or of all its links if it is bare. With no link, that is 0."""

    flags: int
    links: Any


class _Run(NamedTuple):
    """Neighbouring units of one family. `members` has a bit for each use among them.

    It `opens` if more than a space parts it from the unit before, and `closes` if so from the next.
    """

    start: int
    end: int
    members: int
    opens: bool
    closes: bool


@helper
def mark_units(text: Array, units: Array, places: Array, phrases: Phrases, room: Array, unit_uses: Array) -> Marks:
    """Writes the use of each unit of one text. `room` has a place for each, and `phrases` is `known_phrases()`.

    Apart from `NOISE`, a use above `LAST_SETTLED` came to nothing, and means `PLAIN`.
    """
    notable = room[: list_notable(text, units, places, phrases.filter, room)]
    find_phrases(units, places, notable, phrases.table, unit_uses)
    mark_figures_and_labels(text, units, places, notable, unit_uses)
    first_link, all_links = mark_links_and_tags(text, places, notable, unit_uses)
    _settle_phrases(text, places, notable, unit_uses)
    flags = _settle_tags(text, units, places, unit_uses)
    _mark_endings(text, units, places, unit_uses)
    return Marks(flags, all_links if flags & IS_BARE else first_link)


@helper
def _settle_phrases(text: Array, places: Array, notable: Array, unit_uses: Array) -> None:
    """Marks counters, fillers and timestamps as noise where they are set apart, and datelines as credits."""
    settled, end = 0, len(places)
    for entry in range(len(notable)):
        start = i64(notable[u64(entry)])
        use = unit_uses[u64(start)]
        if start < settled or not (uses.COUNTER <= use <= uses.REPOST or uses.DATE <= use <= uses.CLOCK):
            continue
        # Neighbours of one family are settled together, as in "14 likes 2 replies".
        family, members, settled = _family(use), 0, start
        while settled < end and _family(unit_uses[settled]) == family:
            members |= 1 << unit_uses[settled]
            settled += 1
        opens = start == 0 or _is_break(text, places, unit_uses, start - 1)
        closes = settled == end or _is_break(text, places, unit_uses, settled - 1)
        run = _Run(start, settled, members, opens, closes)
        if use == uses.DATELINE:
            if settled <= _LONGEST_DATELINE and settled < end:
                _set_uses(unit_uses, 0, settled, uses.CREDIT)
        elif use == uses.REPOST:
            settled = _mark_repost(text, places, run, unit_uses)
        elif family == uses.DATE:
            if _is_timestamp(text, places, run, use):
                _set_uses(unit_uses, start, settled, uses.NOISE)
        elif _is_aside(run, family, unit_uses[:end]):
            _set_uses(unit_uses, start, settled, uses.NOISE)


@tight
def _mark_repost(text: Array, places: Array, run: _Run, unit_uses: Array) -> int:
    """Marks "RT" and the accounts around it, which "ann: RT bob: ..." names even without an @. Returns their end."""
    if run.opens and run.start <= _LONGEST_DATELINE and code_at(text, places[run.start, 0] - 2) == ord(":"):
        _set_uses(unit_uses, 0, run.start, uses.NOISE)
    end, name_end = run.end, _end_of_attribution(text, places[run.end - 1, 1] + 1)
    while end < len(places) and places[end, 0] < name_end:
        end += 1
    _set_uses(unit_uses, run.start, end, uses.NOISE)
    return end


@tight
def _is_timestamp(text: Array, places: Array, run: _Run, first_use: int) -> bool:
    """For a run of dates and times. In a brief, a bare date and time may be news."""
    if not run.opens:
        return False
    has_date, has_clock = run.members & (1 << uses.DATE) != 0, run.members & (1 << uses.CLOCK) != 0
    if first_use == uses.STAMP:
        is_alone = run.members == 1 << uses.STAMP and run.closes  # "Update:", or "Updated" before "3 hours ago".
        return has_date or has_clock or is_alone
    is_near_edge = min(run.start, len(places) - run.end) <= _EDGE_UNITS
    if not (has_date and has_clock and is_near_edge and len(places) > MOST_BRIEF_UNITS):
        return False
    return run.start == 0 or _has_line_break(text, places[run.start - 1, 1], places[run.start, 0])


@tight
def _is_aside(run: _Run, family: int, unit_uses: Array) -> bool:
    """For a run of counters or fillers."""
    is_list = family == uses.COUNTER and run.end - run.start > 3
    is_credit = family == uses.FILLER and run.end < len(unit_uses) and unit_uses[run.end] == uses.MENTION
    return run.members != 1 << uses.TALLY and ((run.closes and (run.opens or is_list)) or is_credit)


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


@helper
def _settle_tags(text: Array, units: Array, places: Array, unit_uses: Array) -> int:
    """Marks mentions and hashtags as noise where they stand before or after all the words. Returns the text's flags."""
    end = len(units)
    opening, closing = 0, end  # The words lie between these.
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
    flags = 0
    if is_bare:
        flags = IS_BARE
    elif _has_ellipsis(text, i64(places[closing - 1, 1])):
        flags = IS_CUT

    has_tags = False  # Most texts have none, and this loop compiles to vector compares.
    for unit in range(end):
        has_tags |= (unit_uses[u64(unit)] >= uses.LINK) & (unit_uses[u64(unit)] <= uses.CASHTAG)
    if has_tags or is_bare:
        _settle_each_tag(text, places, opening, closing, is_bare, unit_uses)
    return flags


@tight
def _settle_each_tag(text: Array, places: Array, opening: int, closing: int, is_bare: bool, unit_uses: Array) -> None:
    """The text's words are the units from `opening` to `closing`."""
    end = len(places)
    previous, follows_link = uses.PLAIN, False
    for unit in range(end):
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


@helper
def _mark_endings(text: Array, units: Array, places: Array, unit_uses: Array) -> None:
    """Marks what follows a dash, a bar or an underscore at the end of a brief: a credit, or else a tail."""
    end = len(units)
    if end > MOST_BRIEF_UNITS:
        return
    ending, use = end, uses.TAIL
    weight, has_outlet, has_fact = 0, False, False  # Of the part since the last separator met, going backwards.
    for unit in range(end - 1, 2, -1):
        if has_fact or weight > _LONGEST_CREDIT:
            break
        if unit_uses[unit] != uses.NOISE:
            weight += weight_of(units[unit] & u64(KIND))
            has_outlet = has_outlet or unit_uses[unit] == uses.OUTLET
            has_fact = units[unit] & u64(KIND) == FIGURE and kind_at(text, places[unit, 1]) != LETTER
        if weight and is_separator(text, places[unit - 1, 1], places[unit, 0]):
            has_head = unit >= min(end - unit, _AMPLE_HEAD)
            if has_outlet and has_head and not has_fact and weight <= _LONGEST_CREDIT:
                ending, use = unit, uses.CREDIT
            elif ending == end and weight <= _LONGEST_TAIL and end - unit < unit:
                ending = unit
            weight, has_outlet = 0, False
    for unit in range(ending, end):
        found = unit_uses[unit]
        if found != uses.NOISE:
            is_fact = uses.NEGATION <= found <= uses.DATE
            if use == uses.CREDIT or not (is_fact or units[unit] & u64(KIND) == FIGURE):
                unit_uses[unit] = use


@tight
def is_separator(text: Array, start: int, end: int) -> bool:
    """Returns whether the marks between two units hold a bar, or a dash that is no hyphen."""
    for at in range(start, min(end, start + 4)):
        code = code_at(text, at)
        if code == ord("|") or code == ord("·") or code == ord("•"):
            return True
        is_dash = code == ord("-") or code == ord("—") or code == ord("_")
        if is_dash and (kind_at(text, at - 1) < LETTER or HAN <= kind_at(text, at + 1) <= UNSPACED):
            return True
    return False
