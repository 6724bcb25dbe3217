"""What a method hands to the index: a batch's fingerprints, and the plan for searching with them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged, rows_as_bytes
from streamdedup.errors import CorruptStateError

NO_KEY = np.uint64(0)
_SHAPE = struct.Struct("<HH")


@dataclass(frozen=True, slots=True)
class Fingerprints:
    """One row a document.

    `sketches` holds its 64-bit words, most significant first; near documents have near sketches. `keys` holds the
    index keys under which it is filed and looked up, padded with `NO_KEY`. `evidence` is whatever else the method
    needs to judge a pair.
    """

    sketches: Array
    keys: Array
    evidence: Ragged

    def __len__(self) -> int:
        return len(self.keys)

    def in_hex(self) -> list[str]:
        return self.sketches.astype(">u8").tobytes().hex(" ", 8 * self.sketches.shape[1]).split()

    def split(self) -> list[bytes]:
        """Each document's fingerprint as bytes, for `join` to put together again in any grouping."""
        shape = _SHAPE.pack(self.sketches.shape[1], self.keys.shape[1])
        words = rows_as_bytes(np.hstack([self.sketches, self.keys]).astype("<u8"))
        return [shape + fixed + evidence for fixed, evidence in zip(words, self.evidence.to_bytes(), strict=True)]

    @classmethod
    def join(cls, parts: Sequence[bytes]) -> "Fingerprints":
        try:
            width, key_count = _SHAPE.unpack_from(parts[0]) if parts else (1, 1)
            end = _SHAPE.size + 8 * (width + key_count)
            fixed = b"".join([part[_SHAPE.size : end] for part in parts])
            words = np.frombuffer(fixed, "<u8").reshape(len(parts), width + key_count)
        except (struct.error, ValueError):
            raise CorruptStateError("a stored fingerprint is cut short") from None
        return cls(words[:, :width].copy(), words[:, width:].copy(), Ragged.of_bytes([part[end:] for part in parts]))


class SearchPlan(NamedTuple):
    """How candidates are ranked before any record is fetched.

    A candidate's cost is the Hamming distance of the sketches, less the `key_rewards` of the keys shared, unless
    their buckets are full. The `shortlist` cheapest up to `max_cost` are judged. One at `sure_cost` or less is expected
    to be the original, which only saves work. A key keeps its `bucket_size` newest postings.
    """

    sketch_words: int
    key_rewards: Array
    max_cost: int
    sure_cost: int
    shortlist: int
    bucket_size: int
