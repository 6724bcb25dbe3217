"""From the signals of pairs to their scores and relations: a few hard rules, and otherwise the fitted model."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, UPDATE
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.boilerplate import OTHER_OUTLET
from streamdedup.methods.hybrid.forest import Model, chances
from streamdedup.methods.hybrid.signals import Signals

_SOON_HOURS = 120
_SHORTEST_STATEMENT = 7  # By weight: three words say nothing by themselves.
_LONGEST_CAPTION = 24
_LONGEST_TEASER = 160
_LONGEST_STATUS = 400
_MOST, _SOME = 0.6, 0.3  # Shares of a title.
_SURE = 12.0  # Log-odds that round to a score of 1.


class Cause(IntEnum):
    """What decided a pair: the model, or else a rule."""

    MODEL = 0
    SAME = 1
    SAME_WORDS = 2
    LITTLE_SHARED = 3
    TOO_LONG = 4
    CODES = 5
    CHANGED = 6
    UNCHANGED = 7
    CORRECTS = 8
    OTHER_LINK = 9
    OTHER_TITLE = 10
    RECURS = 11
    EXCHANGED = 12
    NEW_FACT = 13
    TAUGHT = 14


class Opinion(NamedTuple):
    """What the general judge thinks of each pair. `log_odds` is the model's, even where a rule has overruled it.

    `table` has the signals that the model read, a row for each pair.
    """

    causes: Array
    scores: Array
    log_odds: Array
    table: Array

    def where(self, chosen: Array) -> "Opinion":
        return Opinion(*(column[chosen] for column in self))


def vetoes(signals: Signals) -> dict[Cause, Array]:
    """Returns, for each hard rule, the pairs that it forbids to be copies at any threshold."""
    return {
        Cause.CORRECTS: signals["corrections"] > 0,
        Cause.OTHER_LINK: (signals["are_bare"] > 0) & (signals["same_link"] == 0),
        Cause.OTHER_TITLE: _has_other_title(signals),
        Cause.NEW_FACT: _changes_a_fact(signals),
        Cause.EXCHANGED: (signals["exchanges"] > 0) & (signals["small_edits"] + signals["title_swaps"] <= 2),
        Cause.RECURS: _may_recur(signals),
    }


def _changes_a_fact(signals: Signals) -> Array:
    """A desk that rewrites a story makes many small edits. Where there are few, each was made to say something."""
    is_brief, edits = signals["is_brief"] > 0, signals["edits"] + signals["title_edits"]
    small_edits = signals["small_edits"] + signals["title_swaps"]
    swaps_figure = (signals["framed_figure_swaps"] > 0) | (
        is_brief & (signals["figure_swaps"] > 0) & (small_edits <= 3)
    )
    is_negated = (signals["bare_negations"] > 0) & (is_brief | (small_edits <= 3))
    is_turned = (signals["sign_swaps"] > 0) | ((signals["bare_turns"] + signals["reversals"] > 0) & (edits <= 1))
    swaps_address = (signals["address_swaps"] > 0) & (small_edits <= 3)
    # Another outlet brings synonyms, captions and summaries of its own, so there the model weighs these.
    says_more = ((signals["most_sentence"] >= 4) & (small_edits <= 2)) | (
        (signals["inserted_facts"] > 0) & (edits <= 2)
    )
    says_more |= (signals["most_replaced_inside"] >= _LONGEST_CAPTION) & (small_edits <= 2)
    is_own_edit = (signals["outlets"] != OTHER_OUTLET) & (says_more | ((signals["lone_swaps"] > 0) & (edits <= 1)))
    return np.asarray((swaps_figure & (small_edits <= 6)) | is_negated | is_turned | swaps_address | is_own_edit)


def _has_other_title(signals: Signals) -> Array:
    """A crawler that takes a sidebar or a paywall for the body gives every story of a site the same one."""
    is_lead_apart = (signals["title_not_in_lead"] >= _MOST) & (signals["title_changed"] > _MOST)
    has_swaps = signals["title_slot_swaps"] + signals["tail_swaps"] > 0
    return np.asarray(is_lead_apart | (has_swaps & (signals["title_not_in_body"] >= _SOME) & (signals["edits"] == 0)))


def _may_recur(signals: Signals) -> Array:
    """A notice about one ticker, or a mere caption, comes again in the same words, and its news is behind the link.

    The words cannot tell that from a repost, so we pass it on unless it is known to come soon after.
    """
    is_soon = (signals["hours_apart"] > 0) & (signals["hours_apart"] < _SOON_HOURS)
    is_notice = (signals["is_brief"] > 0) & ((signals["handles"] == 1) | (signals["own_shared"] < _SHORTEST_STATEMENT))
    return np.asarray(is_notice & (signals["same_link"] == 0) & ~is_soon)


def has_same_words(signals: Signals) -> Array:
    """Returns whether each pair differs by noise alone, which makes a copy at any threshold."""
    doubts = ("changes", "tail_swaps", "added_tails", "tag_swaps", "moves", "excused", "old_excused")
    return np.asarray((sum(signals[name] for name in doubts) == 0) & (signals["same_link"] != 0))


def is_teaser(signals: Signals) -> Array:
    """Returns whether the new text is only the start of the old, and is short or ends in an ellipsis."""
    is_short = (signals["length"] <= _LONGEST_TEASER) & (signals["reused"] <= 0.5)
    return np.asarray((signals["is_only_cut"] > 0) & (is_short | (signals["is_cut"] > 0)))


def form_opinion(signals: Signals, model: Model) -> Opinion:
    """Judges pairs that are not identical."""
    table = np.array([signals[name] for name in model.signals], np.float32).T
    is_close, is_brief, is_version = (signals[name] > 0 for name in ("is_close", "is_brief", "is_version"))
    log_odds = np.full(len(table), -_SURE)
    for forest, chosen in ((model.brief, is_close & is_brief), (model.article, is_close & ~is_brief)):
        if chosen.any():
            log_odds[chosen] = forest.log_odds(table[chosen])

    # Between versions of one thing, any change that is not noise is news. The first rule that holds decides.
    forbidden = vetoes(signals)
    has_changed = signals["changes"] + signals["moves"] + signals["tail_swaps"] + signals["added_tails"] > 0
    rules = {
        Cause.CHANGED: is_version & ((has_changed & ~is_teaser(signals)) | forbidden[Cause.OTHER_LINK]),
        Cause.UNCHANGED: is_version,
        Cause.LITTLE_SHARED: ~is_close,
        **forbidden,
        Cause.SAME_WORDS: has_same_words(signals),
        Cause.MODEL: is_close,
    }
    causes = np.array(list(rules))[np.array(list(rules.values())).argmax(axis=0)]
    is_certain = (causes == Cause.UNCHANGED) | (causes == Cause.SAME_WORDS)
    return Opinion(causes, np.where(causes == Cause.MODEL, chances(log_odds), is_certain), log_odds, table)


def relations_of(signals: Signals, opinion: Opinion, is_copy: Array, is_keyed: Array, model: Model) -> Array:
    """Tells, of the pairs that are no copies, those that are of one story. Items that only share an id are not."""
    causes, is_close = opinion.causes, signals["is_close"] > 0
    is_related = is_close & ~is_copy & (causes != Cause.OTHER_LINK) & (causes != Cause.OTHER_TITLE)
    # A word that is swapped in several places, with nothing else changed, is most often the subject.
    has_other_subject = (signals["novel_swaps"] == signals["edits"]) & (signals["edits"] >= 2)
    is_related &= ~has_other_subject | (signals["figure_swaps"] + signals["turns"] + signals["date_swaps"] > 0)
    is_likely = np.zeros(len(causes), np.bool_)
    if is_related.any():
        is_likely[is_related] = model.same_story.log_odds(opinion.table[is_related]) >= 0
    only_goes_on = (
        (signals["reused"] >= 0.9) & (signals["swaps"] == 0) & (signals["novel_ending"] >= 0.8 * signals["novel"])
    )
    is_sure = (causes == Cause.CORRECTS) | (only_goes_on & (signals["title_edits"] == 0)) | _states_otherwise(signals)
    is_update = (is_related & (is_likely | is_sure)) | ((causes == Cause.CHANGED) & (is_close | is_keyed))
    return np.where(is_copy, COPY, np.where(is_update, UPDATE, DIFFERENT))


def changes_state(signals: Signals, relations: Array) -> Array:
    """Returns whether each pair is one source's word on two states of one thing, such as firing and resolved."""
    edits = signals["edits"] + signals["title_edits"]
    swaps_word = (edits > 0) & (edits <= 2) & (signals["word_swaps"] == edits)
    swaps_subject = signals["figure_swaps"] + signals["label_swaps"] + signals["address_swaps"] > 0
    is_other_state = _states_otherwise(signals) | (swaps_word & ~swaps_subject)
    return np.asarray((relations == UPDATE) & may_be_status(signals["outlets"], signals["length"]) & is_other_state)


def may_be_status(outlets: Array, length: Array) -> Array:
    """Returns whether a pair may come from one source, and is short enough to be a report of a state."""
    return np.asarray((outlets != OTHER_OUTLET) & (length <= _LONGEST_STATUS))


def _states_otherwise(signals: Signals) -> Array:
    """Returns whether a word that is known to give a state differs, and the subject does not."""
    states = signals["turns"] + signals["bare_negations"] + signals["reversals"] + signals["sign_swaps"]
    subjects = signals["label_swaps"] + signals["address_swaps"] + signals["subject_swaps"]
    return np.asarray((states > 0) & (subjects == 0) & (signals["edits"] + signals["title_edits"] <= 4))
