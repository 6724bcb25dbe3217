"""Runs a process's tasks, a thread each, and stops them all when one fails or is stuck."""

import logging
import threading
import time
from collections.abc import Callable, Mapping

from streamdedup.errors import BrokerError
from streamdedup.kafka.failures import StoppedError
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.limits import ServiceLimits

log = logging.getLogger(__name__)

Task = Callable[[], None]

_CHECKS_OF_A_STUCK_LOOP = 15  # After the whole process has been frozen, its loops need a moment to beat again.


def supervise(tasks: Mapping[str, Task], monitor: Monitor, stop: threading.Event, limits: ServiceLimits) -> None:
    """Blocks until `stop` is set, or sets it and raises the first failure."""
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
        deadline = time.monotonic() + limits.stop_grace
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))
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
