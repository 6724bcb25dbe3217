"""What /healthz and /readyz rest on: each loop's heartbeat, the problems being waited out, and each shard's state."""

import logging
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, get_args

from streamdedup.monitor.metrics import Metrics, State

if TYPE_CHECKING:
    from streamdedup.engine.engine import IndexStats

log = logging.getLogger(__name__)

# A loop that has not beaten for this long is not moving the feed, so the process is not ready.
STALLED_AFTER_SECONDS = 30
# After this long, only a restart will help, so the process is not healthy.
STUCK_AFTER_SECONDS = 300
_LAG_KNOWN_SECONDS = 15


class Health:
    """Tracks heartbeats and problems.

    Thread-safe. Each watched thread beats for itself, so that a busy one cannot hide one that is stuck.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._last_beat = clock()
        self._last_beats: dict[threading.Thread, float] = {}
        self._problems: dict[Hashable, str] = {}
        self._has_logged_stall = False

    def watch(self) -> None:
        """Expects heartbeats from the calling thread for as long as it lives."""
        with self._lock:
            self._last_beats[threading.current_thread()] = self._clock()

    def beat(self) -> None:
        """Records that the calling thread's loop is alive."""
        thread = threading.current_thread()
        with self._lock:
            self._last_beat = self._clock()
            if thread in self._last_beats:
                self._last_beats[thread] = self._last_beat

    def set_problem(self, problem: str | None, source: Hashable) -> None:
        with self._lock:
            if problem is None:
                self._problems.pop(source, None)
            else:
                self._problems[source] = problem

    def why_unhealthy(self) -> str | None:
        """Names a stuck loop. While no thread is watched, as at the start, a beat from any thread will do."""
        last_beat, loop = self._quietest_loop() or (self._last_beat, "the main loop")
        silence = self._clock() - last_beat
        return f"{loop} has been stuck for {silence:.0f} s" if silence > STUCK_AFTER_SECONDS else None

    def why_not_moving(self) -> str | None:
        """Lists all that holds the feed up, or returns None if nothing does."""
        with self._lock:
            reasons = list(self._problems.values())
        if stall := self.why_unhealthy() or self._why_stalled():
            reasons.append(stall)
        return "; ".join(dict.fromkeys(reasons)) or None

    def log_stalls(self) -> None:
        """Logs the start and the end of a stall, since a stalled loop cannot do so itself. For one thread only."""
        stall = self._why_stalled()
        if stall and not self._has_logged_stall:
            log.warning("%s; /readyz fails until it moves", stall)
        elif self._has_logged_stall and not stall:
            log.info("every loop is moving again")
        self._has_logged_stall = stall is not None

    def _why_stalled(self) -> str | None:
        quietest = self._quietest_loop()
        if quietest is None:
            return None
        last_beat, loop = quietest
        silence = self._clock() - last_beat
        return f"{loop} has made no progress for {silence:.0f} s" if silence > STALLED_AFTER_SECONDS else None

    def _quietest_loop(self) -> tuple[float, str] | None:
        """Returns the oldest heartbeat among the watched threads, and that thread's name."""
        with self._lock:
            beats = [(last_beat, thread.name) for thread, last_beat in self._last_beats.items() if thread.is_alive()]
        return min(beats, default=None)


@dataclass
class _ShardFigures:
    state: State = "starting"
    lag: int = 0
    lag_known_until: float = 0
    restore_remaining: int = 0
    documents: int = 0
    disk_bytes: int = 0
    memory_bytes: int = 0
    candidates: int = 0
    full_buckets: int = 0


class ShardBoard:
    """Each shard's state, lag and size, for the status page and the metrics. Thread-safe."""

    def __init__(self, metrics: Metrics, clock: Callable[[], float]) -> None:
        self._metrics, self._clock = metrics, clock
        self._lock = threading.Lock()
        self._shards: dict[int | None, _ShardFigures] = {}

    def set_state(self, state: State, shard: int | None) -> None:
        with self._figures_of(shard) as figures:
            figures.state = state
            for each in get_args(State):
                self._metrics.state.labels(_label(shard), each).set(1 if each == state else 0)
            self._export_lag(figures, shard)

    def set_lag(self, messages: int | None, shard: int | None) -> None:
        with self._figures_of(shard) as figures:
            if messages is None:
                figures.lag_known_until = 0
            else:
                figures.lag, figures.lag_known_until = max(messages, 0), self._clock() + _LAG_KNOWN_SECONDS
                self._export_lag(figures, shard)

    def set_index(self, index: "IndexStats", shard: int) -> None:
        metrics = self._metrics
        with self._figures_of(shard) as figures:
            metrics.candidates.inc(_growth(figures.candidates, index.candidates))
            metrics.full_buckets.inc(_growth(figures.full_buckets, index.full_buckets))
            figures.candidates, figures.full_buckets = index.candidates, index.full_buckets
            figures.documents = index.documents
            figures.disk_bytes, figures.memory_bytes = index.disk_bytes, index.memory_bytes
            metrics.documents.labels(shard).set(index.documents)
            metrics.disk_bytes.labels(shard).set(index.disk_bytes)
            metrics.memory_bytes.labels(shard).set(index.memory_bytes)

    def set_restore_remaining(self, remaining: int, shard: int) -> None:
        with self._figures_of(shard) as figures:
            figures.restore_remaining = max(remaining, 0)
            self._metrics.restore_remaining.labels(shard).set(figures.restore_remaining)

    def why_unready(self) -> str | None:
        with self._lock:
            states = {figures.state for figures in self._shards.values()}
        if "restoring" in states:
            return "restoring"
        if "starting" in states or not states:
            return "starting"
        return None

    def rows(self) -> list[dict[str, Any]]:
        with self._lock:
            rows = [{"shard": shard, **asdict(figures)} for shard, figures in self._shards.items()]
        for row in rows:
            row["is_lag_known"] = self._clock() < row.pop("lag_known_until")
        return rows

    def _export_lag(self, figures: _ShardFigures, shard: int | None) -> None:
        """A standby exports 0, so that a sum over an app's processes counts each shard's lag once."""
        self._metrics.lag.labels(_label(shard)).set(0 if figures.state == "standby" else figures.lag)

    @contextmanager
    def _figures_of(self, shard: int | None) -> Iterator[_ShardFigures]:
        with self._lock:
            yield self._shards.setdefault(shard, _ShardFigures())


def _label(shard: int | None) -> str:
    return "" if shard is None else str(shard)


def _growth(before: int, now: int) -> int:
    """Returns how much a total has grown. An index's totals start again from 0 when it is reopened."""
    return now - before if now >= before else now
