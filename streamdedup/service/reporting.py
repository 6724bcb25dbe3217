"""What a shard tells the monitor and the log."""

import logging

import numpy as np

from streamdedup.engine.engine import Decision, Engine
from streamdedup.feeds.rejections import is_dead_letter
from streamdedup.index.clock import NO_TIME
from streamdedup.kernels.jit import Array
from streamdedup.model import Rejection
from streamdedup.monitor.metrics import State
from streamdedup.service.batch import Batch, Progress, RoutedRecords
from streamdedup.service.runtime import Runtime

log = logging.getLogger(__name__)

_STATS_SECONDS = 1


class Reporter:
    """For the shard's own thread. Any thread may read `state` and `drained_at`.

    `drained_at` is the monotonic time at which the owner last had no more input waiting. It `has_done_work` once it
    has committed a record.
    """

    def __init__(self, runtime: Runtime, engine: Engine, shard: int) -> None:
        self._monitor, self._clock, self._engine, self._shard = runtime.monitor, runtime.clock, engine, shard
        self._window_ms = runtime.config.window_ms
        self._has_story_topic = runtime.config.topics.story_topic is not None
        self._is_lag_watched = runtime.cluster.stores_offsets
        self._stats_due = 0.0
        self.state: State = "starting"
        self.drained_at: float | None = None
        self.has_done_work = False

    def set_state(self, state: State) -> None:
        self.state, self.drained_at, self.has_done_work = state, None, False
        self._monitor.set_state(state, self._shard)

    def took_over(self) -> None:
        self.set_state("owner")
        log.info("shard %d: this process is the owner", self._shard)

    def restored(self, records: int, remaining: int) -> None:
        self._monitor.restored(records, remaining, self._shard)
        self._report_index()

    def committed(self, batch: Batch, routed: RoutedRecords, decision: Decision, clock_before: int) -> None:
        """Counts a batch. `clock_before` is where the feed's clock stood before it."""
        records, readings, verdicts = routed
        self._monitor.committed(
            verdicts,
            [record.timestamp or 0 for record in records],
            [reading.code for reading in readings if isinstance(reading, Rejection) and is_dead_letter(reading)],
            topics=[record.topic for record in records],
            story_records=decision.story_records if self._has_story_topic else (),
        )
        if batch.prepared:
            self._count_irregular_times(batch.prepared.times.times, clock_before, decision.changes.clock)
        if batch.records:
            self.has_done_work = True

    def turn_ended(self, progress: Progress) -> None:
        if not progress.has_backlog:
            self.drained_at = self._clock.monotonic()
            if not self._is_lag_watched:
                self._monitor.set_lag(0, self._shard)
        self._report_index()

    def _report_index(self) -> None:
        if self._clock.monotonic() > self._stats_due:
            self._stats_due = self._clock.monotonic() + _STATS_SECONDS
            self._monitor.set_index(self._engine.stats(), self._shard)

    def _count_irregular_times(self, times: Array, clock_before: int, clock_after: int) -> None:
        """Counts the times that are behind an earlier one: `late` if by more than a window, else `out-of-order`."""
        moments = np.append(clock_before, times[times != NO_TIME])
        believed = np.where(moments <= clock_after, moments, 0)  # A time that did not move the clock makes none late.
        behind = np.maximum(np.maximum.accumulate(believed) - moments, 0)[1:]
        late = int(np.count_nonzero(behind > self._window_ms))
        self._monitor.irregular_times("late", late)
        self._monitor.irregular_times("out-of-order", int(np.count_nonzero(behind)) - late)
