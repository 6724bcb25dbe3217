"""The judge's tokenizer. A token is a unit that is not noise, or a whole web address, with the class of fact it is."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, kernel, mix, tight, u64
from streamdedup.methods.hybrid.observations import passage_end, passage_key, slot_key, word_key
from streamdedup.methods.hybrid.signature import hash_without_commas
from streamdedup.text import lexicon, uses
from streamdedup.text.characters import CAPITAL, CODE, DIGIT, HAN, LETTER, SYMBOL, code_at, hash_span, kind_at
from streamdedup.text.marking import NEW_PASSAGE, NO_BREAK, Marked, TextUnits, units_of
from streamdedup.text.tags import link_around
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
# keys of the feed's history. The last three fields, and `class`, are filled in anew for each pair.
TOKEN = np.dtype(
    [
        *[(name, "<u4") for name in ("key", "term", "word", "passage", "slot")],
        *[(name, "<i4") for name in ("start", "end")],
        *[(name, "u1") for name in ("class", "weight", "break", "is_aside", "is_outlet")],
        *[("witnesses", "u1"), ("look", "u1"), ("partner", "<i4")],
    ],
    align=True,
)
UNMATCHED = -1  # The `partner` of a token that has none.

_LONGEST_HOST = 64
_LONGEST_SHORT_LINK = 24
_LONG_FIGURE = 13
_FIRST_JAMO, _LAST_JAMO = 0x1100, 0x11FF  # Folding takes each Korean syllable apart into these letters.
_FIRST_ACCENT, _LAST_ACCENT = 0x300, 0x36F
_IS_VOWEL = np.isin(np.arange(128), list(b"aeiouy"))
_STEM_LETTERS = 5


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
        token["witnesses"], token["look"], token["partner"] = 0, 0, UNMATCHED
        if use == uses.NOISE:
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
def _read_word(text: Array, unit: Any, use: int, token: Any) -> None:
    """The unit is only a stem. Its length and last letter tell car from care, and closing from closed."""
    start, end, stem = i64(token["start"]), i64(token["end"]), unit >> u64(FLAG_BITS)
    token["key"], token["term"], token["weight"] = absorb(stem, (end - start) << 21 | code_at(text, end - 1)), stem, 2
    token["class"] = _CLASS_OF_USE[use] or _CLASS_OF_ROLE[role_of(unit)]
    if use == uses.BELOW or use == uses.ABOVE:
        token["key"] = token["term"] = absorb(stem, use)
    elif end - start > _STEM_LETTERS and code_at(text, start) > 0x24F:  # Other scripts have no stemmer here.
        token["term"] = hash_span(text, start, start + _STEM_LETTERS)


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
def are_one_word(text: Array, new: Any, old: Any) -> bool:
    """Returns whether two unequal tokens are forms or spellings of one word, so that the swap changes no fact."""
    if new["weight"] != 2 or old["weight"] != 2 or not (_may_be_respelt(new) and _may_be_respelt(old)):
        return False
    first, second = text[new["start"] : new["end"]], text[old["start"] : old["end"]]
    shorter, longer = min(len(first), len(second)), max(len(first), len(second))
    prefix = suffix = 0
    while prefix < shorter and (first[prefix] ^ second[prefix]) & CODE == 0:
        prefix += 1
    while prefix + suffix < shorter and (first[-1 - suffix] ^ second[-1 - suffix]) & CODE == 0:
        suffix += 1
    initial, last, other_last = code_at(first, 0), code_at(first, len(first) - 1), code_at(second, len(second) - 1)
    if new["term"] == old["term"] and initial <= 0x24F:
        is_other_word = prefix == shorter == longer - 1 and (
            last == ord("e") or other_last == ord("e")
        )  # Car and care.
        is_done = (last == ord("d")) != (other_last == ord("d"))  # Closing and closed.
        return not (is_other_word or (is_done and (last == ord("g") or other_last == ord("g") or new["class"] == TURN)))
    if _is_abbreviation(text, new, old) or _is_abbreviation(text, old, new):
        return True
    if _FIRST_JAMO <= initial <= _LAST_JAMO:
        return prefix == shorter >= 4  # A particle or an ending was added.
    if initial > 0x24F:
        return prefix >= max(4, longer - 3) or (longer >= 6 and prefix + suffix == longer - 1 and prefix > 1)
    if new["class"] != WORD or old["class"] != WORD or shorter < 5 or not prefix:
        return False
    # One letter wrong, or two that changed places. Turkish negates a verb with an m.
    has_added_m = longer > shorter and code_at(first if len(first) == longer else second, prefix) == ord("m")
    is_exchange = longer == shorter == prefix + suffix + 2 and (first[prefix] ^ second[prefix + 1]) & CODE == 0
    return (prefix + suffix == longer - 1 and not has_added_m) or is_exchange or prefix >= max(6, longer - 2)


@tight
def _may_be_respelt(token: Any) -> bool:
    return bool(token["class"] <= NAME or token["class"] == DATE or TURN <= token["class"] <= DOWN)


@tight
def _is_abbreviation(text: Array, short: Any, long: Any) -> bool:
    """Returns whether one word abbreviates another: Rd for Road, or after a figure, min for minutes."""
    start, end, at = i64(short["start"]), i64(short["end"]), i64(long["start"])
    if long["end"] - at < max(4, end - start + 2) or code_at(text, start) != code_at(text, at):
        return False
    vowels = 0
    for letter in range(start + 1, end):
        code, at = code_at(text, letter), at + 1
        vowels += int(code > ord("z") or _IS_VOWEL[code])
        while at < long["end"] and code_at(text, at) != code:
            at += 1
    is_unit = kind_at(text, start - 1) == DIGIT or kind_at(text, start - 2) == DIGIT
    return bool(at < long["end"] and (is_unit or (end - start > 1 and not vowels)))


@helper
def hash_spelling(text: Array, tokens: Array) -> Any:
    """Hashes some tokens without their spaces, accents and thousands' marks. Returns 0 for a link or a grade.

    So "front lines" equals "frontlines", "Ipê" equals "Ipe", "2 200" equals "2200" and "5,1" equals "5.1".
    """
    for token in tokens:
        is_grade = kind_at(text, i64(token["start"])) == DIGIT or code_at(text, i64(token["end"])) in (
            ord("+"),
            ord("-"),
        )
        if token["class"] == ADDRESS or (token["class"] == LABEL and is_grade):
            return u64(0)
    start, end = i64(tokens[0]["start"]), i64(tokens[len(tokens) - 1]["end"])
    state = u64(1 + int(kind_at(text, start) == DIGIT and code_at(text, start - 1) == ord("-")))
    for at in range(start, end):
        code = code_at(text, at)
        if kind_at(text, at) >= SYMBOL:
            state = state if _FIRST_ACCENT <= code <= _LAST_ACCENT else absorb(state, code)
        elif code == ord("+") or code == ord("#"):
            state = absorb(state, code)
        elif kind_at(text, at + 1) == DIGIT:
            is_mark = kind_at(text, at - 1) == DIGIT and (code == ord(",") or code == ord(".") or code == ord(" "))
            is_thousands = is_mark and kind_at(text, at + 3) == DIGIT and kind_at(text, at + 4) != DIGIT
            if not is_thousands and (code != ord(" ") or is_mark):
                state = absorb(state, ord(".") if code == ord(",") else code)
    return mix(state)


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
