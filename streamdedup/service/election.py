"""Who owns a shard: whoever the owners' group assigns its changelog partition.

The election only sees to it that someone works. What keeps two owners from both committing is fencing.
"""

import threading
from collections.abc import Callable
from contextlib import closing

from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.records import Partition
from streamdedup.service.runtime import Runtime

_FAILURES_TO_RESIGN = 3
_POLL_SECONDS = 0.05
_UNELECTED = "waiting to be let into the owners' group"


class Lease:
    """The right to own a shard, until the election's thread sets `revoked`.

    The shard's thread counts in `failures` how often in a row it has failed to get any work done.
    """

    def __init__(self) -> None:
        self.revoked = threading.Event()
        self.failures = 0


class Election:
    """Keeps this process in the owners' group, and holds a lease for each shard that it is given.

    Only the thread in `run` changes it. A shard's thread calls `lease`.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._leases: dict[int, Lease] = {}
        self._waiting_since: float | None = None  # For an assignment, which may be an empty one.

    def lease(self, shard: int) -> Lease | None:
        return self._leases.get(shard)

    def run(self, is_warm: Callable[[], bool]) -> None:
        """Takes part until the process stops. It joins once `is_warm`, so that only a ready replica gets a shard."""
        runtime = self._runtime
        while not is_warm():
            runtime.cluster.stop.wait(_POLL_SECONDS)
            runtime.check_running()
        while True:
            runtime.problems.retry(self._take_part)
            runtime.cluster.stop.wait(runtime.limits.retry_pause)

    def _take_part(self) -> None:
        """Stays in the group until every shard that it holds keeps failing. Leaving lets a standby try."""
        runtime = self._runtime
        member = GroupMember(runtime.cluster.clients, runtime.names.owners_group, runtime.settings.failover_timeout)
        with closing(member):
            try:
                self._start_waiting()
                member.join([runtime.names.changelog], self._assigned, self._revoked)
                while not self._is_failing_everywhere():
                    runtime.check_running()
                    member.poll(_POLL_SECONDS)
                    self._report_if_unelected()
            finally:
                self._revoke(list(self._leases))

    def _is_failing_everywhere(self) -> bool:
        """Says whether every shard that it holds keeps failing. While one works, the fault is not this process's."""
        return bool(self._leases) and all(lease.failures >= _FAILURES_TO_RESIGN for lease in self._leases.values())

    def _report_if_unelected(self) -> None:
        runtime = self._runtime
        patience = runtime.settings.failover_timeout.total_seconds() + runtime.limits.unelected
        if self._waiting_since is not None and self._runtime.clock.monotonic() > self._waiting_since + patience:
            runtime.problems.report(
                f"no owner can be elected: group {runtime.names.owners_group} has not formed in over {patience:.0f} s; "
                "check that enough brokers are up for its coordinator to write",
                _UNELECTED,
            )

    def _start_waiting(self) -> None:
        self._waiting_since = self._waiting_since or self._runtime.clock.monotonic()

    def _assigned(self, partitions: list[Partition]) -> None:
        self._leases |= {shard: Lease() for _, shard in partitions}
        self._waiting_since = None
        self._runtime.problems.clear()
        self._runtime.problems.clear(_UNELECTED)

    def _revoked(self, partitions: list[Partition]) -> None:
        self._revoke([shard for _, shard in partitions])
        self._start_waiting()

    def _revoke(self, shards: list[int]) -> None:
        for shard in shards:
            if lease := self._leases.pop(shard, None):
                lease.revoked.set()
