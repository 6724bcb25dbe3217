"""What the service reports as it works, and the health and status that follow from it."""

import itertools
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, Self

from streamdedup.model import Outcome, Reading, Verdict
from streamdedup.monitor.activity import Activity
from streamdedup.monitor.health import Health, ShardBoard
from streamdedup.monitor.metrics import Irregularity, Metrics, Route, Stage, State
from streamdedup.monitor.routes import build_app
from streamdedup.monitor.settings import MonitorSettings
from streamdedup.monitor.top_stories import DAY, HOUR, TopStories
from streamdedup.stories.links import RecordUpdate
from streamdedup.stories.record import decode_record
from streamdedup.web.addresses import is_loopback
from streamdedup.web.server import Pacer, PortLimits, serve

if TYPE_CHECKING:
    from streamdedup.engine.engine import IndexStats

log = logging.getLogger(__name__)

_RECORDS_LOADED_AT_ONCE = 1000


class Monitor:
    """Serves the metrics port while used as a context manager. Any thread may report; report once a batch.

    A process with no shard of its own, such as a fingerprint worker, reports as shard None. `clock` gives seconds
    since the Unix epoch.
    """

    def __init__(
        self, settings: MonitorSettings, app_id: str, role: str, method: str, clock: Callable[[], float] = time.time
    ) -> None:
        self.api_port: int | None = None
        self._api_needs: dict[str, bool] = {}
        self._settings, self._clock = settings, clock
        self._info = {"version": version("streamdedup"), "app_id": app_id, "role": role, "method": method}
        self._metrics = Metrics()
        self._metrics.info.labels(**self._info).set(1)
        self._health = Health(clock)
        self._shards = ShardBoard(self._metrics)
        self._started = clock()
        self._last_commit: float | None = None

        is_local = settings.status_titles == "loopback" and is_loopback(settings.metrics_host)
        self._keeps_titles = is_local or settings.status_titles == "always"
        self._lock = threading.Lock()  # Guards the next two, and the metrics that take whole batches.
        self._activity = Activity(self._keeps_titles)
        self._top_stories = TopStories(self._keeps_titles)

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

    def set_lag(self, messages: int, shard: int | None = 0) -> None:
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
        documents: Sequence[Reading] = (),
        timestamps: Sequence[int] = (),
        dead_letter_codes: Iterable[str] = (),
        fingerprinted: int = 0,
        topics: Iterable[str] = (),
        story_records: Sequence[RecordUpdate] = (),
    ) -> None:
        """Says that one transaction has committed, with a verdict for each message that it wrote to an output.

        `documents` and `topics`, if given, pair up with `verdicts`: how each message was read, and its input topic.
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
            self._activity.add_duplicates(verdicts, documents, now)
            self._top_stories.add_messages(verdicts, documents, now)
            self._top_stories.add_records(story_records, now)
            metrics.observe_delays(timestamps, now)
            metrics.count_findings(verdicts)
            metrics.count_inputs(topics, outcomes)
        metrics.count_story_records(story_records)
        for code, count in Counter(dead_letter_codes).items():
            metrics.dead_letters.labels(code).inc(count)
        # Last, so that whoever sees a message counted here also sees it everywhere else.
        for outcome, count in counts.items():
            metrics.messages.labels(outcome).inc(count)

    def load_stories(self, records: Iterable[bytes]) -> None:
        """Reads a shard's stored story records, so that the top stories outlive a restart.

        Blocks until `records` ends. It rests for as long as it works, to leave the interpreter to the feed.
        """
        remaining = iter(records)
        while True:
            started = time.thread_time()
            decoded = [decode_record(value) for value in itertools.islice(remaining, _RECORDS_LOADED_AT_ONCE)]
            if not decoded:
                return
            with self._lock:
                self._top_stories.load(decoded, self._clock())
            time.sleep(time.thread_time() - started)

    def aborted(self) -> None:
        self._metrics.transactions.labels("aborted").inc()

    def broker_error(self) -> None:
        self._metrics.broker_errors.inc()

    def irregular_times(self, kind: Irregularity, count: int) -> None:
        self._metrics.irregular_times.labels(kind).inc(count)

    def set_api(self, port: int | None, needs_token: bool = False, needs_scope: bool = False) -> None:
        """Says where the API listens, which gives the status page its search box, or None once it has stopped."""
        self.api_port, self._api_needs = port, {"needs_token": needs_token, "needs_scope": needs_scope}

    def answered(self, route: Route, status: int, seconds: float) -> None:
        """Says that the API has replied to a request."""
        self._metrics.api_requests.labels(route, status).inc()
        self._metrics.api_seconds.observe(seconds)

    def status(self, asked_on_loopback: bool, scope: str | None = None) -> dict[str, Any]:
        """Returns what the status page shows. The top stories are those of `scope`, or of all scopes."""
        now, problem = self._clock(), self.why_unready()
        with self._lock:
            figures = {
                "shards": self._shards.rows(),
                "history": self._activity.history(now),
                "totals": dict(self._activity.totals),
                "scopes": self._top_stories.scopes(),
            }
            tables = {
                "stories_past_hour": self._top_stories.top(HOUR, now, scope),
                "stories": self._top_stories.top(DAY, now, scope),
                "copies": self._activity.recent_duplicates(),
            }
        shows_titles = self._keeps_titles and (asked_on_loopback or self._settings.status_titles == "always")
        if not shows_titles:
            for row in itertools.chain(*tables.values()):
                row["title"] = ""
        return {
            **self._info,
            "now": now,
            "started": self._started,
            "last_commit": self._last_commit,
            "problem": problem,
            "shows_titles": shows_titles,
            "api": {"port": self.api_port, **self._api_needs} if self.api_port else None,
            **figures,
            **tables,
        }
