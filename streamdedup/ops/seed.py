"""`seed`: loads history into a stopped app's index. It writes to no output."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

import numpy as np

from streamdedup.engine.analysis import Analyzer
from streamdedup.engine.engine import Arrival
from streamdedup.errors import BrokerError
from streamdedup.index.clock import COUNT_BITS
from streamdedup.kafka.cluster import Cluster
from streamdedup.model import Document, Verdict
from streamdedup.ops.stand_in import ShardCopy, copy_of_shard, require_current, shards_of
from streamdedup.service.config import AppConfig
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import share_of
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.story_topic import require_unshared
from streamdedup.service.topics import TopicFinder, require_shard_count


def seed_documents(cluster: Cluster, config: AppConfig, batches: Iterable[list[Document]]) -> Iterator[Counter[str]]:
    """Indexes documents as the owner would. Each must have a time. Raises `BrokerError` if the app is running.

    As each batch is committed, it yields how many were `indexed`, were `known` already, or had `expired`.
    """
    names = config.names
    cluster.require_group(names.owners_group)
    if cluster.active_groups([names.owners_group]):
        raise BrokerError(f"app {names.app_id} is running; stop it, seed, and start it again")
    if existing := shards_of(cluster, names, None):
        require_current(names, existing)
    found = {changelog.shard: checkpoint for changelog, checkpoint in existing}
    require_unshared(cluster, config, found.get(0))

    finder = TopicFinder(cluster, cluster.describe(config.topics.inputs).values())
    topic = finder.changelog(config.app, sharded=False, window=config.index.window)
    shards = topic.partitions
    require_shard_count(topic.name, shards, config.app, sharded=True)  # Any count will do, if --shards agrees.
    of_new_shard = Checkpoint(dict(Analyzer(config.match).identity), shards)
    config = dataclasses.replace(config, index=share_of(config.index, shards))
    with ExitStack() as stack:
        seeders = []
        for shard in range(shards):
            changelog, checkpoint = Changelog(cluster, names, shard), found.get(shard, of_new_shard)
            copy = stack.enter_context(copy_of_shard(cluster, config, changelog, checkpoint))
            if story_topic := copy.config.topics.story_topic:
                finder.stories(story_topic)  # Creates it if it is missing.
            seeders.append(_Seeder(copy, stack.enter_context(copy.owned())))
        for documents in batches:
            by_shard = defaultdict(list)
            for document in (each for record in documents for each in record.in_each_scope()):
                by_shard[shard_of(document.scope, shards)].append(document)
            for shard, its_documents in by_shard.items():
                yield seeders[shard].add(its_documents)


class _Seeder:
    """Loads one shard. It passes over the messages that the shard had when it began, so a rerun counts none twice."""

    def __init__(self, copy: ShardCopy, writer: ShardWriter) -> None:
        self._copy, self._writer, engine = copy, writer, copy.engine
        logged = ((Verdict(*each.judged), each) for each in engine.log.pages.all_details() if each.judged)
        marks = (_mark(verdict.id, each.source, each.scope, verdict.fingerprint) for verdict, each in logged)
        self._marks, self._unmatched = np.unique(np.fromiter(marks, np.int64), return_counts=True)
        # Once a feed has set the clock, history must not move it: that would expire what a backlog still needs.
        self._has_feed = bool(copy.checkpoint.topics and engine.clock)
        # Otherwise an earlier seed has, and what lies a window behind it is in the log no more.
        self._first_live_time = 0 if self._has_feed else engine.first_live_number >> COUNT_BITS

    def add(self, documents: list[Document]) -> Counter[str]:
        engine, arrival = self._copy.engine, Arrival([], is_history=True) if self._has_feed else None
        live = [each for each in documents if not self._first_live_time or (each.time or 0) >= self._first_live_time]
        batch = engine.prepare(live, arrival=arrival)
        new = [each for each, shown in zip(live, batch.shown_fingerprints, strict=True) if not self._match(each, shown)]
        indexed = 0
        if new:
            decision = engine.decide(batch if len(new) == len(live) else engine.prepare(new, arrival=arrival))
            self._writer.commit(self._copy.checkpoint, decision)
            indexed = sum(not verdict.is_duplicate for verdict in decision.verdicts)
        return Counter(indexed=indexed, known=len(live) - indexed, expired=len(documents) - len(live))

    def _match(self, document: Document, fingerprint: str) -> bool:
        """Pairs the document with an entry of the log, if one is left that is just like it."""
        mark = _mark(document.id, document.source, document.scope, fingerprint)
        at = int(self._marks.searchsorted(mark))
        if at == len(self._marks) or self._marks[at] != mark or not self._unmatched[at]:
            return False
        self._unmatched[at] -= 1
        return True


def _mark(id: str, source: str, scope: str, fingerprint: str | None) -> int:
    """A message with no id of its own has its source for one, which changes if the file is moved."""
    return hash(("" if id == source else id.encode(errors="replace"), scope.encode(errors="replace"), fingerprint))
