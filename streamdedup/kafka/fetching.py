"""Watches over a consumer's fetches: how large they may be, and whether they have stopped."""

import math
import time
from concurrent.futures import Future
from functools import partial
from typing import Any

import msgspec

from streamdedup.kafka.clients import in_background
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Partition, Positions

_SMALL_FETCH = 64 << 10
# Each size of fetch, and how many times its records may inflate. The largest is for those that are not compressed.
_MOST_INFLATION = {_SMALL_FETCH: math.inf, 1 << 20: 32, 4 << 20: 2.5}

FETCH_DEFAULTS = {
    "fetch.max.bytes": _SMALL_FETCH,
    "receive.message.max.bytes": 512 << 20,  # It also limits one zstd batch, once decompressed.
}
FETCH_REQUIRED = {"message.max.bytes": 1000}  # librdkafka allows no fetch below this, and a consumer has no other use.


class _Totals(msgspec.Struct):
    """Of librdkafka's statistics: the bytes received, and the bytes of the records in them once decompressed."""

    rx_bytes: int = 0
    rxmsg_bytes: int = 0


class FetchSize:
    """Chooses a consumer's `fetch.max.bytes`, unless the user has. For the thread that polls it.

    librdkafka decompresses a whole fetch at once, and repetitive records inflate a thousandfold, so fetches begin
    small. But it has one fetch in flight to each broker, so small ones starve the reader of a distant broker. They
    then grow, for as long as the records are seen to inflate little. A new size needs a new consumer.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._is_fixed = "fetch.max.bytes" in cluster.clients.properties
        self._size = _SMALL_FETCH
        self._totals = _Totals()
        self._inflation: float | None = None

    def properties(self) -> dict[str, Any]:
        """Returns the defaults for a new consumer, whose statistics then come here."""
        self._totals = _Totals()
        statistics = {"statistics.interval.ms": 250, "stats_cb": self._note_statistics}
        sizes = {"fetch.max.bytes": self._size, "max.partition.fetch.bytes": self._size}
        return {**FETCH_DEFAULTS, **({} if self._is_fixed else sizes), **statistics}

    def adapt(self, is_starved: bool) -> bool:
        """Says whether the size has changed. A reader `is_starved` if a backlog arrives too slowly to fill a batch."""
        if self._is_fixed or self._inflation is None:
            return False
        before = self._size
        safe = max(size for size, most in _MOST_INFLATION.items() if self._inflation < most / 2)
        if self._inflation > _MOST_INFLATION[before] or (is_starved and safe > before):
            self._size = safe
        return self._size != before

    def _note_statistics(self, text: str) -> None:
        totals = msgspec.json.decode(text, type=_Totals)
        received, inflated = totals.rx_bytes - self._totals.rx_bytes, totals.rxmsg_bytes - self._totals.rxmsg_bytes
        if inflated >= _SMALL_FETCH // 2 and received > 0:
            self._totals, self._inflation = totals, inflated / received


class StallDetector:
    """Watches one consumer, from the thread that polls it, for a partition that has records and delivers none.

    After a change of leader, a librdkafka consumer can stop fetching a partition for good and report nothing.
    Skipping a long aborted transaction looks the same, so each alarm at one offset doubles the wait for the next.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._timeouts = cluster, cluster.timeouts
        self._next_check = time.monotonic() + self._timeouts.stall_check
        self._empty_polls = 0
        self._positions: Positions = {}  # As of the last check.
        self._ends: Positions = {}
        self._checks_stalled: dict[Partition, int] = {}
        self._request: Future[None] | None = None

    def drained(self, positions: Positions) -> None:
        """Notes that the consumer had nothing more to give, with the partitions that it is reading at `positions`.

        Never blocks. Raises `RetriableError` for a stall, so that the caller makes a new consumer.
        """
        self._empty_polls += 1
        if self._empty_polls < self._timeouts.stall_polls or time.monotonic() < self._next_check:
            return
        unmoved = [partition for partition, offset in positions.items() if self._positions.get(partition) == offset]
        stalled = [partition for partition in unmoved if self._ends.get(partition, 0) > positions[partition]]
        self._checks_stalled = {partition: self._checks_stalled.get(partition, 0) + 1 for partition in stalled}
        for partition, checks in self._checks_stalled.items():
            offset = positions[partition]
            earlier_alarms = self._cluster.stall_alarms[partition, offset]
            if checks >= 2**earlier_alarms:
                self._cluster.stall_alarms[partition, offset] += 1
                raise RetriableError(f"{partition[0]}:{partition[1]} has records from offset {offset}, and none arrive")

        self._positions = positions
        self._next_check = time.monotonic() + self._timeouts.stall_check
        self._empty_polls = 0
        if unmoved and (self._request is None or self._request.done()):
            # A partition without a leader would keep us waiting. An outage is reported elsewhere.
            self._request = in_background(partial(self._fetch_ends, unmoved))

    def _fetch_ends(self, partitions: list[Partition]) -> None:
        self._ends = self._cluster.ends(partitions, stable=True)
