"""A running process: it checks its app, then runs its role's tasks, a thread each, until one fails or it is stopped."""

import logging
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from streamdedup.api.history import History
from streamdedup.api.shards import Outcomes, Shards
from streamdedup.decisions.corrections import Correction
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import StoppedError
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.config import AppConfig, ServiceLimits, WallClock
from streamdedup.service.corrections.desk import CorrectionDesk
from streamdedup.service.roles import ROLES, Task
from streamdedup.service.runtime import Runtime
from streamdedup.service.settings import AppSettings

log = logging.getLogger(__name__)


_CHECKS_OF_A_STUCK_LOOP = 15  # After the whole process has been frozen, its loops need a moment to beat again.


@dataclass(frozen=True)
class Service:
    """Reports to `monitor`, and offers its indexes to `shards`, from which the API answers."""

    config: AppConfig
    monitor: Monitor
    shards: Shards = field(default_factory=Shards)
    limits: ServiceLimits = field(default_factory=ServiceLimits)
    clock: WallClock = field(default_factory=WallClock)

    def __post_init__(self) -> None:
        self.config.require_runnable()

    def run(self, stop: threading.Event, connect: Callable[[AppSettings, threading.Event], Cluster] = Cluster) -> None:
        """Works until `stop` is set. On a failure that no retry mends, it sets `stop` itself and raises."""
        config = self.config
        self.monitor.show_history(History.as_held(self.shards))
        with connect(config.app, stop) as cluster, closing(RecordReader(config.feed)) as reader:
            runtime = Runtime(cluster, config, self.monitor, self.limits, self.clock)
            try:
                tasks = ROLES[config.service.role](runtime, reader, self.shards).start()
            except StoppedError:
                return
            self.shards.submit = partial(_submit, CorrectionDesk(cluster, config.names))
            if runtime.layout.shards > 1 and not config.feed.scope_field:
                log.warning(
                    "with no --scope-field, one of the %d shards gets every message, and only its share of --memory; "
                    "such an app does best with --shards 1",
                    runtime.layout.shards,
                )
            _supervise(tasks, runtime)


def _submit(desk: CorrectionDesk, corrections: Sequence[Correction]) -> Outcomes:
    tickets = desk.submit(corrections)
    return lambda seconds: [outcome.problem if outcome else None for outcome in desk.outcomes(tickets, seconds)]


def _supervise(tasks: Mapping[str, Task], runtime: Runtime) -> None:
    """Runs each task in a thread until the process is told to stop, or stops them all and raises the first failure."""
    monitor, stop, limits = runtime.monitor, runtime.cluster.stop, runtime.limits
    failures: list[BaseException] = []

    def run(task: Task) -> None:
        try:
            monitor.watch()
            task()
        except StoppedError:
            pass
        except BaseException as error:
            failures.append(error)
        finally:
            if not failures and not stop.is_set():
                failures.append(BrokerError("one of the service's threads ended unasked; see the log, and restart"))
            stop.set()

    threads = [threading.Thread(target=run, name=name, args=(task,), daemon=True) for name, task in tasks.items()]
    for thread in threads:
        thread.start()
    try:
        _watch_for_stuck_loops(monitor, stop, limits)
    finally:
        stop.set()
        deadline = runtime.clock.monotonic() + limits.stop_grace
        for thread in threads:
            thread.join(max(deadline - runtime.clock.monotonic(), 0))
    if failures:
        raise failures[0]
    log.info("stopped")


def _watch_for_stuck_loops(monitor: Monitor, stop: threading.Event, limits: ServiceLimits) -> None:
    """Blocks until `stop` is set. Raises for a stuck loop, which would keep its shard from every standby."""
    failed_checks = 0
    while not stop.wait(limits.health_check):
        problem = monitor.check_loops()
        failed_checks = failed_checks + 1 if problem else 0
        if failed_checks == _CHECKS_OF_A_STUCK_LOOP:
            raise BrokerError(f"{problem}; nothing is lost, so start the service again")
