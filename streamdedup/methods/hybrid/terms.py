"""Looks for each token's term anywhere in both documents. A term is a word, a figure, or two characters in a row.

A copy is often retitled or reordered, but from the same words. A term that is in one title and its own body, and
nowhere in the other document, is what that story is about and the other is not. A site's name is in neither body.
"""

from typing import Any

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, i64, kernel, table_size, tight, u64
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
    table = np.empty(4 * _ROOM * longest + 4096, np.uint8)
    new_flags, old_flags = np.empty(new.starts[-1], np.uint8), np.empty(old.starts[-1], np.uint8)
    _find_in_rows(new.narrow, new.starts, old.narrow, old.starts, table, new_flags, old_flags)
    return new_flags, old_flags


@kernel
def _find_in_rows(
    new: Array, new_starts: Array, old: Array, old_starts: Array, table: Array, new_flags: Array, old_flags: Array
) -> None:
    """A place in `table` has a bit for each of the four parts: the new title and body, then the old ones.

    Four bits higher, it has the same for the opening of each part.
    """
    for title in range(0, len(new_starts) - 1, 2):
        tokens = new_starts[title + 2] - new_starts[title] + old_starts[title + 2] - old_starts[title]
        places = max(table_size(_ROOM * tokens), 2048)
        for place in range(places):
            table[place] = 0
        for step in range(8):  # The first four steps enter the parts' terms, and the next four look them up.
            part, is_new = step % 4, step % 4 < 2
            codes, starts, flags = (new, new_starts, new_flags) if is_new else (old, old_starts, old_flags)
            start, end = starts[title + part % 2], starts[title + part % 2 + 1]
            if step < 4:
                for at in range(start, end):
                    table[_place_of(codes, at, end, places)] |= (0b10001 if at - start < _LEAD_TOKENS else 1) << part
                continue
            own, other, lead = (0b0011, 0b1100, 0b10_0000) if is_new else (0b1100, 0b0011, 0b1000_0000)
            carried = 0  # A character is also part of the term that starts before it.
            for at in range(start, end):
                parts = table[_place_of(codes, at, end, places)]
                found = (IN_OTHER if parts & other else 0) | (IN_TITLE_AND_BODY if parts & own == own else 0)
                found |= IN_LEAD if parts & lead else 0
                is_character = codes[u64(at)] < FIRST_WORD
                flags[u64(at)] = found | carried if is_character else found
                carried = found if is_character else 0


@tight
def _place_of(codes: Array, at: int, end: int, places: int) -> Any:
    code = i64(codes[u64(at)])
    following = i64(codes[u64(at + 1)]) if code < FIRST_WORD and at + 1 < end else 0
    return (u64(code << 24 | following) * GOLDEN >> u64(32)) * u64(places) >> u64(32)
