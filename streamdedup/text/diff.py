"""What differs between two texts, for people to read. Verdicts do not depend on it."""

import bisect
import difflib
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

Change = Literal["same", "dropped", "added"]
Piece = tuple[Change, str]

_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"  # Thai, Lao, Chinese and Japanese.
# A word or a number, or else any one character, with the white space before it. White space can also end the text.
_TOKEN = re.compile(rf"\s*+(?:[^\W{_UNSPACED}]+(?:[.,]\d+)*|\S)|\s+")
_CLAUSE = re.compile(r"[^.!?,;。！？，；،]+[.!?,;。！？，；،]*|[.!?,;。！？，；،]+")
_BREAK = re.compile(rf"\s+|(?<=[{_UNSPACED}，。])(?=[{_UNSPACED}])")
# difflib's work grows with the pairs of parts, and far faster with the pairs that are equal, as in repetitive text.
_MOST_PAIRS = 1_000_000
_MOST_EQUAL_PAIRS = 30_000
_MOST_PAIRS_IN_ALL = 20 * _MOST_PAIRS
_MOST_PARTS = 100_000
_LONGEST_UNCUT, _LONGEST_FOR_TOKENS = 400, 200_000  # Characters. Matching whole clauses first is far quicker.
_CONTEXT = 70  # Characters that stay in view on each side of a change.


class Row(NamedTuple):
    """A stretch of two texts that are shown side by side. A folded one is a single piece that both have."""

    pieces: list[Piece]
    is_folded: bool = False


def diff(earlier: str, later: str) -> list[Piece]:
    """Returns pieces in order. `earlier` is all but the added ones, and `later` is all but the dropped ones.

    The texts may be of any length. A stretch that would take too long to align is dropped and added whole.
    """
    pieces = (piece for piece in _Aligner().compare(earlier, later, (_CLAUSE, _TOKEN)) if piece[1])
    runs = itertools.groupby(pieces, key=lambda piece: piece[0])
    return [(change, "".join(text for _, text in run)) for change, run in runs]


def fold_unchanged(pieces: Sequence[Piece]) -> list[Row]:
    """Cuts a diff into rows that line the two texts up, and folds each long stretch that did not change."""
    blocks = _readable_blocks(pieces)
    rows = [Row([])]
    for place, (old, new) in enumerate(blocks):
        if old != new:
            changes: list[Piece] = [("dropped", old), ("added", new)]
            rows[-1].pieces.extend(piece for piece in changes if piece[1])
            continue
        start = 0 if place == 0 else _break_after(new, _CONTEXT)
        end = len(new) if place == len(blocks) - 1 else _break_after(new, len(new) - _CONTEXT)
        if end - start > 2 * _CONTEXT:
            rows[-1].pieces.append(("same", new[:start]))
            rows += [Row([("same", new[start:end])], is_folded=True), Row([("same", new[end:])])]
        else:
            first_line, newline, rest = new.partition("\n")
            rows[-1].pieces.append(("same", first_line + newline))
            if newline:
                rows.append(Row([("same", rest)]))
    return [row for row in rows if any(text.strip() for _, text in row.pieces)]


class _Aligner:
    """Compares one pair of texts, within a bound on the work."""

    def __init__(self) -> None:
        self._pairs_left = _MOST_PAIRS_IN_ALL

    def compare(self, earlier: str, later: str, units: Sequence[re.Pattern[str]]) -> Iterator[Piece]:
        """Aligns short texts by tokens. Long ones are first cut at the parts that match, by each of `units` in turn."""
        if earlier == later:
            yield "same", earlier
            return
        is_short = len(earlier) + len(later) <= (_LONGEST_UNCUT if _CLAUSE in units else _LONGEST_FOR_TOKENS)
        if is_short and (aligned := self._align(_TOKEN.findall(earlier), _TOKEN.findall(later))):
            for old, new in aligned:
                yield from _replace(old, new)
        elif units:
            old_parts, new_parts = _split(earlier, units[0]), _split(later, units[0])
            for old, new in self._align(old_parts, new_parts) or _align_at_anchors(old_parts, new_parts):
                yield from self.compare(old, new, units[1:])
        else:
            yield from _replace(earlier, later)

    def _align(self, old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]] | None:
        """Pairs each matching part, and each stretch between matches. Returns None if that would take too long."""
        if len(old) * len(new) > min(_MOST_PAIRS, self._pairs_left):
            return None
        old_keys, new_keys = _keys(old), _keys(new)
        new_counts = Counter(new_keys)
        if sum(new_counts[key] for key in old_keys) > _MOST_EQUAL_PAIRS:
            return None
        self._pairs_left -= len(old) * len(new)
        blocks = difflib.SequenceMatcher(None, old_keys, new_keys, autojunk=False).get_matching_blocks()
        return _pair_up(old, new, [(a + step, b + step) for a, b, size in blocks for step in range(size)])


def _split(text: str, unit: re.Pattern[str]) -> list[str]:
    """Cuts a text into a bounded number of parts. The last has whatever is left."""
    parts = [match[0] for match in itertools.islice(unit.finditer(text), _MOST_PARTS)]
    rest = text[sum(map(len, parts)) :]
    return [*parts, rest] if rest else parts


def _keys(parts: Sequence[str]) -> list[str]:
    """Leaves white space out of the matching, so that wrapping lines elsewhere changes nothing else."""
    return ["".join(part.split()) if len(part) < _LONGEST_FOR_TOKENS else part for part in parts]


def _align_at_anchors(old: Sequence[str], new: Sequence[str]) -> list[tuple[str, str]]:
    """Aligns any number of parts as patience diff does: at the longest rising run of those that each text has once."""
    old_keys, new_keys = _keys(old), _keys(new)
    old_counts, new_counts = Counter(old_keys), Counter(new_keys)
    new_places = {key: place for place, key in enumerate(new_keys) if old_counts[key] == new_counts[key] == 1}
    run_ends: list[tuple[int, int]] = []  # The last match of the best run of each length.
    previous = {}
    for place, key in enumerate(old_keys):
        if key in new_places:
            match = place, new_places[key]
            length = bisect.bisect_left(run_ends, match[1], key=lambda each: each[1])
            previous[match] = run_ends[length - 1] if length else (-1, -1)
            run_ends[length : length + 1] = [match]
    anchors = [(len(old), len(new)), run_ends[-1] if run_ends else (-1, -1)]
    while anchors[-1] in previous:
        anchors.append(previous[anchors[-1]])

    # Parts that repeat can still match next to an anchor, or at either end.
    matches = []
    for (a, b), (next_a, next_b) in itertools.pairwise(reversed(anchors)):
        room = min(next_a - a, next_b - b) - 1
        head = next((n for n in range(room) if old_keys[a + 1 + n] != new_keys[b + 1 + n]), room)
        tail = next(
            (n for n in range(room - head) if old_keys[next_a - 1 - n] != new_keys[next_b - 1 - n]), room - head
        )
        matches += [(a + 1 + n, b + 1 + n) for n in range(head)]
        matches += [(next_a - n, next_b - n) for n in range(tail, -1, -1)]
    return _pair_up(old, new, matches[:-1])


def _pair_up(old: Sequence[str], new: Sequence[str], matches: Sequence[tuple[int, int]]) -> list[tuple[str, str]]:
    """Returns the parts at each of `matches`, which are places in `old` and `new`, and the stretches between them."""
    aligned = []
    old_start = new_start = 0
    for old_place, new_place in [*matches, (len(old), len(new))]:
        if old_start < old_place or new_start < new_place:
            aligned.append(("".join(old[old_start:old_place]), "".join(new[new_start:new_place])))
        if old_place < len(old):
            aligned.append((old[old_place], new[new_place]))
        old_start, new_start = old_place + 1, new_place + 1
    return aligned


def _replace(old: str, new: str) -> Iterator[Piece]:
    """Replaces the white space at the start apart from the rest, since often only one of the two differs."""
    old_rest, new_rest = old.lstrip(), new.lstrip()
    for before, after in ((old.removesuffix(old_rest), new.removesuffix(new_rest)), (old_rest, new_rest)):
        if before == after:
            yield "same", before
        else:
            yield "dropped", before
            yield "added", after


def _readable_blocks(pieces: Sequence[Piece]) -> list[tuple[str, str]]:
    """Returns the old and new text of unchanged and changed stretches in turn.

    A change of white space alone does not count. A word or two that match by chance between two
    longer changes become part of them.
    """
    blocks: list[tuple[str, str]] = []
    for _, group in itertools.groupby(pieces, key=lambda piece: piece[0] == "same"):
        run = list(group)
        old, new = ("".join(text for change, text in run if change != other) for other in ("added", "dropped"))
        if (old + new).isspace():
            old = new = new or old
        if blocks and old == new and blocks[-1][0] == blocks[-1][1]:
            old = new = blocks.pop()[1] + new
        elif old != new and len(blocks) > 1:
            (old_before, new_before), (between, _same) = blocks[-2:]
            if len(between) <= min(12, len(old_before + new_before) / 2, len(old + new) / 2):
                old, new = old_before + between + old, new_before + between + new
                del blocks[-2:]
        blocks.append((old, new))
    return blocks


def _break_after(text: str, place: int) -> int:
    """Returns the first place from `place` on that is between two words, if one is near."""
    place = min(max(place, 0), len(text))
    found = _BREAK.search(text, place, place + _CONTEXT // 2)
    return found.end() if found else place
