"""The named signals of a pair of documents: all that the judge knows of it.

Weights are in thirds of a Chinese character, or about one letter. "New" is the later document and "old" the earlier. A
headline or a post counts as a body, so the title's signals are 0 unless both documents have a title and a body.

A term is *novel* if it is nowhere in the other document. A *mutual* signal is the lesser of the two documents' own, so
it is high only where each has something that the other lacks. A *swap* is a short place where the two texts differ.
"""

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Spans
from streamdedup.methods.hybrid import evidence
from streamdedup.methods.hybrid import tokens as category
from streamdedup.methods.hybrid.comparison import compare
from streamdedup.text.noise import IS_BARE

Signals = dict[str, Array]

UNKNOWN = -1.0
# Kafka stamps a backfill with the time that it was loaded, so a gap this short says nothing.
_LEAST_TELLING_SECONDS = 120


def measure(new_stored: Spans, old_stored: Spans, seconds_apart: Array) -> Signals:
    """Returns the signals of one or more pairs, as a column for each name."""
    new_trailers, old_trailers = evidence.trailers_of(new_stored), evidence.trailers_of(old_stored)
    new_coverage, old_coverage, edits, moved_runs, is_brief = compare(
        new_stored, new_trailers, old_stored, old_trailers
    )
    titles, bodies = slice(0, None, 2), slice(1, None, 2)
    new_links, old_links = new_trailers["links"], old_trailers["links"]
    return {
        **_body_signals(new_coverage[bodies], old_coverage[bodies], edits[bodies]),
        **_title_signals(new_coverage[titles], old_coverage[titles], edits[titles]),
        "moved_runs": moved_runs[bodies],
        "title_moved_runs": moved_runs[titles],
        "is_brief": is_brief[bodies],
        "is_truncated": evidence.forms_of(new_stored) == evidence.TRUNCATED,
        "are_bare": new_trailers["flags"] & old_trailers["flags"] & IS_BARE != 0,
        "same_link": np.where((new_links != 0) & (old_links != 0), new_links == old_links, UNKNOWN),
        "hours_apart": hours_apart(seconds_apart),
    }


def hours_apart(seconds: Array) -> Array:
    """Returns the signal of that name. `seconds` is NaN where either time is unknown."""
    return np.where(seconds >= _LEAST_TELLING_SECONDS, seconds / 3600, UNKNOWN)


def _shares(fractions: dict[str, tuple[Array, Array]]) -> Signals:
    """Divides each part by its whole, or by 1 if that is less. One division for all is far quicker in a small batch."""
    parts, wholes = (np.array(column, np.float64) for column in zip(*fractions.values(), strict=True))
    return dict(zip(fractions, parts / np.maximum(wholes, 1), strict=True))


def _body_signals(new: Array, old: Array, edits: Array) -> Signals:
    weight, old_weight, shared, places = new["weight"], old["weight"], new["shared"], edits["count"]
    added, dropped = weight - shared, old_weight - old["shared"]
    changed = added + dropped
    triples = np.minimum(new["triples"], old["triples"])
    # Each of these has a row of counts for each category of token.
    unmatched, old_unmatched, swapped = new["unmatched"].T, old["unmatched"].T, edits["swapped"].T
    novel, mutual_unmatched = new["novel_tokens"].T, np.minimum(unmatched, old_unmatched)
    shares = _shares(
        {
            # How much is shared.
            "known": (shared, weight),
            "reused": (old["shared"], old_weight),
            "phrase_overlap": (triples, new["length"] + old["length"] - 4 - triples),
            "phrase_containment": (triples, np.minimum(new["length"], old["length"]) - 2),
            "mean_run": (shared, places + 1),
            "growth": (weight, old_weight),
            # What is not, and where.
            "added_ending_share": (new["ending"], weight),
            "added_inside_share": (added - new["opening"] - new["ending"], weight),
            "dropped_inside_share": (dropped - old["opening"] - old["ending"], old_weight),
            "other_opening_share": (np.minimum(new["opening"], old["opening"]), weight),
            "replaced_share": (edits["replaced"], weight),
            "other_tags_share": (mutual_unmatched[category.TAG], new["tokens"]),
            # What is novel.
            "new_novel_share": (new["novel"], weight),
            "old_novel_share": (old["novel"], old_weight),
            "novel_share_of_added": (new["novel"], added),
            "new_figure_share": (novel[category.FIGURE], new["figures"] + 2),
            # What the edits are like.
            "swap_share": (edits["swaps"], places),
            "swapped_share_of_change": (2 * edits["swapped_weight"], changed),
            "novel_swap_share": (edits["novel_swaps"], places),
            "changed_figure_share": (swapped[category.FIGURE] - edits["roundings"], places),
            "turn_share": (edits["turns"], places),
            "reversal_share": (edits["reversals"], places),
            # What the new text is like.
            "token_weight": (weight, new["tokens"]),
            "label_share": (new["labels"], new["tokens"]),
        }
    )
    return shares | {
        "shared": shared,
        "added": added,
        "dropped": dropped,
        "changed": changed,
        "added_opening": new["opening"],
        "added_figures": unmatched[category.FIGURE] + unmatched[category.LABEL],
        "other_figures": mutual_unmatched[category.FIGURE],
        "other_publisher": np.minimum(_endings(unmatched), _endings(old_unmatched)) > 0,
        "odd_tags": unmatched[category.TAIL] + unmatched[category.TAG] + old_unmatched[category.TAG],
        "novel": new["novel"],
        "mutual_novel_share": np.minimum(shares["new_novel_share"], shares["old_novel_share"]),
        "new_figures": novel[category.FIGURE],
        "new_names": novel[category.NAME],
        "new_labels": novel[category.LABEL],
        "mutual_labels": np.minimum(novel[category.LABEL], old["novel_tokens"][:, category.LABEL]),
        "edits": places,
        "swaps": edits["swaps"],
        "inner_swaps": edits["inner_swaps"],
        "name_swaps": edits["name_swaps"],
        "swapped_names": swapped[category.NAME],
        "swapped_figures": swapped[category.FIGURE],
        "swapped_dates": swapped[category.DATE] + swapped[category.CLOCK],
        "swapped_signs": swapped[category.SIGN],
        "swapped_tails": swapped[category.TAIL],
        "deletions": edits["deletions"],
        "longer_names": edits["longer_names"],
        "respellings": edits["respellings"],
        "inflections": edits["inflections"],
        "negations": edits["negations"],
        "bare_negations": edits["bare_negations"],
        "corrections": unmatched[category.CORRECTION],
        "length": new["length"],
        "handles": new["handles"],
    }


def _endings(counts: Array) -> Array:
    endings: Array = counts[category.CREDIT] + counts[category.TAIL]
    return endings


def _title_signals(new: Array, old: Array, edits: Array) -> Signals:
    weight, old_weight = new["weight"], old["weight"]
    has_titles = (weight > 0) & (old_weight > 0)
    added, places = np.where(has_titles, weight - new["shared"], 0), np.where(has_titles, edits["count"], 0)
    shares = _shares(
        {
            "changed": (added, weight),
            "subject": (new["subject"], weight),
            "novel": (new["novel"], weight),
            "old_novel": (old["novel"], old_weight),
            "in_body": (new["echoed"], weight),
            "old_in_body": (old["echoed"], old_weight),
            "in_lead": (new["in_lead"], weight),
            "old_in_lead": (old["in_lead"], old_weight),
        }
    )
    swapped_tails = edits["swapped"][:, category.TAIL]
    differ = (places > 0) | (swapped_tails > 0)
    return {
        "has_titles": has_titles,
        "title_added": added,
        "title_changed": shares["changed"],
        "title_novel_share": shares["novel"],
        "title_mutual_novel_share": np.minimum(shares["novel"], shares["old_novel"]),
        # The novel terms that the new body has too are what this story is about, and the other is not.
        "title_subject_share": shares["subject"],
        # Where neither body is about its title, the body is a table, a sidebar or a paywall.
        "title_not_in_body": np.where(differ, 1 - np.maximum(shares["in_body"], shares["old_in_body"]), 0),
        "title_not_in_lead": np.where(differ, 1 - np.maximum(shares["in_lead"], shares["old_in_lead"]), 0),
        "new_title_not_in_lead": np.where(differ, 1 - shares["in_lead"], 0),
        "title_edits": places,
        "title_novel_swaps": edits["novel_swaps"],
        "title_swapped_tails": swapped_tails,
        "title_negations": edits["bare_negations"],
        "title_corrections": new["unmatched"][:, category.CORRECTION],
    }
