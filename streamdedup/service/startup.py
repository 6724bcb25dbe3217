"""Checks that come before any topic or state is made, so that a process started by mistake leaves nothing behind."""

import logging
from collections.abc import Iterable, Mapping

from streamdedup.errors import BrokerError
from streamdedup.kafka.topics import find_targets
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.topic_rules import ordering_problem
from streamdedup.service.topics import shards_of_new_app

log = logging.getLogger(__name__)


def check_app(runtime: Runtime, groups: Iterable[str], identity: Mapping[str, str]) -> Checkpoint | None:
    """Returns shard 0's last checkpoint, if the app has one. Raises if this process does not suit the app."""
    cluster, names, is_sharded = runtime.cluster, runtime.names, runtime.settings.is_sharded
    cluster.connect()
    for group in groups:
        cluster.require_group(group)
    changelog = cluster.describe([names.changelog]).get(names.changelog)
    last = runtime.changelog(0).last_checkpoint() if changelog else None
    if last:
        last.require_fits(names.app_id, Checkpoint(dict(identity), last.shards, is_sharded))
    inputs_read = last.topics if last else {}
    if inputs_read and (new := [name for name in runtime.topics.inputs if name not in inputs_read]):
        log.warning(
            "app %s has run before, but never on %s; a separate feed needs an --app-id of its own",
            names.app_id,
            ", ".join(new),
        )

    if is_sharded:
        shards = changelog.partitions if changelog else shards_of_new_app(runtime.app, is_sharded)
        unique = find_targets(cluster, [runtime.topics.unique_topic]).get(runtime.topics.unique_topic)
        if problem := ordering_problem(unique, shards):
            if not inputs_read:
                raise BrokerError(problem)
            log.warning("%s", problem)
    return last
