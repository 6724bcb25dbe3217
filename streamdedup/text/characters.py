"""Folds away width, case, traditional script and invisible characters, and tells what kind each character is.

A folded character is a 32-bit value: its kind above, and its code point below.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamdedup.arrays.kernels import Array, absorb, helper, kernel, mix, tight, u64
from streamdedup.arrays.ragged import Ragged

CODE = (1 << 21) - 1
KIND_SHIFT = 24
# UNSPACED is any script but Han that puts no spaces between words. EXPANDS never leaves the table.
SPACE, PAUSE, STOP, SYMBOL, HAN, UNSPACED, LETTER, DIGIT, EXPANDS = range(9)

TABLE_PATH = Path(__file__).with_name("fold_table.npz")
TABLE_SIZE = 0x32400  # Above this lie only tags, variation selectors and private use: all invisible.
LONGEST_EXPANSION = 4


def fold_all(texts: Sequence[str]) -> Ragged:
    """The folded characters of each text."""
    return Ragged(*_fold_rows(*Ragged.of_texts(texts), *_tables()))


def fold(text: str) -> str:
    """`text` as it is compared: `fold("Ｎｏ.１ 臺灣") == "no.1 台湾"`."""
    return as_text(fold_all([text]).values)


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


@kernel
def _fold_rows(codes: Array, starts: Array, table: Array, expansions: Array) -> tuple[Array, Array]:
    folded = np.empty(len(codes) + (1 << 18), np.uint32)
    folded_starts = np.zeros(len(starts), np.int64)
    size = 0
    for row in range(len(starts) - 1):
        text = codes[starts[row] : starts[row + 1]]
        needed = size + len(text) * (LONGEST_EXPANSION + 1)
        if needed > len(folded):
            folded = _grown(folded, size, needed + len(codes) - starts[row + 1] + size // 2)
        size += _fold_into(folded[size:], text, table, expansions)
        folded_starts[row + 1] = size
    return folded[:size], folded_starts


@helper
def _grown(values: Array, used: int, capacity: int) -> Array:
    larger = np.empty(capacity, values.dtype)
    for at in range(used):
        larger[at] = values[at]
    return larger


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
            size += folded[size] != 0
    return size


@tight
def kind_at(text: Array, at: int) -> Any:
    """Beyond either end of the text lies space."""
    return np.int64(text[u64(at)] >> KIND_SHIFT) if 0 <= at < len(text) else SPACE


@tight
def code_at(text: Array, at: int) -> Any:
    return np.int64(text[u64(at)] & CODE) if 0 <= at < len(text) else 0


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
