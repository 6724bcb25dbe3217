"""A document's index keys, sketch and evidence, from its units.

A min-hash key is shared with a probability equal to the Jaccard similarity of two texts' shingles. Boilerplate and
templates crowd those keys, so the others are made of what sets a story apart: its title, its lead and its figures.
"""

from typing import Any

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, absorb, helper, kernel, mix, tight, u64
from streamdedup.methods.hybrid import evidence
from streamdedup.text.lexicon import LIGHT
from streamdedup.text.units import (
    ASIDE,
    CALENDAR,
    CHARACTER,
    FIGURE,
    FLAG_BITS,
    KIND,
    MOST_BRIEF_UNITS,
    WORD,
    role_of,
    weight_of,
)

WHOLE_KEY, TITLE_KEY, LEAD_KEY, FIGURES_KEY, FIRST_MIN_HASH = range(5)
KEY_COUNT = FIRST_MIN_HASH + 6

_LEAD_WEIGHT = 80
_OPENING_SHINGLES = 160
_LEAST_TITLE_WEIGHT = 6
_SHARED_MIN_HASHES = 2  # Those that a brief makes as an article does, so that either can find the other.
_LOW_BITS = u64(0x0101010101010101)


@kernel
def sign_documents(units: Array, starts: Array, sketches: Array, keys: Array) -> tuple[Array, Array]:
    """A row for each two texts, a title and a body. Returns the evidence, and where each document's begins."""
    stored = np.empty(4 * len(units) + evidence.HEAD_BYTES * len(keys), np.uint8)
    stored_starts = np.zeros(len(keys) + 1, np.int64)
    hashes, shingles = np.empty(len(units) + 4, np.uint64), np.empty(len(units) + 1, np.uint64)
    for row in range(len(keys)):
        first, split, end = starts[2 * row], starts[2 * row + 1], starts[2 * row + 2]
        # A title with no body is itself the text, and one too long for a title runs on into the body.
        split = first if split == end else min(split, first + MOST_BRIEF_UNITS)
        title, body = units[first:split], units[split:end]
        whole = _hash_all(units[first:end])
        sketches[row, 0] = _fill_keys(title, body, hashes, shingles, keys[row])
        keys[row, WHOLE_KEY] = whole | u64(1)
        stored_starts[row + 1] = stored_starts[row] + evidence.write(title, body, whole, stored[stored_starts[row] :])
    return stored, stored_starts


@tight
def _fill_keys(title: Array, body: Array, hashes: Array, shingles: Array, keys: Array) -> Any:
    """Returns the sketch."""
    keys[TITLE_KEY] = _opening_key(TITLE_KEY, title, _LEAST_TITLE_WEIGHT, 1 << 30)
    keys[LEAD_KEY] = _opening_key(LEAD_KEY, body, _LEAD_WEIGHT, _LEAD_WEIGHT)
    count, figures = _content(body, hashes)
    keys[FIGURES_KEY] = _key(FIGURES_KEY, figures) if figures else 0

    is_brief = len(body) <= MOST_BRIEF_UNITS
    size = _shingle(hashes, count, shingles, False)
    for column in range(FIRST_MIN_HASH, FIRST_MIN_HASH + _SHARED_MIN_HASHES if is_brief else KEY_COUNT):
        # Every third is of the opening alone, which finds a copy that was cut short or grew.
        span = min(size, _OPENING_SHINGLES) if (column - FIRST_MIN_HASH) % 3 == 0 else size
        keys[column] = _key(column, _least(shingles[:span], column))
    if is_brief:
        size = _shingle(hashes, count, shingles, True)
        for column in range(FIRST_MIN_HASH + _SHARED_MIN_HASHES, KEY_COUNT):
            keys[column] = _key(column, _least(shingles[:size], column))
    return _vote(shingles[:size])


@tight
def _key(column: int, value: Any) -> Any:
    return mix(absorb(column + 1, value)) | u64(1)


@tight
def _hash_all(units: Array) -> Any:
    """Each unit is hashed with its place and the hashes are summed, which unlike a chain can be vectorised."""
    total = u64(0)
    for at in range(len(units)):
        total += mix((units[at] >> u64(FLAG_BITS)) + u64(at) * GOLDEN)
    return mix(total)


@tight
def _opening_key(column: int, units: Array, least_weight: int, most_weight: int) -> Any:
    state, weight = u64(1), 0
    for unit in units:
        if not unit & u64(ASIDE):
            state, weight = absorb(state, unit >> u64(FLAG_BITS)), weight + weight_of(unit & u64(KIND))
            if weight >= most_weight:
                break
    return _key(column, state) if weight >= least_weight else u64(0)


@helper
def _content(units: Array, hashes: Array) -> tuple[int, Any]:
    """Writes the units but for light words, after four of padding. Returns their count, and a hash of the figures."""
    hashes[:4] = 0
    count = 0
    figures = u64(0)
    for unit in units:
        kind = unit & u64(KIND)
        hashes[u64(4 + count)] = unit >> u64(FLAG_BITS) << u64(1) | u64(kind != CHARACTER)
        count += not (kind == WORD and role_of(unit) == LIGHT)
        is_figure = unit & u64(KIND | CALENDAR) == FIGURE  # A byline or a footer brings dates and times of its own.
        figures += (unit >> u64(FLAG_BITS)) * u64(is_figure)
    return count, figures


@tight
def _shingle(hashes: Array, count: int, shingles: Array, is_short: bool) -> int:
    """One shingle ends at each unit: 5 characters or 3 words, or if `is_short`, 3 characters or 2 words."""
    for at in range(count):
        last = hashes[at + 4]
        pair = last + hashes[at + 3] * u64(0xD6E8FEB86659FD93)
        three = pair + hashes[at + 2] * u64(0xA0761D6478BD642F)
        five = three + hashes[at + 1] * u64(0xE7037ED1A0B428DB) + hashes[at] * u64(0x8EBC6AF09C88C6E3)
        is_word = last & u64(1)
        shingles[at] = mix((pair if is_word else three) if is_short else (three if is_word else five))
    shingles[count] = 0
    return max(count, 1)


@tight
def _least(shingles: Array, column: int) -> Any:
    multiplier = mix(column + 1) | u64(1)
    least = ~u64(0)
    for at in range(len(shingles)):
        least = min(least, shingles[at] * multiplier)
    return least


@tight
def _vote(shingles: Array) -> Any:
    """A SimHash with equal weights. Each sum counts eight bits at once, a byte for each, so 255 shingles at a time."""
    sketch = u64(0)
    for bit in range(8):
        even = odd = u64(0)  # The bytes' totals, widened to 16 bits.
        for start in range(0, min(len(shingles), 0xFFFF - 255), 255):
            block = shingles[start : start + 255]
            ayes = u64(0)
            for at in range(len(block)):
                ayes += block[at] >> u64(bit) & _LOW_BITS
            even += ayes & u64(0x00FF00FF00FF00FF)
            odd += ayes >> u64(8) & u64(0x00FF00FF00FF00FF)
        voters = min(len(shingles), 0xFFFF - 255)
        for byte in range(8):
            total = (odd if byte & 1 else even) >> u64(16 * (byte >> 1)) & u64(0xFFFF)
            sketch |= u64(2 * np.int64(total) > voters) << u64(8 * byte + bit)
    return sketch
