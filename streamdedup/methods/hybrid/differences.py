"""Compares pairs of documents, and lists every place where the two differ, with what each side says there.

"New" is the later document and "old" the earlier. Titles are aligned with titles and bodies with bodies. A headline
or a post counts as a body.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, kernel, table_size, tight, u64
from streamdedup.methods.hybrid import history as feed_history
from streamdedup.methods.hybrid.alignment import (
    UNMATCHED,
    Aligned,
    SeedTable,
    align,
    count_moves,
    counterpart,
    gap_end,
)
from streamdedup.methods.hybrid.history import BOILERPLATE_SIGHTINGS, MOST_MEMBERS, SERIES, Feed
from streamdedup.methods.hybrid.observations import passage_end, passage_key, slot_key, word_key
from streamdedup.methods.hybrid.tokens import (
    ADDRESS,
    BOILERPLATE,
    CLASSES,
    CORRECTION,
    CREDIT,
    HANDLE,
    LABEL,
    LIGHT,
    NUMBER,
    RESPELT,
    SIGN,
    TAIL,
    TURN,
    Tokens,
    are_one_word,
    furniture_cues,
    has_furniture,
    hash_spelling,
    is_timestamp,
    tokenize,
)
from streamdedup.text import uses
from streamdedup.text.characters import PAUSE, STOP, code_at, kind_at
from streamdedup.text.marking import NEW_PASSAGE, Marked
from streamdedup.text.units import ASIDE

OTHER_OUTLET, UNKNOWN_OUTLET, SAME_OUTLET = -1, 0, 1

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
        ("recurring", "<i4"),  # The weight in passages that an unrelated message had, but that may be facts here.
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
        ("new", _DOCUMENT),
        ("old", _DOCUMENT),
        ("series", SERIES),
    ]
)

MOST_DIFFERENCES = 200  # For a pair. The last one takes in all that are left.
_CONTEXT = 8
_SHORT = 6  # Tokens. A longer difference is cut where passages end.
_LEAD = 60
_MOST_RARITIES = 12
_IN_TITLE, _IN_LEAD, _IN_BODY, _ANYWHERE, _OLD_SHIFT = 1, 2, 4, 7, 3
# Recurring text is boilerplate only around so much shared text of its own, by weight. One outlet's messages all have
# its footer, so recurring text that comes and goes among them is more often a stock phrase that states the news.
_ARTICLE, _POST, _HEADLINE = 100, 28, 12
_LONGEST_STATUS = 15  # Tokens.
_SHARED, _FRAGMENT, _SENTENCE, _FURNITURE = range(4)  # What a passage looks like.


class Comparison(NamedTuple):
    """A row of `PAIR` for each pair, and rows of `DIFFERENCE` in the order of their pairs."""

    pairs: Array
    differences: Array


class _Part(NamedTuple):
    """A title or a body of one document of a pair. For each token: its partner and its class here, and of its
    passage, how many unrelated messages had it and whether it looks like furniture.
    """

    tokens: Array
    partners: Array
    classes: Array
    witnesses: Array
    looks: Array


class _Room(NamedTuple):
    """Room for one pair at a time. `terms` is a hash table of both documents' terms, with flags for where each is."""

    partners: Array
    classes: Array
    witnesses: Array
    looks: Array
    cues: Array
    terms: Array
    members: Array
    seeds: SeedTable


class _Work(NamedTuple):
    """What every step of comparing one pair needs."""

    marked: Marked
    history: feed_history.History
    viewpoint: Any
    pair: Any
    cues: Array
    terms: Array
    differences: Array


def compare(marked: Marked, pairs: Array, feed: Feed) -> Comparison:
    """Completes the rows of `pairs`. `marked` has a title and a body for each document; `feed` a view for each pair."""
    tokens = tokenize(marked)
    sizes = np.diff(tokens.starts[::2])
    both = sizes[pairs["new_row"]] + sizes[pairs["old_row"]]
    most = int(both.max()) + 1
    by_token = np.empty(most, np.int32), np.empty(most, np.uint8), np.empty(most, np.uint8), np.empty(most, np.uint8)
    room = _Room(
        *by_token,
        furniture_cues(),
        np.empty(4 * most + 16, np.uint64),
        np.empty(MOST_MEMBERS, np.int64),
        SeedTable.of(most),
    )
    differences = np.zeros(int(np.minimum(both, MOST_DIFFERENCES).sum()) + 1, DIFFERENCE)
    return Comparison(pairs, differences[: _compare_rows(marked, tokens, feed, room, pairs, differences)])


@kernel
def _compare_rows(marked: Marked, tokens: Tokens, feed: Feed, room: _Room, pairs: Array, differences: Array) -> int:
    count = 0
    for row in range(len(pairs)):
        pair = pairs[row]
        size = 0
        for document in (pair["new_row"], pair["old_row"]):
            size += tokens.starts[2 * document + 2] - tokens.starts[2 * document]
        work = _Work(
            marked, feed.history, feed.views[row], pair, room.cues, room.terms[: table_size(size)], differences[count:]
        )
        _compare_pair(work, tokens, room)
        for _ in range(pair["differences"]):
            differences[count]["pair"] = row
            count += 1
    return count


@helper
def _compare_pair(work: _Work, tokens: Tokens, room: _Room) -> None:
    # 1. Note where each term stands, and settle which parts are to be aligned.
    pair = work.pair
    for slot in range(len(work.terms)):
        work.terms[u64(slot)] = 0
    new_title, new_body = _title_and_body(work, tokens, i64(pair["new_row"]), 0, pair["new"])
    old_title, old_body = _title_and_body(work, tokens, i64(pair["old_row"]), _OLD_SHIFT, pair["old"])
    if len(old_title) and not len(new_title) and _is_title_of_other(work, new_body, _OLD_SHIFT):
        old_title, old_body = old_title[:0], old_title
    elif len(new_title) and not len(old_title) and _is_title_of_other(work, old_body, 0):
        old_title, old_body = old_body, old_body[:0]
    titles = _part(new_title, room, 0), _part(old_title, room, len(new_title))
    used = len(new_title) + len(old_title)
    bodies = _part(new_body, room, used), _part(old_body, room, used + len(new_body))

    # 2. Align them, and go no further if they share little.
    new, old = pair["new"], pair["old"]
    align(_aligned(titles), room.seeds)
    align(_aligned(bodies), room.seeds)
    new["title"], new["title_shared"] = _weigh(titles[0])
    old["title"], old["title_shared"] = _weigh(titles[1])
    new["body"], new["shared"] = _weigh(bodies[0])
    old["body"], old["shared"] = _weigh(bodies[1])
    shared = new["shared"] + new["title_shared"]
    has_one_title = new["title_shared"] * 5 >= 4 * max(min(new["title"], old["title"]), _HEADLINE)
    pair["is_close"] = shared * 3 >= min(new["title"] + new["body"], old["title"] + old["body"]) or has_one_title
    if not (pair["is_close"] or pair["is_version"]):
        return

    # 3. Ask the feed's history which passages are boilerplate, and whether the new document is one of a series.
    pair["own_shared"] = _find_recurring(work, titles[0], True) + _find_recurring(work, bodies[0], True)
    _find_recurring(work, titles[1], False)
    _find_recurring(work, bodies[1], False)
    feed_history.describe_series(work.history, work.viewpoint, room.members, pair["series"])

    # 4. List what is left.
    _list_differences(work, titles, True)
    _list_differences(work, bodies, False)


@helper
def _title_and_body(work: _Work, tokens: Tokens, row: int, shift: int, document: Any) -> tuple[Array, Array]:
    """Notes a document's terms. A body loses a repeat of its title, and a title with no body is itself the body."""
    title = tokens.values[tokens.starts[2 * row] : tokens.starts[2 * row + 1]]
    body = tokens.values[tokens.starts[2 * row + 1] : tokens.starts[2 * row + 2]]
    for at in range(len(body)):
        token = body[u64(at)]
        _note_term(work.terms, token, (_IN_BODY | _IN_LEAD if at < _LEAD else _IN_BODY) << shift)
        document["figures"] += token["class"] == NUMBER or token["class"] == LABEL
        document["handles"] += token["class"] == HANDLE
    repeated = 0
    for at in range(len(title)):
        weight = title[at]["weight"] * (title[at]["class"] < LIGHT)
        places = _places_of(work.terms, title, at) >> shift
        document["title_in_body"] += weight * (places & _IN_BODY != 0)
        document["title_in_lead"] += weight * (places & _IN_LEAD != 0)
        repeated += int(at < len(body) and title[at]["key"] == body[at]["key"])
    for at in range(len(title)):
        _note_term(work.terms, title[at], _IN_TITLE << shift)
    if repeated == len(title) > 0:
        is_bracketed = work.marked.units.values[body[0]["unit"]] & u64(ASIDE) != 0
        if repeated == len(body) or is_bracketed or body[repeated]["break"] == NEW_PASSAGE:
            body = body[repeated:]
    return (title, body) if len(body) else (body, title)


@helper
def _is_title_of_other(work: _Work, tokens: Array, shift: int) -> bool:
    """Returns whether a text with no title is the other document's headline, rather than its body."""
    in_title = in_body = 0
    for at in range(len(tokens)):
        places = _places_of(work.terms, tokens, at) >> shift
        in_title, in_body = in_title + int(places & _IN_TITLE != 0), in_body + int(places & _IN_BODY != 0)
    return in_title * 2 >= len(tokens) and in_title * 10 >= in_body * 9


@tight
def _part(tokens: Array, room: _Room, at: int) -> _Part:
    end = at + len(tokens)
    return _Part(tokens, room.partners[at:end], room.classes[at:end], room.witnesses[at:end], room.looks[at:end])


@tight
def _aligned(parts: tuple[_Part, _Part]) -> Aligned:
    return Aligned(parts[0].tokens, parts[1].tokens, parts[0].partners, parts[1].partners)


@helper
def _weigh(part: _Part) -> tuple[int, int]:
    """Returns the weight of the tokens that state something, and of those among them that have a partner."""
    total = shared = 0
    for at in range(len(part.tokens)):
        token = part.tokens[u64(at)]
        weight = i64(token["weight"]) * int(token["class"] < LIGHT)
        total, shared = total + weight, shared + weight * int(part.partners[u64(at)] != UNMATCHED)
        part.classes[u64(at)], part.witnesses[u64(at)], part.looks[u64(at)] = token["class"], 0, _SHARED
    return total, shared


@helper
def _find_recurring(work: _Work, part: _Part, is_new: bool) -> int:
    """Notes the witnesses of each passage that is mostly unshared. Returns the shared weight that is no boilerplate."""
    own_shared = end = 0
    while end < len(part.tokens):
        start, end = end, _passage_end(part.tokens, end)
        unshared = shared_weight = 0
        for at in range(start, end):
            is_shared = part.partners[u64(at)] != UNMATCHED
            unshared += int(not is_shared)
            shared_weight += i64(part.tokens[u64(at)]["weight"]) * int(is_shared and part.classes[u64(at)] < LIGHT)
        if not (is_new or unshared):
            continue
        first, breaks = i64(part.tokens[start]["unit"]), work.marked.breaks
        while breaks[first] != NEW_PASSAGE:
            first -= 1
        stop = passage_end(breaks, first, len(breaks))
        witnesses = feed_history.count_witnesses(work.history, work.viewpoint, passage_key(work.marked, first, stop))
        own_shared += shared_weight if witnesses < BOILERPLATE_SIGHTINGS else 0
        slot = _slot_of(work, part.tokens[start], first, stop) if unshared and work.pair["is_version"] else u64(0)
        if slot and feed_history.is_rotating(work.history, work.viewpoint, slot):
            witnesses = BOILERPLATE_SIGHTINGS + 1
        elif unshared * 3 < end - start:
            continue
        look = _look_of(work, part, start, end, unshared)
        for at in range(start, end):
            part.witnesses[at], part.looks[at] = witnesses, look
    return own_shared


@tight
def _look_of(work: _Work, part: _Part, start: int, end: int, unshared: int) -> int:
    """Returns what a passage with many unshared tokens looks like. Furniture goes on until shared text comes again."""
    follows_furniture = start > 0 and part.looks[start - 1] == _FURNITURE and unshared * 3 > 2 * (end - start)
    if follows_furniture or has_furniture(part.tokens[start:end], work.cues):
        return _FURNITURE
    text, after = work.marked.folded.values, i64(part.tokens[end - 1]["end"])
    after += int(kind_at(text, after) == PAUSE)  # A closing quotation mark.
    return _SENTENCE if kind_at(text, after) == STOP and code_at(text, after) != ord("\n") else _FRAGMENT


@tight
def _slot_of(work: _Work, token: Any, first: int, stop: int) -> Any:
    return slot_key(work.marked, token["start"] - work.marked.units.places[token["unit"], 0], first, stop)


@helper
def _excuse_boilerplate(work: _Work, part: _Part, minute: int, in_title: bool) -> None:
    """Gives the class `BOILERPLATE` to the tokens of passages that recur, where those cannot be the news."""
    pair, end = work.pair, 0
    for at in range(len(part.tokens) if minute >= 0 and pair["new"]["shared"] >= _POST else 0):
        if part.partners[u64(at)] == UNMATCHED and is_timestamp(work.marked.folded.values, part.tokens, at, minute):
            part.classes[at] = BOILERPLATE
    while end < len(part.tokens):
        start, end = end, _passage_end(part.tokens, end)
        if part.witnesses[start] < BOILERPLATE_SIGHTINGS:
            continue
        is_rotating, is_suffix = part.witnesses[start] > BOILERPLATE_SIGHTINGS, TAIL <= part.classes[end - 1] <= CREDIT
        least = _HEADLINE if pair["outlets"] == OTHER_OUTLET or is_suffix else _POST
        if pair["outlets"] == SAME_OUTLET or pair["is_version"]:
            least = _ARTICLE
        if pair["own_shared"] < least and not is_rotating:
            continue
        may_be_status = (
            end - start <= _LONGEST_STATUS and (in_title or pair["own_shared"] < _ARTICLE) and not is_rotating
        )
        for at in range(start, end):
            kind = part.classes[at]
            if kind != ADDRESS and kind != CORRECTION and not (may_be_status and i64(kind) in (TURN, SIGN)):
                part.classes[at] = BOILERPLATE


@helper
def _list_differences(work: _Work, parts: tuple[_Part, _Part], in_title: bool) -> None:
    new, old = parts
    aligned = _aligned(parts)
    moves, exchanges, first = count_moves(aligned)
    if exchanges and not work.pair["exchanges"]:
        work.pair["exchange"][0] = new.tokens[max(first - 2, 0)]["start"]
        work.pair["exchange"][1] = new.tokens[min(first + 2, len(new.tokens) - 1)]["end"]
    work.pair["moves"] += moves
    work.pair["exchanges"] += exchanges
    _excuse_boilerplate(work, new, i64(work.pair["new_minute"]), in_title)
    _excuse_boilerplate(work, old, i64(work.pair["old_minute"]), in_title)
    total = 0
    for at in range(len(new.tokens)):
        total += int(new.partners[u64(at)] != UNMATCHED)

    # First each gap of the new text, with what stood there in the old. Then the gaps that only the old text has.
    for side in range(2):
        part, before, end = parts[side], 0, 0
        while end < len(part.tokens):
            start, end = end, gap_end(part.partners, end)
            if start < end:
                old_start, old_end = (start, end) if side else counterpart(aligned, start, end)
                place = _Place(in_title, before, total - before, _run(part, start - 1, -1), _run(part, end, 1))
                _add_gap(work, parts, place, 0 if side else start, 0 if side else end, old_start, old_end)
                for at in range(old_start, old_end):
                    old.partners[at] = _LISTED
            before += int(end < len(part.tokens) and part.partners[end] >= 0)
            end += 1


_LISTED = -2  # The partner of an old token that is part of a difference already.


class _Place(NamedTuple):
    in_title: bool
    before: int
    after: int
    left: int
    right: int


@helper
def _run(part: _Part, at: int, step: int) -> int:
    """Counts the shared tokens from `at` on, in one direction, up to `_CONTEXT`."""
    length = 0
    while length < _CONTEXT and 0 <= at < len(part.tokens) and part.partners[at] >= 0:
        length, at = length + 1, at + step
    return length


@helper
def _add_gap(
    work: _Work, parts: tuple[_Part, _Part], place: _Place, start: int, end: int, old_start: int, old_end: int
) -> None:
    """Adds a gap as up to three differences: the end of a shared passage, whole passages, and the start of the next."""
    new, old = parts
    cuts, old_cuts = _cuts(new.tokens, start, end), _cuts(old.tokens, old_start, old_end)
    is_whole = cuts[1] == start and cuts[2] == end and old_cuts[1] == old_start and old_cuts[2] == old_end
    if max(end - start, old_end - old_start) <= _SHORT and not is_whole:
        cuts, old_cuts = (start, end, end, end), (old_start, old_end, old_end, old_end)
    for piece in range(3):
        start, end, old_start, old_end = cuts[piece], cuts[piece + 1], old_cuts[piece], old_cuts[piece + 1]
        if start == end and old_start == old_end:
            continue
        if start < end <= start + 2 * _SHORT and old_start < old_end <= old_start + 2 * _SHORT:
            _find_respellings(work.marked.folded.values, parts, start, end, old_start, old_end)
        work.pair["differences"] = min(work.pair["differences"] + 1, MOST_DIFFERENCES)
        difference = work.differences[work.pair["differences"] - 1]
        difference["in_title"], difference["is_whole"] = place.in_title, piece == 1
        difference["before"], difference["after"] = place.before, place.after
        difference["left"] = place.left if start == cuts[0] and old_start == old_cuts[0] else 0
        difference["right"] = place.right if end == cuts[3] and old_end == old_cuts[3] else 0
        _describe(work, new, start, end, 0, place.in_title, difference["new"])
        _describe(work, old, old_start, old_end, _OLD_SHIFT, place.in_title, difference["old"])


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
def _find_respellings(
    text: Array, parts: tuple[_Part, _Part], start: int, end: int, old_start: int, old_end: int
) -> None:
    new, old = parts
    letters = hash_spelling(text, new.tokens[start:end])
    are_all_one = letters != 0 and letters == hash_spelling(text, old.tokens[old_start:old_end])
    for at in range(start, end):
        for old_at in range(old_start, old_end):
            if are_all_one or are_one_word(text, new.tokens[at], old.tokens[old_at]):
                new.classes[at] = old.classes[old_at] = RESPELT


@helper
def _describe(work: _Work, part: _Part, start: int, end: int, shift: int, in_title: bool, side: Any) -> None:
    """Adds some tokens to one side of a difference. `shift` is 0 for the new document."""
    if start == end:
        return
    if not side["end"]:
        first = start
        while first and part.tokens[first]["break"] != NEW_PASSAGE:
            first -= 1
        side["start"], side["passage_start"] = part.tokens[start]["start"], part.tokens[first]["start"]
    side["end"] = part.tokens[end - 1]["end"]
    side["passage_end"] = part.tokens[_passage_end(part.tokens, end - 1) - 1]["end"]
    rarity, looked_up = feed_history.UNSEEN, 0
    is_at_edge = (start == 0 or end == len(part.tokens)) and end - start <= 2 * _SHORT
    is_furniture = is_at_edge and has_furniture(part.tokens[start:end], work.cues)
    for at in range(start, end if is_at_edge and end - start <= _SHORT else start):
        is_furniture |= work.marked.uses[part.tokens[at]["unit"]] == uses.OUTLET
    for at in range(start, end):
        token, kind = part.tokens[u64(at)], part.classes[u64(at)]
        weight, unit = i64(token["weight"]), work.marked.units.values[u64(token["unit"])]
        places = _places_of(work.terms, part.tokens, at)
        is_novel = not (places >> (_OLD_SHIFT - shift)) & _ANYWHERE
        side["counts"][kind] += 1
        side["novel_counts"][kind] += is_novel
        side["excused"] += weight * (kind == BOILERPLATE)
        if kind < LIGHT:
            side["weight"] += weight
            side["recurring"] += weight * (part.witnesses[u64(at)] > 0)
            side["on_topic"] += weight * (not is_novel and part.looks[u64(at)] == _SENTENCE)
            side["aside"] += weight * (unit & u64(ASIDE) != 0)
        if kind < LIGHT and is_novel:
            if looked_up < _MOST_RARITIES:
                rarity, looked_up = feed_history.rarity(work.history, work.viewpoint, word_key(unit)), looked_up + 1
                side["rarest"] = max(side["rarest"], rarity)
            side["novel"] += weight
            side["furniture"] += weight * (is_furniture or part.looks[u64(at)] == _FURNITURE)
            side["sentences"] += weight * (
                part.looks[u64(at)] == _SENTENCE and not (is_furniture or part.witnesses[u64(at)])
            )
            side["rare"] += weight * (rarity if looked_up < _MOST_RARITIES else feed_history.UNSEEN * 2 // 3)
            side["subject"] += weight * (in_title and (places >> shift) & _IN_BODY != 0)


@tight
def _passage_end(tokens: Array, start: int) -> int:
    end = start + 1
    while end < len(tokens) and tokens[u64(end)]["break"] != NEW_PASSAGE:
        end += 1
    return end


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
