"""Reads labelled streams: FOLDER/streams/NAME.jsonl.gz, and FOLDER/labels/NAME.tsv.

A labels file has the columns `id`, `label` and `nearest_earlier`. A record that it does not list is unrelated to all
before it. Our own labels, in training/labels, take the place of `unjudged` ones.
"""

import csv
import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from streamdedup import Document
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord

FOLDS = 5
OWN_LABELS = Path(__file__).with_name("labels")


class Label(NamedTuple):
    label: str
    nearest_earlier: str


@dataclass(frozen=True)
class Stream:
    """`folds` deals the documents into groups such that near neighbours are never parted."""

    name: str
    documents: list[Document]
    labels: dict[str, Label]
    own_labels: dict[str, Label]
    folds: dict[str, int]


def form_of(stream_name: str) -> str:
    """Returns the kind of message that a stream holds, which its name tells."""
    return next((form for form in ("headlines", "posts") if form in stream_name), "articles")


def read_streams(folder: Path, only: str = "") -> Iterator[Stream]:
    """Yields each labelled stream whose name or form has `only` in it."""
    for path in sorted((folder / "labels").glob("*.tsv")):
        if only in path.stem or only == form_of(path.stem):
            documents, labels = read_documents(folder / "streams" / f"{path.stem}.jsonl.gz"), _read_labels(path)
            own = OWN_LABELS / path.name
            yield Stream(
                path.stem, documents, labels, _read_labels(own) if own.exists() else {}, _folds(documents, labels)
            )


def read_documents(path: Path) -> list[Document]:
    """Reads a stream as `scan --time-field date` does, but for its dead letters."""
    with gzip.open(path) as lines, RecordReader(FeedSettings(time_field=("date",))) as reader:
        results = reader.read([RawRecord(line, path.name) for line in lines])
    return [result for result in results if isinstance(result, Document)]


def _read_labels(path: Path) -> dict[str, Label]:
    with path.open(encoding="utf-8") as lines:
        return {row["id"]: Label(row["label"], row["nearest_earlier"]) for row in csv.DictReader(lines, delimiter="\t")}


def _folds(documents: list[Document], labels: dict[str, Label]) -> dict[str, int]:
    """A document joins the fold of its nearest earlier one, so a story or a template stays in one fold."""
    folds: dict[str, int] = {}
    for document in documents:
        nearest = labels[document.id].nearest_earlier if document.id in labels else ""
        folds[document.id] = folds.get(nearest, zlib.crc32(document.id.encode()) % FOLDS)
    return folds
