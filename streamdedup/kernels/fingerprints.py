"""What a method hands to the index: a batch's fingerprints, and the plan for searching with them."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntFlag
from typing import NamedTuple

import numpy as np

from streamdedup.errors import CorruptStateError
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, rows_as_bytes

# How a later document stands to an earlier one, from the worst match to the best.
DIFFERENT, UPDATE, COPY = range(3)

NO_KEY = np.uint64(0)
_SHAPE = struct.Struct("<HH")


class Trait(IntFlag):
    """What a method can say of a pair, beside its relation."""

    SAME_TEXT = 1
    VERSION = 2  # The two are versions of one thing.
    UNCHANGED = 4  # The later is a whole copy of that version, and not just a teaser of it.
    MAY_RETURN = 8  # The later is a copy, but is news if a message between the two gave another state.
    OTHER_STATE = 16  # The two give different states of one thing.
    TAUGHT = 32  # Corrections decided it.


@dataclass(frozen=True, slots=True)
class Fingerprints:
    """One row a document.

    `sketches` holds its 64-bit words, most significant first; near documents have near sketches. `keys` holds the
    index keys under which it is filed and looked up, padded with `NO_KEY`. `evidence` is whatever else the method
    needs to judge a pair, and is stored. `observations` is what the message tells about its feed.
    """

    sketches: Array
    keys: Array
    evidence: Ragged
    observations: Ragged

    @classmethod
    def of(cls, sketches: Array, keys: Array) -> "Fingerprints":
        """Makes fingerprints that are only sketches and keys."""
        return cls(sketches, keys, Ragged.empty(len(keys)), Ragged.empty(len(keys)))

    def __len__(self) -> int:
        return len(self.keys)

    def in_hex(self) -> list[str]:
        """Returns each sketch as hexadecimal digits."""
        return self.sketches.astype(">u8").tobytes().hex(" ", 8 * self.sketches.shape[1]).split()

    def split(self) -> list[bytes]:
        """Returns each document's sketch, keys and evidence as bytes, for `join` to put together in any grouping."""
        shape = _SHAPE.pack(self.sketches.shape[1], self.keys.shape[1])
        words = rows_as_bytes(np.hstack([self.sketches, self.keys]).astype("<u8"))
        return [shape + fixed + evidence for fixed, evidence in zip(words, self.evidence.to_bytes(), strict=True)]

    @classmethod
    def join(cls, parts: Sequence[bytes], observations: Ragged, sketch_words: int, key_count: int) -> "Fingerprints":
        """The reverse of `split`. A part from an older format, which has fewer keys, is padded with `NO_KEY`."""
        try:
            ends = [_SHAPE.size + 8 * sum(_SHAPE.unpack_from(part)) for part in parts]
            row_bytes = 8 * (sketch_words + key_count)
            rows = [part[_SHAPE.size : end].ljust(row_bytes, b"\0") for part, end in zip(parts, ends, strict=True)]
            words = np.frombuffer(b"".join(rows), "<u8").reshape(len(parts), sketch_words + key_count)
        except (struct.error, ValueError):
            raise CorruptStateError("a stored fingerprint is damaged, or was made with other settings") from None
        evidence = Ragged.of_bytes([part[end:] for part, end in zip(parts, ends, strict=True)])
        return cls(words[:, :sketch_words].copy(), words[:, sketch_words:].copy(), evidence, observations)


class SearchPlan(NamedTuple):
    """How candidates are ranked before any record is fetched.

    A candidate's cost is the Hamming distance of the sketches, less the `key_rewards` of the keys shared, unless
    their buckets are full. The `shortlist` cheapest up to `max_cost` are judged. One at `sure_cost` or less is expected
    to be the original, which only saves work. A key keeps its `bucket_size` newest postings.

    With `follows_ids`, a message is first judged against the latest delivered version of its key, id or address, and
    a document that a later one has superseded cannot withhold it.
    """

    sketch_words: int
    key_rewards: Array
    max_cost: int
    sure_cost: int
    shortlist: int
    bucket_size: int
    follows_ids: bool = False
