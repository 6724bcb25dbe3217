"""After a change of leader, a librdkafka consumer can stop fetching a partition for good and report nothing."""

import threading
import time
from contextlib import suppress

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError, StoppedError
from streamdedup.kafka.records import Partition, Positions

_LOOK_SECONDS = 4
_LEAST_CHANCES = 20


class Watchdog:
    """Raises a `RetriableError`, so that the consumer is made anew, when a partition has more and delivers none.

    Skipping a long aborted transaction looks the same, so each alarm at one offset doubles the wait for the next.
    """

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due, self._chances = time.monotonic() + _LOOK_SECONDS, 0
        self._positions: Positions = {}
        self._ends: Positions = {}
        self._strikes: dict[Partition, int] = {}
        self._question: threading.Thread | None = None

    def drained(self, positions: Positions) -> None:
        """The consumer had nothing more to give, with these partitions wanted and at these positions."""
        self._chances += 1
        if self._chances < _LEAST_CHANCES or time.monotonic() < self._due:
            return
        unmoved = [partition for partition, offset in positions.items() if self._positions.get(partition) == offset]
        stalled = [partition for partition in unmoved if self._ends.get(partition, 0) > positions[partition]]
        self._strikes = {partition: self._strikes.get(partition, 0) + 1 for partition in stalled}
        for partition, strikes in self._strikes.items():
            place = f"{partition[0]}:{partition[1]} has records from offset {positions[partition]}"
            if strikes >= 2 ** self._cluster.stalls[place]:
                self._cluster.stalls[place] += 1
                raise RetriableError(f"{place}, and none arrive")
        self._positions, self._due, self._chances = positions, time.monotonic() + _LOOK_SECONDS, 0
        if unmoved and not (self._question and self._question.is_alive()):
            self._question = threading.Thread(target=self._ask, args=(unmoved,), daemon=True)
            self._question.start()

    def _ask(self, partitions: list[Partition]) -> None:
        """In a thread, since a partition without a leader keeps it waiting. An outage is reported elsewhere."""
        with suppress(BrokerError, StoppedError):
            self._ends = self._cluster.ends(partitions, stable=True)
