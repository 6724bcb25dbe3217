"""The workers' end of the topic from `fingerprint` workers to `decide` shards."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from streamdedup.engine.analysis import Analyzer
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document
from streamdedup.service.batch import Batch
from streamdedup.service.input.envelope import KEY_OF_FORMAT, Envelope, as_bytes
from streamdedup.service.outputs import stub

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
