"""One process that reads HTML, under a deadline and a memory limit that the operating system enforces."""

import ctypes
import resource
import signal
import sys
import threading
import time
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Future, wait
from multiprocessing.context import SpawnContext, SpawnProcess
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from streamdedup.feeds.html.markup import Extract, Markup
from streamdedup.feeds.rejections import TOO_LARGE, RecordError, unexpected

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


class _Process(SpawnProcess):
    def start(self) -> None:
        """Hides the main script, which the child would otherwise run again unless it has a `__main__` guard."""
        with _STARTING:
            main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main


class _Context(SpawnContext):
    """Spawns, since a fork would copy the locks of librdkafka's and RocksDB's threads, but not the threads."""

    Process = _Process


_SPAWN, _STARTING = _Context(), threading.Lock()


class Limits(NamedTuple):
    """What reading one page may take."""

    cpu_seconds: float
    memory_bytes: int


class WorkerDiedError(Exception):
    """`page` is the place in the task of the page that was being read, or None if the process was not reading."""

    def __init__(self, page: int | None, passed_deadline: bool = False) -> None:
        super().__init__()
        self.page = page
        self.passed_deadline = passed_deadline


class Worker:
    """For one thread at a time. The process starts on first use, and again after it has died.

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
