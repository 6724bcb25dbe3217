"""A record of the handoff topic, from a `fingerprint` worker to a `decide` shard.

Its key is the format's version. Its value is a MessagePack array: a whole input record, and what the worker made of it.
"""

import zlib
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from msgspec import Struct

from streamdedup.compat import upgrade_envelope
from streamdedup.errors import BrokerError
from streamdedup.formats import HANDOFF
from streamdedup.kafka.records import KafkaRecord, Quirk
from streamdedup.model import Document, Reading, Rejection

HANDOFF_KEY = str(HANDOFF).encode()
FLUSH_KEY = b"flush"  # An empty record that asks the shard to decide all before it, without waiting for other workers.
_TITLE_CHARACTERS = 160  # For a story's record. A method that stores the whole title has it in the analysis.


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
    quirk: Quirk | None


class _Document(_Stored, tag=0):
    id: bytes
    title: bytes
    time: int | None
    outlet: bytes
    url: bytes
    key: bytes
    scopes: list[tuple[bytes, bytes]]  # Each of its scopes that is this shard's, with the analysis for that scope.


class _Rejection(_Stored, tag=1):
    id: bytes
    code: str
    reason: bytes


class _Value(_Stored):
    topic_id: str
    record: _Input
    reading: _Document | _Rejection


_DECODER = msgspec.msgpack.Decoder(_Value)


class Envelope(NamedTuple):
    """An input record on its way to one shard. `topic_id` is the input topic's.

    `readings` is one rejection, or a document for each of the shard's scopes, paired with `analyses`. A document
    arrives without its text.
    """

    topic_id: str
    record: KafkaRecord
    readings: Sequence[Reading]
    analyses: Sequence[bytes] = ()

    def encode(self) -> bytes:
        record, first = _Input(*msgspec.structs.astuple(self.record)), self.readings[0]
        if isinstance(first, Rejection):
            rejection = _Rejection(_as_bytes(first.id), first.code, _as_bytes(first.reason))
            return msgspec.msgpack.encode(_Value(self.topic_id, record, rejection))
        scopes = [_as_bytes(each.scope) for each in self.readings if isinstance(each, Document)]
        id, title = _as_bytes(first.id), _as_bytes(first.title[:_TITLE_CHARACTERS])
        outlet, url, key = _as_bytes(first.outlet), _as_bytes(first.url), _as_bytes(first.key)
        document = _Document(id, title, first.time, outlet, url, key, list(zip(scopes, self.analyses, strict=True)))
        return msgspec.msgpack.encode(_Value(self.topic_id, record, document))


def open_envelope(carrier: KafkaRecord) -> Envelope:
    """Decodes a record of the handoff topic. Raises `BrokerError` for anything unknown."""
    value = _decode(carrier)
    record, packed = KafkaRecord(*msgspec.structs.astuple(value.record)), value.reading
    if isinstance(packed, _Rejection):
        return Envelope(value.topic_id, record, [Rejection(_as_text(packed.id), packed.code, _as_text(packed.reason))])
    id, title, outlet, url, key = map(_as_text, (packed.id, packed.title, packed.outlet, packed.url, packed.key))
    documents = [
        Document(id, "", title, packed.time, _as_text(scope), record.source, outlet, url, key)
        for scope, _ in packed.scopes
    ]
    return Envelope(value.topic_id, record, documents, [analysis for _, analysis in packed.scopes])


def shard_of(scope: str, shards: int) -> int:
    return zlib.crc32(_as_bytes(scope)) % shards


def _decode(carrier: KafkaRecord) -> _Value:
    version = (carrier.key or b"")[:20]
    if version != HANDOFF_KEY and version.isdigit() and int(version) > HANDOFF:
        raise BrokerError(f"{carrier.source} has format {int(version)}; use a newer release")
    try:
        if version == HANDOFF_KEY:
            return _DECODER.decode(carrier.value)
        return msgspec.convert(upgrade_envelope(msgspec.msgpack.decode(carrier.value)), _Value)
    except (msgspec.DecodeError, ValueError, TypeError):
        raise BrokerError(
            f"{carrier.source} was not written by a fingerprint worker; move the app's -decide group past it, "
            "and start once with --recover adopt-group"
        ) from None


def _as_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _as_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")
