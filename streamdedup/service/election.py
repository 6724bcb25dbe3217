"""Who owns a shard: whoever the owners' group assigns its changelog partition.

The election only sees to it that someone works. What keeps two owners from both committing is fencing.
"""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.failures import RetriableError, broker_error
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
                member.join([runtime.names.changelog], partial(self._assigned, member.consumer), self._revoked)
                while not self._is_failing_everywhere():
                    runtime.check_running()
                    self._poll(member)
                    self._report_if_unelected()
            finally:
                self._revoke(list(self._leases))

    def _is_failing_everywhere(self) -> bool:
        """Says whether every shard that it holds keeps failing. While one works, the fault is not this process's."""
        return bool(self._leases) and all(lease.failures >= _FAILURES_TO_RESIGN for lease in self._leases.values())

    def _poll(self, member: GroupMember) -> None:
        message = member.consumer.poll(_POLL_SECONDS)
        member.check()
        error = None if message is None else message.error()
        if error is None or error.code() == KafkaError._PARTITION_EOF:
            return
        problem = broker_error(error, f"join group {self._runtime.names.owners_group}")
        if error.fatal() or not isinstance(problem, RetriableError):  # After the others, librdkafka rejoins by itself.
            raise problem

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

    def _assigned(self, consumer: Consumer, partitions: list[Partition]) -> None:
        """Grants a lease for each partition. The partitions are only tokens here, so nothing is read from them."""
        tokens = [TopicPartition(*partition, OFFSET_END) for partition in partitions]
        consumer.incremental_assign(tokens)
        consumer.pause(tokens)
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
