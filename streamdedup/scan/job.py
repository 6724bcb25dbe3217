"""The body of `scan`: for each batch, decide, write the outputs, and then update the index.

Other threads read and fingerprint the next batches meanwhile.
"""

import itertools
import queue
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from streamdedup.decisions.entries import DeadLetter
from streamdedup.engine.engine import Decision, Engine
from streamdedup.engine.preparation import Prepared
from streamdedup.errors import SettingsError
from streamdedup.feeds.files.base import RecordBatch
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord, Reading, Rejection
from streamdedup.scan.journal import Journal, ScanIdentity
from streamdedup.scan.outputs import Destinations, open_outputs, refuse_overlap
from streamdedup.scan.results import Judged, ScannedBatch, Totals, documents_among, with_dead_letters
from streamdedup.stories.links import RecordUpdate
from streamdedup.stories.settings import StorySettings

_BATCHES_AHEAD = 2
_SIGNAL_CHECK_SECONDS = 0.5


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
    stories = stories or StorySettings()
    keeps_history = bool(state or to.stories)
    totals = Totals()

    with ExitStack() as stack:
        reader = stack.enter_context(RecordReader(feed))
        engine = stack.enter_context(
            Engine(state, match, index, stories, read_only=read_only, keeps_history=keeps_history)
        )
        batches = files.batches()
        journal = None
        if state and not read_only:
            # The first record tells whether this is an interrupted scan's input, before any output is emptied.
            first_batch = next((batch for batch in batches if batch.items), None)
            batches = itertools.chain([first_batch], batches) if first_batch else batches
            identity = ScanIdentity.of(paths, first_batch, feed, match, index.window, stories, bool(to.stories))
            is_stream = files.total_bytes() is None
            journal = Journal(state, identity, engine.position if resume else b"", is_stream)
            stack.callback(journal.close)
        judge = _Judge(engine, journal, read_only, wants_stories=to.stories is not None)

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
    """A batch that waits its turn. It has a reading for each scope of each of `record_count` records.

    It is not `prepared` if the index will not take it: the scan is read-only, or an interrupted one has judged it.
    """

    records: RecordBatch
    readings: list[Reading]
    record_count: int
    prepared: Prepared | None


class _Judge:
    """Runs a scan's batches through the engine. Any thread may call `prepare`; the scan's own calls the rest.

    An index that is kept has a `journal`, to get past an interruption. With `read_only`, each record is compared with
    the index as it stands, and not with the scan's other records.
    """

    def __init__(self, engine: Engine, journal: Journal | None, read_only: bool, wants_stories: bool) -> None:
        self._engine, self._journal, self._read_only = engine, journal, read_only
        self._wants_stories = wants_stories
        self._records_to_replay = journal.records_to_replay if journal else 0

    def prepare(self, records: RecordBatch, readings: list[Reading], first_record: int) -> list[_Pending]:
        """Fingerprints a batch, and cuts it where it must. `first_record` counts the scan's records before it."""
        replayed = min(max(self._records_to_replay - first_record, 0), len(readings))
        parts = []
        for start, end in itertools.pairwise(sorted({0, replayed, len(readings)})):
            part, each_scope = _in_each_scope(records.slice(start, end - start), readings[start:end])
            is_new = start >= replayed and not self._read_only
            prepared = self._engine.prepare(documents_among(each_scope)) if is_new else None
            parts.append(_Pending(part, each_scope, end - start, prepared))
        return parts

    @contextmanager
    def deciding(self, pending: _Pending) -> Iterator[ScannedBatch]:
        """Gives the batch's verdicts, and updates the index once the block has written them without an error."""
        records, readings, record_count, prepared = pending
        if prepared is None:
            asked = Judged(with_dead_letters(readings, self._engine.query(documents_among(readings))), [])
            # Replayed records are in the index already, so the query gave only their ids and fingerprints.
            judged = self._journal.replay(asked.verdicts, record_count) if self._journal else asked
            yield ScannedBatch(records, readings, *judged)
            return
        decision = self._engine.decide(prepared, dead_letters=_dead_letters(records, readings))
        judged = Judged(with_dead_letters(readings, decision.verdicts), self._stories_of(decision))
        yield ScannedBatch(records, readings, *judged)
        self._engine.apply(decision.changes, self._journal.append(judged, record_count) if self._journal else b"")
        self._engine.sweep()

    def _stories_of(self, decision: Decision) -> list[RecordUpdate]:
        return list(decision.story_records) if self._wants_stories else []

    def finish(self) -> None:
        """Notes that the scan has ended, and that every output is whole."""
        if not self._journal:
            return
        self._journal.require_all_replayed()
        if self._engine.position:
            nothing = self._engine.decide(self._engine.prepare([]))
            self._engine.apply(nothing.changes, b"")
        self._journal.delete()


def _in_each_scope(records: RecordBatch, readings: list[Reading]) -> tuple[RecordBatch, list[Reading]]:
    """Repeats each record that names several scopes, with a document for each."""
    if not any(type(reading) is Document and reading.more_scopes for reading in readings):
        return records, readings
    rows: list[int] = []
    expanded: list[Reading] = []
    for row, reading in enumerate(readings):
        expanded += reading.in_each_scope() if isinstance(reading, Document) else [reading]
        rows += [row] * (len(expanded) - len(rows))
    return records.take(rows), expanded


def _dead_letters(records: RecordBatch, readings: list[Reading]) -> list[DeadLetter]:
    """Returns a batch's rejections as the decision log takes them."""
    letters: list[DeadLetter] = []
    for row, rejection in [(row, each) for row, each in enumerate(readings) if type(each) is Rejection]:
        item = records.items[row]
        source = item.source if isinstance(item, RawRecord) else item.id
        letters.append(DeadLetter(row - len(letters), rejection.id, rejection.reason, source))
    return letters


def _prepare_parts(batch: RecordBatch, first_record: int, reader: RecordReader, judge: _Judge) -> Iterator[_Pending]:
    """Yields a batch ready to be decided, in parts if its texts are large once decompressed, to bound memory."""
    while batch.items:
        readings = batch.read_some(reader)
        size = len(readings)
        yield from judge.prepare(batch.slice(0, size), readings, first_record)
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

    def next_future() -> Future[Iterator[_Pending]] | None:
        while True:
            with suppress(queue.Empty):  # A signal that another thread received is handled only between waits.
                return futures.get(timeout=_SIGNAL_CHECK_SECONDS)

    # A daemon, since it may be waiting on standard input when the scan is stopped.
    threading.Thread(target=submit_all, name="read", daemon=True).start()
    try:
        yield (part for future in iter(next_future, None) for part in future.result())
    finally:
        reader.close()
        executor.shutdown(cancel_futures=True)
        while not futures.empty():  # Frees the reading thread, if it is waiting for room.
            futures.get()
