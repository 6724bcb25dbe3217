"""The main loop: one message's way from `consume` to `commit`, for as long as this process owns a shard.

Read it from the top. `read_batch` turns Kafka's records into a batch that is ready to decide,
`decide_and_commit` decides it and writes the result, and `run` calls the two in turn.
"""

import dataclasses
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Decision
from streamdedup.errors import BrokerError
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.kafka.clients import in_background
from streamdedup.kafka.failures import RetriableError, StoppedError
from streamdedup.service.batch import Batch, Progress
from streamdedup.service.corrections.queue import CorrectionQueue
from streamdedup.service.input.sources import Source
from streamdedup.service.outputs import Outputs, with_verdicts
from streamdedup.service.replacement import Replacement
from streamdedup.service.reporting import Reporter
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.story_topic import StoryTopic

_BUSY_RECORDS = 500  # A batch of this many shows a backlog, however large the next may be.


class Owner:
    """Needs a `writer` that has fenced every earlier owner, and a `replica` that was restored after that.

    Any exception ends the ownership. Nothing is undone here: whoever owns the shard next fences, which settles the
    open transaction one way or the other, and then restores what was committed.
    """

    def __init__(
        self,
        runtime: Runtime,
        source: Source,
        replica: Replica,
        writer: ShardWriter,
        stories: StoryTopic,
        corrections: CorrectionQueue,
        replacement: Replacement,
        reporter: Reporter,
    ) -> None:
        self._runtime, self._source, self._replica, self._writer = runtime, source, replica, writer
        self._stories, self._replacement, self._reporter = stories, replacement, reporter
        self._corrections = corrections
        self._engine, self._stage = replica.engine, runtime.monitor.stage
        self._outputs: Outputs = source.outputs
        self._checkpoint: Checkpoint = source.checkpoint  # The next commit builds on it.
        self._ahead: deque[Future[Batch | None]] = deque()  # Up to two batches, read one after the other.
        self._committed_at = 0.0
        self._has_work_left, self._has_ended = True, False

    def read_batch(self) -> Batch:
        """Does all that does not depend on earlier batches, so another thread may run it during a commit."""
        engine, source, most = self._engine, self._source, self._source.batch_size.most()

        # 1. Consume, merging the partitions in timestamp order. The records stay in the intake until step 2.
        with self._stage("consume"):
            records = source.intake.peek(most.records, most.bytes)

        # 2. Take as many of them as time and memory allow, and read each into a document or a dead letter's reason.
        # This is `InputReader.read` or, where workers have done the reading, `HandoffReader.read`.
        batch = source.read(records, most)
        documents = batch.documents()
        if not documents:
            return batch

        # 3. Fingerprint the documents, unless a worker already has.
        analysis = batch.analysis
        if analysis is None:
            with self._stage("fingerprint"):
                analysis = engine.analyzer.analyze(documents)

        # 4. Fetch the parts of the index that they will be compared with. Step 5 fetches again any that have changed.
        # The metrics count both steps as deciding.
        with self._stage("decide"):
            return dataclasses.replace(batch, prepared=engine.prepare(documents, analysis, batch.arrival()))

    def decide_and_commit(self, batch: Batch) -> None:
        """Decides a batch, and commits its outputs, its changes to the index and its offsets in one transaction."""
        engine, source, clock_before = self._engine, self._source, self._engine.clock

        # 5. Decide. This stores nothing, so a batch that fails to commit leaves no trace.
        with self._stage("decide"):
            decision = engine.decide(batch.prepared or engine.prepare([]), dead_letters=batch.dead_letters())
        routed = with_verdicts(batch, decision.verdicts)
        routed = self._replacement.ours_to_write(routed, self._checkpoint)  # All, unless this app --replaces another.

        # 6. Send each record to its output, with the group's offsets for tools that watch lag. The writer adds the
        # changelog and the stories, commits on leaving the block, and only then writes RocksDB.
        checkpoint = source.after(batch.progress, self._checkpoint)
        checkpoint, decision = self._stories.add_repairs(checkpoint, decision)
        offsets = source.group.at(batch.progress.positions)
        with self._writer.transaction(checkpoint, decision, offsets, partial(self._read_further, batch)) as producer:
            self._outputs.send(producer, routed)
            self._stories.sign(producer, checkpoint)  # Now and then, marks the story topic as this app's.

        if self._moves_the_feed(batch) or decision.story_records:  # An empty commit must not pass for progress.
            self._reporter.committed(batch, routed, decision, clock_before)
        self._note_commit(decision)

    def run(self, check_running: Callable[[], None]) -> None:
        """Loops until an exception, such as the one that `check_running` raises when it is time to stop."""
        # Commits the first positions, so that `--start-from latest` means the same after a crash.
        self.decide_and_commit(Batch(Progress(self._source.start)))
        self._reporter.took_over()
        try:
            while True:
                check_running()
                self._take_turn(check_running)
                if decision := self._corrections.apply_ready(self._writer, self._checkpoint):
                    self._note_commit(decision)
        except StoppedError:
            self._note_clean_stop()
            raise
        finally:
            self._has_ended = True
            wait(self._ahead)  # One may be using the consumer, which is about to be closed.

    def _take_turn(self, check_running: Callable[[], None]) -> None:
        try:
            batch = self._next_batch()
        except RegistryUnavailableError as error:
            self._runtime.problems.wait_out(RetriableError(str(error)))
            return
        self._runtime.problems.clear()
        if batch.progress.has_backlog and not self._ahead:
            self._ahead.append(in_background(self.read_batch))

        # Only an app that --replaces another waits here, so as not to get ahead of that one.
        self._checkpoint = self._replacement.admit(batch, self._checkpoint, check_running)
        batch = self._replacement.without_forgotten(batch, self._checkpoint)
        if self._checkpoint.problem and (batch.records or not batch.progress.has_backlog):
            self._checkpoint = replace(self._checkpoint, problem=None)  # It is over, if this commits.
        if self._moves_the_feed(batch):
            with self._source.batch_size.timing_commit(len(batch.records)):
                self.decide_and_commit(batch)
        elif self._must_commit_while_idle():
            self._commit_in_place()
        else:
            self._engine.sweep()
        self._reporter.turn_ended(batch.progress)

    def _next_batch(self) -> Batch:
        while self._ahead:
            if batch := self._ahead.popleft().result():
                return batch
        return self.read_batch()

    def _read_further(self, committing: Batch) -> None:
        """Asks for the batch after the next, so that the wait for a commit is spent on reading.

        On a live feed that would only add delay, and a batch of a few huge records is enough to have in hand. After a
        slow commit, it would put off the smaller batches.
        """
        size = self._source.batch_size
        is_busy = len(committing.records) >= min(size.most().records, _BUSY_RECORDS)
        if is_busy and size.was_quick and len(self._ahead) == 1:
            self._ahead.append(in_background(partial(self._read_after, self._ahead[0])))

    def _read_after(self, earlier: Future[Batch | None]) -> Batch | None:
        """Waits its turn at the intake. It reads nothing after a failure, or once the backlog is over."""
        batch = None if earlier.exception() else earlier.result()
        return self.read_batch() if batch and batch.progress.has_backlog and not self._has_ended else None

    def _note_commit(self, decision: Decision) -> None:
        assert self._replica.checkpoint
        self._checkpoint, self._committed_at = self._replica.checkpoint, self._runtime.clock.monotonic()
        has_more_to_trim = self._engine.first_needed_number > self._checkpoint.needed_from
        self._has_work_left = bool(decision.changes.writes) or has_more_to_trim

    def _moves_the_feed(self, batch: Batch) -> bool:
        committed, positions = self._checkpoint.positions, batch.progress.positions
        return bool(batch.records) or any(committed.get(each) != offset for each, offset in positions.items())

    def _must_commit_while_idle(self) -> bool:
        if self._checkpoint != self._replica.checkpoint or self._stories.is_being_repaired(self._checkpoint):
            return True  # The checkpoint has news, or the story topic is being filled.
        idle, limits = self._runtime.clock.monotonic() - self._committed_at, self._runtime.limits
        if self._has_work_left:
            return idle > limits.settle  # There may be more stories to end, or more to trim.
        return idle > limits.idle_commit

    def _commit_in_place(self) -> None:
        """Commits no records, and every position again."""
        current = self._checkpoint.positions
        self.decide_and_commit(Batch(Progress({partition: current[partition] for partition in self._source.start})))

    def _note_clean_stop(self) -> None:
        """Lets an app that `--replaces` this one take over at once. Without this note, that one waits to be sure."""
        runtime = self._runtime
        if runtime.cluster.stop.is_set() and runtime.problems.is_clear and not self._writer.is_in_transaction:
            self._checkpoint = replace(self._checkpoint, stopped=True)
            with suppress(KafkaException, BrokerError):
                self._commit_in_place()
