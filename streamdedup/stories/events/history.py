"""The latest profiles in memory, with an inverted index and the document frequencies over them.

Profiles are only added at the end, and adding can be undone. So a batch can be decided against its own earlier rows,
and still leave no trace until it has been committed.
"""

from typing import Any, NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array, absorb, first_from, kernel, mix, tight, u64
from streamdedup.stories.events.profiles import FREQUENCY_SLOTS, PROFILE, frequency_slot, size_of
from streamdedup.stories.events.terms import HASH_SHIFT

# A profile is filed under its story, and under each of its heaviest terms.
FILED_TERMS = 12
STORY_PLACE = FILED_TERMS
KEYS = FILED_TERMS + 1
NO_POSTING = -1
# A posting repeats its term's weight, so that a search touches no profile until it has chosen the nearest.
_POSTING = np.dtype([("earlier", np.int32), ("tag", np.uint16), ("weight", np.uint16)])

# The places in `History.marks`.
COUNT, OLDEST, SAMPLE_SIZE = range(3)


class History(NamedTuple):
    """Rows from `marks[OLDEST]` up to `marks[COUNT]` are live, and `marks[SAMPLE_SIZE]` of those were sampled.

    A row's postings start at `row * KEYS`. `heads` holds each bucket's newest, which leads to the earlier ones. A
    sampled row's terms are `sample[sample_starts[row] : sample_starts[row + 1]]`. `frequencies` counts the live ones.
    """

    profiles: Array
    heads: Array
    postings: Array
    sample: Array
    sample_starts: Array
    frequencies: Array
    marks: Array


def new_history(horizon: int) -> History:
    """Returns an empty history, with buckets for `horizon` profiles. `with_room` makes room for any."""
    return History(
        profiles=np.empty(0, PROFILE),
        heads=np.full(1 << (horizon * KEYS).bit_length(), NO_POSTING, np.int32),
        postings=np.empty(0, _POSTING),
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
        postings=np.empty(capacity * KEYS, _POSTING),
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
        for place in range(KEYS - 1, -1, -1):
            if _is_filed(history.profiles[row], place):
                bucket = bucket_of(history, _key_at(history.profiles[row], place))
                history.heads[bucket] = history.postings[row * KEYS + place]["earlier"]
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
    for place in range(KEYS):
        if _is_filed(profile, place):
            key, posting = _key_at(profile, place), history.postings[row * KEYS + place]
            posting["earlier"] = history.heads[bucket_of(history, key)]
            posting["tag"], posting["weight"] = tag_of(key), profile["weights"][place]
            history.heads[bucket_of(history, key)] = row * KEYS + place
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
    return first_from(history.profiles[: history.marks[COUNT]], number)


@tight
def term_key(profile: Any, place: int) -> Any:
    return mix(absorb(profile["scope"], profile["terms"][place] >> HASH_SHIFT))


@tight
def bucket_of(history: History, key: Any) -> Any:
    return u64(key) & u64(len(history.heads) - 1)


@tight
def tag_of(key: Any) -> Any:
    """Returns the key's top bits, which tell it from the other keys in its bucket."""
    return np.uint16(u64(key) >> u64(48))


@tight
def _is_filed(profile: Any, place: int) -> bool:
    return place == STORY_PLACE or place < size_of(profile)


@tight
def _key_at(profile: Any, place: int) -> Any:
    return mix(profile["story"]) if place == STORY_PLACE else term_key(profile, place)


@tight
def _count_sample(history: History, row: int, change: int) -> None:
    start, end = history.sample_starts[row], history.sample_starts[row + 1]
    if end > start:
        history.marks[SAMPLE_SIZE] += change
        for term in history.sample[start:end]:
            history.frequencies[frequency_slot(term)] += change
