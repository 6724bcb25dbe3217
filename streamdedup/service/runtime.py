"""What a process's threads share: the cluster, the topics as last seen, and one way to wait out a setback."""

import logging
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import TypeVar

from confluent_kafka import KafkaException

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, explained
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import ServiceSettings, TopicSettings
from streamdedup.service.topics import TopicLayout, survey

log = logging.getLogger(__name__)

T = TypeVar("T")

_RETRY_SECONDS = 0.5
_REMIND_SECONDS = 10


class Runtime:
    def __init__(
        self,
        cluster: Cluster,
        app: AppSettings,
        topics: TopicSettings,
        settings: ServiceSettings,
        monitor: Monitor,
        window: timedelta | None,
    ) -> None:
        self.cluster, self.topics, self.settings, self.monitor = cluster, topics, settings, monitor
        self.app, self.names, self._window = app, app.names, window
        self.is_sharded = settings.role != "all"
        self.owned_shards: set[int] = set()
        self._layout: TopicLayout | None = None
        self._lock = threading.Lock()
        self._survey_lock = threading.Lock()
        self._problems: dict[int, tuple[str, float]] = {}  # By thread: what it waits for, and since when.
        self._warned: dict[str, float] = {}

    @property
    def layout(self) -> TopicLayout:
        return self._layout or self.refresh()

    def refresh(self) -> TopicLayout:
        """Looks at the topics again. The layout stays the same object for as long as they are the same."""
        with self._survey_lock:
            found = survey(self.cluster, self.app, self.topics, self.is_sharded, self._window, self._layout)
            if self._layout is None or found != self._layout:
                self._layout = found
            return self._layout

    def carry_on(self, layout: TopicLayout) -> None:
        """For each turn of a loop that was set up for `layout`."""
        self.cluster.check_stop()
        self.monitor.beat()
        if layout is not self._layout:
            raise RetriableError("a topic's partitions or settings have changed")

    def persist(self, action: Callable[[], T]) -> T:
        """Repeats `action` until it gets through without a setback."""
        while True:
            try:
                result = action()
            except (KafkaException, BrokerError) as error:
                self.wait_out(error)
            else:
                self.recovered()
                return result

    def wait_out(self, error: KafkaException | BrokerError) -> None:
        """Reports a setback and pauses, or raises an error that is none."""
        setback = explained(error)
        if not isinstance(setback, RetriableError):
            raise setback
        self.cluster.check_stop()
        problem, now = self.cluster.clients.mask(str(setback)), time.monotonic()
        with self._lock:
            _, since = self._problems.get(threading.get_ident(), ("", now))
            self._problems[threading.get_ident()] = problem, since
            self.monitor.set_problem(problem)
            self._warned = {text: when for text, when in self._warned.items() if now < when + _REMIND_SECONDS}
            if problem not in self._warned:
                self._warned[problem] = now
                log.warning("%s; retrying", problem)
        self.monitor.broker_error()
        self.monitor.beat()
        self.cluster.stop.wait(_RETRY_SECONDS)

    def recovered(self) -> None:
        """The calling thread's setback, if it had one, is over."""
        if threading.get_ident() in self._problems:
            with self._lock:
                _, since = self._problems.pop(threading.get_ident())
                self.monitor.set_problem(next((problem for problem, _ in self._problems.values()), None))
                if not self._problems and (seconds := time.monotonic() - since) > 4 * _RETRY_SECONDS:
                    log.info("going on after a wait of %.0f s", seconds)
