"""Tells cheaply that two articles have little in common, which is true of most candidates in a large index."""

from streamdedup.arrays.kernels import Array, tight, u64

_PROBES = 20
_PROBE_BYTES = 5  # Five characters, or about three words.
_LEAST_HITS = 2  # With half the text in common, fewer happens to one pair in 50,000.


@tight
def overlap_if_slight(first: Array, second: Array) -> float:
    """The share of evenly spaced snippets of the shorter body that the longer has, or -1 if it is not slight."""
    short, long = (first, second) if len(first) < len(second) else (second, first)
    hits = 0
    for probe in range(_PROBES):
        hits += _contains(long, short[(2 * probe + 1) * (len(short) - _PROBE_BYTES) // (2 * _PROBES) :])
        if hits == _LEAST_HITS:
            return -1.0
    return hits / _PROBES


@tight
def _contains(text: Array, snippet: Array) -> bool:
    """Never stops early, so that it compiles to vector compares."""
    a, b, c, d, e = snippet[0], snippet[1], snippet[2], snippet[3], snippet[4]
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
