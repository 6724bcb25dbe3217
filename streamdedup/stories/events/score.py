"""The odds that two messages report one event: a logistic regression on their profiles.

`training/fit_events.py` fits the weights.
"""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, tight
from streamdedup.stories.events.profiles import FULL_WEIGHT, size_of
from streamdedup.stories.events.terms import FIGURE, HASH_SHIFT, IN_TITLE, KIND_MASK, KIND_SHIFT, MOST_TERMS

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
