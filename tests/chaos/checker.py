"""Checks the delivery guarantees from the topics alone, knowing nothing of what was done to the service."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from confluent_kafka import Message

from tests.support.cluster import headers_of, source_of

BREACHES = {
    "lost": "input records in no output",
    "doubled": "extra appearances of a record",
    "invented": "outputs with no input record",
    "altered": "outputs whose key, value, timestamp or own headers differ",
    "misrouted": "outputs in another topic than their verdict's",
    "reordered": "outputs ahead of an earlier record of their partition, key and scope",
    "orphaned": "duplicates whose original is not in the unique topic",
    "mismatched": "duplicates whose original has another id, story, scope or window, or came later",
    "forgotten": "texts that went to the unique topic twice in one scope, well within the window",
}


class Sent(NamedTuple):
    """An input record, reduced so that millions fit in memory."""

    partition: tuple[str, int]
    offset: int
    time: int
    content: int
    id: str | None
    story: int | None
    scope: str | None
    text: int | None


@dataclass
class Findings:
    inputs: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    breaches: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def __str__(self) -> str:
        lines = [f"{self.inputs:,} records in; out: {dict(self.verdicts)}"]
        for name, meaning in BREACHES.items():
            found = self.breaches.get(name, [])
            lines.append(f"{len(found):>7} {name}: {meaning}" + (f", such as {found[0]}" if found else ""))
        return "\n".join(lines)


def check(inputs: Iterable[Message], outputs: Iterable[Message], topic_of: dict[str, str], window_ms: int) -> Findings:
    """`outputs` is in order within each partition. `topic_of` gives each verdict's topic."""
    sent = {source_of(message): _reduced(message) for message in inputs}
    findings = Findings(inputs=len(sent))
    breaches = findings.breaches
    delivered: set[str] = set()
    uniques: set[str] = set()
    duplicates: list[tuple[str, str | None, str | None]] = []
    latest: dict[tuple, tuple[int, int]] = {}

    for message in outputs:
        headers = headers_of(message)
        source, verdict = headers.get("dedup-source", source_of(message)), headers.get("dedup-verdict")
        findings.verdicts[verdict] += 1
        if source not in sent or source in delivered:
            breaches["doubled" if source in sent else "invented"].append(source)
            continue
        delivered.add(source)
        record = sent[source]
        if _content(message) != record.content:
            breaches["altered"].append(source)
        if topic_of.get(verdict) != message.topic():
            breaches["misrouted"].append(source)
        line = (record.partition, message.key(), record.scope, message.topic())
        partition, offset = latest.get(line, (message.partition(), -1))
        # Tombstones and dead letters have no scope, so no order is promised among them.
        if record.text is not None and (offset > record.offset or partition != message.partition()):
            breaches["reordered"].append(source)
        latest[line] = (message.partition(), record.offset)
        if message.topic() == topic_of["unique"]:
            uniques.add(source)
        elif message.topic() == topic_of["duplicate"]:
            duplicates.append((source, headers.get("dedup-original-source"), headers.get("dedup-duplicate-of")))

    for source, original_source, original_id in duplicates:
        if original_source not in uniques:
            breaches["orphaned"].append(source)
        elif not _may_copy(sent[source], sent[original_source], original_id, window_ms):
            breaches["mismatched"].append(source)
    for source in _repeated({source: sent[source] for source in uniques}, window_ms):
        breaches["forgotten"].append(source)
    for source in sorted(sent.keys() - delivered):
        breaches["lost"].append(source)
    return findings


def _repeated(uniques: dict[str, Sent], window_ms: int) -> Iterator[str]:
    """Only within a quarter of the window: reading out of order after a fault may expire an original early."""
    last_seen: dict[tuple, int] = {}
    for source, record in sorted(uniques.items(), key=lambda each: each[1].time):
        earlier = last_seen.get((record.scope, record.text))
        if record.text is not None and earlier is not None and record.time - earlier < window_ms / 4:
            yield source
        last_seen[record.scope, record.text] = record.time


def _may_copy(copy: Sent, original: Sent, named_id: str | None, window_ms: int) -> bool:
    """Only within one input partition do the topics show which of two records came first."""
    is_earlier = original.partition != copy.partition or original.offset < copy.offset
    is_near = abs(copy.time - original.time) <= window_ms
    return (
        is_earlier and is_near and (original.id, original.story, original.scope) == (named_id, copy.story, copy.scope)
    )


def _content(message: Message) -> int:
    own_headers = tuple(header for header in message.headers() or () if not header[0].startswith("dedup-"))
    return hash((message.key(), message.value(), message.timestamp()[1], own_headers))


def _reduced(message: Message) -> Sent:
    fields = json.loads(message.value() or "{}")
    text = hash(fields["text"]) if "text" in fields else None
    place = (message.topic(), message.partition()), message.offset(), message.timestamp()[1]
    return Sent(*place, _content(message), fields.get("id"), fields.get("story"), fields.get("scope"), text)
