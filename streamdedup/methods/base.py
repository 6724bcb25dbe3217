"""What every method provides."""

import functools
import hashlib
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdedup.kernels.fingerprints import NO_KEY, Fingerprints, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans, starts_of
from streamdedup.model import Document

# Each kernel has to wait for the GIL when it returns, so slices are large. Their arrays take up to 40 times as much.
_SLICE_CHARACTERS = 1 << 19

Fill = Callable[[list[str], Array, Array], Ragged]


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
    """A way to fingerprint documents and to judge pairs of them. It holds no state, so any thread may call it.

    `identity` names every setting that stored fingerprints depend on. `ignored` is not among them: a new pattern
    takes effect on the documents that follow, and needs no rebuild. `least_score` is what a copy is sure to score.
    """

    identity: dict[str, str]
    plan: SearchPlan
    ignored: Sequence[re.Pattern[str]] = ()
    least_score = 0.0

    def fingerprint(self, documents: Sequence[Document]) -> Fingerprints:
        """Returns a row for each document. Its keys include its scope, so it meets no document of another scope."""
        return self._in_slices([self._without_ignored(each) for each in documents] if self.ignored else documents)

    def fingerprint_as_format_1(self, documents: Sequence[Document]) -> Fingerprints:
        """Returns what the first release would, for shards that still run it."""
        return self._in_slices(documents)

    def _without_ignored(self, document: Document) -> Document:
        title, text = without_patterns([document.title, document.text], self.ignored)
        return replace(document, title=title, text=text)

    def _in_slices(self, documents: Sequence[Document], fill: Fill | None = None) -> Fingerprints:
        """Fingerprints the documents with `fill`, by default `_fill`, and salts their keys with their scopes."""
        fill = fill or self._fill
        sketches = np.empty((len(documents), self.plan.sketch_words), np.uint64)
        keys = np.empty((len(documents), len(self.plan.key_rewards)), np.uint64)
        texts = [text for document in documents for text in (document.title, document.text)]
        evidence = [Ragged.empty(0)]
        for start, end in _slices_of(starts_of(texts)[2::2], _SLICE_CHARACTERS):
            evidence.append(fill(texts[2 * start : 2 * end], sketches[start:end], keys[start:end]))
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
    def judge(self, pairs: Pairs) -> Judgements:
        """Judges each pair on its own, so that the result does not depend on how pairs are batched."""

    def text_of(self, evidence: bytes) -> tuple[str, str] | None:
        """Returns the title and the text in a document's evidence, or None if it holds none."""
        return None

    def text_hashes(self, prints: Fingerprints) -> Array:
        """Returns a hash of each document's exact text, by which the index remembers it if it is withheld; or 0.

        Only a method that can judge one pair of texts in two ways needs this, and then `are_identical` too.
        """
        return np.zeros(len(prints), np.uint64)

    def are_identical(self, findings: Array) -> Array:
        """Tells which of the judged pairs have the same text hash."""
        return np.zeros(len(findings), np.bool_)

    def warm_up_judge(self) -> None:
        """Compiles the kernels that `judge` needs, and none of those that `fingerprint` does."""
        no_side = Side(np.empty((0, 1), np.uint64), Ragged.empty(0).spans())
        self.judge(Pairs(no_side, no_side, np.empty(0, np.bool_), np.empty(0)))

    @abstractmethod
    def reasons(self, findings: Array) -> list[str]:
        """Returns why each pair was judged as it was, in an editor's words. It quotes no text."""

    def details(self, findings: Array) -> dict[str, str]:
        """Returns one pair's evidence in full, as labels and values."""
        return {}


def without_patterns(texts: list[str], patterns: Sequence[re.Pattern[str]]) -> list[str]:
    """Takes matches out of a title and a body. If nothing would be left they stay, or all such would be copies."""
    cleaned = texts
    for pattern in patterns:
        cleaned = [pattern.sub(" ", text) for text in cleaned]
    return cleaned if any(text.strip() for text in cleaned) else texts


def _slices_of(running_sizes: Array, size: int) -> list[tuple[int, int]]:
    """Returns the start and end of each slice of about `size`, given the running total of the rows' sizes."""
    count = len(running_sizes)
    if not count:
        return []
    cuts = (np.flatnonzero(np.diff(running_sizes // size)) + 1).tolist() if running_sizes[-1] >= size else []
    return list(itertools.pairwise([0, *cuts, count]))


@functools.lru_cache(maxsize=1 << 14)
def _salt(scope: str) -> int:
    digest = hashlib.blake2b(scope.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) if scope else 0
