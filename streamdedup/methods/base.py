"""What every method provides."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY, Fingerprints, SearchPlan
from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged, Spans, starts_of
from streamdedup.model import Document

# How a later document stands to an earlier one.
DIFFERENT, UPDATE, COPY = range(3)

# Small enough that a slice's arrays stay in the processor's cache from one kernel to the next.
_SLICE_CHARACTERS = 1 << 19


class Side(NamedTuple):
    """The later or the earlier document of each of many pairs."""

    sketches: Array
    evidence: Spans


class Pairs(NamedTuple):
    """Pairs of documents to judge. `seconds_apart` is never negative, and is NaN where either time is unknown."""

    later: Side
    earlier: Side
    same_id: Array
    seconds_apart: Array


class Judgements(NamedTuple):
    """For each pair: its relation, its similarity, its score, and a row of findings for `Method.reasons`.

    Both figures run from 0 to 1. Similarity is how much text is shared; the score is how likely the later is a copy.
    """

    relations: Array
    similarities: Array
    scores: Array
    findings: Array


class Method(ABC):
    """Holds no state, so any thread may call it.

    `identity` names the stored format and every setting that shapes fingerprints.
    """

    identity: dict[str, str]
    plan: SearchPlan

    def fingerprint(self, documents: Sequence[Document]) -> Fingerprints:
        """A document's keys include its scope, so it meets no document of another."""
        sketches = np.empty((len(documents), self.plan.sketch_words), np.uint64)
        keys = np.empty((len(documents), len(self.plan.key_rewards)), np.uint64)
        evidence = [Ragged.empty(0)]
        texts = [text for document in documents for text in (document.title, document.text)]
        ends = starts_of(texts)[2::2]
        cuts = (np.flatnonzero(np.diff(ends // _SLICE_CHARACTERS)) + 1).tolist()
        for start, end in zip([0, *cuts], [*cuts, len(documents)], strict=True) if documents else ():
            evidence.append(self._fill(texts[2 * start : 2 * end], sketches[start:end], keys[start:end]))
        scopes = [document.scope for document in documents]
        if any(scopes):
            salts = np.fromiter(map(_salt, scopes), np.uint64, len(scopes))
            np.bitwise_xor(keys, salts[:, None], out=keys, where=keys != NO_KEY)
        return Fingerprints(sketches, keys, Ragged.joined(evidence))

    @abstractmethod
    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> Ragged:
        """Writes a row of `sketches` and `keys` for each title and body in `texts`, and returns their evidence.

        The keys of one row must differ.
        """

    @abstractmethod
    def judge(self, pairs: Pairs) -> Judgements: ...

    @abstractmethod
    def reasons(self, findings: Array) -> list[str]:
        """Why each pair was judged as it was, for an editor. It quotes no text."""

    def details(self, findings: Array) -> dict[str, str]:
        """One pair's evidence in full, as labels and values."""
        return {}


@functools.lru_cache(maxsize=1 << 14)
def _salt(scope: str) -> int:
    digest = hashlib.blake2b(scope.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) if scope else 0
