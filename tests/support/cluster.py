"""What a test does to a broker: create topics, produce, and read what was committed."""

import json
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from tests.support.waiting import wait_for


def unique_name(prefix: str = "test") -> str:
    """A topic name or app id that no other test on a shared broker has."""
    return f"{prefix}-{uuid.uuid4().hex[:10]}"


def headers_of(message: Message) -> dict[str, str]:
    return {name: (value or b"").decode(errors="replace") for name, value in message.headers() or ()}


def source_of(message: Message) -> str:
    return f"{message.topic()}:{message.partition()}:{message.offset()}"


class Cluster:
    def __init__(self, address: str) -> None:
        self.address = address
        self.config = {"bootstrap.servers": address, "log_level": 0, "reconnect.backoff.max.ms": 500}
        self.admin = AdminClient(self.config)

    def create_topic(
        self, name: str | None = None, partitions: int = 1, config: Mapping[str, str] | None = None, replicas: int = -1
    ) -> str:
        """Returns the topic's name, a fresh one if none is given, once it has leaders."""
        name = name or unique_name("input")
        self.admin.create_topics([NewTopic(name, partitions, replicas, config=dict(config or {}))])[name].result(60)
        wait_for(lambda: len(self.partitions(name)) == partitions, f"topic {name}")
        return name

    def delete_topics(self, prefix: str) -> None:
        if topics := [name for name in self.admin.list_topics(timeout=60).topics if name.startswith(prefix)]:
            for request in self.admin.delete_topics(topics).values():
                error = request.exception(60)
                if error and error.args[0].code() != KafkaError.UNKNOWN_TOPIC_OR_PART:  # Listings lag behind deletions.
                    raise error

    def partitions(self, topic: str) -> list[int]:
        """Those that have a leader; none if the topic does not exist."""
        found = self.admin.list_topics(timeout=60).topics.get(topic)
        return sorted(number for number, each in found.partitions.items() if each.leader >= 0) if found else []

    def replicas(self, topic: str) -> int:
        return len(self.admin.list_topics(timeout=60).topics[topic].partitions[0].replicas)

    def settings(self, topic: str) -> dict[str, str]:
        (request,) = self.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in request.result(60).items()}

    def produce(self, topic: str, values: Iterable[Any], compression: str = "none", **fields: Any) -> None:
        """Sends each value, a dict as JSON, and waits for delivery. `fields` are those of `Producer.produce`."""
        options = {"enable.idempotence": True, "message.max.bytes": 50 << 20, "compression.type": compression}
        producer = Producer({**self.config, **options})
        errors = []
        for value in values:
            encoded = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else value
            producer.produce(topic, encoded, on_delivery=lambda error, _: error and errors.append(error), **fields)
            if len(producer) > 50_000:
                producer.flush(120)
        assert producer.flush(120) == 0 and not errors, errors[:3]

    def stream(self, *topics: str, isolation: str = "read_committed") -> Iterator[Message]:
        """Every message committed so far, in order within each partition. A missing topic has none."""
        unread = {(topic, number) for topic in topics for number in self.partitions(topic)}
        with closing(self._consumer(isolation)) as consumer:
            consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for topic, number in unread])
            deadline = time.monotonic() + 600
            while unread:
                assert time.monotonic() < deadline, f"never reached the end of {unread}"
                for message in consumer.consume(2000, 0.02):
                    if not message.error():
                        yield message
                    elif message.error().code() == KafkaError._PARTITION_EOF:
                        unread.discard((message.topic(), message.partition()))
                    elif message.error().fatal():
                        raise KafkaException(message.error())

    @contextmanager
    def tail(self, *topics: str) -> Iterator[Callable[[], list[Message]]]:
        """A function that gives the next few messages of those committed from now on."""
        with closing(self._consumer()) as consumer:
            ends = [TopicPartition(topic, number) for topic in topics for number in self.partitions(topic)]
            for end in ends:
                end.offset = consumer.get_watermark_offsets(end, timeout=60)[1]
            consumer.assign(ends)
            yield lambda: [message for message in consumer.consume(2000, 0.1) if not message.error()]

    def read(self, *topics: str, at_least: int = 0, timeout: float = 120) -> list[Message]:
        """All that is committed in `topics`, once that is `at_least` messages."""
        messages: list[Message] = []

        def has_enough() -> bool:
            messages[:] = self.stream(*topics)
            if len(messages) < at_least:
                time.sleep(0.2)  # Each look opens a client.
            return len(messages) >= at_least

        wait_for(has_enough, lambda: f"{at_least} messages in {topics}; there are {len(messages)}", timeout)
        return messages

    def _consumer(self, isolation: str = "read_committed") -> Consumer:
        return Consumer(
            {
                **self.config,
                "group.id": "test-reader",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "isolation.level": isolation,
                "auto.offset.reset": "earliest",
                "fetch.wait.max.ms": 10,
                "fetch.queue.backoff.ms": 10,
            }
        )
