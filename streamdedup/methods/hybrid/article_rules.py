"""Judges a pair of which at least one is an article: first the conflicts that rule a copy out, then a score."""

import math

from streamdedup.arrays.kernels import helper, tight
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE
from streamdedup.methods.hybrid.bodies import BodyEdits, align_bodies, measure_edits
from streamdedup.methods.hybrid.briefs import BriefEdits, compare_briefs
from streamdedup.methods.hybrid.evidence import BRIEF, TRUNCATED, Evidence
from streamdedup.methods.hybrid.findings import Cause, Findings, Signals, at_a_glance
from streamdedup.methods.hybrid.levels import LOOSE, STRICT
from streamdedup.methods.hybrid.titles import TitleTerms, compare_titles

# A logistic regression on model-labelled pairs. benchmarks/fit_score.py fits it again and cross-validates it.
WEIGHTS = Signals(new_figures=-9.4, title_gap=-7.2, inserted=-19.0, appended=-12.5, swapping=-5.1, log_known=0.89)
INTERCEPT = -1.0

_LEAST_LOOSE_SCORE, _LEAST_SCORE, _LEAST_STRICT_SCORE = -3.0, -0.5, 2.0
_LEAST_KNOWN_OF_COPY, _LEAST_KNOWN_OF_REWRITE, _LEAST_OVERLAP = 0.6, 0.45, 0.2
_LONGEST_NAME, _LEAST_EXCERPT_WEIGHT, _LEAST_PARAGRAPH = 8, 20, 40
_LEAST_MEAN_RUN = 40
_MOST_NEW_WEIGHT = 400  # A few paragraphs are news, however long the article that they are added to.
_MOST_NEW_WEIGHT_UNDER_SAME_ID = 15


@helper
def judge_articles(new: Evidence, old: Evidence, same_id: bool, level: int) -> tuple[int, Findings]:
    alignment = align_bodies(new.body, old.body)
    later, earlier = alignment.later, alignment.earlier
    known, reused = later.shared / max(later.length, 1), earlier.shared / max(earlier.length, 1)
    is_apart = known < _LEAST_KNOWN_OF_REWRITE and reused < _LEAST_KNOWN_OF_COPY and not same_id
    if is_apart or max(known, reused) < _LEAST_OVERLAP or (later.length < _LEAST_EXCERPT_WEIGHT and old.form != BRIEF):
        return DIFFERENT, at_a_glance(Cause.LITTLE_SHARED, known, reused)

    body = measure_edits(new.body, old.body, alignment)
    terms, old_terms = compare_titles(new, old)
    titles, briefs = compare_briefs(new.title, old.title), compare_briefs(new.brief, old.brief)
    swaps, swapped_figures = float(body.gaps.swaps), float(max(body.gaps.swapped_figures, briefs.swapped_figures))
    signals = _signals(body, terms, old_terms)
    score = INTERCEPT
    for at in range(len(signals)):
        score += WEIGHTS[at] * signals[at]

    cause = _conflict(body, briefs, titles, terms, old_terms, signals)
    is_same_story = cause != Cause.OTHER_TITLE and max(known, reused) >= _LEAST_KNOWN_OF_COPY
    if titles.corrections and is_same_story:
        relation, cause = UPDATE, Cause.CORRECTS
    elif same_id and _has_changed(body, titles):
        relation, cause = UPDATE, Cause.CHANGED
    elif new.form == TRUNCATED:
        relation, cause = UPDATE if is_same_story else DIFFERENT, Cause.TOO_LONG
    elif cause != Cause.REPOST:
        is_corrected = cause in (Cause.FIGURES, Cause.NEGATED) and max(body.gaps.swaps, body.new_figures) <= 1
        relation = UPDATE if same_id or (is_corrected and is_same_story) else DIFFERENT
    else:
        relation, cause = _weigh(body, known, reused, signals, score, level)
    return relation, Findings(float(cause.value), known, reused, swaps, swapped_figures, score, signals)


@tight
def _signals(body: BodyEdits, terms: TitleTerms, old_terms: TitleTerms) -> Signals:
    later, earlier = body.later, body.earlier
    unshared = later.length - later.shared + earlier.length - earlier.shared
    return Signals(
        body.new_figures / (body.figures + 2),
        min(terms.absent / max(terms.terms, 1), old_terms.absent / max(old_terms.terms, 1)),
        (later.length - later.shared - later.before - later.after) / later.length,
        later.after / later.length,
        body.gaps.swapped_units / max(unshared, 1),
        math.log1p(later.shared),
    )


@tight
def _conflict(
    body: BodyEdits, briefs: BriefEdits, titles: BriefEdits, terms: TitleTerms, old_terms: TitleTerms, signals: Signals
) -> Cause:
    """Something that a copy does not do, or `REPOST` if there is nothing."""
    gaps, length = body.gaps, body.later.length
    has_titles = terms.terms > 0 and old_terms.terms > 0
    have_own_subjects = terms.own > 0 and old_terms.own > 0
    # Where neither body is about its title, the body is a table or boilerplate, and the titles must agree.
    are_titles_apart = terms.in_body < 0.3 * terms.terms and old_terms.in_body < 0.3 * old_terms.terms
    is_title_template = titles.swapped > 0 and titles.shared > 1.5 * titles.added
    if signals.title_gap >= 0.6 or (are_titles_apart and titles.swapped + titles.swapped_figures > 0):
        return Cause.OTHER_TITLE
    if briefs.swapped_figures or (body.new_figures > 0 and 3 * gaps.swapped_figures >= max(gaps.count, 1)):
        return Cause.FIGURES
    if have_own_subjects and is_title_template and (gaps.swaps > 0 or 0 < gaps.replaced <= _LONGEST_NAME):
        return Cause.SWAPPED
    if gaps.negations > 0 and gaps.count <= 3:
        return Cause.NEGATED
    if signals.swapping > 0.45:
        return Cause.SWAPPED
    # A byline in place of another is short. The less the titles vouch for the pair, the shorter it must be.
    longest_byline = length * (0.05 if have_own_subjects else 0.1 if has_titles else 0.07)
    if gaps.replaced >= longest_byline and (have_own_subjects or gaps.replaced >= 8):
        return Cause.OTHER_PASSAGE
    # Sites have footers of their own, so another ending counts only where the titles do not vouch for the pair.
    if (have_own_subjects or not has_titles) and min(body.later.after, body.earlier.after) >= 0.12 * length:
        return Cause.OTHER_PASSAGE
    return Cause.REPOST


@tight
def _has_changed(body: BodyEdits, titles: BriefEdits) -> bool:
    new_weight = body.later.length - body.later.shared
    return bool(new_weight > _MOST_NEW_WEIGHT_UNDER_SAME_ID or body.gaps.swaps or body.gaps.negations or titles.added)


@tight
def _weigh(
    body: BodyEdits, known: float, reused: float, signals: Signals, score: float, level: int
) -> tuple[int, Cause]:
    """For a pair with no conflict."""
    later = body.later
    grown_by = later.length - later.shared - later.before if reused > 0.95 else later.after
    has_grown = grown_by >= max(_LEAST_PARAGRAPH, 0.2 * later.length) or later.length - later.shared > _MOST_NEW_WEIGHT
    is_mostly_known = known >= _LEAST_KNOWN_OF_COPY and not has_grown
    # An excerpt is a few long stretches. Many short ones, picked from a longer text, may be a writer's own digest.
    is_digest = (
        reused < _LEAST_KNOWN_OF_COPY and body.gaps.count > 1 and later.shared < _LEAST_MEAN_RUN * (body.gaps.count + 1)
    )
    if is_mostly_known and score > (_LEAST_STRICT_SCORE if level == STRICT or is_digest else _LEAST_SCORE):
        return COPY, Cause.REPOST
    has_same_facts = signals.title_gap < 0.45 and body.gaps.swapped_figures <= 1
    is_rewrite = known >= _LEAST_KNOWN_OF_REWRITE and signals.new_figures < 0.35 and body.later.shared >= 80
    if level == LOOSE and has_same_facts and (is_rewrite or (is_mostly_known and score > _LEAST_LOOSE_SCORE)):
        return COPY, Cause.REWRITE
    if has_same_facts and reused >= _LEAST_KNOWN_OF_COPY and known < min(reused, 0.95):
        return UPDATE, Cause.EXTENDS
    return DIFFERENT, Cause.UNSURE if known >= _LEAST_KNOWN_OF_COPY else Cause.LITTLE_SHARED
