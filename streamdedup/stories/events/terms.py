"""Cuts a message into terms, the same way in every language.

A term is the first five letters of a word, a figure, or two adjacent characters of Chinese, Japanese, Korean or
another script in which spaces do not mark words off. It is packed into 32 bits: its hash, whether it is in the title,
its kind, and how often it occurs.
"""

from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.jit import Array, allocating_kernel, tight, u64
from streamdedup.kernels.ragged import Ragged
from streamdedup.model import Document
from streamdedup.text.characters import DIGIT, HAN, LETTER, STOP, UNSPACED, code_at, fold_all, hash_span, kind_at

HASH_SHIFT = 7
IN_TITLE = 1 << 6
KIND_SHIFT, KIND_MASK = 4, 3
COUNT_MASK = 15
# Short words are told apart because, until a feed has shown otherwise, they are likely to be common ones.
ORDINARY, FIGURE, UP_TO_THREE_LETTERS, FOUR_LETTERS = range(4)

MOST_TERMS = 384
_STEM_LETTERS = 5
_TITLE_TOKENS, _TEXT_TOKENS, _LEAD_TOKENS = 40, 600, 30
_LEAST_OPENING_TOKENS = 6
_TITLE_CHARACTERS, _TEXT_CHARACTERS = 400, 3000
_TITLE_COUNT, _LEAD_COUNT = 3, 2  # What one occurrence counts for there.
_SLOTS = 1024
_DOCUMENTS_AT_ONCE = 64  # Their folded text stays in the processor's cache.
_FIRST_HANGUL, _LAST_HANGUL = 0xAC00, 0xD7A3


def terms_of(documents: Sequence[Document]) -> list[bytes]:
    """Returns each document's distinct terms, packed. Any thread may call it."""
    groups = (documents[start : start + _DOCUMENTS_AT_ONCE] for start in range(0, len(documents), _DOCUMENTS_AT_ONCE))
    return [terms for group in groups for terms in _terms_of_group(group).to_bytes()]


def _terms_of_group(documents: Sequence[Document]) -> Ragged:
    titles = fold_all([document.title[:_TITLE_CHARACTERS] for document in documents])
    texts = fold_all([document.text[:_TEXT_CHARACTERS] for document in documents])
    terms = np.empty(len(documents) * MOST_TERMS, np.uint32)
    starts = np.zeros(len(documents) + 1, np.int64)
    _cut_rows(*titles, *texts, terms, starts, np.empty(_SLOTS, np.int16))
    return Ragged(terms[: starts[-1]], starts)


@allocating_kernel
def _cut_rows(
    titles: Array, title_starts: Array, texts: Array, text_starts: Array, terms: Array, starts: Array, slots: Array
) -> None:
    for row in range(len(starts) - 1):
        found = terms[starts[row] : starts[row] + MOST_TERMS]
        slots[:] = -1
        size = _cut(titles[title_starts[row] : title_starts[row + 1]], True, found, 0, slots)
        size = _cut(texts[text_starts[row] : text_starts[row + 1]], False, found, size, slots)
        starts[row + 1] = starts[row] + size


@tight
def _cut(text: Array, is_title: bool, found: Array, size: int, slots: Array) -> int:
    """Adds the terms of `text` to the `size` already found. With no title, the text's opening line stands for one."""
    in_title = is_title or size == 0
    at = tokens = 0
    while at < len(text) and tokens < (_TITLE_TOKENS if is_title else _TEXT_TOKENS):
        start = at
        end, at, kind = _token_at(text, start)
        if end == start:
            # A full stop may close an abbreviation, so only other stops and line breaks end the opening.
            ends_line = kind_at(text, start) == STOP and code_at(text, start) != ord(".")
            if not is_title and tokens >= _LEAST_OPENING_TOKENS and (ends_line or code_at(text, start) == ord("\n")):
                in_title = False
            continue
        is_lead = tokens < _LEAD_TOKENS
        in_title = in_title and (is_title or is_lead)
        count = _TITLE_COUNT if in_title else _LEAD_COUNT if is_lead else 1
        hashed = int(np.int64(hash_span(text, start, end) >> u64(32 + HASH_SHIFT)))
        size = _add(hashed, (IN_TITLE if in_title else 0) | kind << KIND_SHIFT, count, found, size, slots)
        tokens += 1
    return size


@tight
def _token_at(text: Array, start: int) -> tuple[int, int, int]:
    """Returns where the term that begins at `start` ends, where to go on, and its kind. It is empty if none begins."""
    end = start + 1
    if _is_paired(text, start):
        return (start + 2 if _is_paired(text, end) else start), end, ORDINARY
    if kind_at(text, start) == DIGIT:
        while kind_at(text, end) == DIGIT or (_is_separator(text, end) and kind_at(text, end + 1) == DIGIT):
            end += 1
        return end, end, FIGURE
    if kind_at(text, start) != LETTER:
        return start, end, ORDINARY
    while kind_at(text, end) == LETTER and not _is_paired(text, end):
        end += 1
    kind = UP_TO_THREE_LETTERS if end - start <= 3 else FOUR_LETTERS if end - start == 4 else ORDINARY
    return min(end, start + _STEM_LETTERS), end, kind


@tight
def _is_paired(text: Array, at: int) -> bool:
    kind = kind_at(text, at)
    return bool(kind in (HAN, UNSPACED) or _FIRST_HANGUL <= code_at(text, at) <= _LAST_HANGUL)


@tight
def _is_separator(text: Array, at: int) -> bool:
    return code_at(text, at) in (ord("."), ord(","))


@tight
def _add(hashed: int, flags: int, count: int, found: Array, size: int, slots: Array) -> int:
    """`slots` is an open-addressed table of places in `found`. Returns the new size."""
    slot = hashed & (_SLOTS - 1)
    while slots[slot] >= 0:
        term = found[slots[slot]]
        if term >> HASH_SHIFT == hashed:
            found[slots[slot]] = (term & ~COUNT_MASK) | min((term & COUNT_MASK) + count, COUNT_MASK)
            return size
        slot = (slot + 1) & (_SLOTS - 1)
    if size == len(found):
        return size
    slots[slot] = size
    found[size] = hashed << HASH_SHIFT | flags | count
    return size + 1
