"""The real service on librdkafka's embedded broker, which runs in this process and keeps nothing."""

import json
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Message, Producer, TopicPartition

from streamdedup.api.shards import Shards
from streamdedup.demo.samples import Sample
from streamdedup.errors import BrokerError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.embedded import EmbeddedCluster
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.browse import OutputRecord, as_output
from streamdedup.service.config import AppConfig
from streamdedup.service.service import Service
from streamdedup.service.settings import AppSettings, TopicSettings
from streamdedup.stories.record import StoryRecord, decode_record

APP_ID = "demo"
INPUT_TOPIC, STORY_TOPIC = "news", "stories"
FEED = FeedSettings()
_TOPICS = TopicSettings(inputs=(INPUT_TOPIC,), story_topic=STORY_TOPIC)
_PATIENCE_SECONDS = 300  # The first run compiles the kernels.
_REQUEST_SECONDS = 30


class EmbeddedService:
    """Starts the broker. The service runs, in another thread, inside `running()`."""

    def __init__(self, match: MatchSettings, monitor: Monitor, shards: Shards) -> None:
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        broker = next(iter(self._producer.list_topics(timeout=_REQUEST_SECONDS).brokers.values()))
        self._app = AppSettings((f"{broker.host}:{broker.port}",), APP_ID)
        self._service = Service(AppConfig(self._app, _TOPICS, feed=FEED, match=match), monitor, shards)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Leaving stops the service, and raises its error if it had one."""
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            self._run = thread.submit(self._service.run, stop, EmbeddedCluster)
            try:
                yield
            finally:
                stop.set()
        self._run.result()

    def send(self, messages: Iterable[Sample]) -> None:
        """Sends to one partition, so that the messages are read in this order."""
        for message in messages:
            timestamp = int(1000 * (time.time() - 60 * message.get("minutes_ago", 0)))
            fields = {name: value for name, value in message.items() if name not in ("note", "minutes_ago")}
            value = json.dumps(fields, ensure_ascii=False)
            self._producer.produce(INPUT_TOPIC, value, partition=0, timestamp=timestamp)
        self._producer.flush(_REQUEST_SECONDS)

    def raise_if_failed(self) -> None:
        if self._run.done():
            self._run.result()

    def read_outputs(self, count: int) -> dict[str, OutputRecord]:
        """Blocks until `count` messages have come out, and returns them by id."""
        routed: dict[str, OutputRecord] = {}
        for output in map(as_output, self._read(_TOPICS.outputs)):
            routed[output.dedup["id"]] = output
            if len(routed) == count:
                break
        return routed

    def read_story(self, story: str, messages: int) -> StoryRecord:
        """Blocks until the story topic has a record of `story` that counts that many messages."""
        records = (decode_record(value) for message in self._read([STORY_TOPIC]) if (value := message.value()))
        return next(record for record in records if (record.story, record.messages) == (story, messages))

    def _read(self, topics: Sequence[str]) -> Iterator[Message]:
        """Yields the topics' messages from their start. Raises if the service fails, or they are too long coming."""
        partitions = [
            TopicPartition(topic, partition, OFFSET_BEGINNING)
            for topic in topics
            for partition in self._producer.list_topics(topic, timeout=_REQUEST_SECONDS).topics[topic].partitions
        ]
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with closing(Clients(self._app).consumer("demo-reader")) as consumer:
            consumer.assign(partitions)
            while time.monotonic() < deadline:
                self.raise_if_failed()
                message = consumer.poll(0.1)
                if message is not None and not message.error():
                    yield message
        raise BrokerError(f"not every message came out of the embedded broker within {_PATIENCE_SECONDS} s")
