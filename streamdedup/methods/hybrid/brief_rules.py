"""Judges two headlines or posts. A copy may add, drop and respell; it never swaps, negates or turns around."""

from streamdedup.arrays.kernels import Array, helper, tight
from streamdedup.methods.base import COPY, DIFFERENT, UPDATE
from streamdedup.methods.hybrid.briefs import BriefEdits, compare_briefs, term_overlap
from streamdedup.methods.hybrid.findings import NO_SIGNALS, Cause, Findings, at_a_glance
from streamdedup.methods.hybrid.levels import LOOSE, STRICT

_LEAST_SHARED = 6  # Three words or six characters.
_LEAST_SHARED_BEFORE_A_SUFFIX = 9  # With less, what follows a separator is the story and not a site's name.
_LEAST_KNOWN, _LEAST_REUSED = 0.6, 0.4
_LEAST_OVERLAP_TO_ALIGN, _LEAST_OVERLAP_OF_EDIT, _LEAST_OVERLAP_OF_REWORDING = 0.25, 0.51, 0.62
_SHARED_FOR_EACH_LOOSE_SWAP = 7


@helper
def judge_briefs(new: Array, old: Array, same_id: bool, level: int) -> tuple[int, Findings]:
    overlap = term_overlap(new, old)
    if overlap < _LEAST_OVERLAP_TO_ALIGN:
        return DIFFERENT, at_a_glance(Cause.LITTLE_SHARED, overlap, overlap)
    edits = compare_briefs(new, old)
    known = edits.shared / max(edits.shared + edits.added + edits.asides, 1)
    reused = edits.shared / max(edits.shared + edits.dropped, 1)
    relation, cause = _relate(edits, overlap, reused, level)
    if same_id and (relation != COPY or edits.added or edits.moved_runs):
        relation, cause = UPDATE, Cause.CHANGED
    swaps, swapped_figures = float(min(edits.swapped, 1)), float(edits.swapped_figures)
    return relation, Findings(float(cause.value), known, reused, swaps, swapped_figures, 0.0, NO_SIGNALS)


@tight
def _relate(edits: BriefEdits, overlap: float, reused: float, level: int) -> tuple[int, Cause]:
    shared, added, dropped = edits.shared, edits.added, edits.dropped
    known = shared / max(shared + added, 1)
    if shared < (_LEAST_SHARED_BEFORE_A_SUFFIX if edits.swapped_endings else _LEAST_SHARED) or reused < _LEAST_REUSED:
        return DIFFERENT, Cause.LITTLE_SHARED if known < _LEAST_KNOWN else Cause.UNSURE
    if edits.corrections:
        return UPDATE, Cause.CORRECTS
    if edits.swapped_figures:
        return DIFFERENT, Cause.FIGURES
    if edits.negations or edits.qualifiers:
        return DIFFERENT, Cause.NEGATED
    if edits.moved_runs > (0 if level == STRICT else 1):  # One phrase can move. Two that trade places trade roles.
        return DIFFERENT, Cause.REORDERED
    if edits.swapped:
        is_rewrite = level == LOOSE and shared >= _SHARED_FOR_EACH_LOOSE_SWAP * edits.swapped and overlap > 0.5
        return (COPY, Cause.REWRITE) if is_rewrite else (DIFFERENT, Cause.SWAPPED)

    # Adding here and dropping there may be a swap in disguise, so less of that is allowed.
    is_reworded = (added > 0 and dropped > 0) or edits.moved_runs > 0
    is_close = overlap >= (_LEAST_OVERLAP_OF_REWORDING if is_reworded else _LEAST_OVERLAP_OF_EDIT)
    if added + dropped == 0 or (is_close and known >= _LEAST_KNOWN and level != STRICT):
        return COPY, Cause.REPOST
    if level == LOOSE and known >= 0.5 and overlap >= 0.42:
        return COPY, Cause.REWRITE
    return (DIFFERENT, Cause.UNSURE) if dropped else (UPDATE, Cause.EXTENDS)
