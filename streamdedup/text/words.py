"""Cuts folded text into words: by a segmenter where there are Han characters, and at spaces and marks elsewhere."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, allocating_kernel, tight
from streamdedup.kernels.ragged import Ragged
from streamdedup.text.characters import DIGIT, HAN, KIND_SHIFT, LETTER, SYMBOL, UNSPACED, as_text, fold_all, kind_at
from streamdedup.text.segmenters import Segmenter


class Words(NamedTuple):
    """A row of `spans` is a word's start and end in `characters`. Text `t` has `spans[starts[t] : starts[t + 1]]`."""

    characters: Array
    spans: Array
    starts: Array


def cut_words(folded: Ragged, segmenter: Segmenter) -> Words:
    """Finds the words of each folded text. Only texts with a Han character go through the segmenter."""
    rows = _rows_with_han(*folded)
    # Folding removes NUL, so it can mark the cuts.
    texts = (as_text(folded.values[folded.starts[row] : folded.starts[row + 1]]) for row in rows)
    cut = ["\0".join(segmenter(text)) for text in texts]
    return Words(folded.values, *_find_words(*folded, rows, *Ragged.of_texts(cut)))


def list_words(texts: Sequence[str], segmenter: Segmenter) -> list[list[str]]:
    """Returns the folded words of each text as strings."""
    words = cut_words(fold_all(texts), segmenter)
    whole, starts = as_text(words.characters), words.starts.tolist()
    spelt = [whole[start:end] for start, end in words.spans.tolist()]
    return [spelt[starts[row] : starts[row + 1]] for row in range(len(texts))]


@allocating_kernel
def _rows_with_han(characters: Array, starts: Array) -> Array:
    rows = np.empty(len(starts), np.int64)
    count = 0
    for row in range(len(starts) - 1):
        for character in characters[starts[row] : starts[row + 1]]:
            if character >> KIND_SHIFT == HAN:
                rows[count] = row
                count += 1
                break
    return rows[:count]


@allocating_kernel
def _find_words(characters: Array, starts: Array, rows: Array, cut: Array, cut_starts: Array) -> tuple[Array, Array]:
    """Returns the `spans` and `starts` of `Words`. `cut` holds the texts at `rows`, with a NUL at each cut."""
    is_cut = np.ones(len(characters) + 1, np.bool_)
    for place, row in enumerate(rows):
        at, follows_cut = starts[row], True
        for code in cut[cut_starts[place] : cut_starts[place + 1]]:
            is_cut[at] = follows_cut
            follows_cut = code == 0
            if not follows_cut:
                at = min(at + 1, len(characters))

    spans = np.empty((len(characters), 2), np.int64)
    word_starts = np.zeros(len(starts), np.int64)
    count = 0
    for row in range(len(starts) - 1):
        before = 0
        for at in range(starts[row], starts[row + 1]):
            kind = kind_at(characters, at)
            if kind >= SYMBOL:
                if not _continues(before, kind, is_cut[at]):
                    spans[count, 0] = at
                    count += 1
                spans[count - 1, 1] = at + 1
            before = kind
        word_starts[row + 1] = count
    return spans[:count], word_starts


@tight
def _continues(before: int, kind: int, is_cut: bool) -> bool:
    """Whether a character of `kind` continues the word that ended in one of the kind `before`.

    The segmenter's cut counts only beside a Han character, because it would cut other scripts letter by letter.
    """
    if before <= SYMBOL or kind == SYMBOL:
        return False
    if before == HAN or kind == HAN:
        return not is_cut
    return before == kind == UNSPACED or (before in (LETTER, DIGIT) and kind in (LETTER, DIGIT))
