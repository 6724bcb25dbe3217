"""What `seed`, `forget` and `release` share: they change an app's index by standing in for a shard's owner.

Each takes the shard's transactional id, and appends a transaction to its changelog. That fences a running owner,
which pauses, restores the change as a standby would, and goes on.
"""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import TypeVar

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.index.settings import UNLIMITED
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, as_broker_error
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import Names
from streamdedup.service.state.changelog import Changelog, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.state.writer import ShardWriter

T = TypeVar("T")

_ATTEMPTS = 5
# If a command is killed while the app is stopped, its open transaction holds up the outputs' readers this long.
_TRANSACTION_TIMEOUT = timedelta(seconds=15)


def as_owner(
    cluster: Cluster,
    changelog: Changelog,
    targets: Collection[Target],
    act: Callable[[ShardWriter], T],
    replica: Replica | None = None,
) -> T:
    """Fences the shard's owner, and calls `act` with the writer. It has about two seconds to commit.

    If the owner fences us in turn, or a commit's outcome is unknown, `act` is called again with a new writer.
    """
    attempts_left = _ATTEMPTS
    while True:
        try:
            with ShardWriter(cluster, changelog, targets, replica, _TRANSACTION_TIMEOUT) as writer:
                return act(writer)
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
    topics that a decision is written to.
    """

    def __init__(self, cluster: Cluster, names: Names, shard: int, engine: Engine, template: Checkpoint) -> None:
        self._cluster, self._names, self._template = cluster, names, template
        self.engine = engine
        self.changelog = Changelog(cluster, names, shard)
        self.replica = Replica(engine, self.changelog, self._check)
        self.targets = find_targets(cluster, [name for name in (names.changelog, template.story_topic) if name])

    @property
    def checkpoint(self) -> Checkpoint:
        """What the next commit builds on."""
        checkpoint, topic = self.replica.checkpoint or self._template, self._template.story_topic
        if topic == checkpoint.story_topic:
            return checkpoint
        return replace(checkpoint, story_topic=topic, story_topic_id=None)  # So the next owner repairs that topic.

    def catch_up(self, fenced: bool = False) -> None:
        """Restores what has been committed. Once the owner is `fenced`, nothing can be added behind that."""
        self.replica.restore(self.changelog.end(stable=not fenced), self._cluster.check_stop)

    def _check(self, found: Checkpoint) -> None:
        found.require_fits(self._names.app_id, Checkpoint(dict(self.engine.analyzer.identity), self._template.shards))


@contextmanager
def copy_of_shard(cluster: Cluster, config: AppConfig, shard: int, found: Checkpoint) -> Iterator[ShardCopy]:
    """Restores a shard, which reads its whole changelog. Raises `StateError` if the app has other matching settings.

    `found` is its last checkpoint, or that of a new app. The window and the story settings are those that it records,
    and the configuration's only where it has none.
    """
    window = timedelta(milliseconds=found.window) if found.window < UNLIMITED else None
    index = dataclasses.replace(config.index, window=window) if found.window else config.index
    stories = dataclasses.replace(config.stories, stories="events") if found.stories == "events" else config.stories
    template = replace(found, stories=stories.stories, story_topic=found.story_topic or config.topics.story_topic)
    with Engine(None, config.match, index, stories, owner={"command": "amend"}) as engine:
        copy = ShardCopy(cluster, config.names, shard, engine, template)
        with closing(copy.replica):
            copy.catch_up()
            copy.catch_up()  # What the owner wrote meanwhile, so that little is left to read while it is fenced.
            yield copy
