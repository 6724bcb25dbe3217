"""What is stored of a document so that a later one can be aligned with it: a short code for each unit, in order.

    8 bytes   hash of all the units        1 byte   units in the title        1 byte   form of the body
    title     a wide code for each unit: 24 bits of its hash, and its flags
    body      wide codes if it is BRIEF; otherwise narrow ones, of 1 byte a character, 2 a word and 3 a figure

That is all of format 1. Format 2 leaves out the units that are noise, sets `EXTENDED` in the form, and goes on:

    shapes    a bit for each unit that says whether it has one; then 4 bytes for each with a wide code, 1 for the others
    trailer   the fields of `TRAILER`

A run of narrow codes still matches only its own text, while in a headline one unit decides, so there each is wide.
"""

from typing import Any

import numpy as np

from streamdedup.arrays.kernels import Array, i64, kernel, tight, u64
from streamdedup.arrays.ragged import Ragged, Spans
from streamdedup.text.lexicon import LIGHT, NEGATION
from streamdedup.text.units import CHARACTER, FLAG_BITS, KIND, MOST_BRIEF_UNITS, WORD, role_of

BRIEF, ARTICLE, TRUNCATED = range(3)
EXTENDED = 0x80
MOST_BODY_UNITS = 120_000
TITLE_UNITS_AT, FORM_AT, HEAD_BYTES = 8, 9, 10

TRAILER = np.dtype(
    [
        ("text", "<u8"),  # A hash of the title and body as they came, folded and without white space.
        ("links", "<u4"),  # A hash of the body's first link, or of all if it is bare; 0 if it has none.
        ("shapes_at", "<u4"),
        ("flags", "u1"),  # The body's, from text/noise.py.
    ]
)

# The first byte of a narrow code tells its kind.
FIRST_WORD_BYTE, FIRST_FIGURE_BYTE = 192, 240
NEGATES = FIRST_WORD_BYTE - 1  # Any negation of format 1's lexicon, in one byte.
FIRST_WORD, FIRST_FIGURE = FIRST_WORD_BYTE << 8, FIRST_FIGURE_BYTE << 16
FIRST_FULL_WORD = FIRST_WORD + 256  # Light words come before the others.

_MOST_UNIT_BYTES = 9
_TRAILER_BYTES = TRAILER.itemsize


def write(units: Array, bounds: Array, wholes: Array, shapes: Array | None = None, trailers: Any = None) -> Ragged:
    """Returns each document's evidence, in format 1 unless `shapes` and `trailers` are given.

    A row of `bounds` has where a document's title starts among `units`, where its body starts, and where it ends.
    """
    stored = np.empty(_MOST_UNIT_BYTES * len(units) + (HEAD_BYTES + TRAILER.itemsize) * len(bounds), np.uint8)
    starts, shapes_at = np.zeros(len(bounds) + 1, np.int64), np.zeros(len(bounds), np.int64)
    is_extended, codes = shapes is not None, np.empty(min(len(units), MOST_BODY_UNITS), np.uint32)
    shapes = np.empty(0, np.uint32) if shapes is None else shapes
    _write_rows(units, bounds, wholes, shapes, is_extended, codes, stored, starts, shapes_at)
    if is_extended:
        trailers["shapes_at"] = shapes_at
        stored[_trailer_places(starts[1:])] = trailers.view(np.uint8).reshape(-1, TRAILER.itemsize)
    return Ragged(stored, starts)


def wholes_of(stored: Spans) -> Array:
    """Returns each document's hash of all its units."""
    wholes: Array = stored.values[stored.starts[:, None] + np.arange(8)].view("<u8").ravel()
    return wholes


def forms_of(stored: Spans) -> Array:
    forms: Array = stored.values[stored.starts + FORM_AT] & (EXTENDED - 1)
    return forms


def trailers_of(stored: Spans) -> Array:
    """Returns each document's trailer. One in format 1 gets zeros, and a `shapes_at` that is its end."""
    is_extended = stored.values[stored.starts + FORM_AT] >= EXTENDED
    trailers = np.zeros(len(is_extended), TRAILER)
    trailers["shapes_at"] = stored.ends - stored.starts
    trailers[is_extended] = stored.values[_trailer_places(stored.ends[is_extended])].view(TRAILER).ravel()
    return trailers


def _trailer_places(ends: Array) -> Array:
    return ends[:, None] + np.arange(-TRAILER.itemsize, 0)


@kernel
def _write_rows(
    units: Array,
    bounds: Array,
    wholes: Array,
    shapes: Array,
    is_extended: bool,
    codes: Array,
    stored: Array,
    starts: Array,
    shapes_at: Array,
) -> None:
    size = 0
    for row in range(len(bounds)):
        first, body, end = bounds[row, 0], bounds[row, 1], bounds[row, 2]
        form = BRIEF if end - body <= MOST_BRIEF_UNITS else ARTICLE
        if end - body > MOST_BODY_UNITS:
            form, end = TRUNCATED, body + MOST_BODY_UNITS
        wide_end = end if form == BRIEF else body

        for byte in range(8):
            stored[size + byte] = wholes[row] >> u64(8 * byte)
        stored[size + TITLE_UNITS_AT] = body - first
        stored[size + FORM_AT] = form | EXTENDED if is_extended else form
        size += HEAD_BYTES
        for at in range(first, wide_end):
            size = _write_four_bytes(_widen(units[u64(at)]), stored, size)
        size = _write_narrow_codes(units[wide_end:end], codes, stored, size)

        if is_extended:
            shapes_at[row] = size - starts[row]
            size = _write_shapes(shapes, first, wide_end, end, stored, size) + _TRAILER_BYTES
        starts[row + 1] = size


@tight
def _write_narrow_codes(units: Array, codes: Array, stored: Array, size: int) -> int:
    """Codes differ in width too irregularly for a branch. So four bytes are written, and the next code overwrites some.

    The first loop compiles to vector instructions. It leaves each code's bytes, first to last, and then its width.
    """
    for at in range(len(units)):
        code = narrow(_widen(units[u64(at)]))
        two_bytes = 2 << 24 | (code & 0xFF) << 8 | code >> 8
        three_bytes = 3 << 24 | (code & 0xFF) << 16 | code & 0xFF00 | code >> 16
        codes[u64(at)] = three_bytes if code >= FIRST_FIGURE else two_bytes if code >= FIRST_WORD else 1 << 24 | code
    for at in range(len(units)):
        code = i64(codes[u64(at)])
        _write_four_bytes(code, stored, size)
        size += code >> 24
    return size


@tight
def _write_shapes(shapes: Array, first: int, wide_end: int, end: int, stored: Array, size: int) -> int:
    """Shapes of 0 come too irregularly for a branch, so each shape is written, and the next overwrites a 0."""
    for start in range(first, end, 8):
        flags = 0
        for bit in range(8):
            flags |= ((start + bit < end) & (shapes[u64(min(start + bit, end - 1))] != 0)) << bit
        stored[u64(size)] = flags
        size += 1
    for at in range(first, wide_end):
        shape = i64(shapes[u64(at)])
        _write_four_bytes(shape, stored, size)
        size += 4 * int(shape != 0)
    for at in range(wide_end, end):
        shape = i64(shapes[u64(at)])
        stored[u64(size)] = shape
        size += int(shape != 0)
    return size


@tight
def _write_four_bytes(value: int, stored: Array, size: int) -> int:
    for byte in range(4):
        stored[u64(size + byte)] = value >> 8 * byte
    return size + 4


@tight
def _widen(unit: Any) -> Any:
    return i64(unit >> u64(40) << u64(FLAG_BITS) | unit & u64((1 << FLAG_BITS) - 1))


@tight
def narrow(wide: int) -> int:
    """Returns the narrow code of the unit that has this wide code."""
    hashed, kind = wide >> FLAG_BITS, wide & KIND
    if role_of(wide) == NEGATION:
        return NEGATES
    if kind == CHARACTER:
        return hashed * NEGATES >> 24
    if kind == WORD:
        if role_of(wide) == LIGHT:
            return FIRST_WORD + (hashed >> 16)
        return FIRST_FULL_WORD + (hashed * (FIRST_FIGURE_BYTE - FIRST_WORD_BYTE - 1) >> 16)
    return FIRST_FIGURE + (hashed >> 4)
