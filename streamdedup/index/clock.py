"""The feed's clock: it numbers documents and says which have expired, and no single message can derail it.

A document's number is the clock in milliseconds, shifted left, plus a count within that millisecond. Numbers only
grow, so the live documents are those from one number on, and a posting shows by itself whether it has expired.

Each partition's *progress* is the latest time that most of its recent messages bear out. The *high* mark is the
greatest progress, and numbers new documents. The *low* mark waits for partitions that still have unread messages, and
expires documents one window behind it.
"""

import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdedup.arrays.kernels import Array, kernel, tight

COUNT_BITS = 20
LATEST_TIME = (1 << 43) - (1 << 32)  # The year 2248, with room for the count to carry into.
UNLIMITED = 2 * LATEST_TIME + 1  # A window that outlasts any clock.
NO_TIME = np.iinfo(np.int64).min

_HISTORY = 15  # Messages remembered for each partition, so it takes eight to prove a leap.
_GAPS_IN_A_STEP = 4
_STEPS_IN_A_WINDOW = 64
_LONGEST_SMALL_STEP = 3_600_000
_MOST_HOLDS = 64
# Partitions share this many slots, which bounds the state. One more slot follows the feed as a whole.
_SLOTS = 64
_WHOLE_FEED = _SLOTS

_MARKS = np.dtype([("high", "<i8"), ("low", "<i8"), ("first_live", "<i8"), ("untimed_from", "<i8")])
# `numbers` has, for each remembered time, the first number given out after the timed message before it.
_SLOT = np.dtype([("seen", "<i8"), ("progress", "<i8"), ("times", "<i8", _HISTORY), ("numbers", "<i8", _HISTORY)])
# Keeps the documents from `number` on until one window after `time`. A time of 0 marks a free place.
_HOLD = np.dtype([("number", "<i8"), ("time", "<i8")])

Partition = tuple[str, int]


class Arrival(NamedTuple):
    """The partition of each document of a batch, and the partitions that have more to decide after it."""

    partitions: Sequence[Partition]
    unread: Collection[Partition] = ()


class Times(NamedTuple):
    """What the clock needs of a batch.

    `times` and `slots` have an entry for each document. Slot `waiting[i]` has unread messages until row `until[i]`.
    """

    times: Array
    slots: Array
    waiting: Array
    until: Array

    @classmethod
    def of(cls, times: Sequence[int | None], arrival: Arrival | None) -> "Times":
        given = np.array([-np.inf if time is None else time for time in times], np.float64)
        known = np.where(given == -np.inf, NO_TIME, np.clip(given, -LATEST_TIME, LATEST_TIME).astype(np.int64))
        if arrival is None:
            return cls(known, np.full(len(times), _WHOLE_FEED), np.empty(0, np.int64), np.empty(0, np.int64))
        slot_of = {partition: _slot_of(partition) for partition in {*arrival.partitions, *arrival.unread}}
        slots = [slot_of[partition] for partition in arrival.partitions]
        until = {slot: row for row, slot in enumerate(slots)}
        until.update((slot_of[partition], len(times)) for partition in arrival.unread)
        return cls(known, *(np.array(list(column), np.int64) for column in (slots, until, until.values())))


class Timeline(NamedTuple):
    """For each document of a batch: its number, the lowest live number when it is decided, and its time.

    A document with no time takes the high mark. `is_timed` is false for it, and for a date that is too old to believe.
    """

    numbers: Array
    first_live: Array
    times: Array
    is_timed: Array


class _Encoded(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    marks: bytes
    used_slots: list[int]
    slots: bytes
    holds: bytes


class Clock(NamedTuple):
    """The clock between two batches. It never changes: `advance` returns the next one."""

    marks: Array
    slots: Array
    holds: Array

    @classmethod
    def at(cls, time: int, last_number: int, window: int) -> "Clock":
        """Makes a clock with no history, for a new index or from format 1, which stored only the greatest time."""
        first_live = max(time - window + 1, 0) << COUNT_BITS
        marks = np.array([(time, time, first_live, last_number + 1 if time else 0)], _MARKS)
        return cls(marks, np.zeros(_SLOTS + 1, _SLOT), np.zeros(_MOST_HOLDS, _HOLD))

    @property
    def time(self) -> int:
        """The high mark."""
        return int(self.marks["high"][0])

    @property
    def first_live(self) -> int:
        """The lowest number that has not expired."""
        return int(self.marks["first_live"][0])

    def advance(self, batch: Times, last_number: int, window: int) -> tuple[Timeline, "Clock"]:
        """Reads a batch's times in order. Returns its timeline, and the clock after it."""
        count = len(batch.times)
        numbers, first_live = np.empty((2, count), np.uint64)
        timeline = Timeline(numbers, first_live, np.empty(count, np.int64), np.empty(count, np.bool_))
        after = Clock(self.marks.copy(), self.slots.copy(), self.holds.copy())
        _advance(*after, batch, last_number, window, timeline)
        return timeline, after

    def try_each(self, batch: Times, last_number: int, window: int) -> Timeline:
        """Returns the timeline that each document of a batch would have if it came next."""
        rows = [
            self.advance(batch._replace(times=batch.times[row : row + 1]), last_number, window)[0]
            for row in range(len(batch.times))
        ]
        return Timeline(*map(np.concatenate, zip(*rows, strict=True)))

    def encode(self) -> bytes:
        used = np.flatnonzero(self.slots["seen"])
        holds = self.holds[self.holds["time"] > 0]
        return msgspec.msgpack.encode(
            _Encoded(self.marks.tobytes(), used.tolist(), self.slots[used].tobytes(), holds.tobytes())
        )

    @classmethod
    def decode(cls, value: bytes) -> "Clock":
        """Raises `ValueError` or `IndexError` if the value is damaged."""
        encoded, clock = msgspec.msgpack.decode(value, type=_Encoded), cls.at(0, 0, UNLIMITED)
        holds = np.frombuffer(encoded.holds, _HOLD)
        clock.marks[:] = np.frombuffer(encoded.marks, _MARKS)
        clock.slots[encoded.used_slots] = np.frombuffer(encoded.slots, _SLOT)
        clock.holds[: len(holds)] = holds
        return clock


def _slot_of(partition: Partition) -> int:
    topic, number = partition
    return (zlib.crc32(topic.encode()) + number) % _SLOTS


@kernel
def _advance(
    all_marks: Array, slots: Array, holds: Array, batch: Times, last_number: int, window: int, timeline: Timeline
) -> None:
    """Moves the clock's arrays on, in place, and fills `timeline`."""
    marks, scratch = all_marks[0], np.empty((2, _HISTORY), np.int64)
    small_step = min(window // _STEPS_IN_A_WINDOW, _LONGEST_SMALL_STEP)
    for row in range(len(batch.times)):
        time, own, feed = batch.times[row], slots[batch.slots[row]], slots[_WHOLE_FEED]
        is_timed = time != NO_TIME
        if is_timed:
            earliest = _observe(feed, time, marks.untimed_from, small_step, scratch)
            if batch.slots[row] != _WHOLE_FEED:
                earliest = _observe(own, time, marks.untimed_from, small_step, scratch)
            is_timed = time >= earliest - window // 2
            high = max(marks.high, feed.progress, own.progress)
            if high > marks.high + small_step:
                _hold_forerunners(holds, feed, marks, high, small_step, last_number)
                _hold_forerunners(holds, own, marks, high, small_step, last_number)
            marks.high = high

        low = marks.high
        for at in range(len(batch.waiting)):
            if batch.until[at] > row:
                low = min(low, slots[batch.waiting[at]].progress)
        marks.low = max(marks.low, low)
        marks.first_live = max(marks.first_live, _first_live(holds, marks.low - window + 1))

        last_number = max(marks.high << COUNT_BITS, last_number + 1)
        if time != NO_TIME:
            marks.untimed_from = last_number + 1
        timeline.numbers[row], timeline.first_live[row] = last_number, marks.first_live
        timeline.times[row], timeline.is_timed[row] = marks.high if time == NO_TIME else time, is_timed


@tight
def _observe(slot: Any, time: int, number: int, small_step: int, scratch: Array) -> int:
    """Adds a time to a slot's history, and moves its progress. Returns the earliest time that the history bears out.

    The median of the history is believed, and so is each time within a step of one that is. A step is a few of the
    usual gaps between these times, so a feed of one message a week moves the clock at once, and a busy one does not.
    """
    slot.times[slot.seen % _HISTORY] = time
    slot.numbers[slot.seen % _HISTORY] = number
    slot.seen += 1
    count, times, gaps = min(slot.seen, _HISTORY), scratch[0], scratch[1]
    if count == 1:
        return time
    for at in range(count):  # Oldest first, which is nearly sorted already.
        _insert_sorted(times, at, slot.times[(slot.seen - count + at) % _HISTORY])
    for at in range(count - 1):
        _insert_sorted(gaps, at, times[at + 1] - times[at])
    usual_gap = gaps[(count - 2) // 2] if count > 2 else 0
    step = small_step + _GAPS_IN_A_STEP * usual_gap
    first = last = (count - 1) // 2
    while last + 1 < count and times[last + 1] - times[last] <= step:
        last += 1
    while first > 0 and times[first] - times[first - 1] <= step:
        first -= 1
    slot.progress = max(slot.progress, times[last])
    return int(times[first])


@tight
def _insert_sorted(values: Array, count: int, value: int) -> None:
    while count > 0 and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@tight
def _hold_forerunners(holds: Array, slot: Any, marks: Any, high: int, small_step: int, last_number: int) -> None:
    """Before the clock leaps to `high`, protects the messages that proved the leap, and untimed ones before them.

    They were numbered by the old clock, so the leap would cut their window short.
    """
    for at in range(min(slot.seen, _HISTORY)):
        time, number = slot.times[at], slot.numbers[at]
        if time > marks.high + small_step and marks.first_live <= number <= last_number:
            _add_hold(holds, number, min(time, high))


@tight
def _add_hold(holds: Array, number: int, time: int) -> None:
    """Takes a free place. If there is none, it widens the newest hold to cover this one too."""
    chosen = 0
    for at in range(len(holds)):
        if holds[at].time == 0:
            holds[at].number, holds[at].time = number, time
            return
        if holds[at].number > holds[chosen].number:
            chosen = at
    holds[chosen].number = min(holds[chosen].number, number)
    holds[chosen].time = max(holds[chosen].time, time)


@tight
def _first_live(holds: Array, earliest_time: int) -> int:
    """Frees the holds that have run out. Returns the first number of `earliest_time`, or a lower, held one."""
    first_live = max(earliest_time, 0) << COUNT_BITS
    for at in range(len(holds)):
        if holds[at].time < earliest_time:
            holds[at].time = 0
        if holds[at].time:
            first_live = min(first_live, holds[at].number)
    return first_live
