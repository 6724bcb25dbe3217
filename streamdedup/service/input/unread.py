"""Which input partitions may still have records on their way to a shard, through the workers.

The engine holds expiry back for those, so that one worker cannot expire the originals of another's copies.

An owner that reads the input itself just compares its position with the partition's end. A shard cannot, since other
shards' records never reach it. So it takes the partition's end as a *goal*. Once the workers have committed past that,
it notes the end of the handoff topic. Once it has read that far, it has had all that the goal held for it.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from streamdedup.kafka.records import Partition, Positions
from streamdedup.service.progress import Snapshot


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
    """For the thread that reads one shard's `handoff` partition.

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
