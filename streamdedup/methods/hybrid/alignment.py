"""Pairs the tokens of a new text with those of an old one.

Long texts are first matched by their common runs. What lies between two runs is then aligned token by token, as the
whole of a brief is, since there one word or the order of two can reverse the news.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_FIGURE, FIRST_WORD
from streamdedup.methods.hybrid.runs import match_runs
from streamdedup.methods.hybrid.tokens import LIGHT, TAG, Span, Tokens
from streamdedup.text.shapes import tell_apart
from streamdedup.text.units import MOST_BRIEF_UNITS

# A token's state. An anchor is content that is matched in place; edits lie between anchors. A token that is merely
# shared is a light word, a tag, or content that was moved or respelt.
UNMATCHED, ANCHOR, SHARED = range(3)

_NONE = -1
_LONGEST_ALIGNED = 2 * MOST_BRIEF_UNITS  # A title and a brief body, as one text.
_LONGEST_GAP = 40
_SHORT_STRETCH = 6


class AlignmentRoom(NamedTuple):
    """`partners` has each new anchor's old token. The rest is room to work in."""

    partners: Array
    scores: Array
    first_with: Array
    homes: Array

    @classmethod
    def of(cls, most_tokens: int) -> "AlignmentRoom":
        scores = np.empty((_LONGEST_ALIGNED + 1, _LONGEST_ALIGNED + 1), np.int16)
        first_with, homes = np.empty(4 * most_tokens + 16, np.int32), np.empty(most_tokens, np.uint32)
        return cls(np.empty(most_tokens, np.int32), scores, first_with, homes)


@helper
def align(new: Tokens, old: Tokens, span: Span, is_brief: bool, room: AlignmentRoom) -> int:
    """Sets the states and partners of two texts' tokens. Returns how many runs a brief has in another order."""
    start, end, old_start, old_end = span
    for token in range(start, end):
        room.partners[u64(token)] = _NONE
    if is_brief:
        _align_stretch(new.wide, old.wide, new.categories, span, room.scores, room.partners)
    else:
        codes, old_codes = new.narrow[start:end], old.narrow[old_start:old_end]
        match_runs(codes, old_codes, old_start, room.first_with, room.homes, room.partners[start:end])
        _align_gaps(new, old, span, room)
    _set_states(new, old, span, room.partners)
    return _mark_moved(new, old, span) if is_brief else 0


@tight
def _align_gaps(new: Tokens, old: Tokens, span: Span, room: AlignmentRoom) -> None:
    """Aligns the short stretches that stand between the same two runs in both texts."""
    start, old_start = span.start, span.old_start
    for at in range(span.start, span.end + 1):
        partner = i64(room.partners[u64(at)]) if at < span.end else span.old_end
        if partner == _NONE:
            continue
        if 0 < at - start <= _LONGEST_GAP and 0 < partner - old_start <= _LONGEST_GAP:
            gap = Span(start, at, old_start, partner)
            _align_stretch(new.narrow, old.narrow, new.categories, gap, room.scores, room.partners)
        start, old_start = at + 1, partner + 1


@helper
def _align_stretch(
    new_codes: Array, old_codes: Array, categories: Array, span: Span, scores: Array, partners: Array
) -> None:
    """Finds a longest common subsequence of two stretches, in which a light word counts for little."""
    start, end, old_start, old_end = span
    # A common ending is matched first, so that a word which recurs in it cannot cut one edit in two.
    while start < end and old_start < old_end and new_codes[end - 1] == old_codes[old_end - 1]:
        end, old_end = end - 1, old_end - 1
        partners[end] = old_end
    while start < end and old_start < old_end and new_codes[start] == old_codes[old_start]:
        partners[start] = old_start
        start, old_start = start + 1, old_start + 1
    rows, columns = end - start, old_end - old_start

    # scores[i, j] is the best total for what is left from new token i and old token j on.
    for j in range(columns + 1):
        scores[rows, j] = 0
    for i in range(rows - 1, -1, -1):
        code, gain = new_codes[start + i], 1 if categories[start + i] == LIGHT else 4
        best = scores[i, columns] = 0
        for j in range(columns - 1, -1, -1):
            best = max(best, scores[u64(i + 1), u64(j)])
            if code == old_codes[u64(old_start + j)]:
                best = max(best, scores[u64(i + 1), u64(j + 1)] + gain)
            scores[u64(i), u64(j)] = best

    i = j = 0
    while i < rows and j < columns:
        if new_codes[start + i] == old_codes[old_start + j]:
            # A character's narrow code is one of 191, so in a longer stretch one alone matches by chance.
            is_sure = new_codes[start + i] >= FIRST_WORD or min(rows, columns) <= _SHORT_STRETCH
            has_next = i + 1 < rows and j + 1 < columns and new_codes[start + i + 1] == old_codes[old_start + j + 1]
            has_previous = i > 0 and j > 0 and partners[start + i - 1] == old_start + j - 1
            if is_sure or has_next or has_previous:
                partners[start + i] = old_start + j
            i, j = i + 1, j + 1
        elif scores[i + 1, j] >= scores[i, j + 1]:
            i += 1
        else:
            j += 1


@tight
def _set_states(new: Tokens, old: Tokens, span: Span, partners: Array) -> None:
    for at in range(span.old_start, span.old_end):
        old.states[u64(at)] = UNMATCHED
    for at in range(span.start, span.end):
        token, partner = u64(at), u64(partners[u64(at)])
        new.states[token] = UNMATCHED
        if partners[token] != _NONE:
            shape, old_shape = i64(new.shapes[token]), i64(old.shapes[partner])
            if shape == old_shape or not tell_apart(shape, old_shape):
                new.states[token] = old.states[partner] = ANCHOR if new.categories[token] < TAG else SHARED


@tight
def _mark_moved(new: Tokens, old: Tokens, span: Span) -> int:
    """Marks as shared each run of a word or more that two briefs have in another order, and counts those runs."""
    moved_runs = 0
    for start in range(span.start, span.end):
        if new.states[start] or new.categories[start] == LIGHT:
            continue
        code = new.wide[start]
        for old_start in range(span.old_start, span.old_end):
            if old.wide[u64(old_start)] != code:
                continue
            length, most = 0, min(span.end - start, span.old_end - old_start)
            while length < most and _can_pair(new, start + length, old, old_start + length):
                length += 1
            # One character matches by chance, and a figure that moves is another figure: 2-1 and 1-2.
            if length > 1 or (length == 1 and FIRST_WORD <= new.narrow[start] < FIRST_FIGURE):
                for step in range(length):
                    new.states[start + step] = old.states[old_start + step] = SHARED
                if new.categories[start] < TAG:
                    moved_runs += 1
                break
    return moved_runs


@tight
def _can_pair(new: Tokens, token: int, old: Tokens, other: int) -> bool:
    if new.states[token] != UNMATCHED or old.states[other] != UNMATCHED or new.wide[token] != old.wide[other]:
        return False
    return not tell_apart(i64(new.shapes[token]), i64(old.shapes[other]))
