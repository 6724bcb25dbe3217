"""Fits the judge to training/rows.csv.gz with LightGBM, and writes the model.

    python -m training.fit

It first scores the labelled pairs with whole feeds left out, and shifts the log-odds so that a score of 0.5 keeps
within `MOST_LOST` there, even before the judge's caution. end_to_end.py scores whole streams, where a candidate
must first be found.
"""

import csv
import gzip
import io
import itertools
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import lightgbm
import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.forest import MODEL_PATH, Model
from streamdedup.methods.hybrid.judge import Cause, form_opinion, forms_of, vetoes
from streamdedup.methods.hybrid.signals import UNKNOWN, Signals
from training.streams import Tally, kind_of

ROWS_PATH = Path(__file__).with_name("rows.csv.gz")

# For each kind of feed, the share of its look-alikes and of its updates that may be withheld, and how many of its
# unrelated records.
MOST_LOST = {
    "articles": (0.022, 0.105, 8),
    "headlines": (0.025, 0.09, 69),
    "posts": (0.025, 0.17, 63),
    "alerts": (0.025, 0.05, 0),
}
_LOSSES = ("distinct", "update", "unrelated")
FOLDS = 6
DEPTH = 4
COPY_TREES, STORY_TREES = 250, 40
PARAMETERS = {
    "objective": "binary",
    "max_depth": DEPTH,
    "num_leaves": 16,
    "learning_rate": 0.07,
    "min_data_in_leaf": 30,
    "feature_fraction": 0.25,
    "lambda_l2": 10,
    "max_bin": 63,
    "boost_from_average": False,
    "monotone_constraints_method": "intermediate",
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}

# Lost news is worse than a missed copy, and an update is news. Made-up pairs are many, so each counts for little.
LABEL_WEIGHTS = {
    "articles": {"copy": 1, "distinct": 2, "update": 4, "unrelated": 15},
    "headlines": {"copy": 1.5, "distinct": 3, "update": 3, "unrelated": 2.5},
    "posts": {"copy": 3, "distinct": 4, "update": 3, "unrelated": 3},
    "alerts": {"copy": 2, "distinct": 3, "update": 3, "unrelated": 3},
    "made-up": {"copy": 0.2, "distinct": 0.15, "update": 0.2},
    "cases": {"copy": 1.5, "distinct": 6, "update": 6},
}
ORIGIN_WEIGHTS = {"edit": 0.06, "bare": 0.5, "untimed": 0.4}
EDITED_COPY_WEIGHT = 4  # They stand against the many made-up edits that are news.
STORY_WEIGHTS = {"copy": 0.5, "distinct": 1.0, "update": 1.5, "unrelated": 0.3}

# Signals that only the hard rules and the reasons read.
_UNUSED = """are_bare changes compound_edits corrections cut_endings cut_passages dateline_swaps has_telling_tag
    inner_changes inner_drops inner_edits inner_figures inner_statements is_brief is_close is_keyed is_version
    late_swaps old_excused similarity subject_swaps title_old_subject title_qualifiers title_suffix_swaps"""
# More of these never makes a copy more likely, or less. Saying so keeps the trees from learning one feed's accidents.
_AGAINST = """added added_asides added_tails address_swaps bare_negations bare_turns changed_figure_share clock_swaps
    date_swaps dropped_figures dropped_in_sentences exchanges field_swaps figure_density figure_swaps
    framed_figure_swaps furniture growth inserted_facts insertions label_swaps lone_swaps most_novel most_on_topic
    most_rare most_rare_swap most_replaced_inside most_sentence mutual_novel_share name_swaps new_figures
    new_figures_inside new_names new_states novel novel_ending novel_in_sentences novel_inside novel_share
    novel_statements novel_swaps novel_unbracketed opening_swaps outlets rare recasts repeated_swaps replaced reversals
    sentence_share sentences sentences_inside series_days series_figures series_same_outlet series_titles sign_swaps
    slot_swaps swap_share swaps tag_swaps tail_swaps title_additions title_figure_swaps title_new_figures
    title_not_in_body title_not_in_lead title_novel title_novel_share title_slot_swaps title_states title_subject
    title_swaps turns unaccounted"""
_FOR = "phrase_overlap is_only_cut known mean_run overlap own_share own_shared"


class Rows(NamedTuple):
    """Columns, with an entry for each pair.

    `origins` says where a pair came from: the stream's `labels`, our `own` labels, a `search` that found a candidate
    for a record that is no copy, a labelled pair made `bare`, an `edit` made up from a record, or a `case`.
    """

    streams: Array
    origins: Array
    labels: Array
    signals: Signals

    @classmethod
    def joined(cls, parts: list["Rows"]) -> "Rows":
        columns = [np.concatenate(column) for column in zip(*(part[:-1] for part in parts), strict=True)]
        return cls(
            *columns, {name: np.concatenate([part.signals[name] for part in parts]) for name in parts[0].signals}
        )

    def where(self, chosen: Array) -> "Rows":
        signals = {name: column[chosen] for name, column in self.signals.items()}
        return Rows(self.streams[chosen], self.origins[chosen], self.labels[chosen], signals)


def write_rows(rows: Rows) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["stream", "origin", "label", *rows.signals])
    numbers = np.column_stack(list(rows.signals.values())).tolist()
    for *names, values in zip(rows.streams, rows.origins, rows.labels, numbers, strict=True):
        writer.writerow([*names, *(f"{round(value, 3):.3g}" for value in values)])
    ROWS_PATH.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


def read_rows() -> Rows:
    with gzip.open(ROWS_PATH, "rt") as lines:
        header, *table = csv.reader(lines)
    columns = np.array([row[3:] for row in table], np.float32).T
    return Rows(*np.array([row[:3] for row in table]).T, dict(zip(header[3:], columns, strict=True)))


def fit_model(rows: Rows, shifts: list[float]) -> dict[str, Any]:
    """Returns the data for `Model.of`."""
    untimed = rows.where(rows.signals["hours_apart"] != UNKNOWN)  # As a backfill would bring them.
    untimed.signals["hours_apart"][:] = UNKNOWN
    rows = Rows.joined([rows, untimed._replace(origins=np.where(untimed.origins == "edit", "edit", "untimed"))])
    names = [name for name in rows.signals if name not in _UNUSED.split()]
    table = np.column_stack([rows.signals[name] for name in names])
    weights = np.array([ORIGIN_WEIGHTS.get(origin, 1.0) for origin in rows.origins])
    costs = weights * [
        LABEL_WEIGHTS[kind_of(each)][label] for each, label in zip(rows.streams, rows.labels, strict=True)
    ]
    costs[(rows.origins == "edit") & (rows.labels == "copy")] *= EDITED_COPY_WEIGHT
    directions = dict.fromkeys(_AGAINST.split(), -1) | dict.fromkeys(_FOR.split(), 1)
    constraints = {"monotone_constraints": [directions.get(name, 0) for name in names]}

    # The trees also learn from the other news that a rule forbids, or they would misjudge pairs just short of the rule.
    is_copy, is_brief = rows.labels == "copy", rows.signals["is_brief"] > 0
    is_lesson = ~(is_copy & np.any(list(vetoes(rows.signals).values()), axis=0))
    model: dict[str, Any] = {"signals": names, "shifts": shifts}
    for form, chosen in (("article", is_lesson & ~is_brief), ("brief", is_lesson & is_brief)):
        model[form] = _fit(table[chosen], is_copy[chosen], costs[chosen], COPY_TREES, constraints)

    # This one is asked only about pairs that the others took for no copies. An unrelated record is one that shares
    # little text, which may yet be the same story, so it teaches little. A case's label does not tell.
    weights *= [STORY_WEIGHTS[label] * (each != "cases") for each, label in zip(rows.streams, rows.labels, strict=True)]
    weights[np.char.startswith(rows.streams, "made-up")] *= 0.2
    is_same_story = np.isin(rows.labels, ("copy", "update"))
    return model | {"same_story": _fit(table, is_same_story, weights, STORY_TREES, {"learning_rate": 0.2})}


def calibrate(rows: Rows) -> list[float]:
    """Returns the shifts that catch most copies within `MOST_LOST`, on feeds left out, and prints what they give."""
    real = rows.where(
        ((rows.origins == "labels") | (rows.labels == "unrelated"))
        & np.isin(list(map(kind_of, rows.streams)), list(MOST_LOST))
    )
    names, kinds = np.unique(real.streams), np.array(list(map(kind_of, real.streams)))
    log_odds = np.zeros(len(kinds))
    for left_out in (names[fold::FOLDS] for fold in range(FOLDS)):
        model = Model.of(fit_model(rows.where(~np.isin(rows.streams, left_out)), [0, 0, 0]))
        chosen = np.isin(real.streams, left_out)
        opinion = form_opinion(real.where(chosen).signals, model)
        log_odds[chosen] = np.where(opinion.causes == Cause.MODEL, opinion.log_odds, (opinion.scores - 0.5) * 100)

    forms = forms_of(real.signals)

    def withheld(shifts: tuple[float, ...]) -> Array:
        return log_odds >= np.take(shifts, forms)

    groups = [(kinds == kind) & (real.labels == label) for kind in MOST_LOST for label in _LOSSES]
    limits = [most for each in MOST_LOST.values() for most in each]

    def is_safe(shifts: tuple[float, ...]) -> bool:
        is_withheld = withheld(shifts)
        return all(
            is_withheld[group].sum() <= most * (group.sum() if most < 1 else 1)
            for group, most in zip(groups, limits, strict=True)
        )

    safe = filter(is_safe, itertools.product([step / 10 for step in range(-3, 13)], repeat=3))
    best = max(safe, key=lambda shifts: withheld(shifts)[real.labels == "copy"].sum())
    tally = Tally("pairs, feeds left out")
    for stream, label, is_withheld in zip(real.streams, real.labels, withheld(best), strict=True):
        tally.add(stream, label, is_withheld)
    print(tally)
    return list(best)


def _fit(table: Array, targets: Array, weights: Array, trees: int, parameters: dict[str, Any]) -> list[Any]:
    booster = lightgbm.train(PARAMETERS | parameters, lightgbm.Dataset(table, targets, weight=weights), trees)
    return [_completed(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]


def _completed(root: dict[str, Any]) -> list[list[float]]:
    """Returns a tree's columns, cuts and leaves, level by level. A leaf above the last level is repeated below."""
    level, columns, cuts = [root], [], []
    for _ in range(DEPTH):
        columns += [node.get("split_feature", 0) for node in level]
        cuts += [math.floor(node.get("threshold", 0) * 10_000) / 10_000 for node in level]
        level = [node.get(side, node) for node in level for side in ("left_child", "right_child")]
    return [columns, cuts, [round(node["leaf_value"], 3) for node in level]]


def main() -> None:
    rows = read_rows()
    model = fit_model(rows, calibrate(rows))
    compact = json.dumps(model, separators=(",", ":"))
    MODEL_PATH.write_text(compact.replace("]],[[", "]],\n[[") + "\n")  # A line for each tree.
    print(f"Wrote {MODEL_PATH.name}, with the shifts {model['shifts']}.")


if __name__ == "__main__":
    main()
