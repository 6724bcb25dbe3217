"""The demo's steps: route the samples, print what went where, and perhaps keep a feed running.

It is the real service on librdkafka's embedded broker, which runs in this process and keeps nothing.
"""

import itertools
import json
import math
import random
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime

from confluent_kafka import OFFSET_BEGINNING, Message, Producer, TopicPartition
from rich import box
from rich.console import Console, Group
from rich.table import Column, Table
from rich.text import Text

from streamdedup.api.shards import Shards
from streamdedup.demo.samples import Sample, developing_story, endless_feed, repeated_messages, sample_feed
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

_SECONDS_BETWEEN_BURSTS = 0.2

_COLOURS = {"unique": "green", "duplicate": "yellow", "dead-letter": "red"}


class EmbeddedService:
    """Starts the broker. The service runs, in another thread, inside `running()`."""

    def __init__(self, match: MatchSettings, monitor: Monitor, shards: Shards) -> None:
        self._producer = Producer({"test.mock.num.brokers": 1, "log_level": 3})
        # Asking about the input creates it, before the service can find it missing.
        broker = next(iter(self._producer.list_topics(INPUT_TOPIC, _REQUEST_SECONDS).brokers.values()))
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


def show_samples(console: Console, service: EmbeddedService) -> None:
    """Sends the samples to a running service, and blocks until they have come out."""
    story_feed, other_feed = developing_story(), sample_feed() + repeated_messages()
    feed = [*story_feed, *other_feed]  # The story's messages are dated earlier.
    service.send(feed)
    console.print(f"Sent {len(feed)} made-up messages to the topic `{INPUT_TOPIC}` on an embedded Kafka broker.")
    with console.status("Running the service (a first run compiles its kernels)"):
        routed = service.read_outputs(len(feed))
    _show_verdicts(console, other_feed, routed)

    # A method that finds no updates makes several stories of these, so follow the first report's.
    story = routed[story_feed[0]["id"]].dedup["story"]
    members = [message for message in story_feed if routed[message["id"]].dedup["story"] == story]
    _show_story(console, story_feed, routed, service.read_story(story, len(members)))


def feed_forever(service: EmbeddedService) -> None:
    """Sends about 50 messages a second, in slow waves."""
    chance = random.Random()
    messages = endless_feed(chance)
    for step in itertools.count():
        service.raise_if_failed()
        burst = 10 + 4 * math.sin(step / 50) + chance.uniform(-4, 4)
        service.send(itertools.islice(messages, round(burst)))
        time.sleep(_SECONDS_BETWEEN_BURSTS)


def _show_verdicts(console: Console, feed: Sequence[Sample], routed: Mapping[str, OutputRecord]) -> None:
    columns = Column("id", no_wrap=True), Column("message"), Column("went to", no_wrap=True), Column("why")
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
    for message in feed:
        lines = [Text(f"({message['note']})", "dim")]
        if "title" in message:
            lines.insert(0, Text(message["title"], no_wrap=True, overflow="ellipsis"))
        output = routed[message["id"]]
        table.add_row(message["id"], Group(*lines), _destination(output), output.dedup["reason"])
    console.print(table)
    counts = Counter(routed[message["id"]].record.topic for message in feed)
    console.print(", ".join(f"{counts[topic]} to `{topic}`" for topic in _COLOURS) + ".")


def _show_story(
    console: Console, feed: Sequence[Sample], routed: Mapping[str, OutputRecord], record: StoryRecord
) -> None:
    console.print(f'\nThe other {len(feed)} are one story as it develops: "{record.title}".')
    id, at, went_to, version = (Column(name, no_wrap=True) for name in ("id", "at", "went to", "version"))
    version.justify = "right"
    table = Table(id, at, "outlet", went_to, version, box=box.SIMPLE_HEAD, pad_edge=False)
    for message in feed:
        output = routed[message["id"]]
        outlet = Group(message["site"], Text(f"({message['note']})", "dim"))
        sent = _time_of_day(output.record.timestamp or 0)
        table.add_row(message["id"], sent, outlet, _destination(output), output.dedup["version"])
    console.print(table)
    console.print(
        f"{record.messages} have the header `dedup-story: {record.story}`. The topic `{STORY_TOPIC}` says:\n"
        f"carried by {record.outlets} outlets, in {record.version} versions and {record.copies} copies, "
        f"first at {_time_of_day(record.first.time or 0)} by {record.first.outlet}."
    )


def _destination(output: OutputRecord) -> Text:
    text = Text(output.record.topic, _COLOURS[output.record.topic])
    if "duplicate-of" in output.dedup:
        text.append(f"\nof {output.dedup['duplicate-of']}")
    if "updates" in output.dedup:
        text.append(f"\nupdates {output.dedup['updates']}")
    return text


def _time_of_day(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%H:%M")
