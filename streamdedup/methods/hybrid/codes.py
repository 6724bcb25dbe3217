"""One small, cautious rule for a pair of which a document was stored without its text, and is known only by codes."""

import difflib
from typing import Any

import numpy as np

from streamdedup.compat import Coded, decode_evidence
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid import evidence, signature
from streamdedup.text import lexicon, uses
from streamdedup.text.marking import mark_texts
from streamdedup.text.units import CHARACTER, FLAG_BITS, KIND, MOST_BRIEF_UNITS, ROLE_SHIFT, WORD

# The ranges of narrow codes: characters, the one code of all negations, light words, other words, and figures.
_NEGATION, _FIRST_LIGHT, _FIRST_WORD, _FIRST_FIGURE = 191, 192 << 8, 193 << 8, 240 << 16

_SHINGLE = 3
_MOST_NEW = 0.15  # The share of an article that may be new.
_LONGEST_SWAP = 4  # Units.
_FEW_EDITS = 2
_LONGEST_CREDIT = 3
_MOST_UNITS = 20_000


def compare_codes(new_evidence: bytes, old_evidence: bytes) -> tuple[bool, bool, float]:
    """Returns whether the two are identical, whether the new copies the old, and the share of it that is known."""
    new, old = (None if evidence.text_in(each) else decode_evidence(each) for each in (new_evidence, old_evidence))
    has_noise = any(coded and not coded.text_hash for coded in (new, old))
    new, old = new or _encode(new_evidence, has_noise), old or _encode(old_evidence, has_noise)
    if new.units_hash == old.units_hash if has_noise else new.text_hash == old.text_hash:
        return True, True, 1.0
    if not (new.is_complete and old.is_complete) or max(len(new.body), len(old.body)) > _MOST_UNITS:
        return False, False, 0.0
    if new.is_brief and old.is_brief:
        is_copy, known = _is_same_brief(_content(_narrowed(new.body)), _content(_narrowed(old.body)))
    else:
        is_copy, known = _is_same_article(
            *(_narrowed(each.body) if each.is_brief else each.body for each in (new, old))
        )
    title, old_title = (_content(_narrowed(each.title)) for each in (new, old))
    novel = set(title) - set(old_title)
    has_other_title = bool(old_title) and bool(novel - {*old.body, *_narrowed(old.body if old.is_brief else [])})
    swaps_title = has_other_title and (bool(set(old_title) - set(title)) or max(novel) >= _FIRST_FIGURE)
    return False, is_copy and not swaps_title, known


def _is_same_brief(new: list[int], old: list[int]) -> tuple[bool, float]:
    """A brief may only lose words, and gain a few at an end."""
    edits = _edits(new, old)
    known = 1 - sum(len(added) for added, _, _ in edits) / max(len(new), 1)
    is_copy = len(new) > _LONGEST_SWAP and known >= 0.65 and 2 * len(new) >= len(old)
    for added, dropped, is_inside in edits:
        is_credit = not is_inside and not dropped and len(added) <= _LONGEST_CREDIT and max(added) < _FIRST_FIGURE
        is_copy = is_copy and (not added or is_credit) and _NEGATION not in added + dropped
    return is_copy, known


def _is_same_article(new: list[int], old: list[int]) -> tuple[bool, float]:
    """An article may be lightly edited, but for its figures and negations. A lone swap is taken for the news."""
    new, old = _content(new), _content(old)
    edits = _edits(new, old, _SHINGLE)
    known = 1 - sum(len(added) for added, _, _ in edits) / max(len(new), 1)
    short = [
        (added, dropped) for added, dropped, inside in edits if inside and len(added + dropped) <= 2 * _LONGEST_SWAP
    ]
    swaps = [(added, dropped) for added, dropped in short if added and dropped]
    changes_figure = any(min(max(added), max(dropped)) >= _FIRST_FIGURE for added, dropped in swaps)
    is_lone = len(short) <= _FEW_EDITS and (
        bool(swaps) or any(_NEGATION in added + dropped for added, dropped in short)
    )
    return known >= 1 - _MOST_NEW and not changes_figure and not is_lone, known


def _edits(new: list[int], old: list[int], shingle: int = 1) -> list[tuple[list[int], list[int], bool]]:
    """Returns the codes added and dropped at each difference, and whether it has shared text on both sides.

    Long texts are matched by shingles, which are rare enough for difflib to be quick.
    """
    old_shingles, new_shingles = (list(zip(*(each[at:] for at in range(shingle)), strict=False)) for each in (old, new))
    blocks = difflib.SequenceMatcher(None, old_shingles, new_shingles, autojunk=False).get_matching_blocks()
    edits, old_end, end = [], 0, 0
    for old_start, start, size in blocks:
        added, dropped = (new[end:start], old[old_end:old_start]) if size else (new[end:], old[old_end:])
        if added or dropped:
            edits.append((added, dropped, bool(size and end)))
        old_end, end = old_start + size + shingle - 1, start + size + shingle - 1
    return edits


def _content(codes: list[int]) -> list[int]:
    return [code for code in codes if not _FIRST_LIGHT <= code < _FIRST_WORD]


def _encode(stored: bytes, has_noise: bool) -> Coded:
    """Codes a text as the other document was coded."""
    title, text = evidence.text_in(stored) or ("", "")
    marked = mark_texts([title, text])
    units_hash, text_hash = signature.exact_hashes(marked)
    units = marked.units.values
    is_kept = np.ones(len(units), np.bool_) if has_noise else marked.uses != uses.NOISE
    is_kept &= (marked.uses != uses.CREDIT) & (marked.uses != uses.TAG)  # A publisher's name is no difference.
    wide = (units >> np.uint64(40) << np.uint64(FLAG_BITS) | units & np.uint64(0xFF))[is_kept].tolist()
    title_size = int(is_kept[: marked.units.starts[1]].sum())
    body_at = 0 if title_size == len(wide) else min(title_size, MOST_BRIEF_UNITS)
    is_brief = len(wide) - body_at <= MOST_BRIEF_UNITS
    body = wide[body_at:] if is_brief else _narrowed(wide[body_at:])
    return Coded(units_hash, text_hash, wide[:body_at], body, is_brief, is_complete=True)


def _narrowed(wide_codes: list[int]) -> list[int]:
    wide: Array = np.array(wide_codes, np.int64)
    hashed, kind, role = wide >> FLAG_BITS, wide & KIND, wide >> ROLE_SHIFT & 7
    conditions = [role == lexicon.NEGATION, kind == CHARACTER, (kind == WORD) & (role == lexicon.LIGHT), kind == WORD]
    codes: list[Any] = [
        _NEGATION,
        hashed * _NEGATION >> 24,
        _FIRST_LIGHT + (hashed >> 16),
        _FIRST_WORD + (hashed * 47 >> 16),
    ]
    narrow: list[int] = np.select(conditions, codes, _FIRST_FIGURE + (hashed >> 4)).tolist()
    return narrow
