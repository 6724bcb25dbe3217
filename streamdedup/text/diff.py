"""What differs between two texts, for people to read. Verdicts do not depend on it."""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal

Change = Literal["same", "dropped", "added"]
Piece = tuple[Change, str]

_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"  # Thai, Lao, Chinese and Japanese.
# A word or a number, or else any one character, with the white space before it. White space can also end the text.
_TOKEN = re.compile(rf"\s*+(?:[^\W{_UNSPACED}]+(?:[.,]\d+)*|\S)|\s+")
_CLAUSE = re.compile(r"[^.!?,;。！？，；]+[.!?,;。！？，；]*|[.!?,;。！？，；]+")
# difflib's work grows with the pairs of parts, and far faster with the pairs that are equal, as in repetitive text.
_MOST_PAIRS = 1_000_000
_MOST_EQUAL_PAIRS = 30_000


def diff(earlier: str, later: str) -> list[Piece]:
    """Returns pieces in order. `earlier` is all but the added ones, and `later` is all but the dropped ones."""
    pieces = (piece for piece in _compare(earlier, later, may_use_clauses=True) if piece[1])
    runs = itertools.groupby(pieces, key=lambda piece: piece[0])
    return [(change, "".join(text for _, text in run)) for change, run in runs]


def _compare(earlier: str, later: str, may_use_clauses: bool = False) -> Iterator[Piece]:
    """Aligns short texts by tokens. Long ones are aligned by clauses first, and what cannot be is replaced whole."""
    if earlier == later:
        yield "same", earlier
    elif aligned := _align(_TOKEN.findall(earlier), _TOKEN.findall(later)):
        for old, new in aligned:
            yield from _replace(old, new)
    elif may_use_clauses and (aligned := _align(_CLAUSE.findall(earlier), _CLAUSE.findall(later))):
        for old, new in aligned:
            yield from _compare(old, new)
    else:
        yield from _replace(earlier, later)


def _align(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]] | None:
    """Pairs each matching part, and each stretch between matches. Returns None if that would take too long.

    White space is left out of the matching, so that wrapping lines elsewhere changes nothing else.
    """
    if len(old) * len(new) > _MOST_PAIRS:
        return None
    old_keys, new_keys = (["".join(part.split()) for part in parts] for parts in (old, new))
    new_counts = Counter(new_keys)
    if sum(new_counts[key] for key in old_keys) > _MOST_EQUAL_PAIRS:
        return None
    matcher = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=False)
    aligned: list[tuple[str, str]] = []
    for operation, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        old_parts, new_parts = old[old_start:old_end], new[new_start:new_end]
        if operation == "equal":
            aligned += zip(old_parts, new_parts, strict=True)
        else:
            aligned.append(("".join(old_parts), "".join(new_parts)))
    return aligned


def _replace(old: str, new: str) -> Iterator[Piece]:
    """Replaces the white space at the start apart from the rest, since often only one of the two differs."""
    old_rest, new_rest = old.lstrip(), new.lstrip()
    for before, after in ((old.removesuffix(old_rest), new.removesuffix(new_rest)), (old_rest, new_rest)):
        if before == after:
            yield "same", before
        else:
            yield "dropped", before
            yield "added", after
