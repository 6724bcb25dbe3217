"""Files in, batches of documents out."""

import gzip
from collections.abc import Iterator, Sequence
from pathlib import Path

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord, Rejection


def read_batches(paths: Sequence[Path], settings: FeedSettings) -> Iterator[list[Document | Rejection]]:
    reader = RecordReader(settings)
    for path in paths:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            raws = [RawRecord(line, f"{path}:{number}") for number, line in enumerate(stream, 1)]
        for start in range(0, len(raws), 2000):
            yield reader.read(raws[start : start + 2000])
