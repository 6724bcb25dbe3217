"""The real service on librdkafka's embedded broker, which runs in this process and keeps nothing."""

import json
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

from confluent_kafka import OFFSET_BEGINNING, Producer, TopicPartition

from streamdedup.demo.samples import Message
from streamdedup.errors import BrokerError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.embedded import EmbeddedCluster
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.monitor import Monitor
from streamdedup.ops.browse import as_output
from streamdedup.service.names import AppSettings
from streamdedup.service.service import Service
from streamdedup.service.settings import ServiceSettings, TopicSettings

APP_ID = "demo"
TOPICS = TopicSettings(inputs=("news",))
_PATIENCE_SECONDS = 300  # The first run compiles the kernels.


class EmbeddedService:
    def __init__(self, match: MatchSettings, monitor: Monitor) -> None:
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        broker = next(iter(self._producer.list_topics(timeout=30).brokers.values()))
        self._cluster = AppSettings((f"{broker.host}:{broker.port}",), APP_ID)
        self._partitions = [
            TopicPartition(topic, partition, OFFSET_BEGINNING)
            for topic in TOPICS.outputs
            for partition in self._producer.list_topics(topic, timeout=30).topics[topic].partitions
        ]
        self._service = Service(
            self._cluster, TOPICS, ServiceSettings(), FeedSettings(), match, IndexSettings(), monitor
        )

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            self._run = thread.submit(self._service.run, stop, EmbeddedCluster)
            try:
                yield
            finally:
                stop.set()
        self._run.result()

    def send(self, messages: Iterable[Message]) -> None:
        """To one partition, so that they are read in this order."""
        for message in messages:
            self._producer.produce(TOPICS.inputs[0], json.dumps(message, ensure_ascii=False), partition=0)
        self._producer.flush(30)

    def raise_if_failed(self) -> None:
        if self._run.done():
            self._run.result()

    def read_outputs(self, count: int) -> dict[str, tuple[str, dict[str, str]]]:
        """The topic and headers of the first `count` output messages, by id."""
        found: dict[str, tuple[str, dict[str, str]]] = {}
        deadline = time.monotonic() + _PATIENCE_SECONDS
        with closing(Clients(self._cluster).consumer("demo-reader")) as consumer:
            consumer.assign(self._partitions)
            while len(found) < count:
                self.raise_if_failed()
                if time.monotonic() > deadline:
                    raise BrokerError(f"only {len(found)} of {count} messages came out of the embedded broker")
                for message in consumer.consume(count, 0.1):
                    if not message.error():
                        headers = as_output(message).facts
                        found[headers["id"]] = (message.topic() or "", headers)
        return found
