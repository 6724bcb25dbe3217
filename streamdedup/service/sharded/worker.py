"""`--role fingerprint`: a transactional consumer group that reads the input, and hands each record to its shard."""

import logging
import uuid
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta

from confluent_kafka import KafkaError, KafkaException

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document
from streamdedup.service.batch import Batch, BatchAllowance, BatchSize
from streamdedup.service.input.intake import FETCH_DEFAULTS, FETCH_REQUIRED, Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption
from streamdedup.service.input.reading import InputReader
from streamdedup.service.outputs import Outputs, stub
from streamdedup.service.runtime import Runtime
from streamdedup.service.sharded.handoff import HANDOFF_KEY, Envelope, shard_of
from streamdedup.service.state.checkpoint import Checkpoint, TopicPositions, flattened, furthest
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)


# A dead worker's open transaction holds up the shards until it times out, so it follows the failover timeout.
_SHORTEST_TRANSACTION = timedelta(seconds=5)
_COMMIT_ATTEMPTS = 3

_FRAME_BYTES = 1500  # Ample for the key, and for Kafka's framing of a record.


@dataclass(frozen=True)
class HandoffWriter:
    """Writes to the handoff topic, `target`. `topic_ids` are the inputs'."""

    target: Target
    topic_ids: Mapping[str, str]

    def send(self, producer: TransactionalProducer, batch: Batch, analyses: list[bytes]) -> None:
        """Sends each record to its scope's shard. One that has no scope goes where the empty scope does."""
        target, remaining = self.target, iter(analyses)
        room = target.max_bytes - _FRAME_BYTES
        for record, reading in zip(batch.records, batch.readings, strict=True):
            topic_id = self.topic_ids[record.topic]
            scope, analysis = (reading.scope, [next(remaining)]) if isinstance(reading, Document) else ("", [])
            value = Envelope(topic_id, record, [reading], analysis).encode()
            if len(value) > room and target.stored_size(value) > room:
                small, rejection = stub(record, reading, target)
                value = Envelope(topic_id, small, [rejection]).encode()
            producer.send(target.name, value, HANDOFF_KEY, shard_of(scope, target.partitions))


class FingerprintWorker:
    """For one thread. `template` is the checkpoint of a new app with this process's settings."""

    def __init__(self, runtime: Runtime, reader: RecordReader, analyzer: Analyzer, template: Checkpoint) -> None:
        self._runtime, self._reader, self._analyzer, self._template = runtime, reader, analyzer, template
        self._batch_size = BatchSize(BatchAllowance(runtime.settings.batch_size, runtime.limits, runtime.clock))
        self._transactional_id = runtime.names.worker_transaction(uuid.uuid4().hex[:12])

    def run(self) -> None:
        """Works until the process stops."""
        self._runtime.problems.retry(self._work)

    def _work(self) -> None:
        runtime, settings, cluster = self._runtime, self._runtime.settings, self._runtime.cluster
        layout = runtime.refresh_layout()
        assert layout.handoff
        self._require_shards(layout, self._checkpoints())

        group_name, timeout = runtime.names.input_group, max(settings.failover_timeout, _SHORTEST_TRANSACTION)
        member = GroupMember(cluster.clients, group_name, settings.failover_timeout, FETCH_DEFAULTS, **FETCH_REQUIRED)
        with (
            closing(member),
            TransactionalProducer(cluster, self._transactional_id, [layout.handoff], timeout) as producer,
        ):
            group = GroupOffsets(member.consumer, group_name, layout.topic_ids, cluster.timeouts.request)
            intake = Intake(member.consumer, runtime)
            reader = InputReader(runtime, intake, self._reader, Outputs(runtime.config, layout.outputs, runtime.clock))
            writer = HandoffWriter(layout.handoff, layout.topic_ids)

            def assigned(partitions: list[Partition]) -> None:
                intake.add(self._resume(layout, group, partitions))
                runtime.monitor.set_state("fingerprinting", None)
                if partitions:
                    log.info("fingerprinting %d more partition(s)", len(partitions))

            member.join(list(layout.inputs), assigned, intake.remove)
            while True:
                runtime.check_running()
                runtime.check_layout(layout)
                # No batch is read ahead: rebalances run while consuming, and no partition may leave with one in hand.
                batch = self._read_batch(member, intake, reader)
                if batch and batch.progress.positions:
                    self.commit(batch, producer, writer, group)

    def _read_batch(self, member: GroupMember, intake: Intake, reader: InputReader) -> Batch | None:
        runtime, most = self._runtime, self._batch_size.most()
        try:
            with runtime.monitor.stage("consume"):
                records = intake.peek(most.records, most.bytes)
        finally:
            member.check()  # A failed rebalance comes first: it may be why reading failed.
        try:
            batch = reader.read(records, most)
        except RegistryUnavailableError as error:
            runtime.problems.wait_out(RetriableError(str(error)))
            return None
        runtime.problems.clear()
        runtime.monitor.set_lag(batch.progress.lag, None)
        return batch

    def commit(self, batch: Batch, producer: TransactionalProducer, writer: HandoffWriter, group: GroupOffsets) -> None:
        """Hands a batch to the shards. The group's generation fences a worker that has lost its partitions."""
        monitor = self._runtime.monitor
        with monitor.stage("fingerprint"):
            documents = batch.documents()
            analyses = self._analyzer.analyze(documents).split() if documents else []
        for attempts_left in reversed(range(_COMMIT_ATTEMPTS)):
            try:
                with self._batch_size.timing_commit(len(batch.records)):
                    with monitor.stage("produce"):
                        producer.begin()
                        writer.send(producer, batch, analyses)
                    with monitor.stage("commit"):
                        group.refresh_metadata()
                        producer.send_offsets(group.offsets(batch.progress.positions), group.metadata)
                        producer.commit()
                monitor.committed(fingerprinted=len(batch.records))
                return
            except KafkaException as error:
                monitor.aborted()
                # A rebalance overtook the commit, but no partition has left. Rejoining would set off another.
                if error.args[0].code() != KafkaError.ILLEGAL_GENERATION or not attempts_left:
                    raise
                producer.abort()

    def _require_shards(self, layout: TopicLayout, checkpoints: list[Checkpoint]) -> None:
        """Shard 0's checkpoint fixes the fingerprint settings and where each topic begins."""
        handoff = self._runtime.names.handoff
        known_ids = [each.topics[handoff].id for each in checkpoints if handoff in each.topics]
        if not all(same_topic(known, layout.topic_ids[handoff]) for known in known_ids):
            # Newer records in it would make the shards take the lost ones for seen.
            raise RetriableError(
                f"topic {handoff} was created anew; start a --role decide process to see the ways forward"
            )
        if len(checkpoints) < layout.shards or not layout.inputs.keys() <= checkpoints[0].topics.keys():
            raise RetriableError("waiting for a --role decide process with the same inputs to start")

    def _resume(self, layout: TopicLayout, group: GroupOffsets, partitions: list[Partition]) -> Positions:
        """Resumes from the group's offsets or, where those have expired, from the furthest that any shard has seen."""
        runtime = self._runtime
        found, signed = group.read(partitions)
        checkpoints = self._checkpoints() if len(signed) < len(partitions) else []
        seen = Checkpoint({}, layout.shards, topics=furthest(checkpoints, layout.topic_ids))
        saved = seen.moved(signed, layout.topic_ids).topics
        resumption = Resumption(runtime.cluster, runtime.names, group, runtime.settings.recover)
        self._require_fresh_offsets(resumption, saved, partitions)
        return resumption.resolve(partitions, saved, found, {})

    def _require_fresh_offsets(
        self, resumption: Resumption, saved: dict[str, TopicPositions], partitions: list[Partition]
    ) -> None:
        """Refuses a topic that now has other records at offsets that the shards know, under the same id."""
        topic_ids, reached = resumption.group.topic_ids, flattened(saved)
        recreated = resumption.recreated_topics(partitions, saved)
        for (name, number), end in self._runtime.cluster.ends(partitions).items():
            if not same_topic(saved[name].id, topic_ids[name]):
                continue
            if name in recreated or reached.get((name, number), 0) > end:
                what = (
                    f"topic {name} was created anew"
                    if name in recreated
                    else f"{name}:{number} was cut back to offset {end}"
                )
                raise BrokerError(
                    f"{what}, so the shards would drop its new records as seen; start a new --app-id with --start-from"
                )

    def _checkpoints(self) -> list[Checkpoint]:
        checkpoints = self._runtime.last_checkpoints()
        for checkpoint in checkpoints:
            checkpoint.require_fits(self._runtime.names.app_id, self._template)
        return checkpoints
