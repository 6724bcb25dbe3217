"""Where reading resumes. Anything that would skip or repeat records stops the service until someone chooses."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from confluent_kafka import Consumer, TopicPartition

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import UNKNOWN_ID, Cluster, same_topic
from streamdedup.kafka.failures import broker_error
from streamdedup.kafka.records import Bookmark, Partition, Positions, as_record
from streamdedup.kafka.transaction import GroupCommit
from streamdedup.service.browse import Browser, Place
from streamdedup.service.settings import Names, Start
from streamdedup.service.state.checkpoint import TopicPositions

log = logging.getLogger(__name__)

_LONGEST_PROBLEM = 1000  # Bytes. A broker takes 4,096 with an offset, by default.


def first_positions(cluster: Cluster, partitions: Collection[Partition], start: Start) -> Positions:
    if isinstance(start, datetime):
        return cluster.offsets_at(partitions, int(start.timestamp() * 1000))
    return cluster.starts(partitions) if start == "earliest" else cluster.ends(partitions, stable=True)


def committed_offsets(
    consumer: Consumer, group: str, partitions: Collection[Partition], timeout: float
) -> list[TopicPartition]:
    """Returns the offsets of the consumer's `group`, leaving out the partitions in which it has none."""
    wanted = [TopicPartition(*each) for each in partitions]
    found = consumer.committed(wanted, timeout) if wanted else []
    if errors := [each.error for each in found if each.error]:
        raise broker_error(errors[0], f"read the offsets of group {group}")
    return [each for each in found if each.offset >= 0]


class GroupOffsets:
    """A consumer group's offsets in some topics. We commit the topic's id with each, which a reset leaves out.

    A worker has no checkpoint, so it writes any problem that holds it up after that id.
    """

    def __init__(self, consumer: Consumer, name: str, topic_ids: Mapping[str, str], timeout: float = 30) -> None:
        self._consumer, self.name, self.topic_ids, self._timeout = consumer, name, topic_ids, timeout
        self.refresh_metadata()

    def refresh_metadata(self) -> None:
        """A member of the group must call this before each commit, since a rebalance changes its metadata."""
        self._metadata = self._consumer.consumer_group_metadata()

    def at(self, positions: Positions, problem: str = "") -> GroupCommit:
        """Returns what to commit for `positions`, leaving out other topics."""
        note = problem.encode(errors="replace")[:_LONGEST_PROBLEM].decode(errors="ignore")
        offsets = [
            TopicPartition(topic, number, offset, f"{self.topic_ids[topic]} {note}".strip())
            for (topic, number), offset in positions.items()
            if topic in self.topic_ids
        ]
        return GroupCommit(offsets, self._metadata)

    def read(self, partitions: Collection[Partition]) -> tuple[Positions, Positions]:
        """Returns the committed offsets, and those among them that are ours. Blocks while a transaction holds any."""
        found: Positions = {}
        signed: Positions = {}
        for each in self._committed(partitions):
            found[each.topic, each.partition] = each.offset
            if each.metadata and same_topic(each.metadata.partition(" ")[0], self.topic_ids[each.topic]):
                signed[each.topic, each.partition] = each.offset
        return found, signed

    def problem(self, partitions: Collection[Partition]) -> str | None:
        """Returns what a worker has said is holding up any of the partitions."""
        notes = ((each.metadata or "").partition(" ")[2] for each in self._committed(partitions))
        return next(filter(None, notes), None)

    def _committed(self, partitions: Collection[Partition]) -> list[TopicPartition]:
        return committed_offsets(self._consumer, self.name, partitions, self._timeout)


@dataclass(frozen=True)
class Resumption:
    """Checks the saved positions against the `group`'s offsets, and against what the topics still hold.

    `has_lost_checkpoints` says that the app has run before, though no position is saved.
    """

    cluster: Cluster
    names: Names
    group: GroupOffsets
    recover: Collection[str]
    has_lost_checkpoints: bool = False

    def resolve(
        self,
        partitions: Collection[Partition],
        saved: Mapping[str, TopicPositions],
        in_group: Positions,
        fresh: Positions,
    ) -> Positions:
        """Returns where each partition resumes, or raises a `BrokerError` that names a `--recover`.

        `fresh` is for topics that were never read. A partition added to a known topic is read from its start.
        """
        starts, ends = self.cluster.starts(partitions), self.cluster.ends(partitions)
        recreated = self.recreated_topics(partitions, saved)
        positions = {}
        for partition in partitions:
            name, number = partition
            start, end, offset = starts[partition], ends[partition], in_group.get(partition)
            position = saved[name].offsets.get(number) if name in saved else None
            is_in_conflict = offset != position or name in recreated
            if offset is not None and is_in_conflict and self._adopts(partition, offset, position):
                position = offset
            elif name in recreated:
                self._require_skip(f"topic {name} was deleted and created anew", self._remedy_for_recreated(name))
                position = start
            elif position is None:
                if self.has_lost_checkpoints:
                    self._require_skip(
                        f"retention has deleted every checkpoint, so the position in {name}:{number} is lost too",
                        "as well, to read it as a new app would, which can repeat or skip records",
                    )
                position = start if name in saved else max(fresh[partition], start)
            if not start <= position <= end:
                loss = (
                    f"{name}:{number} should resume at offset {position}, but now holds only offsets {start} to {end}"
                )
                self._require_skip(loss, "to go on from the nearest that is left")
                position = min(max(position, start), end)
            positions[partition] = position
        return positions

    def recreated_topics(self, partitions: Collection[Partition], saved: Mapping[str, TopicPositions]) -> set[str]:
        """Where the broker gives no topic ids, this looks whether the last record read is still in its place."""
        recreated = set()
        bookmarks = {}
        for name, number in partitions:
            if name not in saved:
                continue
            if not same_topic(saved[name].id, self.group.topic_ids[name]):
                recreated.add(name)
            elif saved[name].id == UNKNOWN_ID and number in saved[name].last_read:
                bookmarks[name, number] = saved[name].last_read[number]
        return recreated | {name for name, _ in self._misplaced(bookmarks)}

    def _misplaced(self, bookmarks: Mapping[Partition, Bookmark]) -> list[Partition]:
        """Returns the partitions whose bookmarked record is not in its place. One that is gone proves nothing."""
        if not bookmarks:
            return []
        ends = self.cluster.ends(bookmarks)
        places = {Place(*partition, bookmark.offset) for partition, bookmark in bookmarks.items()}
        found = {
            (each.topic, each.partition): each.timestamp for each in map(as_record, Browser(self.cluster).pick(places))
        }
        return [
            partition
            for partition, bookmark in bookmarks.items()
            if bookmark.offset >= ends[partition] or found.get(partition, bookmark.timestamp) != bookmark.timestamp
        ]

    def _adopts(self, partition: Partition, offset: int, position: int | None) -> bool:
        ours = "has none, so it was lost or the group is not ours" if position is None else f"says {position}"
        conflict = (
            f"group {self.group.name} is at offset {offset} of {partition[0]}:{partition[1]}, but the changelog {ours}"
        )
        if "adopt-group" not in self.recover and "keep-checkpoint" not in self.recover:
            raise BrokerError(
                f"{conflict}; start once with --recover adopt-group to go on from the group's offsets, "
                "or --recover keep-checkpoint to disregard them"
            )
        log.warning("%s; going on by --recover %s", conflict, ",".join(self.recover))
        return "adopt-group" in self.recover

    def _remedy_for_recreated(self, name: str) -> str:
        if name != self.names.handoff:
            return "to read the new one from its start"
        return (
            "to give up the records that were undecided in it; to keep them, first stop every worker, "
            "delete the topic again, and move the workers' group back to before them"
        )

    def _require_skip(self, loss: str, remedy: str) -> None:
        if "skip-lost" not in self.recover:
            raise BrokerError(f"{loss}; start once with --recover skip-lost {remedy}")
        log.warning("%s; going on by --recover skip-lost", loss)
