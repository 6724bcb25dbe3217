"""A record of the handoff topic: a whole input record, and what a worker made of it.

Its value is a MessagePack array. Its key is the format's version, and null for format 1.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamdedup.errors import BrokerError
from streamdedup.model import Document, Reading, Rejection
from streamdedup.service.input.records import KafkaRecord, Quirk

KEY_OF_FORMAT = {1: None, 2: b"2"}
_TITLE_CHARACTERS = 160  # For the status page and a story's record.


class _Stored(Struct, array_like=True, gc=False, forbid_unknown_fields=True):
    """Text is kept as bytes, since it may hold a lone surrogate."""


class _Input(_Stored):
    value: bytes
    source: str
    timestamp: int | None
    key: bytes | None
    headers: Sequence[tuple[str, bytes | None]]
    topic: str
    partition: int
    offset: int
    size: int
    turn: int  # No shard reads it.
    quirk: Quirk | None


class _Format1Document(_Stored, tag=0):
    id: bytes
    title: bytes
    time: int | None
    analysis: bytes


class _Rejection(_Stored, tag=1):
    id: bytes
    code: str
    reason: bytes


class _Format2Document(_Format1Document, tag=2):
    scope: bytes
    outlet: bytes
    url: bytes


class _Value(_Stored):
    topic_id: str
    record: _Input
    reading: _Format1Document | _Rejection | _Format2Document


_DECODER = msgspec.msgpack.Decoder(_Value)


class Envelope(NamedTuple):
    """`topic_id` is the input topic's. A document has no text here, and a rejection has an empty `analysis`."""

    topic_id: str
    record: KafkaRecord
    reading: Reading
    analysis: bytes = b""

    def encode(self, format: int) -> bytes:
        each = self.record
        record = _Input(
            each.value, each.source, each.timestamp, each.key, each.headers,
            each.topic, each.partition, each.offset, each.size, each.timestamp or 0, each.quirk,
        )  # fmt: skip
        return msgspec.msgpack.encode(_Value(self.topic_id, record, _pack(self.reading, self.analysis, format)))


def open_envelope(carrier: KafkaRecord) -> Envelope:
    """Decodes a record of the handoff topic. Raises `BrokerError` for anything unknown."""
    if carrier.key is not None and carrier.key.isdigit() and carrier.key not in KEY_OF_FORMAT.values():
        raise BrokerError(f"{carrier.source} has format {carrier.key[:20].decode()}; use a newer release")
    try:
        value = _DECODER.decode(carrier.value)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise BrokerError(
            f"{carrier.source} was not written by a fingerprint worker; move the app's -decide group past it, "
            "and start once with --recover adopt-group"
        ) from None
    each, packed = value.record, value.reading
    record = KafkaRecord(
        each.value, each.source, each.timestamp, each.key, each.headers,
        each.topic, each.partition, each.offset, each.size, each.quirk,
    )  # fmt: skip
    if isinstance(packed, _Rejection):
        return Envelope(value.topic_id, record, Rejection(_as_text(packed.id), packed.code, _as_text(packed.reason)))
    scope = outlet = url = ""
    if isinstance(packed, _Format2Document):
        scope, outlet, url = _as_text(packed.scope), _as_text(packed.outlet), _as_text(packed.url)
    document = Document(_as_text(packed.id), "", _as_text(packed.title), packed.time, scope, each.source, outlet, url)
    return Envelope(value.topic_id, record, document, packed.analysis)


def _pack(reading: Reading, analysis: bytes, format: int) -> _Format1Document | _Rejection:
    if isinstance(reading, Rejection):
        return _Rejection(as_bytes(reading.id), reading.code, as_bytes(reading.reason))
    common = as_bytes(reading.id), as_bytes(reading.title[:_TITLE_CHARACTERS]), reading.time, analysis
    if format == 1:
        return _Format1Document(*common)
    return _Format2Document(*common, as_bytes(reading.scope), as_bytes(reading.outlet), as_bytes(reading.url))


def as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
