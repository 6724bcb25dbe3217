"""What every method provides."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdedup.compiled import Array
from streamdedup.fingerprints import NO_KEY, Fingerprints, SearchPlan
from streamdedup.model import Document
from streamdedup.ragged import Ragged, Spans, starts_of

# How a later document stands to an earlier one.
DIFFERENT, UPDATE, COPY = range(3)

# Small enough that a slice's arrays stay in the processor's cache from one kernel to the next.
_SLICE_CHARACTERS = 1 << 19


class Side(NamedTuple):
    """The later or the earlier document of each of many pairs."""

    sketches: Array
    evidence: Spans


class Judgements(NamedTuple):
    """For each pair: its relation, its similarity from 0 to 1, and a row of findings for `Method.reasons`."""

    relations: Array
    similarities: Array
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
    def judge(self, later: Side, earlier: Side, same_id: Array) -> Judgements: ...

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
