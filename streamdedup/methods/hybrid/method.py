"""The hybrid method, put together."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamdedup.arrays.fingerprints import SearchPlan
from streamdedup.arrays.kernels import Array, helper, kernel
from streamdedup.arrays.ragged import Ragged, Spans
from streamdedup.formats import FORMAT
from streamdedup.methods.base import COPY, DIFFERENT, Judgements, Method, Pairs
from streamdedup.methods.hybrid import evidence, signature
from streamdedup.methods.hybrid.article_rules import judge_articles
from streamdedup.methods.hybrid.brief_rules import judge_briefs
from streamdedup.methods.hybrid.findings import Cause, Findings, Signals, at_a_glance, details_of, reasons_for
from streamdedup.methods.hybrid.levels import LEVELS
from streamdedup.methods.hybrid.probes import overlap_if_slight
from streamdedup.methods.settings import MatchSettings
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
        self.plan = SearchPlan(1, rewards, max_cost=22, sure_cost=-500, shortlist=3, bucket_size=16)

    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> Ragged:
        return Ragged(*signature.sign_documents(*cut_units(fold_all(texts)), sketches, keys))

    def judge(self, pairs: Pairs) -> Judgements:
        relations, findings = _judge_pairs(pairs.later.evidence, pairs.earlier.evidence, pairs.same_id, self._level)
        return Judgements(relations, findings[:, Findings._fields.index("known")], relations / COPY, findings)

    def reasons(self, findings: Array) -> list[str]:
        columns = dict(zip(Findings._fields, findings.T, strict=False))
        return reasons_for(columns["cause"], columns["known"], columns["reused"], columns["swapped_figures"])

    def details(self, findings: Array) -> dict[str, str]:
        return details_of(as_findings(findings.tolist()))


def as_findings(row: Sequence[Any]) -> Findings:
    return Findings._make([*row[:_SIGNALS_AT], Signals._make(row[_SIGNALS_AT:])])


@kernel
def _judge_pairs(later: Spans, earlier: Spans, same_id: Array, level: int) -> tuple[Array, Array]:
    relations, rows = np.empty(len(same_id), np.int64), np.empty((len(same_id), _COLUMNS))
    for pair in range(len(same_id)):
        stored = later.values[later.starts[pair] : later.ends[pair]]
        old_stored = earlier.values[earlier.starts[pair] : earlier.ends[pair]]
        relations[pair], found = _judge(stored, old_stored, same_id[pair], level)
        for column, value in enumerate(found[:_SIGNALS_AT]):
            rows[pair, column] = value
        for column, value in enumerate(found.signals):
            rows[pair, _SIGNALS_AT + column] = value
    return relations, rows


@helper
def _judge(later: Array, earlier: Array, same_id: bool, level: int) -> tuple[int, Findings]:
    if evidence.whole_hash(later) == evidence.whole_hash(earlier):
        return COPY, at_a_glance(Cause.SAME, 1.0, 1.0)
    if evidence.are_articles(later, earlier):
        overlap = overlap_if_slight(later[evidence.body_start(later) :], earlier[evidence.body_start(earlier) :])
        if overlap >= 0:
            return DIFFERENT, at_a_glance(Cause.LITTLE_SHARED, overlap, overlap)
    new, old = evidence.read(later), evidence.read(earlier)
    if new.form == old.form == evidence.BRIEF and not (len(new.title) and len(old.title)):
        return judge_briefs(new.brief, old.brief, same_id, level)
    return judge_articles(new, old, same_id, level)
