"""What `seed`, `forget` and `release` share: they change an app's index by standing in for a shard's owner.

Each takes the shard's transactional id, and appends a transaction to its changelog. That fences a running owner,
which pauses, restores the change as a standby would, and goes on.
"""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Literal, TypeVar

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.decision import Decision
from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.methods.settings import MatchSettings
from streamdedup.service.names import Names
from streamdedup.service.settings import TopicSettings
from streamdedup.service.state.changelog import CHANGES, Changelog, changelogs_of
from streamdedup.service.state.checkpoint import UNLIMITED, Checkpoint, Phase
from streamdedup.service.state.replica import Replica
from streamdedup.service.story_topic import send_stories
from streamdedup.stories.settings import StorySettings

T = TypeVar("T")

_ATTEMPTS = 5
# If a command is killed while the app is stopped, its open transaction holds up the outputs' readers this long.
_TRANSACTION_TIMEOUT = timedelta(seconds=15)


def as_owner(
    cluster: Cluster, names: Names, shard: int, targets: Collection[Target], act: Callable[[TransactionalProducer], T]
) -> T:
    """Fences the shard's owner, and calls `act` with the producer. It has about two seconds to commit.

    If the owner fences us in turn, or a commit's outcome is unknown, `act` is called again with a new producer.
    """
    transactional_id = names.shard_transaction(shard)
    attempts_left = _ATTEMPTS
    while True:
        try:
            with TransactionalProducer(cluster, transactional_id, targets, _TRANSACTION_TIMEOUT) as producer:
                return act(producer)
        except (KafkaException, RetriableError) as error:
            attempts_left -= 1
            if not attempts_left or not isinstance(as_broker_error(error), RetriableError):
                raise
            time.sleep(1)


def current_checkpoint(changelog: Changelog, names: Names, fenced: bool = False) -> Checkpoint | None:
    """Returns the shard's last checkpoint, if it has one. Raises `BrokerError` if the app has been replaced."""
    checkpoint = changelog.last_checkpoint(fenced)
    if checkpoint and checkpoint.successor:
        raise BrokerError(
            f"app {names.app_id} was replaced by {checkpoint.successor}, which has an index of its own; "
            f"use --app-id {checkpoint.successor}"
        )
    return checkpoint


def require_changelogs(cluster: Cluster, names: Names) -> list[Changelog]:
    """Returns each shard's changelog. Raises `BrokerError` for an app that has never run."""
    changelogs = changelogs_of(cluster, names)
    if not changelogs:
        raise never_ran(names)
    return changelogs


def never_ran(names: Names) -> BrokerError:
    return BrokerError(f"app {names.app_id} has never run on this cluster; check --app-id")


class ShardCopy:
    """A shard's index in a temporary directory, so that a command can decide as the owner would.

    The `template` gives the story settings, and is the first checkpoint of a shard that has none. `targets` are the
    topics that `append` writes to.
    """

    def __init__(self, cluster: Cluster, names: Names, shard: int, engine: Engine, template: Checkpoint) -> None:
        self._cluster, self._names, self._template = cluster, names, template
        self.engine = engine
        self.changelog = Changelog(cluster, names, shard)
        self.replica = Replica(engine, self.changelog, self._check)
        self.targets = find_targets(cluster, [name for name in (names.changelog, template.story_topic) if name])

    @property
    def checkpoint(self) -> Checkpoint:
        return self.replica.checkpoint or self._template

    @property
    def value_bytes(self) -> int:
        """How large a changelog record may be."""
        return self.targets[self._names.changelog].value_bytes

    def catch_up(self, fenced: bool = False) -> None:
        """Restores what has been committed. Once the owner is `fenced`, nothing can be added behind that."""
        self.replica.restore(self.changelog.end(stable=not fenced), self._cluster.check_stop)

    def append(self, producer: TransactionalProducer, decision: Decision) -> Checkpoint:
        """Adds a decision's story records and changes to the open transaction. Returns the checkpoint that ends it."""
        checkpoint, topic = self.checkpoint, self._template.story_topic
        if topic != checkpoint.story_topic:  # With no id, the next owner brings the whole topic into line.
            checkpoint = replace(checkpoint, story_topic=topic, story_topic_id=None)
        if topic and topic in self.targets and checkpoint.phase is not Phase.WARMING_UP:
            writer = self._names.shard_transaction(self.changelog.shard)
            send_stories(producer, topic, writer, decision.story_records)
        if checkpoint.format == "1":
            checkpoint = replace(checkpoint, start_at_upgrade=self.changelog.start())
        checkpoint = checkpoint.after(decision.changes, self.engine.first_needed_number)
        self.changelog.append(producer, CHANGES, decision.changes.encode(self.value_bytes), checkpoint)
        return checkpoint

    def _check(self, found: Checkpoint) -> None:
        found.require_fits(self._names.app_id, Checkpoint(dict(self.engine.analyzer.identity), self._template.shards))


@contextmanager
def copy_of_shard(
    cluster: Cluster,
    names: Names,
    shard: int,
    template: Checkpoint,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
) -> Iterator[ShardCopy]:
    """Restores a shard, which reads its whole changelog. Raises `StateError` if the app has other `match` settings.

    The `template` says how stories are grouped and whether they have a topic, whatever `stories` does.
    """
    has_topic = template.story_topic is not None
    grouping: Literal["copies", "events"] = "events" if template.stories == "events" else "copies"
    keeps_records = stories.keeps_records or has_topic
    stories = dataclasses.replace(stories, stories=grouping, keeps_records=keeps_records, keeps_titles=has_topic)
    with Engine(None, match, index, stories, owner={"command": "amend"}) as engine:
        copy = ShardCopy(cluster, names, shard, engine, template)
        with closing(copy.replica):
            copy.catch_up()
            copy.catch_up()  # What the owner wrote meanwhile, so that little is left to read while it is fenced.
            yield copy


def with_window(index: IndexSettings, window_ms: int) -> IndexSettings:
    """Returns `index` with a window as a checkpoint holds it. An app that is only seeded has none yet."""
    if window_ms == 0:
        return index
    return dataclasses.replace(index, window=None if window_ms == UNLIMITED else timedelta(milliseconds=window_ms))


def with_stories(checkpoint: Checkpoint, topics: TopicSettings, stories: StorySettings) -> Checkpoint:
    """Returns `checkpoint` with the options' story settings, wherever the app has none of its own yet."""
    if checkpoint.format == "1":  # It has no stories, and no place for these.
        return checkpoint
    grouping = stories.stories if checkpoint.stories == StorySettings().stories else checkpoint.stories
    return replace(checkpoint, stories=grouping, story_topic=checkpoint.story_topic or topics.story_topic)
