"""How a command reads or changes an app's index: it restores a copy of a shard, and stands in for that shard's owner.

Taking the shard's transactional id fences a running owner, which pauses, restores the change as a standby would, and
goes on.
"""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from datetime import datetime, timedelta
from typing import TypeVar

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.index.settings import UNLIMITED
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.methods.settings import MatchSettings
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import Names
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import Changelog, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.story_topic import require_unshared

T = TypeVar("T")

# If a command is killed, its open transaction holds up the readers of the topics that it wrote for this long.
TRANSACTION_TIMEOUT = timedelta(seconds=10)
_ATTEMPTS = 5


class ShardCopy:
    """A shard's index in a temporary directory. `config` has the app's own settings, where it records them."""

    def __init__(self, cluster: Cluster, config: AppConfig, changelog: Changelog, found: Checkpoint, engine: Engine):
        self._cluster, self._found = cluster, found
        self.config, self.changelog, self.engine = config, changelog, engine
        self.replica = Replica(engine, changelog, self._check)

    @property
    def checkpoint(self) -> Checkpoint:
        """What the next commit builds on."""
        checkpoint, topic = self.replica.checkpoint or self._found, self.config.topics.story_topic
        checkpoint = replace(checkpoint, stories=self.config.stories.stories, prefer=self.config.stories.prefer)
        if topic == checkpoint.story_topic:
            return checkpoint
        return replace(checkpoint, story_topic=topic, story_topic_id=None)  # So the next owner repairs that topic.

    def catch_up(self, fenced: bool = False) -> None:
        """Restores what has been committed. Once the owner is `fenced`, nothing can be added behind that."""
        self.replica.restore(self.changelog.end(stable=not fenced), self._cluster.check_stop)

    @contextmanager
    def owned(self, targets: Collection[Target] | None = None) -> Iterator[ShardWriter]:
        """Fences the shard's owner, and catches up. A running owner takes the shard back after about two seconds.

        By default the writer can write to the changelog and the story topic.
        """
        require_unshared(self._cluster, self.config, self._found)
        if targets is None:
            names = filter(None, [self.changelog.topic, self.config.topics.story_topic])
            targets = find_targets(self._cluster, list(names)).values()
        with ShardWriter(self._cluster, self.changelog, targets, self.replica, TRANSACTION_TIMEOUT) as writer:
            self.catch_up(fenced=True)
            self.replica.close()
            yield writer

    def _check(self, found: Checkpoint) -> None:
        ours = Checkpoint(dict(self.engine.analyzer.identity), self._found.shards)
        found.require_fits(self.config.names.app_id, ours)


@contextmanager
def copy_of_shard(
    cluster: Cluster, config: AppConfig, changelog: Changelog, found: Checkpoint, since: datetime | None = None
) -> Iterator[ShardCopy]:
    """Restores a shard, which reads its whole changelog, or else what was written `since`.

    `found` is its last checkpoint, or that of a new app. Raises `StateError` if `config` has other matching settings.
    """
    window = timedelta(milliseconds=found.window) if found.window < UNLIMITED else None
    stories = config.stories if found.stories != "events" else dataclasses.replace(config.stories, stories="events")
    config = dataclasses.replace(
        config,
        index=dataclasses.replace(config.index, window=window) if found.window else config.index,
        stories=dataclasses.replace(stories, prefer=found.prefer or stories.prefer),
        topics=dataclasses.replace(config.topics, story_topic=found.story_topic or config.topics.story_topic),
    )
    with Engine(None, config.match, config.index, config.stories, owner={"command": "stand-in"}) as engine:
        copy = ShardCopy(cluster, config, changelog, found, engine)
        with closing(copy.replica):
            if since:
                offsets = cluster.offsets_at([changelog.partition], int(since.timestamp() * 1000))
                copy.replica.offset, copy.replica.checkpoint = offsets[changelog.partition], found
            copy.catch_up()
            copy.catch_up()  # What the owner wrote meanwhile, so that little is left to read while it is fenced.
            yield copy


def with_method_of(found: Checkpoint, config: AppConfig) -> AppConfig:
    """Returns the configuration with the matching settings that the app was started with."""
    return dataclasses.replace(config, match=MatchSettings.from_identity(found.identity, config.match))


def shards_of(cluster: Cluster, names: Names, scope: str | None) -> list[tuple[Changelog, Checkpoint]]:
    """Returns the shard of a scope, or all shards, each with its last checkpoint. It leaves out any that has none."""
    changelogs = changelogs_of(cluster, names)
    if changelogs and scope is not None:
        changelogs = [changelogs[shard_of(scope, len(changelogs))]]
    return [(changelog, found) for changelog in changelogs if (found := changelog.last_checkpoint())]


def require_current(names: Names, shards: Collection[tuple[Changelog, Checkpoint]]) -> None:
    """Raises `BrokerError` for an app that has no shards, or has been replaced."""
    if not shards:
        raise BrokerError(f"app {names.app_id} has never run on this cluster; check --app-id")
    for _, checkpoint in shards:
        checkpoint.require_not_replaced(names.app_id)


def retried(act: Callable[[], T]) -> T:
    """Calls `act` again if the owner has fenced it in turn, or the outcome of its commit is unknown."""
    for _ in range(_ATTEMPTS - 1):
        try:
            return act()
        except (KafkaException, RetriableError) as error:
            if not isinstance(as_broker_error(error), RetriableError):
                raise
            time.sleep(1)
    return act()
