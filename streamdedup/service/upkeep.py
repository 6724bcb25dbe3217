"""The thread that notices outages and changed topics even while the feed is idle, and does the periodic chores."""

import time
from collections.abc import Callable, Sequence

from streamdedup.service.runtime import Runtime

_POLL_SECONDS = 0.2


def run_upkeep(runtime: Runtime, chores: Sequence[Callable[[], None]]) -> None:
    """Does a round each `--upkeep-interval`, and as soon as a connection fails, until the process stops."""
    cluster = runtime.cluster

    def do_round() -> None:
        runtime.refresh_layout()
        for chore in chores:
            chore()
            runtime.monitor.beat()

    while True:
        due = time.monotonic() + runtime.settings.upkeep_interval.total_seconds()
        while True:
            cluster.stop.wait(_POLL_SECONDS)
            runtime.check_running()
            cluster.poll()
            if time.monotonic() >= due or cluster.clients.last_error:
                break
        runtime.problems.retry(do_round)
