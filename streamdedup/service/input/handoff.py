"""The topic from `fingerprint` workers to `decide` shards. Each value is a whole input record and its reading."""

import logging
import zlib
from collections.abc import Mapping

import msgspec
from msgspec import Struct

from streamdedup.engine.analysis import Analysis
from streamdedup.errors import BrokerError
from streamdedup.kafka.records import Positions, Record
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import Transactions
from streamdedup.model import Document, Rejection
from streamdedup.service.batch import Batch, Reading
from streamdedup.service.input.intake import Taken
from streamdedup.service.outputs import HEADROOM, Outputs, stub
from streamdedup.service.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_TITLE_CHARACTERS = 160  # Only for the status page.


class _Judgeable(Struct, array_like=True, tag=0, gc=False):
    id: bytes
    title: bytes
    time: int | None
    fingerprint: bytes


class _Rejected(Struct, array_like=True, tag=1, gc=False):
    id: bytes
    code: str
    reason: bytes


class _Envelope(Struct, array_like=True, gc=False):
    topic_id: str
    record: Record
    reading: _Judgeable | _Rejected


_DECODER = msgspec.msgpack.Decoder(_Envelope)


def shard_of(scope: str, shards: int) -> int:
    return zlib.crc32(_as_bytes(scope)) % shards


def hand_off(transactions: Transactions, batch: Batch, handoff: Target, topic_ids: Mapping[str, str]) -> None:
    """Sends each record to its scope's shard. One that has no scope goes where the empty scope does."""
    fingerprints = iter(batch.analysis.split() if batch.analysis else ())
    encode = msgspec.msgpack.Encoder().encode
    for record, reading in zip(batch.records, batch.readings, strict=True):
        packed: _Judgeable | _Rejected
        if isinstance(reading, Document):
            title = _as_bytes(reading.title[:_TITLE_CHARACTERS])
            packed = _Judgeable(_as_bytes(reading.id), title, reading.time, next(fingerprints))
        else:
            packed = _rejected(reading)
        value = encode(_Envelope(topic_ids[record.topic], record, packed))
        if len(value) + HEADROOM > handoff.max_bytes:
            small, rejection = stub(record, reading, handoff.max_bytes)
            value = encode(_Envelope(topic_ids[record.topic], small, _rejected(rejection)))
        scope = reading.scope if isinstance(reading, Document) else ""
        transactions.send(handoff.name, value, None, shard_of(scope, handoff.partitions))


class Unpacker:
    """Makes a shard's batches. It drops any record that the shard has seen, so workers may safely go back."""

    def __init__(self, checkpoint: Checkpoint, topic_ids: Mapping[str, str], outputs: Outputs) -> None:
        self._topic_ids, self._outputs = topic_ids, outputs
        self._seen = {
            partition: offset
            for partition, offset in checkpoint.positions.items()
            if checkpoint.topics[partition[0]].id == topic_ids.get(partition[0])
        }

    def prepare(self, taken: Taken) -> Batch:
        moved: Positions = {}
        envelopes = [envelope for envelope in map(_opened, taken.records) if self._is_new(envelope, moved)]
        if dropped := len(taken.records) - len(envelopes):
            log.info("dropped %d record(s) that were handed over twice", dropped)
        records = [envelope.record for envelope in envelopes]
        readings = [_reading(envelope) for envelope in envelopes]
        self._outputs.screen(records, readings)  # Again: the topics may have changed since the worker looked.
        documents = [reading for reading in readings if isinstance(reading, Document)]
        parts = [
            envelope.reading.fingerprint
            for envelope, reading in zip(envelopes, readings, strict=True)
            if isinstance(reading, Document) and isinstance(envelope.reading, _Judgeable)
        ]
        analysis = Analysis.join(parts) if parts else None
        return Batch(records, readings, documents, analysis, taken.positions | moved, taken.has_backlog)

    def _is_new(self, envelope: _Envelope, moved: Positions) -> bool:
        record = envelope.record
        if envelope.topic_id != self._topic_ids.get(record.topic):  # Offsets of another incarnation prove nothing.
            return True
        partition = record.topic, record.partition
        if record.offset < self._seen.get(partition, 0):
            return False
        self._seen[partition] = moved[partition] = record.offset + 1
        return True


def _opened(carrier: Record) -> _Envelope:
    try:
        return _DECODER.decode(carrier.value)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BrokerError(
            f"{carrier.source} was not written by a fingerprint worker; move the app's -decide group past it, "
            "and start once with --recover adopt-group"
        ) from None


def _reading(envelope: _Envelope) -> Reading:
    packed = envelope.reading
    if isinstance(packed, _Rejected):
        return Rejection(_as_text(packed.id), packed.code, _as_text(packed.reason))
    return Document(_as_text(packed.id), "", _as_text(packed.title), packed.time, "", envelope.record.source)


def _rejected(rejection: Rejection) -> _Rejected:
    return _Rejected(_as_bytes(rejection.id), rejection.code, _as_bytes(rejection.reason))


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
