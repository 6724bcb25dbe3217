"""The main loop: one message's way from `consume` to `commit`, for as long as this process owns a shard.

Read it from the top. `read_batch` turns Kafka's records into a batch that is ready to decide,
`decide_and_commit` decides it and writes the result, and `run` calls the two in turn.
"""

import dataclasses
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.errors import BrokerError
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.kafka.background import in_background
from streamdedup.kafka.failures import RetriableError, StoppedError
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.batch import Batch, Progress
from streamdedup.service.input.batch_size import BatchSize
from streamdedup.service.input.sources import Source
from streamdedup.service.outputs import Outputs, route
from streamdedup.service.progress import ProgressWatch
from streamdedup.service.reporting import Reporter
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.changelog import CHANGES
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.story_topic import StoryPublisher
from streamdedup.service.succession import Succession
from streamdedup.service.topics import TopicLayout


@dataclass
class Owner:
    """Needs a `producer` that has fenced every earlier owner, and a `replica` restored after that.

    Any exception ends the ownership. Nothing is undone here: whoever owns the shard next fences, which settles the
    open transaction one way or the other, and then restores what was committed.
    """

    runtime: Runtime
    layout: TopicLayout
    source: Source
    batch_size: BatchSize
    replica: Replica
    producer: TransactionalProducer
    outputs: Outputs
    stories: StoryPublisher
    succession: Succession
    reporter: Reporter
    watch: ProgressWatch
    checkpoint: Checkpoint
    _next_batch: Future[Batch] | None = field(default=None, init=False)
    _committed_at: float = field(default=0.0, init=False)
    _has_work_left: bool = field(default=True, init=False)

    def read_batch(self) -> Batch:
        """Does all that does not depend on earlier batches, so another thread may run it during a commit."""
        engine, stage, most = self.replica.engine, self.reporter.stage, self.batch_size.most()

        # 1. Consume, merging the partitions in timestamp order. The records stay in the intake until step 2.
        with stage("consume"):
            records = self.source.intake.peek(most.records, most.bytes)

        # 2. Take as many of them as time and memory allow, and read each into a document or a dead letter's reason.
        # This is `InputReader.read` or, where workers have done the reading, `HandoffReader.read`.
        batch = self.source.read(records, most)
        documents = batch.documents()
        if not documents:
            return batch

        # 3. Fingerprint the documents, unless a worker already has.
        analysis = batch.analysis
        if analysis is None:
            with stage("fingerprint"):
                analysis = engine.analyzer.analyze(documents)

        # 4. Fetch from disk the parts of the index that they will be compared with.
        with stage("decide"):
            return dataclasses.replace(batch, prepared=engine.prepare(documents, analysis, batch.arrival()))

    def decide_and_commit(self, batch: Batch) -> None:
        """Everything that Kafka gets commits together or not at all. RocksDB comes last, so it is never ahead."""
        engine, producer, stage, progress = self.replica.engine, self.producer, self.reporter.stage, batch.progress

        # 5. Decide. This changes nothing, so a batch that fails to commit leaves no trace.
        with stage("decide"):
            decision = engine.decide(batch.prepared or engine.prepare([]))
        routed = route(batch, decision.verdicts)
        routed = self.succession.ours_to_write(routed, self.checkpoint)  # All, unless this app --replaces another.
        stories, checkpoint = self.stories.plan(decision.story_records, self.checkpoint)
        checkpoint = checkpoint.moved(progress.positions, self.layout.topic_ids, progress.last_read)
        if progress.former_inputs:
            checkpoint = replace(checkpoint, former_inputs=progress.former_inputs)
        checkpoint = checkpoint.after(decision.changes, engine.first_needed_number)

        with stage("produce"):
            # 6. Open the transaction, and send each record to its output, and each changed story to its topic.
            producer.begin()
            self.outputs.send(producer, routed)
            self.stories.send(producer, stories)

            # 7. Add the index's changes to the changelog, and then the checkpoint from which the next owner resumes.
            values = decision.changes.encode(self.layout.changelog.value_bytes)
            self.replica.changelog.append(producer, CHANGES, values, checkpoint)

        with stage("commit"):
            # 8. Add the group's offsets, for tools that watch lag.
            producer.send_offsets(self.source.group.offsets(progress.positions), self.source.group.metadata)

            # 9. Commit. From here on, the batch has happened.
            producer.commit()
        self.checkpoint = checkpoint
        self.reporter.committed(batch, routed, decision)

        # 10. Write RocksDB, with the changelog offset in the same write batch. A crash before this costs a restore.
        with stage("apply"):
            self.replica.apply(decision.changes, checkpoint, producer.last_offset)
        self._committed_at = time.monotonic()
        self._has_work_left = bool(decision.changes.writes) or engine.first_needed_number > checkpoint.needed_from

    def run(self, check_running: Callable[[], None]) -> None:
        """Loops until an exception, such as the one that `check_running` raises when it is time to stop."""
        # Pins the start, so that `latest` means the same after a crash.
        self.decide_and_commit(Batch(Progress(self.source.start)))
        self.reporter.took_over()
        try:
            while True:
                check_running()
                self._take_turn(check_running)
        except StoppedError:
            self._note_clean_stop()
            raise
        finally:
            if self._next_batch:
                wait([self._next_batch])  # It is using the consumer, which is about to be closed.

    def _take_turn(self, check_running: Callable[[], None]) -> None:
        ahead, self._next_batch = self._next_batch, None
        try:
            batch = ahead.result() if ahead else self.read_batch()
        except RegistryUnavailableError as error:
            self.runtime.problems.wait_out(RetriableError(str(error)))
            return
        self.runtime.problems.clear()
        if batch.progress.has_backlog:
            self._next_batch = in_background(self.read_batch)

        # Only an app that --replaces another waits here, so as not to get ahead of that one.
        self.checkpoint = self.succession.admit(batch, self.checkpoint, check_running)
        committed = self.checkpoint.positions
        has_moved = any(committed.get(partition) != offset for partition, offset in batch.progress.positions.items())
        if has_moved or batch.records:
            with self.batch_size.timing_commit(len(batch.records)):
                self.decide_and_commit(batch)
        elif self._must_commit_while_idle():
            self._commit_in_place()
        else:
            self.replica.engine.sweep()
        self.reporter.turn_ended(batch.progress)

    def _must_commit_while_idle(self) -> bool:
        if self.checkpoint != self.replica.checkpoint or self.stories.is_catching_up(self.checkpoint):
            return True  # A handover has changed the checkpoint, or the story topic is being filled.
        snapshot = self.watch.latest
        if snapshot and snapshot.ends[self.replica.changelog.partition] > self.replica.end_when_current:
            return True  # Someone else has written, as `forget` does. The commit will find that we were fenced.
        idle, limits = time.monotonic() - self._committed_at, self.runtime.limits
        if self._has_work_left:
            return idle > limits.settle  # There may be more stories to end, or more to trim.
        return idle > limits.idle_commit

    def _commit_in_place(self) -> None:
        """Commits no records, and every position again."""
        current = self.checkpoint.positions
        positions = {partition: current[partition] for partition in self.source.start}
        self.decide_and_commit(Batch(Progress(positions)))

    def _note_clean_stop(self) -> None:
        """Lets an app that `--replaces` this one take over at once. Without it, that one waits to be sure."""
        runtime = self.runtime
        if runtime.cluster.stop.is_set() and runtime.problems.is_clear and not self.producer.is_open:
            self.checkpoint = replace(self.checkpoint, stopped=True)
            with suppress(KafkaException, BrokerError):
                self._commit_in_place()
