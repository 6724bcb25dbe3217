"""The body of `scan`: for each batch, decide, write the outputs, and then update the index.

Other threads read and fingerprint the next batches meanwhile.
"""

import itertools
import logging
import queue
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from streamdedup.decisions.corrections import Corrected, Correction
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
from streamdedup.scan.pairs import Corrections
from streamdedup.scan.results import Judged, ScannedBatch, Totals, documents_among, with_dead_letters
from streamdedup.stories.links import RecordUpdate
from streamdedup.stories.settings import StorySettings

log = logging.getLogger(__name__)

_BATCHES_AHEAD = 2
_STOP_CHECK_SECONDS = 0.1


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
    corrections: Path | None = None,
    check_stop: Callable[[], None] = lambda: None,
) -> Totals:
    """Judges every record of `paths` and writes the results. Raises a `StreamdedupError` that names any failure.

    If `state` holds an interrupted scan of the same input, this finishes it, unless `resume` is False.
    `check_stop` is called between batches and while waiting for one. It stops the scan by raising.
    """
    if read_only and not state:
        raise SettingsError("--read-only asks an index that is kept; name it with --state DIR")
    if read_only and to.stories:
        raise SettingsError("--read-only changes no story, so --stories-out would be empty; leave one of them out")
    if read_only and corrections:
        raise SettingsError("--read-only learns nothing, so --corrections would do nothing; leave one of them out")
    files = InputFiles(paths, feed)
    refuse_overlap([*files.paths, corrections] if corrections else files.paths, to.paths)
    rows = Corrections([corrections] if corrections else [], feed)
    stories = stories or StorySettings()
    keeps_history = bool(state or to.stories or corrections)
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
            identity = ScanIdentity.of(
                paths, first_batch, feed, match, index.window, stories, bool(to.stories), rows.rows
            )
            is_stream = files.total_bytes() is None
            journal = Journal(state, identity, engine.position if resume else b"", is_stream)
            stack.callback(journal.close)
        judge = _Judge(engine, journal, rows, read_only, wants_stories=to.stories is not None)

        with ExitStack() as opened:
            outputs = [
                opened.enter_context(closing(each)) for each in open_outputs(to, files, paths, feed, match, totals)
            ]
            started = time.perf_counter()
            with _prefetched(batches, reader, judge, check_stop) as prepared:
                for pending in prepared:
                    # The outputs come first, so that a kept index never holds a story that was not handed on.
                    with judge.deciding(pending) as scanned:
                        totals.add(scanned)
                        for output in outputs:
                            output.write(scanned)
            totals.seconds = time.perf_counter() - started
            totals.future_times, totals.unreadable_times = reader.future_times, reader.unreadable_times
            totals.skipped = files.describe_skipped()
            judge.warn_of_unused_corrections()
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

    def __init__(
        self, engine: Engine, journal: Journal | None, corrections: Corrections, read_only: bool, wants_stories: bool
    ) -> None:
        self._engine, self._journal, self._read_only = engine, journal, read_only
        self._corrections, self._wants_stories = corrections, wants_stories
        self._refusals: list[Corrected] = []
        self._records_to_replay = journal.records_to_replay if journal else 0

    def prepare(self, records: RecordBatch, readings: list[Reading], first_record: int) -> list[_Pending]:
        """Fingerprints a batch. It is split where the replayed records end, and around each record to be corrected.

        `first_record` counts the scan's records before it.
        """
        replayed = min(max(self._records_to_replay - first_record, 0), len(readings))
        cuts = {0, replayed, len(readings)}
        if ids := self._corrections.ids:  # A record that may be corrected is a batch of its own.
            cuts.update(cut for row, reading in enumerate(readings) if reading.id in ids for cut in (row, row + 1))
        parts = []
        for start, end in itertools.pairwise(sorted(cuts)):
            part, each_scope = _in_each_scope(records.slice(start, end - start), readings[start:end])
            is_new = start >= replayed and not self._read_only
            prepared = self._engine.prepare(documents_among(each_scope)) if is_new else None
            parts.append(_Pending(part, each_scope, end - start, prepared))
        return parts

    @contextmanager
    def deciding(self, pending: _Pending) -> Iterator[ScannedBatch]:
        """Gives the batch's verdicts, and updates the index once the block has written them without an error."""
        records, readings, record_count, prepared = pending
        due = self._corrections.take_due(documents_among(readings)) if record_count == 1 else {}
        if prepared is None:
            asked = Judged(with_dead_letters(readings, self._engine.query(documents_among(readings))), [])
            # Replayed records are in the index already, so the query gave only their ids and fingerprints.
            judged = self._journal.replay(asked.verdicts, record_count) if self._journal else asked
            yield ScannedBatch(records, readings, *judged)
            return
        if due:
            decision, judged = self._decide_and_correct(documents_among(readings), prepared, due)
        else:
            decision = self._engine.decide(prepared, dead_letters=_dead_letters(records, readings))
            judged = Judged(with_dead_letters(readings, decision.verdicts), self._stories_of(decision))
        yield ScannedBatch(records, readings, *judged)
        self._engine.apply(decision.changes, self._journal.append(judged, record_count) if self._journal else b"")
        self._engine.sweep()

    def warn_of_unused_corrections(self) -> None:
        if unmet := self._corrections.unmet_ids():
            log.warning("%d corrections named no message of this scan, first %r", len(unmet), unmet[0])
        if self._refusals:
            first = self._refusals[0]
            log.warning(
                "%d corrections were refused, first %r: %s", len(self._refusals), first.correction.id, first.problem
            )

    def finish(self) -> None:
        """Notes that the scan has ended, and that every output is whole."""
        if not self._journal:
            return
        self._journal.require_all_replayed()
        if self._engine.position:
            nothing = self._engine.decide(self._engine.prepare([]))
            self._engine.apply(nothing.changes, b"")
        self._journal.delete()

    def _decide_and_correct(
        self, documents: list[Document], prepared: Prepared, due: dict[Correction, Document]
    ) -> tuple[Decision, Judged]:
        """Adds one record to the index. Returns its correction, still to be applied, and its verdicts after that."""
        journal = self._journal
        if journal and journal.uncorrected:
            judged, journal.uncorrected = journal.uncorrected, None
        else:
            decision = self._engine.decide(prepared)
            judged = Judged(decision.verdicts, self._stories_of(decision))
            self._engine.apply(decision.changes, journal.append(Judged([], []), 0, judged) if journal else b"")
        decision = self._engine.correct(list(due), due)
        self._refusals += [each for each in decision.corrected if each.problem]
        by_scope = {each.correction.scope: each.entry.verdict for each in decision.corrected if each.entry}
        verdicts = [by_scope.get(each.scope, verdict) for each, verdict in zip(documents, judged.verdicts, strict=True)]
        return decision, Judged(verdicts, judged.story_updates + self._stories_of(decision))

    def _stories_of(self, decision: Decision) -> list[RecordUpdate]:
        return list(decision.story_records) if self._wants_stories else []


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
def _prefetched(
    batches: Iterator[RecordBatch], reader: RecordReader, judge: _Judge, check_stop: Callable[[], None]
) -> Iterator[Iterator[_Pending]]:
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

    def in_order() -> Iterator[_Pending]:
        while True:
            check_stop()
            try:
                future = futures.get(timeout=_STOP_CHECK_SECONDS)
            except queue.Empty:
                continue
            check_stop()  # Ctrl-C also ends the pipe's writer, and that is not the end of the input.
            if future is None:
                return
            while not wait([future], _STOP_CHECK_SECONDS).done:
                check_stop()
            yield from future.result()

    # A daemon, since it may be waiting on standard input when the scan is stopped.
    threading.Thread(target=submit_all, name="read", daemon=True).start()
    try:
        yield in_order()
    finally:
        reader.close()
        executor.shutdown(cancel_futures=True)
        while not futures.empty():  # Frees the reading thread, if it is waiting for room.
            futures.get()
