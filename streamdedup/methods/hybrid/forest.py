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

    def chances(self, signals: Array) -> Array:
        """Returns a probability for each row of signals, rounded so that every machine agrees on it."""
        log_odds = np.zeros(len(signals))
        _sum_leaves(*self, signals, log_odds)
        chances: Array = (1 / (1 + np.exp(-log_odds))).round(4)
        return chances


class Model(NamedTuple):
    """The names of the signals in column order, and the forests: is it a copy, and if not, is it the same story?

    `copy` has a forest for each form of pair that judge.py tells apart.
    """

    signals: list[str]
    copy: dict[str, Forest]
    same_story: Forest

    @classmethod
    def of(cls, data: dict[str, Any]) -> "Model":
        copy = {form: Forest.of(data[form]) for form in ("titled", "untitled", "brief")}
        return cls(data["signals"], copy, Forest.of(data["same_story"]))

    @classmethod
    def shipped(cls) -> "Model":
        return cls.of(json.loads(MODEL_PATH.read_bytes()))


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
