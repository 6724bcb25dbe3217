"""Compares pairs of documents: aligns the two, asks the feed's history about them, and lists what differs.

"New" is the later document and "old" the earlier. Titles are aligned with titles and bodies with bodies. A headline
or a post counts as a body.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, kernel, table_size, tight, u64
from streamdedup.methods.hybrid.alignment import Aligned, SeedTable, align
from streamdedup.methods.hybrid.boilerplate import look_up_passages
from streamdedup.methods.hybrid.differences import DIFFERENCE, MOST_DIFFERENCES, Listing, list_differences
from streamdedup.methods.hybrid.history import MOST_MEMBERS, SERIES, Feed, describe_series
from streamdedup.methods.hybrid.terms import IN_BODY, IN_LEAD, IN_TITLE, NEW_SHIFT, OLD_SHIFT, note_term, places_of
from streamdedup.methods.hybrid.tokens import HANDLE, LABEL, LIGHT, NUMBER, TOKEN, UNMATCHED, Tokens, read_plain_tail
from streamdedup.text.marking import NEW_PASSAGE

# Weights of one document of a pair: its body and its title, the part of each that is shared, and the parts of its title
# that its own body and its own lead have. `figures` and `handles` count tokens of its body.
_DOCUMENT = np.dtype(
    [
        (name, "<i4")
        for name in ("body", "shared", "title", "title_shared", "title_in_body", "title_in_lead", "figures", "handles")
    ]
)
# The caller sets `new_row` to `old_minute`, and `compare` sets the rest. `own_shared` leaves out boilerplate. An
# exchange of places spans `exchange` in the folded texts.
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

_LEAD = 60  # Tokens.
_LEAST_SHARED = 0.45  # Of the shorter document. A pair that shares less is close only if its titles match.
_SHORTEST_TITLE = 12


class Comparison(NamedTuple):
    """A row of `PAIR` for each pair, and rows of `DIFFERENCE` in the order of their pairs."""

    pairs: Array
    differences: Array


class _Room(NamedTuple):
    """Room for one pair at a time. terms.py explains `terms`."""

    tokens: Array
    terms: Array
    members: Array
    seeds: SeedTable


def compare(text: Array, tokens: Tokens, glossary: Array, pairs: Array, feed: Feed) -> Comparison:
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
    count = _compare_rows(text, tokens, glossary, feed, room, pairs, listed, differences)
    return Comparison(pairs, differences[:count].copy().view(DIFFERENCE)[:, 0])


@kernel
def _compare_rows(
    text: Array,
    tokens: Tokens,
    glossary: Array,
    feed: Feed,
    room: _Room,
    pairs: Array,
    differences: Array,
    raw_rows: Array,
) -> int:
    """`raw_rows` is `differences` seen as integers, through which a row is zeroed before it is used."""
    count = 0
    for row in range(len(pairs)):
        # 1. Settle which parts are to be aligned. A text with no title may be the other's headline.
        pair, view = pairs[row], feed.views[row]
        new_title, new_body, used = _title_and_body(tokens, i64(pair["new_row"]), room.tokens)
        old_title, old_body, old_used = _title_and_body(tokens, i64(pair["old_row"]), room.tokens[used:])
        terms = room.terms[: table_size(used + old_used)]
        only_one_has_title = (len(new_title) == 0) != (len(old_title) == 0)
        if only_one_has_title:
            _note_terms(terms, Aligned(new_title, old_title), Aligned(new_body, old_body), pair)
            if len(old_title) and _is_title_of_other(terms, new_body, OLD_SHIFT):
                old_title, old_body = old_title[:0], old_title
            elif len(new_title) and _is_title_of_other(terms, old_body, NEW_SHIFT):
                old_title, old_body = old_body, old_body[:0]
        titles, bodies = Aligned(new_title, old_title), Aligned(new_body, old_body)
        for title in (new_title, old_title):
            read_plain_tail(text, title)

        # 2. Align them, and go no further if they share little.
        align(titles, room.seeds)
        align(bodies, room.seeds)
        pair["is_close"] = _is_close(titles, bodies, pair["new"], pair["old"])
        if not (pair["is_close"] or pair["is_version"]):
            continue
        pair["phrase_overlap"] = _phrase_overlap(bodies)
        if not only_one_has_title:
            _note_terms(terms, titles, bodies, pair)

        # 3. Ask the feed's history which passages are boilerplate, and whether the new document is one of a series.
        for at, part in enumerate((new_title, new_body, old_title, old_body)):
            pair["own_shared"] += look_up_passages(
                text, part, feed.history, view, glossary, pair["is_version"] != 0, at < 2
            )
        describe_series(feed.history, view, room.members, pair["series"])

        # 4. List what is left.
        work = Listing(text, feed.history, view, pair, glossary, terms, differences[count:])
        for in_title in (True, False):
            list_differences(work, titles if in_title else bodies, in_title, raw_rows[count:])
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
        title, body, shift = titles[side], bodies[side], side * OLD_SHIFT
        document = pair["old"] if side else pair["new"]
        figures = handles = 0
        for at in range(len(body)):
            token = body[u64(at)]
            note_term(terms, token, IN_BODY | IN_LEAD if at < _LEAD else IN_BODY, shift)
            figures += int(token["class"] == NUMBER) + int(token["class"] == LABEL)
            handles += int(token["class"] == HANDLE)
        document["figures"], document["handles"] = figures, handles
        for at in range(len(title)):
            weight, places = title[at]["weight"] * (title[at]["class"] < LIGHT), places_of(terms, title, at) >> shift
            document["title_in_body"] += weight * (places & IN_BODY != 0)
            document["title_in_lead"] += weight * (places & IN_LEAD != 0)
            note_term(terms, title[at], IN_TITLE, shift)


@helper
def _is_title_of_other(terms: Array, tokens: Array, shift: int) -> bool:
    """Returns whether a text with no title is the other document's headline, rather than its body."""
    in_title = in_body = 0
    for at in range(len(tokens)):
        places = places_of(terms, tokens, at) >> shift
        in_title, in_body = in_title + int(places & IN_TITLE != 0), in_body + int(places & IN_BODY != 0)
    return in_title * 2 >= len(tokens) and in_title * 10 >= in_body * 9


@helper
def _is_close(titles: Aligned, bodies: Aligned, new: Any, old: Any) -> bool:
    """Fills in the two documents' weights, and returns whether they share enough to be judged."""
    new["title"], new["title_shared"] = _weigh(titles.new)
    old["title"], old["title_shared"] = _weigh(titles.old)
    new["body"], new["shared"] = _weigh(bodies.new)
    old["body"], old["shared"] = _weigh(bodies.old)
    shorter = min(new["title"] + new["body"], old["title"] + old["body"])
    titles_match = new["title_shared"] * 5 >= 4 * max(min(new["title"], old["title"]), _SHORTEST_TITLE)
    return bool(new["shared"] + new["title_shared"] >= _LEAST_SHARED * shorter or titles_match)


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
