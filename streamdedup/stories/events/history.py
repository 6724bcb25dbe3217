"""The latest profiles in memory, with an inverted index and the document frequencies over them.

Profiles are only added at the end, and adding can be undone. So a batch can be decided against its own earlier rows,
and still leave no trace until it has been committed.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array, absorb, kernel, mix, tight, u64
from streamdedup.stories.events.profiles import FREQUENCY_SLOTS, PROFILE, frequency_slot, size_of
from streamdedup.stories.events.terms import HASH_SHIFT

# A profile is filed under its story, and under each of its heaviest terms.
FILED_TERMS = 12
STORY_KEY = FILED_TERMS
KEYS = FILED_TERMS + 1
NO_POSTING = -1

# The places in `History.marks`.
COUNT, OLDEST, SAMPLE_SIZE = range(3)


class History(NamedTuple):
    """Rows from `marks[OLDEST]` up to `marks[COUNT]` are live, and `marks[SAMPLE_SIZE]` of those were sampled.

    A posting is `row * KEYS + key`. `heads` holds each bucket's newest, and `earlier` the one before each. A sampled
    row's terms are `sample[sample_starts[row] : sample_starts[row + 1]]`, and `frequencies` counts those of live rows.
    """

    profiles: Array
    heads: Array
    earlier: Array
    sample: Array
    sample_starts: Array
    frequencies: Array
    marks: Array


def new_history(horizon: int) -> History:
    """Returns an empty history, with buckets for `horizon` profiles. `with_room` makes room for any."""
    return History(
        profiles=np.empty(0, PROFILE),
        heads=np.full(1 << (horizon * KEYS).bit_length(), NO_POSTING, np.int32),
        earlier=np.empty(0, np.int32),
        sample=np.empty(0, np.uint32),
        sample_starts=np.zeros(1, np.int64),
        frequencies=np.zeros(FREQUENCY_SLOTS, np.uint16),
        marks=np.zeros(3, np.int64),
    )


def with_room(history: History, rows: int, terms: int, horizon: int) -> History:
    """Returns a history with room for so many more rows and sampled terms. It takes over the old one's arrays.

    When one is full, all but the latest `horizon` rows are dropped, and the rest are filed again.
    """
    count = int(history.marks[COUNT])
    sample_end = int(history.sample_starts[count])
    if count + rows <= len(history.profiles) and sample_end + terms <= len(history.sample):
        return history

    first = max(count - horizon, 0)
    profiles, sample = history.profiles[first:count], history.sample[history.sample_starts[first] : sample_end]
    capacity = len(profiles) + 2 * rows + horizon // 4
    history.heads[:], history.frequencies[:], history.marks[:] = NO_POSTING, 0, 0
    roomier = history._replace(
        profiles=np.empty(capacity, PROFILE),
        earlier=np.empty(capacity * KEYS, np.int32),
        sample=np.empty(2 * (len(sample) + terms), np.uint32),
        sample_starts=np.zeros(capacity + 1, np.int64),
    )
    extend(roomier, profiles, sample)
    return roomier


@kernel
def extend(history: History, profiles: Array, sample: Array) -> None:
    """Adds stored profiles, whose sampled terms follow each other in `sample`."""
    start = 0
    for profile in profiles:
        append(history, profile, sample[start : start + profile["sampled"]])
        start += profile["sampled"]


@kernel
def truncate(history: History, count: int) -> None:
    """Undoes the adding of all rows from `count` on."""
    move_oldest(history, min(history.marks[OLDEST], count))
    for row in range(history.marks[COUNT] - 1, count - 1, -1):
        _count_sample(history, row, -1)
        for key in range(KEYS - 1, -1, -1):
            if _is_filed(history.profiles[row], key):
                history.heads[_bucket(history, history.profiles[row], key)] = history.earlier[row * KEYS + key]
    history.marks[COUNT] = count


@tight
def append(history: History, profile: Any, sampled_terms: Array) -> None:
    row = history.marks[COUNT]
    history.profiles[row] = profile
    start = history.sample_starts[row]
    for place, term in enumerate(sampled_terms):
        history.sample[start + place] = term
    history.sample_starts[row + 1] = start + len(sampled_terms)
    _count_sample(history, row, 1)
    for key in range(KEYS):
        if _is_filed(profile, key):
            bucket = _bucket(history, profile, key)
            history.earlier[row * KEYS + key] = history.heads[bucket]
            history.heads[bucket] = row * KEYS + key
    history.marks[COUNT] = row + 1


@tight
def move_oldest(history: History, row: int) -> None:
    """Makes `row` the oldest live one, whether it is before or after the present one."""
    for expired in range(history.marks[OLDEST], row):
        _count_sample(history, expired, -1)
    for revived in range(row, history.marks[OLDEST]):
        _count_sample(history, revived, 1)
    history.marks[OLDEST] = row


@tight
def first_row_from(history: History, number: int) -> int:
    """Returns the first row whose document number is `number` or greater."""
    low, high = 0, int(history.marks[COUNT])
    while low < high:
        middle = (low + high) // 2
        if history.profiles[middle]["number"] < number:
            low = middle + 1
        else:
            high = middle
    return low


@tight
def term_bucket(history: History, scope: Any, term: Any) -> Any:
    return mix(absorb(scope, term >> HASH_SHIFT)) & u64(len(history.heads) - 1)


@tight
def story_bucket(history: History, story: Any) -> Any:
    return mix(story) & u64(len(history.heads) - 1)


@tight
def _is_filed(profile: Any, key: int) -> bool:
    return key == STORY_KEY or key < size_of(profile)


@tight
def _bucket(history: History, profile: Any, key: int) -> Any:
    if key == STORY_KEY:
        return story_bucket(history, profile["story"])
    return term_bucket(history, profile["scope"], profile["terms"][key])


@tight
def _count_sample(history: History, row: int, change: int) -> None:
    start, end = history.sample_starts[row], history.sample_starts[row + 1]
    if end > start:
        history.marks[SAMPLE_SIZE] += change
        for term in history.sample[start:end]:
            history.frequencies[frequency_slot(term)] += change
