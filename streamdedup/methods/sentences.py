"""`sentences`: a message is a duplicate when most of its n longest sentences are those of an earlier one."""

from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, NO_KEY, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.base import Filled, Judgements, Method, Pairs, Side
from streamdedup.methods.reasons import reason
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.text.characters import fold_all
from streamdedup.text.sentences import hash_longest_sentences

# The search ranks candidates by the bits in which their sketches differ, less a reward for each shared key. A reward
# above 64 makes it rank them by shared sentences.
_REWARD = 65


class Sentences(Method):
    def __init__(self, settings: MatchSettings) -> None:
        self.identity = {"method": "sentences", "sentences": str(settings.sentences)}
        rewards = np.full(settings.sentences, _REWARD, np.int64)
        self.plan = SearchPlan(1, rewards, max_cost=0, sure_cost=-int(rewards.sum()), shortlist=2, bucket_size=32)

    def _fill(self, documents: Sequence[Document], texts: list[str], sketches: Array, keys: Array) -> Filled:
        hash_longest_sentences(*fold_all(texts), keys)
        sketches[:, 0] = np.bitwise_xor.reduce(keys, axis=1)
        return Filled(Ragged.of_table(keys.astype("<u8")), Ragged.empty(len(documents)))

    def judge(self, pairs: Pairs) -> Judgements:
        """Similarity and score are both the share of the later message's sentences that came before."""
        later, earlier = self._sentence_hashes(pairs.later), self._sentence_hashes(pairs.earlier)
        is_sentence = later != NO_KEY  # A short message has fewer sentences than columns.
        came_before = (later[:, :, None] == earlier[:, None, :]).any(axis=2)
        shared = (came_before & is_sentence).sum(axis=1)
        total = is_sentence.sum(axis=1)
        share = shared / total
        return Judgements(np.where(share > 0.5, COPY, DIFFERENT), share, share, np.column_stack([shared, total]))

    def _sentence_hashes(self, side: Side) -> Array:
        """Returns a row of hashes for each document, read from its evidence."""
        evidence, starts, _ = side.evidence
        byte_offsets = np.arange(8 * len(self.plan.key_rewards))
        hashes: Array = evidence[starts[:, None] + byte_offsets].view("<u8")
        return hashes

    def reasons(self, findings: Array) -> list[str]:
        return [reason("sentences", shared=shared, total=total) for shared, total in findings.tolist()]
