"""Partitions, positions in them, and a record as it is copied out of the Kafka client."""

from collections.abc import Sequence
from operator import methodcaller
from typing import Literal, NamedTuple

from confluent_kafka import Message

from streamdedup.model import RawRecord

Partition = tuple[str, int]  # A topic's name, and the partition's number.
Positions = dict[Partition, int]  # The next offset to read.

BY_KEY = -1  # In place of a partition's number, it has the producer choose one by the key.

Quirk = Literal["tombstone", "bad-headers", "text"]

HEADER_FRAME_BYTES = 10

# On a name that is not UTF-8, `headers()` sets an error and still returns a list, with a null pointer in it. A plain
# call, once the interpreter has specialised it, does not notice, and crashes. This one raises SystemError.
_headers_of = methodcaller("headers")


class KafkaRecord(RawRecord, frozen=True, gc=False):
    """`size` is what its key, value and headers take.

    A `quirk` is what the other fields cannot say: the value is null, the headers could not be read, or the value
    has been replaced by the text that was extracted from it.
    """

    topic: str = ""
    partition: int = 0
    offset: int = 0
    size: int = 0
    quirk: Quirk | None = None


class Bookmark(NamedTuple):
    """Enough of a record to tell it from one at the same offset of a topic that was created anew."""

    offset: int
    timestamp: int | None


def as_record(message: Message) -> KafkaRecord:
    topic, partition, offset = message.topic() or "", message.partition() or 0, message.offset() or 0
    value, key, (_, timestamp) = message.value(), message.key(), message.timestamp()
    quirk: Quirk | None = "tombstone" if value is None else None
    try:
        headers: Sequence[tuple[str, bytes | None]] = _headers_of(message) or ()
    except (SystemError, UnicodeDecodeError):
        headers, quirk = (), "bad-headers"
    size = len(message) + len(key or b"")
    for name, content in headers:
        size += len(name.encode()) + len(content or b"") + HEADER_FRAME_BYTES
    source, time = f"{topic}:{partition}:{offset}", timestamp if timestamp >= 0 else None
    return KafkaRecord(value or b"", source, time, key, headers, topic, partition, offset, size, quirk)
