import bisect
import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from streamdedup.index.clock import Arrival, Clock, Times
from tests.engine.reference import PlainClock

HOUR = 3_600_000
START = 1_700_000_000_000
# How far a partition's time moves on, and how wrong the message's date then is; None is a message with no date.
steps = st.tuples(
    st.integers(0, 2),
    st.sampled_from([1000, 1000, 1000, HOUR // 7, 5 * HOUR]),
    st.sampled_from([0] * 8 + [None, -1000 * HOUR, 1000 * HOUR, HOUR // 3]),
)


@given(st.lists(steps, min_size=30, max_size=150), st.integers(0, 1000))
def test_the_clock_agrees_with_plain_python_in_batches_of_any_size(messages, seed):
    reached, times, partitions = [START] * 3, [], []
    for number, step, error in messages:
        reached[number] += step
        times.append(None if error is None else reached[number] + error)
        partitions.append(("news", number))
    plain, expected = PlainClock(10 * HOUR), []
    for row, time in enumerate(times):
        is_believed = plain.read(time, partitions[row], waiting=set(partitions[row + 1 :]))
        expected.append((is_believed, plain.first_live))

    rng, clock, numbers, found = random.Random(seed), Clock.at(0, 0, 10 * HOUR), [], []
    while (start := len(numbers)) < len(times):
        end = start + rng.randint(1, 40)
        batch = Times.of(times[start:end], Arrival(partitions[start:end], set(partitions[end:])))
        timeline, clock = Clock.decode(clock.encode()).advance(batch, numbers[-1] if numbers else 0, 10 * HOUR)
        numbers += timeline.numbers.tolist()
        first_live = [bisect.bisect_left(numbers, number) for number in timeline.first_live.tolist()]
        found += zip(timeline.is_timed.tolist(), first_live, strict=True)
    assert found == expected
    assert (np.diff(numbers) > 0).all()
