"""Each shard's state, lag and size, kept for the status page and mirrored in the metrics."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, get_args

from streamdedup.monitor.metrics import Metrics, State

if TYPE_CHECKING:
    from streamdedup.engine.engine import IndexStats


@dataclass
class _ShardFigures:
    state: State = "starting"
    lag: int = 0
    restore_remaining: int = 0
    documents: int = 0
    disk_bytes: int = 0
    memory_bytes: int = 0
    candidates: int = 0
    full_buckets: int = 0


class ShardBoard:
    """Thread-safe. A shard appears when it is first reported on."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._lock = threading.Lock()
        self._shards: dict[int | None, _ShardFigures] = {}

    def set_state(self, state: State, shard: int | None) -> None:
        with self._figures_of(shard) as figures:
            figures.state = state
            for each in get_args(State):
                self._metrics.state.labels(_label(shard), each).set(1 if each == state else 0)
        if state in ("restoring", "standby"):
            self.set_lag(0, shard)  # The owner reports it; a stale figure here would be counted twice.

    def set_lag(self, messages: int, shard: int | None) -> None:
        with self._figures_of(shard) as figures:
            figures.lag = max(messages, 0)
            self._metrics.lag.labels(_label(shard)).set(figures.lag)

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
            return [{"shard": shard, **asdict(figures)} for shard, figures in self._shards.items()]

    @contextmanager
    def _figures_of(self, shard: int | None) -> Iterator[_ShardFigures]:
        with self._lock:
            yield self._shards.setdefault(shard, _ShardFigures())


def _label(shard: int | None) -> str:
    return "" if shard is None else str(shard)


def _growth(before: int, now: int) -> int:
    """Returns how much a total has grown. An index's totals start again from 0 when it is reopened."""
    return now - before if now >= before else now
