"""From the signals of pairs to their scores and relations: a few hard rules, and otherwise the fitted model."""

from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE
from streamdedup.methods.hybrid.forest import Model
from streamdedup.methods.hybrid.reasons import Cause, likeliest_cause
from streamdedup.methods.hybrid.signals import Signals

_LEAST_KNOWN, _LEAST_REUSED = 0.3, 0.5  # A pair that reaches neither is not worth the model's time.
_SHORTEST_EXCERPT = 18  # By weight: about three words. Fewer stand in a longer text by chance.
_FEW_EDITS = 3
_SOON_HOURS = 120
_SHORTEST_SENTENCE = 6  # By weight: two short words, or two characters.


class Ruling(NamedTuple):
    """For each pair: its relation, its score, and the `Cause` that decided it."""

    relations: Array
    scores: Array
    causes: Array


def is_close(signals: Signals) -> Array:
    """Returns whether each pair shares enough to be judged by the model. It is fitted on no others."""
    is_excerpt = (signals["known"] >= _LEAST_KNOWN) & (signals["shared"] >= _SHORTEST_EXCERPT)
    close: Array = is_excerpt | (signals["reused"] >= _LEAST_REUSED)
    return close


def has_same_words(signals: Signals) -> Array:
    """Returns whether each pair differs by noise alone, which makes a copy at any threshold, however late."""
    differences = ("changed", "edits", "moved_runs", "respellings", "inflections", "title_edits", "title_moved_runs")
    doubts = ("added_tail", "swapped_signs", "added_tags", "dropped_tags", "relinked_handle", "title_swapped_tails")
    same: Array = ~np.any([signals[name] for name in (*differences, *doubts)], axis=0)
    return same


def hard_rules(signals: Signals) -> dict[Cause, Array]:
    """Returns, for each rule, the pairs that it forbids to be copies at any threshold."""
    has_few_edits = (signals["is_brief"] > 0) | (signals["edits"] <= _FEW_EDITS)
    is_title_negated = (signals["title_negations"] > 0) & (signals["title_edits"] == 1)
    is_marked = (signals["title_corrections"] > 0) | ((signals["corrections"] > 0) & (signals["is_brief"] > 0))
    # A crawler that takes a sidebar or a paywall for the body gives every story of a site the same one.
    is_other_title = (signals["title_not_in_lead"] >= 0.6) & (signals["title_changed"] > 0.6)
    is_body_apart = signals["title_not_in_body"] >= np.where(signals["edits"] == 0, 0.3, 0.6)
    is_other_title |= is_body_apart & (signals["title_novel_swaps"] > 0)
    is_kept_whole = (signals["has_titles"] > 0) & (signals["title_edits"] == 0) & (signals["reused"] > 0.95)
    return {
        Cause.OTHER_TITLE: is_other_title,
        Cause.OTHER_LINK: (signals["are_bare"] > 0) & (signals["same_link"] == 0),
        Cause.CORRECTS: is_marked,
        Cause.NEGATED: ((signals["bare_negations"] > 0) & has_few_edits) | is_title_negated,
        Cause.EXTENDS: is_kept_whole & (signals["added_ending_share"] >= 0.2) & (signals["is_brief"] == 0),
        Cause.TOO_LONG: signals["is_truncated"] > 0,
    }


def lone_differences(signals: Signals) -> dict[Cause, Array]:
    """Returns more such rules, for pairs that differ in one telling way only. The labelled streams have few of them."""
    edits, is_untitled_article = signals["edits"], (signals["is_brief"] == 0) & (signals["has_titles"] == 0)
    is_turned = ((signals["turns"] > 0) & (signals["swaps"] == 0)) | (signals["reversals"] > 0)
    return {
        Cause.TURNED: (signals["is_brief"] > 0) & (edits == 1) & is_turned,
        Cause.SWAPPED: is_untitled_article
        & (edits >= 2)
        & (signals["novel_swaps"] == edits)
        & (signals["inner_swaps"] > 0),
        Cause.OTHER_PASSAGE: is_untitled_article & (edits <= 2) & (signals["replaced_share"] >= 0.07),
        Cause.RECURS: _may_be_recurring(signals),
    }


def _may_be_recurring(signals: Signals) -> Array:
    """Returns whether each post may be the next of an automatic series, in which only the link or the tickers change.

    The words cannot tell that from a repost, so we pass it on unless it comes soon after, with the same tickers.
    """
    is_soon = (signals["hours_apart"] > 0) & (signals["hours_apart"] < _SOON_HOURS)
    has_other_tickers = (signals["same_link"] == 0) & (signals["other_tags_share"] > 0)
    recurring: Array = (signals["is_brief"] > 0) & (has_other_tickers | ((signals["relinked_handle"] > 0) & ~is_soon))
    return recurring


def rule_on(signals: Signals, same_id: Array, model: Model, least_score: float) -> Ruling:
    """Judges pairs that are not identical."""
    table = np.array([signals[name] for name in model.signals], np.float32).T
    close = is_close(signals)
    rules = {Cause.CHANGED: same_id & close & _has_changed(signals), **hard_rules(signals), **lone_differences(signals)}
    may_be_copy = close & ~np.any(list(rules.values()), axis=0)
    scores = np.zeros(len(close))
    is_certain = may_be_copy & has_same_words(signals)
    is_open = may_be_copy & ~is_certain
    scores[is_certain], scores[is_open] = 1, model.copy.chances(np.ascontiguousarray(table[is_open]))
    is_copy = scores >= least_score

    others = close & ~is_copy
    is_extension = (signals["reused"] >= 0.9) & (signals["added_ending"] > 0.8 * signals["added"])
    is_update = others & (same_id | rules[Cause.CORRECTS] | (is_extension & (signals["swaps"] == 0)))
    is_update[others] |= model.same_story.chances(np.ascontiguousarray(table[others])) >= 0.5
    is_update &= same_id | ~(rules[Cause.OTHER_LINK] | rules[Cause.OTHER_TITLE] | rules[Cause.SWAPPED])

    causes = likeliest_cause(signals, is_copy, is_update)
    causes[is_certain] = Cause.SAME_WORDS
    for cause, holds in reversed(rules.items()):
        causes[holds & close] = cause
    return Ruling(np.where(is_copy, COPY, np.where(is_update, UPDATE, DIFFERENT)), scores, causes)


def _has_changed(signals: Signals) -> Array:
    """A publisher who sends an id again with a new word, figure or sentence means it to be read."""
    has_grown = signals["added"] >= np.where(signals["is_brief"], 1, _SHORTEST_SENTENCE)
    swaps = ("swaps", "swapped_signs", "swapped_tails", "moved_runs")
    additions = ("new_figures", "negations", "turns", "title_added")
    changed: Array = has_grown | np.any([signals[name] > 0 for name in (*swaps, *additions)], axis=0)
    return changed
