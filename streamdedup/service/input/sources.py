"""Opens what a shard's owner reads: the input topics themselves, or its partition of the handoff topic."""

from collections.abc import Callable, Collection, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass

from msgspec.structs import replace

from streamdedup.engine.analysis import Analyzer
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import partitions_of, same_topic
from streamdedup.kafka.records import KafkaRecord, Partition, Positions
from streamdedup.service.batch import Batch, BatchSize, Progress, Size
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption, first_positions
from streamdedup.service.input.reading import InputReader
from streamdedup.service.outputs import Outputs
from streamdedup.service.progress import ProgressWatch
from streamdedup.service.replacement import Replacement
from streamdedup.service.runtime import Runtime
from streamdedup.service.sharded.backlog import BacklogMerge, UnreadInputs
from streamdedup.service.sharded.reader import HandoffReader
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.topics import TopicLayout


@dataclass(frozen=True)
class Source:
    """Where an owner's batches come from. It resumes at the positions `start`, which follow from `checkpoint`.

    `read` makes a batch of the `intake`'s next records, none of which the `outputs` would refuse. `group` shows the
    progress to tools that watch lag.
    """

    intake: Intake
    read: Callable[[list[KafkaRecord], Size], Batch]
    batch_size: BatchSize
    outputs: Outputs
    group: GroupOffsets
    topic_ids: Mapping[str, str]
    checkpoint: Checkpoint
    start: Positions

    def after(self, progress: Progress, checkpoint: Checkpoint) -> Checkpoint:
        """Returns `checkpoint`, moved on to where a batch ends."""
        moved = checkpoint.moved(progress.positions, self.topic_ids, progress.last_read)
        return replace(moved, former_inputs=progress.former_inputs) if progress.former_inputs else moved


@dataclass(frozen=True)
class SourceOpener:
    """For a shard whose `replica` has just been restored. The consumers that it opens are closed with `stack`."""

    runtime: Runtime
    layout: TopicLayout
    replica: Replica
    checkpoint: Checkpoint
    replacement: Replacement
    batch_size: BatchSize
    stack: ExitStack

    def open_inputs(self, reader: RecordReader) -> Source:
        runtime, layout = self.runtime, self.layout
        intake, group = self._open(runtime.names.input_group, layout.inputs)
        start = self._resume_inputs(group, partitions_of(layout.inputs.values()))
        intake.add(start)
        outputs = Outputs(runtime.config, layout.outputs, runtime.clock)
        read = InputReader(runtime, intake, reader, outputs).read
        return Source(intake, read, self.batch_size, outputs, group, layout.topic_ids, self.checkpoint, start)

    def open_handoff(self, analyzer: Analyzer, watch: ProgressWatch) -> Source:
        runtime, layout, shard = self.runtime, self.layout, self.replica.changelog.shard
        inputs, handoff = partitions_of(layout.inputs.values()), (runtime.names.handoff, shard)
        start: Positions = {}
        if shard == 0:  # The workers resume by themselves, but this shard settles where a new topic begins.
            _, workers = self._open(runtime.names.input_group, layout.inputs)
            start = self._resume_inputs(workers, self._never_read(inputs))

        intake, group = self._open(runtime.names.handoff_group, [runtime.names.handoff])
        start |= self._resume(group, [handoff], fresh=runtime.cluster.starts([handoff]))
        intake.add({handoff: start[handoff]})
        outputs = Outputs(runtime.config, layout.outputs, runtime.clock)
        unread = UnreadInputs(inputs, handoff, lambda: watch.latest, runtime.limits.stale_index)
        merge = BacklogMerge(runtime.limits.silent_partition, runtime.clock)
        checkpoint, moved = self.checkpoint, self.checkpoint.moved(start, layout.topic_ids)
        before, after = checkpoint.topics.get(handoff[0]), moved.topics[handoff[0]]
        if before and (before.offsets != after.offsets or not same_topic(before.id, after.id)):
            checkpoint = replace(checkpoint, at_handoff_loss=checkpoint.topics)
        read = HandoffReader(intake, handoff, merge, unread, analyzer, outputs, moved, layout.topic_ids).read
        return Source(intake, read, self.batch_size, outputs, group, layout.topic_ids, checkpoint, start)

    def _open(self, group: str, topics: Collection[str]) -> tuple[Intake, GroupOffsets]:
        intake = self.stack.enter_context(closing(Intake(self.runtime, group)))
        topic_ids = {topic: self.layout.topic_ids[topic] for topic in topics}
        return intake, GroupOffsets(intake.consumer, group, topic_ids, self.runtime.cluster.timeouts.request)

    def _never_read(self, partitions: list[Partition]) -> list[Partition]:
        return [(topic, number) for topic, number in partitions if topic not in self.checkpoint.topics]

    def _resume_inputs(self, group: GroupOffsets, partitions: list[Partition]) -> Positions:
        fresh = first_positions(self.runtime.cluster, self._never_read(partitions), self.runtime.settings.start_from)
        return self._resume(group, partitions, self.replacement.no_later_than_predecessor(fresh))

    def _resume(self, group: GroupOffsets, partitions: list[Partition], fresh: Positions) -> Positions:
        in_group, _ = group.read(partitions)
        runtime = self.runtime
        has_lost_checkpoints = self.replica.checkpoint is None and self.replica.changelog.start() > 0
        resumption = Resumption(runtime.cluster, runtime.names, group, runtime.settings.recover, has_lost_checkpoints)
        return resumption.resolve(partitions, self.checkpoint.topics, in_group, fresh)
