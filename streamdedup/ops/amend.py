"""Changes to an app's index from outside its service: `seed` and `forget`. Both write only to the changelog."""

import dataclasses
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.index.changes import Changes
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, explained
from streamdedup.kafka.topics import Target, find_targets
from streamdedup.kafka.transaction import Transactions
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.service.input.handoff import shard_of
from streamdedup.service.state.changelog import CHANGES, FORGET, Changelog, decode_numbers, encode_numbers
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica, share_of
from streamdedup.service.topics import TopicFinder

_ATTEMPTS = 5


def seed(
    cluster: Cluster, batches: Iterable[list[Document]], match: MatchSettings, index: IndexSettings
) -> Iterator[Verdict]:
    """Indexes documents as the owner would, and yields each verdict once it is committed. The app must be stopped."""
    names = cluster.settings.names
    cluster.connect()
    cluster.require_group(names.owners_group)
    if names.owners_group in cluster.active_groups():
        raise BrokerError(f"app {names.app_id} is running; stop it, seed, and start it again")
    target = TopicFinder(cluster, (), [names.changelog]).changelog(cluster.settings, False, index.window)
    with ExitStack() as stack:
        seeders = [
            _Seeder(cluster, target, shard, match, share_of(index, target.partitions), stack)
            for shard in range(target.partitions)
        ]
        for documents in batches:
            shards = [shard_of(document.scope, len(seeders)) for document in documents]
            for shard in set(shards):
                yield from seeders[shard].add(
                    [each for each, its in zip(documents, shards, strict=True) if its == shard]
                )


class _Seeder:
    """Owns one shard, with a temporary index."""

    def __init__(
        self, cluster: Cluster, target: Target, shard: int, match: MatchSettings, index: IndexSettings, stack: ExitStack
    ) -> None:
        names = cluster.settings.names
        engine = stack.enter_context(Engine(None, match, index, owner={"command": "seed"}))
        self._target, self._blank = target, Checkpoint(dict(engine.analyzer.identity), target.partitions)
        self._transactions = stack.enter_context(Transactions(cluster, names.shard_transaction(shard), [target]))
        changelog = Changelog(cluster, names, shard)
        self._replica = Replica(engine, changelog, lambda found: found.require_fits(names.app_id, self._blank))
        with closing(self._replica):
            self._replica.restore(changelog.end(), cluster.check_stop)

    def add(self, documents: list[Document]) -> list[Verdict]:
        replica, transactions = self._replica, self._transactions
        decision = replica.engine.decide(replica.engine.prepare(documents))
        verdicts, changes = decision.verdicts, decision.changes
        checkpoint = replace(replica.checkpoint or self._blank, clock=changes.clock, last_number=changes.last_number)
        transactions.begin()
        replica.changelog.append(transactions, CHANGES, changes.encode(self._target.value_bytes), checkpoint)
        transactions.commit()
        replica.apply(changes, checkpoint, transactions.last_offset)
        return verdicts


@dataclasses.dataclass(frozen=True)
class Forgotten:
    id: str
    source: str


def forget(cluster: Cluster, ids: Collection[str]) -> list[Forgotten]:
    """Takes out every indexed document with one of these ids. Each later verdict, on any replica, is without them."""
    names = cluster.settings.names
    cluster.connect()
    if not (target := find_targets(cluster, [names.changelog]).get(names.changelog)):
        raise BrokerError(f"app {names.app_id} has never run on this cluster; check --app-id")
    forgotten: list[Forgotten] = []
    for shard in range(target.partitions):
        changelog = Changelog(cluster, names, shard)
        if found := _find(changelog, set(ids)):
            _append_forgetting(cluster, target, changelog, list(found))
            forgotten += found.values()
    return forgotten


def _find(changelog: Changelog, ids: set[str]) -> dict[int, Forgotten]:
    """The index cannot look up an id, so this reads the whole changelog."""
    found: dict[int, Forgotten] = {}
    for entry in changelog.read(changelog.start(), changelog.end(stable=True)):
        if entry.kind == CHANGES:
            documents = Changes.decode([entry.value]).documents()
            found |= {number: Forgotten(name, source) for number, name, source in documents if name in ids}
        elif entry.kind == FORGET:
            for number in decode_numbers([entry.value]):
                found.pop(number, None)
    return found


def _append_forgetting(cluster: Cluster, target: Target, changelog: Changelog, numbers: list[int]) -> None:
    """This fences a live owner, which therefore restores the removal before it commits again."""
    transactional_id = cluster.settings.names.shard_transaction(changelog.shard)
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            with Transactions(cluster, transactional_id, [target]) as transactions:
                checkpoint = changelog.last_checkpoint(fenced=True)
                assert checkpoint, "documents were found, and every transaction ends in a checkpoint"
                transactions.begin()
                changelog.append(transactions, FORGET, encode_numbers(numbers), checkpoint)
                transactions.commit()
                return
        except (KafkaException, RetriableError) as error:
            if not (attempts_left and isinstance(explained(error), RetriableError)):
                raise
            time.sleep(1)  # The owner has fenced us in turn.
