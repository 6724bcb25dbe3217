"""The two ends of the topic from `fingerprint` workers to `decide` shards."""

import logging
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace

from streamdedup.engine.analysis import Analyzer
from streamdedup.kafka.cluster import same_topic
from streamdedup.kafka.records import Partition
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document
from streamdedup.service.batch import Batch
from streamdedup.service.input.envelope import KEY_OF_FORMAT, Envelope, as_bytes, open_envelope
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.records import Bookmark, Record
from streamdedup.service.input.unread import UnreadInputs
from streamdedup.service.outputs import Outputs, stub
from streamdedup.service.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_FRAME_BYTES = 1500  # Ample for the key, and for Kafka's framing of a record.


def shard_of(scope: str, shards: int) -> int:
    return zlib.crc32(as_bytes(scope)) % shards


@dataclass(frozen=True)
class HandoffWriter:
    """A worker's end, for one `format`. `topic_ids` are the inputs'."""

    analyzer: Analyzer
    target: Target
    topic_ids: Mapping[str, str]
    format: int

    def analyze(self, documents: list[Document]) -> list[bytes]:
        if not documents:
            return []
        if self.format == 1:
            return self.analyzer.analyze_as_format_1(documents)
        return self.analyzer.analyze(documents).split()

    def send(self, producer: TransactionalProducer, batch: Batch, analyses: list[bytes]) -> None:
        """Sends each record to its scope's shard. One that has no scope goes where the empty scope does."""
        target, key, remaining = self.target, KEY_OF_FORMAT[self.format], iter(analyses)
        room = target.max_bytes - _FRAME_BYTES
        for record, reading in zip(batch.records, batch.readings, strict=True):
            topic_id = self.topic_ids[record.topic]
            scope, analysis = (reading.scope, next(remaining)) if isinstance(reading, Document) else ("", b"")
            value = Envelope(topic_id, record, reading, analysis).encode(self.format)
            if len(value) > room and target.stored_size(value) > room:
                value = Envelope(topic_id, *stub(record, reading, target)).encode(self.format)
            producer.send(target.name, value, key, shard_of(scope, target.partitions))


class HandoffReader:
    """A shard's end. It drops any input record that the shard has seen, so workers may safely go back."""

    def __init__(
        self,
        intake: Intake,
        analyzer: Analyzer,
        outputs: Outputs,
        unread: UnreadInputs,
        checkpoint: Checkpoint,
        topic_ids: Mapping[str, str],
    ) -> None:
        self._intake, self._analyzer, self._outputs, self._unread = intake, analyzer, outputs, unread
        self._topic_ids = topic_ids
        self._seen = {
            (topic, number): offset
            for (topic, number), offset in checkpoint.positions.items()
            if topic in topic_ids and same_topic(checkpoint.topics[topic].id, topic_ids[topic])
        }

    def read(self, carriers: list[Record]) -> Batch:
        """Opens the intake's next records, and takes them from it."""
        last_read: dict[Partition, Bookmark] = {}
        envelopes = [each for each in map(open_envelope, carriers) if self._note_if_new(each, last_read)]
        if dropped := len(carriers) - len(envelopes):
            log.info("dropped %d record(s) that were handed over twice", dropped)
        records = [envelope.record for envelope in envelopes]
        readings = [envelope.reading for envelope in envelopes]
        self._outputs.screen(records, readings)  # Again: the topics may have changed since the worker looked.
        parts = [
            envelope.analysis
            for envelope, reading in zip(envelopes, readings, strict=True)
            if isinstance(reading, Document)
        ]

        progress = self._intake.advance(carriers)
        self._seen |= progress.positions
        progress = replace(
            progress,
            positions=progress.positions | {partition: self._seen[partition] for partition in last_read},
            last_read=progress.last_read | last_read,
            unread=self._unread.update(self._seen),
        )
        return Batch(progress, records, readings, self._analyzer.join(parts) if parts else None)

    def _note_if_new(self, envelope: Envelope, last_read: dict[Partition, Bookmark]) -> bool:
        record = envelope.record
        if record.topic not in self._topic_ids or not same_topic(envelope.topic_id, self._topic_ids[record.topic]):
            return True  # Offsets in an earlier topic of that name prove nothing.
        partition = record.topic, record.partition
        if record.offset < self._seen.get(partition, 0):
            return False
        self._seen[partition] = record.offset + 1
        last_read[partition] = Bookmark(record.offset, record.timestamp)
        return True
