"""Looks for each token's term anywhere in both documents. A term is a word, a figure, or two characters in a row.

A copy is often retitled or reordered, but from the same words. A term that is in one title and its own body, and
nowhere in the other document, is what that story is about and the other is not. A site's name is in neither body.
"""

from typing import Any

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, count_bits, i64, kernel, table_size, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_WORD
from streamdedup.methods.hybrid.tokens import Tokens

# A token's flags: the other document has its term; both the title and the body of its own document have it; the opening
# of its own body has it.
IN_OTHER, IN_TITLE_AND_BODY, IN_LEAD = 1, 2, 4

_LEAD_TOKENS = 150
_ROOM = 8  # The table has 16 places or more for each token, since it does not tell colliding terms apart.


def find_terms(new: Tokens, old: Tokens) -> tuple[Array, Array]:
    """Returns the flags of each new token, and of each old one. Document `i` of one is paired with `i` of the other."""
    longest = int((np.diff(new.starts[::2]) + np.diff(old.starts[::2])).max())
    table, places = np.empty(4 * _ROOM * longest + 4096, np.uint8), np.empty(longest, np.uint32)
    new_flags, old_flags = np.empty(new.starts[-1], np.uint8), np.empty(old.starts[-1], np.uint8)
    _find_in_rows(new.narrow, new.starts, old.narrow, old.starts, table, places, new_flags, old_flags)
    return new_flags, old_flags


@kernel
def _find_in_rows(
    new: Array,
    new_starts: Array,
    old: Array,
    old_starts: Array,
    table: Array,
    places: Array,
    new_flags: Array,
    old_flags: Array,
) -> None:
    """A place in `table` has a bit for each of the four parts: the new title and body, then the old ones.

    Four bits higher, it has the same for the opening of each part. `places` is room for each token's place.
    """
    for title in range(0, len(new_starts) - 1, 2):
        tokens = new_starts[title + 2] - new_starts[title] + old_starts[title + 2] - old_starts[title]
        size = max(table_size(_ROOM * tokens), 2048)
        for place in range(size):
            table[u64(place)] = 0
        for is_entered in range(2):
            before = 0
            for part in range(4):
                codes, starts, flags = (new, new_starts, new_flags) if part < 2 else (old, old_starts, old_flags)
                start, end = starts[title + part % 2], starts[title + part % 2 + 1]
                if is_entered:
                    _look_up(codes[start:end], places[before:], table, part < 2, flags[start:end])
                else:
                    _enter(codes[start:end], places[before:], table[:size], part)
                before += end - start


@tight
def _enter(codes: Array, places: Array, table: Array, part: int) -> None:
    """Finds the places in a loop of their own, which compiles to vector instructions."""
    shift = u64(64 - count_bits(u64(len(table) - 1)))
    for at in range(len(codes) - 1):
        places[u64(at)] = _hash_term(codes[u64(at)], codes[u64(at + 1)]) >> shift
    if len(codes):
        places[len(codes) - 1] = _hash_term(codes[len(codes) - 1], np.int32(0)) >> shift
    for at in range(min(len(codes), _LEAD_TOKENS)):
        table[places[u64(at)]] |= 0b10001 << part
    for at in range(_LEAD_TOKENS, len(codes)):
        table[places[u64(at)]] |= 1 << part


@tight
def _look_up(codes: Array, places: Array, table: Array, is_new: bool, flags: Array) -> None:
    """Only the first loop takes one token at a time. The others compile to vector instructions."""
    for at in range(len(codes)):
        flags[u64(at)] = table[places[u64(at)]]
    own, other, lead = (0b0011, 0b1100, 0b10_0000) if is_new else (0b1100, 0b0011, 0b1000_0000)
    for at in range(len(codes)):
        parts = flags[u64(at)]
        found = IN_OTHER * (parts & other != 0) | IN_TITLE_AND_BODY * (parts & own == own)
        flags[u64(at)] = places[u64(at)] = found | IN_LEAD * (parts & lead != 0)
    for at in range(1, len(codes)):  # A character is also part of the term that starts before it.
        are_characters = max(codes[u64(at - 1)], codes[u64(at)]) < FIRST_WORD
        flags[u64(at)] |= places[u64(at - 1)] * are_characters


@tight
def _hash_term(code: Any, following: Any) -> Any:
    return u64(i64(code) << 24 | i64(following) * (code < FIRST_WORD)) * GOLDEN
