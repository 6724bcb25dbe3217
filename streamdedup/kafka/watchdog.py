"""After a change of leader, a librdkafka consumer can stop fetching a partition for good and report nothing."""

import time
from contextlib import suppress

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import SetbackError
from streamdedup.kafka.records import Positions

_LOOK_SECONDS = 4
_LEAST_CHANCES = 20


class Watchdog:
    """Raises a `SetbackError`, so that the consumer is made anew, when a partition has more and delivers none."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._due, self._chances = time.monotonic() + _LOOK_SECONDS, 0
        self._positions: Positions = {}
        self._ends: Positions = {}

    def drained(self, positions: Positions) -> None:
        """The consumer had nothing more to give, with these partitions wanted and at these positions."""
        self._chances += 1
        if self._chances < _LEAST_CHANCES or time.monotonic() < self._due:
            return
        unmoved = [partition for partition, offset in positions.items() if self._positions.get(partition) == offset]
        for topic, number in unmoved:
            if self._ends.get((topic, number), 0) > (offset := positions[topic, number]):
                raise SetbackError(f"{topic}:{number} has records from offset {offset}, and none arrive")
        self._positions, self._ends = positions, {}
        with suppress(SetbackError):  # An outage is reported elsewhere, and is no reason to start afresh.
            self._ends = self._cluster.ends(unmoved, stable=True)
        self._due, self._chances = time.monotonic() + _LOOK_SECONDS, 0
