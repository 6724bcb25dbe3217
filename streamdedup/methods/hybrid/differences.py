"""Compares pairs of documents, and lists every place where the two differ, with what each side says there.

"New" is the later document and "old" the earlier. Titles are aligned with titles and bodies with bodies. A headline
or a post counts as a body.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, kernel, table_size, tight, u64
from streamdedup.methods.hybrid.alignment import Aligned, SeedTable, align, count_moves, counterpart, gap_end
from streamdedup.methods.hybrid.boilerplate import FURNITURE, SENTENCE, excuse, is_credit, look_up_passages, passage_end
from streamdedup.methods.hybrid.history import MOST_MEMBERS, SERIES, UNSEEN, Feed, History, describe_series, rarity
from streamdedup.methods.hybrid.tokens import (
    BOILERPLATE,
    CLASSES,
    HANDLE,
    LABEL,
    LIGHT,
    NUMBER,
    RESPELT,
    TOKEN,
    UNMATCHED,
    Tokens,
    are_one_word,
    hash_spelling,
)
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
        ("sentences", "<i4"),  # The novel weight in other passages that are mostly new, and end in a full stop.
        ("on_topic", "<i4"),  # The weight in those passages that is not novel, and so ties them to the story.
        ("aside", "<i4"),  # The weight in brackets.
        ("subject", "<i4"),  # For a title, the novel weight that its own body has too.
        ("excused", "<i4"),  # The weight of boilerplate.
    ]
)
# `before` and `after` count all the shared tokens on each side of it, and `left` and `right` those that touch it, up to
# `_CONTEXT`. It `is_whole` if it is made of whole passages.
DIFFERENCE = np.dtype(
    [
        *[(name, "<i4") for name in ("pair", "in_title", "is_whole", "before", "after", "left", "right")],
        ("new", SIDE),
        ("old", SIDE),
    ]
)
# Weights of one document of a pair: its body and its title, the part of each that is shared, and the parts of its title
# that its own body and its own lead have. `figures` and `handles` count tokens of its body.
_DOCUMENT = np.dtype(
    [
        (name, "<i4")
        for name in ("body", "shared", "title", "title_shared", "title_in_body", "title_in_lead", "figures", "handles")
    ]
)
# The caller fills in the first line: the two documents' rows, how their outlets compare, and whether they are versions
# of one thing. `own_shared` leaves out boilerplate. An exchange of places spans `exchange` in the folded texts.
PAIR = np.dtype(
    [
        *[(name, "<i4") for name in ("new_row", "old_row", "outlets", "is_version", "new_minute", "old_minute")],
        *[(name, "<i4") for name in ("is_close", "own_shared", "moves", "exchanges", "differences")],
        ("exchange", "<i4", 2),
        ("phrase_overlap", "<f4"),
        ("new", _DOCUMENT),
        ("old", _DOCUMENT),
        ("series", SERIES),
    ]
)

MOST_DIFFERENCES = 200  # For a pair. The last one takes in all that are left.
_CONTEXT = 8
_SHORT = 6  # Tokens. A longer difference is cut where passages end.
_LEAD = 60
_MOST_RARITIES, _USUAL_RARITY = 4, UNSEEN * 2 // 3  # Only a difference's first novel words are looked up.
_IN_TITLE, _IN_LEAD, _IN_BODY, _ANYWHERE, _OLD_SHIFT = 1, 2, 4, 7, 3
_LEAST_SHARED = 0.45  # Of the shorter document. A pair that shares less is close only if it has one title.
_SHORTEST_TITLE = 12
_LISTED = -2  # The partner of an old token that is part of a difference already.


class Comparison(NamedTuple):
    """A row of `PAIR` for each pair, and rows of `DIFFERENCE` in the order of their pairs."""

    pairs: Array
    differences: Array


class _Room(NamedTuple):
    """Room for one pair at a time. `terms` is a hash table of both documents' terms, with flags for where each is."""

    tokens: Array
    terms: Array
    members: Array
    seeds: SeedTable


class _Work(NamedTuple):
    """What listing one pair's differences needs."""

    text: Array
    history: History
    viewpoint: Any
    pair: Any
    cues: Array
    terms: Array
    differences: Array


class _Place(NamedTuple):
    in_title: bool
    before: int
    after: int
    left: int
    right: int


def compare(text: Array, tokens: Tokens, cues: Array, pairs: Array, feed: Feed) -> Comparison:
    """Completes the rows of `pairs`, for each of which `feed` has a view.

    `tokens` has a title and a body for each document, and `text` is all of those, folded.
    """
    sizes = np.diff(tokens.starts[::2])
    both = sizes[pairs["new_row"]] + sizes[pairs["old_row"]]
    most = int(both.max()) + 1
    terms, members = np.empty(4 * most + 16, np.uint64), np.empty(MOST_MEMBERS, np.int64)
    room = _Room(np.empty(most, TOKEN), terms, members, SeedTable.of(most))
    differences = np.empty((int(np.minimum(both, MOST_DIFFERENCES).sum()) + 2, DIFFERENCE.itemsize // 4), np.int32)
    listed = differences.view(DIFFERENCE)[:, 0]
    count = _compare_rows(text, tokens, cues, feed, room, pairs, listed, differences)
    return Comparison(pairs, differences[:count].copy().view(DIFFERENCE)[:, 0])


@kernel
def _compare_rows(
    text: Array, tokens: Tokens, cues: Array, feed: Feed, room: _Room, pairs: Array, differences: Array, words: Array
) -> int:
    """`words` is the same memory as `differences`, by which each is cleared before it is used."""
    count = 0
    for row in range(len(pairs)):
        # 1. Settle which parts are to be aligned. A text with no title may be the other's headline.
        pair, view = pairs[row], feed.views[row]
        new_title, new_body, used = _title_and_body(tokens, i64(pair["new_row"]), room.tokens)
        old_title, old_body, old_used = _title_and_body(tokens, i64(pair["old_row"]), room.tokens[used:])
        terms = room.terms[: table_size(used + old_used)]
        has_one_title = (len(new_title) == 0) != (len(old_title) == 0)
        if has_one_title:
            _note_terms(terms, Aligned(new_title, old_title), Aligned(new_body, old_body), pair)
            if len(old_title) and _is_title_of_other(terms, new_body, _OLD_SHIFT):
                old_title, old_body = old_title[:0], old_title
            elif len(new_title) and _is_title_of_other(terms, old_body, 0):
                old_title, old_body = old_body, old_body[:0]
        titles, bodies = Aligned(new_title, old_title), Aligned(new_body, old_body)

        # 2. Align them, and go no further if they share little.
        align(titles, room.seeds)
        align(bodies, room.seeds)
        pair["is_close"] = _is_close(titles, bodies, pair["new"], pair["old"])
        if not (pair["is_close"] or pair["is_version"]):
            continue
        pair["phrase_overlap"] = _phrase_overlap(bodies)
        if not has_one_title:
            _note_terms(terms, titles, bodies, pair)

        # 3. Ask the feed's history which passages are boilerplate, and whether the new document is one of a series.
        for at, part in enumerate((new_title, new_body, old_title, old_body)):
            pair["own_shared"] += look_up_passages(
                text, part, feed.history, view, cues, pair["is_version"] != 0, at < 2
            )
        describe_series(feed.history, view, room.members, pair["series"])

        # 4. List what is left.
        work = _Work(text, feed.history, view, pair, cues, terms, differences[count:])
        for in_title in (True, False):
            _list_differences(work, titles if in_title else bodies, in_title, words[count:])
        for _ in range(pair["differences"]):
            differences[count]["pair"] = row
            count += 1
    return count


@helper
def _title_and_body(tokens: Tokens, row: int, room: Array) -> tuple[Array, Array, int]:
    """Copies a document's tokens to `room`. Returns its title, its body, and how many it copied.

    A body loses a repeat of its title, and a title with no body is itself the body.
    """
    first, size = tokens.starts[2 * row], tokens.starts[2 * row + 2] - tokens.starts[2 * row]
    for at in range(size):
        room[u64(at)] = tokens.values[u64(first + at)]
    title, body = room[: tokens.starts[2 * row + 1] - first], room[tokens.starts[2 * row + 1] - first : size]
    repeated = 0
    while repeated < min(len(title), len(body)) and title[repeated]["key"] == body[repeated]["key"]:
        repeated += 1
    if repeated == len(title) > 0 and (
        repeated == len(body) or body[0]["is_aside"] or body[repeated]["break"] == NEW_PASSAGE
    ):
        body = body[repeated:]
        if len(body) and body[0]["break"] != NEW_PASSAGE:
            body[0]["break"], body[0]["passage"], body[0]["slot"] = NEW_PASSAGE, body[0]["key"], 0
    return (title, body, size) if len(body) else (body, title, size)


@helper
def _note_terms(terms: Array, titles: Aligned, bodies: Aligned, pair: Any) -> None:
    """Notes where each term stands, and how much of each title its own body has."""
    for slot in range(len(terms)):
        terms[u64(slot)] = 0
    for side in range(2):
        title, body, shift = titles[side], bodies[side], side * _OLD_SHIFT
        document = pair["old"] if side else pair["new"]
        figures = handles = 0
        for at in range(len(body)):
            token = body[u64(at)]
            _note_term(terms, token, (_IN_BODY | _IN_LEAD if at < _LEAD else _IN_BODY) << shift)
            figures += int(token["class"] == NUMBER) + int(token["class"] == LABEL)
            handles += int(token["class"] == HANDLE)
        document["figures"], document["handles"] = figures, handles
        for at in range(len(title)):
            weight, places = title[at]["weight"] * (title[at]["class"] < LIGHT), _places_of(terms, title, at) >> shift
            document["title_in_body"] += weight * (places & _IN_BODY != 0)
            document["title_in_lead"] += weight * (places & _IN_LEAD != 0)
            _note_term(terms, title[at], _IN_TITLE << shift)


@helper
def _is_title_of_other(terms: Array, tokens: Array, shift: int) -> bool:
    """Returns whether a text with no title is the other document's headline, rather than its body."""
    in_title = in_body = 0
    for at in range(len(tokens)):
        places = _places_of(terms, tokens, at) >> shift
        in_title, in_body = in_title + int(places & _IN_TITLE != 0), in_body + int(places & _IN_BODY != 0)
    return in_title * 2 >= len(tokens) and in_title * 10 >= in_body * 9


@helper
def _is_close(titles: Aligned, bodies: Aligned, new: Any, old: Any) -> bool:
    """Fills in the two documents' weights, and returns whether they share enough to be judged."""
    new["title"], new["title_shared"] = _weigh(titles.new)
    old["title"], old["title_shared"] = _weigh(titles.old)
    new["body"], new["shared"] = _weigh(bodies.new)
    old["body"], old["shared"] = _weigh(bodies.old)
    shorter = min(new["title"] + new["body"], old["title"] + old["body"])
    have_one_title = new["title_shared"] * 5 >= 4 * max(min(new["title"], old["title"]), _SHORTEST_TITLE)
    return bool(new["shared"] + new["title_shared"] >= _LEAST_SHARED * shorter or have_one_title)


@helper
def _weigh(tokens: Array) -> tuple[int, int]:
    """Returns the weight of the tokens that state something, and of those among them that have a partner."""
    total = shared = 0
    for at in range(len(tokens)):
        token = tokens[u64(at)]
        weight = i64(token["weight"]) * int(token["class"] < LIGHT)
        total, shared = total + weight, shared + weight * int(token["partner"] != UNMATCHED)
    return total, shared


@tight
def _phrase_overlap(pair: Aligned) -> float:
    """Returns the Jaccard similarity of the two texts' runs of three tokens."""
    shared = 0
    for at in range(2, len(pair.new)):
        partner = pair.new[u64(at)]["partner"]
        is_run = pair.new[u64(at - 1)]["partner"] == partner - 1 and pair.new[u64(at - 2)]["partner"] == partner - 2
        shared += int(partner >= 2 and is_run)
    return shared / max(len(pair.new) + len(pair.old) - 4 - shared, 1)


@helper
def _list_differences(work: _Work, parts: Aligned, in_title: bool, words: Array) -> None:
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
                _add_gap(work, parts, place, (0, 0) if side else (start, end), (old_start, old_end), words)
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
def _add_gap(
    work: _Work, parts: Aligned, place: _Place, gap: tuple[int, int], old_gap: tuple[int, int], words: Array
) -> None:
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
        if 0 < len(new) <= 2 * _SHORT and 0 < len(old) <= 2 * _SHORT:
            _find_respellings(work.text, new, old)
        if work.pair["differences"] < MOST_DIFFERENCES:
            for word in range(words.shape[1]):
                words[work.pair["differences"], word] = 0
            work.pair["differences"] += 1
        difference = work.differences[work.pair["differences"] - 1]
        difference["in_title"], difference["is_whole"] = place.in_title, piece == 1
        difference["before"], difference["after"] = place.before, place.after
        difference["left"] = place.left if spans[0][0] == gap[0] and spans[1][0] == old_gap[0] else 0
        difference["right"] = place.right if spans[0][1] == gap[1] and spans[1][1] == old_gap[1] else 0
        for side in range(2):
            if spans[side][0] < spans[side][1]:
                said = difference["old"] if side else difference["new"]
                _describe(work, parts[side], spans[side], side * _OLD_SHIFT, place.in_title, said)


@helper
def _cuts(tokens: Array, start: int, end: int) -> tuple[int, int, int, int]:
    """Returns a gap's start, the first and the last place in it where a passage begins, and its end."""
    first, last = start, end
    while first < end and tokens[first]["break"] != NEW_PASSAGE:
        first += 1
    while first < last < len(tokens) and tokens[last]["break"] != NEW_PASSAGE:
        last -= 1
    return start, first, last, end


@helper
def _find_respellings(text: Array, new: Array, old: Array) -> None:
    spelling = hash_spelling(text, new)
    are_all_one = spelling != 0 and spelling == hash_spelling(text, old)
    for token in new:
        for other in old:
            if are_all_one or (token["weight"] == other["weight"] == 2 and are_one_word(text, token, other)):
                token["class"] = other["class"] = RESPELT


@tight
def _describe(work: _Work, tokens: Array, span: tuple[int, int], shift: int, in_title: bool, side: Any) -> None:
    """Adds some tokens to one side of a difference. `shift` is 0 for the new document."""
    start, end = span
    if not side["end"]:
        first = start
        while first and tokens[first]["break"] != NEW_PASSAGE:
            first -= 1
        side["start"], side["passage_start"] = tokens[start]["start"], tokens[first]["start"]
    side["end"], side["passage_end"] = tokens[end - 1]["end"], tokens[passage_end(tokens, end - 1) - 1]["end"]
    is_edge_credit = (start == 0 or end == len(tokens)) and is_credit(tokens[start:end], work.cues)
    looked_up = 0
    for at in range(start, end):
        token, places = tokens[u64(at)], _places_of(work.terms, tokens, at)
        kind, weight, is_novel = token["class"], i64(token["weight"]), not (places >> (_OLD_SHIFT - shift)) & _ANYWHERE
        side["counts"][kind] += 1
        side["novel_counts"][kind] += is_novel
        side["excused"] += weight * (kind == BOILERPLATE)
        if kind >= LIGHT:
            continue
        side["weight"] += weight
        side["aside"] += weight * token["is_aside"]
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
        side["sentences"] += weight * (token["look"] == SENTENCE and not (is_furniture or token["witnesses"]))
        side["subject"] += weight * (in_title and (places >> shift) & _IN_BODY != 0)


@tight
def _note_term(terms: Array, token: Any, places: int) -> None:
    terms[_slot_of_term(terms, token)] |= u64(token["term"]) << u64(8) | u64(places)


@helper
def _places_of(terms: Array, tokens: Array, at: int) -> int:
    """Returns the flags of a token's term. A character is also found by the pair that it ends."""
    places = i64(terms[_slot_of_term(terms, tokens[at])] & u64(0xFF))
    if at and tokens[at]["weight"] == tokens[at - 1]["weight"] == 1:
        places |= i64(terms[_slot_of_term(terms, tokens[at - 1])] & u64(0xFF))
    return places


@tight
def _slot_of_term(terms: Array, token: Any) -> Any:
    term, mask = u64(token["term"]), u64(len(terms) - 1)
    slot = term & mask
    while terms[slot] and terms[slot] >> u64(8) != term:
        slot = (slot + u64(1)) & mask
    return slot
