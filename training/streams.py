"""Reads labelled streams: FOLDER/streams/NAME.jsonl.gz, and FOLDER/labels/NAME.tsv.

A labels file has the columns `id`, `label` and `nearest_earlier`. A record that it does not list is unrelated to all
before it. The project's own labels are model-labelled too: those in training/labels are only fitted on, and those in
training/held_out are only scored.
"""

import csv
import gzip
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from streamdedup import Document
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord

OWN_LABELS, HELD_OUT = Path(__file__).with_name("labels"), Path(__file__).with_name("held_out")


class Label(NamedTuple):
    label: str
    nearest_earlier: str


class Stream(NamedTuple):
    name: str
    documents: list[Document]
    labels: dict[str, Label]


def kind_of(stream_name: str) -> str:
    """Returns the kind of feed that a stream is, which its name tells."""
    kinds = ("made-up", "cases", "alerts", "headlines", "posts", "notices")
    return next((kind for kind in kinds if kind in stream_name), "articles")


def read_streams(folder: Path, labels: Path, only: str = "") -> Iterator[Stream]:
    """Yields each stream that has a file in `labels`, if its name or kind has `only` in it."""
    for path in sorted(labels.glob("*.tsv")):
        if only in path.stem or only == kind_of(path.stem):
            yield Stream(path.stem, read_documents(folder / "streams" / f"{path.stem}.jsonl.gz"), read_labels(path))


def read_documents(path: Path) -> list[Document]:
    """Reads a stream as `scan --time-field date` does, but for its dead letters."""
    with gzip.open(path) as lines, RecordReader(FeedSettings(time_field=("date",))) as reader:
        results = reader.read([RawRecord(line, path.name) for line in lines])
    return [result for result in results if isinstance(result, Document)]


def read_labels(path: Path) -> dict[str, Label]:
    if not path.exists():
        return {}
    with path.open(encoding="utf-8") as lines:
        return {row["id"]: Label(row["label"], row["nearest_earlier"]) for row in csv.DictReader(lines, delimiter="\t")}


class Tally:
    """Counts the records withheld, by stream and label, and prints them as a table."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._withheld: Counter[tuple[str, str]] = Counter()
        self._records: Counter[tuple[str, str]] = Counter()

    def add(self, stream_name: str, label: str, is_withheld: bool) -> None:
        for group in (stream_name, f"~ all {kind_of(stream_name)}", "~ everything"):
            self._records[group, label] += 1
            self._withheld[group, label] += int(is_withheld)

    def __str__(self) -> str:
        present = {label for _, label in self._records}
        labels = [label for label in ("exact", "copy", "distinct", "update", "unrelated") if label in present]
        lines = [f"{self._title:30}" + "".join(f"{label:>20}" for label in labels)]
        for group in sorted({group for group, _ in self._records}):
            lines.append(f"  {group:28}" + "".join(f"{self._cell(group, label):>20}" for label in labels))
        return "\n".join(lines)

    def _cell(self, group: str, label: str) -> str:
        withheld, records = self._withheld[group, label], self._records[group, label]
        return f"{withheld}/{records} {withheld / records:6.1%}" if records else "-"
