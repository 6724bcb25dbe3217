"""Input and output records, reduced to what the checks need. The checks know nothing of the faults."""

import json
import time
from collections.abc import Iterable
from typing import NamedTuple

from confluent_kafka import Message

from tests.support.cluster import headers_of, source_of


class Sent(NamedTuple):
    """An input record. `text` is without markup, and None in a tombstone or a record that cannot be read."""

    partition: tuple[str, int]
    offset: int
    timestamp: int
    content: int
    true_time: int
    id: str | None
    family: int | None
    scope: str | None
    outlet: str
    title: str
    text: str | None
    code: str | None
    to_correct: str | None
    is_delete: bool

    @property
    def is_misdated(self) -> bool:
        return self.timestamp != self.true_time


class Output(NamedTuple):
    """An output record. The fields from `source` on are its `dedup-` headers."""

    topic: str
    partition: int
    key: bytes
    content: int
    age_ms: int  # As retention sees it.
    source: str
    verdict: str | None
    code: str | None
    original_source: str | None
    duplicate_of: str | None
    story: str | None
    version: int
    is_released: bool


def read_inputs(messages: Iterable[Message]) -> dict[str, Sent]:
    """By source."""
    return {source_of(message): _as_sent(message) for message in messages}


def read_outputs(messages: Iterable[Message]) -> list[Output]:
    return [_as_output(message) for message in messages]


def _as_sent(message: Message) -> Sent:
    fields, timestamp = json.loads(message.value() or "{}"), message.timestamp()[1]
    has_text = "text" in fields and "code" not in fields
    return Sent(
        partition=(message.topic(), message.partition()),
        offset=message.offset(),
        timestamp=timestamp,
        content=_content(message),
        true_time=fields.get("true_time", timestamp),
        id=fields.get("id"),
        family=fields.get("family"),
        scope=fields.get("scope"),
        outlet=fields.get("site", ""),
        title=fields.get("title", ""),
        text=fields["text"].removeprefix("<p>").removesuffix("</p>") if has_text else None,
        code=fields.get("code"),
        to_correct=fields.get("to_correct"),
        is_delete=message.value() is None,
    )


def _as_output(message: Message) -> Output:
    headers = headers_of(message)
    return Output(
        topic=message.topic(),
        partition=message.partition(),
        key=message.key(),
        content=_content(message),
        age_ms=int(time.time() * 1000) - message.timestamp()[1],
        source=headers.get("dedup-source", source_of(message)),
        verdict=headers.get("dedup-verdict"),
        code=headers.get("dedup-code"),
        original_source=headers.get("dedup-original-source"),
        duplicate_of=headers.get("dedup-duplicate-of"),
        story=headers.get("dedup-story"),
        version=int(headers.get("dedup-version", 0)),
        is_released="dedup-released" in headers,
    )


def _content(message: Message) -> int:
    own_headers = tuple(header for header in message.headers() or () if not header[0].startswith("dedup-"))
    timestamp = int(headers_of(message).get("dedup-timestamp", message.timestamp()[1]))
    return hash((message.key(), message.value(), timestamp, own_headers))
