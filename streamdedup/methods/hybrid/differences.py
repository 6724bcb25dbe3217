"""Lists every place where two aligned texts differ, with what each side says there."""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.alignment import Aligned, count_moves, counterpart, gap_end
from streamdedup.methods.hybrid.boilerplate import FURNITURE, SENTENCE, excuse, is_credit, passage_end
from streamdedup.methods.hybrid.history import UNSEEN, History, rarity
from streamdedup.methods.hybrid.rewording import Span, mark_rewording
from streamdedup.methods.hybrid.terms import ANYWHERE, IN_BODY, OLD_SHIFT, REPEATED, places_of
from streamdedup.methods.hybrid.tokens import BOILERPLATE, CLASSES, CLOCK, LIGHT, RESPELT, TAIL
from streamdedup.text.characters import code_at, is_capital_at
from streamdedup.text.marking import NEW_PASSAGE

# What one document says at a difference. All but the first line are of its tokens that state something.
SIDE = np.dtype(
    [
        *[(name, "<i4") for name in ("start", "end", "passage_start", "passage_end")],  # In the folded texts.
        ("counts", "<i4", CLASSES),
        ("novel_counts", "<i4", CLASSES),
        ("weight", "<i4"),
        ("novel", "<i4"),  # The weight of the tokens that are nowhere in the other document.
        ("rare", "<i4"),  # The same, each times its rarity in this feed.
        ("rarest", "<i4"),
        ("furniture", "<i4"),  # The novel weight in passages that look like a publisher's own lines.
        ("doubtful", "<i4"),  # The novel weight in other passages that are not far from looking so.
        ("repeated", "<i4"),  # The novel weight that its own document has more than once.
        (
            "sentences",
            "<i4",
        ),  # The novel weight in other passages that are a third or more new, and end in a full stop.
        ("on_topic", "<i4"),  # The weight in those passages that is not novel, and so ties them to the story.
        ("aside", "<i4"),  # The weight in brackets.
        ("short_forms", "<i4"),  # For a title, the weight in brackets that only abbreviates a name, as a ticker does.
        ("subject", "<i4"),  # For a title, the novel weight that its own body has too. Suffixes and boilerplate count.
        ("joined", "<i4"),  # Tokens that are written as one word with a shared one, as the "ex" of "ex-mayor" is.
        ("excused", "<i4"),  # The weight of boilerplate.
    ]
)
# `before` and `after` count all the shared tokens on each side of it, and `left` and `right` those that touch it, up to
# `_CONTEXT`. It `is_whole` if it is made of whole passages, and `is_field` if it follows a shared label and a colon.
DIFFERENCE = np.dtype(
    [
        *[(name, "<i4") for name in ("pair", "in_title", "is_whole", "is_field", "before", "after", "left", "right")],
        ("new", SIDE),
        ("old", SIDE),
    ]
)
MOST_DIFFERENCES = 200  # For a pair. The last one takes in all that are left.
_CONTEXT = 8
_SHORT = 6  # Tokens. A longer difference is cut where passages end.
_MOST_RARITIES, _USUAL_RARITY = 4, UNSEEN * 2 // 3  # Only a difference's first novel words are looked up.
_LONGEST_QUOTED = 200  # Tokens on each side of a difference that count as its passage, in a text with no full stops.
_LISTED = -2  # The partner of an old token that is part of a difference already.


class Listing(NamedTuple):
    """What listing one pair's differences needs."""

    text: Array
    history: History
    viewpoint: Any
    pair: Any
    glossary: Array
    terms: Array
    differences: Array


class _Place(NamedTuple):
    in_title: bool
    before: int
    after: int
    left: int
    right: int


@helper
def list_differences(work: Listing, parts: Aligned, in_title: bool, raw_rows: Array) -> None:
    new, old = parts
    moves, exchanges, first, total = count_moves(parts)
    if exchanges and not work.pair["exchanges"]:
        work.pair["exchange"][0] = new[max(first - 2, 0)]["start"]
        work.pair["exchange"][1] = new[min(first + 2, len(new) - 1)]["end"]
    work.pair["moves"] += moves
    work.pair["exchanges"] += exchanges
    excuse(work.text, new, work.pair, i64(work.pair["new_minute"]), in_title)
    excuse(work.text, old, work.pair, i64(work.pair["old_minute"]), in_title)

    # First each gap of the new text, with what stood there in the old. Then the gaps that only the old text has.
    for side in range(2):
        tokens, before, end = parts[side], 0, 0
        while end < len(tokens):
            start, end = end, gap_end(tokens, end)
            if start < end:
                old_start, old_end = (start, end) if side else counterpart(parts, start, end)
                place = _Place(in_title, before, total - before, _run(tokens, start - 1, -1), _run(tokens, end, 1))
                _add_gap(work, parts, place, (0, 0) if side else (start, end), (old_start, old_end), raw_rows)
                for at in range(old_start, old_end):
                    old[at]["partner"] = _LISTED
            before += int(end < len(tokens) and tokens[u64(end)]["partner"] >= 0)
            end += 1


@tight
def _run(tokens: Array, at: int, step: int) -> int:
    """Counts the shared tokens from `at` on, in one direction, up to `_CONTEXT`."""
    length = 0
    while length < _CONTEXT and 0 <= at < len(tokens) and tokens[at]["partner"] >= 0:
        length, at = length + 1, at + step
    return length


@tight
def _add_gap(work: Listing, parts: Aligned, place: _Place, gap: Span, old_gap: Span, raw_rows: Array) -> None:
    """Adds a gap as up to three differences: the end of a shared passage, whole passages, and the start of the next."""
    cuts, old_cuts = _cuts(parts.new, gap[0], gap[1]), _cuts(parts.old, old_gap[0], old_gap[1])
    is_whole = (cuts[1], cuts[2]) == gap and (old_cuts[1], old_cuts[2]) == old_gap
    if max(gap[1] - gap[0], old_gap[1] - old_gap[0]) <= _SHORT and not is_whole:
        cuts, old_cuts = (gap[0], gap[1], gap[1], gap[1]), (old_gap[0], old_gap[1], old_gap[1], old_gap[1])
    for piece in range(3):
        spans = (cuts[piece], cuts[piece + 1]), (old_cuts[piece], old_cuts[piece + 1])
        new, old = parts.new[spans[0][0] : spans[0][1]], parts.old[spans[1][0] : spans[1][1]]
        if not len(new) and not len(old):
            continue
        if max(len(new), len(old)) <= 2 * _SHORT:
            mark_rewording(work.text, work.glossary, work.terms, parts, spans[0], spans[1])
        if work.pair["differences"] < MOST_DIFFERENCES:
            for word in range(raw_rows.shape[1]):
                raw_rows[work.pair["differences"], word] = 0
            work.pair["differences"] += 1
        difference = work.differences[work.pair["differences"] - 1]
        difference["in_title"], difference["is_whole"] = place.in_title, piece == 1
        difference["before"], difference["after"] = place.before, place.after
        difference["left"] = place.left if spans[0][0] == gap[0] and spans[1][0] == old_gap[0] else 0
        difference["right"] = place.right if spans[0][1] == gap[1] and spans[1][1] == old_gap[1] else 0
        difference["is_field"] = len(new) and difference["left"] and _follows_colon(work.text, parts.new, spans[0][0])
        for side in range(2):
            if spans[side][0] < spans[side][1]:
                said = difference["old"] if side else difference["new"]
                _describe(work, parts[side], spans[side], side * OLD_SHIFT, place.in_title, said)


@tight
def _follows_colon(text: Array, tokens: Array, at: int) -> bool:
    return bool(code_at(text, i64(tokens[at - 1]["end"])) == ord(":") and tokens[at - 1]["class"] != CLOCK)


@helper
def _cuts(tokens: Array, start: int, end: int) -> tuple[int, int, int, int]:
    """Returns a gap's start, the first and the last place in it where a passage begins, and its end."""
    first, last = start, end
    while first < end and tokens[first]["break"] != NEW_PASSAGE:
        first += 1
    while first < last < len(tokens) and tokens[last]["break"] != NEW_PASSAGE:
        last -= 1
    return start, first, last, end


@tight
def _describe(work: Listing, tokens: Array, span: Span, shift: int, in_title: bool, side: Any) -> None:
    """Adds some tokens to one side of a difference. `shift` is 0 for the new document."""
    start, end = span
    if not side["end"]:
        first = start
        while first > max(start - _LONGEST_QUOTED, 0) and tokens[first]["break"] != NEW_PASSAGE:
            first -= 1
        side["start"], side["passage_start"] = tokens[start]["start"], tokens[first]["start"]
    last = min(end + _LONGEST_QUOTED, len(tokens))
    side["end"], side["passage_end"] = tokens[end - 1]["end"], tokens[passage_end(tokens[:last], end - 1) - 1]["end"]
    is_at_edge = (start == 0 or end == len(tokens)) and passage_end(tokens[:end], start) == end
    is_edge_credit = is_at_edge and is_credit(tokens[start:end], work.glossary)
    # The old text's rarities are used only for short swaps, so a long span's are not looked up.
    looked_up = _MOST_RARITIES if shift and end - start > 2 * _SHORT else 0
    for at in range(start, end):
        token, places = tokens[u64(at)], places_of(work.terms, tokens, at)
        kind, weight, is_novel = token["class"], i64(token["weight"]), not (places >> (OLD_SHIFT - shift)) & ANYWHERE
        side["counts"][kind] += 1
        side["novel_counts"][kind] += is_novel
        side["excused"] += weight * (kind == BOILERPLATE)
        if in_title and is_novel and (kind < LIGHT or i64(kind) in (TAIL, BOILERPLATE)):
            side["subject"] += weight * ((places >> shift) & IN_BODY != 0)
        if kind >= LIGHT:
            continue
        side["weight"] += weight
        side["aside"] += weight * token["is_aside"]
        if in_title and token["is_aside"] and end - start == 1:
            side["short_forms"] += weight * _is_short_form(work.text, tokens, at)
        if end - start <= _SHORT:
            side["joined"] += _is_joined(work.text, tokens, at, at - 1) or _is_joined(work.text, tokens, at, at + 1)
        if not is_novel:
            side["on_topic"] += weight * (token["look"] == SENTENCE)
            continue
        rare = _USUAL_RARITY
        if looked_up < _MOST_RARITIES:
            rare, looked_up = rarity(work.history, work.viewpoint, u64(token["word"])), looked_up + 1
            side["rarest"] = max(side["rarest"], rare)
        is_furniture = is_edge_credit or token["look"] == FURNITURE
        side["novel"] += weight
        side["rare"] += weight * rare
        side["furniture"] += weight * is_furniture
        side["doubtful"] += weight * (token["is_doubtful"] and not is_furniture)
        side["repeated"] += weight * ((places >> shift) & REPEATED != 0)
        side["sentences"] += weight * (token["look"] == SENTENCE and not (is_furniture or token["witnesses"]))


@helper
def _is_joined(text: Array, tokens: Array, at: int, beside: int) -> bool:
    """Returns whether a token makes one name with its neighbour, as in arm64, and the other text has only that part."""
    if not 0 <= beside < len(tokens) or (tokens[beside]["partner"] < 0 and tokens[beside]["class"] != RESPELT):
        return False
    end, start = i64(tokens[min(at, beside)]["end"]), i64(tokens[max(at, beside)]["start"])
    mark = code_at(text, end)
    is_bond = mark == ord("-") or mark == ord("_") or (mark == ord(".") and not is_capital_at(text, start))
    are_words = tokens[at]["weight"] == tokens[beside]["weight"] == 2
    return bool(are_words and (start == end or (start == end + 1 and is_bond)))


@helper
def _is_short_form(text: Array, tokens: Array, at: int) -> bool:
    """Returns whether a word is in capitals, and begins as one of the few capitalised words before it does."""
    start, end = i64(tokens[at]["start"]), i64(tokens[at]["end"])
    for place in range(start, end):
        if not is_capital_at(text, place):
            return False
    for before in range(max(at - _SHORT, 0), at):
        initial = i64(tokens[before]["start"])
        if is_capital_at(text, initial) and code_at(text, initial) == code_at(text, start):
            return True
    return False
