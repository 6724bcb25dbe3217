"""The body of `scan`: for each batch, decide, write the outputs, and then update the index.

Other threads read and fingerprint the next batches meanwhile.
"""

import itertools
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamdedup.engine.engine import Engine
from streamdedup.engine.preparation import Prepared
from streamdedup.errors import SettingsError
from streamdedup.feeds.files.base import RecordBatch
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Reading, Verdict
from streamdedup.scan.journal import Journal, ScanIdentity
from streamdedup.scan.outputs import Destinations, open_outputs, refuse_overlap
from streamdedup.scan.results import Judged, ScannedBatch, Totals, documents_among, with_dead_letters
from streamdedup.stories.settings import StorySettings

_BATCHES_AHEAD = 2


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
        journal = None
        if state and not read_only:
            # The first record tells whether this is an interrupted scan's input, before any output is emptied.
            first_batch = next((batch for batch in batches if batch.items), None)
            batches = itertools.chain([first_batch], batches) if first_batch else batches
            identity = ScanIdentity.of(paths, first_batch, feed, match, index, stories)
            is_stream = files.total_bytes() is None
            journal = Journal(state, identity, engine.position if resume else b"", is_stream)
            stack.callback(journal.close)
        judge = _Judge(engine, journal, read_only)

        with open_outputs(to, files, paths, feed, match, totals) as outputs:
            started = time.perf_counter()
            with _prefetched(batches, reader, judge) as prepared:
                for pending in prepared:
                    # The outputs come first, so that a kept index never holds a story that was not handed on.
                    with judge.deciding(pending) as scanned:
                        totals.add(scanned)
                        for output in outputs:
                            output.write(scanned)
            totals.seconds = time.perf_counter() - started
            totals.future_times, totals.unreadable_times = reader.future_times, reader.unreadable_times
            totals.skipped = files.describe_skipped()
            for output in outputs:
                output.finish()
        judge.finish()
    return totals


class _Pending(NamedTuple):
    """A batch that waits its turn. An interrupted scan judged the first `replayed` readings; `prepared` is the rest."""

    records: RecordBatch
    readings: list[Reading]
    replayed: int
    prepared: Prepared | None


class _Judge:
    """Runs a scan's batches through the engine. Any thread may call `prepare`; the scan's own calls the rest.

    An index that is kept has a `journal`, to get past an interruption. With `read_only`, each record is compared with
    the index as it stands, and not with the scan's other records.
    """

    def __init__(self, engine: Engine, journal: Journal | None, read_only: bool) -> None:
        self._engine, self._journal, self._read_only = engine, journal, read_only
        self._records_to_replay = journal.records_to_replay if journal else 0

    def prepare(self, records: RecordBatch, readings: list[Reading], first_record: int) -> _Pending:
        """Fingerprints a batch. `first_record` counts the scan's records before it."""
        replayed = min(max(self._records_to_replay - first_record, 0), len(readings))
        documents = [] if self._read_only else documents_among(readings[replayed:])
        return _Pending(records, readings, replayed, self._engine.prepare(documents) if documents else None)

    @contextmanager
    def deciding(self, pending: _Pending) -> Iterator[ScannedBatch]:
        """Gives the batch's verdicts, and updates the index once the block has written them without an error."""
        records, readings, replayed, prepared = pending
        if self._read_only:
            yield ScannedBatch(records, readings, self._query(readings), [])
            return
        decision = self._engine.decide(prepared) if prepared else None
        verdicts = with_dead_letters(readings[replayed:], decision.verdicts if decision else [])
        new = Judged(verdicts, list(decision.story_records) if decision else [])
        # Replayed records are in the index already, so a query gives only their ids and fingerprints.
        old = self._journal.replay(self._query(readings[:replayed])) if self._journal and replayed else Judged([], [])
        yield ScannedBatch(records, readings, old.verdicts + new.verdicts, old.story_updates + new.story_updates)

        position = self._journal.append(new) if self._journal and new.verdicts else b""
        if decision:
            self._engine.apply(decision.changes, position)
            self._engine.sweep()

    def finish(self) -> None:
        """Notes that the scan has ended, and that every output is whole."""
        if not self._journal:
            return
        self._journal.require_all_replayed()
        if self._engine.position:
            nothing = self._engine.decide(self._engine.prepare([]))
            self._engine.apply(nothing.changes, b"")
        self._journal.delete()

    def _query(self, readings: list[Reading]) -> list[Verdict]:
        return with_dead_letters(readings, self._engine.query(documents_among(readings)))


def _prepare_parts(batch: RecordBatch, first_record: int, reader: RecordReader, judge: _Judge) -> Iterator[_Pending]:
    """Yields a batch ready to be decided, in parts if its texts are large once decompressed, to bound memory."""
    while batch.items:
        readings = batch.read_some(reader)
        size = len(readings)
        yield judge.prepare(batch.slice(0, size), readings, first_record)
        batch, first_record = batch.slice(size, len(batch.items) - size), first_record + size


@contextmanager
def _prefetched(batches: Iterator[RecordBatch], reader: RecordReader, judge: _Judge) -> Iterator[Iterator[_Pending]]:
    """Gives the batches in order, prepared in other threads. An error is raised at its place in the order.

    Leaving the block closes `reader`, so that a stopped scan does not wait for its pages.
    """
    futures: queue.Queue[Future[Iterator[_Pending]] | None] = queue.Queue(_BATCHES_AHEAD)
    executor = ThreadPoolExecutor(_BATCHES_AHEAD, "prepare")

    def prepare_first_part(batch: RecordBatch, first_record: int) -> Iterator[_Pending]:
        parts = _prepare_parts(batch, first_record, reader, judge)
        return itertools.chain(list(itertools.islice(parts, 1)), parts)

    def submit_all() -> None:
        try:
            first_record = 0
            for batch in batches:
                futures.put(executor.submit(prepare_first_part, batch, first_record))
                first_record += len(batch.items)
            futures.put(None)
        except BaseException as error:
            failed: Future[Iterator[_Pending]] = Future()
            failed.set_exception(error)
            futures.put(failed)

    # A daemon, since it may be waiting on standard input when the scan is stopped.
    threading.Thread(target=submit_all, name="read", daemon=True).start()
    try:
        yield (part for future in iter(futures.get, None) for part in future.result())
    finally:
        reader.close()
        executor.shutdown(cancel_futures=True)
        while not futures.empty():  # Frees the reading thread, if it is waiting for room.
            futures.get()
