"""Finds the runs of tokens that two long texts have in common, in any order, in time linear in their lengths."""

import numpy as np

from streamdedup.kernels.jit import Array, helper, i64, table_size, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_WORD

_NEARBY = 16  # Tokens. Within this distance a text picks up where it left off; beyond it, it has moved on.
_LEAST_RUN_WEIGHT = 5  # Five characters or three words in common are more than chance.
_ANCHOR_TOKENS = 5


@helper
def match_runs(new: Array, old: Array, old_start: int, first_with: Array, homes: Array, partners: Array) -> None:
    """Sets the partner of each of the `new` codes that is in a common run: its index in `old`, plus `old_start`.

    `first_with` is room for a hash table of where in `old` each short sequence of tokens first stands, and `homes` for
    each sequence's place in that. Finding those places in a loop of their own takes vector instructions.
    """
    places = table_size(len(old))
    for place in range(places):
        first_with[u64(place)] = 0
    for at in range(len(old) - _ANCHOR_TOKENS + 1):
        homes[u64(at)] = _place_of(old, at, places)
    for at in range(len(old) - _ANCHOR_TOKENS, -1, -1):
        first_with[homes[u64(at)]] = at

    at = new_end = old_end = 0  # The ends are those of the last run found.
    while at < len(new):
        partner = length = 0
        if at - new_end <= _NEARBY:  # Tried first, since a text that repeats itself offers other places.
            for nearby in range(old_end, min(old_end + _NEARBY + 1, len(old))):
                if old[u64(nearby)] == new[u64(at)]:
                    partner, length = nearby, _run_length(new, at, old, nearby)
                    if length:
                        break
        if not length and at + _ANCHOR_TOKENS <= len(new) and len(old):
            partner = i64(first_with[_place_of(new, at, places)])
            if old[u64(partner)] == new[u64(at)]:
                length = _run_length(new, at, old, partner)
        if not length:
            at += 1
            continue
        while at > new_end and partner > 0 and new[at - 1] == old[partner - 1]:
            at, partner, length = at - 1, partner - 1, length + 1
        for step in range(length):
            partners[u64(at + step)] = old_start + partner + step
        old_end = partner + length
        at = new_end = at + length


@tight
def _place_of(codes: Array, at: int, places: int) -> int:
    """Returns a place in a table by the hash of the shortest run that could start at `at`: 3 words or 5 characters."""
    first, second, third = codes[u64(at)], codes[u64(at + 1)], codes[u64(at + 2)]
    three = first * 0x1E3779B1 + second * 0x05EBCA77 + third * 0x42B2AE3D
    five = three + codes[u64(at + 3)] * 0x27D4EB2F + codes[u64(at + 4)] * 0x165667B1
    words = int(first >= FIRST_WORD) + int(second >= FIRST_WORD) + int(third >= FIRST_WORD)
    return u64(np.uint32((three if words >= 2 else five) * 0x2C1B3C6D)) * u64(places) >> u64(32)  # type: ignore[return-value]


@tight
def _run_length(new: Array, at: int, old: Array, partner: int) -> int:
    """Returns the length of the common run that starts here, or 0 if it is too short to be more than chance."""
    length, most = 0, min(len(new) - at, len(old) - partner)
    while length < most and new[u64(at + length)] == old[u64(partner + length)]:
        length += 1
    weight = length
    for step in range(min(length, _LEAST_RUN_WEIGHT)):
        if new[u64(at + step)] >= FIRST_WORD:
            weight += 1
    return length if weight >= _LEAST_RUN_WEIGHT else 0
