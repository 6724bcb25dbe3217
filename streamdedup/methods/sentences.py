"""`sentences`: a message is a duplicate when most of its n longest sentences are those of an earlier one."""

import numpy as np

from streamdedup.arrays.fingerprints import NO_KEY, SearchPlan
from streamdedup.arrays.kernels import Array
from streamdedup.arrays.ragged import Ragged
from streamdedup.formats import FORMAT
from streamdedup.methods.base import COPY, Judgements, Method, Pairs
from streamdedup.methods.settings import MatchSettings
from streamdedup.text.characters import fold_all
from streamdedup.text.sentences import hash_longest_sentences

# A shared sentence outranks any distance between sketches, which here only tell whether all are shared.
_REWARD = 65


class Sentences(Method):
    def __init__(self, settings: MatchSettings) -> None:
        self.identity = {"format": FORMAT, "method": "sentences", "sentences": str(settings.sentences)}
        rewards = np.full(settings.sentences, _REWARD, np.int64)
        self.plan = SearchPlan(1, rewards, max_cost=0, sure_cost=-int(rewards.sum()), shortlist=2, bucket_size=32)

    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> Ragged:
        hash_longest_sentences(*fold_all(texts), keys)
        sketches[:, 0] = np.bitwise_xor.reduce(keys, axis=1)
        return Ragged.of_table(keys.astype("<u8"))

    def judge(self, pairs: Pairs) -> Judgements:
        places = np.arange(8 * len(self.plan.key_rewards))
        new, old = (
            values[starts[:, None] + places].view("<u8") for _, (values, starts, _) in (pairs.later, pairs.earlier)
        )
        present = new != NO_KEY
        shared = ((new[:, :, None] == old[:, None, :]).any(axis=2) & present).sum(axis=1)
        total = present.sum(axis=1)
        return Judgements((2 * shared > total) * COPY, shared / total, shared / total, np.column_stack([shared, total]))

    def reasons(self, findings: Array) -> list[str]:
        return [f"{shared} of its {total} longest sentences came before" for shared, total in findings.tolist()]
