"""What the service reports as it works, and the health and status that follow from it."""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

from streamdedup.model import Outcome, Verdict
from streamdedup.monitor.health import Health, ShardBoard
from streamdedup.monitor.metrics import Irregularity, Metrics, Route, Stage, State
from streamdedup.monitor.routes import build_app
from streamdedup.monitor.settings import MonitorSettings
from streamdedup.monitor.status import Activity, FeedHistory, tables
from streamdedup.stories.links import RecordUpdate
from streamdedup.web.addresses import is_loopback
from streamdedup.web.server import Pacer, PortLimits, serve

if TYPE_CHECKING:
    from streamdedup.engine.engine import IndexStats

log = logging.getLogger(__name__)


class Monitor:
    """Serves the metrics port while used as a context manager. Any thread may report; report once a batch.

    A process with no shard of its own, such as a fingerprint worker, reports as shard None. `clock` gives seconds
    since the Unix epoch.
    """

    def __init__(
        self, settings: MonitorSettings, app_id: str, role: str, method: str, clock: Callable[[], float] = time.time
    ) -> None:
        self._api_port: int | None = None
        self._history: FeedHistory | None = None
        self._settings, self._clock = settings, clock
        self._info = {"version": version("streamdedup"), "app_id": app_id, "role": role, "method": method}
        self._metrics = Metrics()
        self._metrics.info.labels(**self._info).set(1)
        self._health = Health(clock)
        self._shards = ShardBoard(self._metrics, clock)
        self._metrics.blocked.set_function(lambda: self._health.why_not_moving() is not None)
        self._started = clock()
        self._last_commit: float | None = None
        self._lock = threading.Lock()  # Guards the activity, and the metrics that take whole batches.
        self._activity = Activity()

    def __enter__(self) -> Self:
        settings, limits = self._settings, PortLimits()
        with ExitStack() as stack:
            status_thread = ThreadPoolExecutor(1, "status")
            stack.callback(status_thread.shutdown, wait=False, cancel_futures=True)
            # Two pacers, so that a costly status never delays a probe.
            app = build_app(self, self._metrics.registry, status_thread, Pacer(limits.cpu_share))
            pacer = Pacer(limits.cpu_share)
            serving = serve(app, "metrics", settings.metrics_host, settings.metrics_port, limits, pacer)
            self.port, self.url = stack.enter_context(serving)
            self._stack = stack.pop_all()
        log.info("status page and metrics at %s", self.url)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show_history(self, history: FeedHistory) -> None:
        """Names where the status page finds stories and duplicates, and the metrics find corrections."""
        self._history = history

    def watch(self) -> None:
        """Says that the calling thread runs a loop. The process is unhealthy if that thread stops beating."""
        self._health.watch()

    def beat(self) -> None:
        """Says that the calling loop is alive, even if it is only waiting or retrying."""
        self._health.beat()

    def set_problem(self, problem: str | None, source: Hashable = None) -> None:
        """Says what `source`, such as a thread or a shard, is waiting out, or None once that is over.

        /readyz fails while any source has a problem.
        """
        self._health.set_problem(problem, source)

    def check_loops(self) -> str | None:
        """Logs a loop that has stalled, and returns `why_unhealthy()`. For one thread to call every second or so."""
        self._health.log_stalls()
        return self.why_unhealthy()

    def why_unhealthy(self) -> str | None:
        """Names only what a restart could mend. An outage or a long restore is healthy."""
        return self._health.why_unhealthy()

    def why_unready(self) -> str | None:
        """Returns None when the process is doing its job, or could take over at once."""
        return self._health.why_not_moving() or self._shards.why_unready()

    def set_state(self, state: State, shard: int | None = 0) -> None:
        self._shards.set_state(state, shard)

    def set_lag(self, messages: int | None, shard: int | None = 0) -> None:
        """None says that the lag cannot be learned. It also becomes unknown if it is not set for 15 s."""
        self._shards.set_lag(messages, shard)

    def set_index(self, index: "IndexStats", shard: int = 0) -> None:
        self._shards.set_index(index, shard)

    def restored(self, records: int, remaining: int, shard: int = 0) -> None:
        """Says that `records` more of the changelog are applied, with `remaining` offsets to go."""
        self.beat()
        self._metrics.restored.inc(records)
        self._shards.set_restore_remaining(remaining, shard)

    @contextmanager
    def stage(self, stage: Stage) -> Iterator[None]:
        """Adds the time spent inside to that stage's total."""
        started = time.perf_counter()
        try:
            yield
        finally:
            self._metrics.stage_seconds.labels(stage).inc(time.perf_counter() - started)

    def committed(
        self,
        verdicts: Sequence[Verdict] = (),
        timestamps: Sequence[int] = (),
        dead_letter_codes: Iterable[str] = (),
        fingerprinted: int = 0,
        topics: Iterable[str] = (),
        story_records: Sequence[RecordUpdate] = (),
    ) -> None:
        """Says that one transaction has committed, with a verdict for each message that it wrote to an output.

        `topics`, if given, has the input topic of each of `verdicts`.
        `timestamps` are the messages' own, in milliseconds; those that are not positive are passed over.
        """
        now, metrics = self._clock(), self._metrics
        self._last_commit = now
        self.beat()
        metrics.transactions.labels("committed").inc()
        metrics.last_commit.set(now)
        metrics.fingerprinted.inc(fingerprinted)

        outcomes: list[Outcome] = [verdict.verdict for verdict in verdicts]
        counts = Counter(outcomes)
        with self._lock:
            self._activity.count(counts, now)
            metrics.observe_delays(timestamps, now)
            metrics.count_findings(verdicts)
            metrics.count_inputs(topics, outcomes)
        metrics.count_story_records(story_records)
        for code, count in Counter(dead_letter_codes).items():
            metrics.dead_letters.labels(code).inc(count)
        # Last, so that whoever sees a message counted here also sees it everywhere else.
        for outcome, count in counts.items():
            metrics.messages.labels(outcome).inc(count)

    def aborted(self) -> None:
        self._metrics.transactions.labels("aborted").inc()

    def broker_error(self) -> None:
        self._metrics.broker_errors.inc()

    def irregular_times(self, kind: Irregularity, count: int) -> None:
        self._metrics.irregular_times.labels(kind).inc(count)

    def set_api(self, port: int | None) -> None:
        """Says where the console is, so that the status page can link to it, or None once it has stopped."""
        self._api_port = port

    def answered(self, route: Route, status: int, seconds: float) -> None:
        """Says that the API has replied to a request."""
        self._metrics.api_requests.labels(route, status).inc()
        self._metrics.api_seconds.observe(seconds)

    def count_corrections(self) -> None:
        """Brings the metrics of corrections up to date. Blocks on the indexes."""
        count, *shares = self._history.worth() if self._history else (0, None, None)
        self._metrics.corrections.set(count)
        for label, share in zip(("with", "without"), shares, strict=True):
            self._metrics.corrections_right.labels(label).set(math.nan if share is None else share)

    def status(self, asked_on_loopback: bool, scope: str | None = None) -> dict[str, Any]:
        """Returns what the status page shows, with the lists of `scope` or of all scopes. Blocks on the indexes."""
        now, titles = self._clock(), self._settings.status_titles
        is_local = asked_on_loopback and is_loopback(self._settings.metrics_host)
        shows_titles = titles == "always" or (titles == "loopback" and is_local)
        with self._lock:
            activity = {"history": self._activity.history(now), "totals": dict(self._activity.totals)}
        return {
            **self._info,
            "now": now,
            "started": self._started,
            "last_commit": self._last_commit,
            "problem": self.why_unready(),
            "is_blocked": self._health.why_not_moving() is not None,
            "shows_titles": shows_titles,
            "api": {"port": self._api_port} if self._api_port else None,
            "shards": self._shards.rows(),
            **activity,
            **tables(self._history, scope, shows_titles),
        }
