"""Fits the judge to training/rows.csv.gz, writes the model, and scores each stream with that stream left out.

    python -m training.fit

The scores are of labelled pairs. end_to_end.py gives those of whole streams, where a candidate must first be found.
"""

import json
from typing import Any

import numpy as np

from streamdedup.kernels.fingerprints import COPY
from streamdedup.methods.hybrid.forest import MODEL_PATH, Model
from streamdedup.methods.hybrid.judge import rule_on
from streamdedup.methods.settings import THRESHOLDS
from training.model import fit_model, without_times
from training.rows import Rows, read_rows
from training.tally import Tally


def as_json(model: dict[str, Any]) -> str:
    """Writes a line for each signal and each tree."""
    parts = [
        f'"{name}": [\n' + ",\n".join(json.dumps(item, separators=(",", ":")) for item in items) + "\n]"
        for name, items in model.items()
    ]
    return "{" + ",\n".join(parts) + "}\n"


def tally_pairs(tally: Tally, rows: Rows, model: Model) -> None:
    ruling = rule_on(rows.signals, np.zeros(len(rows.labels), np.bool_), model, THRESHOLDS["balanced"])
    for stream, label, relation in zip(rows.streams, rows.labels, ruling.relations, strict=True):
        tally.add(stream, label, relation == COPY)


def main() -> None:
    rows = read_rows()
    MODEL_PATH.write_text(as_json(fit_model(rows)))
    print(f"Wrote {MODEL_PATH.name}. Pairs taken for copies, each stream by a model fitted without it:", flush=True)
    timed, untimed = Tally("with their times"), Tally("with no times")
    is_scored = (rows.origins == "labels") & (rows.signals["has_format_1"] == 0)
    for stream in np.unique(rows.streams[is_scored]):
        model = Model.of(fit_model(rows.where(rows.streams != stream)))
        left_out = rows.where(is_scored & (rows.streams == stream))
        tally_pairs(timed, left_out, model)
        tally_pairs(untimed, without_times(left_out), model)
    print(timed, untimed, sep="\n\n")


if __name__ == "__main__":
    main()
