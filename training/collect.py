"""Writes training/rows.csv.gz from labelled streams. Run it after any change to the signals or the vocabulary.

    python -m training.collect FOLDER

streams.py says what FOLDER holds.
"""

import random
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdedup import Document, MatchSettings
from streamdedup.methods.hybrid.judge import is_close
from streamdedup.methods.hybrid.method import Hybrid, screen
from streamdedup.methods.hybrid.reasons import Cause
from streamdedup.methods.hybrid.signals import measure
from training.cases import read_cases
from training.edits import ARTICLE_EDITS, BRIEF_EDITS, MADE_TWICE_AS_OFTEN, MAY_BE_REWORDINGS, Editor
from training.end_to_end import verdicts_of
from training.places import with_places_swapped
from training.rows import Rows, joined, write_rows
from training.streams import FOLDS, Stream, form_of, read_streams

_FITTED_LABELS = ("copy", "distinct", "update")
_DAY = 86_400
_MOST_UNRELATED = 500  # For each stream; those with the highest scores.
_PAIRS_FOR_EACH_EDIT = {"articles": 60, "headlines": 90, "posts": 40}


class Example(NamedTuple):
    earlier: Document
    later: Document
    label: str
    origin: str
    fold: int
    is_slow: bool = False


def real_examples(stream: Stream) -> Iterator[Example]:
    """Yields the labelled pairs, and the nearest candidate of each record that is known to be no copy."""
    by_id = {document.id: document for document in stream.documents}
    for origin, labels in (("labels", stream.labels), ("own", stream.own_labels)):
        for id, (label, nearest) in labels.items():
            if label in _FITTED_LABELS and id in by_id and nearest in by_id:
                yield Example(by_id[nearest], by_id[id], label, origin, stream.folds[id])

    unrelated = 0
    near = [verdict for verdict in verdicts_of(stream.documents) if verdict.nearest is not None]
    for verdict in sorted(near, key=lambda verdict: (verdict.score, verdict.similarity), reverse=True):
        label, nearest = stream.labels.get(verdict.id, ("unrelated", ""))
        if label == "unrelated":
            unrelated += 1
        if (label == "distinct" and verdict.nearest != nearest) or (
            label == "unrelated" and unrelated <= _MOST_UNRELATED
        ):
            yield Example(by_id[str(verdict.nearest)], by_id[verdict.id], label, "search", stream.folds[verdict.id])


def without_titles(examples: list[Example]) -> Iterator[Example]:
    """Yields some of the copies and updates as a feed would bring them that lost a title, or has none."""
    titled = [each for each in examples if each.label in ("copy", "update") and each.later.title and each.later.text]
    for number, example in enumerate(titled[::2]):
        later = replace(example.later, title="") if number % 3 == 0 else example.later
        yield example._replace(earlier=replace(example.earlier, title=""), later=later, origin="untitled")


def with_other_places(examples: list[Example]) -> Iterator[Example]:
    """Yields the Chinese copies that have no titles, each made other news by a swapped place among its real edits."""
    rng = random.Random(0)
    for example in examples:
        if example.label == "copy" and (pair := with_places_swapped(example.earlier, example.later, rng)):
            yield example._replace(earlier=pair[0], later=pair[1], label="distinct", origin="renamed")


def edited_examples(stream: Stream) -> Iterator[Example]:
    """Edits only records that are unrelated to all others, so that no labelled text is among them."""
    originals = {label.nearest_earlier for label in stream.labels.values()}
    editor = Editor(
        [each for each in stream.documents if each.id not in stream.labels and each.id not in originals], seed=0
    )
    form = form_of(stream.name)
    for edit, label in (ARTICLE_EDITS if form == "articles" else BRIEF_EDITS).items():
        count = _PAIRS_FOR_EACH_EDIT[form] * (2 if edit in MADE_TWICE_AS_OFTEN else 1)
        for earlier, later in editor.pairs(edit, count):
            yield Example(earlier, later, label, "edit", stream.folds[later.id], edit in MAY_BE_REWORDINGS)


def rows_of(stream_name: str, examples: list[Example], earlier_in_format_1: bool = False) -> Rows:
    """Measures the pairs, and keeps those that would reach the model."""
    method = Hybrid(MatchSettings())
    earlier, later, labels, origins, folds, _ = zip(*examples, strict=True)
    old = (method.fingerprint_as_format_1 if earlier_in_format_1 else method.fingerprint)(earlier).evidence.spans()
    new = method.fingerprint(later).evidence.spans()
    signals = measure(new, old, np.array([_seconds_apart(example) for example in examples]))
    signals["has_format_1"] = np.full(len(examples), earlier_in_format_1)
    causes, is_hopeless = screen(new, old)
    rows = Rows(np.full(len(examples), stream_name), np.array(origins), np.array(labels), np.array(folds), signals)
    # A made-up edit that fell inside a link or a timestamp has changed nothing.
    differences = ("edits", "moved_runs", "title_edits", "swapped_tails", "swapped_signs")
    is_void = (
        (rows.origins == "edit") & (rows.labels != "copy") & ~np.any([signals[name] for name in differences], axis=0)
    )
    return rows.where((causes == Cause.LITTLE_SHARED) & ~is_hopeless & is_close(signals) & ~is_void)


def _seconds_apart(example: Example) -> float:
    """A made-up pair gets a gap of up to a week: from two minutes, or from a day if its label holds only then."""
    if example.origin in ("edit", "case"):
        least = _DAY if example.is_slow else 120
        chance = random.Random(zlib.crc32(example.later.text.encode("utf-8", "replace"))).random()
        return float(least * (7 * _DAY / least) ** chance)
    if example.earlier.time is None or example.later.time is None:
        return np.nan
    return abs(example.later.time - example.earlier.time) / 1000


def main() -> None:
    cases = [Example(*case, "case", number % FOLDS, case[2] != "copy") for number, case in enumerate(read_cases())]
    parts = [rows_of("cases", cases)]
    for stream in read_streams(Path(sys.argv[1])):
        real = list(real_examples(stream))
        examples = [*real, *without_titles(real), *with_other_places(real), *edited_examples(stream)]
        parts += [rows_of(stream.name, examples), rows_of(stream.name, examples[::3], earlier_in_format_1=True)]
        print(f"{stream.name:17} {len(parts[-2].labels):6,} rows", flush=True)
    write_rows(joined(parts))


if __name__ == "__main__":
    main()
