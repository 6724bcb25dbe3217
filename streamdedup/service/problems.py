"""Failures that the service waits out. Each is logged, and fails `/readyz`, for as long as it lasts."""

import logging
import threading
import time
from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import KafkaException

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.monitor.monitor import Monitor

log = logging.getLogger(__name__)

T = TypeVar("T")

_REMINDER_SECONDS = 10
_NOTICEABLE_SECONDS = 2


class Problems:
    """Retries what fails, and tells the log and the monitor meanwhile.

    Thread-safe. A problem belongs to a `source`, which is the calling thread unless another is named.
    """

    def __init__(self, cluster: Cluster, monitor: Monitor, retry_pause: float) -> None:
        self._cluster, self._monitor, self._retry_pause = cluster, monitor, retry_pause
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
        problem, now = self._cluster.clients.mask(problem), time.monotonic()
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
            seconds = time.monotonic() - self._began.pop(source)
            self._monitor.set_problem(None, source)
            if self.is_clear and seconds > _NOTICEABLE_SECONDS:
                log.info("going on after a wait of %.0f s", seconds)
