"""Scores whole streams through the real engine, each by a model that was fitted without it.

    python -m training.end_to_end FOLDER [--held-out] [--times real burst] [--threshold 0.9] [--corrections 0 10 40]

streams.py says what FOLDER holds. `--held-out` scores the labels in training/held_out instead of FOLDER's. With
`--corrections`, so many labelled records of each stream's first half are corrected, and only its later half is scored.
With `--one-way` too, they all say `unique`, and one of them is wrong.
"""

import argparse
import itertools
import json
import zlib
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from streamdedup import Document, IndexSettings, MatchSettings, Verdict
from streamdedup.decisions.corrections import Correction
from streamdedup.engine.engine import Engine
from streamdedup.methods.hybrid.forest import MODEL_PATH, Model
from streamdedup.methods.hybrid.method import Hybrid
from training.fit import fit_model, read_rows
from training.streams import HELD_OUT, Stream, Tally, read_streams

_BATCH = 2048
_TIMES = {
    "real": lambda document, _: document,
    "none": lambda document, _: replace(document, time=None),
    "burst": lambda document, row: replace(document, time=1_700_000_000_000 + row),
}


def verdicts_of(
    documents: list[Document],
    model: Model | None = None,
    threshold: float | None = None,
    corrections: Mapping[str, Correction] | None = None,
) -> list[Verdict]:
    """Returns what `scan --window unlimited` would, with `model` in place of the shipped one."""
    verdicts: list[Verdict] = []
    corrections = corrections or {}
    ends = {row + 1 for row, document in enumerate(documents) if document.id in corrections}
    cuts = sorted({*range(0, len(documents), _BATCH), *ends, len(documents)})
    match, index = MatchSettings(threshold=threshold), IndexSettings(window=None)
    with Engine(None, match, index, keeps_history=bool(corrections)) as engine:
        if model and isinstance(engine.analyzer.method, Hybrid):
            engine.analyzer.method.model = model
        for start, end in itertools.pairwise(cuts):
            decision = engine.decide(engine.prepare(documents[start:end]))
            engine.apply(decision.changes)
            verdicts += decision.verdicts
            if end in ends:
                engine.apply(engine.correct([corrections[documents[end - 1].id]]).changes)
    return verdicts


def taught(stream: Stream, count: int, is_one_way: bool = False) -> tuple[dict[str, Correction], set[str]]:
    """Returns corrections for so many labelled records of the stream's first half, and the ids of that half."""
    label_of = {id: label for id, (label, _) in stream.labels.items() if label in ("copy", "update", "distinct")}
    early = [document.id for document in stream.documents if document.id in label_of][: len(label_of) // 2]
    shuffled = sorted(early, key=lambda id: zlib.crc32(id.encode()))
    verdicts = {id: "duplicate" if label_of[id] == "copy" else "unique" for id in shuffled[:count]}
    if is_one_way:
        slip = [id for id in shuffled if label_of[id] == "copy"][:1]
        verdicts = dict.fromkeys([*slip, *(id for id in shuffled if label_of[id] != "copy")][:count], "unique")
    return {id: Correction(id, verdict=verdict) for id, verdict in verdicts.items()}, set(early)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--held-out", action="store_true")
    parser.add_argument("--times", choices=list(_TIMES), nargs="+", default=["real"])
    parser.add_argument("--threshold", type=float, nargs="+", default=[MatchSettings().least_score])
    parser.add_argument("--corrections", type=int, nargs="+", default=[None])
    parser.add_argument("--one-way", action="store_true")
    parser.add_argument("--only", default="", help="a stream's name, or articles, headlines, posts or alerts")
    options = parser.parse_args()

    rows, shifts = read_rows(), json.loads(MODEL_PATH.read_bytes())["shifts"]
    runs = itertools.product(options.times, options.threshold, options.corrections)
    tallies = {run: Tally("times {}, at {}, taught {}".format(*run)) for run in runs}
    unlisted = "unjudged" if options.held_out else "unrelated"
    for stream in read_streams(
        options.folder, HELD_OUT if options.held_out else options.folder / "labels", options.only
    ):
        model = Model.of(fit_model(rows.where(rows.streams != stream.name), shifts))
        for (times, threshold, count), tally in tallies.items():
            documents = [_TIMES[times](document, row) for row, document in enumerate(stream.documents)]
            corrections, early = ({}, set()) if count is None else taught(stream, count, options.one_way)
            for verdict in verdicts_of(documents, model, threshold, corrections):
                if verdict.id not in early:
                    tally.add(stream.name, stream.labels.get(verdict.id, (unlisted,))[0], verdict.is_duplicate)
    print(*tallies.values(), sep="\n\n")


if __name__ == "__main__":
    main()
