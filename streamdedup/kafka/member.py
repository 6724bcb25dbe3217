"""A consumer that is a member of its group."""

from collections.abc import Callable
from datetime import timedelta
from functools import partial

from confluent_kafka import Consumer, TopicPartition

from streamdedup.kafka.clients import Clients
from streamdedup.kafka.records import Partition

Change = Callable[[list[Partition]], None]


class Member:
    """Keeps exceptions inside rebalance callbacks: the client passes some on in a form that no `except` matches.

    Call `check` after each poll. Once a callback has failed, or the member is closing, no other runs.
    """

    def __init__(self, clients: Clients, group: str, failover_timeout: timedelta) -> None:
        session = failover_timeout // timedelta(milliseconds=1)
        timing = {"session.timeout.ms": session, "heartbeat.interval.ms": min(session // 8, 500)}
        self.consumer = clients.consumer(group, timing)
        self._failure: Exception | None = None
        self._is_closing = False

    def join(self, topics: list[str], assigned: Change, revoked: Change) -> None:
        """`revoked` also hears of partitions that were lost."""
        self.consumer.subscribe(topics, partial(self._call, assigned), partial(self._call, revoked))

    def check(self) -> None:
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._is_closing = True
        self.consumer.close()

    def _call(self, change: Change, _: Consumer, partitions: list[TopicPartition]) -> None:
        if not (self._failure or self._is_closing):
            try:
                change([(each.topic, each.partition) for each in partitions])
            except Exception as error:
                self._failure = error
