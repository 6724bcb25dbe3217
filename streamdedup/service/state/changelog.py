"""One shard's partition of the changelog. Each transaction is some records and then a checkpoint."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaError, TopicPartition

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, failure
from streamdedup.kafka.transaction import Transactions
from streamdedup.kafka.watchdog import Watchdog
from streamdedup.service.names import Names
from streamdedup.service.state.checkpoint import Checkpoint

# A record's key says what its value is.
CHANGES = b"changes"
FORGET = b"forget"
CHECKPOINT = b"checkpoint"

_TRIM_STEPS = 64
_MOST_IDLE_PAGES = 900  # 90 s, which outlasts any open transaction of ours.
_BULK_READ = {"max.partition.fetch.bytes": 8 << 20, "queued.max.messages.kbytes": 16 << 10}
_PEEK = {"queued.max.messages.kbytes": 1024, "fetch.wait.max.ms": 10}


class Entry(NamedTuple):
    offset: int
    kind: bytes | None
    value: bytes


class Page(NamedTuple):
    """`position` is the next offset. `at_end` says that nothing committed lies beyond it."""

    entries: list[Entry]
    position: int
    at_end: bool


class Changelog:
    def __init__(self, cluster: Cluster, names: Names, shard: int) -> None:
        self._cluster, self._names = cluster, names
        self.shard = shard
        self._partition = names.changelog, shard

    def start(self) -> int:
        return self._cluster.starts([self._partition])[self._partition]

    def end(self, stable: bool = False) -> int:
        return self._cluster.ends([self._partition], stable)[self._partition]

    def append(self, transactions: Transactions, kind: bytes, values: Iterable[bytes], checkpoint: Checkpoint) -> None:
        """Adds to the open transaction. After its commit, the checkpoint is at `transactions.last_offset`."""
        for value in values:
            transactions.send(self._names.changelog, value, kind, self.shard)
        transactions.send_last(self._names.changelog, checkpoint.encode(), CHECKPOINT, self.shard)

    def tail(self, position: int, in_bulk: bool = True) -> Generator[Page, None, None]:
        """Committed records from `position` on, without end. A page comes at least ten times a second."""
        consumer = self._cluster.clients.consumer(self._names.owners_group, _BULK_READ if in_bulk else _PEEK)
        with closing(consumer):
            consumer.assign([TopicPartition(*self._partition, position)])
            at_end, watchdog = False, Watchdog(self._cluster)
            while True:
                self._cluster.check_stop()
                entries = []
                first = consumer.poll(0.1)
                if first is None:
                    watchdog.drained({self._partition: position})
                for message in [] if first is None else [first, *consumer.consume(10_000, 0)]:
                    error, offset = message.error(), message.offset() or 0
                    if error is None:
                        if (kind := message.key()) in (CHANGES, FORGET, CHECKPOINT):
                            entries.append(Entry(offset, kind, message.value() or b""))
                        position, at_end = offset + 1, False
                    elif error.code() == KafkaError._PARTITION_EOF:  # The only way to learn of a trailing marker.
                        position, at_end = max(position, offset), True
                    else:
                        raise failure(error, f"read {self._names.changelog}")
                yield Page(entries, position, at_end)

    def read(self, start: int, end: int, in_bulk: bool = True) -> Iterator[Entry]:
        """Committed records from `start` up to `end`, which must be stable."""
        with closing(self.tail(start, in_bulk)) as pages:
            idle_pages = 0
            while start < end:
                page = next(pages)
                idle_pages = 0 if page.position > start else idle_pages + 1
                if idle_pages > _MOST_IDLE_PAGES:
                    raise RetriableError(f"cannot read {self._names.changelog}: nothing arrives from offset {start}")
                yield from (entry for entry in page.entries if entry.offset < end)
                start = page.position

    def last_checkpoint(self, fenced: bool = False) -> Checkpoint | None:
        """The latest that is committed. A caller that has just `fenced` the shard gets the latest there can be."""
        start, end, reach = self.start(), self.end(stable=not fenced), 8
        while end > start:
            begin = max(start, end - reach)
            if found := [entry for entry in self.read(begin, end, in_bulk=False) if entry.kind == CHECKPOINT]:
                return Checkpoint.decode(found[-1].value)
            end, reach = begin, reach * 4
        return None

    def trim(self, first_live_number: int, keep_from: int) -> None:
        """Deletes whole transactions before offset `keep_from` that hold no live document, found by bisection."""
        start = low = self.start()
        high, leeway = keep_from, (keep_from - start) // _TRIM_STEPS
        probe = low + leeway  # Most often this first probe shows that there is too little to be worth it.
        while high - low > max(leeway, 0):
            entry = next((each for each in self.read(probe, high, in_bulk=False) if each.kind == CHECKPOINT), None)
            if entry and Checkpoint.decode(entry.value).last_number < first_live_number:
                low = entry.offset + 1
            else:
                high = probe
            probe = (low + high) // 2
        if low > start:
            self._cluster.trim(self._partition, low)


def encode_numbers(numbers: Sequence[int]) -> list[bytes]:
    """The values of `FORGET` records."""
    return [msgspec.json.encode(numbers[at : at + 10_000]) for at in range(0, len(numbers), 10_000)]


def decode_numbers(values: Iterable[bytes]) -> list[int]:
    return [number for value in values for number in msgspec.json.decode(value, type=list[int])]
