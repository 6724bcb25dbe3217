"""A document's index keys and its sketch, from its units. Stored indexes hold these, so they must never change.

Two texts share a min-hash key with a probability equal to the Jaccard similarity of their shingles. Boilerplate and
templates crowd those keys, so the others are made of what sets a story apart: its title, its lead and its figures.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import GOLDEN, Array, absorb, helper, mix, tight, u64
from streamdedup.text import uses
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
_LEAST_TITLE_WEIGHT = 6
_HEADLINE_WEIGHT = 36
_OPENING_SHINGLES = 160
_SHARED_MIN_HASHES = 2  # Those that a brief makes as an article does, so that either can find the other.
_PADDING = 4  # Zeros before the first unit, so that a shingle can end at every unit.
_LOW_BITS = u64(0x0101010101010101)


class KeyRoom(NamedTuple):
    """Room for the hashes of one document's content, and for its shingles."""

    hashes: Array
    shingles: Array

    @classmethod
    def of(cls, most_units: int) -> "KeyRoom":
        return cls(np.zeros(most_units + _PADDING + 1, np.uint64), np.empty(most_units + 1, np.uint64))


@helper
def hash_whole(units: Array) -> Any:
    """Each unit is hashed with its place and the hashes are summed, which unlike a chain can be vectorised."""
    total = u64(0)
    for at in range(len(units)):
        total += mix((units[at] >> u64(FLAG_BITS)) + u64(at) * GOLDEN)
    return mix(total)


@helper
def fill_keys(units: Array, body: int, unit_uses: Array, room: KeyRoom, keys: Array) -> Any:
    """Writes all of a document's keys but the whole-text one, and returns its sketch.

    Its title is `units[:body]`.
    """
    is_brief = len(units) - body <= MOST_BRIEF_UNITS
    # A text with no title offers its opening as one. So a headline finds its article, and a teaser its full text.
    if not body:
        keys[TITLE_KEY] = _opening_key(TITLE_KEY, units, _LEAST_TITLE_WEIGHT, _HEADLINE_WEIGHT)
    else:
        keys[TITLE_KEY] = _opening_key(TITLE_KEY, units[:body], _LEAST_TITLE_WEIGHT, 1 << 30)
    keys[LEAD_KEY] = _opening_key(LEAD_KEY, units[body:], _LEAD_WEIGHT, _LEAD_WEIGHT)

    count, figures = _gather_content(units, unit_uses, body, len(units), is_brief, room.hashes)
    # Stored indexes hold this key as a float rounds it.
    keys[FIGURES_KEY] = u64(np.float64(_key(FIGURES_KEY, figures)) if figures else 0.0)

    size = max(count, 1)
    for column in range(FIRST_MIN_HASH, KEY_COUNT):
        nth = column - FIRST_MIN_HASH
        is_short = is_brief and nth >= _SHARED_MIN_HASHES
        if nth == 0 or (is_brief and nth == _SHARED_MIN_HASHES):
            _shingle(room.hashes, count, room.shingles, is_short)
        # Every third is of the opening alone, which finds a copy that was cut short or grew.
        span = min(size, _OPENING_SHINGLES) if nth % 3 == 0 else size
        keys[column] = _key(column, _min_hash(room.shingles, span, column))
    return simhash(room.shingles, size)


@tight
def _key(column: int, value: Any) -> Any:
    return mix(absorb(u64(column + 1), u64(value))) | u64(1)


@tight
def _opening_key(column: int, units: Array, least_weight: int, most_weight: int) -> Any:
    """Returns a key of the first units that are no asides, up to `most_weight`; or 0 if they weigh too little."""
    state, weight = u64(1), 0
    for unit in units:
        if not unit & u64(ASIDE):
            state, weight = absorb(state, unit >> u64(FLAG_BITS)), weight + weight_of(unit & u64(KIND))
            if weight >= most_weight:
                break
    return _key(column, state) if weight >= least_weight else u64(0)


@tight
def _gather_content(units: Array, unit_uses: Array, start: int, end: int, skips_tags: bool, hashes: Array) -> Any:
    """Writes the hash of each unit that is no light word. Returns their count, and a hash of the figures.

    Light words and figures come too irregularly for a branch. So each unit is written and only some are counted, and
    each is added to the figures' hash after multiplying by 0 or 1.
    """
    count, figures = 0, u64(0)
    for at in range(start, end):
        if skips_tags and uses.TAG <= unit_uses[u64(at)] <= uses.CREDIT:
            continue
        unit = units[u64(at)]
        kind = unit & u64(KIND)
        hashes[u64(_PADDING + count)] = unit >> u64(FLAG_BITS) << u64(1) | u64(kind != CHARACTER)
        count += int(not (kind == WORD and role_of(unit) == LIGHT))
        is_figure = unit & u64(KIND | CALENDAR) == FIGURE  # A byline or a footer brings dates and times of its own.
        figures += (unit >> u64(FLAG_BITS)) * u64(is_figure)
    return count, figures


@tight
def _shingle(hashes: Array, count: int, shingles: Array, is_short: bool) -> None:
    """Writes the shingle that ends at each unit: 5 characters or 3 words, or if `is_short`, 3 characters or 2 words."""
    for at in range(count):
        last = hashes[at + 4]
        pair = last + hashes[at + 3] * u64(0xD6E8FEB86659FD93)
        three = pair + hashes[at + 2] * u64(0xA0761D6478BD642F)
        five = three + hashes[at + 1] * u64(0xE7037ED1A0B428DB) + hashes[at] * u64(0x8EBC6AF09C88C6E3)
        is_word = last & u64(1)
        shingles[at] = mix((pair if is_word else three) if is_short else (three if is_word else five))
    shingles[count] = 0


@tight
def _min_hash(shingles: Array, size: int, column: int) -> Any:
    multiplier = mix(u64(column + 1)) | u64(1)
    least = ~u64(0)
    for at in range(size):
        least = min(least, shingles[at] * multiplier)
    return least


@helper
def simhash(shingles: Array, size: int) -> Any:
    """Returns the majority of each bit over the shingles.

    One 64-bit sum counts eight bit positions at once, a byte for each. A byte holds 255, so the shingles are summed in
    blocks of that many, and the blocks' bytes are added into the 16-bit fields of `even` and `odd`.
    """
    sketch, voters = u64(0), min(size, 0xFFFF - 255)
    for bit in range(8):
        even = odd = u64(0)
        for start in range(0, voters, 255):
            block = shingles[start : min(start + 255, size)]
            ones = u64(0)
            for at in range(len(block)):
                ones += block[at] >> u64(bit) & _LOW_BITS
            even += ones & u64(0x00FF00FF00FF00FF)
            odd += ones >> u64(8) & u64(0x00FF00FF00FF00FF)
        for byte in range(8):
            total = (odd if byte & 1 else even) >> u64(16 * (byte >> 1)) & u64(0xFFFF)
            sketch |= u64(2 * np.int64(total) > voters) << u64(8 * byte + bit)
    return sketch
