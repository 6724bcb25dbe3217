"""What a judgement found, and how that is put to an editor."""

from enum import IntEnum
from typing import NamedTuple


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


_REASONS = {
    Cause.SAME: "the same text",
    Cause.REPOST: "{known} of it came before, and no fact differs",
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


def reason_for(found: Findings) -> str:
    count = int(found.swapped_figures)
    figures = f"{count} different figures" if count > 1 else "a different figure"
    is_excerpt = found.cause == Cause.REPOST and found.reused < _LONGEST_EXCERPT
    template = _EXCERPT if is_excerpt else _REASONS[Cause(int(found.cause))]
    return template.format(known=_percent(found.known), new=_percent(1 - found.known), figures=figures)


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
    """Never 0% or 100% unless it is exactly that."""
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"
