"""What `exact` and `url` share: a document is one hash, which is both its sketch and its only key."""

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.methods.base import Judgements, Method, Pairs
from streamdedup.methods.reasons import reason


class SingleHash(Method):
    """Two documents are copies if their hashes are equal. `same` and `other` name the two reasons."""

    same: str
    other: str
    plan = SearchPlan(1, np.zeros(1, np.int64), max_cost=0, sure_cost=0, shortlist=1, bucket_size=64)

    def judge(self, pairs: Pairs) -> Judgements:
        """Similarity and score are both 1 or 0. The index finds only equal hashes, but `compare` brings any pair."""
        is_same = pairs.later.sketches[:, 0] == pairs.earlier.sketches[:, 0]
        scores = is_same.astype(np.float64)
        return Judgements(np.where(is_same, COPY, DIFFERENT), scores, scores, is_same)

    def reasons(self, findings: Array) -> list[str]:
        same, different = reason(self.same), reason(self.other)
        return [same if is_same else different for is_same in findings.tolist()]
