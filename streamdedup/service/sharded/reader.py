"""A shard's end of the handoff topic. Each of its records is a *carrier*, whose value is an input's `Envelope`."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from streamdedup.engine.analysis import Analyzer
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.records import Bookmark, KafkaRecord, Partition, Positions
from streamdedup.model import Document
from streamdedup.service.batch import Batch, Progress, Size
from streamdedup.service.input.intake import Intake
from streamdedup.service.outputs import Outputs
from streamdedup.service.sharded.backlog import BacklogMerge, UnreadInputs
from streamdedup.service.sharded.handoff import FLUSH_KEY, Envelope, open_envelope
from streamdedup.service.state.checkpoint import Checkpoint, FormerInput

log = logging.getLogger(__name__)


_HELD_BATCHES = 3  # How much may wait for a worker that is behind.

_MOST_REMEMBERED = 256  # Bounds the checkpoint of an app whose input is created anew every day.


@dataclass
class HandoffReader:
    """Makes batches from the `handoff` partition, for one thread at a time. It starts at `checkpoint`.

    It drops any input record at an offset that the shard has seen, so workers may safely go back.
    """

    intake: Intake
    handoff: Partition
    merge: BacklogMerge
    unread: UnreadInputs
    analyzer: Analyzer
    outputs: Outputs
    checkpoint: Checkpoint
    topic_ids: Mapping[str, str]
    _seen: Positions = field(init=False)  # How far each partition has arrived, decided or not.
    _flush_offset: int = field(default=0, init=False)
    _former: "FormerInputs" = field(init=False)

    def __post_init__(self) -> None:
        self._seen, self._former = {}, FormerInputs(self.checkpoint.former_inputs)
        for (topic, number), offset in self.checkpoint.positions.items():
            topic_id = self.checkpoint.topics[topic].id
            if self._is_current(topic, topic_id):
                self._seen[topic, number] = offset
            else:
                self._former.advance(topic, topic_id, number, offset)
        for topic, topic_id in self.topic_ids.items():  # An input that was left out may be back.
            for number, offset in self._former.offsets(topic, topic_id).items():
                self._seen[topic, number] = max(offset, self._seen.get((topic, number), 0))

    def read(self, carriers: list[KafkaRecord], most: Size) -> Batch:
        """Takes some of the intake's next records, and returns those whose turn has come."""
        # 1. Give the records to the merge, if it has room. Those of a former input wait until it is empty.
        held_before = self.merge.held_records
        has_room = self.merge.held_bytes <= _HELD_BATCHES * most.bytes
        taken = self._hold(carriers) if has_room else 0
        former: list[Envelope] = []
        if taken == 0 and held_before == 0:
            opened = self._open_former(carriers)
            taken, former = len(opened), self._drop_decided(opened)
        arrived = self.intake.advance(carriers[:taken])
        self._seen |= arrived.positions

        # 2. Take what no worker can still come before. It must not wait if it has stopped taking records in,
        # or if a worker is itself waiting for the shard.
        on_their_way = self.unread.update(self._seen)
        oldest = self.merge.first_offset
        is_flushing = oldest is not None and oldest < self._flush_offset
        may_wait = has_room and taken == len(carriers) and not is_flushing
        due = self.merge.take(on_their_way if may_wait else (), most.records, most.bytes)

        # 3. Note how far that comes in each input. In the handoff topic, it is the first record that is still held.
        last_read = {
            (each.record.topic, each.record.partition): Bookmark(each.record.offset, each.record.timestamp)
            for each in due
        }
        positions = {partition: last.offset + 1 for partition, last in last_read.items()}
        first_held = self.merge.first_offset
        positions[self.handoff] = self._seen[self.handoff] if first_held is None else first_held
        unread = on_their_way | self.merge.held_partitions()
        has_backlog = arrived.has_backlog or first_held is not None
        progress = Progress(positions, last_read | arrived.last_read, unread, has_backlog, self._former.snapshot())
        return self._as_batch(former + due, progress)

    def _hold(self, carriers: list[KafkaRecord]) -> int:
        """Gives records to the merge, up to the first that is unreadable or of a former input. Returns how many."""
        taken = dropped = 0
        for carrier in carriers:
            if carrier.key == FLUSH_KEY:
                taken, self._flush_offset = taken + 1, carrier.offset
                continue
            try:
                envelope = open_envelope(carrier)
            except BrokerError:
                break  # It is reported once all before it have been committed.
            record = envelope.record
            if not self._is_current(record.topic, envelope.topic_id):
                break
            taken += 1
            if record.offset < self._seen.get((record.topic, record.partition), 0):
                dropped += 1
            else:
                self._seen[record.topic, record.partition] = record.offset + 1
                self.merge.add(carrier, envelope)
        if dropped:
            log.info("dropped %d record(s) that the shard has already seen", dropped)
        return taken

    def _open_former(self, carriers: list[KafkaRecord]) -> list[Envelope]:
        """Opens the leading records that come from former inputs. Raises if the very first is unreadable.

        They bypass the merge, whose queues are those of the current inputs, and so wait until it holds nothing.
        """
        envelopes: list[Envelope] = []
        for carrier in carriers:
            try:
                envelope = open_envelope(carrier)
            except BrokerError:
                if envelopes:
                    break
                raise
            if self._is_current(envelope.record.topic, envelope.topic_id):
                break
            envelopes.append(envelope)
        return envelopes

    def _drop_decided(self, former: list[Envelope]) -> list[Envelope]:
        undecided = []
        for envelope in former:
            record = envelope.record
            if self._former.advance(record.topic, envelope.topic_id, record.partition, record.offset + 1):
                undecided.append(envelope)
        return undecided

    def _is_current(self, topic: str, topic_id: str) -> bool:
        return topic in self.topic_ids and same_topic(topic_id, self.topic_ids[topic])

    def _as_batch(self, envelopes: list[Envelope], progress: Progress) -> Batch:
        records = [envelope.record for envelope in envelopes for _ in envelope.readings]
        readings = [reading for envelope in envelopes for reading in envelope.readings]
        analyses = [analysis for envelope in envelopes for analysis in envelope.analyses or [b""]]
        self.outputs.screen(records, readings)  # Again: the topics may have changed since the worker looked.
        parts = [part for part, reading in zip(analyses, readings, strict=True) if isinstance(reading, Document)]
        return Batch(progress, records, readings, self.analyzer.join(parts) if parts else None)


class FormerInputs:
    """How far a shard has decided the input topics that were since created anew, or left out of `--input`.

    Their records can still be in the handoff topic, decided or not. For one thread at a time.
    """

    def __init__(self, stored: Iterable[FormerInput]) -> None:
        self._inputs = _copied(stored)[-_MOST_REMEMBERED:]

    def offsets(self, topic: str, topic_id: str) -> dict[int, int]:
        """Returns the next offset of each partition that has had a record decided."""
        found = self._find(topic, topic_id)
        return found.offsets if found else {}

    def advance(self, topic: str, topic_id: str, partition: int, next_offset: int) -> bool:
        """Moves a partition on. Returns false if it was already that far."""
        found = self._find(topic, topic_id)
        if found is None:
            found = FormerInput(topic, topic_id, {})
            self._inputs.append(found)
        if next_offset <= found.offsets.get(partition, 0):
            return False
        found.offsets[partition] = next_offset
        return True

    def snapshot(self) -> list[FormerInput]:
        """Returns a copy, for a checkpoint."""
        return _copied(self._inputs)

    def _find(self, topic: str, topic_id: str) -> FormerInput | None:
        return next((each for each in self._inputs if each.topic == topic and same_topic(each.id, topic_id)), None)


def _copied(inputs: Iterable[FormerInput]) -> list[FormerInput]:
    return [FormerInput(each.topic, each.id, dict(each.offsets)) for each in inputs]
