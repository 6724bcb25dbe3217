"""Reads large records in other processes, because the HTML parser holds the interpreter's lock."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from streamdedup.errors import InputError
from streamdedup.feeds.records.documents import DocumentBuilder, Reading
from streamdedup.feeds.rejections import MALFORMED
from streamdedup.feeds.settings import FeedSettings, Format
from streamdedup.model import RawRecord, Rejection

_SHARE_BYTES = 512 << 10

_builder: DocumentBuilder  # A worker's own.


class WorkerPool:
    """Starts its processes on first use. Thread-safe."""

    def __init__(self, settings: FeedSettings, size: int) -> None:
        self._settings, self._size = settings, size
        self._lock = threading.Lock()
        self._executor: ProcessPoolExecutor | None = None

    def read(self, raws: Sequence[RawRecord], format: Format, now: int) -> list[Reading]:
        """The readings of consecutive shares of `raws`."""
        with self._lock:
            executor = self._executor = self._executor or self._start(self._size)
        try:
            shares: list[Future[Reading]] = [executor.submit(_read, share, format, now) for share in _shares(raws)]
            return [share.result() for share in shares]
        except BrokenProcessPool:
            with self._lock:
                if self._executor is executor:
                    self._executor = None
            return list(self._read_singly(raws, format, now))

    def close(self) -> None:
        with self._lock:
            executor, self._executor = self._executor, None
        if executor:
            executor.shutdown(cancel_futures=True)

    def _start(self, size: int) -> ProcessPoolExecutor:
        # A fork would copy the locks of librdkafka's and RocksDB's threads, but not the threads.
        return ProcessPoolExecutor(size, multiprocessing.get_context("spawn"), _set_up, (self._settings,))

    def _read_singly(self, raws: Sequence[RawRecord], format: Format, now: int) -> Iterator[Reading]:
        """After a worker's death. Only a record that also kills a worker when alone with it is blamed."""
        waiting = list(reversed(raws))
        while waiting:
            with self._start(1) as executor:
                try:
                    executor.submit(os.getpid).result()
                except BrokenProcessPool:
                    raise InputError("worker processes do not start here; use --workers 1") from None
                try:
                    while waiting:
                        raw = waiting.pop()
                        yield executor.submit(_read, [raw], format, now).result()
                except BrokenProcessPool:
                    yield Reading([Rejection(raw.source, MALFORMED, "the record crashed the process reading it")])


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _shares(raws: Sequence[RawRecord]) -> Iterator[Sequence[RawRecord]]:
    start = size = 0
    for end, raw in enumerate(raws, 1):
        size += len(raw.value)
        if size >= _SHARE_BYTES or end == len(raws):
            yield raws[start:end]
            start, size = end, 0


def _set_up(settings: FeedSettings) -> None:
    global _builder
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the parent decides.
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _builder = DocumentBuilder(settings)


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _read(raws: Sequence[RawRecord], format: Format, now: int) -> Reading:
    return _builder.read(raws, format, now)
