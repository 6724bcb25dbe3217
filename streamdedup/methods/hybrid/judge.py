"""From the signals of pairs to their scores and relations: a few hard rules, and otherwise the fitted model."""

from typing import NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, UPDATE
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.forest import Forest, Model
from streamdedup.methods.hybrid.reasons import Cause, likeliest_cause
from streamdedup.methods.hybrid.signals import Signals

_LEAST_KNOWN, _LEAST_REUSED = 0.3, 0.5  # A pair that reaches neither is not worth the model's time.
_SHORTEST_EXCERPT = 18  # By weight: about three words. Fewer stand in a longer text by chance.
_FEW_EDITS = 3
_SOON_HOURS = 120
_SHORTEST_SENTENCE = 6  # By weight: two short words, or two characters.
_MOST, _SOME = 0.6, 0.3  # Shares of a title.

_WORD_DIFFERENCES = ("changed", "edits", "moved_runs", "respellings", "inflections", "title_edits", "title_moved_runs")
_DOUBTFUL_NOISE = ("odd_tags", "swapped_signs", "title_swapped_tails")
_SWAPS = ("swaps", "swapped_signs", "swapped_tails", "moved_runs")
_ADDITIONS = ("new_figures", "negations", "turn_share", "title_added")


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
    return ~_has_any(signals, _WORD_DIFFERENCES + _DOUBTFUL_NOISE)


def vetoes(signals: Signals) -> dict[Cause, Array]:
    """Returns, for each hard rule, the pairs that it forbids to be copies at any threshold."""
    is_brief, edits = signals["is_brief"] > 0, signals["edits"]
    is_title_negated = (signals["title_negations"] > 0) & (signals["title_edits"] == 1)
    is_turned = ((signals["turn_share"] > 0) & (signals["swaps"] == 0)) | (signals["reversal_share"] > 0)
    return {
        Cause.OTHER_TITLE: _has_other_title(signals),
        Cause.OTHER_LINK: (signals["are_bare"] > 0) & (signals["same_link"] == 0),
        Cause.CORRECTS: (signals["title_corrections"] > 0) | ((signals["corrections"] > 0) & is_brief),
        Cause.NEGATED: ((signals["bare_negations"] > 0) & (is_brief | (edits <= _FEW_EDITS))) | is_title_negated,
        Cause.TOO_LONG: signals["is_truncated"] > 0,
        Cause.TURNED: is_brief & (edits == 1) & is_turned,
        Cause.RECURS: is_brief & _may_recur(signals),
    }


def _has_other_title(signals: Signals) -> Array:
    """A crawler that takes a sidebar or a paywall for the body gives every story of a site the same one."""
    is_lead_apart = (signals["title_not_in_lead"] >= _MOST) & (signals["title_changed"] > _MOST)
    has_swaps = _has_any(signals, ("title_novel_swaps", "title_swapped_tails"))
    is_body_apart = has_swaps & (signals["title_not_in_body"] >= _SOME)
    other: Array = is_lead_apart | (is_body_apart & (signals["edits"] == 0))
    return other


def _may_recur(signals: Signals) -> Array:
    """A notice about one ticker, or a mere caption, comes again in the same words, and its news is behind the link.

    The words cannot tell that from a repost, so we pass it on unless it is known to come soon after.
    """
    is_soon = (signals["hours_apart"] > 0) & (signals["hours_apart"] < _SOON_HOURS)
    is_notice = (signals["handles"] == 1) | (signals["shared"] < _SHORTEST_EXCERPT)
    recurs: Array = is_notice & (signals["same_link"] == 0) & ~is_soon
    return recurs


def _has_changed(signals: Signals) -> Array:
    """A publisher who sends an id again with a new word, figure or sentence means it to be read."""
    has_grown = signals["added"] >= np.where(signals["is_brief"], 1, _SHORTEST_SENTENCE)
    changed: Array = has_grown | _has_any(signals, _SWAPS + _ADDITIONS)
    return changed


def _has_any(signals: Signals, names: tuple[str, ...]) -> Array:
    return np.asarray(np.array([signals[name] for name in names], np.bool_).any(axis=0))


def forms_of(signals: Signals) -> dict[str, Array]:
    """Returns the pairs that each of the model's forests is for. One word is news in a headline, and not in a body."""
    has_titles, is_brief = signals["has_titles"] > 0, signals["is_brief"] > 0
    return {"titled": has_titles, "untitled": ~(has_titles | is_brief), "brief": is_brief & ~has_titles}


def rule_on(signals: Signals, same_id: Array, model: Model, least_score: float) -> Ruling:
    """Judges pairs that are not identical."""
    table = np.array([signals[name] for name in model.signals], np.float32).T
    close = is_close(signals)
    rules = vetoes(signals)
    if same_id.any():
        rules = {Cause.CHANGED: same_id & _has_changed(signals), **rules}
    forbidden = np.array(list(rules.values())) & close
    is_forbidden = forbidden.any(axis=0)

    may_be_copy = close & ~is_forbidden
    is_certain = may_be_copy & has_same_words(signals)
    is_open = may_be_copy & ~is_certain
    scores = is_certain.astype(np.float64)
    for form, is_of_form in forms_of(signals).items():
        _ask(model.copy[form], table, is_open & is_of_form, scores)
    is_copy = scores >= least_score

    is_related = close & ~is_copy & (same_id | ~(rules[Cause.OTHER_LINK] | rules[Cause.OTHER_TITLE]))
    story_chances = np.zeros(len(close))
    _ask(model.same_story, table, is_related, story_chances)
    is_update = is_related & (same_id | rules[Cause.CORRECTS] | _only_goes_on(signals) | (story_chances >= 0.5))

    causes = likeliest_cause(signals, is_copy, is_update)
    causes[is_certain] = Cause.SAME_WORDS
    if is_forbidden.any():
        causes[is_forbidden] = np.array(list(rules))[forbidden.argmax(axis=0)[is_forbidden]]
    return Ruling(np.where(is_copy, COPY, np.where(is_update, UPDATE, DIFFERENT)), scores, causes)


def _ask(forest: Forest, table: Array, chosen: Array, chances: Array) -> None:
    """Writes the forest's chances for the chosen rows of `table`."""
    if chosen.any():
        chances[chosen] = forest.chances(np.ascontiguousarray(table[chosen]))


def _only_goes_on(signals: Signals) -> Array:
    """Returns whether the new text keeps nine tenths of the old, and has four fifths of its additions at the end."""
    adds_at_end = signals["added_ending_share"] > 0.8 * (1 - signals["known"])
    goes_on: Array = (signals["reused"] >= 0.9) & adds_at_end & (signals["swaps"] == 0)
    return goes_on
