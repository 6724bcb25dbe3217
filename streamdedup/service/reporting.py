"""What a shard tells the monitor and the log."""

import logging
import time
from collections.abc import Sequence
from datetime import timedelta

import numpy as np

from streamdedup.engine.engine import Engine
from streamdedup.model import Rejection
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.batch import Batch, Routed

log = logging.getLogger(__name__)

_STATS_SECONDS = 1


class Reporter:
    def __init__(self, monitor: Monitor, engine: Engine, shard: int, window: timedelta | None) -> None:
        self._monitor, self._engine, self._shard = monitor, engine, shard
        self._window_ms = window // timedelta(milliseconds=1) if window else None
        self._stats_due = 0.0
        self.stage = monitor.stage

    def took_over(self) -> None:
        self._monitor.set_state("owner", self._shard)
        log.info("shard %d: this process is the owner", self._shard)

    def restored(self, records: int, remaining: int) -> None:
        self._monitor.restored(records, remaining, self._shard)
        self.idle()

    def committed(self, batch: Batch, routed: Sequence[Routed]) -> None:
        """For a batch that is not yet applied: its times are compared with the clock as it stood before."""
        records, readings, verdicts = zip(*routed, strict=True) if routed else ((), (), ())
        codes = [
            reading.code
            for _, reading, verdict in (routed if len(batch.documents) < len(batch.records) else ())
            if verdict.verdict == "dead-letter" and isinstance(reading, Rejection)
        ]
        self._monitor.committed(verdicts, readings, [record.timestamp or 0 for record in records], codes)
        self._count_irregular_times(batch)
        self.idle()

    def idle(self) -> None:
        if time.monotonic() > self._stats_due:
            self._stats_due = time.monotonic() + _STATS_SECONDS
            self._monitor.set_index(self._engine.stats(), self._shard)

    def _count_irregular_times(self, batch: Batch) -> None:
        times = [self._engine.clock, *[document.time for document in batch.documents if document.time is not None]]
        moments = np.array(times, np.int64)
        behind = (np.maximum.accumulate(moments) - moments)[1:]
        late = int(np.count_nonzero(behind > self._window_ms)) if self._window_ms else 0
        self._monitor.irregular_times("late", late)
        self._monitor.irregular_times("out-of-order", int(np.count_nonzero(behind)) - late)
