"""Puts a judged pair into words: the reason, which quotes what differed, and the passages that an update changed."""

import functools
import re
from dataclasses import dataclass

import numpy as np

from streamdedup.kernels.fingerprints import COPY
from streamdedup.kernels.jit import Array
from streamdedup.methods.hybrid.closing_tags import closing_tag
from streamdedup.methods.hybrid.judge import Cause
from streamdedup.methods.hybrid.signals import Signals
from streamdedup.methods.reasons import reason
from streamdedup.text.characters import Folding

# A row for each judged pair. `compared` is the `Compared` in which it has this `row`, or None.
FINDINGS = np.dtype(
    [
        *[(name, "u1") for name in ("cause", "relation", "traits", "is_taught")],
        *[("known", "f8"), ("row", "i8"), ("compared", "O")],
    ]
)

_LONGEST_QUOTE = 60
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
# A quotation is widened to whole words, so that it is "10.0.0.10" and not "0.10".
_WORD_START = re.compile(rf"(?:[-+$€£<>/]|[^\W{_UNSPACED}])[^\s(\[\"“{_UNSPACED}，。：；、]*\Z")
_WORD_END = re.compile(rf"(?:[-.,:/]?[^\W{_UNSPACED}]){{0,24}}(?:[%+]|>(?!\w))?")
_UNSPACED_START, _UNSPACED_END = re.compile(rf"[{_UNSPACED}]{{1,2}}\Z"), re.compile(rf"[{_UNSPACED}]{{0,2}}")
_CLOSING_MARKS = re.compile(r"[.!?。！？…\"'”’»)）\]】%]*")
_OPENING_MARKS = "\"'“‘«(（[【#@¿¡"
_FIXED = {
    Cause.SAME: reason("same"),
    Cause.SAME_WORDS: reason("same_words"),
    Cause.TOO_LONG: reason("too_long"),
    Cause.OTHER_LINK: reason("other_link"),
}
_BY_SHARE = {Cause.LITTLE_SHARED: "little_shared", Cause.CODES: "codes", Cause.RECURS: "recurs"}


@dataclass
class Compared:
    """Some pairs that were compared together, with all that explaining one of them needs.

    `texts` has a title and a body for each document, and `folded_starts` where each begins among the folded texts.
    `telling` rates each difference.
    """

    texts: list[str]
    folded_starts: list[int]
    pairs: Array
    differences: Array
    telling: Array
    signals: Signals

    @functools.cached_property
    def firsts(self) -> Array:
        """Each pair's first difference, and then the end of the last pair's."""
        return np.concatenate([[0], np.cumsum(self.pairs["differences"])])

    @functools.cached_property
    def quoted(self) -> list[list[int]]:
        """For each pair: the new document, its span at the most telling difference, and the same of the old.

        Last comes whether the pair is an excerpt, has changes, or has only boilerplate.
        """
        spans, signals = np.zeros((4, len(self.pairs)), np.int64), self.signals
        new, old = self.differences["new"], self.differences["old"]
        telling = self.telling + np.minimum(2 * new["excused"] + old["excused"], 99) / 100
        has_some = self.pairs["differences"] > 0
        best = np.lexsort((-telling, self.differences["pair"]))[self.firsts[:-1][has_some]]
        spans[:, has_some] = new["start"][best], new["end"][best], old["start"][best], old["end"][best]
        is_excerpt = (signals["reused"] < 0.6) & (signals["known"] > signals["reused"])
        kinds = is_excerpt, signals["changes"] > 0, signals["excused"] + signals["old_excused"] > 0
        columns = self.pairs["new_row"], *spans[:2], self.pairs["old_row"], *spans[2:], *kinds
        rows: list[list[int]] = np.array(columns).T.tolist()
        return rows

    def main_text(self, document: int) -> str:
        """Returns a document's body, or its title if it has none."""
        return self.texts[2 * document + 1].strip() or self.texts[2 * document]

    def spell(self, document: int, start: int, end: int) -> tuple[str, int, int]:
        """Returns the title or the body that has this span of the folded texts, and the span as it lies there."""
        part = 2 * document + (start >= self.folded_starts[2 * document + 1])
        text, offset = self.texts[part], self.folded_starts[part]
        if self.folded_starts[part + 1] - offset == len(text):
            return text, start - offset, end - offset
        if part not in self._foldings:
            self._foldings[part] = Folding.of(text)
        folding = self._foldings[part]
        return text, folding.origin(start - offset), folding.origin(end - offset - 1) + 1

    def quote(self, document: int, start: int, end: int) -> str:
        """Returns a span as its message spells it, on one line. A span that ends at 0 is empty."""
        if not end:
            return ""
        text, start, end = self.spell(document, start, end)
        # A character or two says little without its neighbours.
        is_character = end - start <= 2 and _UNSPACED_START.match(text, start, end)
        if start and not text[start - 1].isspace():
            opening = (_UNSPACED_START if is_character else _WORD_START).search(text, max(start - 16, 0), start)
            start = opening.start() if opening else start
        ending = (_UNSPACED_END if is_character else _WORD_END).match(text, end)
        return _shortened(text[start : ending.end() if ending else end])

    @functools.cached_property
    def _foldings(self) -> dict[int, Folding]:
        return {}


def reasons_for(findings: Array) -> list[str]:
    """Returns the reason for each row of findings."""
    reasons = []
    for cause, relation, _, is_taught, known, row, compared in findings.tolist():
        if cause in _FIXED:
            words = _FIXED[cause]
        elif cause in _BY_SHARE:
            words = reason(_BY_SHARE[cause], known=_percent(known))
        elif relation == COPY:
            words = _why_copy(compared, row, _percent(known))
        else:
            words = _why_new(compared, row, cause, _percent(known))
            words = reason("version", reason=words) if relation and cause == Cause.CHANGED else words
        reasons.append(reason("taught", reason=words) if is_taught else words)
    return reasons


def changes_in(findings: Array) -> list[dict[str, list[str]] | None]:
    """Returns, for each row of findings, the passages of the new message and of the old in which the two differ."""
    changes: list[dict[str, list[str]] | None] = []
    for *_, row, compared in findings.tolist():
        if compared is None:
            changes.append(None)
            continue
        at = slice(*compared.firsts[row : row + 2].tolist())
        new, _, _, old, *_ = compared.quoted[row]
        differences = compared.differences[at]
        is_change = compared.telling[at] > 0
        added, removed = (
            _passages(compared, document, side["passage_start"][is_change], side["passage_end"][is_change])
            for document, side in ((new, differences["new"]), (old, differences["old"]))
        )
        changes.append({"added": added, "removed": removed})
    return changes


def details_of(finding: Array) -> dict[str, str]:
    """Returns one pair's evidence as labels and values."""
    *_, known, row, compared = finding.item()
    details = {"later text found in the earlier": _percent(known)}
    if compared:
        signals = {name: float(column[row]) for name, column in compared.signals.items()}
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
    document, start, end, old_document, old_start, old_end, is_excerpt, has_changes, is_excused = compared.quoted[row]
    if is_excerpt:
        return reason("excerpt", known=known)
    new = compared.quote(document, start, end)
    if has_changes:
        return reason("light_edit", known=known, new=new) if new else reason("light_edits", known=known)
    if is_excused:
        return reason("boilerplate", new=new or compared.quote(old_document, old_start, old_end))
    return _FIXED[Cause.SAME_WORDS]


def _why_new(compared: Compared, row: int, cause: int, known: str) -> str:
    document, start, end, old_document, old_start, old_end, _, has_changes, _ = compared.quoted[row]
    if cause == Cause.OTHER_TITLE:
        new, old = _shortened(compared.texts[2 * document]), _shortened(compared.texts[2 * old_document])
        if new != old:  # Long titles may differ only past the cut.
            return reason("other_title", known=known, new=new, old=old)
    if cause == Cause.EXCHANGED or (not has_changes and compared.pairs["exchanges"][row]):
        return reason("exchanged", new=compared.quote(document, *compared.pairs["exchange"][row].tolist()))
    if compared.signals["has_telling_tag"][row] and not has_changes:
        new, old = (closing_tag(compared.main_text(each)) for each in (document, old_document))
        return reason("swapped" if old else "added", known=known, new=_encodable(new), old=_encodable(old))
    if not (end or old_end):
        return reason("unsure", known=known)
    new, old = compared.quote(document, start, end), compared.quote(old_document, old_start, old_end)
    if cause == Cause.CORRECTS:
        return reason("corrects", new=new)
    return reason("swapped" if new and old else "added" if new else "dropped", known=known, new=new, old=old)


def _passages(compared: Compared, document: int, starts: Array, ends: Array) -> list[str]:
    """Returns these spans of one document in order, with their punctuation. Those that overlap are joined."""
    spans: list[list[int]] = []
    for start, end in sorted(set(zip(starts.tolist(), ends.tolist(), strict=True))):
        if spans and start < spans[-1][1]:
            spans[-1][1] = max(end, spans[-1][1])
        elif end:
            spans.append([start, end])
    passages: list[str] = []
    for span in spans:
        text, start, end = compared.spell(document, *span)
        start -= start > 0 and text[start - 1] in _OPENING_MARKS
        closing = _CLOSING_MARKS.match(text, end)
        passages += filter(
            None, map(str.strip, _encodable(text[start : closing.end() if closing else end]).split("\n\n"))
        )
    return passages


def _shortened(text: str) -> str:
    words = _encodable(" ".join(text[: 4 * _LONGEST_QUOTE].split()))
    return words if len(words) <= _LONGEST_QUOTE else words[: _LONGEST_QUOTE - 1].rstrip() + "…"


def _encodable(text: str) -> str:
    """A lone surrogate could not be written to a header or a log, so it is replaced."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _percent(share: float) -> str:
    """Rounds to whole percents, but never to 0 or 100 unless it is exactly that."""
    return f"{min(max(round(share * 100), 1), 99) if 0 < share < 1 else round(share * 100)}%"
