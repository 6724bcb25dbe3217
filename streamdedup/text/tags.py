"""Marks the units that are known by the characters around them: links, tags, pictographs and kinds of figure."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, mix, tight, u64
from streamdedup.text import uses
from streamdedup.text.characters import (
    CAPITAL,
    CODE,
    DIGIT,
    HAN,
    KIND_SHIFT,
    LETTER,
    SPACE,
    SYMBOL,
    UNSPACED,
    code_at,
    is_capital_at,
    kind_at,
)
from streamdedup.text.units import CALENDAR, CHARACTER, FIGURE, KIND

LONGEST_LABEL = 3
_LONGEST_HOST = 64
_LONGEST_TAG = 30
_LONGEST_EMOTICON = 4
_FIRST_PICTOGRAPH = 0x2190  # Currency signs, ° and © lie below it.
_FIRST_FLAG_LETTER, _LAST_FLAG_LETTER = 0x1F1E6, 0x1F1FF


def _ascii_set(members: str) -> Array:
    """Returns a table of flags by code point. Its last place, 128, stands for all that lie beyond ASCII."""
    table = np.zeros(129, np.bool_)
    table[list(members.encode())] = True
    return table


OPENS_TAG = _ascii_set("/@#$[")
_ENDS_LINK = _ascii_set(' \n\0"<>()[]')
_IN_HOST = _ascii_set("abcdefghijklmnopqrstuvwxyz0123456789.-")
_PARTS_DATE = _ascii_set("-/.")


@helper
def mark_links_and_tags(text: Array, places: Array, notable: Array, unit_uses: Array) -> tuple[Any, Any]:
    """Updates `unit_uses`. Returns the hashes of the first link and of all links, or zeros."""
    first_link = all_links = u64(0)
    marked_until = 0
    for entry in range(len(notable)):
        unit = i64(notable[u64(entry)])
        at = i64(places[u64(unit), 0])
        opening = code_at(text, at - 1)
        if not OPENS_TAG[min(opening, 128)] or at < marked_until:
            continue
        if opening == ord("/"):
            use = uses.LINK
            start, stop, link = link_around(text, at - 1, marked_until)
            first_link, all_links = first_link or link, all_links + link
        else:
            start = at - 1
            use, stop = _tag_at(text, start)
        if stop <= at:
            continue
        marked_until, member = stop, unit
        while member > 0 and places[member - 1, 0] >= start:
            member -= 1
        while member < len(places) and places[member, 0] < stop:
            is_dollar_sign = use == uses.CASHTAG and member < unit
            unit_uses[member] = uses.NOISE if is_dollar_sign else use
            member += 1
    return first_link, all_links


@tight
def link_around(text: Array, slash: int, earliest: int) -> tuple[int, int, Any]:
    """Returns the start, the end and the hash of the link that a slash belongs to, or zeros if it is no link's.

    A link is //host, host.xx/path, or a path in Markdown's brackets. Its hash keeps case, and leaves out the scheme.
    """
    start = hashed_from = slash
    if code_at(text, slash - 1) == ord("/"):
        start, hashed_from = slash - 1, slash + 1
        if code_at(text, start - 1) == ord(":"):
            start -= 1
            while kind_at(text, start - 1) == LETTER and slash - start < len("https:/"):
                start -= 1
    elif code_at(text, slash - 1) != ord("(") or code_at(text, slash - 2) != ord("]"):
        while slash - start < len("info") and ord("a") <= code_at(text, start - 1) <= ord("z"):
            start -= 1
        is_domain = slash - start >= 2 and code_at(text, start - 1) == ord(".") and kind_at(text, start - 2) >= LETTER
        if not is_domain or is_capital_at(text, start):
            return 0, 0, u64(0)
        while start > max(earliest, slash - _LONGEST_HOST) and _IN_HOST[min(code_at(text, start - 1), 128)]:
            start -= 1
        hashed_from = start
    end, state = hashed_from, u64(1)
    while not (_ENDS_LINK[min(code_at(text, end), 128)] or (code_at(text, end) > 127 and kind_at(text, end) != LETTER)):
        state = absorb(state, text[end] & (CODE | CAPITAL))
        end += 1
    return start, end, mix(state) | u64(1)


@tight
def _tag_at(text: Array, mark: int) -> tuple[int, int]:
    """Returns the use and the end of what follows the @, #, $ or [ at `mark`. The end is 0 if it is no tag."""
    opening, first_kind = code_at(text, mark), kind_at(text, mark + 1)
    end = mark + 1
    while end - mark <= _LONGEST_TAG and (kind_at(text, end) >= HAN or code_at(text, end) == ord("_")):
        end += 1
    is_unspaced = HAN <= first_kind <= UNSPACED
    if opening == ord("["):
        is_emoticon = first_kind == HAN and code_at(text, end) == ord("]") and end - mark - 1 <= _LONGEST_EMOTICON
        return uses.TAG, end if is_emoticon else 0
    # A mark inside a word is part of an e-mail address or of US$; one before a figure gives a number or a price.
    if end - mark > _LONGEST_TAG or first_kind == DIGIT or (kind_at(text, mark - 1) >= LETTER and not is_unspaced):
        return uses.PLAIN, 0
    if opening == ord("@"):
        return uses.MENTION, end
    if opening == ord("$"):
        return uses.CASHTAG, 0 if is_unspaced else end
    if is_unspaced and code_at(text, end) == ord("#"):
        return uses.TAG, end + 2  # A topic between two marks. The second mark opens nothing.
    return uses.HASHTAG, end


@helper
def mark_figures_and_labels(text: Array, units: Array, places: Array, notable: Array, unit_uses: Array) -> None:
    """Updates `unit_uses` for figures, symbols and short words in capitals."""
    for entry in range(len(notable)):
        index = i64(notable[u64(entry)])
        unit = u64(index)
        kind = units[unit] & u64(KIND)
        if kind == CHARACTER:
            continue
        start, stop = i64(places[unit, 0]), i64(places[unit, 1])
        if kind == FIGURE:
            if unit_uses[unit] == uses.PLAIN:
                before = unit_uses[index - 1] if index > 0 else uses.PLAIN
                after = unit_uses[index + 1] if index + 1 < len(units) else uses.PLAIN
                unit_uses[unit] = _use_of_figure(text, start, stop, units[unit] & u64(CALENDAR) != 0, before, after)
        elif text[u64(start)] & CAPITAL or text[u64(start)] >> KIND_SHIFT == SYMBOL:
            is_unlisted = unit_uses[unit] == uses.PLAIN or unit_uses[unit] == uses.TIME_PART
            if is_unlisted and stop - start <= LONGEST_LABEL:
                unit_uses[unit] = _use_of_short_word(text, start, stop) or unit_uses[unit]


@tight
def _use_of_figure(text: Array, start: int, end: int, is_calendar: bool, use_before: int, use_after: int) -> int:
    previous, following = code_at(text, start - 1), code_at(text, end)
    digit_before, digit_after = kind_at(text, start - 2) == DIGIT, kind_at(text, end + 1) == DIGIT
    if previous == ord(":") and use_before == uses.CLOCK:
        return uses.CLOCK
    if is_calendar and following == ord(":") and digit_after and kind_at(text, end + 2) == DIGIT:
        return uses.CLOCK
    if _PARTS_DATE[min(previous, 128)] and digit_before and use_before in (uses.DATE, uses.LABEL):
        return use_before
    if kind_at(text, start - 1) == LETTER or (previous == ord("-") and kind_at(text, start - 2) == LETTER):
        return uses.LABEL
    if _is_date(text, start) or (is_calendar and (use_before == uses.DATE or use_after == uses.DATE)):
        return uses.DATE
    if previous == ord("#") or (following == ord(".") and digit_after):
        return uses.LABEL

    # A bracket that touches a word closes a ticker, and one that opens a line quotes it.
    sign_at = start - 2 if previous == ord(" ") else start - 1
    if sign_at > 0 and kind_at(text, sign_at - 1) < LETTER and code_at(text, sign_at - 1) != ord("\n"):
        sign = code_at(text, sign_at)
        if sign == ord("<") or sign == ord("≤"):
            return uses.BELOW
        if sign == ord(">") or sign == ord("≥"):
            return uses.ABOVE
    is_amount = following == ord("%") or kind_at(text, start - 1) == SYMBOL or use_after == uses.MEASURE
    if code_at(text, end - 1) == ord("0") and code_at(text, end - 3) == ord(".") and not is_amount:
        return uses.PADDED
    return uses.PLAIN


@tight
def _is_date(text: Array, start: int) -> bool:
    """Returns whether three runs of digits begin here, as in 2031-03-04 or 4.3.2031."""
    at, has_year = start, False
    for part in range(3):
        digits = 0
        while digits < 5 and kind_at(text, at + digits) == DIGIT:
            digits += 1
        if digits not in (1, 2, 4) or (part < 2 and not _PARTS_DATE[min(code_at(text, at + digits), 128)]):
            return False
        has_year = has_year or digits == 4
        at += digits + 1
    return has_year


@tight
def may_have_telling_case(text: Array) -> bool:
    """A quick test of a whole text. It neither branches nor stops early, so that it compiles to vector compares."""
    found, letter = False, np.uint32(CODE | CAPITAL)
    for at in range(len(text) - 1):
        first, second = text[u64(at)] & letter, text[u64(at + 1)] & letter
        found |= ((first == ord("m")) & (second >= CAPITAL)) | ((first >= CAPITAL) & (second == ord("b")))
    return found


@tight
def has_telling_case(text: Array, start: int) -> bool:
    """Returns whether the word here is a unit of measure that its case tells from another: Mb from MB, mW from MW."""
    if DIGIT not in (kind_at(text, start - 1), kind_at(text, start - 2)) or kind_at(text, start + 1) != LETTER:
        return False
    if is_capital_at(text, start + 1):
        is_milli = code_at(text, start) == ord("m") and not is_capital_at(text, start)
        return bool(is_milli and code_at(text, start + 1) != ord("l"))  # A litre is written in either case.
    is_short = kind_at(text, start + 2) != LETTER or code_at(text, start + 2) == ord("p")  # Mb, or Mbps.
    return bool(is_capital_at(text, start) and code_at(text, start + 1) == ord("b") and is_short)


@tight
def _use_of_short_word(text: Array, start: int, end: int) -> int:
    """For a symbol, or a word of up to three letters that begins with a capital."""
    code = code_at(text, start)
    if kind_at(text, start) == SYMBOL:
        if _FIRST_FLAG_LETTER <= code <= _LAST_FLAG_LETTER:
            return uses.SIGN
        is_stub = code_at(text, end) == ord(".") and code_at(text, end + 1) == ord(".")  # Of a ticker: $…
        return uses.NOISE if code >= _FIRST_PICTOGRAPH or is_stub else uses.LABEL
    if not is_capital_at(text, end - 1):
        return uses.PLAIN
    if kind_at(text, end + 1) < HAN and code_at(text, end) in (ord("-"), ord("+")):
        return uses.BELOW if code_at(text, end) == ord("-") else uses.ABOVE
    # "A" and "IN" are labels, not little words, where they follow a word or a comma and capitals are not the rule.
    follows_word = kind_at(text, start - 1) != SPACE or kind_at(text, start - 2) >= HAN
    if end - start == 1 and start > 0 and follows_word:
        return uses.LABEL
    is_in_lower_case = kind_at(text, start - 3) == LETTER and not is_capital_at(text, start - 3)
    return uses.LABEL if end - start == 2 and is_in_lower_case and kind_at(text, start - 2) != DIGIT else uses.PLAIN
