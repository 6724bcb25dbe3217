"""`--role fingerprint`: a transactional consumer group that reads the input, and hands each record to its shard."""

import logging
import uuid
from collections.abc import Callable
from contextlib import closing
from datetime import timedelta

from confluent_kafka import KafkaException

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.failures import FencedError, LastingError, RetriableError, as_broker_error
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.batch import Batch, BatchAllowance, BatchSize
from streamdedup.service.input.fields import require_same_fields
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption
from streamdedup.service.input.reading import InputReader
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime, TopicsChangedError
from streamdedup.service.sharded.writer import HandoffWriter
from streamdedup.service.state.checkpoint import Checkpoint, flattened, furthest
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)


# A dead worker's open transaction holds up the shards until it times out, so it follows the failover timeout.
_SHORTEST_TRANSACTION = timedelta(seconds=5)


class FingerprintWorker:
    """For one thread. `template` is the checkpoint of a new app with this process's settings."""

    def __init__(self, runtime: Runtime, reader: RecordReader, analyzer: Analyzer, template: Checkpoint) -> None:
        self._runtime, self._reader, self._analyzer, self._template = runtime, reader, analyzer, template
        self._batch_size = BatchSize(BatchAllowance(runtime.settings.batch_size, runtime.limits, runtime.clock))
        self._failures = 0  # In a row.
        self._problem = ""  # The last of those, once it is worth showing.
        self._transactional_id = runtime.names.worker_transaction(uuid.uuid4().hex[:12])

    def run(self) -> None:
        """Works until the process stops."""
        self._runtime.problems.retry(self._try_to_work)

    def _try_to_work(self) -> None:
        try:
            self._work()
        except (KafkaException, BrokerError) as error:
            problem = as_broker_error(error)
            if not isinstance(problem, FencedError | TopicsChangedError):
                self._failures += 1
                if isinstance(problem, LastingError) or self._failures > 1:
                    self._problem = self._runtime.cluster.clients.mask(str(problem))
            raise

    def _work(self) -> None:
        runtime, settings, cluster = self._runtime, self._runtime.settings, self._runtime.cluster
        layout = runtime.refresh_layout()
        assert layout.handoff
        checkpoints = self._checkpoints()
        self._require_shards(layout, checkpoints)
        require_same_fields(cluster, runtime.config, checkpoints)

        group_name, timeout = runtime.names.input_group, max(settings.failover_timeout, _SHORTEST_TRANSACTION)
        with (
            closing(Intake(runtime, group_name)) as intake,
            closing(GroupMember(cluster.clients, group_name, settings.failover_timeout)) as member,
            TransactionalProducer(cluster, self._transactional_id, [layout.handoff], timeout, "zstd") as producer,
        ):
            group = GroupOffsets(member.consumer, group_name, layout.topic_ids, cluster.timeouts.request)
            reader = InputReader(runtime, intake, self._reader, Outputs(runtime.config, layout.outputs, runtime.clock))
            writer = HandoffWriter(runtime, layout, producer, group)

            new_positions: Positions = {}

            def assigned(partitions: list[Partition]) -> None:
                resumption = Resumption(cluster, runtime.names, group, settings.recover)
                positions = worker_positions(resumption, partitions, self._checkpoints)
                intake.add(positions)
                new_positions.update(positions)
                runtime.monitor.set_state("fingerprinting", None)
                if partitions:
                    writer.note_new_partitions()
                    log.info("fingerprinting %d more partition(s)", len(partitions))

            def revoked(partitions: list[Partition]) -> None:
                intake.remove(partitions)
                writer.note_lost_partitions(partitions)
                for partition in partitions:
                    new_positions.pop(partition, None)

            member.join(list(layout.inputs), assigned, revoked)
            while True:
                runtime.check_running()
                runtime.check_layout(layout)
                member.poll(0)  # Rebalances run here, so no partition leaves while a batch is in hand.
                if self._problem and new_positions:
                    writer.note_problem(self._problem, new_positions)
                new_positions.clear()
                batch = self._read_batch(intake, reader)
                if batch and batch.progress.positions:
                    self.commit(batch, writer)
                writer.flush_if_due()

    def _read_batch(self, intake: Intake, reader: InputReader) -> Batch | None:
        runtime, most = self._runtime, self._batch_size.most()
        with runtime.monitor.stage("consume"):
            records = intake.peek(most.records, most.bytes)
        try:
            batch = reader.read(records, most)
        except RegistryUnavailableError as error:
            runtime.problems.wait_out(RetriableError(str(error)))
            return None
        if not batch.progress.has_backlog and not batch.records:
            runtime.problems.clear()
        return batch

    def commit(self, batch: Batch, writer: HandoffWriter) -> None:
        """Fingerprints a batch, and hands it to the shards."""
        if self._problem and batch.progress.has_backlog and not batch.records:  # This shows no end of it.
            return writer.note_problem(self._problem, batch.progress.positions)
        with self._runtime.monitor.stage("fingerprint"):
            documents = batch.documents()
            analyses = self._analyzer.analyze(documents).split() if documents else []
        writer.hand_over(batch, analyses, self._batch_size)
        if batch.records or not batch.progress.has_backlog:
            self._failures, self._problem = 0, ""
            self._runtime.problems.clear()
        return None

    def _require_shards(self, layout: TopicLayout, checkpoints: list[Checkpoint]) -> None:
        """Raises `RetriableError` until every shard has started. Their checkpoints say where each input begins."""
        handoff = self._runtime.names.handoff
        known_ids = [each.topics[handoff].id for each in checkpoints if handoff in each.topics]
        if not all(same_topic(known, layout.topic_ids[handoff]) for known in known_ids):
            # Newer records in it would make the shards take the lost ones for seen.
            raise RetriableError(
                f"topic {handoff} was created anew; start a --role decide process to see the ways forward"
            )
        if len(checkpoints) < layout.shards or not layout.inputs.keys() <= checkpoints[0].topics.keys():
            raise RetriableError("waiting for a --role decide process with the same inputs to start")

    def _checkpoints(self) -> list[Checkpoint]:
        checkpoints = self._runtime.last_checkpoints()
        for checkpoint in checkpoints:
            checkpoint.require_fits(self._runtime.names.app_id, self._template)
        return checkpoints


def worker_positions(
    resumption: Resumption, partitions: list[Partition], read_checkpoints: Callable[[], list[Checkpoint]]
) -> Positions:
    """Returns the group's offsets or, where those have expired, the furthest that any shard has seen.

    Raises `BrokerError` where going on would skip or repeat records, as when an input reuses its offsets.
    """
    topic_ids = resumption.group.topic_ids
    found, signed = resumption.group.read(partitions)
    checkpoints = read_checkpoints() if len(signed) < len(partitions) else []
    saved = Checkpoint({}, 0, topics=furthest(checkpoints, topic_ids)).moved(signed, topic_ids).topics
    recreated, reached = resumption.recreated_topics(partitions, saved), flattened(saved)
    for (name, number), end in resumption.cluster.ends(partitions).items():
        is_cut_back = reached.get((name, number), 0) > end
        if same_topic(saved[name].id, topic_ids[name]) and (name in recreated or is_cut_back):
            what = (
                f"topic {name} was created anew"
                if name in recreated
                else f"{name}:{number} was cut back to offset {end}"
            )
            raise BrokerError(
                f"{what}, so the shards would drop its new records as seen; start a new --app-id with --start-from"
            )
    return resumption.resolve(partitions, saved, found, {})
