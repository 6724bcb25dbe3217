"""The output topics: which records they would refuse, and how a record and its verdict are written."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.records import Record
from streamdedup.kafka.transaction import Transactions
from streamdedup.model import Document, Rejection, Verdict
from streamdedup.service.batch import Batch, Reading, Routed
from streamdedup.service.settings import TopicSettings
from streamdedup.service.topics import TopicLayout

Header = tuple[str, bytes | str | None]

# What our headers and Kafka's framing take at most, besides the id, when the long values are cut to `_SHORT`.
HEADROOM = 1500
_SHORT = 256
_FAR_FROM_LIMIT = 64 << 10  # Room for any ids and reason in full.


class Outputs:
    def __init__(self, topics: TopicSettings, layout: TopicLayout) -> None:
        self._payloads = topics.payloads
        self._targets = {
            "unique": layout.outputs[topics.unique_topic],
            "duplicate": layout.outputs[topics.duplicate_topic],
            "dead-letter": layout.outputs[topics.dead_letter_topic],
        }
        judged = self._targets["unique"], self._targets["duplicate"]
        self._limit = min(target.max_bytes for target in judged)
        self._needs_keys = any(target.needs_keys for target in judged)
        self._roomy = min(target.max_bytes for target in self._targets.values()) - _FAR_FROM_LIMIT

    def screen(self, records: list[Record], readings: list[Reading]) -> None:
        """Turns each record that its topic would refuse into a dead letter, in place, so that it is never indexed."""
        if not self._payloads:
            records[:] = [replace(record, value=b"", size=record.size - len(record.value)) for record in records]
        roomy, needs_keys = self._roomy, self._needs_keys
        for at in [at for at, record in enumerate(records) if record.size > roomy or needs_keys]:
            record, reading = records[at], readings[at]
            if needs_keys and record.key is None and not is_dead_letter(reading):
                reading = readings[at] = Rejection(reading.id, "no-key", "has no key, and the output is compacted")
            limit = self._targets["dead-letter"].max_bytes if is_dead_letter(reading) else self._limit
            if record.size + len(_utf8(reading.id)) + HEADROOM > limit:
                records[at], readings[at] = stub(record, reading, limit)

    def send(self, transactions: Transactions, routed: Sequence[Routed]) -> None:
        now, send, roomy = int(time.time() * 1000), transactions.send, self._roomy
        routes = {
            outcome: (target.name, target.partitions, *target.accepted_times(now))
            for outcome, target in self._targets.items()
        }
        for record, reading, verdict in routed:
            topic, partitions, earliest, latest = routes[verdict.verdict]
            if record.size > roomy:
                verdict = _fitted(verdict, self._targets[verdict.verdict].max_bytes - record.size - HEADROOM)
            headers = _headers(record, verdict)
            if verdict.verdict == "dead-letter" and isinstance(reading, Rejection):
                headers.append(("dedup-code", reading.code))
            timestamp = record.timestamp
            if timestamp is None:
                timestamp = now
            elif not earliest <= timestamp <= latest:
                headers.append(("dedup-timestamp", str(timestamp)))
                timestamp = now
            # Records without a key stay together as they came; the partitioner would scatter them and lose their order.
            partition = record.partition % partitions if record.key is None else -1
            send(
                topic, None if record.quirk == "tombstone" else record.value, record.key, partition, timestamp, headers
            )


def route(batch: Batch, verdicts: Sequence[Verdict]) -> list[Routed]:
    """Every record of the batch with its verdict. `verdicts` are those of its documents."""
    if len(verdicts) < len(batch.records):
        judged = iter(verdicts)
        verdicts = [next(judged) if isinstance(each, Document) else _unjudged(each) for each in batch.readings]
    return list(zip(batch.records, batch.readings, verdicts, strict=True))


def is_dead_letter(reading: Reading) -> bool:
    return isinstance(reading, Rejection) and reading.code != DELETED


def stub(record: Record, reading: Reading, limit: int) -> tuple[Record, Rejection]:
    """The dead letter that stands in for a record too large to forward. Its source says where the record is."""
    key = record.key if len(record.key or b"") <= _SHORT else None
    reason = f"{record.size:,} bytes and our headers do not fit the topic's max.message.bytes of {limit:,}"
    small = replace(record, value=b"", key=key, headers=(), size=len(key or b""), quirk=None)
    return small, Rejection(_cut(reading.id), "too-large", reason)


def _unjudged(rejection: Rejection) -> Verdict:
    return Verdict(rejection.id, "dead-letter" if is_dead_letter(rejection) else "unique", reason=rejection.reason)


def _headers(record: Record, verdict: Verdict) -> list[Header]:
    headers: list[Header] = [
        *record.headers,
        ("dedup-id", verdict.id.encode("utf-8", "replace")),
        ("dedup-verdict", verdict.verdict),
        ("dedup-reason", verdict.reason.encode("utf-8", "replace")),
        ("dedup-source", record.source),
    ]
    if verdict.fingerprint is not None:
        headers.append(("dedup-fingerprint", verdict.fingerprint))
    if verdict.similarity is not None:
        headers.append(("dedup-similarity", str(verdict.similarity)))
    if verdict.duplicate_of is not None:
        headers.append(("dedup-duplicate-of", _utf8(verdict.duplicate_of)))
    if verdict.updates is not None:
        headers.append(("dedup-updates", _utf8(verdict.updates)))
    if verdict.original_source and (verdict.duplicate_of is not None or verdict.updates is not None):
        headers.append(("dedup-original-source", _utf8(verdict.original_source)))
    return headers


def _fitted(verdict: Verdict, room: int) -> Verdict:
    """The verdict, with its long values cut if they would not fit: they were not known at the size check."""
    texts = {name: getattr(verdict, name) for name in ("duplicate_of", "updates", "reason", "original_source")}
    if len(_utf8(verdict.id + "".join(filter(None, texts.values())))) <= room:
        return verdict
    return replace(verdict, **{name: _cut(text) for name, text in texts.items() if text})


def _utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def _cut(text: str) -> str:
    return _utf8(text)[:_SHORT].decode("utf-8", "ignore")
