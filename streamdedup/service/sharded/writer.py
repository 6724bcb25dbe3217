"""A worker's end of the handoff topic: sends each record to the shards of its scopes, in transactions."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException

from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document
from streamdedup.service.batch import Batch, BatchSize
from streamdedup.service.input.positions import GroupOffsets
from streamdedup.service.outputs import stub
from streamdedup.service.runtime import Runtime
from streamdedup.service.sharded.handoff import FLUSH_KEY, HANDOFF_KEY, Envelope, shard_of
from streamdedup.service.sharded.key_order import KeyOrder, Parcel
from streamdedup.service.sharded.replay import ReplayedDeletes
from streamdedup.service.topics import TopicLayout

_COMMIT_ATTEMPTS = 3

_FRAME_BYTES = 1500  # Ample for the key, and for Kafka's framing of a record.
_POLL_SECONDS = 0.02


class _Carrier(NamedTuple):
    shard: int
    key: bytes
    value: bytes


class HandoffWriter:
    """A worker's end of the handoff topic, while it is a member of the `group`. For its one thread."""

    def __init__(
        self, runtime: Runtime, layout: TopicLayout, producer: TransactionalProducer, group: GroupOffsets
    ) -> None:
        assert layout.handoff
        self._runtime, self._layout, self._target = runtime, layout, layout.handoff
        self._producer, self._group = producer, group
        self._order = KeyOrder(layout.shards, layout.outputs[runtime.config.topics.unique_topic].needs_keys)
        self._replayed: ReplayedDeletes | None = None
        self._noted: Positions = {}  # The group's offsets that carry a problem.
        self._flush_due = runtime.clock.monotonic() + runtime.limits.idle_append

    def note_new_partitions(self) -> None:
        self._order.forget()
        self._replayed = None

    def note_lost_partitions(self, partitions: list[Partition]) -> None:
        self._noted = {partition: offset for partition, offset in self._noted.items() if partition not in partitions}

    def note_problem(self, problem: str, positions: Positions) -> None:
        """Commits the positions with what keeps failing, for `doctor`. The next `hand_over` takes it away."""
        self._commit([], positions, problem)
        self._noted |= positions

    def hand_over(self, batch: Batch, analyses: list[bytes], batch_size: BatchSize) -> None:
        """Commits a batch to the shards: at once or, if a key's order needs that, in parts with a wait between."""
        parcels = self._undecided(_as_parcels(batch, analyses, self._target.partitions))
        while True:
            placed = self._order.place(parcels)
            parcels = parcels[len(placed) :]
            reached = {(each.record.topic, each.record.partition): each.record.offset + 1 for each in placed}
            if placed or not parcels:
                positions = self._noted | (reached if parcels else batch.progress.positions)
                with batch_size.timing_commit(len(placed)):
                    self._commit(self._envelopes(placed), positions)
                self._noted = {}
                self._runtime.monitor.committed(fingerprinted=len(placed))
            if not parcels:
                return
            self._wait_for_shards()
            self._order.caught_up()

    def flush_if_due(self) -> None:
        """Now and then appends to each partition, so that the broker can free the segment that was trimmed."""
        if self._runtime.clock.monotonic() > self._flush_due:
            self._flush_due = self._runtime.clock.monotonic() + self._runtime.limits.idle_append
            self._flush(range(self._target.partitions))

    def _envelopes(self, parcels: list[Parcel]) -> list[_Carrier]:
        carriers = []
        for record, readings, analyses, shards in parcels:
            topic_id = self._layout.topic_ids[record.topic]
            parts = {shards.bit_length() - 1: Envelope(topic_id, record, readings, analyses)}
            if shards.bit_count() > 1:
                parts = _by_shard(parts.popitem()[1], self._target.partitions)
            values = {shard: envelope.encode() for shard, envelope in parts.items()}
            room = self._target.max_bytes - _FRAME_BYTES
            if any(len(value) > room and self._target.stored_size(value) > room for value in values.values()):
                small, rejection = stub(record, readings[0], self._target)
                values = {min(values): Envelope(topic_id, small, [rejection]).encode()}
            carriers += [_Carrier(shard, HANDOFF_KEY, value) for shard, value in values.items()]
        return carriers

    def _undecided(self, parcels: list[Parcel]) -> list[Parcel]:
        if self._target.partitions == 1 or not any(parcel.is_keyed_delete for parcel in parcels):
            return parcels
        if self._replayed is None:
            self._wait_for_shards()
            self._replayed = ReplayedDeletes(self._runtime, self._layout.topic_ids)
        return self._replayed.undecided(parcels)

    def _wait_for_shards(self) -> None:
        """Blocks until the shards have decided all that they were handed. Raises `RetriableError` if they are slow."""
        runtime, cluster, name = self._runtime, self._runtime.cluster, self._runtime.names.handoff_group
        partitions = [(self._target.name, shard) for shard in range(self._target.partitions)]
        ends, deadline = cluster.ends(partitions), runtime.clock.monotonic() + runtime.limits.shards_behind
        with closing(cluster.clients.offset_reader(name)) as consumer:
            group, has_flushed = GroupOffsets(consumer, name, self._layout.topic_ids, cluster.timeouts.request), False
            while True:
                offsets, _ = group.read(partitions)
                behind = [partition[1] for partition in partitions if offsets.get(partition, 0) < ends[partition]]
                if not behind:
                    return
                if not has_flushed:
                    self._flush(behind)
                    has_flushed = True
                if runtime.clock.monotonic() > deadline:
                    raise RetriableError(f"waiting for shard {behind[0]} to catch up, to keep each key in order")
                cluster.stop.wait(_POLL_SECONDS)
                runtime.check_running()

    def _flush(self, shards: Iterable[int]) -> None:
        self._commit([_Carrier(shard, FLUSH_KEY, b"") for shard in shards], {})

    def _commit(self, carriers: list[_Carrier], positions: Positions, problem: str = "") -> None:
        """The group's generation fences a worker that has lost its partitions."""
        monitor, producer, group = self._runtime.monitor, self._producer, self._group
        for attempts_left in reversed(range(_COMMIT_ATTEMPTS)):
            try:
                with monitor.stage("produce"):
                    producer.begin()
                    for shard, key, value in carriers:
                        producer.send(self._target.name, value, key, shard)
                with monitor.stage("commit"):
                    group.refresh_metadata()
                    producer.send_offsets(group.at(positions, problem))
                    producer.commit()
                return
            except KafkaException as error:
                monitor.aborted()
                # A rebalance overtook the commit, but no partition has left. Rejoining would set off another.
                if error.args[0].code() != KafkaError.ILLEGAL_GENERATION or not attempts_left:
                    raise
                producer.abort()


def _as_parcels(batch: Batch, analyses: list[bytes], shards: int) -> list[Parcel]:
    """Joins the rows of each record again. `analyses` are those of the batch's documents."""
    parcels: list[Parcel] = []
    remaining = iter(analyses)
    for record, reading in zip(batch.records, batch.readings, strict=True):
        if not isinstance(reading, Document):
            parcels.append(Parcel(record, [reading], [], 0))
            continue
        bit = 1 << shard_of(reading.scope, shards)
        if parcels and parcels[-1].record is record:
            parcels[-1].readings.append(reading)
            parcels[-1].analyses.append(next(remaining))
            parcels[-1] = parcels[-1]._replace(shards=parcels[-1].shards | bit)
        else:
            parcels.append(Parcel(record, [reading], [next(remaining)], bit))
    return parcels


def _by_shard(whole: Envelope, shards: int) -> dict[int, Envelope]:
    """Splits the envelope of a record that has scopes in several shards."""
    rows: defaultdict[int, list[int]] = defaultdict(list)
    for row, document in enumerate(whole.readings):
        assert isinstance(document, Document)
        rows[shard_of(document.scope, shards)].append(row)
    return {
        shard: whole._replace(readings=[whole.readings[at] for at in own], analyses=[whole.analyses[at] for at in own])
        for shard, own in rows.items()
    }
