"""`--replaces`: a new app indexes in silence behind an old one, and takes over at its positions once it stops."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack

from msgspec.structs import replace

from streamdedup.errors import BrokerError, SettingsError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Positions
from streamdedup.kafka.topics import find_targets
from streamdedup.kafka.transaction import Transactions
from streamdedup.service.batch import Batch, Routed
from streamdedup.service.names import Names
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.changelog import CHANGES, Changelog
from streamdedup.service.state.checkpoint import Checkpoint, TopicPositions, flattened, furthest
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_FRESH_SECONDS = 10
_QUIET_LOOKS = 5  # A group is also empty for a moment while its owner rejoins, or its coordinator moves.


class Succession:
    """One owner's dealings with its app's predecessor. Does nothing for an app that has none."""

    def __init__(self, runtime: Runtime, layout: TopicLayout) -> None:
        self._runtime, self._cluster = runtime, runtime.cluster
        self._topic_ids = {name: topic.id for name, topic in layout.inputs.items()}
        self._reached: Positions = {}
        self._reached_until = self._next_look = 0.0
        self._is_level = False
        self._has_said_so = False
        self._quiet_looks = 0

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """Notes `--replaces` in a new app's checkpoint, so that leaving the option out later changes nothing."""
        old, app_id = self._runtime.settings.replaces, self._runtime.names.app_id
        if old is not None and old != checkpoint.replaces:
            require_new(checkpoint, old, app_id)
            checkpoints_of(self._cluster, Names(old))
            checkpoint = replace(checkpoint, replaces=old)
        if checkpoint.replaces and checkpoint.silent_until is None:
            old_names = Names(checkpoint.replaces)
            for group in (old_names.owners_group, old_names.input_group):  # Or they would look empty.
                self._cluster.require_group(group)
            log.info("warming up in silence behind app %s", checkpoint.replaces)
        return checkpoint

    def no_later_than_predecessor(self, fresh: Positions, checkpoint: Checkpoint) -> Positions:
        """Whatever `--start-from` says, no record may fall between the two apps."""
        if checkpoint.replaces is None or checkpoint.silent_until is not None or not fresh:
            return fresh
        reached = flattened(self._positions(checkpoints_of(self._cluster, Names(checkpoint.replaces))))
        is_read = {name for name, _ in reached}
        return {each: min(at, reached.get(each, 0)) if each[0] in is_read else at for each, at in fresh.items()}

    def admit(self, batch: Batch, checkpoint: Checkpoint, carry_on: Callable[[], None]) -> Checkpoint:
        """Holds a batch until the predecessor has written all of it, or has been retired."""
        if checkpoint.silent_until:
            passed = checkpoint.positions
            is_over = all(passed.get(each, 0) >= offset for each, offset in flattened(checkpoint.silent_until).items())
            return replace(checkpoint, silent_until={}) if is_over else checkpoint
        if checkpoint.replaces is None or checkpoint.silent_until is not None:
            return checkpoint
        old = Names(checkpoint.replaces)
        needed = {(record.topic, record.partition): record.offset for record in batch.records}
        while True:
            self._is_level = self._is_level or self._has_reached_predecessor(batch, checkpoint)
            if not self._covers(needed) or (not self._is_level and time.monotonic() > self._reached_until):
                self._reached = flattened(self._positions(checkpoints_of(self._cluster, old)))
                self._reached_until = time.monotonic() + _FRESH_SECONDS
            self._is_level = self._is_level or not self._covers(needed)
            if self._is_level and (final := self._take_over(old)) is not None:
                return replace(checkpoint, silent_until=final)
            if self._covers(needed):
                return checkpoint
            self._cluster.stop.wait(_LOOK_SECONDS)
            carry_on()

    def audible(self, routed: list[Routed], checkpoint: Checkpoint) -> list[Routed]:
        """Those records whose output is this app's to write, and not its predecessor's."""
        if checkpoint.silent_until is None:
            return [] if checkpoint.replaces else routed
        if not (first := flattened(self._still_there(checkpoint.silent_until))):
            return routed
        return [each for each in routed if each[0].offset >= first.get((each[0].topic, each[0].partition), 0)]

    def _has_reached_predecessor(self, batch: Batch, checkpoint: Checkpoint) -> bool:
        """Whether this app has read as far as the other had a moment ago. A shard sees only its part of the input."""
        if time.monotonic() > self._reached_until:
            return False
        ours = checkpoint.moved(batch.positions, self._runtime.layout.topic_ids)
        if checkpoint.sharded and not batch.records:
            shards = [Changelog(self._cluster, self._runtime.names, shard) for shard in range(checkpoint.shards)]
            others = [found for shard in shards if (found := shard.last_checkpoint())]
            ours = replace(ours, topics=furthest([ours, *others], self._topic_ids))
        positions = ours.positions
        return all(positions.get(partition, 0) >= offset for partition, offset in self._reached.items())

    def _covers(self, last_offsets: Positions) -> bool:
        return all(offset < self._reached.get(partition, 0) for partition, offset in last_offsets.items())

    def _take_over(self, old: Names) -> dict[str, TopicPositions] | None:
        """The predecessor's final positions, or None while it runs."""
        if time.monotonic() < self._next_look:
            return None
        self._next_look = time.monotonic() + _LOOK_SECONDS
        is_running = bool({old.owners_group, old.input_group} & self._cluster.active_groups())
        if is_running and not self._has_said_so:
            log.info("level with app %s; stop it, and this app takes over", old.app_id)
            self._has_said_so = True
        self._quiet_looks = 0 if is_running else self._quiet_looks + 1
        if self._quiet_looks < _QUIET_LOOKS:
            return None
        checkpoints = checkpoints_of(self._cluster, old)
        if not all(checkpoint.successor for checkpoint in checkpoints):
            self._require_drained(old, checkpoints)
            checkpoints = self._retire(old, len(checkpoints))
        log.info("took over from app %s", old.app_id)
        return self._positions(checkpoints)

    def _retire(self, old: Names, shards: int) -> list[Checkpoint]:
        """Fences the predecessor, and leaves it a checkpoint that refuses to be started from."""
        target = find_targets(self._cluster, [old.changelog])[old.changelog]
        with ExitStack() as stack:
            fenced = [
                stack.enter_context(Transactions(self._cluster, old.shard_transaction(shard), [target]))
                for shard in range(shards)
            ]
            checkpoints = checkpoints_of(self._cluster, old, fenced=True)
            self._require_drained(old, checkpoints)
            for shard, (transactions, checkpoint) in enumerate(zip(fenced, checkpoints, strict=True)):
                transactions.begin()
                retired = replace(checkpoint, successor=self._runtime.names.app_id)
                Changelog(self._cluster, old, shard).append(transactions, CHANGES, (), retired)
                transactions.commit()
        return checkpoints

    def _require_drained(self, old: Names, checkpoints: list[Checkpoint]) -> None:
        """Otherwise its shards have stopped at different places in the input, and no one position is right."""
        partitions = [(old.handoff, shard) for shard, checkpoint in enumerate(checkpoints) if checkpoint.sharded]
        for (_, shard), end in self._cluster.ends(partitions).items():
            if checkpoints[shard].positions.get((old.handoff, shard), 0) < end:
                raise RetriableError(
                    f"app {old.app_id} has undecided records; run its --role decide until it has no lag"
                )

    def _positions(self, checkpoints: list[Checkpoint]) -> dict[str, TopicPositions]:
        """How far output is written: by that app, or by one that it replaced and has not yet passed."""
        inherited = [replace(each, topics=each.silent_until) for each in checkpoints if each.silent_until]
        return self._still_there(furthest([*checkpoints, *inherited], self._topic_ids))

    def _still_there(self, topics: dict[str, TopicPositions]) -> dict[str, TopicPositions]:
        """Offsets in a topic that has since been created anew mean nothing."""
        return {name: topic for name, topic in topics.items() if topic.id == self._topic_ids.get(name)}


def require_new(checkpoint: Checkpoint | None, old: str, app_id: str) -> None:
    """`checkpoint` is that of the app which is to replace `old`."""
    if (checkpoint and checkpoint.topics) or old == app_id:
        raise SettingsError(f"app {app_id} cannot replace {old}: --replaces needs an --app-id that never ran")


def checkpoints_of(cluster: Cluster, old: Names, fenced: bool = False) -> list[Checkpoint]:
    """The last of each shard of an app, provided that this one may replace it."""
    topic = cluster.describe([old.changelog]).get(old.changelog)
    changelogs = [Changelog(cluster, old, shard) for shard in range(topic.partitions if topic else 0)]
    checkpoints = [found for changelog in changelogs if (found := changelog.last_checkpoint(fenced))]
    if not checkpoints or len(checkpoints) < len(changelogs):
        raise BrokerError(f"app {old.app_id} has never run on this cluster, so there is nothing to replace")
    for successor in {each.successor for each in checkpoints} - {None, cluster.settings.app_id}:
        raise BrokerError(f"app {old.app_id} was already replaced by {successor}; replace that one instead")
    if (earlier := checkpoints[0].replaces) and all(each.silent_until is None for each in checkpoints):
        raise BrokerError(f"app {old.app_id} is itself still warming up behind {earlier}; replace that one instead")
    return checkpoints
