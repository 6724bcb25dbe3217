"""Keeps a backlog in time order, though several workers hand it over, each at its own pace."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from msgspec.structs import replace

from streamdedup.kafka.records import KafkaRecord, Partition, Positions
from streamdedup.service.config import WallClock
from streamdedup.service.input.merge import LATEST_TURN, PartitionQueue, due_records, fitting, time_of
from streamdedup.service.progress import Snapshot
from streamdedup.service.sharded.handoff import Envelope

_LIVE_MS = 60_000  # A record this fresh is no backlog, and never waits.


class BacklogMerge:
    """Holds a shard's handoff records (carriers), by input partition, until no earlier one can still arrive.

    So they are decided out of the handoff topic's order, and the shard's position there stays at `first_offset`. After
    a restart, those past it that were decided are dropped as seen. For one thread at a time.
    """

    def __init__(self, patience: float, clock: WallClock) -> None:
        self._patience, self._clock = patience, clock
        self._queues: dict[Partition, PartitionQueue] = {}
        self._envelopes: dict[int, Envelope] = {}  # By offset in the handoff topic.
        self._given_up: set[Partition] = set()
        self._moved_at = self._clock.monotonic()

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
        self._queues[partition].append(replace(carrier, value=b""), time_of(envelope.readings[0]))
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
            self._moved_at = self._clock.monotonic()
        elif self._clock.monotonic() > self._moved_at + self._patience:  # Their worker may be down.
            self._given_up |= {each for each in awaited if not self._queue_of(each).is_sure_of_its_turn}
        return envelopes

    def _horizon(self, awaited: Collection[Partition]) -> int:
        newest = next(reversed(self._envelopes.values()), None)
        if newest is None or (newest.record.timestamp or 0) > self._clock.now_ms() - _LIVE_MS:
            return LATEST_TURN
        turns = [self._queue_of(partition).reached_turn for partition in awaited if partition not in self._given_up]
        return min(turns, default=LATEST_TURN)

    def _queue_of(self, partition: Partition) -> PartitionQueue:
        return self._queues.get(partition) or PartitionQueue(0)


@dataclass
class _Goal:
    """A partition's `end` at the time `set_at`, with how far the shard had `seen` it, and the workers' offset, then.

    `handoff_end` is set once the workers have reached `end`: all of it is in the handoff topic before that offset.
    """

    end: int
    seen: int
    worker_offset: int
    set_at: float
    handoff_end: int | None = None


class UnreadInputs:
    """Tells which input partitions may still have records on their way to a shard. For the thread that reads it.

    The engine holds expiry back for those, so that one worker cannot expire the originals of another's copies. A shard
    cannot just compare its position with the partition's end, since other shards' records never reach it. So it takes
    that end as a *goal*. Once the workers have committed past the goal, it notes the end of its `handoff` partition.
    Once it has read that far, it has had all that the goal held for it.

    A partition is unread until the shard is past its goal, and then gets the next goal. One that went through a whole
    goal with nothing for this shard is only busy with other shards' scopes. It stops counting, or it would hold the
    clock for ever, until it delivers here again or its worker stands still for `patience` seconds.
    """

    def __init__(
        self, inputs: Collection[Partition], handoff: Partition, latest: Callable[[], Snapshot | None], patience: float
    ) -> None:
        self._inputs, self._handoff, self._latest, self._patience = inputs, handoff, latest, patience
        self._goals: dict[Partition, _Goal] = {}
        self._reached: Positions = {}
        self._only_for_other_shards: set[Partition] = set()

    def update(self, seen: Positions) -> frozenset[Partition]:
        """Returns the unread partitions. `seen` is how far the shard has come in the inputs and the handoff topic."""
        snapshot = self._latest()
        if snapshot is None:
            return frozenset(self._inputs)
        for partition in self._inputs:
            if partition in self._goals:
                self._pursue_goal(partition, seen, snapshot)
            end, seen_here = snapshot.ends.get(partition, 0), seen.get(partition, 0)
            if partition not in self._goals and end > max(seen_here, self._reached.get(partition, 0)):
                self._goals[partition] = _Goal(end, seen_here, snapshot.offsets.get(partition, 0), snapshot.taken_at)
                self._pursue_goal(partition, seen, snapshot)
        return frozenset(self._goals.keys() - self._only_for_other_shards)

    def _pursue_goal(self, partition: Partition, seen: Positions, snapshot: Snapshot) -> None:
        """Moves a goal on, and deletes it once it is reached."""
        goal = self._goals[partition]
        seen_here, worker_offset = seen.get(partition, 0), snapshot.offsets.get(partition, 0)
        goal.end = min(goal.end, snapshot.ends.get(partition, 0))  # It falls if the topic is created anew.
        if goal.handoff_end is None and worker_offset >= goal.end:
            goal.handoff_end = snapshot.ends[self._handoff]

        has_delivered = seen_here > goal.seen
        has_waited = snapshot.taken_at > goal.set_at + self._patience
        is_worker_stuck = has_waited and worker_offset == goal.worker_offset and worker_offset < goal.end
        if has_delivered or is_worker_stuck:
            self._only_for_other_shards.discard(partition)

        is_handed_over = goal.handoff_end is not None and seen.get(self._handoff, 0) >= goal.handoff_end
        if seen_here >= goal.end or is_handed_over:
            if not has_delivered and partition in self._reached:  # The first goal may be history from before a restart.
                self._only_for_other_shards.add(partition)
            self._reached[partition] = goal.end
            del self._goals[partition]
