"""Finds the longest sentences of folded text."""

from typing import Any

import numpy as np

from streamdedup.kernels.jit import Array, absorb, allocating_kernel, mix, tight, u64
from streamdedup.text.characters import SPACE, STOP, SYMBOL, code_at, hash_visible, kind_at

_LAST_ALPHABETIC = 0x2000  # Chinese, Japanese, Korean and their marks lie above this code point.


@allocating_kernel
def hash_longest_sentences(characters: Array, starts: Array, out: Array) -> None:
    """Fills a row of `out` for each two texts, a title and a body: distinct hashes, longest first, padded with 0.

    Only letters, digits and symbols count, so that marks and spacing do not matter.
    """
    lengths = np.empty(out.shape[1], np.int64)
    for row in range(len(out)):
        out[row], lengths[:] = 0, 0
        for part in range(2 * row, 2 * row + 2):
            text = characters[starts[part] : starts[part + 1]]
            state, length = u64(1), 0
            for at in range(len(text) + 1):
                if kind_at(text, at) >= SYMBOL:
                    state, length = absorb(state, code_at(text, at)), length + 1
                elif length and _ends_sentence(text, at):
                    _keep_if_longer(out[row], lengths, mix(state) | u64(1), length)
                    state, length = u64(1), 0
        if not lengths[0]:  # Nothing but marks: the whole text stands for a sentence.
            out[row, 0] = hash_visible(characters[starts[2 * row] : starts[2 * row + 2]]) | u64(1)


@tight
def _ends_sentence(text: Array, at: int) -> bool:
    """A single line break ends a sentence only in East Asian scripts, since wire copy is wrapped mid-sentence."""
    if code_at(text, at) == ord("\n"):
        return bool(code_at(text, at - 1) > _LAST_ALPHABETIC or code_at(text, at + 1) == ord("\n"))
    is_full_stop = code_at(text, at) == ord(".") and kind_at(text, at + 1) in (SPACE, STOP)
    return bool(at == len(text) or is_full_stop or kind_at(text, at) == STOP)


@tight
def _keep_if_longer(hashes: Array, lengths: Array, sentence: Any, length: int) -> None:
    """Inserts a new sentence into a list sorted by length. Ties go by hash, so that their order does not matter."""
    for held in hashes:
        if held == sentence:
            return
    for place in range(len(hashes)):
        if length > lengths[place] or (length == lengths[place] and sentence > hashes[place]):
            hashes[place], sentence = sentence, hashes[place]
            lengths[place], length = length, lengths[place]
