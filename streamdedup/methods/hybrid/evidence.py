"""What is stored of a document so that a later one can be aligned with it: a short code for each unit, in order.

    8 bytes   hash of the whole document        1 byte   units in the title        1 byte   form of the body
    title     4 bytes a unit: 24 bits of its hash, and its flags
    body      if BRIEF, as the title. Otherwise 1 byte a character, 2 a word and 3 a figure.

A run of narrow codes still matches only its own text, while in a headline one unit decides, so there each is wide.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, helper, tight, u64
from streamdedup.text.lexicon import LIGHT, NEGATION
from streamdedup.text.units import CHARACTER, FLAG_BITS, KIND, MOST_BRIEF_UNITS, WORD, role_of

BRIEF, ARTICLE, TRUNCATED = range(3)
MOST_BODY_UNITS = 120_000
HEAD_BYTES = 10

# The first byte of a narrow code tells its kind.
_FIRST_WORD_BYTE, _FIRST_FIGURE_BYTE = 192, 240
NEGATES = _FIRST_WORD_BYTE - 1  # Any negation, in one byte.
FIRST_WORD, FIRST_FIGURE = _FIRST_WORD_BYTE << 8, _FIRST_FIGURE_BYTE << 16
FIRST_FULL_WORD = FIRST_WORD + 256  # Light words come before the others.


class Evidence(NamedTuple):
    """`title` and `brief` hold wide codes. `body` holds narrow ones, also where it was stored as a brief."""

    form: int
    title: Array
    brief: Array
    body: Array


@tight
def write(title: Array, body: Array, whole: Any, out: Array) -> int:
    """Returns the bytes written, at most `HEAD_BYTES` and 4 a unit."""
    for byte in range(8):
        out[byte] = whole >> u64(8 * byte)
    form = BRIEF if len(body) <= MOST_BRIEF_UNITS else ARTICLE if len(body) <= MOST_BODY_UNITS else TRUNCATED
    out[8], out[9] = len(title), form
    size = _write_wide(title, out, HEAD_BYTES)
    if form == BRIEF:
        return _write_wide(body, out, size)
    for unit in body[:MOST_BODY_UNITS]:
        code = narrow(_widen(unit))
        if code >= FIRST_WORD:
            if code >= FIRST_FIGURE:
                out[u64(size)] = code >> 16
                size += 1
            out[u64(size)] = code >> 8
            size += 1
        out[u64(size)] = code
        size += 1
    return size


@tight
def whole_hash(stored: Array) -> Any:
    whole = u64(0)
    for byte in range(8):
        whole |= u64(stored[byte]) << u64(8 * byte)
    return whole


@tight
def are_articles(first: Array, second: Array) -> bool:
    return bool(first[9] != BRIEF and second[9] != BRIEF)


@tight
def body_start(stored: Array) -> int:
    return HEAD_BYTES + 4 * int(stored[8])


@helper
def read(stored: Array) -> Evidence:
    form, at = int(np.int64(stored[9])), body_start(stored)
    title, brief = _read_wide(stored[HEAD_BYTES:at]), _read_wide(stored[at:] if form == BRIEF else stored[:0])
    if form == BRIEF:
        return Evidence(form, title, brief, narrowed(brief))
    body = np.empty(len(stored) - at, np.int32)
    size = 0
    while at < len(stored):
        code = np.int64(stored[u64(at)])
        if code >= _FIRST_WORD_BYTE:
            if code >= _FIRST_FIGURE_BYTE:
                at, code = at + 1, code << 8 | stored[u64(at + 1)]
            at, code = at + 1, code << 8 | stored[u64(at + 1)]
        body[u64(size)] = code
        at, size = at + 1, size + 1
    return Evidence(form, title, brief, body[:size])


@tight
def narrow(wide: int) -> int:
    hashed, kind = wide >> FLAG_BITS, wide & KIND
    if role_of(wide) == NEGATION:
        return NEGATES
    if kind == CHARACTER:
        return hashed * NEGATES >> 24
    if kind == WORD:
        if role_of(wide) == LIGHT:
            return FIRST_WORD + (hashed >> 16)
        return FIRST_FULL_WORD + (hashed * (_FIRST_FIGURE_BYTE - _FIRST_WORD_BYTE - 1) >> 16)
    return FIRST_FIGURE + (hashed >> 4)


@helper
def narrowed(wide: Array) -> Array:
    codes = np.empty(len(wide), np.int32)
    for at in range(len(wide)):
        codes[at] = narrow(wide[at])
    return codes


@tight
def _widen(unit: Any) -> Any:
    return np.int64(unit >> u64(40) << u64(FLAG_BITS) | unit & u64((1 << FLAG_BITS) - 1))


@tight
def _write_wide(units: Array, out: Array, size: int) -> int:
    for unit in units:
        for byte in range(4):
            out[u64(size + byte)] = _widen(unit) >> 8 * byte
        size += 4
    return size


@helper
def _read_wide(stored: Array) -> Array:
    codes = np.zeros(len(stored) // 4, np.int64)
    for at in range(4 * len(codes)):
        codes[at >> 2] |= np.int64(stored[at]) << 8 * (at & 3)
    return codes
