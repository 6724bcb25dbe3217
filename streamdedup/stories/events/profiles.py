"""A message's profile, and the odds that two profiles report one event.

A profile holds the heaviest terms by TF-IDF. Document frequencies are learned from the feed, from the full terms of a
sample of its latest messages. The odds are a logistic regression, whose weights `training/fit_events.py` fits.
"""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, tight
from streamdedup.stories.events.terms import COUNT_MASK, FIGURE, HASH_SHIFT, IN_TITLE, KIND_MASK, KIND_SHIFT, MOST_TERMS

PROFILE_TERMS = 48
FULL_WEIGHT = 255
FREQUENCY_SLOTS = 1 << 21
LARGEST_SAMPLE = 30_000  # In messages. It keeps a frequency within 16 bits.

# This is also the stored form. `scope` and `outlet` are hashes, and `outlet` is 0 if unknown. The terms come
# heaviest first, and their weights make a vector of length `FULL_WEIGHT`. `sampled` is how many terms the
# message gave to the document frequencies.
PROFILE = np.dtype(
    [
        ("number", "<i8"),
        ("story", "<u8"),
        ("time", "<i8"),
        ("scope", "<u8"),
        ("outlet", "<u4"),
        ("all_terms", "<u2"),
        ("sampled", "<u2"),
        ("terms", "<u4", PROFILE_TERMS),
        ("weights", "u1", PROFILE_TERMS),
    ]
)

# Learning starts as if so many messages had been seen, and so many of them had held any one term of each kind.
_PRIOR_MESSAGES = 30
_PRIOR_FREQUENCIES = np.array([0, 0, 15, 3])
_COUNT_WEIGHTS = (1 + np.log(np.maximum(np.arange(COUNT_MASK + 1), 1))) ** 2
_LOG_OF_ONE_MORE = np.log1p(np.arange(LARGEST_SAMPLE + _PRIOR_MESSAGES + 1))

# In the order in which `measure` writes them.
WEIGHTS = {
    "bias": -1.22,
    "cosine": 5.08,
    "cosine_if_short": 0.99,
    "title_coverage": 2.29,
    "missing_title_term": -2.81,
    "differing_figures": -10.11,
    "same_outlet": -1.77,
    "traffic": -0.17,
    "time_apart": -3.11,
    "time_apart_in_traffic": -3.87,
}

LOOKUP_SLOTS = 256
_HALF_APART = 3 * 86_400_000  # Messages three days apart are halfway to as far apart as can be.
_QUIET_TRAFFIC, _BUSIEST_TRAFFIC = 100, 20_000  # In messages a day. The weights were fitted on none busier.


@tight
def size_of(profile: Any) -> int:
    return min(int(profile["all_terms"]), PROFILE_TERMS)


@tight
def frequency_slot(term: Any) -> int:
    return int(term >> HASH_SHIFT) & (FREQUENCY_SLOTS - 1)


@tight
def weigh(terms: Array, frequencies: Array, sample_size: int, profile: Any, weights: Array) -> None:
    """Fills in the profile's terms and weights. `weights` is scratch space.

    A term is rare or common beside the message's own commonest term, not beside the whole sample. So the function
    words of a language that is rare in the feed still weigh little.
    """
    sample_size = min(sample_size, LARGEST_SAMPLE)
    commonest = 0
    for term in terms:
        commonest = max(commonest, frequencies[frequency_slot(term)])
    log_of_messages = _LOG_OF_ONE_MORE[min(sample_size, 2 * commonest) + _PRIOR_MESSAGES]

    heaviest, size = profile["terms"], 0
    for term in terms:
        frequency = min(frequencies[frequency_slot(term)], sample_size)  # Two terms can share a slot.
        prior = _PRIOR_FREQUENCIES[term >> KIND_SHIFT & KIND_MASK]
        weight = _COUNT_WEIGHTS[term & COUNT_MASK] * (log_of_messages - _LOG_OF_ONE_MORE[frequency + prior])
        if size == PROFILE_TERMS and weight <= weights[size - 1]:
            continue
        size = min(size + 1, PROFILE_TERMS)
        place = size - 1
        while place > 0 and weights[place - 1] < weight:
            heaviest[place], weights[place] = heaviest[place - 1], weights[place - 1]
            place -= 1
        heaviest[place], weights[place] = term, weight

    squares = 0.0
    for place in range(size):
        squares += weights[place] ** 2
    for place in range(size):
        profile["weights"][place] = int(FULL_WEIGHT * weights[place] / np.sqrt(squares) + 0.5)
    profile["all_terms"] = len(terms)


@tight
def index_terms(profile: Any, lookup: Array) -> None:
    """Makes `lookup` an open-addressed table of the places of the profile's terms, for `measure`."""
    lookup[:] = -1
    for place in range(size_of(profile)):
        slot = (profile["terms"][place] >> HASH_SHIFT) % LOOKUP_SLOTS
        while lookup[slot] >= 0:
            slot = (slot + 1) % LOOKUP_SLOTS
        lookup[slot] = place


@tight
def measure(new: Any, lookup: Array, old: Any, traffic: int, signals: Array) -> int:
    """Writes the pair's signals, and returns how many terms the two share. `lookup` indexes `new`.

    `traffic` is the number of messages in the past day. The busier a feed, the more look-alikes it holds.
    """
    cosine = 0.0
    shared = 0
    shared_of_new = shared_of_old = 0  # A bit for each place.
    for old_place in range(size_of(old)):
        new_place = _place_of(old["terms"][old_place], new, lookup)
        if new_place >= 0:
            cosine += _weight(new, new_place) * _weight(old, old_place)
            shared += 1
            shared_of_new |= 1 << new_place
            shared_of_old |= 1 << old_place
    new_coverage, _, new_figures = _unshared(new, shared_of_new)
    old_coverage, old_missing, old_figures = _unshared(old, shared_of_old)

    gap = abs(new["time"] - old["time"]) if new["time"] != -1 and old["time"] != -1 else 0
    apart = gap / (gap + _HALF_APART)
    busyness = np.log1p(min(traffic, _BUSIEST_TRAFFIC) / _QUIET_TRAFFIC)
    signals[0] = 1.0
    signals[1] = cosine
    signals[2] = cosine * np.log(MOST_TERMS / min(new["all_terms"], old["all_terms"]))
    signals[3] = min(new_coverage, old_coverage)
    signals[4] = old_missing
    signals[5] = min(new_figures, old_figures)  # Only where both have figures of their own, as a template does.
    signals[6] = 1.0 if new["outlet"] != 0 and new["outlet"] == old["outlet"] else 0.0
    signals[7] = busyness
    signals[8] = apart
    signals[9] = apart * busyness
    return shared


@tight
def _place_of(term: Any, profile: Any, lookup: Array) -> int:
    slot = (term >> HASH_SHIFT) % LOOKUP_SLOTS
    while lookup[slot] >= 0 and profile["terms"][lookup[slot]] >> HASH_SHIFT != term >> HASH_SHIFT:
        slot = (slot + 1) % LOOKUP_SLOTS
    return int(lookup[slot])


@tight
def _unshared(profile: Any, shared_places: int) -> tuple[float, float, float]:
    """Returns the share of the title that the other message has, the heaviest title term that it lacks, and the
    squared weight of the figures that it lacks."""
    title = covered = heaviest_missing = figures = 0.0
    for place in range(size_of(profile)):
        term, weight = profile["terms"][place], _weight(profile, place)
        is_shared = shared_places >> place & 1
        if term & IN_TITLE:
            title += weight * weight
            if is_shared:
                covered += weight * weight
            else:
                heaviest_missing = max(heaviest_missing, weight)
        if not is_shared and term >> KIND_SHIFT & KIND_MASK == FIGURE:
            figures += weight * weight
    return (covered / title if title else 0.0), heaviest_missing, figures


@tight
def _weight(profile: Any, place: int) -> float:
    return float(profile["weights"][place] * (1 / FULL_WEIGHT))
