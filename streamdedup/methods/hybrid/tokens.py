"""The judge's tokenizer. A token is a unit that is not noise, or a whole web address, with the class of fact it is."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, tight, u64
from streamdedup.methods.hybrid.observations import passage_end, passage_key, slot_key, word_key
from streamdedup.methods.hybrid.signature import hash_without_commas
from streamdedup.text import lexicon, uses
from streamdedup.text.characters import CAPITAL, DIGIT, HAN, LETTER, code_at, hash_span, is_capital_at, kind_at
from streamdedup.text.marking import NEW_PASSAGE, NO_BREAK, Marked, TextUnits, units_of
from streamdedup.text.tags import has_telling_case, link_around
from streamdedup.text.units import ASIDE, CHARACTER, FIGURE, FLAG_BITS, KIND, role_of

# The classes of token. From `LIGHT` on they state nothing by themselves. uses.py explains most of them.
(WORD, NAME, NUMBER, NUMERAL, DATE, CLOCK, LABEL, ADDRESS, HANDLE, NEGATION, TURN, UP, DOWN, SIGN, CORRECTION) = range(
    15
)
(LIGHT, TAG, TAIL, CREDIT, RESPELT, BOILERPLATE, CLASSES) = range(15, 22)

_CLASS_OF_USE = np.full(32, WORD, np.uint8)
for _use, _class in {
    uses.NEGATION: NEGATION,
    uses.TURN: TURN,
    uses.UP: UP,
    uses.DOWN: DOWN,
    uses.SIGN: SIGN,
    uses.CORRECTION: CORRECTION,
    uses.DATE: DATE,
    uses.CLOCK: CLOCK,
    uses.LABEL: LABEL,
    uses.BELOW: LABEL,
    uses.ABOVE: LABEL,
    uses.HANDLE: HANDLE,
    uses.TAG: TAG,
    uses.TAIL: TAIL,
    uses.CREDIT: CREDIT,
    uses.NAME: NAME,
}.items():
    _CLASS_OF_USE[_use] = _class
_CLASS_OF_ROLE = np.full(8, WORD, np.uint8)
_CLASS_OF_ROLE[[lexicon.LIGHT, lexicon.NEGATION, lexicon.QUALIFIER]] = LIGHT, TURN, TURN

# Two tokens match if they have one `key`. A token is *novel* if the other document has no token with its `term`, which
# is a word's stem, or a character with the one after it. `start` and `end` are its place among all the folded texts.
# Its `weight` is 1 for a character and 2 for a word. `word`, and for the first of a passage `passage` and `slot`, are
# keys of the feed's history. The last four fields, and `class`, are filled in anew for each pair.
TOKEN = np.dtype(
    [
        *[(name, "<u4") for name in ("key", "term", "word", "passage", "slot")],
        *[(name, "<i4") for name in ("start", "end")],
        *[(name, "u1") for name in ("class", "weight", "break", "is_aside", "is_outlet")],
        *[("witnesses", "u1"), ("look", "u1"), ("is_doubtful", "u1"), ("partner", "<i4")],
    ],
    align=True,
)
UNMATCHED = -1  # The `partner` of a token that has none.

_LONGEST_HOST = 64
_LONGEST_SHORT_LINK = 24
_LONG_FIGURE = 13
_STEM_LETTERS = 5
_FIRST_CASELESS = 0x590  # Latin, Greek, Cyrillic and Armenian lie below it.


class Tokens(NamedTuple):
    """The tokens of many texts. Those of text `i` are `values[starts[i] : starts[i + 1]]`."""

    values: Array
    starts: Array


def tokenize(marked: Marked, with_slots: bool = False) -> Tokens:
    tokens = Tokens(np.empty(len(marked.uses), TOKEN), np.zeros(len(marked.flags) + 1, np.int64))
    _tokenize_rows(marked, with_slots, tokens)
    return tokens


@kernel
def _tokenize_rows(marked: Marked, with_slots: bool, tokens: Tokens) -> None:
    for row in range(len(marked.flags)):
        offset, out = marked.folded.starts[row], tokens.values[tokens.starts[row] :]
        text = marked.folded.values[offset : marked.folded.starts[row + 1]]
        count = _tokenize(text, units_of(marked, row), with_slots, out)
        _find_names(text, out[:count])
        for at in range(count):
            out[u64(at)]["start"] += offset
            out[u64(at)]["end"] += offset
        tokens.starts[row + 1] = tokens.starts[row] + count


@helper
def _tokenize(text: Array, units: TextUnits, with_slots: bool, out: Array) -> int:
    """Writes the tokens of one text, and returns their count."""
    count, link_end, pending_break, passage_start = 0, 0, NO_BREAK, 0
    for index in range(len(units.values)):
        unit, use = units.values[u64(index)], i64(units.uses[u64(index)])
        start, stop = i64(units.places[u64(index), 0]), i64(units.places[u64(index), 1])
        if start < link_end:
            continue
        pending_break = max(pending_break, i64(units.breaks[u64(index)]))
        passage_start = index if units.breaks[u64(index)] == NEW_PASSAGE else passage_start
        token = out[u64(count)]
        token["start"], token["end"], token["break"], token["word"] = start, stop, pending_break, word_key(unit)
        token["is_aside"], token["is_outlet"] = unit & u64(ASIDE) != 0, use == uses.OUTLET
        token["witnesses"], token["look"], token["is_doubtful"], token["partner"] = 0, 0, 0, UNMATCHED
        if use == uses.NOISE and _is_circled_figure(code_at(text, start)):
            token["key"], token["term"], token["weight"] = word_key(unit), word_key(unit), 2
            token["class"] = LABEL if pending_break != NEW_PASSAGE else LIGHT  # There it only numbers a list.
        elif use == uses.NOISE:
            link_end = _read_address(text, start, token)
            if not token["key"]:
                continue
        elif unit & u64(KIND) == CHARACTER:
            following = units.values[u64(min(index + 1, len(units.values) - 1))]
            token["key"], token["weight"] = unit >> u64(32), 1
            token["term"] = absorb(unit >> u64(FLAG_BITS), following >> u64(FLAG_BITS))
            token["class"] = _CLASS_OF_USE[use] or _CLASS_OF_ROLE[role_of(unit)]
            if use == uses.NEGATION and code_at(text, start - 1) in (ord("是"), ord("能")):  # 是否 only asks.
                token["class"] = WORD
        elif unit & u64(KIND) == FIGURE:
            _read_figure(text, unit, use, token)
        else:
            _read_word(text, unit, use, token)
        if pending_break == NEW_PASSAGE:
            passage_stop = passage_end(units, passage_start)
            token["passage"] = passage_key(units, passage_start, passage_stop)
            token["slot"] = slot_key(text, units, passage_start, passage_stop) if with_slots else u64(0)
        count, pending_break = count + 1, NO_BREAK
    return count


@tight
def _is_circled_figure(code: int) -> bool:
    """These lie among the pictographs, which are noise."""
    return ord("①") <= code <= ord("⓿") or ord("❶") <= code <= ord("➓")


@tight
def _read_word(text: Array, unit: Any, use: int, token: Any) -> None:
    """The unit is only a stem. Its length and last letter tell car from care, and closing from closed."""
    start, end, stem = i64(token["start"]), i64(token["end"]), unit >> u64(FLAG_BITS)
    token["key"], token["term"], token["weight"] = absorb(stem, (end - start) << 21 | code_at(text, end - 1)), stem, 2
    token["class"] = _CLASS_OF_USE[use] or _CLASS_OF_ROLE[role_of(unit)]
    if use == uses.BELOW or use == uses.ABOVE:
        token["key"] = token["term"] = absorb(stem, use)
    elif has_telling_case(text, start):
        token["key"], token["term"], token["class"] = absorb(stem, CAPITAL), absorb(stem, CAPITAL), LABEL
    elif token["class"] == LIGHT and ends_identifier(text, start):
        token["class"] = LABEL
    elif end - start > _STEM_LETTERS and code_at(text, start) > 0x24F:  # Other scripts have no stemmer here.
        token["term"] = hash_span(text, start, start + _STEM_LETTERS)


@tight
def ends_identifier(text: Array, start: int) -> bool:
    """Returns whether Latin letters follow a digit directly. The "a" of "gate 4a" is no article."""
    return bool(kind_at(text, start - 1) == DIGIT and code_at(text, start) <= ord("z"))


@helper
def _read_figure(text: Array, unit: Any, use: int, token: Any) -> None:
    """A figure is known by its value, but a last 0 counts in a version or an IP address, as does a < before it."""
    start, end, key = i64(token["start"]), i64(token["end"]), unit >> u64(FLAG_BITS)
    has_dot = False
    for at in range(start, end):
        has_dot = has_dot or code_at(text, at) == ord(".")
    if end - start >= _LONG_FIGURE and code_at(text, end - 4) == ord(",") and not has_dot:
        key = hash_without_commas(text, start, end) >> u64(FLAG_BITS)
    elif use == uses.BELOW or use == uses.ABOVE:
        key = absorb(key, use)
    elif has_dot and code_at(text, end - 1) == ord("0") and (use == uses.LABEL or use == uses.PADDED):
        key = absorb(key, end - start)
    token["key"], token["term"], token["weight"] = key, key, 2
    token["class"] = _CLASS_OF_USE[use] or (NUMBER if kind_at(text, start) == DIGIT else NUMERAL)
    following = code_at(text, end)
    ends_like_item = following == ord(".") or following == ord(")") or following == ord("、")
    if token["break"] == NEW_PASSAGE and end - start <= 2 and ends_like_item and token["class"] <= NUMERAL:
        token["class"], token["weight"] = NUMERAL, 0  # It only numbers a list.


@helper
def _read_address(text: Array, start: int, token: Any) -> int:
    """Reads the link that begins at `start`, if one does, and returns its end. Its key is 0 unless it states a fact.

    A shortened link and the target of one in Markdown state none. A query counts only within a sentence, since
    elsewhere it most often tracks the reader.
    """
    token["key"], slash = 0, start
    while slash - start < _LONGEST_HOST and (kind_at(text, slash) >= LETTER or _is_in_host(code_at(text, slash))):
        slash += 1
    if code_at(text, slash) != ord("/"):
        return 0
    slash += int(code_at(text, slash + 1) == ord("/"))
    first, end, _ = link_around(text, slash, start)
    if code_at(text, first - 2) == ord("]") or not end:
        return end
    host = slash + 1 if code_at(text, slash - 1) == ord("/") else first
    if code_at(text, host) == ord("w") and code_at(text, host + 2) == ord("w") and code_at(text, host + 3) == ord("."):
        host += len("www.")
    is_in_sentence = code_at(text, end) == ord(" ") and kind_at(text, end + 1) == LETTER
    is_in_sentence = is_in_sentence and not text[u64(end + 1)] & CAPITAL and code_at(text, end + 1) != ord("h")
    stop, slashes, path = host, 0, end
    while stop < end and (is_in_sentence or code_at(text, stop) != ord("?")):
        if code_at(text, stop) == ord("/"):
            slashes, path = slashes + 1, min(path, stop)
        stop += 1
    is_cut = code_at(text, end - 1) == ord(".") and code_at(text, end - 2) == ord(".")
    while stop > host and kind_at(text, stop - 1) < HAN:
        stop -= 1
    if (slashes == 1 and stop - host <= _LONGEST_SHORT_LINK and _is_code(text, host, path, stop)) or is_cut:
        return end
    token["key"] = token["term"] = hash_span(text, host, stop) | u64(1)
    token["end"], token["class"], token["weight"] = stop, ADDRESS, 2
    return end


@tight
def _is_in_host(code: int) -> bool:
    return code == ord(".") or code == ord("-") or code == ord(":")


@tight
def _is_code(text: Array, host: int, path: int, end: int) -> bool:
    """Returns whether a link's path is a shortener's code: after a very short host, or with capitals or digits."""
    capitals = digits = 0
    for at in range(path + 1, end):
        if kind_at(text, at) < LETTER:
            return False
        capitals += int(text[u64(at)] & CAPITAL != 0)
        digits += int(kind_at(text, at) == DIGIT)
    return end > path + 1 and (path - host <= len("buff.ly") or capitals > 1 or 0 < digits < end - path - 1)


@helper
def _find_names(text: Array, tokens: Array) -> None:
    """Takes capitalised words within a sentence for names, unless capitals are the rule, as in many headlines."""
    capitals = words = 0
    for at in range(len(tokens)):
        if tokens[u64(at)]["class"] == WORD and tokens[u64(at)]["weight"] == 2:
            words += 1
            capitals += int(text[u64(tokens[u64(at)]["start"])] & CAPITAL != 0)
    if capitals and (words - capitals) * 4 >= words:
        for at in range(len(tokens)):
            token = tokens[u64(at)]
            if token["class"] == WORD and token["break"] != NEW_PASSAGE and text[u64(token["start"])] & CAPITAL:
                token["class"] = NAME


@helper
def read_plain_tail(text: Array, title: Array) -> None:
    """Reads a title's suffix as plain words if it begins in lower case, as no outlet's name does but a host."""
    is_plain = False
    for at in range(1, len(title)):
        token = title[at]
        if token["class"] == TAIL and title[at - 1]["class"] != TAIL and not is_plain:
            is_plain = is_plain_word(text, token)
        if token["class"] == TAIL and is_plain:
            token["class"] = WORD


@helper
def is_plain_word(text: Array, token: Any) -> bool:
    """Returns whether a token begins in lower case, and is no part of a host's name."""
    start, is_host = i64(token["start"]), code_at(text, i64(token["end"])) == ord(".")
    has_case = kind_at(text, start) == LETTER and code_at(text, start) < _FIRST_CASELESS
    return bool(has_case and not is_capital_at(text, start) and not is_host)


@helper
def is_timestamp(text: Array, tokens: Array, at: int, minute: int) -> bool:
    """Returns whether a token is part of a date and time that only says when its own message was sent.

    The time zone is unknown, so only the `minute` past the half hour is compared. It is negative if unknown.
    """
    is_am_or_pm = at > 0 and tokens[at - 1]["class"] == CLOCK and tokens[at]["end"] - tokens[at]["start"] == 2
    if not (DATE <= tokens[at]["class"] <= CLOCK or is_am_or_pm):
        return False
    for near in range(max(at - 1, 0), min(at + 5, len(tokens))):
        start = i64(tokens[near]["start"])
        if tokens[near]["class"] == CLOCK and code_at(text, start - 1) == ord(":"):
            written = 10 * (code_at(text, start) - ord("0")) + code_at(text, start + 1) - ord("0")
            return bool(written % 30 == minute)
    return False
