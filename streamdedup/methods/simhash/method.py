"""`simhash`: weighted words vote on a 64 or 128-bit fingerprint, and texts within a Hamming distance are duplicates."""

import functools
from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Filled, Judgements, Method, Pairs
from streamdedup.methods.reasons import reason
from streamdedup.methods.settings import MatchSettings
from streamdedup.methods.simhash.layouts import choose_layout
from streamdedup.methods.simhash.voting import sketch_documents, table_keys
from streamdedup.model import Document
from streamdedup.text.characters import fold_all
from streamdedup.text.segmenters import build_segmenter
from streamdedup.text.weights import load_weights
from streamdedup.text.word_lists import digest
from streamdedup.text.words import cut_words

# Far above what a layout puts in a bucket at its expected size: the search stays exact until a flood crowds one.
_BUCKET_SIZE = 8192


class SimHash(Method):
    def __init__(self, settings: MatchSettings) -> None:
        self._settings = settings
        self.layout = choose_layout(settings.bits, settings.distance, settings.expected_documents, settings.blocks)
        self._masks = self.layout.masks()
        self._segmenter = build_segmenter(settings.segmenter, settings.user_dictionary)
        self._weights = load_weights(settings.weights == "tfidf", settings.idf_table, settings.stop_words)
        self.identity = {
            "method": "simhash",
            "bits": str(settings.bits),
            "distance": str(settings.distance),
            "blocks": str(self.layout.blocks),
            "segmenter": settings.segmenter,
            "weights": settings.weights,
            "top-words": str(settings.top_words or "all"),
            "user-dictionary": digest(settings.user_dictionary),
            "stop-words": digest(settings.stop_words),
            "idf-table": digest(settings.idf_table),
        }
        no_rewards = np.zeros(self.layout.tables, np.int64)
        self.plan = SearchPlan(
            settings.bits // 64,
            no_rewards,
            max_cost=settings.distance,
            sure_cost=settings.distance,
            shortlist=1,
            bucket_size=_BUCKET_SIZE,
        )

    def keys_of(self, sketches: Array) -> Array:
        """Returns the index keys of fingerprints that were made elsewhere."""
        keys = np.empty((len(sketches), len(self._masks)), np.uint64)
        table_keys(sketches, self._masks, keys)
        return keys

    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        folded, settings = fold_all(texts), self._settings
        words = cut_words(folded, self._segmenter)
        damps_repeats = settings.weights == "tfidf"
        sketch_documents(words, folded.starts, self._weights, damps_repeats, settings.top_words or 0, sketches)
        table_keys(sketches, self._masks, keys)
        return Filled.nothing(len(documents))

    def judge(self, pairs: Pairs) -> Judgements:
        """The score falls evenly with the distance, and passes 0.5 where duplicates end."""
        limit = self._settings.distance
        distances = np.bitwise_count(pairs.later.sketches ^ pairs.earlier.sketches).sum(axis=1, dtype=np.int64)
        relations = np.where(distances <= limit, COPY, DIFFERENT)
        similarities = 1 - distances / self._settings.bits
        scores = np.maximum(1 - distances / (2 * limit + 1), 0)
        return Judgements(relations, similarities, scores, distances)

    def reasons(self, findings: Array) -> list[str]:
        bits, limit = self._settings.bits, self._settings.distance
        return [reason("bits", distance=distance, bits=bits, limit=limit) for distance in findings.tolist()]


def simhash(text: str, settings: MatchSettings | None = None) -> int:
    """Returns the fingerprint of `text`, as `--method simhash` makes it."""
    method = _method_for(settings or MatchSettings())
    [fingerprint] = method.fingerprint([Document("", text)]).in_hex()
    return int(fingerprint, 16)


def hamming_distance(first: int, second: int) -> int:
    """Counts the bits in which two fingerprints differ: `hamming_distance(0b100111, 0b101010) == 3`."""
    return (first ^ second).bit_count()


def similarity(first: int, second: int, bits: int = 64) -> float:
    """Returns the share of bits in which two fingerprints agree."""
    return 1 - hamming_distance(first, second) / bits


_method_for = functools.lru_cache(maxsize=4)(SimHash)
