"""The rows that the judge is fitted on: for each pair of documents, its label and its signals. They hold no text."""

import csv
import gzip
import io
from pathlib import Path
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.signals import Signals

ROWS_PATH = Path(__file__).with_name("rows.csv.gz")
_TEXT_COLUMNS = ["stream", "origin", "label"]


class Rows(NamedTuple):
    """Columns, with an entry for each pair.

    `origins` says where a pair's label came from: the stream's `labels`, our `own` labels, a `search` that found a
    candidate for a record that is no copy, a labelled pair made `untitled`, a copy with a place `renamed`, an `edit`
    made up from a record, or a `case` written for the purpose.
    """

    streams: Array
    origins: Array
    labels: Array
    folds: Array
    signals: Signals

    def where(self, chosen: Array) -> "Rows":
        columns = (column[chosen] for column in (self.streams, self.origins, self.labels, self.folds))
        return Rows(*columns, signals={name: column[chosen] for name, column in self.signals.items()})  # type: ignore[misc]


def joined(parts: list[Rows]) -> Rows:
    columns = [np.concatenate(column) for column in zip(*(part[:-1] for part in parts), strict=True)]
    signals = {name: np.concatenate([part.signals[name] for part in parts]) for name in parts[0].signals}
    return Rows._make([*columns, signals])


def write_rows(rows: Rows, path: Path = ROWS_PATH) -> None:
    numbers = np.column_stack([rows.folds, *rows.signals.values()]).tolist()
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow([*_TEXT_COLUMNS, "fold", *rows.signals])
    for stream, origin, label, values in zip(rows.streams, rows.origins, rows.labels, numbers, strict=True):
        writer.writerow([stream, origin, label, *(f"{round(value, 3):.3g}" for value in values)])
    path.write_bytes(gzip.compress(text.getvalue().encode(), mtime=0))


def read_rows(path: Path = ROWS_PATH) -> Rows:
    with gzip.open(path, "rt") as lines:
        header, *table = csv.reader(lines)
    streams, origins, labels = np.array([row[: len(_TEXT_COLUMNS)] for row in table]).T
    folds, *columns = np.array([row[len(_TEXT_COLUMNS) :] for row in table], np.float32).T
    signals = dict(zip(header[len(_TEXT_COLUMNS) + 1 :], columns, strict=True))
    return Rows(streams, origins, labels, folds.astype(int), signals)
