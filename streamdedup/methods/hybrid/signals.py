"""The named signals of a pair of documents: all that the judge knows of it.

Weights are in thirds of a Chinese character, or about one letter. "New" is the later document and "old" the earlier. A
headline or a post counts as a body, so the title's signals are 0 unless both documents have a title and a body.
"""

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Spans
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid import tokens as category
from streamdedup.methods.hybrid.alignment import align
from streamdedup.methods.hybrid.coverage import measure_coverage
from streamdedup.methods.hybrid.edits import measure_edits, side_of
from streamdedup.methods.hybrid.terms import find_terms
from streamdedup.methods.hybrid.tokens import Tokens, read_tokens
from streamdedup.text.noise import IS_BARE, IS_CUT

Signals = dict[str, Array]

UNKNOWN = -1.0
# Kafka stamps a backfill with the time that it was loaded, so a gap this short says nothing.
_LEAST_TELLING_SECONDS = 120
_BREAK = 6  # The weight that each edit takes from `unbroken_overlap`: about a word.
_HEADLINE_SLACK = 6  # Tokens by which a headline may be longer than the title that it repeats.


def measure(new_stored: Spans, old_stored: Spans, seconds_apart: Array) -> Signals:
    """Returns the signals of one or more pairs, as a column for each name."""
    new_trailers, old_trailers = evidence.trailers_of(new_stored), evidence.trailers_of(old_stored)
    new, old = read_tokens(new_stored, new_trailers["shapes_at"]), read_tokens(old_stored, old_trailers["shapes_at"])
    new_forms, old_forms = evidence.forms_of(new_stored), evidence.forms_of(old_stored)
    spans, is_brief = _texts_to_align(new, old, new_forms == evidence.BRIEF, old_forms == evidence.BRIEF)

    alignment = align(new, old, spans, is_brief)
    new_terms, old_terms = find_terms(new, old)
    new_side, old_side = side_of(new, alignment.new_states, new_terms), side_of(old, alignment.old_states, old_terms)
    is_cut = np.column_stack([new_trailers["flags"], old_trailers["flags"]]) & IS_CUT != 0
    edits = measure_edits(new_side, old_side, spans, alignment, np.repeat(is_cut, 2, axis=0))
    new_coverage = measure_coverage(new_side, spans[:, 0], spans[:, 1])
    old_coverage = measure_coverage(old_side, spans[:, 2], spans[:, 3])

    titles, bodies = slice(0, None, 2), slice(1, None, 2)
    has_links = (new_trailers["links"] != 0) & (old_trailers["links"] != 0)
    is_relinked = has_links & (new_trailers["links"] != old_trailers["links"])
    return {
        **_body_signals(new_coverage[bodies], old_coverage[bodies], edits[bodies], alignment.moved_runs[bodies]),
        **_title_signals(new_coverage[titles], old_coverage[titles], edits[titles]),
        "title_moved_runs": alignment.moved_runs[titles],
        "is_brief": is_brief[bodies],
        "is_cut": is_cut[:, 0],
        "is_truncated": new_forms == evidence.TRUNCATED,
        "are_bare": new_trailers["flags"] & old_trailers["flags"] & IS_BARE != 0,
        "has_format_1": (new_trailers["text"] == 0) | (old_trailers["text"] == 0),
        "same_link": np.where(has_links, ~is_relinked, UNKNOWN),
        # An automatic notice about a ticker comes again in the same words, and only its link is new.
        "relinked_handle": is_relinked & (new_coverage["handles"][bodies] > 0),
        "hours_apart": hours_apart(seconds_apart),
    }


def hours_apart(seconds: Array) -> Array:
    """Returns the signal of that name. `seconds` is NaN where either time is unknown."""
    return np.where(seconds >= _LEAST_TELLING_SECONDS, seconds / 3600, UNKNOWN)


def _texts_to_align(new: Tokens, old: Tokens, new_is_brief: Array, old_is_brief: Array) -> tuple[Array, Array]:
    """Returns the spans of tokens for `align`, and whether both sides have wide codes: for titles, then bodies."""
    spans = np.column_stack([new.starts[:-1], new.starts[1:], old.starts[:-1], old.starts[1:]])
    is_brief = np.ones(len(spans), np.bool_)
    titles, bodies = spans[0::2], spans[1::2]

    # A text with no title may repeat the old title too. If it is no longer than that, it is the headline alone.
    old_title_tokens = titles[:, 3] - titles[:, 2]
    lost_title = (titles[:, 0] == titles[:, 1]) & (old_title_tokens > 0)
    is_headline = lost_title & new_is_brief & (bodies[:, 1] - bodies[:, 0] <= old_title_tokens + _HEADLINE_SLACK)
    bodies[lost_title, 2] = titles[lost_title, 2]
    bodies[is_headline, 3] = titles[is_headline, 3]
    titles[lost_title, 3] = titles[lost_title, 2]
    is_brief[1::2] = new_is_brief & (old_is_brief | is_headline)
    return spans, is_brief


def _share(part: Array, whole: Array) -> Array:
    shares: Array = part / np.maximum(whole, 1)
    return shares


def _body_signals(new: Array, old: Array, edits: Array, moved_runs: Array) -> Signals:
    added, dropped = new["weight"] - new["shared"], old["weight"] - old["shared"]
    new_novel, old_novel = _share(new["novel"], new["weight"]), _share(old["novel"], old["weight"])
    triples = np.minimum(new["triples"], old["triples"])
    new_kinds, old_kinds, swapped = new["unmatched"].T, old["unmatched"].T, edits["swapped"].T
    new_figures, old_figures = new["novel_tokens"][:, category.FIGURE], old["novel_tokens"][:, category.FIGURE]
    return {
        # How much is shared.
        "known": _share(new["shared"], new["weight"]),
        "reused": _share(old["shared"], old["weight"]),
        "overlap": _share(new["shared"], new["weight"] + dropped),
        "unbroken_overlap": _share(new["shared"] - _BREAK * (edits["count"] + moved_runs), new["weight"] + dropped),
        "phrase_overlap": _share(triples, new["length"] + old["length"] - 4 - triples),
        "phrase_containment": _share(triples, np.minimum(new["length"], old["length"]) - 2),
        "shared": new["shared"],
        "growth": _share(new["weight"], old["weight"]),
        "token_weight": _share(new["weight"], new["tokens"]),
        "mean_run": new["shared"] / (edits["count"] + 1),
        # What is not, and where.
        "added": added,
        "dropped": dropped,
        "added_opening": new["opening"],
        "added_ending": new["ending"],
        "added_ending_share": _share(new["ending"], new["weight"]),
        "added_inside_share": _share(added - new["opening"] - new["ending"], new["weight"]),
        "dropped_inside_share": _share(dropped - old["opening"] - old["ending"], old["weight"]),
        "largest_insertion": edits["largest_insertion"],
        "other_opening_share": _share(np.minimum(new["opening"], old["opening"]), new["weight"]),
        "other_ending_share": _share(np.minimum(new["ending"], old["ending"]), new["weight"]),
        "replaced_share": _share(edits["replaced"], new["weight"]),
        # What is nowhere in the other document.
        "novel": new["novel"],
        "novel_share_of_added": _share(new["novel"], added),
        "new_novel_share": new_novel,
        "old_novel_share": old_novel,
        "mutual_novel_share": np.minimum(new_novel, old_novel),
        "mutual_novel": np.minimum(new["novel"], old["novel"]),
        "mutual_subject": np.minimum(new["subject"], old["subject"]),
        "new_figures": new_figures,
        "new_figure_share": new_figures / (new["figures"] + 2),
        "mutual_figures": np.minimum(new_figures, old_figures),
        "mutual_figure_share": np.minimum(new_figures, old_figures) / (new["figures"] + 2),
        "other_figures": np.minimum(new_kinds[category.FIGURE], old_kinds[category.FIGURE]),
        "new_names": new["novel_tokens"][:, category.NAME],
        "mutual_names": np.minimum(new["novel_tokens"], old["novel_tokens"])[:, category.NAME],
        "new_labels": new["novel_tokens"][:, category.LABEL],
        "mutual_labels": np.minimum(new["novel_tokens"], old["novel_tokens"])[:, category.LABEL],
        "mutual_dates": np.minimum(new["novel_tokens"], old["novel_tokens"])[:, category.DATE],
        # What was swapped in place.
        "edits": edits["count"],
        "moved_runs": moved_runs,
        "changed": added + dropped,
        "swaps": edits["swaps"],
        "swap_share": _share(edits["swaps"], edits["count"]),
        "swapped_share": _share(edits["swapped_weight"], new["weight"]),
        "swapped_share_of_change": _share(2 * edits["swapped_weight"], added + dropped),
        "novel_swaps": edits["novel_swaps"],
        "novel_swap_share": _share(edits["novel_swaps"], edits["count"]),
        "subject_swaps": edits["subject_swaps"],
        "inner_swaps": edits["inner_swaps"],
        "opening_swap": edits["opening_swap"],
        "closing_swap": edits["closing_swap"],
        "swapped_figures": swapped[category.FIGURE],
        "changed_figures": swapped[category.FIGURE] - edits["roundings"],
        "changed_figure_share": _share(swapped[category.FIGURE] - edits["roundings"], edits["count"]),
        "inner_figure_swaps": edits["inner_figure_swaps"],
        "swapped_names": swapped[category.NAME],
        "swapped_name_share": _share(swapped[category.NAME], edits["count"]),
        "swapped_labels": swapped[category.LABEL],
        "swapped_dates": swapped[category.DATE],
        "swapped_clocks": swapped[category.CLOCK],
        "swapped_brackets": swapped[category.BRACKETED],
        "swapped_signs": swapped[category.SIGN],
        "swapped_tags": swapped[category.TAG],
        "swapped_tails": swapped[category.TAIL],
        "synonyms": swapped[category.UP] + swapped[category.DOWN],
        # Single words that can change the meaning, and some that cannot.
        "negations": edits["negations"],
        "bare_negations": edits["bare_negations"],
        "turns": edits["turns"],
        "turn_share": _share(edits["turns"], edits["count"]),
        "reversals": edits["reversals"],
        "reversal_share": _share(edits["reversals"], edits["count"]),
        "qualifiers": new_kinds[category.QUALIFIER] + old_kinds[category.QUALIFIER],
        "corrections": new_kinds[category.CORRECTION],
        "insertions": edits["insertions"],
        "deletions": edits["deletions"],
        "longer_names": edits["longer_names"],
        "added_figures": new_kinds[category.FIGURE] + new_kinds[category.LABEL],
        "added_brackets": new_kinds[category.BRACKETED],
        "added_tail": new_kinds[category.TAIL],
        "added_tags": new_kinds[category.TAG],
        "other_tags_share": _share(np.minimum(new_kinds[category.TAG], old_kinds[category.TAG]), new["tokens"]),
        "label_share": _share(new["labels"], new["tokens"]),
        "dropped_tags": old_kinds[category.TAG],
        "other_publisher": np.minimum(_endings(new_kinds), _endings(old_kinds)) > 0,
        "respellings": edits["respellings"],
        "inflections": edits["inflections"],
        "respelt_names": edits["respelt_names"],
    }


def _endings(counts: Array) -> Array:
    endings: Array = counts[category.CREDIT] + counts[category.TAIL]
    return endings


def _title_signals(new: Array, old: Array, edits: Array) -> Signals:
    has_titles = (new["weight"] > 0) & (old["weight"] > 0)
    differ = has_titles & (edits["count"] > 0)
    new_novel, old_novel = _share(new["novel"], new["weight"]), _share(old["novel"], old["weight"])
    echoed = _share(new["echoed"], new["weight"]), _share(old["echoed"], old["weight"])
    in_lead = _share(new["in_lead"], new["weight"]), _share(old["in_lead"], old["weight"])
    swapped = edits["swapped"].T
    return {
        "has_titles": has_titles,
        "title_changed": np.where(has_titles, 1 - _share(new["shared"], new["weight"]), 0),
        "title_added": np.where(has_titles, new["weight"] - new["shared"], 0),
        "title_novel_share": new_novel,
        "title_mutual_novel_share": np.minimum(new_novel, old_novel),
        "title_subject_share": _share(new["subject"], new["weight"]),
        "title_mutual_subject": np.minimum(new["subject"], old["subject"]),
        # Where neither body is about its title, the body is a table, a sidebar or a paywall.
        "title_not_in_body": np.where(differ, 1 - np.maximum(*echoed), 0),
        "title_not_in_lead": np.where(differ, 1 - np.maximum(*in_lead), 0),
        "new_title_not_in_lead": np.where(differ, 1 - in_lead[0], 0),
        "new_title_not_in_body": np.where(differ, 1 - echoed[0], 0),
        "title_edits": np.where(has_titles, edits["count"], 0),
        "title_novel_swaps": edits["novel_swaps"],
        "title_subject_swaps": edits["subject_swaps"],
        "title_swapped_facts": swapped[category.FIGURE] + swapped[category.LABEL] + swapped[category.DATE],
        "title_new_figures": new["novel_tokens"][:, category.FIGURE] + new["novel_tokens"][:, category.LABEL],
        "title_swapped_names": swapped[category.NAME],
        "title_swapped_tails": swapped[category.TAIL],
        "title_negations": np.where(has_titles, edits["bare_negations"], 0),
        "title_turns": np.where(has_titles, edits["turns"] + edits["reversals"], 0),
        "title_corrections": new["unmatched"][:, category.CORRECTION],
    }
