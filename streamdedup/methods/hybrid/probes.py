"""Tells cheaply that two articles have little in common, which is true of most candidates in a large index."""

import numpy as np

from streamdedup.kernels.jit import Array, kernel, tight, u64
from streamdedup.kernels.ragged import Spans
from streamdedup.methods.hybrid.evidence import HEAD_BYTES, TITLE_UNITS_AT

_PROBES = 20
_PROBE_BYTES = 5  # Five characters, or about three words.
_LEAST_HITS = 2  # With half the text in common, fewer happens to one pair in 50,000.


def share_little(new: Spans, old: Spans, are_articles: Array) -> Array:
    """Returns a flag for each pair. A span runs from the start of a document's evidence to the end of its codes."""
    flags = np.zeros(len(are_articles), np.bool_)
    _probe_rows(*new, *old, are_articles, flags)
    return flags


@kernel
def _probe_rows(
    new: Array,
    new_starts: Array,
    new_ends: Array,
    old: Array,
    old_starts: Array,
    old_ends: Array,
    are_articles: Array,
    flags: Array,
) -> None:
    """Looks in the longer body for evenly spaced snippets of the shorter."""
    for row in range(len(flags)):
        if not are_articles[row]:
            continue
        short = new[new_starts[row] + HEAD_BYTES + 4 * new[new_starts[row] + TITLE_UNITS_AT] : new_ends[row]]
        long = old[old_starts[row] + HEAD_BYTES + 4 * old[old_starts[row] + TITLE_UNITS_AT] : old_ends[row]]
        if len(short) > len(long):
            short, long = long, short
        hits = 0
        for probe in range(_PROBES):
            if _contains(long, short, (2 * probe + 1) * (len(short) - _PROBE_BYTES) // (2 * _PROBES)):
                hits += 1
                if hits == _LEAST_HITS:
                    break
        flags[row] = hits < _LEAST_HITS


@tight
def _contains(text: Array, source: Array, start: int) -> bool:
    """Returns whether `text` has the snippet at `start`. It never stops early, so it compiles to vector compares."""
    a, b, c, d, e = source[start], source[start + 1], source[start + 2], source[start + 3], source[start + 4]
    found = False
    for at in range(len(text) - _PROBE_BYTES + 1):
        found |= (
            (text[u64(at)] == a)
            & (text[u64(at + 1)] == b)
            & (text[u64(at + 2)] == c)
            & (text[u64(at + 3)] == d)
            & (text[u64(at + 4)] == e)
        )
    return found
