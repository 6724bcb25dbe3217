"""Membership of a consumer group."""

from collections.abc import Callable, Mapping
from datetime import timedelta
from functools import partial
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from streamdedup.kafka.clients import Clients
from streamdedup.kafka.records import Partition

RebalanceListener = Callable[[list[Partition]], None]


class GroupMember:
    """A consumer whose rebalance listeners may raise. For one thread, in whose `poll` the listeners run.

    The client passes some exceptions on in a form that no `except` matches, so they are kept here, and `check`
    raises them: call it after each poll. Once a listener has failed, or the member is closing, no other runs.
    """

    def __init__(
        self,
        clients: Clients,
        group: str,
        failover_timeout: timedelta,
        defaults: Mapping[str, Any] | None = None,
        **required: Any,
    ) -> None:
        session_ms = failover_timeout // timedelta(milliseconds=1)
        timing = {"session.timeout.ms": session_ms, "heartbeat.interval.ms": min(session_ms // 8, 500)}
        self.consumer = clients.consumer(group, {**timing, **(defaults or {})}, **required)
        self._failure: Exception | None = None
        self._is_closing = False

    def join(self, topics: list[str], assigned: RebalanceListener, revoked: RebalanceListener) -> None:
        """Subscribes to the topics. `revoked` also hears of partitions that were lost."""
        self.consumer.subscribe(topics, partial(self._notify, assigned), partial(self._notify, revoked))

    def check(self) -> None:
        """Raises what a listener raised, if one did."""
        if self._failure:
            raise self._failure

    def close(self) -> None:
        self._is_closing = True
        self.consumer.close()

    def _notify(self, listener: RebalanceListener, _: Consumer, partitions: list[TopicPartition]) -> None:
        if self._failure or self._is_closing:
            return
        try:
            listener([(each.topic, each.partition) for each in partitions])
        except Exception as error:
            self._failure = error
