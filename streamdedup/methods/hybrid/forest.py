"""Boosted decision trees, read from the data that training/ writes."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, kernel, u64

MODEL_PATH = Path(__file__).with_name("model.json")


class Forest(NamedTuple):
    """Complete binary trees of one depth, a row for each.

    Node `n` sends a pair to node `2n + 2` if its signal in column `columns[n]` exceeds `cuts[n]`, and otherwise to node
    `2n + 1`. The leaves that a pair reaches add up to its log-odds.
    """

    columns: Array
    cuts: Array
    leaves: Array

    @classmethod
    def of(cls, trees: list[list[list[float]]]) -> "Forest":
        columns, cuts, leaves = zip(*trees, strict=True)
        return cls(np.array(columns, np.uint8), np.array(cuts, np.float32), np.array(leaves, np.float64))

    def log_odds(self, signals: Array) -> Array:
        """Returns the log-odds for each row of signals."""
        log_odds = np.zeros(len(signals))
        _sum_leaves(*self, np.ascontiguousarray(signals), log_odds)
        return log_odds


class Model(NamedTuple):
    """The names of the signals in column order, and the forests: is it a copy, and if not, is it the same story?

    One word is news in a headline and not in a body, so briefs and articles each have their own forest for copies.
    `shifts` is taken off the log-odds of an article, a post and a headline, so that a score of 0.5 is safe for each.
    """

    signals: list[str]
    article: Forest
    brief: Forest
    same_story: Forest
    shifts: Array

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Model":
        article, brief, same_story = (Forest.of(data[name]) for name in ("article", "brief", "same_story"))
        return cls(data["signals"], article, brief, same_story, np.array(data["shifts"]))

    @classmethod
    def shipped(cls) -> "Model":
        return cls.of(json.loads(MODEL_PATH.read_bytes()))


def chances(log_odds: Array) -> Array:
    """Returns probabilities, rounded so that every machine agrees on them."""
    return np.asarray((1 / (1 + np.exp(-log_odds))).round(4))


@kernel
def _sum_leaves(columns: Array, cuts: Array, leaves: Array, signals: Array, log_odds: Array) -> None:
    """Takes the next node by arithmetic, since a branch on each comparison would often be mispredicted."""
    inner_nodes = u64(columns.shape[1])
    for row in range(len(signals)):
        total = 0.0
        for tree in range(len(columns)):
            node = u64(0)
            while node < inner_nodes:
                node = u64(2) * node + u64(1) + u64(signals[row, columns[tree, node]] > cuts[tree, node])
            total += leaves[tree, node - inner_nodes]
        log_odds[row] = total
