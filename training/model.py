"""Fits the judge's forests to rows, with LightGBM, and puts them in the form that the product reads."""

import math
from typing import Any

import lightgbm
import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.judge import forms_of, vetoes
from streamdedup.methods.hybrid.signals import UNKNOWN
from training.rows import Rows, joined
from training.streams import form_of

DEPTH = 5
COPY_TREES, STORY_TREES = 400, 40
PARAMETERS = {
    "objective": "binary",
    "max_depth": DEPTH,
    "num_leaves": 20,
    "learning_rate": 0.045,
    "min_data_in_leaf": 40,
    "feature_fraction": 0.3,
    "lambda_l2": 10,
    "max_bin": 63,
    "boost_from_average": False,
    "monotone_constraints_method": "intermediate",
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbose": -1,
}

# A swallowed story is worse than a missed copy. Posts have few labelled look-alikes, so each of those counts for much.
LABEL_WEIGHTS = {
    "articles": {"copy": 1.25, "distinct": 3.5, "update": 1.0, "unrelated": 10.0},
    "headlines": {"copy": 2.3, "distinct": 3.4, "update": 1.8, "unrelated": 2.4},
    "posts": {"copy": 4.5, "distinct": 20.0, "update": 0.3, "unrelated": 4.5},
}
# Made-up edits outnumber the labelled pairs. Given more weight, they teach the trees to miss real copies.
EDIT_WEIGHTS = {"articles": 0.2, "headlines": 0.14, "posts": 0.08}
EDITED_ARTICLE_COPY_WEIGHT = 0.8
ORIGIN_WEIGHTS = {"untitled": 1.0, "renamed": 0.3}
FORMAT_1_WEIGHT = 0.5
UNTIMED_CAUTION = 1.6  # With no times to go by, a look-alike is harder to tell, and we would rather miss a copy.
STORY_WEIGHTS = {"copy": 0.3, "distinct": 1.5, "update": 2.0, "unrelated": 0.4}

# Signals that only the hard rules and the reasons read.
_UNUSED = """added are_bare bare_negations corrections has_format_1 inflections is_truncated negations odd_tags
    old_novel_share swapped_figures title_corrections title_moved_runs title_negations title_novel_share
    title_novel_swaps"""
# More of these never makes a copy more likely, or less. Saying so keeps the trees from learning one feed's accidents.
_AGAINST = """added_ending_share added_figures added_inside_share changed_figure_share longer_names moved_runs
    mutual_labels mutual_novel_share name_swaps new_figure_share new_figures new_labels new_names new_novel_share novel
    novel_swap_share other_figures other_opening_share other_tags_share replaced_share reversal_share swapped_dates
    swapped_names swapped_share_of_change swapped_signs swapped_tails title_mutual_novel_share title_not_in_body
    title_not_in_lead title_subject_share title_swapped_tails turn_share"""
_FOR = "known phrase_containment phrase_overlap shared"


def fit_model(rows: Rows) -> dict[str, Any]:
    """Returns the data for `Model.of`."""
    rows = joined([rows, without_times(rows)])
    names = [name for name in rows.signals if name not in _UNUSED.split()]
    table = np.column_stack([rows.signals[name] for name in names])
    weights = np.array(list(map(_weight, rows.streams, rows.origins, rows.labels))) / 2
    weights[rows.signals["has_format_1"] > 0] *= FORMAT_1_WEIGHT

    directions = dict.fromkeys(_AGAINST.split(), -1) | dict.fromkeys(_FOR.split(), 1)
    constraints = {"monotone_constraints": [directions.get(name, 0) for name in names]}
    costs = weights * [
        LABEL_WEIGHTS[form_of(stream)][label] for stream, label in zip(rows.streams, rows.labels, strict=True)
    ]
    costs[(rows.signals["hours_apart"] == UNKNOWN) & (rows.labels == "distinct")] *= UNTIMED_CAUTION
    # The trees also learn from the other news that a rule forbids, or they would misjudge pairs just short of the rule.
    is_copy = rows.labels == "copy"
    is_lesson = ~(is_copy & np.any(list(vetoes(rows.signals).values()), axis=0))
    forests = {}
    for form, is_of_form in forms_of(rows.signals).items():
        chosen = is_lesson & is_of_form
        forests[form] = _fit(table[chosen], is_copy[chosen], costs[chosen], COPY_TREES, constraints)

    # This one is asked only about pairs that are no copies, or that the first took for none. An unrelated record is
    # one that shares little text, which may yet be the same story, so it teaches little.
    is_same_story = np.isin(rows.labels, ("copy", "update"))
    costs = weights * [STORY_WEIGHTS[label] for label in rows.labels]
    same_story = _fit(table, is_same_story, costs, STORY_TREES, {"learning_rate": 0.2})
    return {"signals": names, **forests, "same_story": same_story}


def without_times(rows: Rows) -> Rows:
    """Returns the rows as they would be in a feed with no times, or in a backfill."""
    return rows._replace(signals=rows.signals | {"hours_apart": np.full(len(rows.labels), UNKNOWN, np.float32)})


def _weight(stream_name: str, origin: str, label: str) -> float:
    form = form_of(stream_name)
    if origin == "edit":
        return EDITED_ARTICLE_COPY_WEIGHT if (form, label) == ("articles", "copy") else EDIT_WEIGHTS[form]
    return ORIGIN_WEIGHTS.get(origin, 1.0)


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
