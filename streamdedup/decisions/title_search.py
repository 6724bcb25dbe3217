"""Finds the words of a query in the decision log's titles: roughly in many at once, and then exactly in each."""

import functools
import re

import numpy as np

from streamdedup.decisions.entries import Query
from streamdedup.decisions.pages import Stretch, Titles
from streamdedup.kernels.jit import Array

_MOST_WORDS = 80
_FEW_TITLES = 0.1  # Below this share, copying the wanted titles out is quicker than searching all.
_IS_ALPHANUMERIC = np.array([bytes([byte]).isalnum() for byte in range(256)])
_SAMPLED_BYTES = 2048


def may_have_words(stretch: Stretch, rows: Array, query: Query) -> Array:
    """Returns the places among `rows` of those whose titles may hold all the query's words."""
    places, words = np.arange(len(rows)), sorted(_words_of(query), key=len, reverse=True)
    if not (words and len(rows)):
        return places
    titles = stretch.titles()
    for word in words:
        if len(rows) < _FEW_TITLES * len(titles.sizes):
            titles, rows = titles.take(rows), np.arange(len(rows))
        has_word = _may_have_word(titles, word)[rows]
        places, rows = places[has_word], rows[has_word]
        if not len(rows):
            break
    return places


def has_words(title: str, query: Query) -> bool:
    return all(_has_word(title, word) for word in _words_of(query))


def _words_of(query: Query) -> list[str]:
    """Returns the distinct words of `q`, up to as many as a title can hold."""
    return list(dict.fromkeys((query.q or "").replace("\0", " ").split()))[:_MOST_WORDS]


def _may_have_word(titles: Titles, word: str) -> Array:
    """Tells which of the titles may hold the word. It ignores the bits in which a letter's two cases differ."""
    text, pattern = titles.text, [pair for letter in word for pair in _bytes_in_any_case(letter)]
    starts = max(len(text) - len(pattern) + 1, 0)
    # Its two rarest bytes rule out most places, in whole passes. The others are checked only at the places left.
    frequencies = np.bincount(text[:_SAMPLED_BYTES] | 0x20, minlength=256)
    checks = sorted(enumerate(pattern), key=lambda check: frequencies[check[1][0] | 0x20])
    passes = [text[offset : offset + starts] & mask == value for offset, (value, mask) in checks[:2]]
    places = np.flatnonzero(passes[0] & passes[-1])
    for offset, (value, mask) in checks[2:]:
        places = places[text[places + offset] & mask == value]
    if _must_begin_a_word(word):
        places = places[~_IS_ALPHANUMERIC[text[places - 1]]]
    has_word = np.zeros(len(titles.sizes), np.bool_)
    has_word[titles.bounds().searchsorted(places, "right") - 1] = True
    return has_word


@functools.lru_cache(maxsize=1024)
def _bytes_in_any_case(letter: str) -> list[tuple[int, int]]:
    """Returns each UTF-8 byte of the letter, with a mask that hides the bits in which its cases differ."""
    own = letter.encode(errors="replace")
    cases = [
        each for case in (letter.lower(), letter.upper()) if len(each := case.encode(errors="replace")) == len(own)
    ]
    masks = [0xFF] * len(own)
    for case in cases:
        masks = [mask & ~(a ^ b) for mask, a, b in zip(masks, own, case, strict=True)]
    return [(value & mask, mask) for value, mask in zip(own, masks, strict=True)]


def _must_begin_a_word(word: str) -> bool:
    """A word in Latin letters or digits must begin a word of the title. Any other may be anywhere, as in Chinese."""
    return word[0].isascii() and word[0].isalnum()


def _has_word(title: str, word: str) -> bool:
    start = "(?<![a-z0-9])" if _must_begin_a_word(word) else ""
    return re.search(start + re.escape(word), title, re.IGNORECASE) is not None
