"""A message's profile: its heaviest terms by TF-IDF, with the facts that scoring needs.

Document frequencies are learned from the feed, from the full terms of a sample of its latest messages.
"""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, tight
from streamdedup.stories.events.terms import COUNT_MASK, HASH_SHIFT, KIND_MASK, KIND_SHIFT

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
