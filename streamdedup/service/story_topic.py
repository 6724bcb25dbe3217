"""`--story-topic`: a compacted topic that holds each live story's current record."""

from collections.abc import Generator, Iterator
from contextlib import closing
from itertools import islice

from confluent_kafka import OFFSET_BEGINNING, KafkaError, TopicPartition
from msgspec.structs import replace

from streamdedup.engine.engine import Decision, Engine
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster, same_topic
from streamdedup.kafka.failures import RefusedError, broker_error
from streamdedup.kafka.records import KafkaRecord, as_record
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.browse import Browser
from streamdedup.service.config import AppConfig
from streamdedup.service.runtime import Runtime
from streamdedup.service.settings import Names
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.state.writer import WRITER_HEADER
from streamdedup.stories.links import RecordUpdate
from streamdedup.stories.record import decode_record

_STORIES_IN_A_STEP = 2000
_NO_STORY = b"0" * 16
_LATEST_OFFSETS = 200  # Of each partition: they show who writes the topic.


def require_unshared(cluster: Cluster, config: AppConfig, last: Checkpoint | None) -> None:
    """Raises `BrokerError` if a story topic that is new to this app is another's. `last` is this app's checkpoint.

    Two apps that read one feed give a story the same key, so each would overwrite and end the other's.
    """
    topic = config.topics.story_topic
    if topic is None or (last and last.story_topic == topic):
        return
    browser = Browser(cluster)
    latest = {partition: offsets[-_LATEST_OFFSETS:] for partition, offsets in browser.ranges([topic]).items()}
    writers = {_writer_of(as_record(message)) for message in browser.scan(latest)}
    ours = {"", config.names.app_id, config.service.replaces, last and last.replaces}
    for app_id in sorted({writer.rpartition("-shard-")[0] for writer in writers} - ours):
        if _still_writes(cluster, Names(app_id), topic):
            raise BrokerError(
                f"topic {topic} holds the stories of app {app_id}; give this app a --story-topic of its own, or "
                f"--replaces {app_id}; if that app is gone for good, delete its topic {Names(app_id).changelog}"
            )


def _still_writes(cluster: Cluster, names: Names, topic: str) -> bool:
    """An app that is only stopped does, and so does one that no ACL lets us look at."""
    try:
        checkpoints = [changelog.last_checkpoint() for changelog in changelogs_of(cluster, names)[:1]]
    except RefusedError:
        return True
    return any(each and each.story_topic == topic and not each.successor for each in checkpoints)


def _writer_of(record: KafkaRecord) -> str:
    return (dict(record.headers).get(WRITER_HEADER) or b"").decode(errors="replace")


class StoryTopic:
    """Keeps the topic in agreement with one shard's index, from its owner's thread. With no `target` it does nothing.

    The writer sends each batch's changed stories. This repairs a topic that differs in more than those, a step with
    each batch: one that is new to the app, was left out for a while, or was written by the app that this one replaces.
    """

    def __init__(self, runtime: Runtime, engine: Engine, shard: int, target: Target | None) -> None:
        self._runtime, self._engine, self._shard, self._target = runtime, engine, shard, target
        self._writer = runtime.names.shard_transaction(shard)
        self._steps: Generator[list[RecordUpdate], None, None] | None = None
        self._ended: set[str] = set()  # The stories that the feed has given tombstones during the repair.
        self._signature_due = runtime.clock.monotonic() + runtime.limits.idle_append

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """Notes the topic in a new owner's checkpoint, and whether it still matches the index."""
        if self._target is None:
            return replace(checkpoint, story_topic=None, story_topic_id=None)
        name, known_id = self._target.name, checkpoint.story_topic_id
        is_same = checkpoint.story_topic == name and known_id is not None and same_topic(known_id, self._target.id)
        # After --recover partial-index, one replica has the lost stories and another does not, until they expire.
        replicas_may_differ = checkpoint.needed_from > self._engine.first_needed_number
        if checkpoint.story_topic != name:
            self._signature_due = 0.0
        matches = is_same and not replicas_may_differ
        return replace(checkpoint, story_topic=name, story_topic_id=known_id if matches else None)

    def is_being_repaired(self, checkpoint: Checkpoint) -> bool:
        is_written = self._target is not None and checkpoint.phase is not Phase.WARMING_UP
        return is_written and checkpoint.story_topic_id is None

    def add_repairs(self, checkpoint: Checkpoint, decision: Decision) -> tuple[Checkpoint, Decision]:
        """Adds the next step of a repair to a decision that is not yet applied. The last step marks the checkpoint."""
        if self._target is None or not self.is_being_repaired(checkpoint):
            return checkpoint, decision
        changed = dict(decision.story_records)
        self._ended.update(story for story, record in changed.items() if record is None)
        self._steps = self._steps or self._repairs(self._target, checkpoint.replaces)
        try:
            repairs = next(self._steps, None)
        except BaseException:
            self._steps = None  # That has ended the generator, which must not then pass for one that has finished.
            raise
        if repairs is None:
            self._ended.clear()
            return replace(checkpoint, story_topic_id=self._target.id), decision
        return checkpoint, decision._replace(story_records=list((dict(repairs) | changed).items()))

    def sign(self, producer: TransactionalProducer, checkpoint: Checkpoint) -> None:
        """Now and then, adds a tombstone of no story to each partition.

        It shows other apps whose topic this is, and lets the broker compact a partition that gets nothing else.
        """
        now = self._runtime.clock.monotonic()
        if (
            self._target
            and self._shard == 0
            and checkpoint.phase is not Phase.WARMING_UP
            and now >= self._signature_due
        ):
            self._signature_due = now + self._runtime.limits.idle_append
            for partition in range(self._target.partitions):
                producer.send(self._target.name, None, _NO_STORY, partition, 0, [(WRITER_HEADER, self._writer)])

    def close(self) -> None:
        if self._steps:
            self._steps.close()

    def _repairs(self, target: Target, predecessor: str | None) -> Generator[list[RecordUpdate], None, None]:
        """Yields, a step at a time, the index's stories, and then tombstones for those that only the topic has."""
        engine = self._engine
        stale: set[str] = set()
        for records in self._read(target):
            for record in records:
                story = (record.key or b"").decode(errors="replace")
                if self._is_ours(record, predecessor) and engine.story(story) is None:
                    stale.add(story)
                else:
                    stale.discard(story)
            yield []

        stored = engine.stories()  # It reads ahead, so each record is looked up again when its step comes.
        while step := [decode_record(each).story for each in islice(stored, _STORIES_IN_A_STEP)]:
            yield [(story, current) for story in step if (current := engine.story(story))]

        while stale:
            # An expired story that the engine has yet to remove will get its tombstone from the engine.
            while engine.first_needed_number < engine.first_live_number:
                yield []
            step = [stale.pop() for _ in range(min(len(stale), _STORIES_IN_A_STEP))]
            yield [(story, None) for story in step if story not in self._ended and engine.story(story) is None]

    def _is_ours(self, record: KafkaRecord, predecessor: str | None) -> bool:
        """Says whether a record is that of a story which this shard must keep or end.

        An earlier app may have left records in the topic. The predecessor may have had other shards, so its stories
        go by scope.
        """
        writer = _writer_of(record)
        if not record.value or record.key is None:
            return False
        if predecessor and Names(predecessor).is_shard_transaction(writer):
            return shard_of(decode_record(record.value).scope, self._runtime.layout.shards) == self._shard
        return writer == self._writer

    def _read(self, target: Target) -> Iterator[list[KafkaRecord]]:
        """Yields what the topic held before this owner wrote to it, in steps, none of which blocks for long."""
        cluster = self._runtime.cluster
        partitions = [(target.name, number) for number in range(target.partitions)]
        starts, ends = cluster.starts(partitions), cluster.ends(partitions)
        unread = {partition for partition in partitions if starts[partition] < ends[partition]}
        with closing(cluster.clients.consumer(self._runtime.names.owners_group)) as consumer:
            consumer.assign([TopicPartition(*partition, OFFSET_BEGINNING) for partition in unread])
            while unread:
                records = []
                for message in consumer.consume(_STORIES_IN_A_STEP, 0.02):
                    error, partition = message.error(), (target.name, message.partition() or 0)
                    if error is not None and error.code() != KafkaError._PARTITION_EOF:
                        raise broker_error(error, f"read {target.name}")
                    if (message.offset() or 0) >= ends[partition]:
                        unread.discard(partition)
                    elif error is None:
                        records.append(as_record(message))
                yield records
