"""Puts a backlog that several workers hand over, each at its own pace, back in the order in which it happened."""

import time
from collections.abc import Collection

from msgspec.structs import replace

from streamdedup.kafka.records import Partition
from streamdedup.service.input.envelope import Envelope
from streamdedup.service.input.partition_queue import LATEST_TURN, PartitionQueue, due_records, fitting, time_of
from streamdedup.service.input.records import KafkaRecord

_LIVE_MS = 60_000  # A record this fresh is no backlog, and never waits.


class BacklogMerge:
    """Holds a shard's handoff records (carriers), by input partition, until no other can come before them.

    So they are decided out of the handoff topic's order, and the shard's position there stays at `first_offset`. After
    a restart, those past it that were decided are dropped as seen. For one thread at a time.
    """

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._queues: dict[Partition, PartitionQueue] = {}
        self._envelopes: dict[int, Envelope] = {}  # By offset in the handoff topic.
        self._given_up: set[Partition] = set()
        self._moved_at = time.monotonic()

    @property
    def first_offset(self) -> int | None:
        """Of the records that are held, in the handoff topic."""
        return min((queue.position for queue in self._queues.values() if queue.records), default=None)

    @property
    def held_records(self) -> int:
        return len(self._envelopes)

    @property
    def held_bytes(self) -> int:
        return sum(queue.held_bytes for queue in self._queues.values())

    def held_partitions(self) -> frozenset[Partition]:
        return frozenset(partition for partition, queue in self._queues.items() if queue.records)

    def add(self, carrier: KafkaRecord, envelope: Envelope) -> None:
        partition = envelope.record.topic, envelope.record.partition
        if partition not in self._queues:
            self._queues[partition] = PartitionQueue(carrier.offset)
        self._queues[partition].append(replace(carrier, value=b""), time_of(envelope.reading))
        self._envelopes[carrier.offset] = envelope
        self._given_up.discard(partition)

    def take(self, awaited: Collection[Partition], most_records: int, most_bytes: int) -> list[Envelope]:
        """Returns the records whose turn has come, given that the `awaited` partitions have more on the way."""
        carriers = fitting(due_records(self._queues.values(), self._horizon(awaited), most_records), most_bytes)
        envelopes = [self._envelopes.pop(carrier.offset) for carrier in carriers]
        last_offsets = {
            (envelope.record.topic, envelope.record.partition): carrier.offset
            for carrier, envelope in zip(carriers, envelopes, strict=True)
        }
        for partition, offset in last_offsets.items():
            self._queues[partition].remove_through(offset)

        if envelopes or not self._envelopes:
            self._moved_at = time.monotonic()
        elif time.monotonic() > self._moved_at + self._patience:  # Their worker may be down.
            self._given_up |= {each for each in awaited if not self._queue_of(each).is_sure_of_its_turn}
        return envelopes

    def _horizon(self, awaited: Collection[Partition]) -> int:
        newest = next(reversed(self._envelopes.values()), None)
        if newest is None or (newest.record.timestamp or 0) > time.time() * 1000 - _LIVE_MS:
            return LATEST_TURN
        turns = [self._queue_of(partition).reached_turn for partition in awaited if partition not in self._given_up]
        return min(turns, default=LATEST_TURN)

    def _queue_of(self, partition: Partition) -> PartitionQueue:
        return self._queues.get(partition) or PartitionQueue(0)
