"""SimHash itself (Charikar, 2002): each word votes on every bit, with its weight, as its hash says."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import GOLDEN, Array, absorb, allocating_kernel, kernel, mix, table_size, u64
from streamdedup.text.characters import hash_span, hash_visible
from streamdedup.text.weights import ONE, WeightTable, place_of, weight_of
from streamdedup.text.words import Words

# 1 + log2(count), so that no repeated word decides alone. Further repeats add nothing.
_DAMPED = np.rint(ONE * (1 + np.log2(np.arange(1, 33)))).astype(np.int64)


@allocating_kernel
def sketch_documents(
    words: Words, text_starts: Array, table: WeightTable, damps_repeats: bool, top: int, out: Array
) -> None:
    """Writes a fingerprint to `out` for each two texts, a title and a body.

    If `top` is not 0, only that many of the heaviest words vote.
    """
    for row in range(len(out)):
        hashes, weights = _weigh(words, words.starts[2 * row], words.starts[2 * row + 2], table, damps_repeats)
        if 0 < top < len(hashes):
            _keep_heaviest(hashes, weights, top)
        if not len(hashes):  # Only marks or stop words: such texts must not all share one fingerprint.
            hashes, weights = np.empty(1, np.uint64), np.ones(1, np.int64)
            hashes[0] = hash_visible(words.characters[text_starts[2 * row] : text_starts[2 * row + 2]])
        for column in range(out.shape[1]):
            out[row, column] = vote(hashes, weights)
            for at in range(len(hashes)):  # Each further 64 bits need hashes of their own.
                hashes[at] = mix(hashes[at] + GOLDEN)


@kernel
def vote(hashes: Array, weights: Array) -> Any:
    """Returns 64 bits. Each is 1 where the hashes that have it outweigh the rest."""
    total = weights.sum()
    sketch = u64(0)
    for bit in range(64):
        weight_for = 0
        for at in range(len(hashes)):
            weight_for += weights[at] if hashes[at] & (u64(1) << u64(bit)) else 0
        if 2 * weight_for > total:
            sketch |= u64(1) << u64(bit)
    return sketch


@kernel
def table_keys(sketches: Array, masks: Array, keys: Array) -> None:
    """Writes each fingerprint's key in each table: a hash of the table's number and of the bits under its mask."""
    for row in range(len(sketches)):
        for table in range(len(masks)):
            key = mix(table + 1)
            for word in range(sketches.shape[1]):
                key = mix(absorb(key, sketches[row, word] & masks[table, word]))
            keys[row, table] = key | u64(1)


@allocating_kernel
def _weigh(words: Words, first: int, end: int, table: WeightTable, damps_repeats: bool) -> tuple[Array, Array]:
    """Returns the hash and weight of each distinct word from `first` up to `end` that has any weight."""
    seen = np.zeros(table_size(end - first), np.uint64)
    repeats = np.zeros(len(seen), np.int64)  # By a word's place in `seen`.
    places = np.empty(end - first, np.int64)
    hashes = np.empty(end - first, np.uint64)
    weights = np.empty(end - first, np.int64)
    count = 0
    for span in range(first, end):
        start, stop = words.spans[span, 0], words.spans[span, 1]
        word = hash_span(words.characters, start, stop)
        place = place_of(seen, word)
        if seen[place]:
            repeats[place] += 1
            continue
        seen[place] = word
        weight = weight_of(table, word, words.characters, start, stop)
        if weight > 0:
            places[count], hashes[count], weights[count] = place, word, weight
            count += 1
    if damps_repeats:
        for at in range(count):
            weights[at] *= _DAMPED[min(repeats[places[at]], len(_DAMPED) - 1)]
    return hashes[:count], weights[:count]


@allocating_kernel
def _keep_heaviest(hashes: Array, weights: Array, top: int) -> None:
    """Zeroes all but the `top` largest weights. Ties go by hash, so that the order of the words does not matter."""
    ranks = np.empty(len(hashes), np.int64)
    for at in range(len(hashes)):
        ranks[at] = weights[at] << 32 | np.int64(hashes[at] >> u64(32))
    low, high = 0, 1 << 62
    while low < high:  # Bisects for the lowest rank that is kept, which compiles far faster than a sort.
        middle = low + (high - low + 1) // 2
        kept = 0
        for rank in ranks:
            if rank >= middle:
                kept += 1
        if kept >= top:
            low = middle
        else:
            high = middle - 1
    for at in range(len(hashes)):
        if ranks[at] < low:
            weights[at] = 0
