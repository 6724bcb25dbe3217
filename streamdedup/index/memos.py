"""Memos: which original each withheld text got, so that an identical repeat gets the same one.

An edited copy is not indexed. Judged afresh, its repeat could fare otherwise: more time has passed since the original,
and other candidates have come. So the copy leaves a posting under a key of its exact text, with its own number and, in
place of a sketch, a memo. Only a key's newest memo counts. It has no record, and is stored and expires as postings do.
"""

import numpy as np

from streamdedup.index.buckets import Buckets
from streamdedup.kernels.jit import Array, tight, u64

# A memo is the original's number, which never has the top bit. That bit says that the two came under one id.
UNDER_ONE_ID = u64(1 << 63)
NO_MEMO = u64(0)  # As a posting, it cancels the memos before it.
UNCHANGED = ~u64(0)  # Marks a row that leaves no memo, or a bucket to which the batch has added none.

MEMO_WORDS = 3  # A memo's row in `Changes`: the number of the message that left it, the memo, and the text's key.


def memo_rows(numbers: Array, memos: Array, text_keys: Array) -> Array:
    """Returns a row for each document that leaves a memo."""
    rows = ((memos != UNCHANGED) & (text_keys != 0)).nonzero()[0]
    table = np.empty((len(rows), MEMO_WORDS), "<u8")
    if len(rows):
        table[:, 0], table[:, 1], table[:, 2] = numbers[rows], memos[rows], text_keys[rows]
    return table


@tight
def read_memo(slot: int, first_live: np.uint64, indexed: Buckets, batch_memos: Array) -> np.uint64:
    """Returns a bucket's newest memo, or `NO_MEMO` if it has none or its original has expired."""
    memo: np.uint64 = batch_memos[slot]
    if memo == UNCHANGED:
        newest = indexed.starts[slot + 1] - 1
        if newest < indexed.starts[slot]:
            return NO_MEMO
        memo = indexed.postings[newest, 1]
        if original_of(memo) >= indexed.postings[newest, 0]:  # A sketch, under another key with the same hash.
            return NO_MEMO
    return memo if original_of(memo) >= first_live else NO_MEMO


@tight
def original_of(memo: np.uint64) -> np.uint64:
    return memo & ~UNDER_ONE_ID
