"""The body of `scan`: for each batch, decide, write the outputs, and then remember."""

import itertools
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from streamdedup.engine.engine import Engine
from streamdedup.errors import SettingsError
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.batch import ScannedBatch
from streamdedup.scan.journal import Journal, ScanIdentity
from streamdedup.scan.judges import IndexingJudge, Judge, ReadOnlyJudge
from streamdedup.scan.outputs.destinations import Destinations, open_outputs, refuse_overlap
from streamdedup.scan.pipeline import prepared_batches
from streamdedup.scan.totals import Totals
from streamdedup.stories.settings import StorySettings


def run_scan(
    paths: Sequence[Path],
    to: Destinations,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    state: Path | None = None,
    stories: StorySettings | None = None,
    *,
    read_only: bool = False,
    resume: bool = True,
) -> Totals:
    """Judges every record of `paths` and writes the results. Raises a `StreamdedupError` that names any failure.

    If `state` holds an interrupted scan of the same input, this finishes it, unless `resume` is False.
    """
    if read_only and not state:
        raise SettingsError("--read-only asks an index that is kept; name it with --state DIR")
    if read_only and to.stories:
        raise SettingsError("--read-only changes no story, so --stories-out would be empty; leave one of them out")
    files = InputFiles(paths, feed)
    refuse_overlap(files.paths, to.paths)
    keeps_records = to.stories is not None
    stories = replace(stories or StorySettings(), keeps_records=keeps_records, keeps_titles=keeps_records)
    totals = Totals()

    with ExitStack() as stack:
        reader = stack.enter_context(RecordReader(feed))
        engine = stack.enter_context(Engine(state, match, index, stories, read_only=read_only))
        batches = files.batches()
        judge: Judge
        if read_only:
            judge = ReadOnlyJudge(engine)
        elif state:
            # The first record tells whether this is an interrupted scan's input, before any output is emptied.
            first_batch = next((batch for batch in batches if batch.items), None)
            batches = itertools.chain([first_batch], batches) if first_batch else batches
            identity = ScanIdentity.of(paths, first_batch, feed, match, index, stories)
            is_stream = files.total_bytes() is None
            journal = Journal(state, identity, engine.position if resume else b"", is_stream)
            judge = IndexingJudge(engine, stack.enter_context(closing(journal)))
        else:
            judge = IndexingJudge(engine)

        with open_outputs(to, files, paths, feed, match, totals) as outputs:
            started = time.perf_counter()
            with prepared_batches(batches, reader, judge) as prepared:
                for batch, pending in prepared:
                    judged = judge.decide(pending)
                    # The outputs come first, so that a kept index never holds a story that was not handed on.
                    scanned = ScannedBatch(batch, pending.readings, *judged)
                    totals.add(scanned)
                    for output in outputs:
                        output.write(scanned)
                    judge.commit()
            totals.seconds = time.perf_counter() - started
            totals.future_times, totals.unreadable_times = reader.future_times, reader.unreadable_times
            totals.skipped = files.describe_skipped()
            for output in outputs:
                output.finish()
        judge.finish()
    return totals
