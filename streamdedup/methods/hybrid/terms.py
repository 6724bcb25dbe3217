"""A hash table of the terms of two documents, which tells whether a token is *novel*: nowhere in the other one.

An entry has a term, and below it a byte of flags for where the term stands: four for the new document, and then the
same four for the old.
"""

from typing import Any

from streamdedup.kernels.jit import Array, helper, i64, tight, u64

IN_TITLE, IN_LEAD, IN_BODY, REPEATED = 1, 2, 4, 8
ANYWHERE = IN_TITLE | IN_BODY
NEW_SHIFT, OLD_SHIFT = 0, 4


@tight
def note_term(terms: Array, token: Any, places: int, shift: int) -> None:
    """Notes that a token stands in these places of the document that has this shift."""
    slot = _slot_of(terms, token)
    places |= REPEATED * int(terms[slot] & u64(ANYWHERE << shift) != 0)
    terms[slot] |= u64(token["term"]) << u64(8) | u64(places << shift)


@helper
def places_of(terms: Array, tokens: Array, at: int) -> int:
    """Returns the flags of a token's term. A character is also found by the pair that it ends."""
    places = i64(terms[_slot_of(terms, tokens[at])] & u64(0xFF))
    if at and tokens[at]["weight"] == tokens[at - 1]["weight"] == 1:
        places |= i64(terms[_slot_of(terms, tokens[at - 1])] & u64(0xFF))
    return places


@tight
def _slot_of(terms: Array, token: Any) -> Any:
    term, mask = u64(token["term"]), u64(len(terms) - 1)
    slot = term & mask
    while terms[slot] and terms[slot] >> u64(8) != term:
        slot = (slot + u64(1)) & mask
    return slot
