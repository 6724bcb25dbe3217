"""What a judgement found, and how that is put to an editor."""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, tight


class Cause(IntEnum):
    """What decided a pair."""

    SAME = 0
    REPOST = 1
    REWRITE = 2
    EXTENDS = 3
    CORRECTS = 4
    CHANGED = 5
    TOO_LONG = 6
    FIGURES = 7
    SWAPPED = 8
    NEGATED = 9
    REORDERED = 10
    OTHER_TITLE = 11
    OTHER_PASSAGE = 12
    UNSURE = 13
    LITTLE_SHARED = 14


class Signals(NamedTuple):
    """What the score of two articles is made of. All but the last are shares, from 0 to 1."""

    new_figures: float
    title_gap: float
    inserted: float
    appended: float
    swapping: float
    log_known: float


class Findings(NamedTuple):
    """`known` is the share of the later text found in the earlier, and `reused` the reverse. Briefs have no score."""

    cause: float
    known: float
    reused: float
    swaps: float
    swapped_figures: float
    score: float
    signals: Signals


NO_SIGNALS = Signals(0.0, 0.0, 0.0, 0.0, 0.0, 0.0)


@tight
def at_a_glance(cause: Cause, known: float, reused: float) -> Findings:
    """For a pair that was settled before any edit was counted."""
    return Findings(float(cause.value), known, reused, 0.0, 0.0, 0.0, NO_SIGNALS)


_REASONS = {
    Cause.SAME: "the same text",
    Cause.REPOST: "{known} of it came before, with only light edits",
    Cause.REWRITE: "the same story in other words: {known} of it came before",
    Cause.EXTENDS: "adds to an earlier message: {new} of it is new",
    Cause.CORRECTS: "marked as a correction of an earlier message",
    Cause.CHANGED: "changed since it last came under this id",
    Cause.TOO_LONG: "too long to be compared in full, and not identical",
    Cause.FIGURES: "{known} of it came before, but with {figures}",
    Cause.SWAPPED: "{known} of it came before, but with another name or word in the same place",
    Cause.NEGATED: "{known} of it came before, but one of the two denies or qualifies what the other states",
    Cause.REORDERED: "the same words came before, but in an order that can change their meaning",
    Cause.OTHER_TITLE: "{known} of its text came before, but under a title about something else",
    Cause.OTHER_PASSAGE: "{known} of it came before, but around a different passage",
    Cause.UNSURE: "{known} of it came before, which leaves too many differences for a copy",
    Cause.LITTLE_SHARED: "only {known} of it came before",
}
_EXCERPT = "an excerpt: {known} of it came before, in a longer message"
_LONGEST_EXCERPT = 0.6


def reasons_for(causes: Array, known: Array, reused: Array, swapped_figures: Array) -> list[str]:
    columns = causes.astype(int), _in_percent(known), reused < _LONGEST_EXCERPT, swapped_figures.astype(int)
    return list(map(_reason, *(column.tolist() for column in columns)))


@functools.lru_cache(maxsize=4096)
def _reason(cause: int, known: int, is_shorter: bool, swapped_figures: int) -> str:
    figures = f"{swapped_figures} different figures" if swapped_figures > 1 else "a different figure"
    template = _EXCERPT if cause == Cause.REPOST and is_shorter else _REASONS[Cause(cause)]
    return template.format(known=f"{known}%", new=f"{100 - known}%", figures=figures)


def details_of(found: Findings) -> dict[str, str]:
    details = {
        "later text found in the earlier": _percent(found.known),
        "earlier text found in the later": _percent(found.reused),
        "places with swapped words": f"{found.swaps:.0f}",
        "swapped figures": f"{found.swapped_figures:.0f}",
    }
    if found.signals.log_known:
        details["figures that are new"] = _percent(found.signals.new_figures)
        details["title terms the other lacks"] = _percent(found.signals.title_gap)
        details["score"] = f"{found.score:+.1f}"
    return details


def _percent(share: float) -> str:
    return f"{_in_percent(np.array(share))}%"


def _in_percent(shares: Array) -> Array:
    """Never 0 or 100 unless it is exactly that."""
    return np.where((shares > 0) & (shares < 1), np.clip(shares * 100, 1, 99), shares * 100).round().astype(int)
