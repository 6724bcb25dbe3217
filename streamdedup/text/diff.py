"""What differs between two texts, for people to read. Verdicts do not depend on it."""

import difflib
import re
from typing import Literal

Change = Literal["same", "dropped", "added"]

# A character of Thai, Lao or Chinese; a word or a number; a run of spaces; or any other character.
_TOKEN = re.compile(r"[\u0e00-\u0eff\u2e80-\u9fff]|[^\W\u0e00-\u0eff\u2e80-\u9fff]+(?:[.,]\d+)*|\s+|.", re.DOTALL)
_CLAUSE = re.compile(r"[^\n.!?,;。！？，；]*(?:[\n.!?,;。！？，；]+|$)")
# difflib is quadratic, so it aligns clauses first, and tokens only within short stretches that differ.
# Each level is a way to cut the text, and the most pairs of pieces that are worth comparing.
_Level = tuple[re.Pattern[str], int]
_LEVELS: tuple[_Level, ...] = ((_CLAUSE, 3_200_000), (_TOKEN, 400_000))


def diff(earlier: str, later: str) -> list[tuple[Change, str]]:
    """Returns pieces in order. `earlier` is all but the added ones, and `later` is all but the dropped ones."""
    pieces: list[tuple[Change, str]] = []
    for change, text in _compare(earlier, later, _LEVELS):
        if pieces and pieces[-1][0] == change:
            pieces[-1] = change, pieces[-1][1] + text
        elif text:
            pieces.append((change, text))
    return pieces


def _compare(earlier: str, later: str, levels: tuple[_Level, ...]) -> list[tuple[Change, str]]:
    if earlier == later:
        return [("same", earlier)]
    replaced: list[tuple[Change, str]] = [("dropped", earlier), ("added", later)]
    if not levels or not earlier or not later:
        return replaced
    pattern, most_comparisons = levels[0]
    old, new = pattern.findall(earlier), pattern.findall(later)
    if len(old) * len(new) > most_comparisons:
        return replaced
    matcher = difflib.SequenceMatcher(str.isspace, old, new, autojunk=False)
    return [
        piece
        for _, old_start, old_end, new_start, new_end in matcher.get_opcodes()
        for piece in _compare("".join(old[old_start:old_end]), "".join(new[new_start:new_end]), levels[1:])
    ]
