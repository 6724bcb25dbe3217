"""A batch of input records on its way to a commit, and how large the next one may be."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from streamdedup.decisions.entries import DeadLetter
from streamdedup.engine.analysis import Analysis
from streamdedup.engine.engine import Arrival, Prepared
from streamdedup.feeds.rejections import is_dead_letter
from streamdedup.kafka.records import Bookmark, KafkaRecord, Partition, Positions
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.service.config import ServiceLimits, WallClock
from streamdedup.service.state.checkpoint import FormerInput

_FIRST_BATCH = 1000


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
    that still have undecided records. `has_backlog` says that more is waiting to be read. Only a reader
    of the handoff topic has `former_inputs`.
    """

    positions: Positions = field(default_factory=dict)
    last_read: dict[Partition, Bookmark] = field(default_factory=dict)
    unread: frozenset[Partition] = frozenset()
    has_backlog: bool = False
    former_inputs: list[FormerInput] = field(default_factory=list)


@dataclass(frozen=True)
class Batch:
    """`readings` pairs up with `records`, where a record with several scopes is repeated, once for each.

    Later steps add the documents' `analysis`, and then `prepared`.
    """

    progress: Progress
    records: list[KafkaRecord] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    analysis: Analysis | None = None
    prepared: Prepared | None = None

    def documents(self) -> list[Document]:
        """The readings that can be judged."""
        return [reading for reading in self.readings if isinstance(reading, Document)]

    def dead_letters(self) -> list[DeadLetter]:
        """The readings that cannot be judged, for the decision log."""
        rejected = [(at, each) for at, each in enumerate(self.readings) if isinstance(each, Rejection)]
        return [
            DeadLetter(at - earlier, each.id, each.reason, self.records[at].source, self.records[at].timestamp)
            for earlier, (at, each) in enumerate(rejected)
            if is_dead_letter(each)
        ]

    def arrival(self) -> Arrival:
        """Which partition each document came from, and which have more: what the engine sets its clock by."""
        partitions = [
            (record.topic, record.partition)
            for record, reading in zip(self.records, self.readings, strict=True)
            if isinstance(reading, Document)
        ]
        return Arrival(partitions, self.progress.unread)


class Size(NamedTuple):
    records: int
    bytes: int


class BatchAllowance:
    """Splits `--batch-size`, and one batch's bytes, among the shards that a process owns. Thread-safe."""

    def __init__(self, records: int, limits: ServiceLimits, clock: WallClock) -> None:
        self.records, self.limits, self.clock = records, limits, clock
        self._lock = threading.Lock()
        self._holders = 0

    @contextmanager
    def holding_a_share(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1

    def share(self) -> Size:
        """Returns the most that one holder's batch may have."""
        holders = max(self._holders, 1)
        return Size(max(self.records // holders, 1), self.limits.batch_bytes // holders)


class BatchSize:
    """Halves one loop's batches while their commits are slow, and grows them while they are quick.

    It outlives a failed commit, so that a slow output cannot fail the same batch for ever. The committing thread
    changes it, and the reading thread only calls `most`.
    """

    def __init__(self, allowance: BatchAllowance) -> None:
        self._allowance = allowance
        self._records = min(_FIRST_BATCH, allowance.records)
        self.was_quick = False  # The last commit.

    def most(self) -> Size:
        share = self._allowance.share()
        return Size(min(self._records, share.records), share.bytes)

    @contextmanager
    def timing_commit(self, records: int) -> Iterator[None]:
        began = self._allowance.clock.monotonic()
        try:
            yield
        finally:
            if records:
                self._adjust(records, self._allowance.clock.monotonic() - began)

    def _adjust(self, records: int, seconds: float) -> None:
        slow = self._allowance.limits.slow_commit
        self.was_quick = seconds <= slow
        if not self.was_quick:
            self._records = max(min(records, self._records) // 2, 1)
        else:
            self._records = min(self._records * (4 if seconds < slow / 4 else 2), self._allowance.records)
