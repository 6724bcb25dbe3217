"""The app that this one `--replaces`: how far it has come, whether it has stopped, and retiring it."""

import logging
import time
from collections.abc import Mapping
from contextlib import ExitStack

from msgspec.structs import replace

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster, same_topic
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Positions
from streamdedup.kafka.topics import find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.names import Names
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.changelog import CHANGES, Changelog, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, Phase, TopicPositions, flattened, furthest

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5
_LOOKS_AFTER_A_CLEAN_STOP = 5  # A standby needs a moment to rejoin the group.


class Predecessor:
    """For one owner's thread. Every method asks the cluster. `input_ids` are those of this app's inputs."""

    def __init__(self, runtime: Runtime, names: Names, input_ids: Mapping[str, str]) -> None:
        self._runtime, self._cluster, self._names, self._input_ids = runtime, runtime.cluster, names, input_ids
        self._groups = {names.owners_group, names.input_group}
        for group in self._groups:  # Without the right to describe them, they would look empty.
            self._cluster.require_group(group)
        self._next_look = 0.0
        self._empty_looks = 0
        self._has_asked_for_a_stop = False

    def positions(self) -> Positions:
        """How far it has written the output."""
        return flattened(self._written(self._checkpoints()))

    def has_stopped(self) -> bool:
        """Says whether it is safe to take it for stopped. Asks the cluster twice a second at most.

        Its groups are also empty while a lone owner restarts, or waits out a failure. So unless it said that it was
        stopping, they must stay empty for long.
        """
        if time.monotonic() < self._next_look:
            return False
        self._next_look = time.monotonic() + _LOOK_SECONDS
        if self._groups & self._cluster.active_groups(self._groups):
            if not self._has_asked_for_a_stop:
                log.info("level with app %s; stop it, and this app takes over", self._names.app_id)
            self._empty_looks, self._has_asked_for_a_stop = 0, True
            return False

        self._empty_looks += 1
        patience = self._runtime.limits.vanished_predecessor
        if self._empty_looks < _LOOKS_AFTER_A_CLEAN_STOP:
            return False
        if all(each.stopped or each.successor for each in self._checkpoints()):
            return True
        if self._empty_looks == _LOOKS_AFTER_A_CLEAN_STOP:
            log.info("app %s is not running; taking over if it stays away for %.0f s", self._names.app_id, patience)
        return self._empty_looks * _LOOK_SECONDS >= patience

    def retire(self) -> dict[str, TopicPositions]:
        """Fences it, leaves it a checkpoint that refuses to be started from, and returns its final positions."""
        checkpoints = self._checkpoints()
        if not all(checkpoint.successor for checkpoint in checkpoints):
            self._require_drained(checkpoints)
            checkpoints = self._fence_and_mark(len(checkpoints))
        log.info("took over from app %s", self._names.app_id)
        return self._written(checkpoints)

    def _fence_and_mark(self, shards: int) -> list[Checkpoint]:
        cluster, names = self._cluster, self._names
        targets = find_targets(cluster, [names.changelog]).values()
        with ExitStack() as stack:
            producers = [
                stack.enter_context(TransactionalProducer(cluster, names.shard_transaction(shard), targets))
                for shard in range(shards)
            ]
            checkpoints = self._checkpoints(fenced=True)
            self._require_drained(checkpoints)
            for shard, (producer, checkpoint) in enumerate(zip(producers, checkpoints, strict=True)):
                producer.begin()
                retired = replace(checkpoint, successor=self._runtime.names.app_id)
                Changelog(cluster, names, shard).append(producer, CHANGES, (), retired)
                producer.commit()
        return checkpoints

    def _require_drained(self, checkpoints: list[Checkpoint]) -> None:
        """Raises unless its shards have decided all that they were handed, and so stand at one place in the input."""
        handoff = self._names.handoff
        partitions = [(handoff, shard) for shard, checkpoint in enumerate(checkpoints) if checkpoint.sharded]
        for (_, shard), end in self._cluster.ends(partitions).items():
            if checkpoints[shard].positions.get((handoff, shard), 0) < end:
                raise RetriableError(
                    f"app {self._names.app_id} has undecided records; run its --role decide until it has no lag"
                )

    def _checkpoints(self, fenced: bool = False) -> list[Checkpoint]:
        return checkpoints_of(self._cluster, self._names, self._runtime.names.app_id, fenced)

    def _written(self, checkpoints: list[Checkpoint]) -> dict[str, TopicPositions]:
        """How far the output is written: by that app, or by one that it replaced and has not yet passed."""
        inherited = [replace(each, topics=each.silent_until) for each in checkpoints if each.silent_until]
        return still_valid(furthest([*checkpoints, *inherited], self._input_ids), self._input_ids)


def still_valid(topics: Mapping[str, TopicPositions], ids: Mapping[str, str]) -> dict[str, TopicPositions]:
    """Leaves out the topics that have since been created anew, in which the offsets mean nothing."""
    return {name: topic for name, topic in topics.items() if name in ids and same_topic(topic.id, ids[name])}


def checkpoints_of(cluster: Cluster, old: Names, app_id: str, fenced: bool = False) -> list[Checkpoint]:
    """Returns the last checkpoint of each shard of app `old`. Raises `BrokerError` if `app_id` may not replace it."""
    changelogs = changelogs_of(cluster, old)
    checkpoints = [found for changelog in changelogs if (found := changelog.last_checkpoint(fenced))]
    if not checkpoints or len(checkpoints) < len(changelogs):
        raise BrokerError(f"app {old.app_id} has never run on this cluster, so there is nothing to replace")
    if others := [each.successor for each in checkpoints if each.successor not in (None, app_id)]:
        raise BrokerError(f"app {old.app_id} was already replaced by {others[0]}; replace that one instead")
    if all(each.phase is Phase.WARMING_UP for each in checkpoints):
        earlier = checkpoints[0].replaces
        raise BrokerError(f"app {old.app_id} is itself still warming up behind {earlier}; replace that one instead")
    return checkpoints
