"""A transactional producer. After any failure it is dropped, and entering the next one settles the outcome."""

import time
import warnings
from collections.abc import Callable, Collection
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple, Self

from confluent_kafka import KafkaError, KafkaException, Message, TopicPartition

from streamdedup.errors import SettingsError
from streamdedup.kafka.clients import in_background
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.kafka.topics import BATCH_BYTES, DEFAULT_MESSAGE_BYTES, Target

# Closing tries to abort once more, and may fail where we did. The next producer settles that.
warnings.filterwarnings("ignore", "Producer .* during close", RuntimeWarning)


class GroupCommit(NamedTuple):
    """Offsets to commit for the consumer group that `metadata` describes."""

    offsets: list[TopicPartition]
    metadata: object


class TransactionalProducer:
    """Writes to `targets` in transactions, from one thread. Methods raise `KafkaException` or `BrokerError`.

    Entering it fences every earlier producer with the same id, and ends that one's open transaction. Leaving it
    aborts ours. The broker aborts a transaction that is still open after `timeout`. The user's properties may override
    the `compression`.
    """

    def __init__(
        self,
        cluster: Cluster,
        transactional_id: str,
        targets: Collection[Target],
        timeout: timedelta | None = None,
        compression: str = "none",
    ) -> None:
        self._cluster, self._timeouts = cluster, cluster.timeouts
        self._id, self._targets = transactional_id, targets
        self._transaction_seconds = timeout.total_seconds() if timeout else self._timeouts.transaction
        self.is_open = False
        self._deadline = 0.0
        self._last_offset: int | None = None
        self._running_call: Future[None] | None = None
        self._is_sending_offsets = False
        self._has_disconnected = False  # Since the last commit.

        properties = cluster.clients.properties
        largest = max((target.max_bytes for target in targets), default=DEFAULT_MESSAGE_BYTES)
        if "queue.buffering.max.kbytes" in properties and int(properties["queue.buffering.max.kbytes"]) << 10 < largest:
            raise SettingsError(f"queue.buffering.max.kbytes must hold the largest record, {largest:,} bytes")
        # A topic's limit applies to a whole batch of records, so batches must fit the smallest.
        smallest = min((target.max_bytes for target in targets), default=largest)
        required = {
            "transactional.id": transactional_id,
            "message.max.bytes": max((target.max_uncompressed_bytes for target in targets), default=largest),
            "batch.size": min(smallest, int(properties.get("batch.size", BATCH_BYTES))),
            "error_cb": self._note_error,
        }
        defaults: dict[str, Any] = {"transaction.timeout.ms": int(self._transaction_seconds * 1000)}
        if "compression.codec" not in properties:  # It is another name for the same property.
            defaults["compression.type"] = compression
        self._producer = cluster.clients.producer(defaults, **required)

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self._fence()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        is_stuck = self._running_call is not None and not self._running_call.done()
        wait([in_background(self._discard)], 0 if is_stuck else self._timeouts.abort)

    def begin(self) -> None:
        self._producer.begin_transaction()
        self.is_open = True
        self._deadline = time.monotonic() + self._transaction_seconds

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
        """Adds a record to the transaction. A `partition` of -1 is chosen by the key, and a `timestamp` of 0 is now.

        Blocks while the queue is full: a record that `produce` refuses would be missing from the commit.
        """
        while True:
            try:
                return self._producer.produce(topic, value, key, partition, on_delivery, None, timestamp, headers)
            except BufferError:
                self._cluster.check_stop()
                if time.monotonic() > self._deadline:
                    raise RetriableError(f"the queue for {topic} stayed full until the transaction timed out") from None
                serve_callbacks(self._producer.poll, 0.005)

    def send_last(self, topic: str, value: bytes, key: bytes, partition: int) -> None:
        """Sends the record whose offset is `last_offset` after the commit."""
        self._last_offset = None
        self.send(topic, value, key, partition, on_delivery=self._note_offset)

    @property
    def last_offset(self) -> int:
        if self._last_offset is None or self._last_offset < 0:  # A broker may not say so for a record sent twice.
            raise RetriableError("the broker did not tell where a transaction's last record was written")
        return self._last_offset

    def send_offsets(self, group: GroupCommit) -> None:
        """Starts adding a consumer group's offsets to the transaction. Records can be sent during its round trips."""
        if group.offsets:
            call = partial(self._producer.send_offsets_to_transaction, *group, self._timeouts.send_offsets)
            self._running_call, self._is_sending_offsets = in_background(call), True

    def wait_for_offsets(self) -> None:
        """Blocks until the group's coordinator has any offsets that were sent. `commit` does this by itself."""
        if self._is_sending_offsets:
            self._is_sending_offsets = False
            self._wait_for_call(self._timeouts.send_offsets, "a group's offsets")

    def commit(self) -> None:
        """Blocks until the transaction is committed. Raises if any of its records was refused."""
        self.wait_for_offsets()
        self._call_within(self._transaction_seconds, self._commit_within, "a commit")
        self.is_open = False
        self._has_disconnected = False

    def abort(self) -> None:
        if self.is_open:
            abort = partial(serve_callbacks, self._producer.abort_transaction)
            self._call_within(self._timeouts.abort, abort, "an abort")
            self.is_open = False

    def flush(self) -> None:
        """Blocks until the broker has every record sent so far. `commit` does this by itself."""
        serve_callbacks(self._producer.flush, self._transaction_seconds)

    def _fence(self) -> None:
        for target in self._targets:  # Or the first record for each would wait up to a second for its metadata.
            self._cluster.check_stop()
            self._producer.list_topics(target.name, timeout=self._timeouts.connect)
        for _ in range(max(int(self._timeouts.request), 1)):  # A second at a time, so that a stop is noticed.
            self._cluster.check_stop()
            try:
                self._producer.init_transactions(1)
                return
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise as_broker_error(error, f"use transactional id {self._id}") from None
        raise RetriableError(f"no transaction coordinator answers for {self._id}")

    def _commit_within(self, seconds: float) -> None:
        """Commits a second at a time. Once a record is refused, only the next call says so: this one just times out."""
        for tries_left in reversed(range(max(int(seconds), 1))):
            try:
                serve_callbacks(self._producer.commit_transaction, 1)
                return
            except KafkaException as error:
                if not (tries_left and error.args[0].code() == KafkaError._TIMED_OUT and error.args[0].retriable()):
                    raise

    def _discard(self) -> None:
        if self._running_call:  # Purging records under a running commit could commit the others without them.
            wait([self._running_call])
        if self.is_open:
            with suppress(KafkaException):
                serve_callbacks(self._producer.abort_transaction, self._timeouts.abort)
        self._producer.purge(blocking=False)
        with suppress(KafkaException):
            self._producer.close()

    def _call_within(self, seconds: float, call: Callable[[float], None], subject: str) -> None:
        self._running_call = in_background(partial(call, seconds))
        self._wait_for_call(seconds, subject)

    def _wait_for_call(self, seconds: float, subject: str) -> None:
        """Waits for the running call, and leaves it behind if it outlasts its own timeout of `seconds`.

        Seconds are counted rather than read from the clock, so that time spent frozen is not held against the call.
        """
        assert self._running_call
        waited = 0
        while not wait([self._running_call], 1).done:
            waited += 1
            serve_callbacks(self._producer.poll, 0)  # Serves `_note_error`.
            if waited > seconds or (self._has_disconnected and waited >= self._timeouts.after_disconnect):
                raise RetriableError(f"Kafka has not answered {subject} in {waited} s")
        self._running_call.result()

    def _note_error(self, error: KafkaError) -> None:
        self._has_disconnected = True
        self._cluster.clients.note_error(error)

    def _note_offset(self, error: KafkaError | None, message: Message) -> None:
        self._last_offset = None if error else message.offset()


def serve_callbacks(call: Callable[[float], object], seconds: float) -> None:
    """Makes a call that runs the producer's callbacks, and raises any fatal error as a `KafkaException`.

    The client lets such an error out bare, or as the cause of a `SystemError` if another callback ran after it.
    """
    try:
        call(seconds)
        return
    except (KafkaError, SystemError) as error:  # type: ignore[misc]
        fatal: object = error
        while isinstance(fatal, SystemError):
            fatal = fatal.__cause__
        if not isinstance(fatal, KafkaError | KafkaException):
            raise
    # It is raised outside the handler, since `ExitStack` fails on an error whose context is a `KafkaError`.
    raise KafkaException(fatal.args[0] if isinstance(fatal, KafkaException) else fatal)
