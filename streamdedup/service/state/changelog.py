"""One shard's partition of the changelog. Each transaction is some records and then a checkpoint."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaError, Message, TopicPartition

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, broker_error
from streamdedup.kafka.fetching import StallDetector
from streamdedup.kafka.topics import zstd
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.settings import Names
from streamdedup.service.state.checkpoint import Checkpoint

# A record's key says what its value is.
CHANGES = b"changes"
FORGET = b"forget"
CHECKPOINT = b"checkpoint"
# Changes hold text. They are compressed here, since the producer's codec would apply to the users' outputs too.
_COMPRESSED_CHANGES = b"changes.zst"
_LEAST_COMPRESSED = 512

_POLL_SECONDS = 0.1
_TRIM_STEPS = 64
_BULK_READ = {"max.partition.fetch.bytes": 4 << 20, "queued.max.messages.kbytes": 8 << 10}
_PEEK = {"queued.max.messages.kbytes": 1024, "fetch.wait.max.ms": 10}


class ChangelogEntry(NamedTuple):
    offset: int
    kind: bytes
    value: bytes


class Chunk(NamedTuple):
    """The entries that one poll brought, and the offset that comes next."""

    entries: list[ChangelogEntry]
    position: int


@dataclass(frozen=True)
class Gap:
    """The changelog's start is gone, with documents up to `last_number` that may still be needed."""

    topic: str
    shard: int
    start: int
    last_number: int

    def __str__(self) -> str:
        return (
            f"retention has deleted {self.topic}:{self.shard} before offset {self.start}, with documents that are "
            "still in the window"
        )


class Changelog:
    """Reads, appends to and trims one partition.

    Its methods block on the cluster, and raise `BrokerError`. It has no state, so any thread may call them.
    """

    def __init__(self, cluster: Cluster, names: Names, shard: int) -> None:
        self._cluster, self._names = cluster, names
        self.topic, self.shard = self.partition = names.changelog, shard
        self.transactional_id = names.shard_transaction(shard)

    def start(self) -> int:
        return self._cluster.starts([self.partition])[self.partition]

    def end(self, stable: bool = False) -> int:
        return self._cluster.ends([self.partition], stable)[self.partition]

    def append(self, producer: TransactionalProducer, values: Iterable[bytes]) -> None:
        """Adds encoded changes to the open transaction."""
        for value in values:
            if len(value) >= _LEAST_COMPRESSED:
                producer.send(self.topic, zstd.compress(value, 1), _COMPRESSED_CHANGES, self.shard)
            else:
                producer.send(self.topic, value, CHANGES, self.shard)

    def append_checkpoint(self, producer: TransactionalProducer, checkpoint: Checkpoint) -> None:
        """Adds the record that ends the open transaction. After the commit, it is at `producer.last_offset`."""
        producer.send_last(self.topic, checkpoint.encode(), CHECKPOINT, self.shard)

    def follow(self, position: int, in_bulk: bool = True) -> Generator[Chunk, None, None]:
        """Yields committed records from `position` on, without end. A chunk comes at least ten times a second."""
        consumer = self._cluster.clients.consumer(self._names.owners_group, _BULK_READ if in_bulk else _PEEK)
        with closing(consumer):
            consumer.assign([TopicPartition(*self.partition, position)])
            stalls = StallDetector(self._cluster)
            while True:
                self._cluster.check_stop()
                first = consumer.poll(_POLL_SECONDS)
                if first is None:
                    stalls.drained({self.partition: position})
                    yield Chunk([], position)
                else:
                    chunk = self._as_chunk([first, *consumer.consume(10_000, 0)], position)
                    position = chunk.position
                    yield chunk

    def read(self, start: int, end: int, in_bulk: bool = True) -> Iterator[ChangelogEntry]:
        """Yields the committed records from `start` up to `end`, which must be stable or about to be."""
        # This outlasts any transaction. Polls are counted, so that time spent frozen is not held against the broker.
        most_idle_polls = 1.5 * self._cluster.timeouts.transaction / _POLL_SECONDS
        with closing(self.follow(start, in_bulk)) as chunks:
            idle_polls = 0
            while start < end:
                chunk = next(chunks)
                idle_polls = 0 if chunk.position > start else idle_polls + 1
                if idle_polls > most_idle_polls:
                    raise RetriableError(f"cannot read {self.topic}: nothing arrives from offset {start}")
                yield from (entry for entry in chunk.entries if entry.offset < end)
                start = chunk.position

    def last_checkpoint(self, fenced: bool = False) -> Checkpoint | None:
        """Returns the latest that is committed. If the caller has just `fenced` the shard, no later one can appear."""
        start, end = self.start(), self.end(stable=not fenced)
        step = 8  # It reads back from the end in growing steps, since aborted transactions may lie there.
        while end > start:
            begin = max(start, end - step)
            if found := [entry for entry in self.read(begin, end, in_bulk=False) if entry.kind == CHECKPOINT]:
                return Checkpoint.decode(found[-1].value)
            end, step = begin, step * 4
        return None

    def trim(self, needed_from: int, keep_from: int, is_exact: bool) -> None:
        """Deletes the transactions before offset `keep_from` whose documents are all numbered below `needed_from`.

        The last of their checkpoints stays. It shows `find_gap` that nothing needed came before it. Unless it
        `is_exact`, it saves reads by leaving up to a 64th of the topic for later.
        """
        start = self.start()
        precision = 0 if is_exact else max((keep_from - start) // _TRIM_STEPS, 0)
        # Bisects for the last checkpoint that is not needed, which lies between `low` and `high`.
        cut, low, high = start, start, keep_from
        probe = start + precision  # Most often this first probe shows that there is too little to be worth it.
        while high - low > precision:
            entry = self._first_checkpoint(probe, high)
            if entry and Checkpoint.decode(entry.value).last_number < needed_from:
                cut, low = entry.offset, entry.offset + 1
            else:
                high = probe
            probe = (low + high) // 2
        if cut > start:
            self._cluster.trim(self.partition, cut)

    def find_gap(self) -> Gap | None:
        """Returns what retention has deleted of the records that a restore needs, or None if they are all there."""
        start = self.start()
        if start == 0:
            return None
        entry, last = self._first_checkpoint(start, self.end(stable=True)), self.last_checkpoint()
        if entry is None or last is None:
            return Gap(*self.partition, start, 0)
        first = Checkpoint.decode(entry.value)
        if first.last_number < max(last.needed_from, 1):
            return None
        if last.start_at_upgrade is None or start <= last.start_at_upgrade:
            return None
        return Gap(*self.partition, start, first.last_number)

    def _first_checkpoint(self, start: int, end: int) -> ChangelogEntry | None:
        return next((entry for entry in self.read(start, end, in_bulk=False) if entry.kind == CHECKPOINT), None)

    def _as_chunk(self, messages: list[Message], position: int) -> Chunk:
        entries = []
        for message in messages:
            error, offset, kind = message.error(), message.offset() or 0, message.key() or b""
            if error is not None:
                if error.code() != KafkaError._PARTITION_EOF:
                    raise broker_error(error, f"read {self.topic}")
                position = max(position, offset)  # The only way to learn of a trailing transaction marker.
            elif kind == _COMPRESSED_CHANGES:
                entries.append(ChangelogEntry(offset, CHANGES, zstd.decompress(message.value() or b"")))
                position = offset + 1
            elif kind in (CHANGES, FORGET, CHECKPOINT):
                entries.append(ChangelogEntry(offset, kind, message.value() or b""))
                position = offset + 1
            else:
                raise BrokerError(
                    f"{self.topic}:{self.shard}:{offset} is a kind of record that this release does not "
                    "know; use a newer release or another --app-id"
                )
        return Chunk(entries, position)


def changelogs_of(cluster: Cluster, names: Names) -> list[Changelog]:
    """Returns one for each shard, and none for an app that has never run."""
    topic = cluster.describe([names.changelog]).get(names.changelog)
    return [Changelog(cluster, names, shard) for shard in range(topic.partitions)] if topic else []


def decode_numbers(values: Iterable[bytes]) -> list[int]:
    return [number for value in values for number in msgspec.json.decode(value, type=list[int])]
