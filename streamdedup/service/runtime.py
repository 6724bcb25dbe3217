"""What all the threads of a process share: the cluster, the topics as last seen, and the failures being waited out."""

import logging
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

from confluent_kafka import KafkaException

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.config import AppConfig, ServiceLimits, WallClock
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.topics import TopicLayout, survey

log = logging.getLogger(__name__)


T = TypeVar("T")

_REMINDER_SECONDS = 10
_NOTICEABLE_SECONDS = 2

_POLL_SECONDS = 0.2


class Problems:
    """Retries what fails, and tells the log and the monitor meanwhile.

    Thread-safe. A problem belongs to a `source`, which is the calling thread unless another is named.
    """

    def __init__(self, cluster: Cluster, monitor: Monitor, retry_pause: float, clock: WallClock) -> None:
        self._cluster, self._monitor, self._retry_pause, self._clock = cluster, monitor, retry_pause, clock
        self._lock = threading.Lock()
        self._began: dict[str, float] = {}  # By source.
        self._logged: dict[str, float] = {}  # By text.

    @property
    def is_clear(self) -> bool:
        return not self._began

    def retry(self, action: Callable[[], T]) -> T:
        """Repeats `action` until it succeeds. Raises an error that no retry mends, or `StoppedError`."""
        while True:
            try:
                result = action()
            except (KafkaException, BrokerError) as error:
                self.wait_out(error)
            else:
                self.clear()
                return result

    def wait_out(self, error: KafkaException | BrokerError) -> None:
        """Reports a retriable error and pauses. Raises any other."""
        problem = as_broker_error(error)
        if not isinstance(problem, RetriableError):
            raise problem
        self._cluster.check_stop()
        self.report(f"{problem}; retrying")
        self._monitor.broker_error()
        self._monitor.beat()
        self._cluster.stop.wait(self._retry_pause)

    def report(self, problem: str, source: str | None = None) -> None:
        """Starts or prolongs the source's problem.

        May be called as often as the problem is seen. The log repeats it every ten seconds.
        """
        source = source or threading.current_thread().name
        problem, now = self._cluster.clients.mask(problem), self._clock.monotonic()
        with self._lock:
            self._began.setdefault(source, now)
            self._monitor.set_problem(problem, source)
            self._logged = {text: when for text, when in self._logged.items() if now < when + _REMINDER_SECONDS}
            if problem not in self._logged:
                self._logged[problem] = now
                log.warning("%s", problem)

    def clear(self, source: str | None = None) -> None:
        """Ends the source's problem, if it has one."""
        source = source or threading.current_thread().name
        with self._lock:
            if source not in self._began:
                return
            seconds = self._clock.monotonic() - self._began.pop(source)
            self._monitor.set_problem(None, source)
            if self.is_clear and seconds > _NOTICEABLE_SECONDS:
                log.info("going on after a wait of %.0f s", seconds)


class TopicsChangedError(RetriableError):
    """A loop must be set up again, for the topics as they are now."""


class Runtime:
    """Thread-safe. All that changes is the layout, which `refresh_layout` replaces whole, and the `problems`."""

    def __init__(
        self, cluster: Cluster, config: AppConfig, monitor: Monitor, limits: ServiceLimits, clock: WallClock
    ) -> None:
        self.cluster, self.config, self.monitor, self.limits, self.clock = cluster, config, monitor, limits, clock
        self.names, self.settings = config.names, config.service
        self.problems = Problems(cluster, monitor, limits.retry_pause, clock)
        self._layout: TopicLayout | None = None
        self._survey_lock = threading.Lock()

    @property
    def layout(self) -> TopicLayout:
        """The topics as last seen."""
        return self._layout or self.refresh_layout()

    def refresh_layout(self) -> TopicLayout:
        """Asks the cluster about the topics, and creates missing ones. While they stay the same, so does the object."""
        with self._survey_lock:
            found = survey(self.cluster, self.config, self._layout)
            if self._layout is None or found != self._layout:
                self._layout = found
            return self._layout

    def check_running(self) -> None:
        """Each turn of a loop calls this. It tells the monitor that the loop is alive, or raises `StoppedError`."""
        self.cluster.check_stop()
        self.monitor.beat()

    def check_layout(self, layout: TopicLayout) -> None:
        """Raises `TopicsChangedError` if `layout` is out of date."""
        if layout is not self._layout:
            raise TopicsChangedError("a topic's partitions or settings have changed")

    def changelog(self, shard: int) -> Changelog:
        return Changelog(self.cluster, self.names, shard)

    def last_checkpoints(self) -> list[Checkpoint]:
        """Reads the latest checkpoint of each shard that has one."""
        found = [self.changelog(shard).last_checkpoint() for shard in range(self.layout.shards)]
        return [checkpoint for checkpoint in found if checkpoint]


def run_upkeep(runtime: Runtime, chores: Sequence[Callable[[], None]]) -> None:
    """Looks at the topics and does the `chores`, each `--upkeep-interval`, until the process stops.

    It also looks as soon as a connection fails, so that an outage is noticed while the feed is idle.
    """
    cluster = runtime.cluster

    def do_round() -> None:
        runtime.refresh_layout()
        for chore in chores:
            chore()
            runtime.monitor.beat()

    while True:
        due = runtime.clock.monotonic() + runtime.settings.upkeep_interval.total_seconds()
        while True:
            cluster.stop.wait(_POLL_SECONDS)
            runtime.check_running()
            cluster.poll()
            if runtime.clock.monotonic() >= due or cluster.clients.last_error:
                break
        runtime.problems.retry(do_round)
