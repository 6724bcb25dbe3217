"""Reads ranges of topics beside the feed. It joins no group and commits nothing."""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from confluent_kafka import KafkaError, Message, TopicPartition
from msgspec.structs import replace

from streamdedup.kafka.cluster import Cluster, partitions_of
from streamdedup.kafka.failures import RetriableError, broker_error
from streamdedup.kafka.fetching import FETCH_DEFAULTS
from streamdedup.kafka.records import HEADER_FRAME_BYTES, KafkaRecord, Partition, as_record
from streamdedup.service.settings import Names

OffsetRanges = Mapping[Partition, range]  # The offsets to read in each partition.

_FETCHES = FETCH_DEFAULTS | {"fetch.max.bytes": 1 << 20}
_NEIGHBOURS = 2000  # Reading past so many offsets costs about as much as starting a consumer.
_PREFIX = "dedup-"
# Every output has these. A record that something else wrote to the topic gets them empty.
_ALWAYS = dict.fromkeys(("id", "verdict", "reason", "source"), "")


class Place(NamedTuple):
    topic: str
    partition: int
    offset: int


def locate(source: str) -> Place | None:
    """Parses `topic:partition:offset`. Returns None for any other source, such as a seeded document's `file:line`."""
    match source.split(":"):
        case [topic, partition, offset] if partition.isdecimal() and offset.isdecimal():
            return Place(topic, int(partition), int(offset))
    return None


@dataclass(frozen=True)
class OutputRecord:
    """A record of an output topic. `record` keeps its own headers, and `dedup["id"]` is our `dedup-id`."""

    record: KafkaRecord
    dedup: dict[str, str]

    @property
    def origin(self) -> Place | None:
        """Where in the input it came from."""
        return locate(self.dedup["source"])

    @property
    def input_timestamp(self) -> int | None:
        """Its timestamp in the input. A header keeps one that the output would have refused, or soon deleted."""
        kept = self.dedup.get("timestamp", "")
        return int(kept) if kept.isdecimal() else self.record.timestamp

    def as_input(self) -> KafkaRecord | None:
        """Returns the input record that it forwards. None for a stub, or after --no-payloads or --emit text."""
        record, origin = self.record, self.origin
        if not record.value or origin is None or "emit" in self.dedup:
            return None
        size = len(record.value) + len(record.key or b"")
        size += sum(len(name.encode()) + len(value or b"") + HEADER_FRAME_BYTES for name, value in record.headers)
        source, timestamp = self.dedup["source"], self.input_timestamp
        return KafkaRecord(record.value, source, timestamp, record.key, record.headers, *origin, size=size)


def as_output(message: Message) -> OutputRecord:
    """Separates a message's own headers from ours.

    Ours are the headers from the last `dedup-id` on: the record may have been through another app before.
    """
    record = as_record(message)
    headers = record.headers
    ours = max((at for at, (name, _) in enumerate(headers) if name == "dedup-id"), default=len(headers))
    dedup = {name.removeprefix(_PREFIX): (value or b"").decode(errors="replace") for name, value in headers[ours:]}
    return OutputRecord(replace(record, headers=headers[:ours]), _ALWAYS | dedup)


class Browser:
    """Reads ranges of offsets, or single records.

    For one thread. `on_progress` hears how many offsets a scan has covered, and of how many.
    """

    def __init__(self, cluster: Cluster, on_progress: Callable[[int, int], None] = lambda *_: None) -> None:
        self._cluster, self._on_progress = cluster, on_progress
        self._group = Names(cluster.settings.app_id).owners_group  # A consumer needs one, even if it never joins.
        self._configs: dict[str, dict[str, str]] = {}

    def ranges(self, topics: Collection[str], since: datetime | None = None) -> dict[Partition, range]:
        """Returns each partition's offsets up to its first open transaction. A missing topic has no partitions."""
        cluster = self._cluster
        partitions = partitions_of(cluster.describe(topics).values())
        starts = cluster.offsets_at(partitions, int(since.timestamp() * 1000)) if since else cluster.starts(partitions)
        ends = cluster.ends(partitions, stable=True)
        return {partition: range(starts[partition], ends[partition]) for partition in partitions}

    def scan(self, ranges: OffsetRanges, uncommitted: bool = False) -> Iterator[Message]:
        """Yields committed records, in order within each partition. Waits for a transaction that is open in a range.

        With `uncommitted` it does not wait, and also yields the records of open and aborted transactions.
        """
        unread = {partition: offsets for partition, offsets in ranges.items() if offsets}
        if not unread:
            return
        total, patience = sum(map(len, unread.values())), self._cluster.timeouts.request
        options = {
            "auto.offset.reset": "earliest",  # Retention may delete the start of a range before it is read.
            "fetch.wait.max.ms": 10,
            "isolation.level": "read_uncommitted" if uncommitted else "read_committed",
        }
        with closing(self._cluster.clients.consumer(self._group, _FETCHES, **options)) as consumer:
            for topic in {topic for topic, _ in unread}:  # Or librdkafka may sleep a second before its first fetch.
                consumer.list_topics(topic, timeout=patience)
            consumer.assign([TopicPartition(*partition, offsets.start) for partition, offsets in unread.items()])
            deadline = time.monotonic() + patience
            while unread:
                self._cluster.check_stop()
                messages = consumer.consume(1000, 0.02)
                if not messages and time.monotonic() > deadline:
                    raise RetriableError(f"cannot read {min(unread)[0]}: nothing has arrived for {patience:.0f} s")
                yield from (message for message in messages if _advance(unread, message))
                if messages:
                    deadline = time.monotonic() + patience
                    self._on_progress(total - sum(map(len, unread.values())), total)

    def outputs(self, topics: Collection[str], since: datetime | None = None) -> Iterator[OutputRecord]:
        return map(as_output, self.scan(self.ranges(topics, since)))

    def fetch(self, source: str, topics: Collection[str]) -> KafkaRecord | None:
        """Returns the record at `source`, if that is in one of `topics` and still there."""
        place = locate(source)
        if place is None or place.topic not in topics:
            return None
        return next(iter([as_record(message) for message in self.pick({place})]), None)

    def pick(self, places: Collection[Place]) -> Iterator[Message]:
        """Yields the records at those of the places that still have one. Neighbours are read together."""
        held = self.ranges({place.topic for place in places})
        unread = sorted(place for place in places if place.offset in held.get(place[:2], ()))
        while unread:
            ranges: dict[Partition, range] = {}
            for topic, partition, offset in unread:
                first = ranges.get((topic, partition), range(offset, offset)).start
                if offset < first + _NEIGHBOURS:
                    ranges[topic, partition] = range(first, offset + 1)
            yield from (each for each in self.scan(ranges) if (each.topic(), each.partition(), each.offset()) in places)
            unread = [place for place in unread if place.offset not in ranges[place.topic, place.partition]]

    def input_of(self, output: OutputRecord, inputs: Collection[str]) -> KafkaRecord | None:
        """Returns the input record behind `output`. If that has no value, it is fetched from the input, or is None."""
        if forwarded := output.as_input():
            return forwarded
        record = self.fetch(output.dedup["source"], inputs)
        if record is None or record.quirk == "tombstone":
            return None
        if record.timestamp is None:
            return record
        # In an input that was created anew, another record lies at that offset, and its timestamp gives it away.
        expected = output.input_timestamp or 0
        if self._stamps_on_arrival(output.record.topic):
            return record if record.timestamp <= expected else None
        return record if record.timestamp == expected else None

    def _stamps_on_arrival(self, topic: str) -> bool:
        if topic not in self._configs:
            self._configs |= self._cluster.configs([topic])
        return self._configs[topic].get("message.timestamp.type") == "LogAppendTime"


def _advance(unread: dict[Partition, range], message: Message) -> bool:
    """Takes `message` off the unread ranges, and says whether it is a record within one."""
    partition = message.topic() or "", message.partition() or 0
    offset, error = message.offset() or 0, message.error()
    if error and error.code() != KafkaError._PARTITION_EOF:
        raise broker_error(error, f"read {message.topic() or 'the topics'}")
    offsets = unread.get(partition)
    if offsets is None:
        return False
    next_offset = offset if error else offset + 1  # The end of a partition comes with the offset past its last record.
    if next_offset < offsets.stop:
        unread[partition] = range(max(offsets.start, next_offset), offsets.stop)
    else:
        del unread[partition]
    return error is None and offset in offsets
