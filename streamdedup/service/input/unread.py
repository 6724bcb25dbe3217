"""Which input partitions may still have records on their way to a shard, through the workers.

The engine holds expiry back for those, so that one worker cannot expire the originals of another's copies. A shard
sees only its own scopes' records, so it goes by the workers' committed offsets.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from streamdedup.kafka.records import Partition, Positions
from streamdedup.service.progress import Snapshot


@dataclass
class _Goal:
    """A partition's `end` at one moment, with how far the shard had `seen` it, and the workers had `handed` it over.

    `handoff_end` is set once the workers have reached `end`: all of it is in the handoff topic before that offset.
    """

    end: int
    seen: int
    handed: int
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
        self._busy_elsewhere: set[Partition] = set()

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
        return frozenset(self._goals.keys() - self._busy_elsewhere)

    def _pursue_goal(self, partition: Partition, seen: Positions, snapshot: Snapshot) -> None:
        goal, seen_here, handed = self._goals[partition], seen.get(partition, 0), snapshot.offsets.get(partition, 0)
        goal.end = min(goal.end, snapshot.ends.get(partition, 0))  # It falls if the topic is created anew.
        if goal.handoff_end is None and handed >= goal.end:
            goal.handoff_end = snapshot.ends[self._handoff]

        has_delivered = seen_here > goal.seen
        has_waited = snapshot.taken_at > goal.set_at + self._patience
        if has_delivered or (has_waited and handed == goal.handed < goal.end):
            self._busy_elsewhere.discard(partition)

        is_handed_over = goal.handoff_end is not None and seen.get(self._handoff, 0) >= goal.handoff_end
        if seen_here >= goal.end or is_handed_over:
            if not has_delivered and partition in self._reached:  # The first goal may be history from before a restart.
                self._busy_elsewhere.add(partition)
            self._reached[partition] = goal.end
            del self._goals[partition]
