"""Fits the weights of the hybrid method's article score, and cross-validates them.

    python -m benchmarks.fit_score STREAM.jsonl[.gz] LABELS.tsv [STREAM LABELS ...]

A labels file has the columns `id`, `label` (copy, distinct or update) and `nearest_earlier`. Only the score is fitted:
the conflicts that rule a copy out apply as they stand.
"""

import csv
import sys
from pathlib import Path

import numpy as np

from benchmarks.corpus import load
from streamdedup import Document, MatchSettings
from streamdedup.methods.base import Side
from streamdedup.methods.hybrid.findings import Cause, Signals
from streamdedup.methods.hybrid.method import Hybrid, as_findings

_COSTS = {"copy": 1, "distinct": 3, "update": 1}  # A swallowed story is worse than a missed copy.
_FOLDS, _SHRINKAGE = 5, 1 / 3


def labelled_pairs(stream: Path, labels: Path) -> list[tuple[Document, Document, str]]:
    documents = {record["id"]: Document(**record) for record in load([stream])}
    with labels.open(encoding="utf-8") as lines:
        rows = [row for row in csv.DictReader(lines, delimiter="\t") if row["label"] in _COSTS]
    return [(documents[row["id"]], documents[row["nearest_earlier"]], row["label"]) for row in rows]


def fit(signals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Ridge logistic regression by Newton's method. The intercept comes last."""
    inputs, costs = np.column_stack([signals, np.ones(len(signals))]), np.array([_COSTS[label] for label in labels])
    ridge, weights = np.diag([*_SHRINKAGE * signals.var(axis=0), 0]), np.zeros(inputs.shape[1])
    for _ in range(25):
        chances = 1 / (1 + np.exp(-inputs @ weights))
        slope = inputs.T @ (costs * (chances - (labels == "copy"))) + ridge @ weights
        weights -= np.linalg.solve((inputs.T * (costs * chances * (1 - chances))) @ inputs + ridge, slope)
    return weights


def main() -> None:
    paths = list(map(Path, sys.argv[1:]))
    if not paths or len(paths) % 2:
        raise SystemExit(__doc__)
    pairs = [pair for files in zip(paths[::2], paths[1::2], strict=True) for pair in labelled_pairs(*files)]
    later, earlier, labels = zip(*pairs, strict=True)
    method, labels = Hybrid(MatchSettings()), np.array(labels)
    sides = [Side(prints.sketches, prints.evidence.spans()) for prints in map(method.fingerprint, (later, earlier))]
    findings = [as_findings(row) for row in method.judge(*sides, np.zeros(len(pairs), bool)).findings.tolist()]
    signals, causes = np.array([found.signals for found in findings]), np.array([found.cause for found in findings])
    is_scored = signals[:, -1] > 0

    *weights, intercept = fit(signals[is_scored], labels[is_scored]).round(2).tolist()
    print(Signals(*weights), f"intercept={intercept}")
    scores, folds = np.empty(len(pairs)), np.random.default_rng(0).permutation(len(pairs)) % _FOLDS
    for fold in range(_FOLDS):
        *weights, intercept = fit(signals[is_scored & (folds != fold)], labels[is_scored & (folds != fold)])
        scores[folds == fold] = signals[folds == fold] @ weights + intercept
    for least in (-3, -0.5, 0.5, 2):
        is_copy = np.where(
            is_scored, np.isin(causes, [Cause.REPOST, Cause.UNSURE]) & (scores > least), causes <= Cause.REPOST
        )
        print(f"held out, score over {least:4}:", *(f"{name} {is_copy[labels == name].mean():.1%}" for name in _COSTS))


if __name__ == "__main__":
    main()
