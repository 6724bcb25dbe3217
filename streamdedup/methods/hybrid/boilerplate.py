"""Tells which passages are the publisher's and not the story's: by the feed's history, or else by their look."""

from typing import Any

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.glossary import STEPS_A_LOG_ODDS, furniture_odds
from streamdedup.methods.hybrid.history import BOILERPLATE_SIGHTINGS, History, count_witnesses, is_rotating
from streamdedup.methods.hybrid.tokens import (
    ADDRESS,
    BOILERPLATE,
    CORRECTION,
    CREDIT,
    LIGHT,
    NUMBER,
    SIGN,
    TAIL,
    TURN,
    UNMATCHED,
    is_plain_word,
    is_timestamp,
)
from streamdedup.text.characters import PAUSE, STOP, code_at, kind_at
from streamdedup.text.marking import NEW_PASSAGE, is_full_stop

OTHER_OUTLET, UNKNOWN_OUTLET, SAME_OUTLET = -1, 0, 1
SHARED, FRAGMENT, SENTENCE, FURNITURE, _TIMESTAMP = range(5)  # How a token's passage looks, if a third is unshared.

# A recurring passage is ignored only if the pair shares so much other text, by weight. Within one outlet that is more,
# since all its messages have its footer, and a passage that comes and goes there is more often the news.
_ARTICLE, _POST, _HEADLINE = 100, 28, 12
_LONGEST_STATUS = 15  # Tokens.
_ROTATING = BOILERPLATE_SIGHTINGS + 1  # As a token's `witnesses`.
_LONGEST_FURNITURE, _MOST_FURNITURE = 120, 400  # By weight. Only so much is taken for furniture on its look.
# The least odds of furniture: for a passage that is set apart or stands at an end, and for one amid the story's own.
_LIKELY, _ALMOST_SURE = STEPS_A_LOG_ODDS, 3 * STEPS_A_LOG_ODDS
_LEAST_DOUBTFUL = -3 * STEPS_A_LOG_ODDS // 2
_LONGEST_CREDIT = 6  # Tokens.


@helper
def look_up_passages(
    text: Array, tokens: Array, history: History, view: Any, glossary: Array, is_version: bool, is_new: bool
) -> int:
    """Gives the tokens their `witnesses` and their `look`, in each passage of which a third or more is unshared.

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
        said = tokens[start + _dateline_size(tokens[start:end]) : end]  # A dateline must not hide the news after it.
        odds = furniture_odds(glossary, said) if weight <= _LONGEST_FURNITURE else 3 * _LEAST_DOUBTFUL
        least = _ALMOST_SURE if _is_amid_story(text, tokens, start, end) else _LIKELY
        has_room = weight <= _LONGEST_FURNITURE and furniture + weight <= _MOST_FURNITURE
        if has_room and (odds >= least or (follows_furniture and look == FRAGMENT and odds >= 2 * _LEAST_DOUBTFUL)):
            look, furniture = FURNITURE, furniture + weight
        for token in tokens[start:end]:
            token["witnesses"], token["look"], token["is_doubtful"] = witnesses, look, odds >= _LEAST_DOUBTFUL
    if furniture:
        _spread_furniture(text, tokens, _MOST_FURNITURE - furniture)
    return own_shared


@tight
def _dateline_size(tokens: Array) -> int:
    """Counts the tokens of a dateline and byline that open a passage, if more that is unshared follows them."""
    size = 0
    while size < len(tokens) and (tokens[size]["class"] == CREDIT or (size and tokens[size]["is_aside"])):
        size += 1
    return size if size < len(tokens) and tokens[size]["partner"] == UNMATCHED else 0


@helper
def _spread_furniture(text: Array, tokens: Array, room: int) -> None:
    """Takes doubtful passages for furniture too, up to this weight, where they share a line with some."""
    for step in (1, -1):
        for nth in range(1, len(tokens)):
            at = nth if step > 0 else len(tokens) - 1 - nth
            is_beside = tokens[at]["look"] != FURNITURE and tokens[at - step]["look"] == FURNITURE
            if (
                is_beside
                and room > 0
                and tokens[at]["is_doubtful"]
                and _is_on_one_line(text, tokens, max(at, at - step))
            ):
                tokens[at]["look"], room = FURNITURE, room - i64(tokens[at]["weight"])


@helper
def is_credit(tokens: Array, glossary: Array) -> bool:
    """Returns whether a few unshared tokens at an end of a text are furniture, though their passage is shared."""
    has_outlet = False
    for token in tokens[:_LONGEST_CREDIT]:
        has_outlet = has_outlet or token["is_outlet"] != 0
    if has_outlet and len(tokens) <= _LONGEST_CREDIT:
        return True
    return len(tokens) <= 2 * _LONGEST_CREDIT and furniture_odds(glossary, tokens) >= _ALMOST_SURE


@helper
def excuse(text: Array, tokens: Array, pair: Any, minute: int, in_title: bool) -> None:
    """Gives the class `BOILERPLATE` to a message's timestamp, and to recurring passages that cannot be the news."""
    end = 0
    for at in range(len(tokens)):
        token = tokens[u64(at)]
        if at >= end and token["witnesses"] >= BOILERPLATE_SIGHTINGS:
            end = passage_end(tokens, at)
            # Many titles of one source may end in "- spare parts", and that still tells them from their siblings.
            is_qualifier = in_title and at > 0 and pair["outlets"] != OTHER_OUTLET and is_plain_word(text, token)
            if not is_qualifier or token["witnesses"] == _ROTATING:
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
        is_field = tokens[0]["partner"] != UNMATCHED and len(tokens) <= _LONGEST_CREDIT  # A form's values recur too.
        for token in tokens:
            kind = i64(token["class"])
            is_state = (is_short and kind in (TURN, SIGN)) or (is_field and kind == NUMBER)
            if not (kind in (ADDRESS, CORRECTION) or (is_state and not is_rotating)):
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
def _is_amid_story(text: Array, tokens: Array, start: int, end: int) -> bool:
    """Returns whether a passage goes on a line of shared text, and has more after it."""
    is_between = start > 0 and end < len(tokens) and min(tokens[start - 1]["partner"], tokens[end]["partner"]) >= 0
    return is_between and _is_on_one_line(text, tokens, start)


@helper
def _is_on_one_line(text: Array, tokens: Array, at: int) -> bool:
    """Returns whether no line break parts a token from the one before."""
    is_parted = False
    for place in range(tokens[at - 1]["end"], tokens[at]["start"]):
        is_parted |= code_at(text, place) == ord("\n")
    return not is_parted
