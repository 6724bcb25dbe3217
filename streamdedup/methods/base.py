"""What every method provides."""

import functools
import hashlib
import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from streamdedup.kernels.fingerprints import NO_KEY, Fingerprints, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans, starts_of
from streamdedup.methods.hybrid.history import Feed
from streamdedup.methods.hybrid.teaching import Teaching
from streamdedup.model import Document

# Each kernel has to wait for the GIL when it returns, so slices are large. Their arrays take up to 40 times as much.
_SLICE_CHARACTERS = 1 << 19


class Side(NamedTuple):
    """The later or the earlier document of each of many pairs. `times` are in milliseconds, or NaN if unknown."""

    sketches: Array
    evidence: Spans
    times: Array

    def where(self, rows: Array) -> "Side":
        return Side(self.sketches[rows], self.evidence.where(rows), self.times[rows])


class Pairs(NamedTuple):
    """Pairs of documents to judge. `feed` has each later one's view of its feed, and `teaching` the corrections."""

    later: Side
    earlier: Side
    same_id: Array
    feed: Feed | None = None
    teaching: Teaching | None = None

    @classmethod
    def of(cls, prints: Fingerprints, documents: Sequence[Document]) -> "Pairs":
        """Pairs each document in an odd row with the one before it, as if they came from no feed."""
        times = np.array([document.time for document in documents], np.float64)
        both = Side(prints.sketches, prints.evidence.spans(), times)
        earlier = np.arange(0, len(documents), 2)
        same_id = np.array([documents[row].id == documents[row + 1].id for row in earlier.tolist()], np.bool_)
        return cls(both.where(earlier + 1), both.where(earlier), same_id)

    def where(self, rows: Array) -> "Pairs":
        feed = self.feed and Feed(self.feed.history, self.feed.views[rows])
        return Pairs(self.later.where(rows), self.earlier.where(rows), self.same_id[rows], feed, self.teaching)


class Judgements(NamedTuple):
    """For each pair: its relation, its similarity, its score, and a row of findings for `Method.reasons`.

    Both figures run from 0 to 1. Similarity is how much text is shared; the score is how likely the later is a copy.
    """

    relations: Array
    similarities: Array
    scores: Array
    findings: Array


class Filled(NamedTuple):
    """The `evidence` and the `observations` of some documents' `Fingerprints`."""

    evidence: Ragged
    observations: Ragged

    @classmethod
    def nothing(cls, count: int) -> "Filled":
        return cls(Ragged.empty(count), Ragged.empty(count))


class Method(ABC):
    """A way to fingerprint documents and to judge pairs of them. It holds no state, so any thread may call it.

    `identity` names every setting that stored fingerprints depend on. `clean`, which takes the ignored patterns out of
    a title and a body, is not among them: a new pattern needs no rebuild. `least_score` is what a copy is sure to
    score. If the evidence holds the text, two documents have one text if their bytes are equal from `text_at` on.
    """

    identity: dict[str, str]
    plan: SearchPlan
    clean: Callable[[list[str]], list[str]] | None = None
    least_score = 0.0
    text_at = 0

    def fingerprint(self, documents: Sequence[Document]) -> Fingerprints:
        """Returns a row for each document. It meets no document of another scope, nor one with another key.

        A message that stands in several rows in turn, one for each of its scopes, is signed once.
        """
        is_salted = any([document.scope or document.key for document in documents])  # noqa: C419 (A list is quicker.)
        is_first = [True, *(not _is_one_message(*pair) for pair in itertools.pairwise(documents))] if is_salted else []
        if all(is_first):
            prints = self._in_slices(documents)
        else:
            once, rows = self._in_slices(list(itertools.compress(documents, is_first))), np.cumsum(is_first) - 1
            filled = once.evidence.where(rows), once.observations.where(rows)
            prints = Fingerprints(once.sketches[rows], once.keys[rows], *filled)
        if is_salted:
            salts = np.array([scope_salt(each.scope) ^ _key_salt(each.key) for each in documents], np.uint64)
            np.bitwise_xor(prints.keys, salts[:, None], out=prints.keys, where=prints.keys != NO_KEY)
        return prints

    def _in_slices(self, documents: Sequence[Document]) -> Fingerprints:
        sketches = np.empty((len(documents), self.plan.sketch_words), np.uint64)
        keys = np.empty((len(documents), len(self.plan.key_rewards)), np.uint64)
        texts = self._texts(documents)
        filled = [
            self._fill(documents[start:end], texts[2 * start : 2 * end], sketches[start:end], keys[start:end])
            for start, end in slices_of(starts_of(texts)[2::2])
        ]
        columns = zip(*filled or [Filled.nothing(0)], strict=True)
        return Fingerprints(sketches, keys, *map(Ragged.joined, columns))

    def _texts(self, documents: Sequence[Document]) -> list[str]:
        """Returns the title and the body that `_fill` gets of each document."""
        if self.clean:
            return [text for document in documents for text in self.clean([document.title, document.text])]
        return [text for document in documents for text in (document.title, document.text)]

    @abstractmethod
    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        """Writes a row of `sketches` and `keys` for each title and body in `texts`. The keys of a row must differ."""

    @abstractmethod
    def judge(self, pairs: Pairs) -> Judgements:
        """Judges each pair on its own, so that the result does not depend on how pairs are batched."""

    @abstractmethod
    def reasons(self, findings: Array) -> list[str]:
        """Returns why each pair was judged as it was, from the catalogue in reasons.py."""

    def warm_up_judge(self) -> None:
        """Compiles or loads the kernels that `judge` needs, so that the first pair need not wait for them."""
        documents = [Document(str(day), f"Ferry times change on day {day} of the month") for day in (1, 2)]
        self.judge(Pairs.of(self.fingerprint(documents), documents))

    def traits(self, findings: Array) -> Array:
        """Returns each pair's `Trait` flags."""
        return np.zeros(len(findings), np.uint8)

    def changes(self, findings: Array) -> list[dict[str, list[str]] | None]:
        """Returns the passages that each later document added and removed, or None if the texts are not stored."""
        return [None] * len(findings)

    def details(self, findings: Array) -> dict[str, str]:
        """Returns one pair's evidence in full, as labels and values."""
        return {}

    def text_of(self, evidence: bytes) -> tuple[str, str] | None:
        """Returns the title and the text in a document's evidence, or None if it holds none."""
        return None

    def text_hashes(self, prints: Fingerprints) -> Array:
        """Returns a hash of each document's exact text, by which the index remembers it if it is withheld; or 0.

        Only a method that can judge one pair of texts in two ways needs this, and then `Trait.SAME_TEXT` too.
        """
        return np.zeros(len(prints), np.uint64)


def slices_of(running_sizes: Array) -> list[tuple[int, int]]:
    """Returns the start and end of each slice of rows that kernels take at once, given their running total size."""
    count = len(running_sizes)
    if not count:
        return []
    is_one = running_sizes[-1] < _SLICE_CHARACTERS
    cuts = [] if is_one else (np.flatnonzero(np.diff(running_sizes // _SLICE_CHARACTERS)) + 1).tolist()
    return list(itertools.pairwise([0, *cuts, count]))


def _is_one_message(first: Document, second: Document) -> bool:
    return first.scope != second.scope and second == replace(first, scope=second.scope)


def _key_salt(key: str) -> int:
    return scope_salt(f"\0{key}") if key else 0


@functools.lru_cache(maxsize=1 << 14)
def scope_salt(scope: str) -> int:
    """Returns what is mixed into the keys of a scope's documents."""
    digest = hashlib.blake2b(scope.encode("utf-8", "surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) if scope else 0
