"""`streamdedup seed`: load history into an app's index."""

import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from streamdedup.cli.operator import connected
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings
from streamdedup.stories.settings import StorySettings

_PROGRESS_SECONDS = 10


def seed(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="History, oldest first; - is standard input.")],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
) -> None:
    """Load history into a stopped app's index, so that copies of it are caught. Nothing is written to the outputs.

    Give it the settings that `run` has. Name a --time-field to keep the records' own times; without one they count
    as published now.
    """
    from streamdedup.ops.seed import seed_documents

    counts: Counter[str] = Counter()
    config = AppConfig(app, topics, feed=feed, match=match, index=index, stories=stories)
    with connected(app) as (cluster, _):
        for batch_counts in seed_documents(cluster, config, _read(files, feed, counts)):
            counts += batch_counts
    expired = f", {counts['expired']:,} older than the window" if counts["expired"] else ""
    print(
        f"Seeded app {app.app_id}: {counts['indexed']:,} indexed, "
        f"{counts['known']:,} already known, {counts['skipped']:,} skipped{expired}."
    )


def _read(files: list[Path], feed: FeedSettings, counts: Counter[str]) -> Iterator[list[Document]]:
    """Yields batches of documents that all have a time. It counts the records that it skips, and shows the first."""
    from streamdedup.feeds.files.reading import read_batches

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
