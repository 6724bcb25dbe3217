"""The body of `scan`. Later batches are read and fingerprinted while this one is decided."""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from streamdedup.engine.engine import Engine
from streamdedup.engine.preparation import Prepared
from streamdedup.feeds.files.files import Batch, Files
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Rejection, Verdict
from streamdedup.scan.output import RecordFile, Totals, print_verdicts, refuse_overlap

_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Destinations:
    """Where the results go. `records` has a file for each outcome whose records are wanted."""

    verdicts: BinaryIO
    records: Mapping[str, Path] = field(default_factory=dict)
    report: Path | None = None
    progress: bool = False


class _Ready(NamedTuple):
    """`rejections` are by their place in the batch. The last two are empty unless an output needs the text."""

    prepared: Prepared
    rejections: dict[int, Rejection]
    batch: Batch
    documents: list[Document]


def run_scan(
    paths: Sequence[Path],
    to: Destinations,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    state: Path | None = None,
) -> Totals:
    files = Files(paths, feed)
    refuse_overlap(files.paths, [*to.records.values(), *filter(None, [to.report])])
    totals = Totals()
    with ExitStack() as stack:
        reader = stack.enter_context(RecordReader(feed))
        engine = stack.enter_context(Engine(state, match, index if feed.time_field else replace(index, window=None)))
        record_files = [stack.enter_context(RecordFile(path, outcome)) for outcome, path in to.records.items()]
        report = None
        if to.report:
            from streamdedup.scan.report import Report

            report = stack.enter_context(closing(Report(to.report, paths, match)))
        show_progress = stack.enter_context(_progress_bar(files, totals)) if to.progress else None

        def prepare(batch: Batch) -> _Ready:
            results = batch.read(reader)
            documents = [result for result in results if isinstance(result, Document)]
            others = enumerate(results) if len(documents) < len(results) else ()
            rejections = {at: result for at, result in others if isinstance(result, Rejection)}
            kept = batch if record_files else batch._replace(items=()), documents if report else []
            return _Ready(engine.prepare(documents), rejections, *kept)

        started = time.perf_counter()
        for prepared, rejections, batch, documents in stack.enter_context(_ahead(prepare, files.batches())):
            decision = engine.decide(prepared)
            judged = decision.verdicts
            verdicts = _with_dead_letters(judged, rejections) if rejections else judged
            # Written first, so that a kept index never holds a story that was not handed on.
            for record_file in record_files:
                record_file.write(batch, verdicts)
            print_verdicts(verdicts, to.verdicts)
            if judged:
                engine.apply(decision.changes)
                engine.sweep()
            totals.add(verdicts, rejections.values())
            if report:
                report.add(documents, judged)
            if show_progress:
                show_progress()
        totals.seconds = time.perf_counter() - started
        totals.future_times, totals.unreadable_times = reader.future_times, reader.unreadable_times
        if report:
            report.write(totals)
    return totals


def _with_dead_letters(judged: list[Verdict], rejections: Mapping[int, Rejection]) -> list[Verdict]:
    dead = {at: Verdict(each.id, "dead-letter", reason=each.reason) for at, each in rejections.items()}
    remaining = iter(judged)
    return [dead.get(at) or next(remaining) for at in range(len(judged) + len(dead))]


@contextmanager
def _ahead(prepare: Callable[[Batch], _Ready], batches: Iterator[Batch]) -> Iterator[Iterator[_Ready]]:
    """`map(prepare, batches)`, a few batches ahead of its consumer. An error arrives in its place in the order."""
    pending: queue.Queue[Future[_Ready] | None] = queue.Queue(_BATCHES_AHEAD)
    executor = ThreadPoolExecutor(_BATCHES_AHEAD, "prepare")

    def submit_all() -> None:
        try:
            for batch in batches:
                pending.put(executor.submit(prepare, batch))
            pending.put(None)
        except BaseException as error:
            failed: Future[_Ready] = Future()
            failed.set_exception(error)
            pending.put(failed)

    # A daemon, since it may be waiting on standard input when the scan is stopped.
    threading.Thread(target=submit_all, name="read", daemon=True).start()
    try:
        yield (future.result() for future in iter(pending.get, None))
    finally:
        executor.shutdown(cancel_futures=True)
        while not pending.empty():
            pending.get()


@contextmanager
def _progress_bar(files: Files, totals: Totals) -> Iterator[Callable[[], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("reading", total=files.total_bytes())

        def show() -> None:
            counts = f"{totals.records:,} records, {totals.outcomes['duplicate']:,} duplicates"
            bar.update(task, completed=files.bytes_read, description=counts)

        yield show
