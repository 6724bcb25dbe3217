"""SimHash itself (Charikar, 2002): each word votes on every bit, with its weight, as its hash says."""

from typing import Any

import numpy as np

from streamdedup.arrays.kernels import GOLDEN, Array, absorb, helper, kernel, mix, table_size, u64
from streamdedup.text.characters import hash_span, hash_visible
from streamdedup.text.weights import ONE, WeightTable, place_of, weight_of
from streamdedup.text.words import Words

# 1 + log2(count), so that no repeated word decides alone. Further repeats add nothing.
_DAMPED = np.rint(ONE * (1 + np.log2(np.arange(1, 33)))).astype(np.int64)


@kernel
def sketch_documents(words: Words, text_starts: Array, table: WeightTable, damps: bool, top: int, out: Array) -> None:
    """A row of `out` for each two texts, a title and a body. `top`, if not 0, keeps only the heaviest words."""
    for row in range(len(out)):
        hashes, weights = _weigh(words, words.starts[2 * row], words.starts[2 * row + 2], table, damps)
        if 0 < top < len(hashes):
            _keep_heaviest(hashes, weights, top)
        if not len(hashes):  # Only marks or stop words: such texts must not all share one fingerprint.
            hashes, weights = np.empty(1, np.uint64), np.ones(1, np.int64)
            hashes[0] = hash_visible(words.characters[text_starts[2 * row] : text_starts[2 * row + 2]])
        for word in range(out.shape[1]):
            out[row, word] = vote(hashes, weights)
            for at in range(len(hashes)):
                hashes[at] = mix(hashes[at] + GOLDEN)


@kernel
def vote(hashes: Array, weights: Array) -> Any:
    """A bit is 1 where the weights of the hashes that have it outweigh the rest."""
    total = weights.sum()
    sketch = u64(0)
    for bit in range(64):
        ayes = 0
        for at in range(len(hashes)):
            ayes += weights[at] if hashes[at] & (u64(1) << u64(bit)) else 0
        sketch |= u64(2 * ayes > total) << u64(bit)
    return sketch


@kernel
def table_keys(sketches: Array, masks: Array, keys: Array) -> None:
    for row in range(len(sketches)):
        for table in range(len(masks)):
            key = mix(table + 1)
            for word in range(sketches.shape[1]):
                key = mix(absorb(key, sketches[row, word] & masks[table, word]))
            keys[row, table] = key | u64(1)


@helper
def _weigh(words: Words, first: int, end: int, table: WeightTable, damps: bool) -> tuple[Array, Array]:
    """The hash and weight of each distinct word that has any weight."""
    seen = np.zeros(table_size(end - first), np.uint64)
    entry_at = np.empty(len(seen), np.int64)
    hashes, weights, counts = np.empty(end - first, np.uint64), np.empty(end - first, np.int64), np.zeros_like(entry_at)
    count = 0
    for span in range(first, end):
        start, stop = words.spans[span, 0], words.spans[span, 1]
        word = hash_span(words.characters, start, stop)
        place = place_of(seen, word)
        if seen[place]:
            counts[place] += 1
            continue
        seen[place], entry_at[count] = word, place
        hashes[count], weights[count] = word, weight_of(table, word, words.characters, start, stop)
        count += weights[count] > 0
    if damps:
        for at in range(count):
            weights[at] *= _DAMPED[min(counts[entry_at[at]], len(_DAMPED) - 1)]
    return hashes[:count], weights[:count]


@helper
def _keep_heaviest(hashes: Array, weights: Array, top: int) -> None:
    """Zeroes the other weights. Ties go by hash, so that the order of the words does not matter."""
    ranks = np.empty(len(hashes), np.int64)
    for at in range(len(hashes)):
        ranks[at] = weights[at] << 32 | np.int64(hashes[at] >> u64(32))
    low, high = 0, 1 << 62
    while low < high:  # Bisects for the lowest rank that is kept.
        middle = low + (high - low + 1) // 2
        kept = 0
        for rank in ranks:
            kept += int(rank >= middle)
        low, high = (middle, high) if kept >= top else (low, middle - 1)
    for at in range(len(hashes)):
        weights[at] *= ranks[at] >= low
