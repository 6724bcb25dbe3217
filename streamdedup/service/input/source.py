"""From the consumer to batches that are ready to decide."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait

from streamdedup.engine.analysis import Analyzer
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.background import in_background
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Record
from streamdedup.model import Document, Rejection
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.batch import Batch, Reading
from streamdedup.service.input.intake import Intake, Taken
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime

_FIRST_BATCH = 256
_BATCH_BYTES = 16 << 20
_SLOW_SECONDS = 2


class Fingerprinter:
    """The stateless half of the work: reads records and fingerprints them."""

    def __init__(self, reader: RecordReader, analyzer: Analyzer, outputs: Outputs, monitor: Monitor) -> None:
        self._reader, self._analyzer, self._outputs, self._monitor = reader, analyzer, outputs, monitor

    def prepare(self, taken: Taken) -> Batch:
        records = list(taken.records)
        with self._monitor.stage("read"):
            readings = self._read(records)
            self._outputs.screen(records, readings)
        documents = [reading for reading in readings if isinstance(reading, Document)]
        with self._monitor.stage("fingerprint"):
            analysis = self._analyzer.analyze(documents) if documents else None
        return Batch(records, readings, documents, analysis, taken.positions, taken.has_backlog)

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


class Pace:
    """How many records a batch may have. It outlives a failed batch, so that a slow output cannot fail it forever."""

    def __init__(self, largest: int) -> None:
        self._largest, self.limit = largest, min(_FIRST_BATCH, largest)
        self._size, self._began = 0, 0.0

    def begin(self, size: int) -> None:
        self._size, self._began = size, time.monotonic()

    def end(self) -> None:
        """The batch has committed or failed."""
        if self._size:
            was_slow = time.monotonic() - self._began > _SLOW_SECONDS
            self.limit = max(min(self._size, self.limit) // 2, 1) if was_slow else min(self.limit * 2, self._largest)
            self._size = 0


class Source:
    """Hands out batches. For a shard with a backlog, it prepares the next while the caller commits this one.

    For a worker, whose `shard` is None, it does not: rebalances run inside `consume`, and no partition may leave
    with a batch in hand.
    """

    def __init__(
        self, runtime: Runtime, intake: Intake, prepare: Callable[[Taken], Batch], shard: int | None, pace: Pace
    ) -> None:
        self._runtime, self._intake, self._prepare, self._shard, self._pace = runtime, intake, prepare, shard, pace
        self._ahead: Future[Batch] | None = None
        self._unprepared: Taken | None = None
        self._lag = 0

    def next(self) -> Batch:
        """Perhaps an empty one: it returns within a moment when there is no input."""
        self._pace.end()
        ahead, self._ahead = self._ahead, None
        try:
            batch = ahead.result() if ahead else self._make()
        except RegistryUnavailableError as error:
            self._runtime.wait_out(RetriableError(str(error)))
            return Batch.empty({})
        finally:
            self._runtime.monitor.set_lag(self._lag, self._shard)
        self._runtime.recovered()
        if batch.has_backlog and self._shard is not None:
            self._ahead = in_background(self._make)
        self._pace.begin(len(batch.records))
        return batch

    def close(self) -> None:
        if self._ahead:
            wait([self._ahead])

    def _make(self) -> Batch:
        if self._unprepared is None:
            # A process's shards split one batch's allowance, so that its memory does not multiply with them.
            shares = len(self._runtime.owned_shards) or 1
            limit = min(self._pace.limit, self._runtime.settings.batch_size // shares or 1)
            with self._runtime.monitor.stage("consume"):
                self._unprepared = self._intake.take(limit, _BATCH_BYTES // shares)
            self._lag = self._unprepared.lag
        batch, self._unprepared = self._prepare(self._unprepared), None
        return batch
