"""Finds the runs of units that two bodies have in common, in any order, in time linear in their lengths."""

import numpy as np

from streamdedup.arrays.kernels import Array, helper, table_size, tight, u64
from streamdedup.methods.hybrid.evidence import FIRST_WORD

NEARBY = 16  # Units. Within this distance a text picks up where it left off; beyond it, it has moved on.
_LEAST_RUN_WEIGHT = 5  # Five characters or three words in common are more than chance.
_ANCHOR_UNITS = 5


@helper
def common_runs(new: Array, old: Array) -> Array:
    """Rows of (start in new, start in old, length), in the new text's order."""
    first_with = np.zeros(table_size(len(old)), np.int32)
    old_anchors = _anchors(old, len(first_with))
    for at in range(len(old) - _ANCHOR_UNITS, -1, -1):
        first_with[old_anchors[u64(at)]] = at
    runs = np.empty((len(new) // 2 + 1, 3), np.int64)
    return runs[: _walk(new, old, _anchors(new, len(first_with)), first_with, runs)]


@helper
def _anchors(codes: Array, places: int) -> Array:
    """For each unit, a place by the hash of the least run that could start there."""
    anchors = np.zeros(len(codes), np.uint32)
    first, second, third, fourth, fifth = codes, codes[1:], codes[2:], codes[3:], codes[4:]
    for at in range(len(fifth)):
        three = first[at] * 0x1E3779B1 + second[at] * 0x05EBCA77 + third[at] * 0x42B2AE3D
        five = three + fourth[at] * 0x27D4EB2F + fifth[at] * 0x165667B1
        is_words = (first[at] >= FIRST_WORD) + (second[at] >= FIRST_WORD) + (third[at] >= FIRST_WORD) >= 2
        anchors[at] = u64(np.uint32((three if is_words else five) * 0x2C1B3C6D)) * u64(np.uint32(places)) >> u64(32)
    return anchors


@tight
def _walk(new: Array, old: Array, anchors: Array, first_with: Array, runs: Array) -> int:
    count = at = new_end = old_end = 0
    while at < len(new):
        partner = length = 0
        if at - new_end <= NEARBY:  # Tried first, since a text that repeats itself offers other places.
            for nearby in range(old_end, min(old_end + NEARBY + 1, len(old))):
                if old[u64(nearby)] == new[u64(at)]:
                    partner, length = nearby, _run_length(new, at, old, nearby)
                    if length:
                        break
        if not length:
            partner = int(first_with[anchors[u64(at)]])
            length = _run_length(new, at, old, partner)
        if not length:
            at += 1
            continue
        while at > new_end and partner > 0 and new[at - 1] == old[partner - 1]:
            at, partner, length = at - 1, partner - 1, length + 1
        runs[count, 0], runs[count, 1], runs[count, 2] = at, partner, length
        count, old_end = count + 1, partner + length
        at = new_end = at + length
    return count


@tight
def _run_length(new: Array, at: int, old: Array, partner: int) -> int:
    """0 if the run is too short to be more than chance."""
    length, most = 0, min(len(new) - at, len(old) - partner)
    while length < most and new[u64(at + length)] == old[u64(partner + length)]:
        length += 1
    weight = length
    for step in range(min(length, _LEAST_RUN_WEIGHT)):
        weight += new[u64(at + step)] >= FIRST_WORD
    return length if weight >= _LEAST_RUN_WEIGHT else 0
