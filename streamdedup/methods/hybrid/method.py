"""The hybrid method, put together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdedup.compiled import Array, kernel
from streamdedup.fingerprints import SearchPlan
from streamdedup.identity import FORMAT
from streamdedup.methods.base import COPY, Judgements, Method, Side
from streamdedup.methods.hybrid import evidence, signature
from streamdedup.methods.hybrid.article_rules import NO_SIGNALS, judge_articles
from streamdedup.methods.hybrid.brief_rules import judge_briefs
from streamdedup.methods.hybrid.findings import Cause, Findings, Signals, details_of, reason_for
from streamdedup.methods.hybrid.levels import LEVELS
from streamdedup.methods.settings import MatchSettings
from streamdedup.ragged import Ragged
from streamdedup.text.characters import fold_all
from streamdedup.text.units import cut_units

_SIGNALS_AT = len(Findings._fields) - 1
_COLUMNS = _SIGNALS_AT + len(Signals._fields)


class Hybrid(Method):
    def __init__(self, settings: MatchSettings) -> None:
        self._level = LEVELS[settings.strictness]
        self.identity = {"format": FORMAT, "method": "hybrid"}
        # Unrelated sketches are 32 ± 4 bits apart, so a key shared by chance seldom earns a judgement.
        rewards = np.full(signature.KEY_COUNT, 5, np.int64)
        rewards[[signature.TITLE_KEY, signature.LEAD_KEY, signature.FIGURES_KEY]] = 8
        rewards[signature.WHOLE_KEY] = 1000
        self.plan = SearchPlan(1, rewards, max_cost=24, sure_cost=-500, shortlist=3, bucket_size=16)

    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> list[bytes]:
        return Ragged(*signature.sign_documents(*cut_units(fold_all(texts)), sketches, keys)).to_bytes()

    def judge(self, later: Side, earlier: Side, same_id: Array) -> Judgements:
        sides = *Ragged.of_bytes(later.evidence), *Ragged.of_bytes(earlier.evidence)
        relations, findings = _judge_pairs(*sides, same_id, self._level)
        return Judgements(relations, findings[:, Findings._fields.index("known")], findings)

    def reason(self, findings: Sequence[Any]) -> str:
        return reason_for(as_findings(findings))

    def details(self, findings: Sequence[Any]) -> dict[str, str]:
        return details_of(as_findings(findings))


def as_findings(row: Sequence[Any]) -> Findings:
    return Findings._make([*row[:_SIGNALS_AT], Signals._make(row[_SIGNALS_AT:])])


@kernel
def _judge_pairs(
    later: Array, later_starts: Array, earlier: Array, earlier_starts: Array, same_id: Array, level: int
) -> tuple[Array, Array]:
    relations, rows = np.empty(len(same_id), np.int64), np.empty((len(same_id), _COLUMNS))
    for pair in range(len(same_id)):
        stored = later[later_starts[pair] : later_starts[pair + 1]]
        old_stored = earlier[earlier_starts[pair] : earlier_starts[pair + 1]]
        if evidence.whole_hash(stored) == evidence.whole_hash(old_stored):
            relations[pair], found = COPY, Findings(float(Cause.SAME.value), 1.0, 1.0, 0.0, 0.0, 0.0, NO_SIGNALS)
        else:
            new, old = evidence.read(stored), evidence.read(old_stored)
            if new.form == old.form == evidence.BRIEF and not (len(new.title) and len(old.title)):
                relations[pair], found = judge_briefs(new.brief, old.brief, same_id[pair], level)
            else:
                relations[pair], found = judge_articles(new, old, same_id[pair], level)
        for column, value in enumerate(found[:_SIGNALS_AT]):
            rows[pair, column] = value
        for column, value in enumerate(found.signals):
            rows[pair, _SIGNALS_AT + column] = value
    return relations, rows
