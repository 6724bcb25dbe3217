"""Reads HTML in worker processes, under a CPU deadline and a memory limit that the operating system enforces.

`PagePool` shares pages among the workers, and decides whether a worker's death is its page's fault.
"""

import ctypes
import math
import multiprocessing
import os
import queue
import resource
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import takewhile
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from streamdedup.errors import InputError
from streamdedup.feeds.html.markup import Extract, Markup
from streamdedup.feeds.rejections import CRASHED, TOO_LARGE, TOO_SLOW, RecordError, unexpected

if TYPE_CHECKING:
    from pebble import ProcessPool

PageResult = Extract | RecordError

_NO_PAGE = -1
# A task reports back after this much CPU time, so that little is lost with a process and the caller can stop.
_TASK_SECONDS = 0.25
# A process that has not answered in this many deadlines of wall time is frozen, which is not its page's fault.
_FROZEN_DEADLINES = 30
_LEAST_FROZEN_SECONDS = 30
_POLL_SECONDS = 0.2

_MOST_DEFAULT_WORKERS = 8
_SERVICE_BYTES = 1 << 30  # Left for the process that the workers serve.
_IDLE_WORKER_BYTES = 64 << 20
_SHARE_CHARACTERS = 512 << 10
# Workers are also killed from outside. An innocent page is read in milliseconds, and is not hit this many times.
_DEATHS_TO_BLAME = 5
_MOST_DEATHS_WITHOUT_A_PAGE = 20
_MOST_FAILURES_REMEMBERED = 1000


class _Process(SpawnProcess):
    def start(self) -> None:
        """Starts from any program: one with no `__main__` guard, or a daemon such as `multiprocessing.Pool` makes."""
        with _STARTING:
            parent = multiprocessing.current_process()
            is_daemon, parent.daemon = parent.daemon, False
            main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"], parent.daemon = main, is_daemon


class _Context(SpawnContext):
    """Spawns, since a fork would copy the locks of librdkafka's and RocksDB's threads, but not the threads."""

    Process = _Process


_SPAWN, _STARTING = _Context(), threading.Lock()


class Limits(NamedTuple):
    """The most CPU time and memory that reading one page may take."""

    cpu_seconds: float
    memory_bytes: int


class WorkerDiedError(Exception):
    """A worker died. `page` is the index in its task of the page that it was reading, or None if it was idle."""

    def __init__(self, page: int | None, passed_deadline: bool = False) -> None:
        super().__init__()
        self.page = page
        self.passed_deadline = passed_deadline


class _Worker:
    """One worker process, for one thread at a time. The process starts on first use, and again after it has died.

    Each worker is a Pebble pool of its own. A pool's processes share a pipe and a lock, so one that was killed while
    writing would hang all the others.
    """

    def __init__(self, closing: threading.Event) -> None:
        self._closing = closing
        self._current_page = _SPAWN.RawValue(ctypes.c_int, _NO_PAGE)  # Shared memory, which outlives the process.
        self._pool: ProcessPool | None = None

    def read(self, pages: Sequence[Markup], limits: Limits) -> list[PageResult]:
        """Blocks, and returns the outcomes of the first pages, at least one. Raises WorkerDiedError."""
        from pebble import ProcessExpired, ProcessPool  # It loads asyncio, which a feed with no HTML need not wait for.

        self._current_page.value = _NO_PAGE
        if self._pool is None:
            self._pool = ProcessPool(1, initializer=_set_up, initargs=(self._current_page,), context=_SPAWN)
        try:
            task = self._pool.schedule(_read_pages, (pages, limits))
            return _result_of(task, self._pool, limits, self._closing)
        except ProcessExpired as death:
            page = None if self._current_page.value == _NO_PAGE else self._current_page.value
            if death.exitcode == -signal.SIGPROF:  # It died inside the parser, so its successor can use the pipe.
                raise WorkerDiedError(page, passed_deadline=True) from None
        except (RuntimeError, OSError):  # The pool is broken, the process is frozen, or none can be started.
            page = None
        self.stop()
        raise WorkerDiedError(page)

    def stop(self) -> None:
        """Ends the process, and waits for that."""
        pool, self._pool = self._pool, None
        if pool:
            pool.stop()
            pool.join()


def _result_of(
    task: Future[list[PageResult]], pool: "ProcessPool", limits: Limits, closing: threading.Event
) -> list[PageResult]:
    frozen_at = time.monotonic() + max(_FROZEN_DEADLINES * limits.cpu_seconds, _LEAST_FROZEN_SECONDS)
    while not wait([task], _POLL_SECONDS).done:
        if closing.is_set() or not pool.active or time.monotonic() > frozen_at:
            raise BrokenExecutor
    return task.result()


class PagePool:
    """Reads HTML in up to `size` processes, each started when it is needed. Thread-safe."""

    def __init__(self, size: int) -> None:
        self._closing = threading.Event()
        self._threads = ThreadPoolExecutor(size, "html")
        # The worker that was used last is used next, so a quiet feed starts only one.
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for _ in range(size):
            self._idle.put(_Worker(self._closing))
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


def default_workers(worker_bytes: int, root: Path = Path("/")) -> int:
    """Returns how many workers of this size the cores, and a container's limits on CPU and memory, leave room for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    counts = [cores, _MOST_DEFAULT_WORKERS]
    for folder in _control_groups(root):
        # The files of cgroup v2 are named first, and then those of v1. A limit that is not set is `max` or -1.
        match _numbers_in(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                counts.append(math.ceil(quota / period))
        for limit in _numbers_in(folder, "memory.max", "memory.limit_in_bytes"):
            counts.append((limit - _SERVICE_BYTES) // (worker_bytes + _IDLE_WORKER_BYTES))
    return max(min(counts), 1)


def _control_groups(root: Path) -> Iterator[Path]:
    """Yields the folders of this process's control groups, and of their parents, whose limits bind it too."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, name = line.split(":", 2)
        group = Path(name.lstrip("/"))
        yield from (root / "sys/fs/cgroup" / controllers / each for each in (group, *group.parents))


def _numbers_in(folder: Path, *names: str) -> list[int]:
    words: list[str] = []
    for name in names:
        with suppress(OSError):
            words += (folder / name).read_text().split()
    return [int(word) for word in words if word.isdecimal()]


# The rest runs in the worker's process.

_current_page: ctypes.c_int
_memory_at_start: int | None


def _set_up(current_page: ctypes.c_int) -> None:
    global _current_page, _memory_at_start
    import streamdedup.feeds.html.pages  # noqa: F401  Loading the parser is not charged to the first page.

    # A handler written in Python cannot run while the parser does. By default, both signals end the process.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    _current_page, _memory_at_start = current_page, _data_size()


def _read_pages(pages: Sequence[Markup], limits: Limits) -> list[PageResult]:
    from streamdedup.feeds.html.pages import extract

    _limit_memory(limits.memory_bytes)
    outcomes: list[PageResult] = []
    report_at = time.process_time() + _TASK_SECONDS
    for place, page in enumerate(pages):
        _current_page.value = place
        signal.setitimer(signal.ITIMER_PROF, limits.cpu_seconds)  # It counts CPU time, and then sends SIGPROF.
        try:
            outcomes.append(extract(page))
        except MemoryError:
            megabytes = limits.memory_bytes >> 20
            outcomes.append(RecordError(TOO_LARGE, f"reading the HTML needs over {megabytes} MB of memory"))
        except Exception as error:
            outcomes.append(unexpected(error))
        if time.process_time() > report_at:
            break
    signal.setitimer(signal.ITIMER_PROF, 0)
    _current_page.value = _NO_PAGE
    return outcomes


def _limit_memory(extra_bytes: int) -> None:
    if _memory_at_start is None:
        return
    limit = _memory_at_start + extra_bytes
    _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    if hard_limit == resource.RLIM_INFINITY or limit < hard_limit:
        resource.setrlimit(resource.RLIMIT_DATA, (limit, hard_limit))


def _data_size() -> int | None:
    """Returns the bytes that count towards RLIMIT_DATA. Only Linux tells, and only Linux enforces it."""
    statistics = Path("/proc/self/statm")
    if not statistics.exists():
        return None
    return int(statistics.read_text().split()[5]) * resource.getpagesize()
