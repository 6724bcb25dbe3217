"""What differs between two texts, for people to read. Verdicts do not depend on it."""

import difflib
import re
from typing import Literal

Change = Literal["same", "dropped", "added"]

_TOKEN = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W\u0e00-\u0eff\u2e80-\u9fff]+(?:[.,]\d+)*|\s+|.", re.DOTALL)
_CLAUSE = re.compile(r"[^\n.!?,;。！？，；]*(?:[\n.!?,;。！？，；]+|$)")
# difflib is quadratic, so it aligns clauses first, and tokens only within short stretches that differ.
_MOST_COMPARISONS = 400_000


def diff(earlier: str, later: str) -> list[tuple[Change, str]]:
    """Pieces in order: `earlier` is all but the added ones, and `later` is all but the dropped ones."""
    pieces: list[tuple[Change, str]] = []
    for change, text in _compare(earlier, later, (_CLAUSE, _TOKEN)):
        if pieces and pieces[-1][0] == change:
            pieces[-1] = change, pieces[-1][1] + text
        elif text:
            pieces.append((change, text))
    return pieces


def _compare(earlier: str, later: str, grains: tuple[re.Pattern[str], ...]) -> list[tuple[Change, str]]:
    if earlier == later:
        return [("same", earlier)]
    old, new = (grains[0].findall(earlier), grains[0].findall(later)) if grains else ([], [])
    if not old or not new or len(old) * len(new) > _MOST_COMPARISONS * len(grains) ** 3:
        return [("dropped", earlier), ("added", later)]
    matcher = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False)
    return [
        piece
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for piece in _compare("".join(old[old_start:old_end]), "".join(new[new_start:new_end]), grains[1:])
    ]
