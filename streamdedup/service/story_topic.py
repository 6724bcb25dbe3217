"""`--story-topic`: a compacted topic that holds each live story's current record."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice

from confluent_kafka import OFFSET_BEGINNING, KafkaError, Message, TopicPartition
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.failures import broker_error
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.input.records import as_record
from streamdedup.service.names import Names
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.stories.record import decode_record

StoryUpdate = tuple[str, bytes | None]  # A story, and its record or a tombstone.

_WRITER = "dedup-writer"
_STORIES_IN_A_STEP = 2000
_BY_KEY = -1


def send_stories(producer: TransactionalProducer, topic: str, writer: str, updates: Iterable[StoryUpdate]) -> None:
    """Adds records to the open transaction. `writer` is the shard's transactional id."""
    headers = [(_WRITER, writer)]
    for story, record in updates:
        producer.send(topic, record, story.encode(), _BY_KEY, 0, headers)


class StoryPublisher:
    """Writes one shard's stories, from its owner's thread. With no `target` it writes nothing.

    A topic that does not yet match the index is brought into line alongside the feed, a step with each batch. That is
    so when the topic is new to the app, was left out for a while, or was written by the app that this one replaces.
    """

    def __init__(self, runtime: Runtime, engine: Engine, shard: int, target: Target | None) -> None:
        self._runtime, self._engine, self._shard, self._target = runtime, engine, shard, target
        self._writer = runtime.names.shard_transaction(shard)
        self._steps: Generator[list[str], None, None] | None = None

    def begin(self, checkpoint: Checkpoint) -> Checkpoint:
        """Notes the topic in a new owner's checkpoint, and whether it still matches the index."""
        if self._target is None:
            return replace(checkpoint, story_topic=None, story_topic_id=None)
        name, known_id = self._target.name, checkpoint.story_topic_id
        is_same = checkpoint.story_topic == name and known_id is not None and same_topic(known_id, self._target.id)
        return replace(checkpoint, story_topic=name, story_topic_id=known_id if is_same else None)

    def is_catching_up(self, checkpoint: Checkpoint) -> bool:
        return self._writes(checkpoint) and checkpoint.story_topic_id is None

    def plan(self, changed: Sequence[StoryUpdate], checkpoint: Checkpoint) -> tuple[Sequence[StoryUpdate], Checkpoint]:
        """Returns what to write with a batch that is decided and not yet applied, and the checkpoint to go with it."""
        if self._target is None or not self._writes(checkpoint):
            return [], checkpoint
        if not self.is_catching_up(checkpoint):
            return changed, checkpoint
        self._steps = self._steps or self._stories_to_rewrite(self._target, checkpoint.replaces)
        stories = next(self._steps, None)
        if stories is None:
            return changed, replace(checkpoint, story_topic_id=self._target.id)
        current = {story: self._engine.story(story) for story in stories}
        return list((current | dict(changed)).items()), checkpoint

    def send(self, producer: TransactionalProducer, updates: Sequence[StoryUpdate]) -> None:
        if self._target:
            send_stories(producer, self._target.name, self._writer, updates)

    def close(self) -> None:
        if self._steps:
            self._steps.close()

    def _writes(self, checkpoint: Checkpoint) -> bool:
        return self._target is not None and checkpoint.phase is not Phase.WARMING_UP

    def _stories_to_rewrite(self, target: Target, predecessor: str | None) -> Generator[list[str], None, None]:
        """Yields, a step at a time, the stories in the topic that are no longer live, and then all the live ones."""
        for messages in self._read(target):
            ours = [story for message in messages if (story := self._story_if_ours(message, predecessor))]
            yield [story for story in ours if self._engine.story(story) is None]
        records = self._engine.stories()
        while stories := [decode_record(record).story for record in islice(records, _STORIES_IN_A_STEP)]:
            yield stories

    def _story_if_ours(self, message: Message, predecessor: str | None) -> str | None:
        """Another app may share the topic. The predecessor may have had other shards, so its stories go by scope."""
        record = as_record(message)
        writer = (dict(record.headers).get(_WRITER) or b"").decode(errors="replace")
        if not record.value or record.key is None:
            return None
        if writer == self._writer:
            return record.key.decode()
        if predecessor and writer.rstrip("0123456789") + "0" == Names(predecessor).shard_transaction(0):
            story = decode_record(record.value)
            return story.story if shard_of(story.scope, self._runtime.layout.shards) == self._shard else None
        return None

    def _read(self, target: Target) -> Iterator[list[Message]]:
        """Yields the topic's records in steps, none of which blocks for long, until each partition's end."""
        unread = set(range(target.partitions))
        with closing(self._runtime.cluster.clients.consumer(self._runtime.names.owners_group)) as consumer:
            consumer.assign([TopicPartition(target.name, number, OFFSET_BEGINNING) for number in unread])
            while unread:
                records = []
                for message in consumer.consume(_STORIES_IN_A_STEP, 0.02):
                    error = message.error()
                    if error is None:
                        records.append(message)
                    elif error.code() == KafkaError._PARTITION_EOF:
                        unread.discard(message.partition() or 0)
                    else:
                        raise broker_error(error, f"read {target.name}")
                yield records
