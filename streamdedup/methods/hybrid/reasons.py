"""What decided a pair, and how that is put to an editor."""

import functools
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.signals import Signals


class Cause(IntEnum):
    """The rule that decided a pair, or else the difference that weighs most in such a pair."""

    SAME = 0
    SAME_WORDS = 1
    REPOST = 2
    EXCERPT = 3
    REWRITE = 4
    EXTENDS = 5
    CORRECTS = 6
    CHANGED = 7
    TOO_LONG = 8
    OTHER_LINK = 9
    FIGURES = 10
    DATES = 11
    SWAPPED = 12
    NEGATED = 13
    TURNED = 14
    REORDERED = 15
    OTHER_TITLE = 16
    OTHER_PASSAGE = 17
    LONG_AFTER = 18
    UNSURE = 19
    LITTLE_SHARED = 20
    RECURS = 21


class Findings(NamedTuple):
    """The columns of a pair's findings. All but the first are signals."""

    cause: float
    known: float
    reused: float
    swaps: float
    swapped_figures: float
    new_figures: float
    title_novel_share: float
    hours_apart: float


_REASONS = {
    Cause.SAME: "the same text",
    Cause.SAME_WORDS: "the same words, apart from such things as punctuation, links, tags or the publisher's name",
    Cause.REPOST: "{known} of it came before, with only light edits",
    Cause.EXCERPT: "an excerpt: {known} of it came before, in a longer message",
    Cause.REWRITE: "the same story, partly in other words: {known} of it came before",
    Cause.EXTENDS: "adds to an earlier message: {new} of it is new",
    Cause.CORRECTS: "marked as a correction of an earlier message",
    Cause.CHANGED: "changed since it last came under this id",
    Cause.TOO_LONG: "too long to be compared in full, and not identical",
    Cause.OTHER_LINK: "little but a link or a picture, and not the same one as before",
    Cause.FIGURES: "{known} of it came before, but with {figures}",
    Cause.DATES: "{known} of it came before, but with another date or time",
    Cause.SWAPPED: "{known} of it came before, but with another name or word in the same place",
    Cause.NEGATED: "{known} of it came before, but one of the two denies what the other states",
    Cause.TURNED: "{known} of it came before, but one of the two has a word that can change the meaning",
    Cause.REORDERED: "the same words came before, but in an order that can change their meaning",
    Cause.OTHER_TITLE: "{known} of its text came before, but under a title about something else",
    Cause.OTHER_PASSAGE: "{known} of it came before, but around a different passage",
    Cause.LONG_AFTER: "{known} of it came before, but so long ago that it may be news again",
    Cause.RECURS: "{known} of it came before, but with another link, like the next of a series of automatic posts",
    Cause.UNSURE: "{known} of it came before, but the two differ too much for a copy",
    Cause.LITTLE_SHARED: "only {known} of it came before",
}


def likeliest_cause(signals: Signals, is_copy: Array, is_update: Array) -> Array:
    """Returns the `Cause` that best explains each of the model's rulings: the first of these that holds."""
    known, reused, edits, swaps = signals["known"], signals["reused"], signals["edits"], signals["swaps"]
    changed_figures, has_no_swaps = signals["changed_figure_share"], swaps == 0
    titles_differ = (signals["title_novel_swaps"] > 0) & has_no_swaps
    other_passage = signals["replaced_share"] + signals["other_opening_share"]
    # A kind of edit explains a ruling if it makes up more than a quarter of them all.
    quarter = edits / 4
    is_turned = (signals["turn_share"] > 0.25) | (signals["longer_names"] > quarter)
    conditions = {
        Cause.EXCERPT: is_copy & (reused < 0.6) & (known > reused),
        Cause.REWRITE: is_copy & (known < 0.7),
        Cause.REPOST: is_copy,
        Cause.EXTENDS: is_update & (known < reused - 0.1) & (changed_figures == 0),
        Cause.LITTLE_SHARED: known < 0.45,
        Cause.OTHER_TITLE: (signals["title_mutual_novel_share"] >= 0.4) | titles_differ,
        Cause.FIGURES: changed_figures >= 0.1,
        Cause.DATES: signals["swapped_dates"] > quarter,
        Cause.TURNED: is_turned & has_no_swaps,
        Cause.OTHER_PASSAGE: (other_passage >= 0.1) & (signals["is_brief"] == 0),
        Cause.SWAPPED: swaps + signals["swapped_tails"] + signals["swapped_signs"] > quarter,
        Cause.REORDERED: (signals["moved_runs"] > 0) & (known > 0.9),
        Cause.LONG_AFTER: (signals["hours_apart"] > 20) & (known > 0.9),
        Cause.UNSURE: ~is_copy,
    }
    causes: Array = np.array(list(conditions))[np.array(list(conditions.values())).argmax(axis=0)]
    return causes


def reasons_for(findings: Array) -> list[str]:
    """Returns the reason for each row of findings."""
    found = Findings(*findings.T)
    columns = np.array([found.cause, _in_percent(np.array(found.known)), found.swapped_figures], np.int64)
    return list(map(_reason, *columns.tolist()))


@functools.lru_cache(maxsize=4096)
def _reason(cause: int, known: int, swapped_figures: int) -> str:
    if (cause, known) == (Cause.REPOST, 100):
        return "all of it came before, in a slightly different message"
    if (cause, known) == (Cause.LITTLE_SHARED, 0):
        return "next to none of it came before"
    figures = f"{swapped_figures} different figures" if swapped_figures > 1 else "a different figure"
    return _REASONS[Cause(cause)].format(known=f"{known}%", new=f"{100 - known}%", figures=figures)


def details_of(found: Findings) -> dict[str, str]:
    """Returns the findings as labels and values."""
    details = {
        "later text found in the earlier": _percent(found.known),
        "earlier text found in the later": _percent(found.reused),
        "places with swapped words": f"{found.swaps:.0f}",
        "swapped figures": f"{found.swapped_figures:.0f}",
        "figures that are new": f"{found.new_figures:.0f}",
        "title terms the other lacks": _percent(found.title_novel_share),
    }
    if found.hours_apart > 0:
        details["hours apart"] = f"{found.hours_apart:,.1f}"
    return details


def _percent(share: float) -> str:
    return f"{_in_percent(np.array(share))}%"


def _in_percent(shares: Array) -> Array:
    """Rounds to whole percents, but never to 0 or 100 unless it is exactly that."""
    return np.where((shares > 0) & (shares < 1), np.clip(shares * 100, 1, 99), shares * 100).round().astype(int)
