"""Who owns a shard: whoever the owners' group assigns its changelog partition. This gives liveness; fencing, safety."""

import threading
from collections.abc import Callable
from contextlib import closing
from functools import partial

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from streamdedup.kafka.failures import RetriableError, failure
from streamdedup.kafka.member import Member
from streamdedup.kafka.records import Partition
from streamdedup.service.runtime import Runtime

_BACK_OFF_SECONDS = 0.5


class Lease:
    """The right to fence a shard once. It lasts until the group takes the shard back, or its holder resigns."""

    def __init__(self) -> None:
        self.is_over = False


class Election:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._leases: dict[int, Lease] = {}
        self._must_rejoin = threading.Event()

    def lease(self, shard: int) -> Lease | None:
        lease = self._leases.get(shard)
        return lease if lease and not lease.is_over else None

    def resign(self, lease: Lease) -> None:
        """Leaves the group and joins anew, so that a fenced owner never fences back on an old assignment."""
        if not lease.is_over:
            lease.is_over = True
            self._must_rejoin.set()

    def run(self, is_warm: Callable[[], bool]) -> None:
        """Until the process stops. It joins only when `is_warm`, so that a shard goes to a replica that is ready."""
        cluster = self._runtime.cluster
        while True:
            while not is_warm():
                cluster.stop.wait(0.02)
                cluster.check_stop()
                self._runtime.monitor.beat()
            self._runtime.persist(self._take_part)
            cluster.stop.wait(_BACK_OFF_SECONDS)

    def _take_part(self) -> None:
        runtime = self._runtime
        member = Member(runtime.cluster.clients, runtime.names.owners_group, runtime.settings.failover_timeout)
        with closing(member):
            try:
                self._must_rejoin.clear()
                member.join([runtime.names.changelog], partial(self._assigned, member.consumer), self._revoked)
                while not self._must_rejoin.is_set():
                    runtime.cluster.check_stop()
                    runtime.monitor.beat()
                    message = member.consumer.poll(0.05)
                    member.check()
                    error = None if message is None else message.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        self._raise_if_lasting(error)
            finally:
                self._end(list(self._leases))

    def _raise_if_lasting(self, error: KafkaError) -> None:
        """librdkafka rejoins by itself after the others."""
        problem = failure(error, f"join group {self._runtime.names.owners_group}")
        if error.fatal() or not isinstance(problem, RetriableError):
            raise problem

    def _assigned(self, consumer: Consumer, partitions: list[Partition]) -> None:
        """The partitions are only tokens here, so nothing is read from them."""
        tokens = [TopicPartition(*partition, OFFSET_END) for partition in partitions]
        consumer.incremental_assign(tokens)
        consumer.pause(tokens)
        self._leases |= {shard: Lease() for _, shard in partitions}
        self._runtime.recovered()

    def _revoked(self, partitions: list[Partition]) -> None:
        self._end([shard for _, shard in partitions])

    def _end(self, shards: list[int]) -> None:
        for shard in shards:
            if lease := self._leases.pop(shard, None):
                lease.is_over = True
