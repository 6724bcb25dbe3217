"""Looks for each token's term anywhere in both documents. A term is a word, a figure, or two characters in a row.

A copy is often retitled or reordered, but from the same words. A term that is in one title and its own body, and
nowhere in the other document, is what that story is about and the other is not. A site's name is in neither body.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import GOLDEN, Array, count_bits, helper, i64, table_size, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_WORD
from streamdedup.methods.hybrid.tokens import Span, Tokens

# A token's flags: the other document has its term; both the title and the body of its own document have it; the opening
# of its own body has it.
IN_OTHER, IN_TITLE_AND_BODY, IN_LEAD = 1, 2, 4

# A place in the table has a bit for each of the four parts that have the term: the new title and body, then the old
# ones. Four bits higher, it has the same for the opening of each part.
_NEW_PARTS, _OLD_PARTS, _NEW_LEAD, _OLD_LEAD = 0b0011, 0b1100, 0b0010 << 4, 0b1000 << 4
_LEAD_TOKENS = 150
_ROOM = 8  # The table has 16 places or more for each token, since it does not tell colliding terms apart.


class TermRoom(NamedTuple):
    """A hash table of terms, and each token's place in it."""

    table: Array
    places: Array

    @classmethod
    def of(cls, most_tokens: int) -> "TermRoom":
        return cls(np.empty(8 * _ROOM * most_tokens + 4096, np.uint8), np.empty(2 * most_tokens, np.uint32))


@helper
def find_terms(new: Tokens, old: Tokens, titles: Span, bodies: Span, room: TermRoom) -> None:
    """Sets the `terms` of both documents' tokens."""
    table = room.table[: max(table_size(_ROOM * (bodies.end + bodies.old_end)), 2048)]
    for place in range(len(table)):
        table[u64(place)] = 0
    for is_entered in range(2):
        before = 0
        for part in range(4):
            span = bodies if part % 2 else titles
            tokens, start, end = (new, span.start, span.end) if part < 2 else (old, span.old_start, span.old_end)
            if is_entered:
                _look_up(tokens.narrow[start:end], room.places[before:], table, part < 2, tokens.terms[start:end])
            else:
                _enter(tokens.narrow[start:end], room.places[before:], table, part)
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
    own, other, lead = (_NEW_PARTS, _OLD_PARTS, _NEW_LEAD) if is_new else (_OLD_PARTS, _NEW_PARTS, _OLD_LEAD)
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
