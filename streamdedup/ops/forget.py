"""`forget`: takes messages out of all that every replica stores, and out of the story topic."""

from collections.abc import Collection, Iterator
from functools import partial
from typing import NamedTuple

from streamdedup.engine.forgetting import Trace
from streamdedup.kafka.cluster import Cluster
from streamdedup.ops.stand_in import ShardCopy, copy_of_shard, require_current, retried, shards_of, with_method_of
from streamdedup.service.config import AppConfig


class Forgotten(NamedTuple):
    """The messages that one shard had under a name. There are none if an earlier command has forgotten them."""

    name: str
    messages: list[Trace]


def forget_messages(
    cluster: Cluster, config: AppConfig, names: Collection[str], scope: str | None, dry_run: bool
) -> Iterator[Forgotten]:
    """Yields each id, address or source that a shard knows, once no replica will give its messages out again.

    Blocks while it restores each shard. Raises `BrokerError` for an app that never ran, or was replaced.
    """
    shards = shards_of(cluster, config.names, scope)
    require_current(config.names, shards)
    for changelog, found in shards:
        with copy_of_shard(cluster, with_method_of(found, config), changelog, found) as copy:
            traces = copy.engine.trace(names, scope)
            known = {trace.name for trace in traces} | copy.engine.log.pages.forgotten_among(names, scope)
            if traces and not dry_run:
                retried(partial(_commit, copy, traces))
        for name in sorted(known):
            messages = {(trace.id, trace.source, trace.scope): trace for trace in traces if trace.name == name}
            yield Forgotten(name, list(messages.values()))


def _commit(copy: ShardCopy, traces: list[Trace]) -> None:
    with copy.owned() as writer:
        writer.commit(copy.checkpoint, copy.engine.forget(traces))
