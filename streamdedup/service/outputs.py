"""The output topics: which records they would refuse, and how a record and its verdict's headers are written."""

import copy
import json
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from streamdedup.feeds.reader import emitted_text
from streamdedup.feeds.rejections import TOO_LARGE, is_dead_letter, verdict_of
from streamdedup.kafka.records import BY_KEY, HEADER_FRAME_BYTES, KafkaRecord
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.service.batch import Batch, RoutedRecords
from streamdedup.service.config import AppConfig, WallClock

_AMPLE_ROOM = 64 << 10  # For any ids, scope and reason in full.

Header = tuple[str, bytes | str | None]

# What Kafka's framing and our headers take at most, besides the id, once `fitted` has done all that it may.
HEADROOM = 1500
SHORT_BYTES = 256
_CHANGES_BYTES = 2048
_SHORTEST_PASSAGE = 40
_RECORD_FRAME_BYTES = 150
_MAY_BE_CUT = ("dedup-duplicate-of", "dedup-updates", "dedup-reason", "dedup-original-source")
_MAY_BE_LEFT_OUT = ("dedup-changes", "dedup-nearest", "dedup-scope", "dedup-reason")  # In this order.


class Outputs:
    """Writes to the output topics, whose `targets` are given by name. It never changes, so any thread may call it."""

    def __init__(self, config: AppConfig, targets: Mapping[str, Target], clock: WallClock) -> None:
        topics = config.topics
        self._forwards_values, self._clock = topics.payloads, clock
        self._targets = {
            "unique": targets[topics.unique_topic],
            "duplicate": targets[topics.duplicate_topic],
            "dead-letter": targets[topics.dead_letter_topic],
        }
        self._judged = [self._targets["unique"], self._targets["duplicate"]]
        self._needs_keys = any(target.needs_keys for target in self._judged)
        self._surely_fits = min(target.max_bytes for target in self._targets.values()) - _AMPLE_ROOM

    def with_payloads(self) -> "Outputs":
        """Returns one that forwards values even under `--no-payloads`, as a corrected message needs."""
        forwarding = copy.copy(self)
        forwarding._forwards_values = True
        return forwarding

    def screen(self, records: list[KafkaRecord], readings: list[Reading], emits_text: bool = False) -> None:
        """Gives each record, in place, the value that it will be written with.

        One that its topic would refuse becomes a dead letter here, so that it is never indexed.
        """
        for at, record in enumerate(records):
            reading = readings[at]
            if self._needs_keys and record.key is None and not is_dead_letter(reading):
                reading = readings[at] = Rejection(reading.id, "no-key", "has no key, and the output is compacted")
            if not self._forwards_values:
                record = records[at] = replace(record, value=b"", size=record.size - len(record.value))
            elif emits_text and isinstance(reading, Document):
                record = records[at] = as_text(record, reading)
            if record.size > self._surely_fits and (target := self._too_small_for(record, readings[at])):
                records[at], readings[at] = stub(record, readings[at], target)

    def send(
        self, producer: TransactionalProducer, routed: RoutedRecords, extra_headers: Sequence[Header] = ()
    ) -> None:
        """Adds each record to the open transaction, with its verdict in headers."""
        now = self._clock.now_ms()
        routes = {outcome: (target, *target.accepted_times(now)) for outcome, target in self._targets.items()}
        for record, reading, verdict in zip(*routed, strict=True):
            target, earliest, latest = routes[verdict.verdict]
            headers = verdict_headers(record.source, reading, verdict)
            headers += extra_headers
            if record.quirk == "text":
                headers.append(("dedup-emit", "text"))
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


def with_verdicts(batch: Batch, verdicts: Sequence[Verdict]) -> RoutedRecords:
    """Pairs every record of the batch with its verdict. `verdicts` are those of its documents."""
    if len(verdicts) < len(batch.records):
        judged = iter(verdicts)
        verdicts = [next(judged) if isinstance(each, Document) else verdict_of(each) for each in batch.readings]
    return RoutedRecords(batch.records, batch.readings, verdicts)


def as_text(record: KafkaRecord, document: Document) -> KafkaRecord:
    """Returns the record with the value that `--emit text` gives it."""
    value = emitted_text(replace(document, scope=""))  # A header has the scope, so one value serves them all.
    return replace(record, value=value, size=record.size - len(record.value) + len(value), quirk="text")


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


def verdict_headers(source: str, reading: Reading, verdict: Verdict) -> list[Header]:
    headers: list[Header] = [
        ("dedup-id", utf8(verdict.id)),
        ("dedup-verdict", verdict.verdict),
        ("dedup-reason", utf8(verdict.reason)),
        ("dedup-source", source),
    ]
    if not isinstance(reading, Document):
        if verdict.verdict == "dead-letter":
            headers.append(("dedup-code", reading.code))
        return headers

    if verdict.fingerprint is not None:
        headers.append(("dedup-fingerprint", verdict.fingerprint))
    if verdict.similarity is not None:
        headers.append(("dedup-similarity", str(verdict.similarity)))
    if verdict.duplicate_of is not None:
        headers.append(("dedup-duplicate-of", utf8(verdict.duplicate_of)))
    if verdict.updates is not None:
        headers.append(("dedup-updates", utf8(verdict.updates)))
    if verdict.original_source and (verdict.duplicate_of is not None or verdict.updates is not None):
        headers.append(("dedup-original-source", utf8(verdict.original_source)))
    if verdict.changes is not None:
        headers.append(("dedup-changes", changes_header(verdict.changes)))
    if verdict.story is not None:
        headers.append(("dedup-story", verdict.story))
    if verdict.version is not None:
        headers.append(("dedup-version", str(verdict.version)))
    if verdict.nearest is not None:
        headers.append(("dedup-nearest", utf8(verdict.nearest)))
    if verdict.score is not None:
        headers.append(("dedup-score", str(verdict.score)))
    if reading.scope:
        headers.append(("dedup-scope", utf8(reading.scope)))
    return headers


def changes_header(changes: Mapping[str, Sequence[str]]) -> bytes:
    """Returns a verdict's changes as JSON of at most 2 KB. The longest passages are cut first, and then the last go."""
    longest, most = _CHANGES_BYTES, _CHANGES_BYTES // 4
    while True:
        cut = {
            side: [each if len(each) <= longest else f"{each[:longest]}…" for each in passages[:most]]
            for side, passages in changes.items()
        }
        value = utf8(json.dumps(cut, ensure_ascii=False, separators=(",", ":")))
        if len(value) <= _CHANGES_BYTES:
            return value
        if longest > _SHORTEST_PASSAGE:
            longest = longest * 3 // 4
        else:
            most = min(most, max(map(len, changes.values()))) * 3 // 4


def fitted(headers: list[Header], room: int) -> list[Header]:
    """Shortens our headers to the `room` beside a record. Some were not yet known when its size was checked."""
    if _size(headers) <= room:
        return headers
    headers = [(name, _cut(value) if name in _MAY_BE_CUT else value) for name, value in headers]
    for optional in _MAY_BE_LEFT_OUT:
        if _size(headers) > room:
            headers = [(name, value) for name, value in headers if name != optional]
    return headers


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def shortened(text: str) -> str:
    """Cuts text to `SHORT_BYTES`, between two characters."""
    return utf8(text)[:SHORT_BYTES].decode("utf-8", "ignore")


def _cut(value: bytes | str | None) -> bytes | str | None:
    return utf8(shortened(value.decode())) if isinstance(value, bytes) else value


def _size(headers: list[Header]) -> int:
    """A value that is still a `str` is ASCII."""
    return _RECORD_FRAME_BYTES + sum(len(name) + len(value or "") + HEADER_FRAME_BYTES for name, value in headers)
