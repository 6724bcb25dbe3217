"""Reads stored evidence, of either format, into tokens: a unit's codes, shape, category and weight."""

import functools
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, count_bits, helper, i64, kernel, tight, u64
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid.evidence import FIRST_FIGURE, FIRST_FULL_WORD, FIRST_WORD, NEGATES
from streamdedup.text import lexicon, uses
from streamdedup.text.shapes import FIRST_CAPITALISED, FIRST_SPELLING, length_in
from streamdedup.text.units import ASIDE, FLAG_BITS, role_of

# Categories. Those before `TAG` are a text's content; the others can come and go without changing what it says.
WORD, NAME, BRACKETED, FIGURE, LABEL, DATE, CLOCK, NEGATION, QUALIFIER, TURN, UP, DOWN, CORRECTION = range(13)
TAG, SIGN, TAIL, CREDIT, LIGHT = range(13, 18)
CATEGORIES = LIGHT + 1

_CATEGORY_OF_USE = np.zeros(FIRST_SPELLING, np.uint8)
for _use, _category in {
    uses.NEGATION: NEGATION,
    uses.TURN: TURN,
    uses.UP: UP,
    uses.DOWN: DOWN,
    uses.SIGN: SIGN,
    uses.CORRECTION: CORRECTION,
    uses.DATE: DATE,
    uses.CLOCK: CLOCK,
    uses.LABEL: LABEL,
    uses.PADDED: FIGURE,
    uses.BELOW: LABEL,
    uses.ABOVE: LABEL,
    uses.HANDLE: LABEL,
    uses.TAG: TAG,
    uses.TAIL: TAIL,
    uses.CREDIT: CREDIT,
    uses.NAME: NAME,
}.items():
    _CATEGORY_OF_USE[_use] = _category
_CATEGORY_OF_ROLE = np.zeros(8, np.uint8)
_CATEGORY_OF_ROLE[[lexicon.LIGHT, lexicon.NEGATION, lexicon.QUALIFIER]] = LIGHT, NEGATION, QUALIFIER
_CATEGORY_OF_ROLE[lexicon.CORRECTION] = CORRECTION

# Weights are in thirds of a Chinese character. A word weighs its length, since longer words are rarer.
CHARACTER_WEIGHT = 3
_WORD_WEIGHT, _HEAVIEST_WORD = 6, 9


class Span(NamedTuple):
    """Where a new text starts and ends among its document's tokens, and where the old one does among its own."""

    start: int
    end: int
    old_start: int
    old_end: int


class Tokens(NamedTuple):
    """Room for one document's tokens: the title's, and then the body's.

    `wide` has each token's wide code without its flags; it is set only for titles and briefs. alignment.py sets
    `states`, and terms.py sets `terms`.
    """

    wide: Array
    narrow: Array
    shapes: Array
    categories: Array
    weights: Array
    states: Array
    terms: Array

    @classmethod
    def room_for(cls, most: int) -> "Tokens":
        wide, narrow = np.empty((2, most), np.int32)
        return cls(wide, narrow, np.empty(most, np.uint32), *np.empty((4, most), np.uint8))


@helper
def read_tokens(stored: Array, shapes_at: int, classes: Array, tokens: Tokens) -> tuple[int, int]:
    """Reads one document's evidence. Returns where its body starts among `tokens`, and where it ends.

    `shapes_at` is from its trailer, and `classes` is `narrow_classes()`.
    """
    wide, narrow, shapes, categories = tokens.wide, tokens.narrow, tokens.shapes, tokens.categories
    body, form = i64(stored[evidence.TITLE_UNITS_AT]), stored[evidence.FORM_AT]
    is_brief, is_extended = form & (evidence.EXTENDED - 1) == evidence.BRIEF, form >= evidence.EXTENDED

    at, size = evidence.HEAD_BYTES, 0
    while at < shapes_at and (is_brief or size < body):
        code = _read_four_bytes(stored, at)
        wide[size], narrow[size] = code >> FLAG_BITS, evidence.narrow(code)
        category = _CATEGORY_OF_ROLE[role_of(code)]
        categories[size] = BRACKETED if category == WORD and code & ASIDE else category
        at, size = at + 4, size + 1
    wide_end = size
    while at < shapes_at:
        code = i64(stored[u64(at)])
        if code >= evidence.FIRST_WORD_BYTE:
            if code >= evidence.FIRST_FIGURE_BYTE:
                at, code = at + 1, code << 8 | stored[u64(at + 1)]
            at, code = at + 1, code << 8 | stored[u64(at + 1)]
        narrow[u64(size)] = code
        at, size = at + 1, size + 1

    for token in range(size):
        shapes[u64(token)] = 0
    if is_extended:
        _read_shapes(stored[at:], wide_end, shapes[:size])
    for token in range(wide_end):
        category, weight = _classify(narrow[token], i64(shapes[token]), categories[token], is_extended)
        categories[token], tokens.weights[token] = category, weight
    table = classes[int(is_extended)]
    for token in range(wide_end, size):
        index = u64(token)
        found = table[_first_byte(narrow[index]) << u64(8) | u64(shapes[index])]
        categories[index], tokens.weights[index] = found >> 8, found
    _forget_title_case(categories, 0, body)
    _forget_title_case(categories, body, wide_end)
    return body, size


@tight
def _read_shapes(stored: Array, wide_count: int, shapes: Array) -> None:
    """`stored` begins with a document's flags. `shapes` has a 0 for each of its tokens, of which the first are wide."""
    at = u64((len(shapes) + 7) // 8)
    for start in range(0, len(shapes), 8):
        flags = u64(stored[u64(start // 8)])
        while flags:
            token = start + count_bits(~flags & (flags - u64(1)))  # The place of the lowest bit.
            if token < wide_count:
                shapes[u64(token)], at = _read_four_bytes(stored, i64(at)), at + u64(4)
            else:
                shapes[u64(token)], at = stored[at], at + u64(1)
            flags &= flags - u64(1)


@tight
def _first_byte(code: int) -> Any:
    return u64(code >> 16 if code >= FIRST_FIGURE else code >> 8 if code >= FIRST_WORD else code)


@functools.cache
def narrow_classes() -> Array:
    """Returns `_classify` as a table: by format, then by a narrow code's first byte and its shape."""
    table = np.empty((2, 1 << 16), np.uint16)
    _fill_narrow_classes(table)
    return table


@kernel
def _fill_narrow_classes(table: Array) -> None:
    for is_extended in range(2):
        for index in range(1 << 16):
            byte, shape = index >> 8, index & 0xFF
            code = byte << 16 if byte >= evidence.FIRST_FIGURE_BYTE else byte << 8 if byte > NEGATES else byte
            by_code = NEGATION if code == NEGATES else LIGHT if FIRST_WORD <= code < FIRST_FULL_WORD else WORD
            category, weight = _classify(code, shape, by_code, is_extended == 1)
            table[is_extended, index] = category << 8 | weight


@tight
def _read_four_bytes(stored: Array, at: int) -> int:
    value = 0
    for byte in range(4):
        value |= i64(stored[u64(at + byte)]) << 8 * byte
    return value


@tight
def _classify(code: int, shape: int, category_by_code: int, is_extended: bool) -> tuple[int, int]:
    """Returns a token's category and weight."""
    use, category = shape & 0xFF, i64(category_by_code)
    weight = _WORD_WEIGHT if code >= FIRST_WORD or shape > 0xFF else CHARACTER_WEIGHT
    if 0 < use < FIRST_SPELLING:
        return i64(_CATEGORY_OF_USE[use]), weight
    if code >= FIRST_FIGURE:
        return FIGURE, weight
    if category == LIGHT:
        return LIGHT, 0
    if category == NEGATION and is_extended:
        category = WORD if use else TURN  # Format 1's lexicon takes "note" for "not", and 停 (stop) for a negation.
    if use:
        weight = min(max(length_in(shape), CHARACTER_WEIGHT), _HEAVIEST_WORD)
    return NAME if category == WORD and use >= FIRST_CAPITALISED else category, weight


@tight
def _forget_title_case(categories: Array, start: int, end: int) -> None:
    """Where Nearly Every Word Has A Capital, a capital does not show a name."""
    names = words = 0
    for token in range(start, end):
        if categories[token] == NAME:
            names += 1
        elif categories[token] == WORD:
            words += 1
    if names >= 3 and names > 4 * words:
        for token in range(start, end):
            if categories[token] == NAME:
                categories[token] = WORD
