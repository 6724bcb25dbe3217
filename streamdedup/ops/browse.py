"""Reads topics for the operator's commands. It joins no group and commits nothing, so the service never notices."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka import KafkaError, Message, TopicPartition

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import REQUEST_SECONDS, Cluster
from streamdedup.kafka.failures import failure
from streamdedup.kafka.records import Partition
from streamdedup.model import RawRecord
from streamdedup.service.input.intake import as_record
from streamdedup.service.input.positions import partitions_of
from streamdedup.service.names import Names

Spans = Mapping[Partition, range]

_PREFIX = "dedup-"
# Every output has these. A record that something else wrote to the topic gets them empty.
_ALWAYS = dict.fromkeys(("id", "verdict", "reason", "source"), "")


@dataclass(frozen=True)
class Output:
    """A record of an output topic: `record` has its own headers, and `facts` has ours, without their prefix."""

    record: RawRecord
    facts: dict[str, str]

    @property
    def has_payload(self) -> bool:
        """A stub has none, and nor has anything written with --no-payloads."""
        return bool(self.record.value)


def raw_record(message: Message) -> RawRecord:
    """As the service reads it."""
    return as_record(message, *_place(message), message.timestamp()[1])


def as_output(message: Message) -> Output:
    """Ours are the headers from the last `dedup-id` on: the record may have been through another app before."""
    raw = raw_record(message)
    ours = max((at for at, (name, _) in enumerate(raw.headers) if name == "dedup-id"), default=len(raw.headers))
    facts = {name.removeprefix(_PREFIX): (value or b"").decode(errors="replace") for name, value in raw.headers[ours:]}
    return Output(RawRecord(raw.value, raw.source, raw.timestamp, raw.key, raw.headers[:ours]), _ALWAYS | facts)


def locate(source: str) -> tuple[Partition, int] | None:
    """The place that `topic:partition:offset` names. A seeded document's source names none."""
    match source.split(":"):
        case [topic, partition, offset] if partition.isdecimal() and offset.isdecimal():
            return (topic, int(partition)), int(offset)
    return None


class Browser:
    """`on_progress` hears how many offsets of how many a scan has covered."""

    def __init__(self, cluster: Cluster, on_progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        self._cluster, self._on_progress = cluster, on_progress

    def spans(self, topics: Collection[str], since: datetime | None = None) -> dict[Partition, range]:
        """The committed offsets of each partition, now. A topic that does not exist has none."""
        cluster = self._cluster
        partitions = partitions_of(cluster.describe(topics).values())
        starts = cluster.offsets_at(partitions, int(since.timestamp() * 1000)) if since else cluster.starts(partitions)
        ends = cluster.ends(partitions, stable=True)
        return {partition: range(starts[partition], ends[partition]) for partition in partitions}

    def scan(self, spans: Spans) -> Iterator[Message]:
        """Committed records, in order within each partition."""
        unread = {partition: span for partition, span in spans.items() if span}
        if not unread:
            return
        total = sum(map(len, unread.values()))
        # Retention may delete the start of a span before it is read.
        options = {"auto.offset.reset": "earliest", "fetch.wait.max.ms": 10}
        with closing(
            self._cluster.clients.consumer(Names(self._cluster.settings.app_id).owners_group, None, **options)
        ) as consumer:
            consumer.assign([TopicPartition(*partition, span.start) for partition, span in unread.items()])
            deadline = time.monotonic() + REQUEST_SECONDS
            while unread:
                messages = consumer.consume(1000, 0.05)
                if not messages and time.monotonic() > deadline:
                    raise BrokerError(f"cannot read {min(unread)[0]}: nothing has arrived for {REQUEST_SECONDS} s")
                yield from (message for message in messages if _advance(unread, message))
                if messages:
                    deadline = time.monotonic() + REQUEST_SECONDS
                    self._on_progress(total - sum(map(len, unread.values())), total)

    def fetch(self, source: str, topics: Collection[str]) -> Message | None:
        """The record at `source`, if that is in one of `topics` and still there."""
        place = locate(source)
        if place is None or place[0][0] not in topics:
            return None
        partition, offset = place
        if offset not in self.spans([partition[0]]).get(partition, ()):
            return None
        return next(iter(list(self.scan({partition: range(offset, offset + 1)}))), None)


def _advance(unread: dict[Partition, range], message: Message) -> bool:
    """Takes `message` off the unread spans, and says whether it is a record of one."""
    topic, number, offset = _place(message)
    error, partition = message.error(), (topic, number)
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise failure(error, f"read {topic or 'the topics'}")
    span = unread.get(partition)
    if span is None:
        return False
    if rest := range(max(span.start, offset if error else offset + 1), span.stop):
        unread[partition] = rest
    else:
        del unread[partition]
    return error is None and offset in span


def _place(message: Message) -> tuple[str, int, int]:
    return message.topic() or "", message.partition() or 0, message.offset() or 0
