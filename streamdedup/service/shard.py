"""One shard in one process: a standby until it is elected, then the owner until anything goes wrong."""

import dataclasses
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from datetime import timedelta
from functools import partial

from confluent_kafka import Consumer, KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.failures import RetriableError, StoppedError
from streamdedup.kafka.records import Positions
from streamdedup.kafka.transaction import Transactions
from streamdedup.kafka.watchdog import Watchdog
from streamdedup.service.batch import Batch
from streamdedup.service.election import Election, Lease
from streamdedup.service.input.handoff import Unpacker
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption, first_positions, partitions_of
from streamdedup.service.input.source import Fingerprinter, Pace, Source
from streamdedup.service.outputs import Outputs
from streamdedup.service.owner import Owner
from streamdedup.service.reporting import Reporter
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.succession import Succession
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)


class Shard:
    """`blank` is the checkpoint of a new app with this process's settings. `is_warm` once it could take over."""

    def __init__(
        self,
        runtime: Runtime,
        number: int,
        engine: Engine,
        reader: RecordReader,
        blank: Checkpoint,
        window: timedelta | None,
    ) -> None:
        self._runtime, self._number, self._reader, self._blank = runtime, number, reader, blank
        self._reporter = Reporter(runtime.monitor, engine, number, window)
        check = partial(Checkpoint.require_fits, app_id=runtime.names.app_id, current=blank)
        changelog = Changelog(runtime.cluster, runtime.names, number)
        self._replica = Replica(engine, changelog, check, self._reporter.restored)
        self._trimmable: tuple[int, int, Checkpoint | None] | None = None
        self._pace = Pace(runtime.settings.batch_size)
        self.is_warm = False

    def run(self, election: Election) -> None:
        """Until the process stops."""
        with closing(self._replica):
            while True:
                lease = self._runtime.persist(partial(self._stand_by, election))
                try:
                    self._own(lease)
                except StoppedError:
                    self._runtime.cluster.check_stop()
                    log.info("shard %d: no longer assigned to this process", self._number)
                except (KafkaException, BrokerError) as error:
                    self._runtime.monitor.set_state("restoring", self._number)
                    self._runtime.wait_out(error)
                    self.is_warm = False
                    election.resign(lease)

    def trim(self) -> None:
        """Frees what the internal topics no longer need, if this is the owner. For any thread."""
        if trimmable := self._trimmable:
            first_live_number, keep_from, checkpoint = trimmable
            self._replica.changelog.trim(first_live_number, keep_from)
            handoff = self._runtime.names.handoff, self._number
            if checkpoint and handoff in checkpoint.positions:
                self._runtime.cluster.trim(handoff, checkpoint.positions[handoff])

    def _stand_by(self, election: Election) -> Lease:
        runtime, replica = self._runtime, self._replica
        if runtime.settings.standby:
            runtime.monitor.set_state("restoring", self._number)
            self._restore(replica.changelog.end(stable=True), runtime.cluster.check_stop)
        runtime.recovered()
        runtime.monitor.set_state("standby", self._number)
        log.info("shard %d: standing by", self._number)
        self.is_warm = True
        while not (lease := election.lease(self._number)):
            runtime.cluster.check_stop()
            runtime.monitor.beat()
            if runtime.settings.standby:
                replica.advance()
            else:
                runtime.cluster.stop.wait(0.05)
        return lease

    def _own(self, lease: Lease) -> None:
        runtime, replica = self._runtime, self._replica
        layout = runtime.refresh()

        def carry_on() -> None:
            runtime.carry_on(layout)
            if lease.is_over:
                raise StoppedError

        def between_batches() -> None:
            carry_on()
            self._trimmable = replica.engine.first_live_number, replica.previous_offset, replica.checkpoint

        with ExitStack() as stack:
            stack.callback(setattr, self, "_trimmable", None)
            runtime.owned_shards.add(self._number)
            stack.callback(runtime.owned_shards.remove, self._number)
            carry_on()
            # Fence first: only then can nothing be added to the changelog behind the restore.
            transactions = Transactions(runtime.cluster, runtime.names.shard_transaction(self._number), layout.targets)
            stack.enter_context(transactions)
            stack.callback(lambda: runtime.monitor.aborted() if transactions.is_open else None)
            if not runtime.settings.standby:
                runtime.monitor.set_state("restoring", self._number)
            replica.close()  # A new consumer, in case the standby's has stalled.
            end = replica.changelog.end()
            self._restore(end, carry_on)
            replica.close()
            try:
                owner, start = self._assemble(layout, transactions, stack)
            except BrokerError:
                if replica.changelog.end() != end:  # What looked like a reset is a newer owner's progress.
                    raise RetriableError("fenced: another process has written the changelog") from None
                raise
            owner.run(start, between_batches)

    def _restore(self, end: int, carry_on: Callable[[], None]) -> None:
        with self._reporter.stage("restore"):
            self._replica.restore(end, carry_on)

    def _assemble(self, layout: TopicLayout, transactions: Transactions, stack: ExitStack) -> tuple[Owner, Positions]:
        """The owner's loop, and the positions that it starts from."""
        runtime, replica = self._runtime, self._replica
        succession, outputs = Succession(runtime, layout), Outputs(runtime.topics, layout)
        found = replica.checkpoint or self._blank
        found.require_window(self._blank.window, runtime.settings.recover)
        checkpoint = succession.begin(replace(found, sharded=runtime.is_sharded, window=self._blank.window))
        consumer, group = self._open_group(layout, runtime.names.input_group, list(layout.inputs), stack)
        start = reading = self._resume_inputs(layout, group, checkpoint, succession)
        if layout.handoff:
            consumer, group = self._open_group(layout, runtime.names.handoff_group, [layout.handoff.name], stack)
            mine = [(layout.handoff.name, self._number)]
            resumption = Resumption(runtime.cluster, group, runtime.settings.recover)
            reading = resumption.resolve(mine, checkpoint.topics, group.read(mine)[0], runtime.cluster.starts(mine))
            start = start | reading
            prepare = Unpacker(checkpoint, layout.topic_ids, outputs).prepare
        else:
            prepare = Fingerprinter(self._reader, replica.engine.analyzer, outputs, runtime.monitor).prepare
        intake = Intake(consumer, runtime.settings.batch_wait.total_seconds(), Watchdog(runtime.cluster))
        intake.add(reading)
        source = Source(runtime, intake, lambda taken: self._for_the_index(prepare(taken)), self._number, self._pace)
        stack.callback(source.close)
        owner = Owner(layout, source, replica, outputs, transactions, group, checkpoint, succession, self._reporter)
        return owner, start

    def _for_the_index(self, batch: Batch) -> Batch:
        if not batch.documents:
            return batch
        with self._reporter.stage("decide"):
            return dataclasses.replace(batch, prepared=self._replica.engine.prepare(batch.documents, batch.analysis))

    def _open_group(
        self, layout: TopicLayout, name: str, topics: list[str], stack: ExitStack
    ) -> tuple[Consumer, GroupOffsets]:
        consumer = stack.enter_context(closing(self._runtime.cluster.clients.consumer(name)))
        return consumer, GroupOffsets(consumer, name, {topic: layout.topic_ids[topic] for topic in topics})

    def _resume_inputs(
        self, layout: TopicLayout, group: GroupOffsets, checkpoint: Checkpoint, succession: Succession
    ) -> Positions:
        """In a sharded app the workers resume by themselves, but shard 0 settles where a new topic begins."""
        runtime = self._runtime
        if runtime.is_sharded and self._number > 0:
            return {}
        new = partitions_of([topic for topic in layout.inputs.values() if topic.name not in checkpoint.topics])
        fresh = first_positions(runtime.cluster, new, runtime.settings.start_from)
        fresh = succession.no_later_than_predecessor(fresh, checkpoint)
        partitions = new if runtime.is_sharded else partitions_of(layout.inputs.values())
        resumption = Resumption(runtime.cluster, group, runtime.settings.recover)
        return resumption.resolve(partitions, checkpoint.topics, group.read(partitions)[0], fresh)
