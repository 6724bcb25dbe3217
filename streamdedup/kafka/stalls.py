"""After a change of leader, a librdkafka consumer can stop fetching a partition for good and report nothing."""

import time
from concurrent.futures import Future
from functools import partial

from streamdedup.kafka.clients import in_background
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.records import Partition, Positions


class StallDetector:
    """Watches one consumer, from the thread that polls it, for a partition that has records and delivers none.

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
