"""Merges partitions in timestamp order, so that a backlog is decided in the order in which it happened."""

from collections.abc import Iterable

from confluent_kafka import KafkaError, Message, TopicPartition

from streamdedup.kafka.clients import in_background
from streamdedup.kafka.failures import broker_error
from streamdedup.kafka.fetching import FETCH_REQUIRED, FetchSize, StallDetector
from streamdedup.kafka.records import Bookmark, KafkaRecord, Partition, Positions, as_record
from streamdedup.service.batch import Progress
from streamdedup.service.input.merge import LATEST_TURN, PartitionQueue, due_records, fitting
from streamdedup.service.runtime import Runtime

_LIVE_MS = 1000  # Once every partition is this close to the present, none waits for another.
_IDLE_SECONDS = 0.1
_BACKLOG_SECONDS = 0.25  # How long a batch waits to fill up, while the brokers have enough to fill it.
_FIRST_STEP, _LONGEST_STEP = 16, 1000


class Intake:
    """For one thread at a time. `peek` shows the next records, and `advance` takes as many of them as were used.

    Its `consumer` names `group` and never joins it. It is replaced when fetches should change size.
    """

    def __init__(self, runtime: Runtime, group: str) -> None:
        self._clients, self._limits, self._clock = runtime.cluster.clients, runtime.limits, runtime.clock
        self._group, self._wait = group, runtime.settings.batch_wait.total_seconds()
        self._stalls, self._fetch_size = StallDetector(runtime.cluster), FetchSize(runtime.cluster)
        self.consumer = self._clients.consumer(group, self._fetch_size.properties(), **FETCH_REQUIRED)
        self._queues: dict[Partition, PartitionQueue] = {}
        self._blocked_since: float | None = None
        self._step = _FIRST_STEP  # How many records to ask the consumer for at once.

    def close(self) -> None:
        self.consumer.close()

    def add(self, positions: Positions) -> None:
        """Starts reading partitions. The next `advance` reports their positions even if nothing is read."""
        self._queues |= {partition: PartitionQueue(offset) for partition, offset in positions.items()}
        self._assign(positions)

    def remove(self, partitions: Iterable[Partition]) -> None:
        """Drops the partitions that a rebalance is taking away."""
        for partition in partitions:
            if queue := self._queues.pop(partition, None):
                if queue.is_paused:
                    self.consumer.resume([TopicPartition(*partition)])
                self.consumer.incremental_unassign([TopicPartition(*partition)])

    def peek(self, most_records: int, most_bytes: int) -> list[KafkaRecord]:
        """Returns the records whose turn has come, earliest first. With none, it blocks for a tenth of a second.

        A record larger than `most_bytes` comes alone.
        """
        due = self._due(most_records)
        if len(due) < most_records and sum([record.size for record in due]) < most_bytes:
            self._fetch(most_records, most_bytes, is_idle=not due)
            due = self._due(most_records)
        self._give_up_on_silent_partitions(is_blocked=not due and any(each.records for each in self._queues.values()))
        return fitting(due, most_bytes)

    def advance(self, records: list[KafkaRecord]) -> Progress:
        """Takes `records`, which are the first of those that `peek` has just returned."""
        last_records = {(record.topic, record.partition): record for record in records}
        for partition, record in last_records.items():
            self._queues[partition].remove_through(record.offset)
        moved = {}
        for partition, queue in self._queues.items():
            if queue.position != queue.reported_position:
                moved[partition] = queue.reported_position = queue.position
        self._bound_memory()
        last_read = {partition: Bookmark(each.offset, each.timestamp) for partition, each in last_records.items()}
        unread = frozenset(each for each, queue in self._queues.items() if queue.records or not queue.at_end)
        return Progress(moved, last_read, unread, has_backlog=bool(unread))

    def _due(self, most_records: int) -> list[KafkaRecord]:
        """Returns the held records that are earlier than any that has yet to be fetched."""
        queues = self._queues.values()
        horizon = min((queue.reached_turn for queue in queues if not queue.at_end), default=LATEST_TURN)
        if horizon > self._clock.now_ms() - _LIVE_MS:
            horizon = LATEST_TURN
        return due_records(queues, horizon, most_records)

    def _fetch(self, most_records: int, most_bytes: int, is_idle: bool) -> None:
        """Fetches in steps that suit the records' size, since the consumer counts only records."""
        if is_idle:
            first = self.consumer.poll(_IDLE_SECONDS)
            if first is None:
                self._note_drained()
                return
            self._hold([first])
        # Fetches are small, so a backlog arrives bit by bit. A commit for each bit would cost more than the wait.
        has_backlog, is_starved = self._count_unfetched() >= most_records, False
        deadline = self._clock.monotonic() + (max(self._wait, _BACKLOG_SECONDS) if has_backlog else self._wait)
        while most_records > 0 and most_bytes > 0:
            asked = min(self._step, most_records)
            messages = self.consumer.consume(asked, max(deadline - self._clock.monotonic(), 0))
            size = self._hold(messages)
            if size:  # Ask for about a quarter of a batch at a time, at this average size.
                suitable = len(messages) * self._limits.batch_bytes // (4 * size)
                self._step = max(min(suitable, _LONGEST_STEP), 1)
            if len(messages) < asked:
                self._note_drained()
                is_starved = has_backlog
                break
            most_records, most_bytes = most_records - len(messages), most_bytes - size
        for partition, queue in self._queues.items():
            # The consumer says so itself only a fetch later. The one offset allows for a transaction's marker.
            if not queue.is_paused and 0 <= self._known_end(partition) <= queue.fetched + 1:
                queue.at_end = True
        if self._fetch_size.adapt(is_starved):
            self._replace_consumer()

    def _count_unfetched(self) -> int:
        """Roughly how many more records the brokers are about to send."""
        flowing = [(each, queue) for each, queue in self._queues.items() if not (queue.at_end or queue.is_paused)]
        return sum(max(self._known_end(each) - queue.fetched, 0) for each, queue in flowing)

    def _assign(self, positions: Positions) -> None:
        for topic in {topic for topic, _ in positions}:  # Or librdkafka may sleep a second before its first fetch.
            self.consumer.list_topics(topic, timeout=self._limits.silent_partition)
        self.consumer.incremental_assign([TopicPartition(*each, offset) for each, offset in positions.items()])

    def _replace_consumer(self) -> None:
        in_background(self.consumer.close)
        self.consumer = self._clients.consumer(self._group, self._fetch_size.properties(), **FETCH_REQUIRED)
        self._assign({partition: queue.fetched for partition, queue in self._queues.items()})
        self.consumer.pause([TopicPartition(*each) for each, queue in self._queues.items() if queue.is_paused])

    def _hold(self, messages: list[Message]) -> int:
        """Puts the messages in their queues, and returns their size."""
        queues, now, size = self._queues, self._clock.now_ms(), 0
        for message in messages:
            if error := message.error():
                self._note_event(message, error)
                continue
            record = as_record(message)
            size += record.size
            queue = queues.get((record.topic, record.partition))
            if queue is not None and record.offset >= queue.fetched:
                queue.append(record, min(record.timestamp or 0, now))
        return size

    def _note_event(self, message: Message, error: KafkaError) -> None:
        topic, offset = message.topic() or "", message.offset() or 0
        if error.code() != KafkaError._PARTITION_EOF:
            raise broker_error(error, f"read {topic}:{message.partition()}:{offset}")
        queue = self._queues.get((topic, message.partition() or 0))
        if queue is not None and offset >= queue.fetched:  # The end lies past any markers and aborted records.
            queue.fetched, queue.at_end = offset, True

    def _note_drained(self) -> None:
        self._stalls.drained({each: queue.fetched for each, queue in self._queues.items() if not queue.is_paused})

    def _known_end(self, partition: Partition) -> int:
        """As of the latest fetch, and negative before the first."""
        _, end = self.consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
        return end

    def _bound_memory(self) -> None:
        """Pauses the partitions that hold more than their share, and resumes them at half of it.

        Pausing throws away what librdkafka has prefetched, so it waits until memory is short.
        """
        is_short = sum(queue.held_bytes for queue in self._queues.values()) > self._limits.held_bytes
        share = self._limits.held_bytes // max(len(self._queues), 1)
        for partition, queue in self._queues.items():
            if not queue.is_paused:
                if is_short and queue.held_bytes > share and queue.is_sure_of_its_turn:
                    self.consumer.pause([TopicPartition(*partition)])
                    queue.is_paused, queue.at_end = True, False
            elif queue.held_bytes <= share // 2 or not queue.is_sure_of_its_turn:
                self.consumer.resume([TopicPartition(*partition)])
                self.consumer.seek(TopicPartition(*partition, queue.fetched))
                queue.is_paused = False

    def _give_up_on_silent_partitions(self, is_blocked: bool) -> None:
        """After a while, stops waiting for a partition that has records and delivers none, for lack of a leader."""
        now = self._clock.monotonic()
        if not is_blocked:
            self._blocked_since = None
        elif self._blocked_since is None:
            self._blocked_since = now
        elif now > self._blocked_since + self._limits.silent_partition:
            for queue in self._queues.values():
                if not queue.is_sure_of_its_turn:
                    queue.at_end = True
