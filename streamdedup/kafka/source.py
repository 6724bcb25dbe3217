"""From the consumer to batches that are ready to decide."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.registry import RegistryUnavailableError
from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.failures import SetbackError
from streamdedup.kafka.intake import Intake, Taken
from streamdedup.kafka.outputs import Outputs
from streamdedup.kafka.records import Batch, Reading, Record
from streamdedup.kafka.runtime import Runtime
from streamdedup.methods.base import Method
from streamdedup.model import Document, Rejection
from streamdedup.monitor.monitor import Monitor

_FIRST_BATCH = 256
_SLOW_SECONDS = 2


class Fingerprinter:
    """The stateless half of the work: reads records and fingerprints them."""

    def __init__(self, reader: RecordReader, method: Method, outputs: Outputs, monitor: Monitor) -> None:
        self._reader, self._method, self._outputs, self._monitor = reader, method, outputs, monitor

    def prepare(self, taken: Taken) -> Batch:
        records = list(taken.records)
        with self._monitor.stage("read"):
            readings = self._read(records)
            self._outputs.screen(records, readings)
        documents = [reading for reading in readings if isinstance(reading, Document)]
        with self._monitor.stage("fingerprint"):
            fingerprints = self._method.fingerprint(documents) if documents else None
        return Batch(records, readings, documents, fingerprints, taken.positions, taken.has_backlog)

    def _read(self, records: list[Record]) -> list[Reading]:
        reader = self._reader
        future, unreadable = reader.future_times, reader.unreadable_times
        plain = [record for record in records if record.quirk is None]
        readings = reader.read(plain) if plain else []
        self._monitor.irregular_times("future", reader.future_times - future)
        self._monitor.irregular_times("unreadable", reader.unreadable_times - unreadable)
        if len(plain) == len(records):
            return readings
        remaining = iter(readings)
        return [_unread(record) if record.quirk else next(remaining) for record in records]


def _unread(record: Record) -> Rejection:
    if record.quirk == "tombstone":
        return Rejection(record.source, DELETED, "a tombstone, passed on")
    return Rejection(record.source, "bad-headers", "a header's name is not UTF-8, so its headers cannot be forwarded")


class Source:
    """Hands out batches. With `reads_ahead` and a backlog, it prepares the next while the caller commits this one.

    Batches start small and shrink while the caller is slow, so that a throttled output cannot time them out forever.
    """

    def __init__(
        self, runtime: Runtime, intake: Intake, prepare: Callable[[Taken], Batch], shard: int | None, reads_ahead: bool
    ) -> None:
        self._runtime, self._intake, self._prepare, self._shard = runtime, intake, prepare, shard
        self._helper = ThreadPoolExecutor(1, "read-ahead") if reads_ahead else None
        self._ahead: Future[Batch] | None = None
        self._unprepared: Taken | None = None
        self._limit = min(_FIRST_BATCH, runtime.settings.batch_size)
        self._handed_out_at: float | None = None
        self._lag = 0

    def next(self) -> Batch:
        """Perhaps an empty one: it returns within a moment when there is no input."""
        self._adjust_limit()
        ahead, self._ahead = self._ahead, None
        try:
            batch = ahead.result() if ahead else self._make()
        except RegistryUnavailableError as error:
            self._runtime.wait_out(SetbackError(str(error)))
            return Batch.empty({})
        finally:
            self._runtime.monitor.set_lag(self._lag, self._shard)
        self._runtime.recovered()
        if batch.has_backlog and self._helper:
            self._ahead = self._helper.submit(self._make)
        self._handed_out_at = time.monotonic() if batch.records else None
        return batch

    def close(self) -> None:
        if self._helper:
            self._helper.shutdown()

    def _make(self) -> Batch:
        if self._unprepared is None:
            with self._runtime.monitor.stage("consume"):
                self._unprepared = self._intake.take(self._limit)
            self._lag = self._unprepared.lag
        batch, self._unprepared = self._prepare(self._unprepared), None
        return batch

    def _adjust_limit(self) -> None:
        if self._handed_out_at is not None:
            was_slow = time.monotonic() - self._handed_out_at > _SLOW_SECONDS
            self._limit = (
                max(self._limit // 2, 1) if was_slow else min(self._limit * 2, self._runtime.settings.batch_size)
            )
            self._handed_out_at = None
