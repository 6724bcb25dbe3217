"""Where reading resumes. Anything that would skip or repeat records stops the service until someone chooses."""

import logging
from collections.abc import Collection, Mapping
from datetime import datetime

from confluent_kafka import Consumer, TopicPartition

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import REQUEST_SECONDS, Cluster, Topic
from streamdedup.kafka.failures import failure
from streamdedup.kafka.records import Partition, Positions
from streamdedup.service.names import Names
from streamdedup.service.settings import Start
from streamdedup.service.state.checkpoint import TopicPositions

log = logging.getLogger(__name__)


def partitions_of(topics: Collection[Topic]) -> list[Partition]:
    return [(topic.name, number) for topic in topics for number in range(topic.partitions)]


class GroupOffsets:
    """A consumer group's offsets in some topics. Ours are signed with the topic's id, which a reset wipes."""

    def __init__(self, consumer: Consumer, name: str, topic_ids: Mapping[str, str]) -> None:
        self._consumer, self.name, self.topic_ids = consumer, name, topic_ids
        self.refresh_metadata()

    def refresh_metadata(self) -> None:
        """A member's changes with each rebalance."""
        self.metadata = self._consumer.consumer_group_metadata()

    def offsets(self, positions: Positions) -> list[TopicPartition]:
        """What to commit for `positions`, leaving out other topics."""
        ids = self.topic_ids
        return [TopicPartition(*each, offset, ids[each[0]]) for each, offset in positions.items() if each[0] in ids]

    def read(self, partitions: Collection[Partition]) -> tuple[Positions, Positions]:
        """All the offsets, and the signed ones among them, once no open transaction holds any."""
        asked = [TopicPartition(*partition) for partition in partitions]
        found, signed = {}, {}
        for each in self._consumer.committed(asked, REQUEST_SECONDS) if asked else ():
            if each.error:
                raise failure(each.error, f"read the offsets of group {self.name}")
            if each.offset >= 0:
                found[each.topic, each.partition] = each.offset
                if each.metadata == self.topic_ids[each.topic]:
                    signed[each.topic, each.partition] = each.offset
        return found, signed


def first_positions(cluster: Cluster, partitions: Collection[Partition], start: Start) -> Positions:
    if isinstance(start, datetime):
        return cluster.offsets_at(partitions, int(start.timestamp() * 1000))
    return cluster.starts(partitions) if start == "earliest" else cluster.ends(partitions, stable=True)


class Resumption:
    """Weighs the saved positions against the `group`'s offsets and against what the log still holds."""

    def __init__(self, cluster: Cluster, group: GroupOffsets, recover: Collection[str]) -> None:
        self._cluster, self._group, self._recover = cluster, group, recover

    def resolve(
        self,
        partitions: Collection[Partition],
        saved: Mapping[str, TopicPositions],
        in_group: Positions,
        fresh: Positions,
    ) -> Positions:
        """`fresh` is for topics that were never read. A partition added to a known topic is read from its start."""
        starts, ends = self._cluster.starts(partitions), self._cluster.ends(partitions)
        positions = {}
        for partition in partitions:
            name, number = partition
            known = saved.get(name)
            position = known.offsets.get(number) if known else None
            is_recreated = known is not None and known.id != self._group.topic_ids[name]
            offset = in_group.get(partition)
            if (
                offset is not None
                and (offset != position or is_recreated)
                and self._adopts(partition, offset, position)
            ):
                position = offset
            elif is_recreated:
                self._skip(f"topic {name} was deleted and created anew", self._remedy_for_recreated(name))
                position = starts[partition]
            elif position is None:
                position = starts[partition] if known else max(fresh[partition], starts[partition])
            if not starts[partition] <= position <= ends[partition]:
                self._skip(
                    f"{name}:{number} should resume at offset {position}, but now holds only offsets "
                    f"{starts[partition]} to {ends[partition]}",
                    "to go on from the nearest that is left",
                )
                position = min(max(position, starts[partition]), ends[partition])
            positions[partition] = position
        return positions

    def _adopts(self, partition: Partition, offset: int, position: int | None) -> bool:
        ours = "has none, so it was lost or the group is not ours" if position is None else f"says {position}"
        conflict = (
            f"group {self._group.name} is at offset {offset} of {partition[0]}:{partition[1]}, but the changelog {ours}"
        )
        if not {"adopt-group", "keep-checkpoint"}.intersection(self._recover):
            raise BrokerError(
                f"{conflict}; start once with --recover adopt-group to go on from the group's offsets, "
                "or --recover keep-checkpoint to disregard them"
            )
        log.warning("%s; going on by --recover %s", conflict, ",".join(self._recover))
        return "adopt-group" in self._recover

    def _remedy_for_recreated(self, name: str) -> str:
        if name != Names(self._cluster.settings.app_id).handoff:
            return "to read the new one from its start"
        return (
            "to give up the records that were undecided in it; to keep them, first stop every worker, "
            "delete the topic again, and move the workers' group back to before them"
        )

    def _skip(self, loss: str, remedy: str) -> None:
        if "skip-lost" not in self._recover:
            raise BrokerError(f"{loss}; start once with --recover skip-lost {remedy}")
        log.warning("%s; going on by --recover skip-lost", loss)
