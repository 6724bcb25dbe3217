"""One shard in one process: a standby until it is elected, then the owner until its lease ends."""

import logging
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple

from confluent_kafka import KafkaException
from msgspec.structs import replace

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import partitions_of
from streamdedup.kafka.failures import FencedError, LastingError, StoppedError, as_broker_error
from streamdedup.kafka.records import Partition
from streamdedup.service.batch import BatchAllowance, BatchSize
from streamdedup.service.corrections.queue import CorrectionQueue
from streamdedup.service.election import Election, Lease
from streamdedup.service.input.sources import Source, SourceOpener
from streamdedup.service.owner import Owner
from streamdedup.service.progress import ProgressWatch
from streamdedup.service.replacement import Replacement
from streamdedup.service.reporting import Reporter
from streamdedup.service.runtime import Runtime, TopicsChangedError
from streamdedup.service.state.checkpoint import Checkpoint, TopicPositions
from streamdedup.service.state.replica import Replica
from streamdedup.service.state.writer import ShardWriter
from streamdedup.service.story_topic import StoryTopic
from streamdedup.service.topics import TopicLayout

log = logging.getLogger(__name__)

_LEASE_POLL_SECONDS = 0.05


class ShardContext(NamedTuple):
    """What the shards of a process share. `template` is the checkpoint of a new app with this process's settings."""

    runtime: Runtime
    election: Election
    watch: ProgressWatch
    allowance: BatchAllowance
    open_source: Callable[[SourceOpener], Source]
    template: Checkpoint


class _TrimPoint(NamedTuple):
    """How far the owner has committed in each of its own topics. What lies before may be trimmed."""

    needed_from: int
    changelog_offset: int
    handoff_offset: int | None
    corrections: TopicPositions | None


class Shard:
    """Only the thread in `run` changes it. The election reads `is_warm`, the upkeep calls `trim`, and the API
    calls `is_held` and `why_behind`.
    """

    def __init__(self, context: ShardContext, number: int, engine: Engine) -> None:
        self._context, self._runtime, self.number, self.engine = context, context.runtime, number, engine
        runtime = context.runtime
        self._reporter = Reporter(runtime, engine, number)
        check = partial(Checkpoint.require_fits, app_id=runtime.names.app_id, current=context.template)
        self._accepts_gap = "partial-index" in runtime.settings.recover
        changelog, report = runtime.changelog(number), self._reporter.restored
        self._replica = Replica(engine, changelog, check, report, self._accepts_gap, runtime.clock)
        self._batch_size = BatchSize(context.allowance)
        self._trim_point: _TrimPoint | None = None
        self._followed_to: int | None = None  # The changelog offset, while it follows as a standby.
        self._exact_trim_due = 0.0
        self._applied_corrections: TopicPositions | None = None  # As of the last exact trim.
        self._problem: str | None = None
        self.is_warm = False

    def run(self) -> None:
        """Stands by and owns in turn, until the process stops."""
        with closing(self._replica):
            while True:
                lease = self._runtime.problems.retry(self._stand_by)
                while not lease.revoked.is_set():
                    self._try_to_own(lease)
                self._runtime.cluster.check_stop()
                self._show_problem(None)
                log.info("shard %d: no longer assigned to this process", self.number)

    def trim(self) -> None:
        """If this is the owner, frees what the internal topics no longer need."""
        point, changelog = self._trim_point, self._replica.changelog
        if point is None:
            return
        now = self._runtime.clock.monotonic()
        changelog.trim(point.needed_from, point.changelog_offset, is_exact=now >= self._exact_trim_due)
        if now >= self._exact_trim_due:  # So that forgotten text cannot linger in the part that a rough trim leaves.
            self._exact_trim_due = now + self._runtime.limits.exact_trim
            # A round late, so that whoever submitted them has had time to read their outcomes.
            applied, self._applied_corrections = self._applied_corrections, point.corrections
            topic = self._runtime.layout.corrections
            if applied and topic and applied.id == topic.id:
                end = self._runtime.cluster.ends([(topic.name, self.number)])[topic.name, self.number]
                self._runtime.cluster.trim((topic.name, self.number), min(applied.offsets[self.number], end))
        if point.handoff_offset is not None:
            self._runtime.cluster.trim((self._runtime.names.handoff, self.number), point.handoff_offset)
        if self._runtime.layout.changelog.expires and (gap := changelog.find_gap()):
            log.warning("%s; this disk has them, but a restore would stop and ask for --recover partial-index", gap)

    def is_held(self) -> bool:
        return self._runtime.settings.standby or self._context.election.lease(self.number) is not None

    def why_behind(self) -> str | None:
        """Says why the index may lack messages from more than a few seconds ago, or returns None."""
        runtime = self._runtime
        if not runtime.problems.is_clear:
            return "this process is waiting out a failure"
        inputs = partitions_of(runtime.layout.inputs.values())
        handoff = [(runtime.names.handoff, self.number)] if runtime.layout.handoff else []
        if self._reporter.state == "owner":
            return self._why_owner_is_behind(inputs, handoff)
        return self._why_standby_is_behind([*inputs, *handoff])

    def _why_owner_is_behind(self, inputs: list[Partition], handoff: list[Partition]) -> str | None:
        watch, drained_at = self._context.watch, self._reporter.drained_at
        recently = self._runtime.clock.monotonic() - self._runtime.limits.stale_index
        has_drained = drained_at is not None and drained_at > recently
        if not has_drained and not watch.has_kept_up(handoff or inputs):  # A busy feed may never quite drain.
            return "it is working through a backlog"
        if handoff and not watch.has_kept_up(inputs):
            return "the workers have a backlog"
        return None

    def _why_standby_is_behind(self, partitions: list[Partition]) -> str | None:
        watch, followed_to = self._context.watch, self._followed_to
        if followed_to is None:
            return "it is being restored"
        ends = watch.recent_ends()
        # This comes first: an owner that is held up in a transaction keeps the standby from the changelog's end too.
        if ends is not None and not watch.has_kept_up(partitions):
            return "its owner has a backlog, or there is no owner"
        if ends is None or followed_to < ends[self._replica.changelog.partition]:
            return "this standby has not caught up with its owner"
        return None

    def _stand_by(self) -> Lease:
        """Follows the changelog, unless `--no-standby` says not to, until the shard is assigned to this process."""
        runtime, replica = self._runtime, self._replica
        if runtime.settings.standby:
            self._reporter.set_state("restoring")
            self._restore(replica.changelog.end(stable=True), runtime.check_running)
        runtime.problems.clear()
        self._reporter.set_state("standby")
        log.info("shard %d: standing by", self.number)
        self.is_warm = True
        try:
            while not (lease := self._context.election.lease(self.number)):
                runtime.check_running()
                if runtime.settings.standby:
                    self._followed_to = replica.advance().position
                else:
                    runtime.cluster.stop.wait(_LEASE_POLL_SECONDS)
        finally:
            self._followed_to = None
        return lease

    def _try_to_own(self, lease: Lease) -> None:
        """Returns when the lease is revoked, or after a failure that is worth another try."""
        runtime = self._runtime
        try:
            self._own(lease)
        except StoppedError:
            runtime.cluster.check_stop()
        except (KafkaException, BrokerError) as error:
            problem = as_broker_error(error)
            self._reporter.set_state("restoring")
            runtime.problems.wait_out(problem)
            if isinstance(problem, FencedError):
                # By a new owner, and then the lease is about to end; or by a command, which needs a moment.
                lease.revoked.wait(runtime.limits.fenced_pause)
            elif not isinstance(problem, TopicsChangedError):
                lease.failures += 1
                if isinstance(problem, LastingError) or lease.failures > 1:
                    self._show_problem(runtime.cluster.clients.mask(str(problem)))

    def _own(self, lease: Lease) -> None:
        runtime, replica = self._runtime, self._replica
        layout = runtime.refresh_layout()

        def check_running() -> None:
            runtime.check_running()
            runtime.check_layout(layout)
            if lease.revoked.is_set():
                raise StoppedError

        def between_batches() -> None:
            check_running()
            snapshot = self._context.watch.latest
            if snapshot and snapshot.ends[replica.changelog.partition] > replica.end_when_current:
                raise FencedError("fenced: another process has written the changelog")  # As `forget` does.
            self._note_trim_point()
            if self._reporter.has_done_work:
                lease.failures = 0
            self._show_problem(replica.checkpoint.problem if replica.checkpoint else None)

        with ExitStack() as stack:
            stack.enter_context(self._context.allowance.holding_a_share())
            stack.callback(self._forget_trim_point)
            check_running()
            # Fence first: only then can nothing be added to the changelog behind the restore.
            writer = ShardWriter(
                runtime.cluster, replica.changelog, layout.targets, replica, stage=runtime.monitor.stage
            )
            stack.enter_context(writer)
            stack.callback(self._count_abort, writer)
            if not runtime.settings.standby:
                self._reporter.set_state("restoring")
            replica.close()  # A new consumer, in case the standby's has stalled.
            end = replica.changelog.end()
            self._restore(end, check_running)
            replica.close()
            try:
                owner = self._make_owner(layout, writer, stack)
            except BrokerError:
                if replica.changelog.end() != end:  # What looked like a reset is a newer owner's progress.
                    raise FencedError("fenced: another process has written the changelog") from None
                raise
            owner.run(between_batches)

    def _restore(self, end: int, check_running: Callable[[], None]) -> None:
        with self._runtime.monitor.stage("restore"):
            self._replica.restore(end, check_running)

    def _make_owner(self, layout: TopicLayout, writer: ShardWriter, stack: ExitStack) -> Owner:
        runtime, replica = self._runtime, self._replica
        replacement = stack.enter_context(closing(Replacement(runtime, layout, replica, writer, self._context.watch)))
        stories = stack.enter_context(closing(StoryTopic(runtime, self.engine, self.number, layout.stories)))
        checkpoint = stories.begin(replacement.begin(self._checkpoint_with_our_settings()))
        opener = SourceOpener(runtime, layout, replica, checkpoint, replacement, self._batch_size, stack)
        source = self._context.open_source(opener)
        corrections = CorrectionQueue(runtime, self.engine, self.number, layout.corrections, source.outputs)
        stack.callback(corrections.close)
        return Owner(runtime, source, replica, writer, stories, corrections, replacement, self._reporter)

    def _checkpoint_with_our_settings(self) -> Checkpoint:
        """Returns the restored checkpoint, or a new one, with this process's settings in place of the last owner's."""
        ours, changelog = self._context.template, self._replica.changelog
        found = self._replica.checkpoint or ours
        found.require_window(ours.window, self._runtime.settings.recover)
        if self._accepts_gap and (gap := changelog.find_gap()):
            # The story topic no longer matches the index: it has the lost stories too.
            found = replace(found, needed_from=max(found.needed_from, gap.last_number + 1), story_topic_id=None)
        if found.start_at_upgrade is None and self._runtime.layout.changelog.expires and changelog.start():
            log.warning(
                "%s:%d does not begin at offset 0, and format 1 does not show whether its owner or retention deleted "
                "the rest; if retention did, a restore lacks those documents",
                *changelog.partition,
            )
        return replace(found.with_settings(self._runtime.config, ours.identity), problem=self._problem or found.problem)

    def _show_problem(self, problem: str | None) -> None:
        """Keeps a failure that recurs on show between one attempt and the next."""
        self._problem, problems, source = problem, self._runtime.problems, f"shard {self.number}'s commits"
        if problem:
            problems.report(f"{problem}; retrying", source)
        else:
            problems.clear(source)

    def _note_trim_point(self) -> None:
        if checkpoint := self._replica.checkpoint:
            handoff = checkpoint.topics.get(self._runtime.names.handoff)
            needed_from = min(checkpoint.needed_from, self.engine.first_needed_number)
            handoff_offset = handoff.offsets[self.number] if handoff else None
            self._trim_point = _TrimPoint(
                needed_from, self._replica.previous_offset, handoff_offset, checkpoint.corrections
            )

    def _forget_trim_point(self) -> None:
        self._trim_point = None

    def _count_abort(self, writer: ShardWriter) -> None:
        if writer.is_in_transaction:
            self._runtime.monitor.aborted()
