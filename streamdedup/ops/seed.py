"""`seed`: loads history into a stopped app's index. It writes to no output."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.model import Document, Verdict
from streamdedup.ops.amendment import copy_of_shard, current_checkpoint
from streamdedup.service.config import AppConfig
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import share_of
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.topics import TopicFinder, require_shard_count


def seed_documents(cluster: Cluster, config: AppConfig, batches: Iterable[list[Document]]) -> Iterator[Verdict]:
    """Indexes documents as the owner would, and yields each verdict once it is committed. Each must have a time.

    Raises `BrokerError` if the app is running.
    """
    names = config.names
    cluster.require_group(names.owners_group)
    if cluster.active_groups([names.owners_group]):
        raise BrokerError(f"app {names.app_id} is running; stop it, seed, and start it again")
    found = {changelog.shard: current_checkpoint(changelog, names) for changelog in changelogs_of(cluster, names)}

    finder = TopicFinder(cluster, cluster.describe(config.topics.inputs).values())
    changelog = finder.changelog(config.app, sharded=False, window=config.index.window)
    shards = changelog.partitions
    require_shard_count(changelog.name, shards, config.app, sharded=True)  # Any count will do, if --shards agrees.
    of_new_shard = Checkpoint(dict(Analyzer(config.match).identity), shards)
    config = dataclasses.replace(config, index=share_of(config.index, shards))
    with ExitStack() as stack:
        copies, writers = [], []
        for shard in range(shards):
            checkpoint = found.get(shard) or of_new_shard
            if story_topic := checkpoint.story_topic or config.topics.story_topic:
                finder.stories(story_topic)  # Creates it if it is missing.
            copy = stack.enter_context(copy_of_shard(cluster, config, shard, checkpoint))
            writers.append(
                stack.enter_context(ShardWriter(cluster, copy.changelog, copy.targets.values(), copy.replica))
            )
            copy.catch_up(fenced=True)
            copy.replica.close()
            copies.append(copy)
        for documents in batches:
            by_shard = defaultdict(list)
            for document in documents:
                by_shard[shard_of(document.scope, shards)].append(document)
            for shard, its_documents in by_shard.items():
                engine = copies[shard].engine
                decision = engine.decide(engine.prepare(its_documents))
                writers[shard].commit(copies[shard].checkpoint, decision)
                yield from decision.verdicts
