"""The one way to commit to a shard, for its owner and for the operator's commands."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Self

from msgspec.structs import replace

from streamdedup.engine.engine import Decision
from streamdedup.formats import CHANGELOG
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.records import BY_KEY
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import GroupCommit, TransactionalProducer
from streamdedup.monitor.metrics import Stage
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, Phase
from streamdedup.service.state.replica import Replica

WRITER_HEADER = "dedup-writer"  # On each record of the story topic: the transactional id of the shard that wrote it.


class ShardWriter:
    """Holds a shard's transactional id while it is used as a context manager, from one thread.

    Entering it fences whoever wrote the shard before, and settles that one's open transaction. So restore the
    `replica` after entering; without one, it can commit no decision. `targets` are all the topics that it may write,
    and `stage` times each step. After any exception, leave it: the next writer settles what was left open.
    """

    def __init__(
        self,
        cluster: Cluster,
        changelog: Changelog,
        targets: Collection[Target],
        replica: Replica | None = None,
        timeout: timedelta | None = None,
        stage: Callable[[Stage], AbstractContextManager[None]] = lambda _: nullcontext(),
    ) -> None:
        self._changelog, self._replica, self._stage = changelog, replica, stage
        self._targets = {target.name: target for target in targets}
        self._producer = TransactionalProducer(cluster, changelog.transactional_id, targets, timeout)

    def __enter__(self) -> Self:
        self._producer.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._producer.__exit__()

    @property
    def is_in_transaction(self) -> bool:
        return self._producer.is_open

    @contextmanager
    def transaction(
        self,
        checkpoint: Checkpoint,
        decision: Decision | None = None,
        offsets: GroupCommit | None = None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> Iterator[TransactionalProducer]:
        """Commits, all or nothing, what the block sends, the `decision`, the `checkpoint` and a group's `offsets`.

        It calls `meanwhile` when all is sent, and only the wait for the brokers is left.
        Raises `KafkaException` or `BrokerError`. Afterwards the replica has the checkpoint as it was committed.
        """
        producer, changelog, replica = self._producer, self._changelog, self._replica
        checkpoint = self._brought_up_to_date(checkpoint, decision)

        with self._stage("produce"):
            # 1. The offsets and the index's changes. Both take several round trips, so they set out first.
            producer.begin()
            if offsets:
                producer.send_offsets(offsets)
            if decision:
                values = decision.changes.encode(self._targets[changelog.topic].value_bytes)
                changelog.append(producer, values)

            # 2. The caller's records, such as the outputs; the changed stories; and last the checkpoint, from which
            # the next owner resumes.
            yield producer
            if decision:
                self._send_stories(checkpoint, decision)
            changelog.append_checkpoint(producer, checkpoint)

        # 3. Commit. From then on, all of it has happened.
        with self._stage("commit"):
            meanwhile()
            producer.commit()

        # 4. RocksDB comes last, so it is never ahead of Kafka. A crash before this write costs only a restore.
        if decision and replica:
            with self._stage("apply"):
                replica.apply(decision.changes, checkpoint, producer.last_offset)

    def commit(self, checkpoint: Checkpoint, decision: Decision | None = None) -> None:
        """Commits a transaction that holds nothing else."""
        with self.transaction(checkpoint, decision):
            pass

    def _brought_up_to_date(self, checkpoint: Checkpoint, decision: Decision | None) -> Checkpoint:
        """Gives a checkpoint this release's format, and the place where the decision leaves the index."""
        if checkpoint.start_at_upgrade is None:
            checkpoint = replace(checkpoint, start_at_upgrade=self._changelog.start())
        checkpoint = replace(checkpoint, identity=checkpoint.identity | {"format": str(CHANGELOG)})
        if decision is None:
            return checkpoint
        assert self._replica, "a decision comes from a replica's engine"
        needed_from = max(checkpoint.needed_from, self._replica.engine.first_needed_number)
        changes = decision.changes
        return replace(checkpoint, clock=changes.clock, last_number=changes.last_number, needed_from=needed_from)

    def _send_stories(self, checkpoint: Checkpoint, decision: Decision) -> None:
        topic = checkpoint.story_topic
        if topic and topic in self._targets and checkpoint.phase is not Phase.WARMING_UP:
            headers = [(WRITER_HEADER, self._changelog.transactional_id)]
            for story, record in decision.story_records:
                self._producer.send(topic, record, story.encode(), BY_KEY, 0, headers)
