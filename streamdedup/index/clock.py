"""The feed's clock, a watermark: it numbers documents and says which have expired. One wrong date cannot move it.

A document's number is the clock in milliseconds, shifted left, plus a count within that millisecond. Numbers only
grow, so the live documents are those from one number on, and a posting shows by itself whether it has expired.

Each partition's *progress* is the latest time that most of its recent messages agree with. The *high* watermark is the
greatest progress, and numbers new documents. The *low* watermark waits for partitions that still have unread messages,
and documents expire one window behind it.

Say the feed's times jump a month ahead. The clock follows only after eight such messages, so the first seven get
numbers of the old time, and would expire as soon as it does follow. A *hold* keeps them for one more window.
"""

import zlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamdedup.kernels.jit import Array, allocating_kernel, tight

COUNT_BITS = 20
LATEST_TIME = (1 << 43) - (1 << 32)  # The year 2248, with room for the count to carry into.
NO_TIME = np.iinfo(np.int64).min

_HISTORY = 15  # Messages remembered for each partition, so it takes eight to prove a leap.
# Two times bear each other out if they are within a step: a few usual gaps between messages, plus a least step.
_GAPS_IN_A_STEP = 4
_LEAST_STEPS_IN_A_WINDOW = 64
_LONGEST_LEAST_STEP = 3_600_000  # An hour.
_MOST_HOLDS = 64
# Each partition's history is kept in a lane. There are only so many, to bound the state.
# One more lane follows the feed as a whole.
_LANES = 64
_WHOLE_FEED = _LANES
_NO_LANE = -1  # That of history.

_MARKS = np.dtype([("high", "<i8"), ("low", "<i8"), ("first_live", "<i8"), ("untimed_from", "<i8")])
# Beside each time, `numbers` has that message's number or, if untimed messages came just before it, their first one's.
# `untimed_from` above is that number for the next timed message.
_LANE = np.dtype([("seen", "<i8"), ("progress", "<i8"), ("times", "<i8", _HISTORY), ("numbers", "<i8", _HISTORY)])
# Keeps the documents from `number` on until one window after `time`. A time of 0 marks a free place.
_HOLD = np.dtype([("number", "<i8"), ("time", "<i8")])

Partition = tuple[str, int]


class Arrival(NamedTuple):
    """The partition of each document of a batch, and the partitions that have more to decide after it.

    A batch that `is_history` comes from no partition, and does not move the clock.
    """

    partitions: Sequence[Partition]
    unread: Collection[Partition] = ()
    is_history: bool = False


class Times(NamedTuple):
    """What the clock needs of a batch.

    `times` and `lanes` have an entry for each document. Lane `waiting[i]` has unread messages until row `until[i]`.
    """

    times: Array
    lanes: Array
    waiting: Array
    until: Array

    @classmethod
    def of(cls, times: Sequence[int | None], arrival: Arrival | None) -> "Times":
        given = np.array(times, np.float64)  # A float holds a time of any size, and None becomes NaN.
        known = np.fmax(np.fmin(given, LATEST_TIME), -LATEST_TIME).astype(np.int64)
        known[np.isnan(given)] = NO_TIME
        if arrival is None or arrival.is_history:
            lane = _NO_LANE if arrival else _WHOLE_FEED
            return cls(known, np.full(len(times), lane), np.empty(0, np.int64), np.empty(0, np.int64))
        lane_of = {partition: _lane_of(partition) for partition in {*arrival.partitions, *arrival.unread}}
        lanes = [lane_of[partition] for partition in arrival.partitions]
        last_row_of_lane = {lane: row for row, lane in enumerate(lanes)}
        last_row_of_lane.update((lane_of[partition], len(times)) for partition in arrival.unread)
        return cls(
            times=known,
            lanes=np.array(lanes, np.int64),
            waiting=np.array(list(last_row_of_lane.keys()), np.int64),
            until=np.array(list(last_row_of_lane.values()), np.int64),
        )

    def alone(self, row: int) -> "Times":
        """Returns one document as a batch of its own, with nothing unread behind it."""
        return Times(self.times[row : row + 1], self.lanes[row : row + 1], self.waiting[:0], self.until[:0])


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
    used_lanes: list[int]
    lanes: bytes
    holds: bytes


class Clock(NamedTuple):
    """The clock between two batches. It never changes: `advance` returns the next one."""

    marks: Array
    lanes: Array
    holds: Array

    @classmethod
    def at(cls, time: int, last_number: int, window: int) -> "Clock":
        """Makes a clock that stands at `time`, and has seen no messages yet."""
        first_live = max(time - window + 1, 0) << COUNT_BITS
        marks = np.array([(time, time, first_live, last_number + 1 if time else 0)], _MARKS)
        return cls(marks, np.zeros(_LANES + 1, _LANE), np.zeros(_MOST_HOLDS, _HOLD))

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
        numbers, first_live = np.empty(count, np.uint64), np.empty(count, np.uint64)
        timeline = Timeline(numbers, first_live, np.empty(count, np.int64), np.empty(count, np.bool_))
        after = Clock(self.marks.copy(), self.lanes.copy(), self.holds.copy())
        if count and batch.lanes[0] == _NO_LANE:
            after._take_history(batch, last_number, timeline)
        else:
            _advance(*after, batch, last_number, window, timeline)
        return timeline, after

    def _take_history(self, batch: Times, last_number: int, timeline: Timeline) -> None:
        """Numbers the documents by the clock as it stands, and holds them for a window past their latest time."""
        first = max(self.time << COUNT_BITS, last_number + 1)
        timeline.numbers[:], timeline.first_live[:] = np.arange(first, first + len(batch.times)), self.first_live
        timeline.is_timed[:] = batch.times != NO_TIME
        timeline.times[:] = np.where(timeline.is_timed, batch.times, self.time)
        if (latest := int(timeline.times.max())) > self.time:
            # The hold of an earlier batch covers this one too. Failing that it takes a free place, or the newest hold.
            holds = self.holds
            is_free = holds["time"] == 0
            is_recent = ~is_free & (holds["number"] >= self.time << COUNT_BITS)
            at = (
                is_recent.argmax()
                if is_recent.any()
                else is_free.argmax()
                if is_free.any()
                else holds["number"].argmax()
            )
            holds[at] = first if is_free[at] else holds["number"][at], max(holds["time"][at], latest)

    def try_each(self, batch: Times, last_number: int, window: int) -> Timeline:
        """Returns the timeline that each document of a batch would have if it came next."""
        rows = [self.advance(batch.alone(row), last_number, window)[0] for row in range(len(batch.times))]
        return rows[0] if len(rows) == 1 else Timeline(*map(np.concatenate, zip(*rows, strict=True)))

    def encode(self) -> bytes:
        used = self.lanes["seen"].nonzero()[0]
        holds = self.holds[self.holds["time"] > 0]
        return msgspec.msgpack.encode(
            _Encoded(self.marks.tobytes(), used.tolist(), self.lanes[used].tobytes(), holds.tobytes())
        )

    @classmethod
    def decode(cls, value: bytes) -> "Clock":
        """Raises `ValueError` or `IndexError` if the value is damaged."""
        encoded, clock = msgspec.msgpack.decode(value, type=_Encoded), cls.at(0, 0, 1)
        holds = np.frombuffer(encoded.holds, _HOLD)
        clock.marks[:] = np.frombuffer(encoded.marks, _MARKS)
        clock.lanes[encoded.used_lanes] = np.frombuffer(encoded.lanes, _LANE)
        clock.holds[: len(holds)] = holds
        return clock


def _lane_of(partition: Partition) -> int:
    topic, number = partition
    return (zlib.crc32(topic.encode()) + number) % _LANES


@allocating_kernel
def _advance(
    all_marks: Array, lanes: Array, holds: Array, batch: Times, last_number: int, window: int, timeline: Timeline
) -> None:
    """Moves the clock's arrays on, in place, and fills `timeline`."""
    marks, scratch = all_marks[0], np.empty((2, _HISTORY), np.int64)
    least_step = min(window // _LEAST_STEPS_IN_A_WINDOW, _LONGEST_LEAST_STEP)
    for row in range(len(batch.times)):
        time, own, feed = batch.times[row], lanes[batch.lanes[row]], lanes[_WHOLE_FEED]
        has_time, is_believed = time != NO_TIME, False
        if has_time:
            # 1. Note the time. Its own partition's history says whether it is merely late, or too old to believe.
            if batch.lanes[row] != _WHOLE_FEED:
                _observe(feed, time, marks.untimed_from, least_step, scratch)
            earliest = _observe(own, time, marks.untimed_from, least_step, scratch)
            is_believed = time >= earliest - window // 2

            # 2. Move the high mark.
            high = max(marks.high, feed.progress, own.progress)
            if high > marks.high + least_step:
                _hold_forerunners(holds, feed, marks, high, least_step, last_number)
                _hold_forerunners(holds, own, marks, high, least_step, last_number)
            marks.high = high

        # 3. Move the low mark, and expire what is a window behind it.
        low = marks.high
        for at in range(len(batch.waiting)):
            if batch.until[at] > row:
                low = min(low, lanes[batch.waiting[at]].progress)
        marks.low = max(marks.low, low)
        marks.first_live = max(marks.first_live, _first_live(holds, marks.low - window + 1))

        # 4. Number the document.
        last_number = max(marks.high << COUNT_BITS, last_number + 1)
        if has_time:
            marks.untimed_from = last_number + 1
        timeline.numbers[row], timeline.first_live[row] = last_number, marks.first_live
        timeline.times[row] = time if has_time else marks.high
        timeline.is_timed[row] = is_believed


@tight
def _observe(lane: Any, time: int, number: int, least_step: int, scratch: Array) -> int:
    """Adds a time to a lane's history, and moves its progress. Returns the earliest time that the history bears out.

    The median of the history is believed, and so is each time within a step of one that is. A step is a few of the
    usual gaps between these times, so a feed of one message a week moves the clock at once, and a busy one does not.
    """
    lane.times[lane.seen % _HISTORY] = time
    lane.numbers[lane.seen % _HISTORY] = number
    lane.seen += 1
    count, times, gaps = min(lane.seen, _HISTORY), scratch[0], scratch[1]
    if count == 1:
        return time
    for at in range(count):  # Oldest first, which is nearly sorted already.
        _insert_sorted(times, at, lane.times[(lane.seen - count + at) % _HISTORY])
    for at in range(count - 1):
        _insert_sorted(gaps, at, times[at + 1] - times[at])
    usual_gap = gaps[(count - 2) // 2] if count > 2 else 0
    step = least_step + _GAPS_IN_A_STEP * usual_gap
    first = last = (count - 1) // 2
    while last + 1 < count and times[last + 1] - times[last] <= step:
        last += 1
    while first > 0 and times[first] - times[first - 1] <= step:
        first -= 1
    lane.progress = max(lane.progress, times[last])
    return int(times[first])


@tight
def _insert_sorted(values: Array, count: int, value: int) -> None:
    while count > 0 and values[count - 1] > value:
        values[count] = values[count - 1]
        count -= 1
    values[count] = value


@tight
def _hold_forerunners(holds: Array, lane: Any, marks: Any, high: int, least_step: int, last_number: int) -> None:
    """Before the clock leaps to `high`, protects the messages that proved the leap, and untimed ones before them.

    They were numbered by the old clock, so the leap would cut their window short.
    """
    for at in range(min(lane.seen, _HISTORY)):
        time, number = lane.times[at], lane.numbers[at]
        if time > marks.high + least_step and marks.first_live <= number <= last_number:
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
