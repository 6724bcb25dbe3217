"""`streamdedup seed`."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.service.names import AppSettings

_PROGRESS_SECONDS = 10


def seed(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="History, oldest first; - is standard input.")],
    cluster: AppSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
) -> None:
    """Load history into a stopped app's index, so that copies of it are caught. Nothing is written to the outputs.

    Name a --time-field to keep the records' own times; without one they count as published now.
    """
    from msgspec.structs import replace

    from streamdedup.feeds.files.files import read_batches
    from streamdedup.kafka.cluster import Cluster
    from streamdedup.monitor.logs import printable
    from streamdedup.ops import amend

    counts: Counter[str] = Counter()

    def documents() -> Iterator[list[Document]]:
        shown_at = time.monotonic()
        for readings in read_batches(files, feed):
            now, batch = int(time.time() * 1000), []
            for reading in readings:
                if isinstance(reading, Document):
                    batch.append(replace(reading, time=now) if reading.time is None else reading)
                    continue
                if not counts["skipped"]:
                    print(printable(f"skipping {reading.id}: {reading.reason}"), file=sys.stderr)
                counts["skipped"] += 1
            yield batch
            if time.monotonic() > shown_at + _PROGRESS_SECONDS:
                shown_at = time.monotonic()
                print(f"{counts.total():,} records so far", file=sys.stderr)

    with Cluster(cluster) as connection:
        counts.update(verdict.verdict for verdict in amend.seed(connection, documents(), match, index))
    print(
        f"Seeded app {cluster.app_id}: {counts['unique']:,} indexed, "
        f"{counts['duplicate']:,} already known, {counts['skipped']:,} skipped."
    )
