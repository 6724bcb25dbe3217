"""Opens what a shard's owner reads: the input topics themselves, or its partition of the handoff topic."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

from streamdedup.engine.analysis import Analyzer
from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.cluster import partitions_of
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.stalls import StallDetector
from streamdedup.service.batch import Batch
from streamdedup.service.input.backlog_merge import BacklogMerge
from streamdedup.service.input.batch_size import Size
from streamdedup.service.input.handoff_reader import HandoffReader
from streamdedup.service.input.intake import FETCH_DEFAULTS, FETCH_REQUIRED, Intake
from streamdedup.service.input.positions import GroupOffsets, Resumption, first_positions
from streamdedup.service.input.reading import InputReader
from streamdedup.service.input.records import KafkaRecord
from streamdedup.service.input.unread import UnreadInputs
from streamdedup.service.outputs import Outputs
from streamdedup.service.progress import ProgressWatch
from streamdedup.service.runtime import Runtime
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.succession import Succession
from streamdedup.service.topics import TopicLayout


class Source(NamedTuple):
    """`read` makes a batch of the `intake`'s next records. `group` shows the progress to lag tools."""

    intake: Intake
    read: Callable[[list[KafkaRecord], Size], Batch]
    group: GroupOffsets
    start: Positions


@dataclass(frozen=True)
class SourceOpener:
    """For a shard that has just been restored to `checkpoint`. Its consumers are closed with `stack`."""

    runtime: Runtime
    layout: TopicLayout
    shard: int
    checkpoint: Checkpoint
    succession: Succession
    outputs: Outputs
    stack: ExitStack
    has_lost_checkpoints: bool

    def open_inputs(self, reader: RecordReader) -> Source:
        inputs = partitions_of(self.layout.inputs.values())
        intake, group = self._open(self.runtime.names.input_group, self.layout.inputs)
        start = self._resume_inputs(group, inputs)
        intake.add(start)
        read = InputReader(self.runtime, intake, reader, self.outputs).read
        return Source(intake, read, group, start)

    def open_handoff(self, analyzer: Analyzer, watch: ProgressWatch) -> Source:
        runtime, layout = self.runtime, self.layout
        inputs, handoff = partitions_of(layout.inputs.values()), (runtime.names.handoff, self.shard)
        new_inputs: Positions = {}
        if self.shard == 0:  # The workers resume by themselves, but this shard settles where a new topic begins.
            _, workers = self._open(runtime.names.input_group, layout.inputs)
            new_inputs = self._resume_inputs(workers, self._never_read(inputs))

        intake, group = self._open(runtime.names.handoff_group, [runtime.names.handoff])
        start = self._resume(group, [handoff], fresh=runtime.cluster.starts([handoff]))
        intake.add(start)
        unread = UnreadInputs(inputs, handoff, lambda: watch.latest, runtime.limits.stale_index)
        checkpoint = self.checkpoint.moved(new_inputs | start, layout.topic_ids)
        merge = BacklogMerge(runtime.limits.silent_partition)
        read = HandoffReader(intake, handoff, merge, unread, analyzer, self.outputs, checkpoint, layout.topic_ids).read
        return Source(intake, read, group, new_inputs | start)

    def _open(self, group: str, topics: Collection[str]) -> tuple[Intake, GroupOffsets]:
        runtime, cluster = self.runtime, self.runtime.cluster
        consumer = self.stack.enter_context(closing(cluster.clients.consumer(group, FETCH_DEFAULTS, **FETCH_REQUIRED)))
        intake = Intake(consumer, runtime.settings.batch_wait.total_seconds(), StallDetector(cluster), runtime.limits)
        topic_ids = {topic: self.layout.topic_ids[topic] for topic in topics}
        return intake, GroupOffsets(consumer, group, topic_ids, cluster.timeouts.request)

    def _never_read(self, partitions: list[Partition]) -> list[Partition]:
        return [(topic, number) for topic, number in partitions if topic not in self.checkpoint.topics]

    def _resume_inputs(self, group: GroupOffsets, partitions: list[Partition]) -> Positions:
        fresh = first_positions(self.runtime.cluster, self._never_read(partitions), self.runtime.settings.start_from)
        return self._resume(group, partitions, self.succession.no_later_than_predecessor(fresh))

    def _resume(self, group: GroupOffsets, partitions: list[Partition], fresh: Positions) -> Positions:
        in_group, _ = group.read(partitions)
        runtime = self.runtime
        resumption = Resumption(
            runtime.cluster, runtime.names, group, runtime.settings.recover, self.has_lost_checkpoints
        )
        return resumption.resolve(partitions, self.checkpoint.topics, in_group, fresh)
