"""The hybrid method, put together: signature.py fingerprints, and comparison.py aligns a pair.

signals.py names what it found, and judge.py rules on that.
"""

import functools
from collections.abc import Sequence

import numpy as np

from streamdedup.kernels.fingerprints import COPY, DIFFERENT, Fingerprints, SearchPlan
from streamdedup.kernels.jit import Array
from streamdedup.kernels.ragged import Ragged, Spans
from streamdedup.methods.base import Judgements, Method, Pairs, Side
from streamdedup.methods.hybrid import evidence, keys, signature
from streamdedup.methods.hybrid.forest import Model
from streamdedup.methods.hybrid.judge import rule_on
from streamdedup.methods.hybrid.probes import share_little
from streamdedup.methods.hybrid.reasons import Cause, Findings, details_of, reasons_for
from streamdedup.methods.hybrid.signals import measure
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.text.noise import IS_BARE

_CAUSE, _KNOWN, _REUSED = map(Findings._fields.index, ("cause", "known", "reused"))
_shipped_model = functools.cache(Model.shipped)


class Hybrid(Method):
    """`model` is the shipped one. Only a fit that scores itself puts another in its place."""

    def __init__(self, settings: MatchSettings) -> None:
        self.model = _shipped_model()
        self.least_score = settings.least_score
        self.identity = {"method": "hybrid"}
        # Unrelated sketches are 32 ± 4 bits apart, so a min-hash shared by chance seldom earns a judgement. A teaser's
        # sketch is as far from its article's, so a title or a lead must earn one alone.
        rewards = np.full(keys.KEY_COUNT, 5, np.int64)
        rewards[keys.FIGURES_KEY] = 8
        rewards[[keys.TITLE_KEY, keys.LEAD_KEY]] = 20
        rewards[keys.WHOLE_KEY] = 1000
        self.plan = SearchPlan(1, rewards, max_cost=22, sure_cost=-500, shortlist=3, bucket_size=16, follows_ids=True)

    def fingerprint(self, documents: Sequence[Document]) -> Fingerprints:
        return self._in_slices(documents)  # `sign` leaves out the ignored patterns itself.

    def fingerprint_as_format_1(self, documents: Sequence[Document]) -> Fingerprints:
        return self._in_slices(documents, signature.sign_as_format_1)

    def _fill(self, texts: list[str], sketches: Array, keys: Array) -> Ragged:
        return signature.sign(texts, sketches, keys, self.ignored)

    def judge(self, pairs: Pairs) -> Judgements:
        new, old = pairs.later.evidence, pairs.earlier.evidence
        same_causes, is_hopeless = screen(new, old)
        is_same = same_causes != Cause.LITTLE_SHARED
        relations, scores = np.where(is_same, COPY, DIFFERENT), is_same.astype(np.float64)
        findings = np.zeros((len(scores), len(Findings._fields)))
        findings[:, _CAUSE], findings[:, _KNOWN], findings[:, _REUSED] = same_causes, scores, scores

        rows = np.flatnonzero(~is_same & ~is_hopeless)
        if len(rows):
            signals = measure(rows_of(new, rows), rows_of(old, rows), pairs.seconds_apart[rows])
            ruling = rule_on(signals, pairs.same_id[rows], self.model, self.least_score)
            relations[rows], scores[rows] = ruling.relations, ruling.scores
            findings[rows] = np.column_stack([ruling.causes, *(signals[name] for name in Findings._fields[1:])])
        return Judgements(relations, findings[:, _KNOWN], scores, findings)

    def text_hashes(self, prints: Fingerprints) -> Array:
        """Two texts have the same hash where `screen` calls them the same. One in format 1 has none."""
        trailers = evidence.trailers_of(prints.evidence.spans())
        bare_links = np.where(trailers["flags"] & IS_BARE, trailers["links"], 0).astype(np.uint64)
        hashes: Array = trailers["text"] ^ (bare_links << np.uint64(1))
        return hashes

    def are_identical(self, findings: Array) -> Array:
        identical: Array = findings[:, _CAUSE] == Cause.SAME.value
        return identical

    def warm_up_judge(self) -> None:
        # Two articles in format 1, of the same characters but for the last, and with different hashes.
        head = bytes(evidence.FORM_AT - 1) + bytes([evidence.ARTICLE])
        stored = [Ragged.of_bytes([bytes([number]) + head + bytes([*range(100), number])]) for number in (1, 2)]
        later, earlier = (Side(np.zeros((1, 1), np.uint64), each.spans()) for each in stored)
        self.judge(Pairs(later, earlier, np.zeros(1, np.bool_), np.zeros(1)))

    def reasons(self, findings: Array) -> list[str]:
        return reasons_for(findings)

    def details(self, findings: Array) -> dict[str, str]:
        return details_of(Findings(*findings.tolist()))


def screen(new: Spans, old: Spans) -> tuple[Array, Array]:
    """Settles pairs without aligning them. Returns a cause for each, and whether it is hopeless.

    The cause is `LITTLE_SHARED` unless the two are identical. Format 1 knows only that they have the same units.
    """
    new_trailers, old_trailers = evidence.trailers_of(new), evidence.trailers_of(old)
    has_format_1 = (new_trailers["text"] == 0) | (old_trailers["text"] == 0)
    # Texts are hashed in lower case, but short links differ by case alone.
    is_other_link = (new_trailers["flags"] & IS_BARE != 0) & (new_trailers["links"] != old_trailers["links"])
    causes = np.full(len(has_format_1), Cause.LITTLE_SHARED)
    causes[~has_format_1 & (new_trailers["text"] == old_trailers["text"]) & ~is_other_link] = Cause.SAME
    causes[has_format_1 & (evidence.wholes_of(new) == evidence.wholes_of(old))] = Cause.SAME_WORDS

    are_articles = (evidence.forms_of(new) != evidence.BRIEF) & (evidence.forms_of(old) != evidence.BRIEF)
    new_codes = Spans(new.values, new.starts, new.starts + new_trailers["shapes_at"])
    old_codes = Spans(old.values, old.starts, old.starts + old_trailers["shapes_at"])
    return causes, share_little(new_codes, old_codes, are_articles)


def rows_of(spans: Spans, rows: Array) -> Spans:
    return Spans(spans.values, spans.starts[rows], spans.ends[rows])
