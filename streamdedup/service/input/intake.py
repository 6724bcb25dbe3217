"""Reads partitions roughly in timestamp order, so that none races ahead and drags the window with it."""

import time
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from operator import attrgetter, methodcaller
from typing import NamedTuple, cast

from confluent_kafka import Consumer, KafkaError, Message, TopicPartition

from streamdedup.kafka.failures import RetriableError, failure
from streamdedup.kafka.records import Partition, Positions, Record
from streamdedup.kafka.watchdog import Watchdog

HELD_BYTES = 48 << 20
_SLACK_MS = 1000  # Partitions this close are level, so a live feed is never held back.
_PATIENCE_SECONDS = 20  # For a partition that has more and delivers nothing, such as one without a leader.
_IDLE_SECONDS = 0.1
_RECORD_BYTES = 300  # What holding a record takes besides its payload.
_HEADER_BYTES = 10  # Framing.

_rank, _offset, _size = attrgetter("rank"), attrgetter("offset"), attrgetter("size")
# On a name that is not UTF-8, `headers()` sets an error and still returns a list, with a null pointer in it. A plain
# call, once the interpreter has specialised it, does not notice, and crashes. This one raises SystemError.
_headers = methodcaller("headers")


class Taken(NamedTuple):
    """`lag` counts offsets from the first of these records to the ends of the partitions, as of the latest fetch."""

    records: list[Record]
    positions: Positions
    has_backlog: bool
    lag: int


@dataclass(slots=True)
class _Lane:
    """One partition. Records before `position` have been handed out, and those before `fetched` are `held`."""

    position: int
    fetched: int
    held: list[Record] = field(default_factory=list)
    held_bytes: int = 0
    rank: int = -_SLACK_MS - 1
    at_end: bool = False
    is_paused: bool = False


class Intake:
    """For one thread at a time. `wait` is how many seconds a batch that is not full waits for more."""

    def __init__(self, consumer: Consumer, wait: float, watchdog: Watchdog) -> None:
        self._consumer, self._wait, self._watchdog = consumer, wait, watchdog
        self._lanes: dict[Partition, _Lane] = {}
        self._just_removed: set[Partition] = set()
        self._blocked_since: float | None = None

    def add(self, positions: Positions) -> None:
        if self._just_removed & positions.keys():  # Records fetched before and after could not be told apart.
            raise RetriableError("a partition was taken away and given back during one fetch")
        for topic in {topic for topic, _ in positions}:  # Or librdkafka may sleep a second before its first fetch.
            self._consumer.list_topics(topic, timeout=_PATIENCE_SECONDS)
        self._lanes |= {partition: _Lane(offset, offset) for partition, offset in positions.items()}
        self._consumer.incremental_assign([TopicPartition(*each, offset) for each, offset in positions.items()])

    def remove(self, partitions: Iterable[Partition]) -> None:
        """For a rebalance, which itself unassigns them."""
        for partition in partitions:
            self._just_removed.add(partition)
            lane = self._lanes.pop(partition, None)
            if lane and lane.is_paused:
                self._consumer.resume([TopicPartition(*partition)])

    def take(self, limit: int, most_bytes: int) -> Taken:
        """Up to `limit` records, with the positions that have moved. Returns within a moment even if there are none.

        A record larger than `most_bytes` comes alone.
        """
        ready = self._ready(limit)
        if len(ready) < limit and sum(map(_size, ready)) < most_bytes:
            self._fetch(limit, is_idle=not ready)
            ready = self._ready(limit)
        count = bisect_right(list(accumulate(map(_size, ready[:limit]))), most_bytes) or 1
        records, lag = ready[:count], self._lag()
        positions = self._hand_out({(record.topic, record.partition): record.offset for record in records})
        self._bound_holdings()
        self._limit_patience(is_blocked=not records and any(lane.held for lane in self._lanes.values()))
        is_full = len(records) == limit or len(ready) > len(records)
        return Taken(records, positions, is_full or sum(map(_size, records)) > most_bytes // 8, lag)

    def _lag(self) -> int:
        lag = 0
        for partition, lane in self._lanes.items():
            _, end = self._consumer.get_watermark_offsets(TopicPartition(*partition), cached=True)
            lag += max(end - lane.position, 0)
        return lag

    def _ready(self, limit: int) -> list[Record]:
        """Held records that no partition can still undercut, earliest first."""
        lanes = self._lanes.values()
        horizon = min((lane.rank + _SLACK_MS for lane in lanes if not lane.at_end), default=1 << 62)
        ready: list[Record] = []
        for lane in lanes:
            ready += lane.held[: min(bisect_right(lane.held, horizon, key=_rank), limit + 1)]
        ready.sort(key=_rank)  # Stable, and ranks never fall within a partition, so its order is kept.
        return ready

    def _fetch(self, limit: int, is_idle: bool) -> None:
        self._just_removed.clear()
        first = self._consumer.poll(_IDLE_SECONDS) if is_idle else None
        if first is not None:
            self._hold([first])
        messages = [] if is_idle and first is None else self._consumer.consume(limit, self._wait)
        self._hold(messages)
        if len(messages) < limit:
            self._watchdog.drained({each: lane.fetched for each, lane in self._lanes.items() if not lane.is_paused})

    def _hold(self, messages: list[Message]) -> None:
        lanes, now = self._lanes, int(time.time() * 1000)
        for message in messages:
            topic, partition, offset = message.topic() or "", message.partition() or 0, message.offset() or 0
            lane, error = lanes.get((topic, partition)), message.error()
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise failure(error, f"read {topic}")
            if lane is None or offset < lane.fetched:
                continue
            if error is not None:  # The end, which lies past any trailing markers and aborted records.
                lane.fetched, lane.at_end = offset, True
                continue
            timestamp = message.timestamp()[1]
            if timestamp > lane.rank:
                lane.rank = timestamp if timestamp < now else max(now, lane.rank)
            record = as_record(message, topic, partition, offset, timestamp, lane.rank)
            lane.held.append(record)
            lane.held_bytes += record.size + _RECORD_BYTES
            lane.fetched, lane.at_end = offset + 1, False

    def _hand_out(self, last_offsets: Positions) -> Positions:
        moved = {}
        for partition, lane in self._lanes.items():
            if partition in last_offsets:
                count = bisect_right(lane.held, last_offsets[partition], key=_offset)
                lane.held_bytes -= sum(map(_size, lane.held[:count])) + count * _RECORD_BYTES
                del lane.held[:count]
            position = lane.held[0].offset if lane.held else lane.fetched
            if position != lane.position:
                moved[partition] = lane.position = position
        return moved

    def _bound_holdings(self) -> None:
        """Pausing throws away what was prefetched, so it waits until memory is short."""
        is_short = sum(lane.held_bytes for lane in self._lanes.values()) > HELD_BYTES
        share = HELD_BYTES // max(len(self._lanes), 1)
        for partition, lane in self._lanes.items():
            if is_short and lane.held_bytes > share and not lane.is_paused:
                self._consumer.pause([TopicPartition(*partition)])
                lane.is_paused, lane.at_end = True, False
            elif lane.is_paused and lane.held_bytes <= share // 2:
                self._consumer.resume([TopicPartition(*partition)])
                self._consumer.seek(TopicPartition(*partition, lane.fetched))
                lane.is_paused = False

    def _limit_patience(self, is_blocked: bool) -> None:
        now = time.monotonic()
        self._blocked_since = (self._blocked_since or now) if is_blocked else None
        if self._blocked_since and now > self._blocked_since + _PATIENCE_SECONDS:
            for lane in self._lanes.values():
                lane.at_end = lane.at_end or not lane.held


def as_record(message: Message, topic: str, partition: int, offset: int, timestamp: int, rank: int = 0) -> Record:
    """The other arguments are the message's own, which a caller has already asked it for."""
    value, key = message.value(), message.key()
    size = len(message) + len(key or b"")
    source, moment = f"{topic}:{partition}:{offset}", timestamp if timestamp >= 0 else None
    try:
        headers = cast("Sequence[tuple[str, bytes | None]]", _headers(message) or ())
    except (SystemError, UnicodeDecodeError):
        return Record(value or b"", source, moment, key, (), topic, partition, offset, size, rank, "bad-headers")
    for name, content in headers:
        size += len(name.encode()) + len(content or b"") + _HEADER_BYTES
    if value is None:
        return Record(b"", source, moment, key, headers, topic, partition, offset, size, rank, "tombstone")
    return Record(value, source, moment, key, headers, topic, partition, offset, size, rank)
