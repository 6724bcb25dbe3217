"""Folds away width, case, traditional script and invisible characters, and tells what kind each character is.

A folded character is a 32-bit value: its kind in the top byte, its code point in the low 21 bits, and between them
the flags `CAPITAL` and `VISIBLE` if the caller asked for them.
"""

import bisect
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, kernel, mix, tight, u64
from streamdedup.kernels.ragged import Ragged

CODE = (1 << 21) - 1
CAPITAL, VISIBLE = 1 << 21, 1 << 22
KIND_SHIFT = 24
# UNSPACED is any script but Han that puts no spaces between words. EXPANDS never leaves the table.
SPACE, PAUSE, STOP, SYMBOL, HAN, UNSPACED, LETTER, DIGIT, EXPANDS = range(9)

TABLE_PATH = Path(__file__).with_name("fold_table.npz")
TABLE_SIZE = 0x32400  # Above this lie only tags, variation selectors and private use: all invisible.
LONGEST_EXPANSION = 4
# Latin, Greek, Cyrillic and Armenian. Unicode has long stopped changing their case, so every Python agrees on it.
_CASED_CODES = (*range(0x41, 0x557), *range(0x1E00, 0x2000), *range(0xFF21, 0xFF3B))


def fold_all(texts: Sequence[str]) -> Ragged:
    """The folded characters of each text."""
    return _fold_with(Ragged.of_texts(texts), *_tables())


def fold_with_flags(texts: Ragged) -> Ragged:
    """Folds rows of code points as `fold_all` does, and flags former capitals, and all that is not white space."""
    return _fold_with(texts, *_tables_with_flags())


def fold(text: str) -> str:
    """`text` as it is compared: `fold("Ｎｏ.１ 臺灣") == "no.1 台湾"`."""
    return as_text(fold_all([text]).values)


class Folding(NamedTuple):
    """The few characters of a text that do not fold to exactly one: where each is, and where it ends once folded."""

    places: list[int]
    folded_ends: list[int]

    @classmethod
    def of(cls, text: str) -> "Folding":
        sizes = _sizes().take(Ragged.of_texts([text]).values, mode="clip")
        places = np.flatnonzero(sizes != 1)
        return cls(places.tolist(), (places + 1 + np.cumsum(sizes[places] - np.int64(1))).tolist())

    def origin(self, folded_place: int) -> int:
        """Returns the place in the text of the character that a folded one came from."""
        passed = bisect.bisect_right(self.folded_ends, folded_place)
        place = folded_place + (self.places[passed - 1] + 1 - self.folded_ends[passed - 1] if passed else 0)
        return min(place, self.places[passed]) if passed < len(self.places) else place


@functools.cache
def _sizes() -> Array:
    table, expansions = _tables()
    sizes = np.append(np.ones(TABLE_SIZE, np.uint8), np.uint8(0))
    expands = np.flatnonzero(table >> KIND_SHIFT == EXPANDS)
    sizes[expands] = np.count_nonzero(expansions, axis=1)[table[expands] & CODE]
    return sizes


def as_text(characters: Array) -> str:
    return str((characters & np.uint32(CODE)).tobytes(), "utf-32-le")


def kinds_by_code() -> Array:
    """The kind that each code point has in folded text, or `EXPANDS` if it is never found there."""
    folded = np.concatenate([table.ravel() for table in _tables()])
    folded = folded[folded >> KIND_SHIFT != EXPANDS]
    kinds = np.full(TABLE_SIZE, EXPANDS, np.uint8)
    kinds[folded & CODE] = folded >> KIND_SHIFT
    return kinds


@functools.cache
def _tables() -> tuple[Array, Array]:
    with np.load(TABLE_PATH) as stored:
        return stored["changes"] ^ np.arange(TABLE_SIZE, dtype=np.uint32), stored["expansions"]


@functools.cache
def _tables_with_flags() -> tuple[Array, Array]:
    table, expansions = (each.copy() for each in _tables())
    capitals = np.array([code for code in _CASED_CODES if chr(code).isupper()])
    expands = table[capitals] >> KIND_SHIFT == EXPANDS
    expansions[table[capitals[expands]] & CODE, 0] |= CAPITAL
    table[capitals[~expands]] |= CAPITAL
    for entries in (table, expansions):
        kinds = entries >> KIND_SHIFT
        entries[(kinds != SPACE) & (kinds != EXPANDS) & (entries & CODE != ord("\n"))] |= VISIBLE
    return table, expansions


def _fold_with(texts: Ragged, table: Array, expansions: Array) -> Ragged:
    """Makes room for every character to expand. What is never written takes no memory."""
    folded, starts = np.empty(len(texts.values) * (LONGEST_EXPANSION + 1), np.uint32), np.zeros_like(texts.starts)
    _fold_rows(*texts, table, expansions, folded, starts)
    return Ragged(folded[: starts[-1]], starts)


@kernel
def _fold_rows(codes: Array, starts: Array, table: Array, expansions: Array, folded: Array, ends: Array) -> None:
    for row in range(len(starts) - 1):
        text = codes[starts[row] : starts[row + 1]]
        ends[row + 1] = ends[row] + _fold_into(folded[ends[row] :], text, table, expansions)


@tight
def _fold_into(folded: Array, text: Array, table: Array, expansions: Array) -> int:
    size = 0
    for code in text:
        if code >= TABLE_SIZE:
            continue
        entry = table[code]
        if entry >> KIND_SHIFT != EXPANDS:
            folded[u64(size)] = entry
            size += 1
            continue
        for part in range(LONGEST_EXPANSION + 1):
            folded[size] = expansions[entry & CODE, part]
            if folded[size]:
                size += 1
    return size


@tight
def kind_at(text: Array, at: int) -> Any:
    """Returns the kind of a character. Beyond either end of the text it is `SPACE`."""
    return np.int64(text[u64(at)] >> KIND_SHIFT) if 0 <= at < len(text) else SPACE


@tight
def code_at(text: Array, at: int) -> Any:
    """Returns the code point of a character. Beyond either end of the text it is 0."""
    return np.int64(text[u64(at)] & CODE) if 0 <= at < len(text) else 0


@tight
def is_capital_at(text: Array, at: int) -> Any:
    return 0 <= at < len(text) and text[u64(at)] & CAPITAL != 0


@tight
def hash_span(text: Array, start: int, end: int) -> Any:
    state = u64(1)
    for at in range(start, end):
        state = absorb(state, text[u64(at)] & CODE)
    return mix(state)


@tight
def hash_visible(text: Array) -> Any:
    """A hash of the text without its white space."""
    state = u64(1)
    for character in text:
        if character >> KIND_SHIFT != SPACE and character & CODE != ord("\n"):
            state = absorb(state, character & CODE)
    return mix(state)
