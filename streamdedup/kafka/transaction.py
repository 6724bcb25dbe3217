"""A transactional producer. After any failure it is dropped, and entering its successor settles the outcome."""

import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import Any, Self

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamdedup.errors import SettingsError
from streamdedup.kafka.background import in_background
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, explained
from streamdedup.kafka.topics import Target

_FENCE_ATTEMPTS = 30
_OFFSETS_SECONDS = 10
_ABORT_SECONDS = 2
_SECONDS_AFTER_A_FAILURE = 4  # Once a connection has failed, a new producer is quicker than waiting for this one.
_LOOK_SECONDS = 1
_LARGEST_REQUEST = 1_000_000

# Closing tries to abort once more, and may fail where we did. The next producer settles that.
warnings.filterwarnings("ignore", "Producer .* during close", RuntimeWarning)


class Transactions:
    """Entering fences every earlier producer with the same id and ends its open transaction. Leaving aborts ours."""

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        targets: Collection[Target],
        timeout: timedelta = timedelta(minutes=1),
    ) -> None:
        self._cluster, self._id, self._targets = cluster, transactional_id, targets
        limits = [target.max_bytes for target in targets]
        # A topic's limit applies to a whole batch of records, so batches must fit the smallest.
        batch_bytes = min(*limits, int(cluster.clients.properties.get("batch.size", _LARGEST_REQUEST)))
        self._producer = cluster.clients.producer(
            {"transaction.timeout.ms": timeout // timedelta(milliseconds=1)},
            **{"transactional.id": transactional_id, "message.max.bytes": max(limits), "batch.size": batch_bytes},
        )
        self._commit_seconds = timeout.total_seconds()
        self.is_open, self._deadline = False, 0.0
        if int(cluster.clients.properties.get("queue.buffering.max.kbytes", max(limits))) << 10 < max(limits):
            raise SettingsError(f"queue.buffering.max.kbytes must hold the largest record, {max(limits):,} bytes")
        self._last_offset: int | None = None
        self._call: Future[None] | None = None
        self._failures_at_last_commit = cluster.clients.failures

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self._fence()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        wait([in_background(self._discard)], _ABORT_SECONDS if self._call is None or self._call.done() else 0)

    def _discard(self) -> None:
        if self._call:  # Purging records under a commit that is still running could commit the others without them.
            wait([self._call])
        if self.is_open:
            with suppress(KafkaException):
                self._producer.abort_transaction(_ABORT_SECONDS)
        self._producer.purge(blocking=False)
        with suppress(KafkaException):
            self._producer.close()

    def _fence(self) -> None:
        for target in self._targets:  # Or the first record for each would wait up to a second for its metadata.
            self._cluster.check_stop()
            self._producer.list_topics(target.name, timeout=5)
        for _ in range(_FENCE_ATTEMPTS):
            self._cluster.check_stop()
            try:
                self._producer.init_transactions(1)
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise explained(error, f"use transactional id {self._id}") from None
        raise RetriableError(f"no transaction coordinator answers for {self._id}")

    def begin(self) -> None:
        self._producer.begin_transaction()
        self.is_open, self._deadline = True, time.monotonic() + self._commit_seconds

    def send(
        self,
        topic: str,
        value: bytes | None,
        key: bytes | None,
        partition: int,
        timestamp: int = 0,
        headers: Any = None,
        on_delivery: Callable[[KafkaError | None, Message], None] | None = None,
    ) -> None:
        """Waits while the queue is full: a record that `produce` refuses would be missing from the commit."""
        while True:
            try:
                return self._producer.produce(topic, value, key, partition, on_delivery, None, timestamp, headers)
            except BufferError:
                self._cluster.check_stop()
                if time.monotonic() > self._deadline:
                    raise RetriableError(f"the queue for {topic} stayed full until the transaction timed out") from None
                self._producer.poll(0.005)

    def send_last(self, topic: str, value: bytes, key: bytes, partition: int) -> None:
        """Sends the record whose offset is `last_offset` after the commit."""
        self._last_offset = None
        self.send(topic, value, key, partition, on_delivery=self._note_offset)

    @property
    def last_offset(self) -> int:
        if self._last_offset is None or self._last_offset < 0:  # A broker may not say so for a record sent twice.
            raise RetriableError("the broker did not tell where the checkpoint was written")
        return self._last_offset

    def send_offsets(self, offsets: list[TopicPartition], group_metadata: object) -> None:
        if offsets:
            sending = partial(self._producer.send_offsets_to_transaction, offsets, group_metadata)
            self._within(_OFFSETS_SECONDS, sending, "a group's offsets")

    def commit(self) -> None:
        """Raises if any record of the transaction was refused."""
        self._within(self._commit_seconds, self._producer.commit_transaction, "a commit")
        self.is_open, self._failures_at_last_commit = False, self._cluster.clients.failures

    def abort(self) -> None:
        if self.is_open:
            self._within(_ABORT_SECONDS, self._producer.abort_transaction, "an abort")
            self.is_open = False

    def _within(self, seconds: float, call: Callable[[float], None], subject: str) -> None:
        """Holds `call` to its timeout. Turns are counted, so that time spent frozen is not held against it."""
        self._call, waited = in_background(partial(call, seconds)), 0
        while not wait([self._call], _LOOK_SECONDS).done:
            waited += _LOOK_SECONDS
            has_failed = self._cluster.clients.failures > self._failures_at_last_commit
            if waited > seconds or (has_failed and waited >= _SECONDS_AFTER_A_FAILURE):
                raise RetriableError(f"Kafka has not answered {subject} in {waited} s")
        self._call.result()

    def _note_offset(self, error: KafkaError | None, message: Message) -> None:
        self._last_offset = None if error else message.offset()
