"""Who owns a shard: whoever the owners' group assigns its changelog partition. This gives liveness; fencing, safety."""

import threading
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

from confluent_kafka import OFFSET_END, Consumer, KafkaError, TopicPartition

from streamdedup.kafka.failures import SetbackError, failure
from streamdedup.kafka.runtime import Runtime

_BACK_OFF_SECONDS = 0.5


def membership(failover_timeout: timedelta) -> dict[str, int]:
    """The properties by which a group notices a dead member, and the others hear of it."""
    session = failover_timeout // timedelta(milliseconds=1)
    return {"session.timeout.ms": session, "heartbeat.interval.ms": min(session // 8, 500)}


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
            self._runtime.persist(self._take_part)
            cluster.stop.wait(_BACK_OFF_SECONDS)

    def _take_part(self) -> None:
        runtime = self._runtime
        timing = membership(runtime.settings.failover_timeout)
        consumer = runtime.cluster.clients.consumer(runtime.names.owners_group, timing)
        with closing(consumer):
            try:
                self._must_rejoin.clear()
                consumer.subscribe([runtime.names.changelog], on_assign=self._assigned, on_revoke=self._revoked)
                while not self._must_rejoin.is_set():
                    runtime.cluster.check_stop()
                    message = consumer.poll(0.05)
                    error = None if message is None else message.error()
                    if error and error.code() != KafkaError._PARTITION_EOF:
                        self._raise_if_lasting(error)
            finally:
                self._end(list(self._leases))

    def _raise_if_lasting(self, error: KafkaError) -> None:
        """librdkafka rejoins by itself after the others."""
        problem = failure(error, f"join group {self._runtime.names.owners_group}")
        if error.fatal() or not isinstance(problem, SetbackError):
            raise problem

    def _assigned(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The partitions are only tokens here, so nothing is read from them."""
        consumer.incremental_assign([TopicPartition(each.topic, each.partition, OFFSET_END) for each in partitions])
        consumer.pause(partitions)
        self._leases |= {each.partition: Lease() for each in partitions}
        self._runtime.recovered()

    def _revoked(self, _: Consumer, partitions: list[TopicPartition]) -> None:
        self._end([each.partition for each in partitions])

    def _end(self, shards: list[int]) -> None:
        for shard in shards:
            if lease := self._leases.pop(shard, None):
                lease.is_over = True
