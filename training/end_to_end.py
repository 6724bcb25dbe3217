"""Scores whole streams through the real engine, each label by a model that was fitted without it.

    python -m training.end_to_end FOLDER [--leave-out groups] [--times none] [--threshold 0.9]

By default each stream is left out in turn, as a feed that the judge has never seen. With `groups`, each fifth of the
groups of near neighbours is left out in turn, and every stream is run five times. streams.py says what FOLDER holds.
"""

import argparse
from pathlib import Path

from msgspec.structs import replace

from streamdedup import Document, IndexSettings, MatchSettings, Verdict
from streamdedup.engine.engine import Engine
from streamdedup.methods.hybrid.forest import Model
from streamdedup.methods.hybrid.method import Hybrid
from training.model import fit_model
from training.rows import read_rows
from training.streams import FOLDS, read_streams
from training.tally import Tally

_BATCH = 2048
_TIMES = {
    "real": lambda document, _: document,
    "none": lambda document, _: replace(document, time=None),
    "burst": lambda document, row: replace(document, time=1_700_000_000_000 + row),
}


def verdicts_of(documents: list[Document], model: Model | None = None, threshold: float | None = None) -> list[Verdict]:
    """Returns what `scan --window unlimited` would, with `model` in place of the shipped one."""
    verdicts: list[Verdict] = []
    with Engine(None, MatchSettings(threshold=threshold), IndexSettings(window=None)) as engine:
        if model and isinstance(engine.analyzer.method, Hybrid):
            engine.analyzer.method.model = model
        for start in range(0, len(documents), _BATCH):
            decision = engine.decide(engine.prepare(documents[start : start + _BATCH]))
            engine.apply(decision.changes)
            verdicts += decision.verdicts
    return verdicts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--leave-out", choices=["streams", "groups"], default="streams")
    parser.add_argument("--times", choices=list(_TIMES), nargs="+", default=["real"])
    parser.add_argument("--threshold", type=float, nargs="+", default=[MatchSettings().least_score])
    parser.add_argument("--only", default="", help="a stream's name, or articles, headlines or posts")
    options = parser.parse_args()

    rows = read_rows()
    tallies = {
        (times, at): Tally(f"times {times}, threshold {at}") for times in options.times for at in options.threshold
    }
    models: dict[int | None, Model] = {}  # By the fold that each may score; None stands for all.
    if options.leave_out == "groups":
        models = {fold: Model.of(fit_model(rows.where(rows.folds != fold))) for fold in range(FOLDS)}
    for stream in read_streams(options.folder, options.only):
        if options.leave_out == "streams":
            models = {None: Model.of(fit_model(rows.where(rows.streams != stream.name)))}
        for (times, threshold), tally in tallies.items():
            documents = [_TIMES[times](document, row) for row, document in enumerate(stream.documents)]
            for fold, model in models.items():
                for verdict in verdicts_of(documents, model, threshold):
                    if fold in (None, stream.folds[verdict.id]):
                        label, _ = stream.labels.get(verdict.id, ("unrelated", ""))
                        tally.add(stream.name, label, verdict.is_duplicate)
    print(*tallies.values(), sep="\n\n")


if __name__ == "__main__":
    main()
