"""Batches of raw records in, documents out."""

import logging
import threading
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from streamdedup.feeds.records.documents import DocumentBuilder, Reading
from streamdedup.feeds.settings import FeedSettings, Format
from streamdedup.model import Document, RawRecord, Rejection

if TYPE_CHECKING:
    from streamdedup.feeds.html.workers import WorkerPool

log = logging.getLogger(__name__)

# Handing records to another process pays only for pages, which are many times the size of an article's text.
_PAGE_BYTES = 12 << 10
_LEAST_SHARED_BYTES = 1 << 20
_SAMPLED = 200
_MOST_LAYOUTS_LOGGED = 8


class RecordReader:
    """Thread-safe. The totals count times that were ahead of the wall clock, and time fields that gave no time."""

    def __init__(self, settings: FeedSettings) -> None:
        self.future_times = 0
        self.unreadable_times = 0
        self.fields_chosen: tuple[str, ...] = ()
        self._settings = settings
        self._builder = DocumentBuilder(settings)
        self._pool: WorkerPool | None = None
        self._lock = threading.Lock()

    def read(self, raws: Sequence[RawRecord], format: Format | None = None) -> list[Document | Rejection]:
        """One result for each record, in order, with times capped at the wall clock.

        Bad data never raises. RegistryUnavailableError means that the same batch should be read again later.
        """
        format, now = format or self._settings.format, int(time.time() * 1000)
        pool = self._pool_for(raws)
        readings = pool.read(raws, format, now) if pool else [self._builder.read(raws, format, now)]
        results = []
        with self._lock:
            for reading in readings:
                results += reading.results
                self._take_note(reading)
        return results

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._builder.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _pool_for(self, raws: Sequence[RawRecord]) -> "WorkerPool | None":
        sample = raws[:: len(raws) // _SAMPLED + 1]
        mean_size = sum([len(raw.value) for raw in sample]) / max(len(sample), 1)
        if len(raws) < 2 or mean_size < max(_LEAST_SHARED_BYTES / len(raws), _PAGE_BYTES):
            return None
        from streamdedup.feeds.html.workers import WorkerPool, usable_cores

        workers = self._settings.workers or min(usable_cores(), 8)
        with self._lock:
            if self._pool is None and workers > 1:
                self._pool = WorkerPool(self._settings, workers)
        return self._pool

    def _take_note(self, reading: Reading) -> None:
        if reading.unreadable_times and not self.unreadable_times:
            wanted = " or ".join(self._settings.time_field)
            log.warning("a record has no readable time in %s; such records are judged by when they arrived", wanted)
        self.future_times += reading.future_times
        self.unreadable_times += reading.unreadable_times
        for layout in reading.layouts:
            if layout not in self.fields_chosen and len(self.fields_chosen) < _MOST_LAYOUTS_LOGGED:
                self.fields_chosen += (layout,)
                log.info("fields chosen: %s", layout)
