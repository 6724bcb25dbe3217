"""Document numbers, which double as stamps.

A number is the clock in milliseconds, shifted left, plus a count within that millisecond. So numbers only grow, and
whether a posting has expired is read from its number alone.
"""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array

COUNT_BITS = 20
LATEST_TIME = (1 << 43) - (1 << 32)  # The year 2248, with room for the count to carry into.
_NO_TIME = np.iinfo(np.int64).min


class Timeline(NamedTuple):
    """For each document of a batch: its time, the clock once it is read, its number, and the lowest live number."""

    times: Array
    clocks: Array
    numbers: Array
    first_live: Array


def in_milliseconds(window: timedelta | None) -> int:
    """No window is one that outlasts any clock."""
    return 2 * LATEST_TIME + 1 if window is None else min(window // timedelta(milliseconds=1), 2 * LATEST_TIME)


def first_live_number(clock: int, window: int) -> int:
    return max(clock - window + 1, 0) << COUNT_BITS


def as_array(times: Sequence[int | None]) -> Array:
    given = np.array([-np.inf if time is None else time for time in times], np.float64)
    return np.where(given == -np.inf, _NO_TIME, np.clip(given, -LATEST_TIME, LATEST_TIME).astype(np.int64))


def advance(times: Array, clock: int, last_number: int, window: int) -> Timeline:
    clocks = np.maximum(np.maximum.accumulate(times), clock)
    # Each number is its clock's first, or one more than the number before if that is greater.
    steps = np.arange(len(times))
    numbers = np.maximum(np.maximum.accumulate((clocks << COUNT_BITS) - steps), last_number + 1) + steps
    first_live = np.maximum(clocks - window + 1, 0) << COUNT_BITS
    times_or_clocks = np.where(times == _NO_TIME, clocks, times)
    return Timeline(times_or_clocks, clocks, numbers.astype(np.uint64), first_live.astype(np.uint64))
