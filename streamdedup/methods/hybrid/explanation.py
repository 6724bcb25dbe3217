"""Puts a judged pair into words: the reason, which quotes what differed, and the passages that an update changed."""

import itertools
import re
from typing import NamedTuple

import numpy as np

from streamdedup.kernels.fingerprints import COPY
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.judge import Cause
from streamdedup.methods.hybrid.signals import Signals
from streamdedup.methods.reasons import reason
from streamdedup.text.characters import folded_sizes

_LONGEST_QUOTE = 60
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
# A quotation is widened to whole words, so that it is "10.0.0.10" and not "0.10".
_WORD_START = re.compile(rf"(?:[-+$€£<>/]|[^\W{_UNSPACED}])(?:[^\s(\[\"“{_UNSPACED}，。：；、]{{0,23}})\Z")
_WORD_END = re.compile(rf"(?:[-.,:/]?[^\W{_UNSPACED}]){{0,24}}[%+]?")
_HAS_UNSPACED = re.compile(f"[{_UNSPACED}]")
_UNSPACED_BEFORE, _UNSPACED_AFTER = re.compile(rf"[{_UNSPACED}]{{0,2}}\Z"), re.compile(rf"[{_UNSPACED}]{{0,2}}")
_CLOSING_MARKS = re.compile(r"[.!?。！？…\"'”’»)）\]】%]*")
_OPENING_MARKS = re.compile(r"[\"'“‘«(（\[【#@¿¡]*\Z")
_FIXED = {
    Cause.SAME: "same",
    Cause.SAME_WORDS: "same_words",
    Cause.TOO_LONG: "too_long",
    Cause.OTHER_LINK: "other_link",
}
_BY_SHARE = {Cause.LITTLE_SHARED: "little_shared", Cause.CODES: "codes", Cause.RECURS: "recurs"}


class Compared(NamedTuple):
    """Some pairs that were compared together, with all that explaining one of them needs.

    `texts` has a title and a body for each document, and `folded_starts` where each begins among the folded texts.
    `telling` rates each difference, and `firsts` has each pair's first.
    """

    texts: list[str]
    folded_starts: list[int]
    pairs: Array
    differences: Array
    telling: Array
    firsts: list[int]
    signals: Signals

    def spell(self, document: int, start: int, end: int) -> tuple[str, int, int]:
        """Returns the title or the body that has this span of the folded texts, and the span as it lies there."""
        part = 2 * document + (start >= self.folded_starts[2 * document + 1])
        text, offset = self.texts[part], self.folded_starts[part]
        start, end = start - offset, end - offset
        if self.folded_starts[part + 1] - offset != len(text):
            ends = np.cumsum(folded_sizes(text[: 4 * end + 64]))
            start, end = int(ends.searchsorted(start + 1)), int(ends.searchsorted(end)) + 1
        return text, start, end


# A row for each judged pair. `compared` is the `Compared` in which it has this `row`, or None.
FINDINGS = np.dtype(
    [
        ("cause", "u1"),
        ("relation", "u1"),
        ("traits", "u1"),
        ("is_taught", "?"),
        ("known", "f8"),
        ("row", "i8"),
        ("compared", "O"),
    ]
)


def reasons_for(findings: Array) -> list[str]:
    """Returns the reason for each row of findings."""
    reasons = []
    for cause, relation, _, is_taught, known, row, compared in findings.tolist():
        if cause in _FIXED:
            words = reason(_FIXED[cause])
        elif cause in _BY_SHARE:
            words = reason(_BY_SHARE[cause], known=_percent(known))
        elif relation == COPY:
            words = _why_copy(compared, row, _percent(known))
        else:
            words = _why_new(compared, row, cause, _percent(known))
            words = reason("version", reason=words) if cause == Cause.CHANGED and relation else words
        reasons.append(reason("taught", reason=words) if is_taught else words)
    return reasons


def changes_in(findings: Array) -> list[dict[str, list[str]] | None]:
    """Returns, for each row of findings, the passages of the new message and of the old in which the two differ."""
    changes: list[dict[str, list[str]] | None] = []
    for row, compared in findings[["row", "compared"]].tolist():
        if compared is None:
            changes.append(None)
            continue
        at = slice(compared.firsts[row], compared.firsts[row + 1])
        differences = compared.differences[at][compared.telling[at] > 0]
        changes.append({name: _passages(compared, row, side, differences) for name, side in _SIDES})
    return changes


_SIDES = (("added", "new"), ("removed", "old"))


def details_of(finding: Array) -> dict[str, str]:
    """Returns one pair's evidence as labels and values."""
    details = {"later text found in the earlier": _percent(float(finding["known"]))}
    compared: Compared | None = finding.item()[-1]
    if compared:
        signals = {name: float(column[finding["row"]]) for name, column in compared.signals.items()}
        details |= {
            "earlier text found in the later": _percent(signals["reused"]),
            "places with swapped words": f"{signals['swaps'] + signals['title_swaps']:.0f}",
            "swapped figures": f"{signals['figure_swaps']:.0f}",
            "figures that are new": f"{signals['new_figures']:.0f}",
            "title terms the other lacks": _percent(signals["title_novel_share"]),
        }
        if signals["hours_apart"] > 0:
            details["hours apart"] = f"{signals['hours_apart']:,.1f}"
    return details


def _why_copy(compared: Compared, row: int, known: str) -> str:
    signals, first, end = compared.signals, compared.firsts[row], compared.firsts[row + 1]
    if signals["reused"][row] < 0.6 and signals["known"][row] > signals["reused"][row]:
        return reason("excerpt", known=known)
    if not signals["changes"][row]:
        for side, at in itertools.product(("new", "old"), range(first, end)):
            if compared.differences[side]["excused"][at]:
                return reason("boilerplate", new=_quote(compared, row, side, at))
        return reason("same_words")
    new = _quote(compared, row, "new", first + int(compared.telling[first:end].argmax()))
    return reason("light_edit", known=known, new=new) if new else reason("light_edits", known=known)


def _why_new(compared: Compared, row: int, cause: int, known: str) -> str:
    pair, first, end = compared.pairs[row], compared.firsts[row], compared.firsts[row + 1]
    if cause == Cause.OTHER_TITLE:
        new, old = (_shortened(compared.texts[2 * pair[side]]) for side in ("new_row", "old_row"))
        return reason("other_title", known=known, new=new, old=old)
    is_alike = first == end or not compared.telling[first:end].any()
    if cause == Cause.EXCHANGED or (is_alike and pair["exchanges"]):
        text, start, stop = compared.spell(int(pair["new_row"]), *pair["exchange"].tolist())
        return reason("exchanged", new=_shortened(text[start:stop]))
    if first == end:
        return reason("unsure", known=known)
    at = first + int(compared.telling[first:end].argmax())
    new, old = _quote(compared, row, "new", at), _quote(compared, row, "old", at)
    if cause == Cause.CORRECTS:
        return reason("corrects", new=new)
    return reason("swapped" if new and old else "added" if new else "dropped", known=known, new=new, old=old)


def _quote(compared: Compared, row: int, side: str, at: int) -> str:
    """Returns what one side says at a difference, as its message spells it, or nothing."""
    said = compared.differences[side]
    start, end = int(said["start"][at]), int(said["end"][at])
    if not end:
        return ""
    text, start, end = compared.spell(int(compared.pairs[f"{side}_row"][row]), start, end)
    before = text[max(start - 24, 0) : start]
    if end - start <= 2 and _HAS_UNSPACED.match(text, start):  # A character or two says little without its neighbours.
        opening, ending = _UNSPACED_BEFORE.search(before), _UNSPACED_AFTER.match(text, end)
    else:
        opening, ending = _WORD_START.search(before), _WORD_END.match(text, end)
    return _shortened(text[start - len(opening[0] if opening else "") : ending.end() if ending else end])


def _passages(compared: Compared, row: int, side: str, differences: Array) -> list[str]:
    """Returns the passages in which one document has differences, in order. Those that overlap are joined."""
    spans: list[list[int]] = []
    for start, end in sorted(differences[side][["passage_start", "passage_end"]].tolist()):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(end, spans[-1][1])
        elif end:
            spans.append([start, end])
    passages: list[str] = []
    for span in spans:
        text, start, end = compared.spell(int(compared.pairs[f"{side}_row"][row]), *span)
        opening, closing = _OPENING_MARKS.search(text, max(start - 2, 0), start), _CLOSING_MARKS.match(text, end)
        whole = text[opening.start() if opening else start : closing.end() if closing else end]
        passages += filter(None, map(str.strip, whole.split("\n\n")))
    return passages


def _shortened(text: str) -> str:
    """Puts a quotation on one line. A lone surrogate could not be written to a header or a log, so it is replaced."""
    words = " ".join(text[: 4 * _LONGEST_QUOTE].split()).encode(errors="replace").decode()
    return words if len(words) <= _LONGEST_QUOTE else words[: _LONGEST_QUOTE - 1].rstrip() + "…"


def _percent(share: float) -> str:
    """Rounds to whole percents, but never to 0 or 100 unless it is exactly that."""
    return f"{min(max(round(share * 100), 1), 99) if 0 < share < 1 else round(share * 100)}%"
