"""Learns from editors' corrections: a small kernel logistic regression for each scope, added to the judge's log-odds.

It has two parts. The *general* part reaches pairs that differ in much the same way, and all others a little, as a ridge
regression does. It counts for little until there are corrections in both directions, since editors mostly correct in
one. It withholds no pair that shares less wording than the corrected copies do, since nobody has taught it those.
The *local* part reaches only pairs of the same template, and can overrule any rule. The general part can overrule
only the presumption that a publisher's own small edit is news.
"""

from typing import NamedTuple

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.forest import chances
from streamdedup.methods.hybrid.judge import Cause, Opinion

MOST_LESSONS = 600  # The latest of a scope, which the regression is fitted on.

# The prior variances of the parts, in log-odds.
_ALIKE, _LINEAR, _LOCAL = 20.0, 5.0, 20.0
_TEMPLATE_BITS = 24  # Sketches this far apart are not of one template.
# The mean squared distance of standardised signals at which each part has fallen to 1/e.
_ALIKE_WIDTH, _LOCAL_WIDTH = 0.22, 0.4
_NEWS_COST = 10  # Withholding news is so many times as bad as passing a copy.
_LOOSEST_COPIES = 0.1  # This share of the corrected copies, those with least in common, sets no example.
_LEAST_SPREAD = 0.35
_RULE_LOG_ODDS = 2.0  # How sure a hard rule is taken to be, at least.
_SUREST = 5.0
_NEWTON_STEPS = 8
_FOLDS = 5


class Lessons(NamedTuple):
    """Corrected pairs, oldest first: the judge's opinion of each, and what it should have said.

    `salts` tell their scopes. `sketches` are the later messages', and `texts` has both messages' text hashes.
    """

    opinion: Opinion
    is_copy: Array
    salts: Array
    sketches: Array
    texts: Array

    def where(self, chosen: Array) -> "Lessons":
        return Lessons(self.opinion.where(chosen), *(column[chosen] for column in self[1:]))


class Teaching:
    """All that has been taught. Its lessons never change, so any thread may use it."""

    def __init__(self, lessons: Lessons) -> None:
        self._lessons = lessons
        keys = zip(lessons.salts.tolist(), *lessons.texts.T.tolist(), strict=True)
        self._verdicts = dict(zip(keys, lessons.is_copy.tolist(), strict=True))
        self._regressions: dict[int, _Regression] = {}

    def scores(self, opinion: Opinion, views: Array, new_texts: Array, old_texts: Array) -> Array:
        """Returns the score of each pair. `views` are its later messages', and the texts are hashes."""
        scores = opinion.scores.copy()
        for salt in np.intersect1d(views["salt"], self._lessons.salts).tolist():
            if salt not in self._regressions:
                self._regressions[salt] = _Regression(self._lessons.where(self._lessons.salts == salt))
            rows = np.flatnonzero((views["salt"] == salt) & (opinion.causes != Cause.LITTLE_SHARED))
            scores[rows] = self._regressions[salt].scores(opinion.where(rows), views["sketch"][rows])
        for row, key in enumerate(zip(views["salt"].tolist(), new_texts.tolist(), old_texts.tolist(), strict=True)):
            scores[row] = self._verdicts.get(key, scores[row])
        return scores

    def cross_validate(self, least_score: float) -> tuple[float, float] | None:
        """Returns the share of corrected pairs judged rightly with the other corrections and with none; or None."""
        lessons = self._lessons
        if len(lessons.is_copy) < _FOLDS:
            return None
        scores, folds = lessons.opinion.scores.copy(), np.arange(len(lessons.is_copy)) % _FOLDS
        for salt in np.unique(lessons.salts).tolist():
            for fold in range(_FOLDS):
                in_scope = lessons.salts == salt
                tried, taught = in_scope & (folds == fold), in_scope & (folds != fold)
                tried &= lessons.opinion.causes != Cause.LITTLE_SHARED
                if tried.any() and taught.any():
                    regression = _Regression(lessons.where(taught))
                    scores[tried] = regression.scores(lessons.opinion.where(tried), lessons.sketches[tried])
        are_right = (np.array([scores, lessons.opinion.scores]) >= least_score) == lessons.is_copy
        return float(are_right[0].mean()), float(are_right[1].mean())


class _Regression:
    """A kernel logistic regression, fitted to one scope's latest corrections."""

    def __init__(self, lessons: Lessons) -> None:
        lessons = lessons.where(np.arange(len(lessons.is_copy))[-MOST_LESSONS:])
        signals, copies = _compressed(lessons.opinion.table), int(lessons.is_copy.sum())
        self._centre, self._spread = signals.mean(axis=0), signals.std(axis=0) + _LEAST_SPREAD
        self._signals, self._sketches = self._standardised(lessons.opinion), lessons.sketches
        overlaps = lessons.opinion.phrase_overlaps[lessons.is_copy]
        self._least_overlap = np.quantile(overlaps, _LOOSEST_COPIES) if copies else np.inf
        # A stray correction the other way does not yet show where the line lies.
        fewer = min(copies, len(signals) - copies)
        self._balance = fewer**2 / (fewer**2 + 9)

        kernel = sum(self._kernels(lessons.opinion, lessons.sketches))
        prior, weights = _prior(lessons.opinion, 1 - self._balance), np.zeros(len(signals))
        costs = np.where(lessons.is_copy, 1, _NEWS_COST)
        for _ in range(_NEWTON_STEPS):
            shifts = kernel @ weights
            chance = 1 / (1 + np.exp(-(prior + shifts)))
            curvature = costs * np.maximum(chance * (1 - chance), 0.1)  # The floor keeps a step from overshooting.
            gradient = costs * (lessons.is_copy - chance) - weights
            weights += np.linalg.solve(curvature[:, None] * kernel + np.eye(len(weights)), gradient)
        self._weights = weights.round(5)

    def scores(self, opinion: Opinion, sketches: Array) -> Array:
        general, local = self._kernels(opinion, sketches)
        general_shifts, local_shifts = general @ self._weights, local @ self._weights
        is_untaught = opinion.phrase_overlaps < self._least_overlap
        general_shifts[is_untaught] = np.minimum(general_shifts[is_untaught], 0)
        caution_kept = np.where(is_untaught, 1, 1 - self._balance)
        scores = chances(_prior(opinion, caution_kept) + general_shifts + local_shifts)
        # A rule stands unless pairs of this template were corrected against it. Whether a small edit is meant to say
        # something is the habit of a whole feed, so there any like pairs count.
        is_ruled = opinion.causes != Cause.MODEL
        is_against = np.where(opinion.scores > 0, local_shifts < -1, local_shifts > 1)
        is_against |= (opinion.causes == Cause.POINTED_EDIT) & (general_shifts > _RULE_LOG_ODDS)
        return np.where(is_ruled & ~is_against, opinion.scores, scores)

    def _standardised(self, opinion: Opinion) -> Array:
        return np.asarray(np.clip((_compressed(opinion.table) - self._centre) / self._spread, -3, 3))

    def _kernels(self, opinion: Opinion, sketches: Array) -> tuple[Array, Array]:
        """Returns how alike each pair is to each corrected one, in the general part and in the local."""
        signals = self._standardised(opinion)
        products = signals @ self._signals.T / signals.shape[1]
        distances = (signals**2).mean(axis=1)[:, None] + (self._signals**2).mean(axis=1) - 2 * products
        bits = np.bitwise_count(sketches[:, None] ^ self._sketches).astype(np.float64)
        same_template = np.exp(-((2 * bits / _TEMPLATE_BITS) ** 2) / 2) * (bits < _TEMPLATE_BITS)
        general = _ALIKE * np.exp(-distances / _ALIKE_WIDTH) + _LINEAR * products
        return self._balance * general, _LOCAL * same_template * np.exp(-distances / _LOCAL_WIDTH)


def _prior(opinion: Opinion, caution_kept: Array | float) -> Array:
    """Returns the judge's log-odds, on the side of 0 where a rule has put the pair.

    The judge's caution is for what nobody has checked, so less is kept as corrections come in both directions.
    """
    log_odds = np.clip(opinion.log_odds - caution_kept * opinion.caution, -_SUREST, _SUREST)
    ruled = np.where(opinion.scores > 0, np.maximum(log_odds, _RULE_LOG_ODDS), np.minimum(log_odds, -_RULE_LOG_ODDS))
    return np.where(opinion.causes == Cause.MODEL, log_odds, ruled)


def _compressed(table: Array) -> Array:
    return np.asarray(np.sign(table) * np.log1p(np.abs(table.astype(np.float64))))
