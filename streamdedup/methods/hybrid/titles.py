"""Looks for each title's terms in both documents. A term is a word, a figure, or two characters in a row.

A copy is often retitled, but from the same text. A term that is in one title and its own body, and nowhere in the
other document, is what that story is about and the other is not. A site's name is in neither body.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, helper, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_WORD, Evidence, narrowed
from streamdedup.text.lexicon import LIGHT
from streamdedup.text.units import ASIDE, role_of

_TABLE_BITS = 11
_LATER_BODY, _LATER_TITLE, _EARLIER_BODY, _EARLIER_TITLE = 1, 2, 4, 8


class TitleTerms(NamedTuple):
    """Of a title's `terms`: those `in_body`, those `absent` from the other document, and those both (`own`)."""

    terms: int
    in_body: int
    absent: int
    own: int


@helper
def compare_titles(new: Evidence, old: Evidence) -> tuple[TitleTerms, TitleTerms]:
    terms, seen_in = np.zeros(1 << _TABLE_BITS, np.uint32), np.zeros(1 << _TABLE_BITS, np.uint8)
    new_title, old_title = narrowed(new.title), narrowed(old.title)
    for title, where in ((new_title, _LATER_TITLE), (old_title, _EARLIER_TITLE)):
        for at in range(len(title)):
            term = _term_at(title, at)
            place = _place(terms, term)
            terms[place], seen_in[place] = term, seen_in[place] | where
    _scan(new.body, _LATER_BODY, terms, seen_in)
    _scan(old.body, _EARLIER_BODY, terms, seen_in)
    return (
        _count(new.title, new_title, _LATER_BODY, _EARLIER_BODY | _EARLIER_TITLE, terms, seen_in),
        _count(old.title, old_title, _EARLIER_BODY, _LATER_BODY | _LATER_TITLE, terms, seen_in),
    )


@tight
def _scan(body: Array, where: int, terms: Array, seen_in: Array) -> None:
    for at in range(len(body)):
        place = _place(terms, _term_at(body, at))
        if terms[place]:
            seen_in[place] |= where


@tight
def _count(wide: Array, title: Array, own_body: int, other: int, terms: Array, seen_in: Array) -> TitleTerms:
    count = in_body = absent = own = 0
    for at in range(len(title)):
        if wide[at] & ASIDE or role_of(wide[at]) == LIGHT or (title[at] < FIRST_WORD and at + 1 == len(title)):
            continue
        places = seen_in[_place(terms, _term_at(title, at))]
        count, in_body, absent = count + 1, in_body + (places & own_body != 0), absent + (places & other == 0)
        own += places & (own_body | other) == own_body
    return TitleTerms(count, in_body, absent, own)


@tight
def _term_at(codes: Array, at: int) -> Any:
    code = codes[u64(at)]
    following = codes[u64(min(at + 1, len(codes) - 1))] if code < FIRST_WORD else 0
    return np.uint32(u64(code << 24 | following) * GOLDEN >> u64(32) | u64(1))


@tight
def _place(terms: Array, term: Any) -> Any:
    place = u64(term) >> u64(32 - _TABLE_BITS)
    while terms[place] and terms[place] != term:
        place = place + u64(1) & u64((1 << _TABLE_BITS) - 1)
    return place
