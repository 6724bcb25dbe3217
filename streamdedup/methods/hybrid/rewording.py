"""Finds the tokens of a gap that only say the same in another way: another spelling, ending or word for it."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, absorb, helper, i64, mix, tight, u64
from streamdedup.methods.hybrid.alignment import Aligned
from streamdedup.methods.hybrid.glossary import (
    LONGEST_PHRASE,
    NO_MEANING,
    PAST,
    PER_CENT,
    SAYS_NOTHING,
    extended,
    meaning_of,
)
from streamdedup.methods.hybrid.terms import OLD_SHIFT, REPEATED, places_of
from streamdedup.methods.hybrid.tokens import (
    ADDRESS,
    DATE,
    DOWN,
    LABEL,
    LIGHT,
    NAME,
    RESPELT,
    TURN,
    WORD,
    ends_identifier,
)
from streamdedup.text.characters import CAPITAL, CODE, DIGIT, LETTER, SYMBOL, code_at, kind_at
from streamdedup.text.tags import has_telling_case

Span = tuple[int, int]  # Of tokens: the first, and the one after the last.

_CONTEXT = 3  # Shared tokens on each side of a gap that may be part of a synonym, as 签 is of 签订 and 签署.
_FIRST_JAMO, _LAST_JAMO = 0x1100, 0x11FF  # Folding takes each Korean syllable apart into these letters.
_FIRST_ACCENT, _LAST_ACCENT = 0x300, 0x36F
_IS_VOWEL = np.isin(np.arange(128), list(b"aeiouy"))


@helper
def mark_rewording(text: Array, glossary: Array, terms: Array, parts: Aligned, gap: Span, old_gap: Span) -> None:
    """Gives the class `RESPELT` to what the two sides of a short gap say alike, and `LIGHT` to what says nothing."""
    new, old = parts.new[gap[0] : gap[1]], parts.old[old_gap[0] : old_gap[1]]
    if len(new) and len(old):
        _mark_respellings(text, terms, new, old)
    for side in range(2):
        tokens, (first, last) = parts[side], old_gap if side else gap
        end = max(first - _CONTEXT, 0) if first < last else last
        while end < last:
            start = end
            end, phrase, meaning = _longest_phrase(glossary, tokens, start)
            if meaning == SAYS_NOTHING and first <= start and end <= last:
                if not ends_identifier(text, i64(tokens[start]["start"])):
                    _set_class(tokens[start:end], LIGHT)
            elif meaning == PER_CENT and _is_beside_percent_sign(text, tokens, start, end, parts[1 - side]):
                _set_class(tokens[start:end], RESPELT)
            elif meaning > SAYS_NOTHING and end > first and not side:
                _mark_synonym(glossary, tokens[start:end], phrase, parts.old, old_gap)
    is_same_verb = new[0]["class"] == old[1]["class"] == RESPELT if len(new) and len(old) > 1 else False
    if (is_same_verb or (not len(new) and len(old) == 1)) and _is_to(text, old[0]):
        old[0]["class"] = TURN  # "To open" is not yet "opens", or "open".
    if len(new) == len(old) == 1 and new[0]["class"] == old[0]["class"] == LIGHT:
        new_meaning, old_meaning = _longest_phrase(glossary, new, 0)[2], _longest_phrase(glossary, old, 0)[2]
        if (new_meaning == PAST) != (old_meaning == PAST):
            new[0]["class"] = old[0]["class"] = TURN  # What "was closed" may be open again.


@tight
def _is_beside_percent_sign(text: Array, tokens: Array, start: int, end: int, others: Array) -> bool:
    """Returns whether the other text has a % after the figure that stands before or after these tokens."""
    is_found = False
    for at in (start - 1, end):
        partner = i64(tokens[at]["partner"]) if 0 <= at < len(tokens) else -1
        is_found |= partner >= 0 and code_at(text, i64(others[partner]["end"])) == ord("%")
    return is_found


@tight
def _mark_synonym(glossary: Array, new: Array, new_phrase: Any, old: Array, old_gap: Span) -> None:
    """Marks the phrase `new` and another with its meaning, if the old text has one in or beside its gap."""
    end = max(old_gap[0] - _CONTEXT, 0)
    while end <= old_gap[1] and end < len(old):
        start = end
        end, phrase, meaning = _longest_phrase(glossary, old, start)
        if end >= old_gap[0] and phrase != new_phrase and meaning == meaning_of(glossary, new_phrase):
            _set_class(new, RESPELT)
            _set_class(old[start:end], RESPELT)
            return


@helper
def _longest_phrase(glossary: Array, tokens: Array, start: int) -> tuple[int, Any, int]:
    """Returns the end, the hash and the meaning of the longest known phrase from `start`, or else of one token.

    Taking the longest keeps the 元 of 美元 from being read as yuan.
    """
    found, phrase = (start + 1, u64(0), NO_MEANING), u64(0)
    for at in range(start, min(start + LONGEST_PHRASE, len(tokens))):
        phrase = extended(phrase, tokens[at])
        meaning = meaning_of(glossary, phrase)
        if meaning != NO_MEANING:
            found = at + 1, phrase, meaning
    return found


@helper
def _set_class(tokens: Array, kind: int) -> None:
    """Leaves alone the tokens that are shared, and those that already state nothing."""
    for token in tokens:
        if token["partner"] < 0 and token["class"] <= LIGHT:
            token["class"] = kind


@tight
def _is_to(text: Array, token: Any) -> bool:
    start = i64(token["start"])
    return bool(token["end"] == start + 2 and code_at(text, start) == ord("t") and code_at(text, start + 1) == ord("o"))


@tight
def _mark_respellings(text: Array, terms: Array, new: Array, old: Array) -> None:
    spelling = _hash_spelling(text, new)
    are_all_one = spelling != 0 and spelling == _hash_spelling(text, old)
    are_all_one = are_all_one or _is_acronym(text, new, old) or _is_acronym(text, old, new)
    for at in range(len(new)):
        if new[at]["weight"] != 2 and not are_all_one:
            continue
        is_repeated = places_of(terms, new, at) & REPEATED != 0
        for old_at in range(len(old)):
            token, other = new[at], old[old_at]
            # Nobody makes one slip twice, so two spellings that each recur are two things.
            may_be_slip = not (is_repeated and places_of(terms, old, old_at) & REPEATED << OLD_SHIFT)
            if are_all_one or _are_one_word(text, token, other, may_be_slip):
                token["class"] = other["class"] = RESPELT


@helper
def _is_acronym(text: Array, short: Array, long: Array) -> bool:
    """Returns whether one token in capitals is made of the initials of some words, with or without the light ones."""
    at, end = i64(short[0]["start"]), i64(short[0]["end"])
    if len(short) > 1 or end - at < 2 or not text[u64(end - 1)] & CAPITAL:
        return False
    for word in long:
        if at < end and code_at(text, at) == code_at(text, i64(word["start"])):
            at += 1
        elif word["class"] != LIGHT:
            return False
    return at == end


@tight
def _are_one_word(text: Array, new: Any, old: Any, may_be_slip: bool) -> bool:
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
        adds_e = last == ord("e") or other_last == ord("e")
        is_other_word = prefix == shorter == longer - 1 and adds_e  # Car and care.
        is_done = (last == ord("d")) != (other_last == ord("d"))  # Closing and closed.
        return not (is_other_word or (is_done and (last == ord("g") or other_last == ord("g") or new["class"] == TURN)))
    if _is_abbreviation(text, new, old) or _is_abbreviation(text, old, new):
        return True
    if _FIRST_JAMO <= initial <= _LAST_JAMO:
        return prefix == shorter >= 4  # A particle or an ending was added.
    if initial > 0x24F:
        if _is_past_in_russian(first) != _is_past_in_russian(second):
            return False
        return prefix >= max(4, longer - 3) or (longer >= 6 and prefix + suffix == longer - 1 and prefix > 1)
    if new["class"] != WORD or old["class"] != WORD or shorter < 5 or not prefix:
        return False
    if prefix >= max(6, longer - 2) and may_be_slip:
        return True
    # A letter more, or two that changed places. That may be another name, and Turkish negates a verb with an m.
    may_be_slip = may_be_slip and not (first[0] & second[0] & CAPITAL and not first[1] & CAPITAL)
    letter, other = code_at(first, prefix), code_at(second, prefix)
    if longer > shorter:
        added = letter if len(first) == longer else other
        return (
            may_be_slip and prefix + suffix == longer - 1 and (added != ord("m") or code_at(first, prefix - 1) == added)
        )
    if prefix + suffix == longer - 1:  # Another letter makes another word, as in nitrate and nitrite.
        return may_be_slip and _sound_of(letter) == _sound_of(other)
    return may_be_slip and prefix + suffix == longer - 2 and letter == code_at(second, prefix + 1)


@tight
def _sound_of(letter: int) -> int:
    """Returns one letter for all of those that spellings of one word vary between, as in realise and realize."""
    return ord("c") if letter in (ord("k"), ord("s"), ord("z")) else ord("i") if letter == ord("y") else letter


@tight
def _is_past_in_russian(word: Array) -> bool:
    """A verb's past ends in -л, -ла, -ло or -ли, after a vowel."""
    end = len(word) - int(code_at(word, len(word) - 1) in (ord("а"), ord("о"), ord("и")))
    return bool(
        code_at(word, end - 1) == ord("л") and code_at(word, end - 2) in (ord("а"), ord("и"), ord("ы"), ord("я"))
    )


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


@tight
def _is_re(text: Array, at: int) -> bool:
    """English keeps the hyphen of re- where the word would be another without it, as in re-cover and re-sign."""
    return bool(code_at(text, at) == ord("r") and code_at(text, at + 1) == ord("e"))


@tight
def _is_accent(text: Array, at: int) -> bool:
    """An e after a, o or u counts as one, since that is how an umlaut is typed without it."""
    code, before = code_at(text, at), code_at(text, at - 1)
    is_umlaut = code == ord("e") and before in (ord("a"), ord("o"), ord("u")) and kind_at(text, at + 1) == LETTER
    return bool(is_umlaut or _FIRST_ACCENT <= code <= _LAST_ACCENT)


@helper
def _hash_spelling(text: Array, tokens: Array) -> Any:
    """Hashes some tokens without their spaces, accents and thousands' marks. Returns 0 for a link, a grade or Mb.

    So "front lines" equals "frontlines", "Größe" equals "Groesse", "2 200" equals "2200" and "5,1" equals "5.1".
    """
    for token in tokens:
        following = code_at(text, i64(token["end"]))
        is_grade = kind_at(text, i64(token["start"])) == DIGIT or following == ord("+") or following == ord("-")
        is_label = token["class"] == LABEL and (is_grade or has_telling_case(text, i64(token["start"])))
        if token["class"] == ADDRESS or is_label:
            return u64(0)
    start, end = i64(tokens[0]["start"]), i64(tokens[len(tokens) - 1]["end"])
    state = u64(1 + int(kind_at(text, start) == DIGIT and code_at(text, start - 1) == ord("-")))
    for at in range(start, end):
        code = code_at(text, at)
        if code == ord("ß"):
            state = absorb(absorb(state, ord("s")), ord("s"))
        elif code == ord("ı"):
            state = absorb(state, ord("i"))
        elif kind_at(text, at) >= SYMBOL:
            state = state if _is_accent(text, at) else absorb(state, code)
        elif code == ord("+") or code == ord("#") or (code == ord("-") and at == start + 2 and _is_re(text, start)):
            state = absorb(state, code)
        elif kind_at(text, at + 1) == DIGIT:
            is_mark = kind_at(text, at - 1) == DIGIT and (code == ord(",") or code == ord(".") or code == ord(" "))
            is_thousands = is_mark and kind_at(text, at + 3) == DIGIT and kind_at(text, at + 4) != DIGIT
            if not is_thousands and (code != ord(" ") or is_mark):
                state = absorb(state, ord(".") if code == ord(",") else code)
    return mix(state)
