"""Tells which passages are the publisher's and not the story's: by the feed's history, or else by their look."""

import functools
import itertools
from pathlib import Path
from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.history import BOILERPLATE_SIGHTINGS, History, count_witnesses, is_rotating
from streamdedup.methods.hybrid.tokens import (
    ADDRESS,
    BOILERPLATE,
    CORRECTION,
    CREDIT,
    LIGHT,
    SIGN,
    TAIL,
    TURN,
    UNMATCHED,
    is_timestamp,
    tokenize,
)
from streamdedup.text.characters import PAUSE, STOP, code_at, kind_at
from streamdedup.text.marking import NEW_PASSAGE, is_full_stop, mark_texts

OTHER_OUTLET, UNKNOWN_OUTLET, SAME_OUTLET = -1, 0, 1
SHARED, FRAGMENT, SENTENCE, FURNITURE, _TIMESTAMP = range(5)  # What a token's passage looks like, if largely unshared.

# Recurring text is boilerplate only around so much shared text of its own, by weight. One outlet's messages all have
# its footer, so recurring text that comes and goes among them is more often a stock phrase that states the news.
_ARTICLE, _POST, _HEADLINE = 100, 28, 12
_LONGEST_STATUS = 15  # Tokens.
_ROTATING = BOILERPLATE_SIGHTINGS + 1  # As a token's `witnesses`.
# By weight. A story's own paragraph can have such a word as "photo", so only so much is taken on its look.
_LONGEST_FURNITURE, _MOST_FURNITURE = 70, 160
_LONGEST_CREDIT = 6  # Tokens.
CUE_PLACES = 1 << 16


@functools.cache
def furniture_cues() -> Array:
    """Returns a hash table of the entries of furniture.txt. Of two that meet in one place, the earlier is kept."""
    lines = Path(__file__).with_name("furniture.txt").read_text(encoding="utf-8").splitlines()
    entries = [entry.strip() for entry in "".join(line for line in lines if line[:1] != "#").split(",")]
    # The words around it keep an entry that is also a filler from being dropped as noise.
    tokens = tokenize(mark_texts([f"x{each}x" if "ぁ" <= each < "가" else f"x {each} x" for each in entries[::-1]]))
    cues = np.zeros(CUE_PLACES, np.uint32)
    cues[0] = 1  # Left empty, this place would match the term 0, which ends every passage of an unspaced script.
    for start, end in itertools.pairwise(tokens.starts.tolist()):
        entry = tokens.values[start + 1 : end - 1]
        terms = entry["term"][: len(entry) - int(entry["weight"][0] == 1)].tolist()
        cue = (terms[0] + 31 * sum(terms[1:2])) % (1 << 32)
        cues[cue % CUE_PLACES] = cue
    return cues


@helper
def look_up_passages(
    text: Array, tokens: Array, history: History, view: Any, cues: Array, is_version: bool, is_new: bool
) -> int:
    """Gives the tokens of each largely unshared passage their `witnesses` and their `look`.

    Returns, of the new document, the weight of the shared tokens that are no boilerplate.
    """
    own_shared = furniture = end = 0
    while end < len(tokens):
        start, end = end, passage_end(tokens, end)
        unshared = weight = shared_weight = 0
        for at in range(start, end):
            token = tokens[u64(at)]
            is_shared, content = token["partner"] != UNMATCHED, i64(token["weight"]) * int(token["class"] < LIGHT)
            unshared, weight = unshared + int(not is_shared), weight + content
            shared_weight += content * int(is_shared)
        if not (is_new or unshared):
            continue
        witnesses = count_witnesses(history, view, u64(tokens[start]["passage"]))
        own_shared += shared_weight if is_new and witnesses < BOILERPLATE_SIGHTINGS else 0
        slot = u64(tokens[start]["slot"])
        goes_on = start > 0 and tokens[start - 1]["witnesses"] == _ROTATING and _is_on_one_line(text, tokens, start)
        if is_version and unshared and (goes_on or (slot and is_rotating(history, view, slot))):
            witnesses = _ROTATING
        elif unshared * 3 < end - start:
            continue

        after = i64(tokens[end - 1]["end"])
        is_quoted = kind_at(text, after) == PAUSE and _is_stop(text, after + 1)
        look = SENTENCE if is_quoted or _is_stop(text, after) else FRAGMENT
        follows_furniture = start > 0 and tokens[start - 1]["look"] == FURNITURE and unshared * 3 > 2 * (end - start)
        has_room = weight <= _LONGEST_FURNITURE and furniture + weight <= _MOST_FURNITURE
        if has_room and (follows_furniture or _has_cue(tokens[start:end], cues)):
            look, furniture = FURNITURE, furniture + weight
        for at in range(start, end):
            tokens[at]["witnesses"], tokens[at]["look"] = witnesses, look
    return own_shared


@helper
def is_credit(tokens: Array, cues: Array) -> bool:
    """Returns whether a few unshared tokens at an end of a text are furniture, though their passage is shared."""
    has_outlet = False
    for token in tokens[:_LONGEST_CREDIT]:
        has_outlet = has_outlet or token["is_outlet"] != 0
    return (has_outlet and len(tokens) <= _LONGEST_CREDIT) or (
        len(tokens) <= 2 * _LONGEST_CREDIT and _has_cue(tokens, cues)
    )


@helper
def excuse(text: Array, tokens: Array, pair: Any, minute: int, in_title: bool) -> None:
    """Gives the class `BOILERPLATE` to a message's timestamp, and to recurring passages that cannot be the news."""
    end = 0
    for at in range(len(tokens)):
        token = tokens[u64(at)]
        if at >= end and token["witnesses"] >= BOILERPLATE_SIGHTINGS:
            end = passage_end(tokens, at)
            _excuse_passage(tokens[at:end], pair, in_title)
    for at in range(len(tokens) if minute >= 0 and pair["new"]["shared"] >= _POST else 0):
        if tokens[u64(at)]["partner"] == UNMATCHED and is_timestamp(text, tokens, at, minute):
            tokens[at]["look"] = _TIMESTAMP
    for at in range(len(tokens) if minute >= 0 else 0):
        if tokens[u64(at)]["look"] == _TIMESTAMP:
            tokens[at]["class"] = BOILERPLATE


@tight
def _excuse_passage(tokens: Array, pair: Any, in_title: bool) -> None:
    is_rotating, is_suffix = tokens[0]["witnesses"] == _ROTATING, TAIL <= tokens[len(tokens) - 1]["class"] <= CREDIT
    least = _HEADLINE if pair["outlets"] == OTHER_OUTLET or is_suffix else _POST
    if pair["outlets"] == SAME_OUTLET or pair["is_version"]:
        least = _ARTICLE
    if is_rotating or pair["own_shared"] >= least:
        is_short = len(tokens) <= _LONGEST_STATUS and (in_title or pair["own_shared"] < _ARTICLE)
        for token in tokens:
            kind = i64(token["class"])
            if not (kind in (ADDRESS, CORRECTION) or (is_short and not is_rotating and kind in (TURN, SIGN))):
                token["class"] = BOILERPLATE


@tight
def passage_end(tokens: Array, start: int) -> int:
    end = start + 1
    while end < len(tokens) and tokens[u64(end)]["break"] != NEW_PASSAGE:
        end += 1
    return end


@tight
def _is_stop(text: Array, at: int) -> bool:
    return is_full_stop(text, at) or (kind_at(text, at) == STOP and code_at(text, at) != ord("\n"))


@tight
def _is_on_one_line(text: Array, tokens: Array, at: int) -> bool:
    """Returns whether no line break parts a token from the one before."""
    is_parted = False
    for place in range(tokens[at - 1]["end"], tokens[at]["start"]):
        is_parted |= code_at(text, place) == ord("\n")
    return not is_parted


@helper
def _has_cue(tokens: Array, cues: Array) -> bool:
    """Returns whether some tokens have a link, or a word by which a publisher speaks of itself."""
    for at in range(len(tokens)):
        one = u64(tokens[at]["term"])
        two = (one + u64(31) * u64(tokens[min(at + 1, len(tokens) - 1)]["term"])) & u64(0xFFFFFFFF)
        if cues[one % u64(CUE_PLACES)] == one or cues[two % u64(CUE_PLACES)] == two or tokens[at]["class"] == ADDRESS:
            return True
    return False
