"""`exact`: the same title and text, once folded and white space aside."""

import numpy as np

from streamdedup.arrays.fingerprints import SearchPlan
from streamdedup.arrays.kernels import Array, absorb, kernel, mix, u64
from streamdedup.arrays.ragged import Ragged
from streamdedup.methods.base import COPY, DIFFERENT, Judgements, Method, Pairs
from streamdedup.methods.settings import MatchSettings
from streamdedup.text.characters import fold_all, hash_visible


class Exact(Method):
    def __init__(self, settings: MatchSettings) -> None:
        self.identity = {"method": "exact"}
        self.plan = SearchPlan(1, np.zeros(1, np.int64), max_cost=0, sure_cost=0, shortlist=1, bucket_size=64)

    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> Ragged:
        _hash_documents(*fold_all(texts), sketches, keys)
        return Ragged.empty(len(sketches))

    def judge(self, pairs: Pairs) -> Judgements:
        """Similarity and score are both 1 or 0. The index finds only equal hashes, but `compare` brings any pair."""
        is_same = pairs.later.sketches[:, 0] == pairs.earlier.sketches[:, 0]
        scores = is_same.astype(np.float64)
        return Judgements(np.where(is_same, COPY, DIFFERENT), scores, scores, is_same)

    def reasons(self, findings: Array) -> list[str]:
        return ["the same text" if same else "not the same text" for same in findings.tolist()]


@kernel
def _hash_documents(characters: Array, starts: Array, sketches: Array, keys: Array) -> None:
    """Hashes each title and body. A key's low bit is set, because 0 stands for no key."""
    for row in range(len(sketches)):
        title, body, end = starts[2 * row : 2 * row + 3]
        title_hash, body_hash = hash_visible(characters[title:body]), hash_visible(characters[body:end])
        sketches[row, 0] = mix(absorb(title_hash, mix(body_hash)))
        keys[row, 0] = sketches[row, 0] | u64(1)
