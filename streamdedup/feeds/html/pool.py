"""Shares pages among worker processes, and decides when a worker's death is its page's fault."""

import os
import queue
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from itertools import takewhile

from streamdedup.errors import InputError
from streamdedup.feeds.html.markup import Markup
from streamdedup.feeds.html.worker import Limits, PageResult, Worker, WorkerDiedError
from streamdedup.feeds.rejections import CRASHED, TOO_SLOW, RecordError

_MOST_DEFAULT_WORKERS = 8
_SHARE_CHARACTERS = 512 << 10
# Workers are also killed from outside. An innocent page is read in milliseconds, and is not hit this many times.
_DEATHS_TO_BLAME = 5
_MOST_DEATHS_WITHOUT_A_PAGE = 20
_MOST_FAILURES_REMEMBERED = 1000


class PagePool:
    """Reads HTML in up to `size` processes, by default one a core, each started when it is needed. Thread-safe."""

    def __init__(self, size: int | None = None) -> None:
        size = size or min(_usable_cores(), _MOST_DEFAULT_WORKERS)
        self._closing = threading.Event()
        self._threads = ThreadPoolExecutor(size, "html")
        # The worker that was used last is used next, so a quiet feed starts only one.
        self._idle: queue.LifoQueue[Worker] = queue.LifoQueue()
        for _ in range(size):
            self._idle.put(Worker(self._closing))
        self._failures: dict[int, RecordError] = {}  # By a hash of the page and its limits.

    def read(self, pages: Sequence[Markup], limits: Limits, until: float) -> list[PageResult]:
        """Blocks, and returns the outcomes of the first pages, at least one.

        It begins no more work once `time.monotonic()` passes `until`. Raises InputError if no worker stays alive.
        """
        shares = list(_shares(pages))
        tasks = [self._threads.submit(self._read_share, share, limits, until, share is shares[0]) for share in shares]
        results = [task.result() for task in tasks]
        outcomes: list[PageResult] = []
        for share, result in zip(shares, results, strict=True):
            outcomes += result
            if len(result) < len(share):
                break
        return outcomes

    def close(self) -> None:
        """Ends the processes. A `read` that is under way raises CancelledError."""
        self._closing.set()
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().stop()

    def _read_share(self, pages: Sequence[Markup], limits: Limits, until: float, is_first: bool) -> list[PageResult]:
        outcomes: list[PageResult] = []
        deaths: Counter[Markup | None] = Counter()
        while rest := pages[len(outcomes) :]:
            if failure := self._known_failure(rest[0], limits):
                outcomes.append(failure)
                continue
            must_go_on = is_first and not outcomes
            if time.monotonic() > until and not must_go_on:
                break
            task = [rest[0], *takewhile(lambda page: not self._known_failure(page, limits), rest[1:])]
            try:
                outcomes += self._read_in_a_worker(task, limits)
                del deaths[None]
            except WorkerDiedError as death:
                page = None if death.page is None else task[death.page]
                deaths[page] += 1
                self._judge_death(page, death.passed_deadline, deaths[page], limits)
        return outcomes

    def _read_in_a_worker(self, pages: Sequence[Markup], limits: Limits) -> list[PageResult]:
        if self._closing.is_set():
            raise CancelledError
        worker = self._idle.get()
        try:
            return worker.read(pages, limits)
        finally:
            self._idle.put(worker)

    def _judge_death(self, page: Markup | None, passed_deadline: bool, deaths: int, limits: Limits) -> None:
        """Remembers the page as a failure if it is to blame. Otherwise it will be tried again."""
        if page is None:
            if deaths >= _MOST_DEATHS_WITHOUT_A_PAGE:
                raise InputError("the processes that read HTML keep dying; check the limits on memory and processes")
        elif passed_deadline:
            reason = (
                f"reading the HTML took over {limits.cpu_seconds:g} s of CPU time; raise --page-deadline to read it"
            )
            self._remember(page, limits, RecordError(TOO_SLOW, reason))
        elif deaths >= _DEATHS_TO_BLAME:
            reason = f"the HTML crashed the process reading it, {deaths} times running"
            self._remember(page, limits, RecordError(CRASHED, reason))

    def _remember(self, page: Markup, limits: Limits, failure: RecordError) -> None:
        if len(self._failures) >= _MOST_FAILURES_REMEMBERED:
            self._failures.clear()
        self._failures[hash((page, limits))] = failure

    def _known_failure(self, page: Markup, limits: Limits) -> RecordError | None:
        return self._failures.get(hash((page, limits))) if self._failures else None


def _shares(pages: Sequence[Markup]) -> Iterator[Sequence[Markup]]:
    start = size = 0
    for end, page in enumerate(pages, 1):
        size += len(page.text)
        if size >= _SHARE_CHARACTERS or end == len(pages):
            yield pages[start:end]
            start, size = end, 0


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
