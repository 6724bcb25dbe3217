"""`seed`: loads history into a stopped app's index. It writes to no output."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from msgspec.structs import replace

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.index.changes import Changes
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.ops import format_1
from streamdedup.ops.amendment import ShardCopy, copy_of_shard, current_checkpoint, with_stories, with_window
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import TopicSettings
from streamdedup.service.state.changelog import CHANGES, changelogs_of
from streamdedup.service.state.checkpoint import Checkpoint, stored_window
from streamdedup.service.state.replica import share_of
from streamdedup.service.topics import TopicFinder, require_shard_count
from streamdedup.stories.settings import StorySettings


def seed_documents(
    cluster: Cluster,
    app: AppSettings,
    topics: TopicSettings,
    batches: Iterable[list[Document]],
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
) -> Iterator[Verdict]:
    """Indexes documents as the owner would, and yields each verdict once it is committed. Each must have a time.

    Raises `BrokerError` if the app is running. An app in format 1 stays in it, so that its release can still run it.
    """
    names = app.names
    cluster.require_group(names.owners_group)
    if cluster.active_groups([names.owners_group]):
        raise BrokerError(f"app {names.app_id} is running; stop it, seed, and start it again")
    found = {changelog.shard: current_checkpoint(changelog, names) for changelog in changelogs_of(cluster, names)}
    existing = next(filter(None, found.values()), None)
    if existing and existing.window > stored_window(index.window):  # A shorter one would expire the app's documents.
        index = with_window(index, existing.window)

    finder = TopicFinder(cluster, cluster.describe(topics.inputs).values())
    changelog = finder.changelog(app, sharded=False, window=index.window)
    shards = changelog.partitions
    require_shard_count(changelog.name, shards, app, sharded=True)  # Any count will do, if --shards agrees.
    of_new_shard = Checkpoint(existing.identity if existing else dict(Analyzer(match).identity), shards)
    share = share_of(index, shards)
    with ExitStack() as stack:
        seeders = []
        for shard in range(shards):
            template = with_stories(found.get(shard) or of_new_shard, topics, stories)
            if template.story_topic:
                finder.stories(template.story_topic)  # Creates it if it is missing.
            copy = stack.enter_context(copy_of_shard(cluster, names, shard, template, match, share, stories))
            producer = TransactionalProducer(cluster, names.shard_transaction(shard), copy.targets.values())
            seeders.append(_Seeder(copy, stack.enter_context(producer)))
        for documents in batches:
            by_shard: dict[int, list[Document]] = {}
            for document in documents:
                by_shard.setdefault(shard_of(document.scope, shards), []).append(document)
            for shard, its_documents in by_shard.items():
                yield from seeders[shard].add(its_documents)


class _Seeder:
    """Owns one shard, by a `producer` that has fenced any earlier owner."""

    def __init__(self, copy: ShardCopy, producer: TransactionalProducer) -> None:
        self._copy, self._producer = copy, producer
        copy.catch_up(fenced=True)
        copy.replica.close()

    def add(self, documents: list[Document]) -> list[Verdict]:
        """Commits one batch."""
        copy, producer, engine = self._copy, self._producer, self._copy.engine
        producer.begin()
        if copy.checkpoint.format == "1":
            prints = engine.analyzer.method.fingerprint_as_format_1(documents)
            decision = engine.decide(engine.prepare(documents, engine.analyzer.join(prints.split())))
            start = format_1.Position(copy.checkpoint.clock, copy.checkpoint.last_number)
            values = format_1.encode_changes(documents, prints, decision.verdicts, start, copy.value_bytes)
            changes = Changes.decode(values)
            checkpoint = replace(copy.checkpoint, clock=changes.clock, last_number=changes.last_number)
            copy.changelog.append(producer, CHANGES, values, checkpoint)
        else:
            decision = engine.decide(engine.prepare(documents))
            changes, checkpoint = decision.changes, copy.append(producer, decision)
        producer.commit()
        copy.replica.apply(changes, checkpoint, producer.last_offset)
        return decision.verdicts
