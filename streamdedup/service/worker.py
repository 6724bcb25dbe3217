"""`--role fingerprint`: an ordinary transactional consumer group that reads the input and hands it to the shards."""

import logging
import uuid
from contextlib import closing
from datetime import timedelta

from confluent_kafka import KafkaError, KafkaException

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.member import Member
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import Transactions
from streamdedup.kafka.watchdog import Watchdog
from streamdedup.service.batch import Batch
from streamdedup.service.input.handoff import hand_off
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption
from streamdedup.service.input.source import Fingerprinter, Pace, Source
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, furthest
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)

# A dead worker's open transaction holds up the shards until it times out, so it follows the failover timeout.
_SHORTEST_TRANSACTION = timedelta(seconds=5)
_ATTEMPTS = 3


class Worker:
    """`blank` is the checkpoint of a new app with this process's settings."""

    def __init__(self, runtime: Runtime, reader: RecordReader, analyzer: Analyzer, blank: Checkpoint) -> None:
        self._runtime, self._reader, self._analyzer, self._blank = runtime, reader, analyzer, blank
        self._pace = Pace(runtime.settings.batch_size)
        self._transactional_id = runtime.names.worker_transaction(uuid.uuid4().hex[:12])

    def run(self) -> None:
        """Until the process stops."""
        self._runtime.persist(self._work)

    def _work(self) -> None:
        runtime, settings = self._runtime, self._runtime.settings
        layout = runtime.refresh()
        assert layout.handoff
        self._require_deciders(layout)
        timeout = max(settings.failover_timeout, _SHORTEST_TRANSACTION)
        member = Member(runtime.cluster.clients, runtime.names.input_group, settings.failover_timeout)
        transactions = Transactions(runtime.cluster, self._transactional_id, [layout.handoff], timeout)
        with closing(member), transactions:
            group = GroupOffsets(member.consumer, runtime.names.input_group, layout.topic_ids)
            intake = Intake(member.consumer, settings.batch_wait.total_seconds(), Watchdog(runtime.cluster))

            def assigned(partitions: list[Partition]) -> None:
                intake.add(self._resume(layout, group, partitions))
                runtime.monitor.set_state("fingerprinting", None)
                if partitions:
                    log.info("fingerprinting %d more partition(s)", len(partitions))

            member.join(list(layout.inputs), assigned, intake.remove)
            fingerprinter = Fingerprinter(
                self._reader, self._analyzer, Outputs(runtime.topics, layout), runtime.monitor
            )
            source = Source(runtime, intake, fingerprinter.prepare, None, self._pace)
            while True:
                runtime.carry_on(layout)
                try:
                    batch = source.next()
                finally:
                    member.check()  # A failed rebalance comes first: it may be why reading failed.
                if batch.positions:
                    self._commit(batch, transactions, layout.handoff, group)

    def _commit(self, batch: Batch, transactions: Transactions, handoff: Target, group: GroupOffsets) -> None:
        """The group's generation fences a worker that has lost its partitions."""
        monitor = self._runtime.monitor
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                with monitor.stage("produce"):
                    transactions.begin()
                    hand_off(transactions, batch, handoff, group.topic_ids)
                with monitor.stage("commit"):
                    group.refresh_metadata()
                    transactions.send_offsets(group.offsets(batch.positions), group.metadata)
                    transactions.commit()
                monitor.committed(fingerprinted=len(batch.records))
                return
            except KafkaException as error:
                monitor.aborted()
                # A rebalance overtook the commit, but no partition has left. Rejoining would set off another.
                if error.args[0].code() != KafkaError.ILLEGAL_GENERATION or not attempts_left:
                    raise
                transactions.abort()

    def _require_deciders(self, layout: TopicLayout) -> None:
        """Shard 0's checkpoint fixes the fingerprint settings and where each topic begins."""
        checkpoints, handoff = self._checkpoints(layout.shards), self._runtime.names.handoff
        if any(handoff in each.topics and each.topics[handoff].id != layout.topic_ids[handoff] for each in checkpoints):
            # Newer records in it would make the shards take the lost ones for seen.
            raise RetriableError(
                f"topic {handoff} was created anew; start a --role decide process to see the ways forward"
            )
        if len(checkpoints) < layout.shards or not layout.inputs.keys() <= checkpoints[0].topics.keys():
            raise RetriableError("waiting for a --role decide process with the same inputs to start")

    def _resume(self, layout: TopicLayout, group: GroupOffsets, partitions: list[Partition]) -> Positions:
        """From the group's offsets or, where those have expired, from the furthest that any shard has seen."""
        runtime = self._runtime
        found, signed = group.read(partitions)
        checkpoints = self._checkpoints(layout.shards) if len(signed) < len(partitions) else []
        saved = Checkpoint({}, layout.shards, topics=furthest(checkpoints, layout.topic_ids))
        saved = saved.moved(signed, layout.topic_ids)
        reached = saved.positions
        for (name, number), end in runtime.cluster.ends(partitions).items():
            if saved.topics[name].id == layout.topic_ids[name] and reached.get((name, number), 0) > end:
                raise BrokerError(
                    f"{name}:{number} was cut back to offset {end}, so the shards would drop its new records as seen; "
                    "start a new --app-id with --start-from"
                )
        resumption = Resumption(runtime.cluster, group, runtime.settings.recover)
        return resumption.resolve(partitions, saved.topics, found, {})

    def _checkpoints(self, shards: int) -> list[Checkpoint]:
        runtime = self._runtime
        found = [Changelog(runtime.cluster, runtime.names, shard).last_checkpoint() for shard in range(shards)]
        for checkpoint in filter(None, found):
            checkpoint.require_fits(runtime.names.app_id, self._blank)
        return list(filter(None, found))
