"""Pairs the tokens of a new text with those of an old one.

Long texts are first matched by their common runs. What lies between two runs is then aligned token by token, as the
whole of a brief is, since there one word or the order of two can reverse the news.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, i64, kernel, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_FIGURE, FIRST_WORD
from streamdedup.methods.hybrid.runs import match_runs
from streamdedup.methods.hybrid.tokens import LIGHT, TAG, Tokens
from streamdedup.text.shapes import tell_apart
from streamdedup.text.units import MOST_BRIEF_UNITS

# A token's state. An anchor is content that is matched in place; edits lie between anchors. A token that is merely
# shared is a light word, a tag, or content that was moved or respelt.
UNMATCHED, ANCHOR, SHARED = range(3)

_NONE = -1
_LONGEST_ALIGNED = 2 * MOST_BRIEF_UNITS  # A title and a brief body, as one text.
_LONGEST_GAP = 40
_SHORT_STRETCH = 6


class Alignment(NamedTuple):
    """The state of each token, each new anchor's old partner, and for each pair of texts the runs that were moved."""

    new_states: Array
    old_states: Array
    partners: Array
    moved_runs: Array


def align(new: Tokens, old: Tokens, spans: Array, is_brief: Array) -> Alignment:
    """Aligns pairs of texts. A row of `spans` has the start and end of a new text's tokens, then an old one's."""
    new_count, old_count = new.starts[-1], old.starts[-1]
    partners, moved_runs = np.full(new_count, _NONE, np.int32), np.zeros(len(spans), np.int64)
    briefs, articles = spans[is_brief], spans[~is_brief]
    scores = np.zeros((_LONGEST_ALIGNED + 1, _LONGEST_ALIGNED + 1), np.int16)

    match_runs(new.narrow, old.narrow, articles, partners)
    gaps = np.empty((new_count // 2 + len(spans), 4), np.int64)
    gaps = gaps[: _list_gaps(articles, partners, gaps)]
    _align_stretches(new.narrow, old.narrow, new.categories, gaps, scores, partners)
    _align_stretches(new.wide, old.wide, new.categories, briefs, scores, partners)

    alignment = Alignment(np.zeros(new_count, np.uint8), np.zeros(old_count, np.uint8), partners, moved_runs)
    _set_states(new.shapes, old.shapes, new.categories, alignment.new_states, alignment.old_states, partners)
    _mark_moved(new, old, spans, is_brief, alignment.new_states, alignment.old_states, moved_runs)
    return alignment


@kernel
def _list_gaps(spans: Array, partners: Array, gaps: Array) -> int:
    """Lists, as spans, the short stretches that stand between the same two runs in both texts. Returns their count."""
    count = 0
    for row in range(len(spans)):
        start, old_start = spans[row, 0], spans[row, 2]
        for at in range(spans[row, 0], spans[row, 1] + 1):
            partner = i64(partners[u64(at)]) if at < spans[row, 1] else spans[row, 3]
            if partner == _NONE:
                continue
            if 0 < at - start <= _LONGEST_GAP and 0 < partner - old_start <= _LONGEST_GAP:
                gaps[count, 0], gaps[count, 1], gaps[count, 2], gaps[count, 3] = start, at, old_start, partner
                count += 1
            start, old_start = at + 1, partner + 1
    return count


@kernel
def _align_stretches(
    new_codes: Array, old_codes: Array, categories: Array, spans: Array, scores: Array, partners: Array
) -> None:
    """Finds a longest common subsequence of each pair of stretches, in which a light word counts for little."""
    for row in range(len(spans)):
        start, end, old_start, old_end = spans[row, 0], spans[row, 1], spans[row, 2], spans[row, 3]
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
                if is_sure or has_next or (i > 0 and partners[start + i - 1] == old_start + j - 1):
                    partners[start + i] = old_start + j
                i, j = i + 1, j + 1
            elif scores[i + 1, j] >= scores[i, j + 1]:
                i += 1
            else:
                j += 1


@kernel
def _set_states(
    new_shapes: Array, old_shapes: Array, categories: Array, new_states: Array, old_states: Array, partners: Array
) -> None:
    for token in range(len(partners)):
        if partners[token] == _NONE:
            continue
        partner = u64(partners[token])
        shape, old_shape = i64(new_shapes[token]), i64(old_shapes[partner])
        if shape == old_shape or not tell_apart(shape, old_shape):
            new_states[token] = old_states[partner] = ANCHOR if categories[token] < TAG else SHARED


@kernel
def _mark_moved(
    new: Tokens, old: Tokens, spans: Array, is_brief: Array, new_states: Array, old_states: Array, moved_runs: Array
) -> None:
    """Marks as shared each run of a word or more that two briefs have in another order, and counts those runs."""
    for row in range(len(spans)):
        end, old_end = spans[row, 1], spans[row, 3]
        for start in range(spans[row, 0], end if is_brief[row] else 0):
            if new_states[start] or new.categories[start] == LIGHT:
                continue
            code = new.wide[start]
            for old_start in range(spans[row, 2], old_end):
                if old.wide[u64(old_start)] != code:
                    continue
                length = 0
                while start + length < end and old_start + length < old_end:
                    here, there = start + length, old_start + length
                    if new_states[here] or old_states[there] or not _is_same(new, here, old, there):
                        break
                    length += 1
                # One character matches by chance, and a figure that moves is another figure: 2-1 and 1-2.
                if length > 1 or (length == 1 and FIRST_WORD <= new.narrow[start] < FIRST_FIGURE):
                    for step in range(length):
                        new_states[start + step] = old_states[old_start + step] = SHARED
                    if new.categories[start] < TAG:
                        moved_runs[row] += 1
                    break


@tight
def _is_same(new: Tokens, token: int, old: Tokens, other: int) -> bool:
    return new.wide[token] == old.wide[other] and not tell_apart(i64(new.shapes[token]), i64(old.shapes[other]))
