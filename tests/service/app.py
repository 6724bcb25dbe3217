"""An app under test: its topics, its processes (in this one or as children), and the invariants of its output."""

import json
import random
import shutil
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import fields
from datetime import timedelta
from functools import partial
from pathlib import Path

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Message, TopicPartition
from confluent_kafka.admin import NewPartitions

from streamdedup.api.shards import Shards
from streamdedup.errors import StreamdedupError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka import cluster as kafka
from streamdedup.kafka.settings import Timeouts
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import MonitorSettings
from streamdedup.service.config import AppConfig, ServiceLimits, WallClock
from streamdedup.service.service import Service
from streamdedup.service.settings import AppSettings, ServiceSettings, TopicSettings
from streamdedup.stories.settings import StorySettings
from tests.support.cluster import Cluster, headers_of, source_of, unique_name
from tests.support.process import metric
from tests.support.waiting import wait_for

HOUR = 3_600_000
_GROUPS = AppSettings, TopicSettings, ServiceSettings, FeedSettings, MatchSettings, IndexSettings, StorySettings


def story(number: int, name: str | None = None, **more) -> dict:
    """Stories with different numbers share no words."""
    chance = random.Random(number)
    words = ("".join(chance.choices("bcdfghklmnprstvaeiou", k=7)) for _ in range(40))
    return {"id": name or f"story-{number}", "text": " ".join(words), **more}


def stories(numbers: Iterable[int]) -> list[dict]:
    return [story(number) for number in numbers]


def copies(numbers: Iterable[int]) -> list[dict]:
    return [story(number, f"copy-{number}") for number in numbers]


class SkippingClock(WallClock):
    """The real time, plus the seconds that a test has `skipped`."""

    skipped = 0

    def now_ms(self):
        return super().now_ms() + 1000 * self.skipped

    def monotonic(self):
        return super().monotonic() + self.skipped


class Running:
    """The service in a thread of this process, which starts faster than a child."""

    def __init__(self, clock=time.time, connect=kafka.Cluster, **settings) -> None:
        def build(group):
            return group(**{field.name: settings.pop(field.name) for field in fields(group) if field.name in settings})

        self.monitor = Monitor(MonitorSettings(metrics_port=0), settings["app_id"], "all", "exact", clock=clock)
        self.shards = Shards()
        self.wall_clock = SkippingClock()
        config = AppConfig(*map(build, _GROUPS))
        service = Service(config, self.monitor, self.shards, build(ServiceLimits), self.wall_clock)
        self._connect = partial(connect, timeouts=build(Timeouts))
        assert not settings
        self.monitor.__enter__()
        self.error: BaseException | None = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(service,), daemon=True)
        self._thread.start()

    def _run(self, service: Service) -> None:
        try:
            service.run(self._stop, self._connect)
        except BaseException as error:
            self.error = error

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.monitor.port, f"streamdedup_{name}", **labels)

    def wait_until(self, condition, what: str) -> "Running":
        def check():
            assert self._thread.is_alive(), f"stopped before {what}: {self.error!r}"
            return condition()

        wait_for(check, what)
        return self

    def wait_state(self, state: str, shards: int = 1) -> "Running":
        return self.wait_until(lambda: self.metric("state", state=state) == shards, f"{shards} × {state}")

    def wait_problem(self, text: str) -> "Running":
        return self.wait_until(lambda: text in (self.monitor.why_unready() or ""), repr(text))

    def failure(self) -> str:
        """The one line with which it stops by itself."""
        self._thread.join(120)
        error, self.error = self.error, None
        assert isinstance(error, StreamdedupError), repr(error)
        assert "\n" not in str(error)
        return str(error)

    def stop(self) -> None:
        self._stop.set()
        self._thread.join(120)
        if self.error:
            raise self.error

    def close(self) -> None:
        self._stop.set()
        self._thread.join(120)
        threading.Thread(target=self.monitor.__exit__).start()


class App:
    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster, self.directory, self.id = cluster, directory, unique_name("app")
        self.input = f"{self.id}-input"
        self.outputs = self.unique, self.duplicate, self.dead = [f"{self.id}-{name}" for name in ("u", "d", "x")]
        self.changelog, self.handoff = f"{self.id}-changelog", f"{self.id}-fingerprints"
        self.story_topic = f"{self.id}-stories"
        self.inputs = [self.input]
        self._running: list[Running] = []

    def create_input(self, partitions: int = 1, **config: str) -> "App":
        self.cluster.create_topic(self.input, partitions, {"retention.ms": "-1", **config})
        return self

    def add_partition(self) -> None:
        count = len(self.cluster.partitions(self.input)) + 1
        self.cluster.admin.create_partitions([NewPartitions(self.input, count)])[self.input].result(60)
        wait_for(lambda: len(self.cluster.partitions(self.input)) == count, "the new partition")

    def send(self, values: Iterable, **fields) -> None:
        self.cluster.produce(self.input, values, **fields)

    def start(self, state: str | None = "state", **settings) -> Running:
        """`settings` are fields of any of the settings classes, of `ServiceLimits` or of `Timeouts`."""
        defaults = {
            "bootstrap_servers": (self.cluster.address,),
            "app_id": self.id,
            "inputs": tuple(self.inputs),
            "unique_topic": self.unique,
            "duplicate_topic": self.duplicate,
            "dead_letter_topic": self.dead,
            "state": self.directory / state if state else None,
            "method": "exact",
            "failover_timeout": timedelta(seconds=6),
        }
        self._running.append(Running(**defaults | settings))
        return self._running[-1]

    def connection(self) -> list[str]:
        return ["--bootstrap-servers", self.cluster.address, "--app-id", self.id]

    def command(self, state: str = "state", method: str = "exact") -> list[str]:
        """The arguments of `streamdedup run`, for a child process."""
        topics = "--unique-topic", self.unique, "--duplicate-topic", self.duplicate, "--dead-letter-topic", self.dead
        service = "--state", str(self.directory / state), "--method", method, "--failover-timeout", "2s"
        return ["run", *self.connection(), "--input", self.input, *topics, *service]

    def wipe(self, state: str = "state") -> None:
        shutil.rmtree(self.directory / state)

    def read(self, count: int) -> list[Message]:
        """The outputs, once they hold `count` messages, and no more than that."""

        def look() -> list[Message]:
            for running in self._running:
                assert running.error is None, repr(running.error)
            messages[:] = self.cluster.stream(*set(self.outputs))
            return len(messages) >= count

        messages: list[Message] = []
        wait_for(look, lambda: f"{count} messages; there are {len(messages)}")
        assert len(messages) == count
        return messages

    def verdicts(self, count: int) -> dict[str, str]:
        """By id: the id of a duplicate's original, or else the verdict."""
        headers = map(headers_of, self.read(count))
        return {each["dedup-id"]: each.get("dedup-duplicate-of", each["dedup-verdict"]) for each in headers}

    def check_invariants(self) -> Counter:
        """Each input record is in one output once, unchanged and in order, and each duplicate has its original."""
        inputs = {source_of(message): message for message in self.cluster.stream(*self.inputs)}
        outputs = [(message, headers_of(message)) for message in self.read(len(inputs))]
        assert sorted(headers["dedup-source"] for _, headers in outputs) == sorted(inputs)
        delivered = {headers["dedup-source"] for _, headers in outputs if headers["dedup-verdict"] == "unique"}
        offsets = defaultdict(list)
        for message, headers in outputs:
            sent = inputs[headers["dedup-source"]]
            assert (message.key(), message.value()) == (sent.key(), sent.value())
            assert int(headers.get("dedup-timestamp", message.timestamp()[1])) == sent.timestamp()[1]
            tenant = (sent.value() or b"").partition(b'"tenant"')[2]
            offsets[message.topic(), sent.topic(), sent.partition(), sent.key(), tenant].append(sent.offset())
            if headers["dedup-verdict"] == "duplicate":
                assert headers["dedup-original-source"] in delivered
        assert all(each == sorted(each) for each in offsets.values())
        return Counter(headers["dedup-verdict"] for _, headers in outputs)

    def checkpoints(self, shard: int = 0) -> list[dict]:
        messages = self.cluster.stream(self.changelog)
        return [
            json.loads(each.value()) for each in messages if (each.key(), each.partition()) == (b"checkpoint", shard)
        ]

    def delete_records(self, topic: str, before: int) -> None:
        """As retention would, in partition 0."""
        (request,) = self.cluster.admin.delete_records([TopicPartition(topic, 0, before)]).values()
        request.result(60)

    def log_range(self, topic: str, partition: int = 0) -> tuple[int, int]:
        consumer = Consumer({**self.cluster.config, "group.id": "test-reader"})
        try:
            return consumer.get_watermark_offsets(TopicPartition(topic, partition), timeout=60)
        finally:
            consumer.close()

    def group_offsets(self) -> dict[int, int]:
        request = ConsumerGroupTopicPartitions(self.id)
        found = self.cluster.admin.list_consumer_group_offsets([request])[self.id].result(60)
        return {each.partition: each.offset for each in found.topic_partitions}

    def reset_group(self, offset: int) -> None:
        request = ConsumerGroupTopicPartitions(self.id, [TopicPartition(self.input, 0, offset)])
        found = self.cluster.admin.alter_consumer_group_offsets([request])[self.id].result(60)
        assert not found.topic_partitions[0].error

    def expire_group(self) -> None:
        self.cluster.admin.delete_consumer_groups([self.id])[self.id].result(60)

    def delete_topic(self, topic: str) -> None:
        self.cluster.admin.delete_topics([topic])[topic].result(60)
        wait_for(lambda: not self.cluster.partitions(topic), f"{topic} to go")

    def close(self) -> None:
        """Deletes its topics too, which keeps the shared broker quick."""
        for running in self._running:
            running.close()
        self.cluster.delete_topics(self.id)
