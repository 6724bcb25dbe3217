"""What the service reports as it works, and the health and status that follow from it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from typing import Any, Protocol, Self, get_args

import msgspec
import numpy as np

from streamdedup.model import Document, Outcome, Verdict
from streamdedup.monitor.activity import Activity
from streamdedup.monitor.heartbeats import Heartbeats
from streamdedup.monitor.metrics import Irregularity, Metrics, Stage, State
from streamdedup.monitor.server import Server
from streamdedup.monitor.settings import MonitorSettings, is_loopback

log = logging.getLogger(__name__)

STUCK_AFTER_SECONDS = 300


class IndexFigures(Protocol):
    @property
    def documents(self) -> int: ...
    @property
    def disk_bytes(self) -> int: ...
    @property
    def memory_bytes(self) -> int: ...
    @property
    def candidates(self) -> int: ...
    @property
    def full_buckets(self) -> int: ...


@dataclass
class _Shard:
    state: State = "starting"
    lag: int = 0
    restore_remaining: int = 0
    documents: int = 0
    disk_bytes: int = 0
    memory_bytes: int = 0
    candidates: int = 0
    full_buckets: int = 0


class Monitor:
    """Serves the metrics port while used as a context manager. Any thread may report; report once a batch.

    A process with no shard of its own, such as a fingerprint worker, reports as shard None.
    """

    def __init__(
        self, settings: MonitorSettings, app_id: str, role: str, method: str, clock: Callable[[], float] = time.time
    ) -> None:
        self._settings, self._clock = settings, clock
        self._info = {"version": version("streamdedup"), "app_id": app_id, "role": role, "method": method}
        self._metrics = Metrics()
        self._metrics.info.labels(**self._info).set(1)
        is_local = settings.status_titles == "loopback" and is_loopback(settings.metrics_host)
        self._keeps_titles = is_local or settings.status_titles == "always"
        self._activity = Activity(self._keeps_titles)
        self._lock = threading.Lock()
        self._shards: dict[int | None, _Shard] = {}
        self._started, self._heartbeats = clock(), Heartbeats(clock)
        self._last_commit: float | None = None
        self._problems: dict[Hashable, str] = {}

    def __enter__(self) -> Self:
        self._server = Server(self._settings, self, self._metrics.registry)
        self.port, self.url = self._server.port, self._server.url
        log.info("status page and metrics at %s", self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self._server.close()

    def watch(self) -> None:
        """The calling thread runs a loop, and the process is unhealthy if that thread stops beating."""
        self._heartbeats.watch()

    def beat(self) -> None:
        """The calling loop is alive, even if it is only waiting or retrying."""
        self._heartbeats.beat()

    def set_problem(self, problem: str | None, source: Hashable = None) -> None:
        """What the service is waiting out, such as an outage, or None once it is over. It makes /readyz fail."""
        with self._lock:
            if problem is None:
                self._problems.pop(source, None)
            else:
                self._problems[source] = problem

    def check_loops(self) -> str | None:
        return self.why_unhealthy()

    def load_stories(self, records: Iterable[bytes]) -> None:
        """Reads the stories' records."""

    def set_state(self, state: State, shard: int | None = 0) -> None:
        with self._shard(shard) as figures:
            figures.state = state
            for each in get_args(State):
                self._metrics.state.labels(_label(shard), each).set(each == state)
        if state in ("restoring", "standby"):
            self.set_lag(0, shard)  # The owner reports it; a stale figure here would be counted twice.

    def set_lag(self, messages: int, shard: int | None = 0) -> None:
        with self._shard(shard) as figures:
            figures.lag = max(messages, 0)
            self._metrics.lag.labels(_label(shard)).set(figures.lag)

    def set_index(self, index: IndexFigures, shard: int = 0) -> None:
        metrics = self._metrics
        with self._shard(shard) as figures:
            metrics.candidates.inc(_growth(figures.candidates, index.candidates))
            metrics.full_buckets.inc(_growth(figures.full_buckets, index.full_buckets))
            figures.candidates, figures.full_buckets = index.candidates, index.full_buckets
            figures.documents = index.documents
            figures.disk_bytes, figures.memory_bytes = index.disk_bytes, index.memory_bytes
            metrics.documents.labels(shard).set(index.documents)
            metrics.disk_bytes.labels(shard).set(index.disk_bytes)
            metrics.memory_bytes.labels(shard).set(index.memory_bytes)

    def restored(self, records: int, remaining: int, shard: int = 0) -> None:
        """`records` more of the changelog are applied, with `remaining` offsets to go."""
        self.beat()
        self._metrics.restored.inc(records)
        with self._shard(shard) as figures:
            figures.restore_remaining = max(remaining, 0)
            self._metrics.restore_remaining.labels(shard).set(figures.restore_remaining)

    @contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self._metrics.stage_seconds.labels(stage).inc(time.perf_counter() - started)

    def committed(
        self,
        verdicts: Sequence[Verdict] = (),
        documents: Sequence[object] = (),
        timestamps: Sequence[int] = (),
        dead_letter_codes: Iterable[str] = (),
        fingerprinted: int = 0,
        topics: Iterable[str] = (),
        story_records: Iterable[tuple[str, bytes | None]] = (),
    ) -> None:
        """One transaction has committed, with a verdict for each message that it wrote to an output.

        `documents`, if given, pairs up with `verdicts`; only a duplicate's `Document` is looked at, for its title.
        `timestamps` are the messages' own, in milliseconds; those that are not positive are passed over.
        """
        now, metrics = self._clock(), self._metrics
        self._last_commit = now
        self.beat()
        counts: Counter[Outcome] = Counter([verdict.verdict for verdict in verdicts])
        close = [place for place, verdict in enumerate(verdicts) if verdict.similarity is not None]
        copies = [place for place, verdict in enumerate(verdicts) if verdict.duplicate_of is not None]
        stamps = np.asarray(timestamps, np.float64)
        with self._lock:
            self._activity.count(counts, now)
            self._activity.note_copies([(verdicts[place], _document(documents, place)) for place in copies], now)
            metrics.similarity.observe(np.array([verdicts[place].similarity for place in close], np.float64))
            metrics.delay.observe(np.maximum(now - stamps[stamps > 0] / 1000, 0))
        metrics.updates.inc(sum(verdicts[place].updates is not None for place in close))
        metrics.fingerprinted.inc(fingerprinted)
        metrics.transactions.labels("committed").inc()
        metrics.last_commit.set(now)
        for code, count in Counter(dead_letter_codes).items():
            metrics.dead_letters.labels(code).inc(count)
        for outcome, count in counts.items():
            metrics.messages.labels(outcome).inc(count)

    def aborted(self) -> None:
        self._metrics.transactions.labels("aborted").inc()

    def broker_error(self) -> None:
        self._metrics.broker_errors.inc()

    def irregular_times(self, kind: Irregularity, count: int) -> None:
        self._metrics.irregular_times.labels(kind).inc(count)

    def why_unhealthy(self) -> str | None:
        """Only what a restart could mend. An outage or a long restore is healthy."""
        silence, loop = self._heartbeats.longest_silence()
        return f"{loop} has been stuck for {silence:.0f} s" if silence > STUCK_AFTER_SECONDS else None

    def why_unready(self) -> str | None:
        """None when the process is doing its job, or could take over at once."""
        with self._lock:
            states = {figures.state for figures in self._shards.values()} or {"starting"}
            problem = "; ".join(dict.fromkeys(self._problems.values()))
        return self.why_unhealthy() or problem or min(states & {"starting", "restoring"}, default=None)

    def status(self, asked_on_loopback: bool) -> dict[str, Any]:
        """What the status page shows."""
        now, problem = self._clock(), self.why_unready()
        with self._lock:
            shards = [{"shard": shard, **asdict(figures)} for shard, figures in self._shards.items()]
            history = [dict(counts) for counts in self._activity.history(now)]
            totals = dict(self._activity.totals)
            stories = msgspec.to_builtins(self._activity.most_copied())
            copies = msgspec.to_builtins(self._activity.recent_copies())
        shows_titles = self._keeps_titles and (asked_on_loopback or self._settings.status_titles == "always")
        for row in () if shows_titles else (*stories, *copies):
            row["title"] = ""
        times = {"now": now, "started": self._started, "last_commit": self._last_commit}
        activity = {"history": history, "totals": totals, "stories": stories, "copies": copies}
        return {**self._info, **times, **activity, "problem": problem, "shards": shards, "shows_titles": shows_titles}

    @contextmanager
    def _shard(self, shard: int | None) -> Iterator[_Shard]:
        with self._lock:
            yield self._shards.setdefault(shard, _Shard())


def _label(shard: int | None) -> str:
    return "" if shard is None else str(shard)


def _growth(before: int, now: int) -> int:
    """An index's totals start again when it is reopened."""
    return now - before if now >= before else now


def _document(documents: Sequence[object], place: int) -> Document | None:
    found = documents[place] if documents else None
    return found if isinstance(found, Document) else None
