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

from streamdedup.kernels.jit import Array, helper, i64, tight, u64
from streamdedup.kernels.ragged import Spans
from streamdedup.text.lexicon import LIGHT, NEGATION
from streamdedup.text.noise import Marks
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


def room_for(units: int, documents: int) -> Array:
    """Returns enough bytes for the evidence of so many documents, with so many units between them."""
    return np.empty(_MOST_UNIT_BYTES * units + (HEAD_BYTES + _TRAILER_BYTES) * documents, np.uint8)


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
    at_every_byte = np.ndarray(max(len(stored.values) - _TRAILER_BYTES + 1, 0), TRAILER, stored.values, strides=1)
    trailers[is_extended] = at_every_byte[stored.ends[is_extended] - _TRAILER_BYTES]
    return trailers


@helper
def write_codes(units: Array, body: int, whole: Any, codes: Array, stored: Array) -> int:
    """Writes a document's evidence in format 1, and returns its size. Its title is `units[:body]`.

    `codes` is room for a number for each unit.
    """
    form = BRIEF if len(units) - body <= MOST_BRIEF_UNITS else ARTICLE
    if len(units) - body > MOST_BODY_UNITS:
        form = TRUNCATED
    size = _write_four_bytes(i64(whole), stored, 0)
    size = _write_four_bytes(i64(whole) >> 32, stored, size)
    stored[TITLE_UNITS_AT], stored[FORM_AT], size = body, form, HEAD_BYTES
    wide_end = len(units) if form == BRIEF else body
    for at in range(wide_end):
        size = _write_four_bytes(_widen(units[u64(at)]), stored, size)
    return _write_narrow_codes(units[wide_end : body + MOST_BODY_UNITS], codes, stored, size)


@helper
def extend(stored: Array, shapes_at: int, shapes: Array, text_hash: Any, marks: Marks) -> int:
    """Turns the `shapes_at` bytes that `write_codes` wrote into format 2, and returns their new size."""
    body = i64(stored[TITLE_UNITS_AT])
    wide_end = len(shapes) if stored[FORM_AT] == BRIEF else body
    stored[FORM_AT] |= EXTENDED
    size = _write_shapes(shapes[: body + MOST_BODY_UNITS], wide_end, stored, shapes_at)
    for value in (i64(text_hash), i64(text_hash) >> 32, i64(marks.links) >> 32, shapes_at):
        size = _write_four_bytes(value, stored, size)
    stored[size] = marks.flags
    return size + 1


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
def _write_shapes(shapes: Array, wide_end: int, stored: Array, size: int) -> int:
    """Shapes of 0 come too irregularly for a branch, so each shape is written, and the next overwrites a 0."""
    end = len(shapes)
    for start in range(0, end - 7, 8):
        stored[u64(size)], size = _flags_of(shapes, start, 8), size + 1
    if end % 8:
        stored[u64(size)], size = _flags_of(shapes, end - end % 8, end % 8), size + 1
    for at in range(wide_end):
        shape = i64(shapes[u64(at)])
        _write_four_bytes(shape, stored, size)
        size += 4 * int(shape != 0)
    for at in range(wide_end, end):
        shape = i64(shapes[u64(at)])
        stored[u64(size)] = shape
        size += int(shape != 0)
    return size


@tight
def _flags_of(shapes: Array, start: int, count: int) -> int:
    flags = 0
    for bit in range(count):
        flags |= int(shapes[u64(start + bit)] != 0) << bit
    return flags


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
