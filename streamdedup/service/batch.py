"""A batch of input records on its way to a commit."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamdedup.engine.analysis import Analysis
from streamdedup.engine.engine import Arrival, Prepared
from streamdedup.kafka.records import Partition, Positions
from streamdedup.model import Document, Reading, Verdict
from streamdedup.service.input.records import Bookmark, KafkaRecord
from streamdedup.service.state.checkpoint import FormerInput


class RoutedRecords(NamedTuple):
    """Three columns that pair up: the records, what was read from each, and the verdict that says where it goes."""

    records: Sequence[KafkaRecord] = ()
    readings: Sequence[Reading] = ()
    verdicts: Sequence[Verdict] = ()

    def only(self, rows: Sequence[int]) -> "RoutedRecords":
        records, readings, verdicts = self
        return RoutedRecords([records[at] for at in rows], [readings[at] for at in rows], [verdicts[at] for at in rows])


@dataclass(frozen=True)
class Progress:
    """Where reading stands after a batch.

    `positions` and `last_read` may leave out the partitions that did not move. `unread` names the input partitions
    that still have undecided records. `has_backlog` says that more is waiting to be read, and `lag` counts the offsets
    that were waiting, the batch's own included. Only a reader of the handoff topic has `former_inputs`.
    """

    positions: Positions = field(default_factory=dict)
    last_read: dict[Partition, Bookmark] = field(default_factory=dict)
    unread: frozenset[Partition] = frozenset()
    has_backlog: bool = False
    lag: int = 0
    former_inputs: list[FormerInput] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """`readings` pairs up with `records`. Later steps add the documents' `analysis`, and then `prepared`."""

    progress: Progress
    records: list[KafkaRecord] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    analysis: Analysis | None = None
    prepared: Prepared | None = None

    def documents(self) -> list[Document]:
        """The readings that can be judged."""
        return [reading for reading in self.readings if isinstance(reading, Document)]

    def arrival(self) -> Arrival:
        """Which partition each document came from, and which have more: what the engine sets its clock by."""
        partitions = [
            (record.topic, record.partition)
            for record, reading in zip(self.records, self.readings, strict=True)
            if isinstance(reading, Document)
        ]
        return Arrival(partitions, self.progress.unread)
