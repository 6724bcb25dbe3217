"""The output topics: which records they would refuse, and how a record and its verdict are written."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from streamdedup.feeds.rejections import TOO_LARGE, is_dead_letter, verdict_of
from streamdedup.kafka.records import BY_KEY
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.service.batch import Batch, RoutedRecords
from streamdedup.service.headers import HEADROOM, SHORT_BYTES, Header, fitted, shortened, utf8, verdict_headers
from streamdedup.service.input.records import KafkaRecord
from streamdedup.service.settings import TopicSettings
from streamdedup.service.topics import TopicLayout

_AMPLE_ROOM = 64 << 10  # For any ids, scope and reason in full.


class Outputs:
    """It never changes, so any thread may call it."""

    def __init__(self, topics: TopicSettings, layout: TopicLayout) -> None:
        self._forwards_values = topics.payloads
        self._targets = {
            "unique": layout.outputs[topics.unique_topic],
            "duplicate": layout.outputs[topics.duplicate_topic],
            "dead-letter": layout.outputs[topics.dead_letter_topic],
        }
        self._judged = [self._targets["unique"], self._targets["duplicate"]]
        self._needs_keys = any(target.needs_keys for target in self._judged)
        self._surely_fits = min(target.max_bytes for target in self._targets.values()) - _AMPLE_ROOM

    def screen(self, records: list[KafkaRecord], readings: list[Reading]) -> None:
        """Turns each record that its topic would refuse into a dead letter, in place, so that it is never indexed."""
        if not self._forwards_values:
            records[:] = [replace(record, value=b"", size=record.size - len(record.value)) for record in records]
        for at, record in enumerate(records):
            if self._needs_keys and record.key is None and not is_dead_letter(readings[at]):
                readings[at] = Rejection(readings[at].id, "no-key", "has no key, and the output is compacted")
            if record.size > self._surely_fits and (target := self._too_small_for(record, readings[at])):
                records[at], readings[at] = stub(record, readings[at], target)

    def send(
        self, producer: TransactionalProducer, routed: RoutedRecords, extra_headers: Sequence[Header] = ()
    ) -> None:
        """Adds each record to the open transaction, with its verdict in headers."""
        now = int(time.time() * 1000)
        routes = {outcome: (target, *target.accepted_times(now)) for outcome, target in self._targets.items()}
        for record, reading, verdict in zip(*routed, strict=True):
            target, earliest, latest = routes[verdict.verdict]
            headers = verdict_headers(record.source, reading, verdict)
            headers += extra_headers
            timestamp = record.timestamp
            if timestamp is None:
                timestamp = now
            elif not earliest <= timestamp <= latest:
                headers.append(("dedup-timestamp", str(timestamp)))
                timestamp = now
            if record.size > self._surely_fits:
                headers = fitted(headers, _room_beside(record, target, _AMPLE_ROOM))
            # Records without a key stay together as they came; the partitioner would scatter them and lose their order.
            partition = record.partition % target.partitions if record.key is None else BY_KEY
            value = None if record.quirk == "tombstone" else record.value
            if record.headers:
                headers = [*record.headers, *headers]
            producer.send(target.name, value, record.key, partition, timestamp, headers)

    def _too_small_for(self, record: KafkaRecord, reading: Reading) -> Target | None:
        """Returns a topic that the record may go to, and would not fit."""
        targets = [self._targets["dead-letter"]] if is_dead_letter(reading) else self._judged
        needed = len(utf8(reading.id)) + HEADROOM
        return next((target for target in targets if _room_beside(record, target, needed) < needed), None)


def route(batch: Batch, verdicts: Sequence[Verdict]) -> RoutedRecords:
    """Pairs every record of the batch with its verdict. `verdicts` are those of its documents."""
    if len(verdicts) < len(batch.records):
        judged = iter(verdicts)
        verdicts = [next(judged) if isinstance(each, Document) else verdict_of(each) for each in batch.readings]
    return RoutedRecords(batch.records, batch.readings, verdicts)


def stub(record: KafkaRecord, reading: Reading, target: Target) -> tuple[KafkaRecord, Rejection]:
    """Returns the dead letter that stands in for a record too large to forward. Its source says where that is."""
    key = record.key if len(record.key or b"") <= SHORT_BYTES else None
    reason = f"{record.size:,} bytes and our headers do not fit the topic's max.message.bytes of {target.max_bytes:,}"
    if target.compression == "none":
        reason += "; -X compression.type=zstd may make it fit"
    small = replace(record, value=b"", key=key, headers=(), size=len(key or b""), quirk=None)
    return small, Rejection(shortened(reading.id), TOO_LARGE, reason)


def _room_beside(record: KafkaRecord, target: Target, wanted: int) -> int:
    """The bytes that are left for our headers. Compression is worked out only if fewer than `wanted` are without it."""
    room = target.max_bytes - record.size
    if room >= wanted:
        return room
    return max(room, room + len(record.value) - target.stored_size(record.value))
