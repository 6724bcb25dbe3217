"""The named signals of a pair of documents: all that the judge knows of it.

They count what differs, and few are shares, so that no length of shared text can outvote a changed fact. Weights are
1 for a Chinese character and 2 for a word. A *swap* is a short difference with something on both sides.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid import tokens as kind
from streamdedup.methods.hybrid.comparison import Comparison
from streamdedup.methods.hybrid.history import SERIES, UNSEEN

Signals = dict[str, Array]

UNKNOWN = -1.0
# Kafka stamps a backfill with the time that it was loaded, so a gap this short says nothing.
_LEAST_TELLING_SECONDS = 120
_LONGEST_SWAP = 12
_LONGEST_FLASH = 60  # Shared tokens.
_BRIEF = 100
# What makes a difference the one to quote in a reason, beside its novel weight.
_TELLING = {
    "corrections": 200,
    "address_swaps": 60,
    "bare_negations": 50,
    "sign_swaps": 50,
    "name_swaps": 45,
    "figure_swaps": 35,
    "label_swaps": 35,
    "compound_edits": 35,
    "reversals": 35,
    "bare_turns": 25,
    "title_slot_swaps": 20,
    "slot_swaps": 10,
    "tail_swaps": 5,
    "edits": 1,
    "title_edits": 1,
    "changes": 1,
}
_EDGE = 4  # Shared tokens. A difference with no more on one side stands at the opening or the ending.


class Circumstances(NamedTuple):
    """For each pair, what the two texts' words do not tell. `same_link` is `UNKNOWN` unless both have a link."""

    seconds_apart: Array
    same_link: Array
    are_bare: Array
    is_cut: Array
    is_keyed: Array
    has_telling_tag: Array


def hours_apart(seconds: Array) -> Array:
    """Returns the signal of that name. `seconds` is NaN where either time is unknown."""
    return np.where(seconds >= _LEAST_TELLING_SECONDS, seconds / 3600, UNKNOWN)


def measure(comparison: Comparison, circumstances: Circumstances) -> tuple[Signals, Array]:
    """Returns the signals of some pairs, as a column for each name, and how telling each difference is."""
    pairs, differences = comparison
    new, old, series = pairs["new"], pairs["old"], pairs["series"]
    by_difference = weigh_differences(differences, circumstances.is_cut[differences["pair"]])
    table = np.array(list(by_difference.values()), np.float32)
    sums, greatest = np.zeros((2, len(table), len(pairs)), np.float32)
    has_some = pairs["differences"] > 0
    firsts = (np.cumsum(pairs["differences"]) - pairs["differences"])[has_some]
    sums[:, has_some] = np.add.reduceat(table, firsts, axis=1)
    greatest[:, has_some] = np.maximum.reduceat(table, firsts, axis=1)
    signals = {name: (greatest if name.startswith("most_") else sums)[row] for row, name in enumerate(by_difference)}

    def share(part: Array, whole: Array) -> Array:
        return np.asarray(part / np.maximum(whole, 1))

    has_titles = (new["title"] > 0) & (old["title"] > 0)
    titles_differ = has_titles & (signals["title_edits"] > 0)
    body = new["body"] - signals["excused"]
    shared, old_shared = new["shared"] + signals["respelt"], old["shared"] + signals["respelt"]
    edits = signals["edits"] + signals["title_edits"]
    signals |= {
        "is_close": pairs["is_close"],
        "is_version": pairs["is_version"],
        "is_brief": np.maximum(new["body"], old["body"]) <= _BRIEF,
        "has_titles": has_titles,
        "length": new["body"],
        "own_shared": pairs["own_shared"],
        "own_share": share(pairs["own_shared"], new["shared"] + new["title_shared"]),
        "similarity": np.minimum(share(shared + new["title_shared"], new["body"] + new["title"]), 1),
        "known": np.minimum(share(shared, body), 1),
        "reused": np.minimum(share(old_shared, old["body"] - signals["old_excused"]), 1),
        "novel_share": share(signals["novel"], body),
        "mutual_novel_share": np.minimum(share(signals["novel"], body), share(signals["old_novel"], old["body"])),
        "figure_density": share(2 * new["figures"], new["body"]),
        "changed_figure_share": share(signals["figure_swaps"] + signals["label_swaps"], edits),
        "swap_share": share(signals["swaps"] + signals["title_swaps"], edits),
        "mean_run": share(shared, signals["edits"] + pairs["moves"] + 1),
        "growth": share(body, old["body"]),
        "overlap": share(shared, body + old["body"] - signals["old_excused"] - shared),
        "sentence_share": share(signals["sentences"], body),
        "is_only_cut": (signals["changes"] > 0) & (signals["changes"] == signals["cut_endings"]),
        "phrase_overlap": pairs["phrase_overlap"],
        "is_keyed": circumstances.is_keyed,
        "has_telling_tag": circumstances.has_telling_tag,
        "handles": new["handles"],
        "moves": pairs["moves"],
        "exchanges": pairs["exchanges"],
        "title_changed": np.where(has_titles, 1 - share(new["title_shared"], new["title"]), 0),
        "title_novel_share": share(signals["title_novel"], new["title"]),
        # Where neither body is about its title, the body is a table, a sidebar or a paywall.
        "title_not_in_body": titles_differ
        * (1 - np.maximum(share(new["title_in_body"], new["title"]), share(old["title_in_body"], old["title"]))),
        "title_not_in_lead": titles_differ
        * (1 - np.maximum(share(new["title_in_lead"], new["title"]), share(old["title_in_lead"], old["title"]))),
        "outlets": pairs["outlets"],
        "hours_apart": hours_apart(circumstances.seconds_apart),
        "same_link": circumstances.same_link,
        "are_bare": circumstances.are_bare,
        "is_cut": circumstances.is_cut,
        **{f"series_{name}": series[name] for name in SERIES.names or ()},
    }
    telling = sum(by_difference[name] * float(weight) for name, weight in _TELLING.items())
    return signals, np.asarray(telling + np.minimum(by_difference["novel"] + by_difference["title_novel"], 30))


def weigh_differences(differences: Array, is_cut: Array) -> Signals:
    """Returns what each difference adds to its pair's signals. Of those named `most_`, a pair takes the greatest."""
    new, old = differences["new"], differences["old"]
    counts, old_counts = np.ascontiguousarray(new["counts"].T), np.ascontiguousarray(old["counts"].T)
    novel_counts = np.ascontiguousarray(new["novel_counts"].T)
    both = (counts > 0) & (old_counts > 0)
    weight, old_weight, novel, old_novel = new["weight"], old["weight"], new["novel"], old["novel"]
    in_title, is_whole = differences["in_title"] > 0, differences["is_whole"] > 0
    in_body = ~in_title
    at_opening = in_body & (differences["before"] <= _EDGE) & (differences["before"] < differences["after"])
    at_ending = in_body & ~at_opening & (differences["after"] <= _EDGE)
    inside = in_body & ~at_opening & ~at_ending
    is_stub = is_cut & (differences["after"] == 0) & (weight <= 2)  # A teaser's last word.
    is_edit = (weight + old_weight > 0) & ~is_stub
    is_short = (np.maximum(weight, old_weight) <= _LONGEST_SWAP) & is_edit
    is_swap = is_short & (weight > 0) & (old_weight > 0)
    is_plain = (new["furniture"] == 0) & (old["furniture"] == 0)
    # In a flash, a figure between shared words is the news, even if its passage reads like a publisher's line.
    is_flash = differences["before"] + differences["after"] <= _LONGEST_FLASH
    is_plain |= is_swap & is_flash & both[kind.NUMBER] & (np.minimum(differences["left"], differences["right"]) > 0)
    is_word_swap = is_swap & is_plain & in_body
    # Both sides go on with shared text, or one does and the other is the end of a passage.
    is_framed = (np.minimum(differences["left"], differences["right"]) >= 2) | (
        np.maximum(differences["left"], differences["right"]) >= 3
    )
    is_slot = is_swap & is_plain & is_framed
    fresh = (novel - new["furniture"]) * ~is_stub
    rare = np.where(novel > 0, new["rare"] * fresh / np.maximum(novel, 1) / UNSEEN, 0)
    is_fact = (new["furniture"] == 0) & ~is_stub
    numbers, old_numbers = (
        counts[kind.NUMBER] + counts[kind.NUMERAL],
        old_counts[kind.NUMBER] + old_counts[kind.NUMERAL],
    )
    figures = numbers + counts[kind.LABEL] + counts[kind.DATE]
    old_figures = old_numbers + old_counts[kind.LABEL] + old_counts[kind.DATE]
    is_figure_swap = is_swap & is_plain & (((numbers > 0) & (old_figures > 0)) | ((figures > 0) & (old_numbers > 0)))
    is_label_swap = is_swap & is_plain & ((counts[kind.LABEL] > 0) | (old_counts[kind.LABEL] > 0)) & ~is_figure_swap
    is_reversal = is_short & (
        ((counts[kind.UP] > 0) & (old_counts[kind.DOWN] > 0)) | ((counts[kind.DOWN] > 0) & (old_counts[kind.UP] > 0))
    )
    directions = counts[kind.UP] + counts[kind.DOWN] + old_counts[kind.UP] + old_counts[kind.DOWN]
    lights = np.where(weight > 0, old_counts[kind.LIGHT], counts[kind.LIGHT])
    is_reversal |= is_short & (directions > 0) & (weight + old_weight == 2) & (lights == 1)  # As "on" for "off".
    is_negation = is_short & ~is_whole & ((counts[kind.NEGATION] > 0) != (old_counts[kind.NEGATION] > 0))
    states = counts[kind.TURN] + counts[kind.SIGN]
    is_turn = is_short & is_plain & (states + (old_counts[kind.TURN] + old_counts[kind.SIGN]) * ~is_whole > 0)
    endings = counts[kind.TAIL] + counts[kind.CREDIT]
    suffixes = [kind.TAIL, kind.CREDIT, kind.BOILERPLATE]
    is_suffix_swap = counts[suffixes].any(axis=0) & old_counts[suffixes].any(axis=0)
    is_suffix_swap &= (differences["before"] > 0) & (differences["after"] <= _EDGE)
    qualifiers = new["aside"] + old["aside"] + old["novel_counts"][:, [kind.NUMBER, kind.LABEL]].sum(axis=1)
    is_short_form = (new["short_forms"] + old["short_forms"] > 0) & ~is_swap
    follows_shared_opening = (differences["before"] > 0) & (differences["left"] == differences["before"])
    is_change = counts[: kind.TAG].any(axis=0) | old_counts[: kind.TAG].any(axis=0) | (counts[kind.RESPELT] > 0)
    is_novel_swap = (novel > 0) & (old_novel > 0)
    is_late = in_body & ~is_whole & (differences["before"] >= differences["after"])
    is_insertion = in_body & is_short & ~is_whole & (old_weight == 0) & is_fact
    # Timestamps, counters and lists of other stories come and go at a text's ends, whatever happens to the story.
    has_context = np.minimum(differences["left"], differences["right"]) >= 2
    is_inner = (inside | (at_opening & has_context)) & is_edit & is_plain & ~both[kind.CLOCK]
    is_inner &= ~is_whole | (weight > 0)
    is_mid_sentence = is_inner & is_short & has_context
    return {
        # What is new, and where.
        "novel": fresh * in_body,
        "novel_inside": fresh * inside,
        "novel_ending": fresh * at_ending,
        "novel_in_sentences": fresh * (in_body & ~is_whole),
        "novel_statements": (fresh - new["doubtful"] * ~is_stub) * in_body,
        "novel_unbracketed": np.maximum(fresh - new["aside"], 0) * in_body,
        "rare": rare * in_body,
        "most_novel": fresh * in_body,
        "most_on_topic": np.minimum(new["on_topic"], new["sentences"]) * in_body,
        "sentences_inside": new["sentences"] * inside,
        "added": (weight - new["furniture"]) * in_body,
        "added_asides": np.minimum(fresh - new["doubtful"], new["aside"]) * (old_weight == 0),
        "dropped_figures": (old_figures > 0) & (figures == 0) & is_short & ~is_whole,
        "most_rare": new["rarest"] * (fresh > 0) * (in_body & ~is_whole),
        "most_sentence": new["sentences"] * (in_body & ~is_stub),
        "sentences": new["sentences"] * in_body,
        "inserted_facts": (is_insertion | (is_short & in_title & (old_weight == 0)))
        * (novel_counts[kind.NAME] + novel_counts[kind.NUMBER] + novel_counts[kind.LABEL] > 0)
        * (~at_opening & (new["aside"] == 0) & (differences["left"] >= 2)),
        "insertions": is_insertion
        & (novel > new["aside"])
        & (np.minimum(differences["left"], differences["right"]) > 0),
        "lone_swaps": is_slot & (novel + old_novel > 0) & ~is_whole & ~(at_opening & both[kind.CLOCK]),
        "furniture": new["furniture"],
        "excused": new["excused"] * in_body,
        "new_figures": (novel_counts[kind.NUMBER] + novel_counts[kind.LABEL]) * (is_fact & in_body),
        "new_figures_inside": novel_counts[kind.NUMBER] * (is_fact & inside),
        "new_names": novel_counts[kind.NAME] * (is_fact & in_body & ~is_whole),
        "new_states": novel_counts[[kind.NEGATION, kind.TURN, kind.SIGN]].sum(axis=0) * (is_fact & in_body),
        "corrections": counts[kind.CORRECTION] * (in_title | at_opening),
        # What is gone.
        "old_novel": old_novel * in_body,
        "old_excused": old["excused"] * in_body,
        "dropped_in_sentences": old_novel * (in_body & ~is_whole & is_short),
        "most_replaced_inside": np.minimum(fresh, old_novel) * inside,
        "replaced": np.minimum(fresh, old_novel - old["furniture"]) * in_body,
        # What stands in place of what.
        "edits": is_edit & in_body,
        "small_edits": is_short & in_body & ~is_whole,
        "inner_edits": is_inner,
        "inner_changes": is_mid_sentence & ((novel > new["aside"]) | is_turn | (directions > 0)),
        "inner_drops": is_mid_sentence & (weight == 0) & (old_novel > old["aside"]),
        "inner_statements": is_inner * (fresh - new["doubtful"]) * is_whole,
        "swaps": is_word_swap,
        "word_swaps": is_swap & (np.maximum(weight, old_weight) <= 4),
        "novel_swaps": is_word_swap & is_novel_swap,
        "slot_swaps": is_slot & in_body,
        "opening_swaps": is_slot & is_novel_swap & in_body & ~is_whole & (differences["before"] <= 2),
        "inner_figures": is_inner & is_short & ~is_whole & (counts[kind.NUMBER] + old_counts[kind.NUMBER] > 0),
        "repeated_swaps": is_swap & is_plain & (new["repeated"] > 0) & (old["repeated"] > 0),
        "field_swaps": is_swap & (differences["is_field"] > 0) & ((is_plain & is_novel_swap) | both[kind.NUMBER]),
        "late_swaps": is_late & is_edit & (np.maximum(weight, old_weight) <= 4) & (new["end"] > 0) & (old["end"] > 0),
        "recasts": is_short & (counts[kind.RESPELT] + counts[kind.LIGHT] > 0) & (weight == 0) & (old_novel > 0),
        "most_rare_swap": np.minimum(new["rarest"], old["rarest"]) * is_word_swap,
        "figure_swaps": is_figure_swap,
        "framed_figure_swaps": is_figure_swap & is_framed & (inside | in_title),
        "label_swaps": is_label_swap,
        "date_swaps": is_swap & is_plain & both[kind.DATE],
        "dateline_swaps": both[kind.CREDIT] & follows_shared_opening,
        "clock_swaps": is_swap & is_plain & both[kind.CLOCK],
        "name_swaps": is_word_swap & (both[kind.NAME] | both[kind.HANDLE]),
        "compound_edits": is_short & is_plain & (new["joined"] + old["joined"] > 0),
        "address_swaps": both[kind.ADDRESS] & is_short,
        "sign_swaps": both[kind.SIGN] & is_short,
        "tail_swaps": both[kind.TAIL] | ((endings > 0) & (old_weight > 0) & (counts[kind.CREDIT] == 0)),
        "added_tails": counts[kind.TAIL],
        "tag_swaps": np.minimum(counts[kind.TAG], old_counts[kind.TAG]),
        "reversals": is_reversal,
        "bare_negations": is_negation & (weight + old_weight <= 4),
        "turns": is_turn,
        "bare_turns": is_turn & (weight + old_weight <= 4),
        "respelt": 2 * counts[kind.RESPELT] * in_body,
        "subject_swaps": is_swap & ~(is_turn | is_negation | is_reversal | is_figure_swap | both[kind.CLOCK]),
        "changes": is_change,
        # A difference is accounted for if it is furniture, a respelling, or whole passages left out or said again.
        "unaccounted": (fresh > 0)
        | (is_short & is_plain & ~is_whole & ~at_ending)
        | is_swap
        | is_turn
        | both[kind.TAIL],
        "cut_passages": in_body & (differences["after"] == 0) & ~is_whole & (old_weight > 0),
        "cut_endings": is_change & in_body & (differences["after"] == 0) & ((weight == 0) | is_stub),
        # The titles.
        "title_edits": (is_edit | both[kind.TAIL]) & in_title,
        "title_novel": novel * in_title,
        "title_additions": fresh * (in_title & (old_weight == 0) & (differences["before"] > 0)),
        "title_qualifiers": in_title & (differences["before"] > 0) & (qualifiers > 0) & ~is_short_form,
        "title_subject": new["subject"],
        "title_old_subject": old["subject"],
        "title_suffix_swaps": in_title & is_suffix_swap,
        "title_swaps": is_swap & in_title,
        "title_slot_swaps": is_swap & in_title & is_novel_swap,
        "title_figure_swaps": in_title & (is_figure_swap | is_label_swap),
        "title_new_figures": (novel_counts[kind.NUMBER] + novel_counts[kind.LABEL]) * in_title,
        "title_states": in_title & (is_turn | is_negation | is_reversal) & (novel + old_novel > 0),
    }
