"""From the signals of pairs to their scores and relations: a few hard rules, and otherwise the fitted model."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, UPDATE
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.boilerplate import OTHER_OUTLET, SAME_OUTLET
from streamdedup.methods.hybrid.forest import Model, chances
from streamdedup.methods.hybrid.signals import UNKNOWN, Signals

SOON_HOURS = 120  # After five days, a similar text may be a new notice.
_SHORTEST_STATEMENT = 7  # By weight: three words say nothing by themselves.
_LONGEST_HEADLINE = 36
_LONGEST_CAPTION = 24
_LONGEST_ASIDE = 60
_LONGEST_TEASER = 160
_LONGEST_POST = 200
_LONGEST_STATUS = 400
_NEARLY_ALL, _MOST, _SOME = 0.85, 0.6, 0.3  # Shares of a title or a text.
# Taken off the log-odds of a text with any word of its own, since new pairs lose more news than the calibration's do.
_CAUTION = 0.7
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
    OTHER_TAG = 14
    POINTED_EDIT = 15


class Opinion(NamedTuple):
    """What the general judge thinks of each pair. `log_odds` is the model's, even where a rule has overruled it.

    `caution` is taken off them for the score. `table` has the signals that the model read, a row for each pair.
    """

    causes: Array
    scores: Array
    log_odds: Array
    caution: Array
    table: Array
    phrase_overlaps: Array

    def where(self, chosen: Array) -> "Opinion":
        return Opinion(*(column[chosen] for column in self))


def vetoes(signals: Signals) -> dict[Cause, Array]:
    """Returns, for each hard rule, the pairs that it forbids to be copies at any threshold."""
    return {
        Cause.CORRECTS: signals["corrections"] > 0,
        Cause.OTHER_LINK: (signals["are_bare"] > 0) & (signals["same_link"] == 0),
        Cause.OTHER_TITLE: _has_other_title(signals),
        Cause.NEW_FACT: _changes_a_fact(signals),
        Cause.EXCHANGED: (signals["exchanges"] > 0) & (signals["small_edits"] + 2 * signals["title_edits"] <= 2),
        Cause.OTHER_TAG: (signals["has_telling_tag"] > 0) & (signals["outlets"] != OTHER_OUTLET),
        Cause.RECURS: _may_recur(signals),
        Cause.POINTED_EDIT: _is_pointed_edit(signals) & (signals["outlets"] != OTHER_OUTLET),
    }


def _changes_a_fact(signals: Signals) -> Array:
    """A desk that rewrites a story makes many small edits. Where there are few, each was made to say something."""
    is_brief, edits = signals["is_brief"] > 0, signals["edits"] + signals["title_edits"]
    small_edits = signals["small_edits"] + signals["title_swaps"]
    swaps_figure = (signals["framed_figure_swaps"] > 0) & (small_edits <= 6)
    swaps_figure |= is_brief & (signals["figure_swaps"] > 0) & (small_edits <= 3)
    swaps_name = (
        (signals["name_swaps"] * signals["lone_swaps"] > 0) & (edits <= 5) & (signals["outlets"] == SAME_OUTLET)
    )
    swaps_address = (signals["address_swaps"] > 0) & (small_edits <= 3)

    # A form that is filled in anew is about something else. So, days later, is a notice with dates or about one ticker.
    is_notice = (signals["date_swaps"] > 0) | (is_brief & (signals["handles"] == 1))
    is_reissued = is_notice & (signals["hours_apart"] > SOON_HOURS)
    is_reissued |= signals["field_swaps"] >= 2
    is_reissued |= is_brief & (signals["dateline_swaps"] > 0) & (signals["outlets"] != OTHER_OUTLET)

    is_negated = (signals["bare_negations"] > 0) & (is_brief | (small_edits <= 3))
    turns = signals["bare_turns"] + signals["reversals"] + signals["title_states"] * signals["has_titles"]
    # A recast is as from "threatens to resign" to "resigns", or from "out of stock" to "in stock".
    turns = turns + (signals["new_states"] + signals["recasts"]) * is_brief
    is_turned = (signals["sign_swaps"] > 0) | ((turns > 0) & (edits <= 1))

    adds_much = (signals["most_novel"] >= _LONGEST_ASIDE) & (signals["novel_share"] >= 0.2)
    adds_much |= signals["sentences"] >= _LONGEST_ASIDE / 2
    adds_much |= signals["title_new_figures"] * signals["new_figures"] > 0  # It made the headline.
    return np.asarray(swaps_figure | swaps_address | is_reissued | is_negated | is_turned | adds_much | swaps_name)


def _is_pointed_edit(signals: Signals) -> Array:
    """Returns whether a text's own publisher would make this edit only to say something new.

    Another outlet brings synonyms, captions and summaries of its own, so there the model weighs these.
    """
    edits, small_edits = signals["edits"] + signals["title_edits"], signals["small_edits"] + signals["title_swaps"]
    edits = edits - signals["clock_swaps"]  # A new time of issue does not make an edit less pointed.
    adds_passage = (signals["most_sentence"] >= 4) | (signals["most_replaced_inside"] >= _LONGEST_CAPTION)
    is_replaced = np.minimum(signals["novel_statements"], signals["old_novel"]) >= _LONGEST_CAPTION
    may_be_footer = (signals["novel_ending"] > 0) & (signals["novel_in_sentences"] < _LONGEST_CAPTION)
    adds_passage |= is_replaced & ~may_be_footer & (edits <= 2)
    adds_fact = (adds_passage & (small_edits <= 2)) | ((signals["inserted_facts"] > 0) & (edits <= 5))
    adds_fact |= (signals["insertions"] > 0) & (edits <= 1)
    adds_fact |= (signals["added_asides"] * signals["is_brief"] >= 4) & (edits <= 1)
    added_clause = np.minimum(signals["novel_statements"], signals["novel_in_sentences"]) * (signals["old_novel"] == 0)
    adds_fact |= (added_clause >= 4) & (edits <= 1)
    adds_fact |= (signals["title_additions"] >= 3) & (edits <= 1)

    swaps_fact = (signals["lone_swaps"] + signals["slot_swaps"] > 0) & (edits <= 1)
    swaps_fact |= signals["field_swaps"] > 0
    is_pointed = adds_fact | swaps_fact | _changes_subject(signals, edits)
    return np.asarray(is_pointed | _is_edited_within(signals) | _is_revised(signals))


def _changes_subject(signals: Signals, edits: Array) -> Array:
    """A word that comes or goes in the title and in the body alike is the subject, and so is a part of a name."""
    is_retitled = (signals["title_subject"] * signals["title_slot_swaps"] > 0) | (signals["title_states"] > 0)
    has_few_swaps = (signals["small_edits"] > 0) & (signals["small_edits"] + signals["title_swaps"] <= 6)
    is_changed = is_retitled & has_few_swaps & (signals["title_edits"] <= 1)
    is_changed |= (signals["repeated_swaps"] * signals["title_subject"] > 0) & (signals["title_edits"] == 1)
    # A report most often opens with its subject.
    is_changed |= (signals["opening_swaps"] + signals["compound_edits"] > 0) & (edits <= 3)

    # The notices of a catalogue share most of their text. An excerpt, though, may well lose a word of its title.
    in_title = signals["title_subject"] + signals["title_old_subject"] * (signals["reused"] >= _MOST)
    names_another = (in_title + signals["title_suffix_swaps"] > 0) & (edits <= 10)
    names_another |= (signals["compound_edits"] > 0) & (edits <= 6)
    qualifiers = signals["title_qualifiers"] + signals["replaced"]
    names_another |= (qualifiers * signals["has_titles"] > 0) & (edits <= 4)
    return np.asarray(is_changed | (names_another & (signals["length"] <= _LONGEST_STATUS)))


def _is_revised(signals: Signals) -> Array:
    """An outlet does not rewrite its own text, so what it adds is news however much else has changed.

    In a notice, that holds for a few words and for any figure.
    """
    is_notice = (signals["has_titles"] > 0) & (signals["length"] <= _LONGEST_STATUS)
    is_revised = is_notice & ((signals["inner_figures"] > 0) | (signals["novel"] >= 4))
    # A list of places can look like a byline.
    is_revised |= is_notice & (signals["is_brief"] > 0) & (np.minimum(signals["furniture"], signals["old_novel"]) >= 4)
    is_revised |= (signals["inner_statements"] >= 6) | (signals["novel_statements"] >= _LONGEST_CAPTION)
    is_revised |= (signals["framed_figure_swaps"] >= 2) | (signals["title_novel_share"] >= 0.5)
    return np.asarray(is_revised & (signals["outlets"] == SAME_OUTLET))


def _is_edited_within(signals: Signals) -> Array:
    """Looks only within an article or a notice, so that a new timestamp or footer cannot hide its one real edit."""
    edits, is_own = signals["inner_edits"] + signals["title_edits"], signals["outlets"] == SAME_OUTLET
    few = np.select([is_own & (signals["series_same_outlet"] >= 2), is_own], [6, 3], 1)
    is_edited = (signals["inner_changes"] > 0) & (edits <= few)
    is_edited |= (signals["inner_statements"] >= 6) & (edits <= 6)
    is_edited |= (signals["inner_drops"] > 0) & (edits <= 1) & is_own  # As when a place leaves a warning's list.
    return np.asarray(is_edited & ((signals["length"] > _LONGEST_POST) | (signals["has_titles"] > 0)))


def _has_other_title(signals: Signals) -> Array:
    """A crawler that takes a sidebar or a paywall for the body gives every story of a site the same one."""
    may_be_sidebar = (signals["edits"] <= 1) & (signals["outlets"] != OTHER_OUTLET)
    # A long sidebar has some words of any title by chance, and an outlet seldom replaces most of its own title.
    least_apart = np.select([signals["outlets"] == SAME_OUTLET, may_be_sidebar], [_SOME, _MOST], _NEARLY_ALL)
    is_lead_apart = (signals["title_not_in_lead"] >= least_apart) & (signals["title_changed"] > _MOST)
    is_off_topic = (signals["title_slot_swaps"] > 0) & (signals["title_not_in_body"] >= _SOME)
    # Between two outlets a suffix is their name. From one, it is more often a branch or a town.
    swaps_tail = (signals["tail_swaps"] * signals["has_titles"] > 0) & (signals["outlets"] != OTHER_OUTLET)
    swaps_own_suffix = (signals["title_suffix_swaps"] > 0) & (signals["outlets"] == SAME_OUTLET)
    return np.asarray(is_lead_apart | swaps_own_suffix | ((is_off_topic | swaps_tail) & (signals["edits"] == 0)))


def _may_recur(signals: Signals) -> Array:
    """A notice about one ticker, or a mere caption, comes again in the same words, and its news is behind the link.

    The words cannot tell that from a repost, so we pass it on unless it is known to come soon after.
    """
    is_soon = (signals["hours_apart"] > 0) & (signals["hours_apart"] < SOON_HOURS)
    is_notice = (signals["is_brief"] > 0) & ((signals["handles"] == 1) | (signals["own_shared"] < _SHORTEST_STATEMENT))
    return np.asarray(is_notice & (signals["same_link"] == 0) & ~is_soon)


def has_same_words(signals: Signals) -> Array:
    """Returns whether each pair differs by noise alone, which makes a copy at any threshold."""
    doubts = ("changes", "tail_swaps", "added_tails", "tag_swaps", "moves", "excused", "old_excused")
    return np.asarray((sum(signals[name] for name in doubts) == 0) & (signals["same_link"] != 0))


def is_teaser(signals: Signals) -> Array:
    """Returns whether the new text is only the start of the old: a small part, or one that breaks off in mid-sentence.

    What has a key, such as a group of alerts, sends no teasers.
    """
    is_short = signals["length"] <= _LONGEST_TEASER
    is_opening = is_short & (signals["reused"] <= np.where(signals["cut_passages"] > 0, 0.5, 0.25))
    return np.asarray(
        (signals["is_only_cut"] > 0) & (is_opening | (signals["is_cut"] > 0)) & (signals["is_keyed"] == 0)
    )


def forms_of(signals: Signals) -> Array:
    """Returns 0 for each pair of articles, 1 for posts, and 2 for headlines, which are short and have no links."""
    is_headline = (signals["length"] <= _LONGEST_HEADLINE) & (signals["same_link"] == UNKNOWN)
    return np.where(signals["is_brief"] > 0, 1 + is_headline, 0)


def form_opinion(signals: Signals, model: Model) -> Opinion:
    """Judges pairs that are not identical."""
    table = np.array([signals[name] for name in model.signals], np.float32).T
    is_close, is_brief, is_version = (signals[name] > 0 for name in ("is_close", "is_brief", "is_version"))
    log_odds = np.full(len(table), -_SURE)
    for forest, chosen in ((model.brief, is_close & is_brief), (model.article, is_close & ~is_brief)):
        if chosen.any():
            log_odds[chosen] = forest.log_odds(table[chosen])
    log_odds -= model.shifts[forms_of(signals)]

    # Between versions of one thing, any change that is not noise is news. The first rule that holds decides.
    forbidden = vetoes(signals)
    has_changed = signals["changes"] + signals["moves"] + signals["tail_swaps"] + signals["added_tails"] > 0
    has_changed |= forbidden[Cause.OTHER_TAG]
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
    caution = _CAUTION * (signals["similarity"] < 1)
    scores = np.where(causes == Cause.MODEL, chances(log_odds - caution), is_certain)
    return Opinion(causes, scores, log_odds, caution, table, signals["phrase_overlap"])


def relations_of(signals: Signals, opinion: Opinion, is_copy: Array, model: Model) -> Array:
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
    is_sure = (
        (causes == Cause.CORRECTS) | (only_goes_on & (signals["title_edits"] == 0)) | _changes_status_word(signals)
    )
    is_update = (is_related & (is_likely | is_sure)) | (
        (causes == Cause.CHANGED) & (is_close | (signals["is_keyed"] > 0))
    )
    return np.where(is_copy, COPY, np.where(is_update, UPDATE, DIFFERENT))


def changes_state(signals: Signals, relations: Array) -> Array:
    """Returns whether one source reports a changed status in each pair, such as firing and then resolved."""
    swaps_one_word = (signals["edits"] <= 1) & (signals["title_edits"] <= 1) & (signals["moves"] == 0)
    swaps_one_word &= (signals["word_swaps"] > 0) & (signals["word_swaps"] == signals["edits"] + signals["title_edits"])
    swaps_one_word &= signals["figure_swaps"] + signals["label_swaps"] + signals["address_swaps"] == 0
    is_update = relations == UPDATE
    # A status names its subject first, so other words late in it are most often another state.
    subjects = sum(signals[f"{name}_swaps"] for name in ("name", "address", "figure", "date"))
    ends_otherwise = (signals["late_swaps"] > 0) & (signals["edits"] + signals["title_edits"] == 1)
    turns_state = ends_otherwise | ((_states(signals) > 0) & (signals["label_swaps"] == 0))
    turns_state &= (subjects + signals["moves"] == 0) & (signals["similarity"] >= _MOST) & (relations != COPY)
    may_be_status = (signals["outlets"] != OTHER_OUTLET) & (signals["length"] <= _LONGEST_STATUS)
    return np.asarray(may_be_status & ((is_update & (swaps_one_word | _changes_status_word(signals))) | turns_state))


def _states(signals: Signals) -> Array:
    """Counts the differences in a word or a sign that is known to give a state."""
    return np.asarray(signals["turns"] + signals["bare_negations"] + signals["reversals"] + signals["sign_swaps"])


def _changes_status_word(signals: Signals) -> Array:
    """Returns whether a word that is known to give a state differs, and the subject does not.

    Only under one title may much else differ too, as when a status page swaps one stock paragraph for another.
    """
    states = _states(signals)
    subjects = signals["label_swaps"] + signals["address_swaps"] + signals["subject_swaps"]
    others = signals["edits"] + signals["title_edits"] - signals["figure_swaps"] - signals["clock_swaps"]
    differs_little = (others <= states) & (signals["novel"] + signals["old_novel"] <= 12) & (signals["moves"] == 0)
    is_restated = (signals["has_titles"] > 0) & (signals["title_edits"] == 0) & (signals["new_states"] + states > 0)
    return np.asarray((subjects == 0) & (((states > 0) & differs_little) | (is_restated & (signals["is_brief"] > 0))))
