"""The HTML pages that `scan --report` and `evaluate --report` write."""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.scan.results import Output, ScannedBatch, Totals, keeping, open_scratch_database, writing
from streamdedup.text.characters import fold

_INPUTS_NAMED = 5

_BINS = 20
_PAIRS = 25
_GROUPS = 20
_COPIES_LISTED = 5
_HEADING_LENGTH = 80

# What separates a headline from the names of its section and site.
_SEPARATOR = re.compile(r"\s*[|_]\s*|\s+[-–—·»]+\s+|(?<=[\u2e80-\u9fff])[-–—]+")
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
_UNSPACED_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_WORD = re.compile(rf"[^\W{_UNSPACED}]+")
_SHORTEST_WORD = 4  # Shorter words are mostly articles and prepositions.
_STEM_LENGTH = 5

# `originals` has the unique messages. `id` and `source` in `copies` are those of the copy's original.
_SCHEMA = """
CREATE TABLE originals (id, text, title, scope, source);
CREATE INDEX originals_by_id ON originals (id, scope);
CREATE TABLE copies (id, scope, source, copy_id, copy_heading);
"""
_FIND_ORIGINAL = """
SELECT id, text, title FROM originals WHERE id = ?1 AND scope = ?2 AND (source = ?3 OR ?3 IS NULL)
ORDER BY rowid DESC LIMIT 1
"""
_LARGEST_GROUPS = "SELECT id, scope, source, count(*) FROM copies GROUP BY 1, 2, 3 ORDER BY 4 DESC, min(rowid) LIMIT ?"
_FIRST_COPIES = "SELECT copy_id, copy_heading FROM copies WHERE id = ? AND scope = ? AND source IS ? LIMIT ?"


class ShownPair(NamedTuple):
    """A message, its verdict, and the earlier message beside which it is shown: None if an earlier scan read that."""

    earlier: Document | None
    later: Document
    verdict: Verdict


def certainty(verdict: Verdict) -> tuple[float, float]:
    """Returns a key that sorts verdicts of one outcome from the least sure to the surest."""
    score, similarity = verdict.score or 0, verdict.similarity or 0
    return (score, similarity) if verdict.is_duplicate else (-score, -similarity)


def require_writable(path: Path) -> None:
    """Fails now rather than after the whole job. It leaves no new file, and an older page stays as it is."""
    with writing(path):
        is_new = not path.exists()
        path.open("ab").close()
        if is_new:
            path.resolve().unlink()


def write_page(path: Path, template: str, inputs: Sequence[Path], match: MatchSettings, **values: object) -> None:
    """Renders a template of `web/templates` with `values`. Raises StreamdedupError if `path` cannot be written."""
    from streamdedup.web.pages import render  # Most scans write no report, and need not load Jinja2.

    names = ", ".join(map(str, inputs[:_INPUTS_NAMED]))
    if len(inputs) > _INPUTS_NAMED:
        names += f" and {len(inputs) - _INPUTS_NAMED:,} more"
    page = render(template, "en", inputs=names, match=match, **values)
    with writing(path):
        path.write_bytes(page)


class CopyGroup(NamedTuple):
    """An original, how many copies it has, and the id and heading of the first few."""

    id: str
    heading: str
    size: int
    copies: list[tuple[str, str]]


class Histogram:
    """Counts figures from 0 to 1 in equal bins, for each verdict."""

    def __init__(self) -> None:
        self.bins = [{"unique": 0, "duplicate": 0} for _ in range(_BINS)]

    @property
    def tallest(self) -> int:
        return max(sum(counts.values()) for counts in self.bins)

    def add(self, figure: float, outcome: str) -> None:
        self.bins[min(int(figure * _BINS), _BINS - 1)][outcome] += 1


class ScanReport(Output):
    """Gathers what `scan --report` shows. Texts wait in a temporary database, so memory does not grow with them."""

    def __init__(self, path: Path, inputs: Sequence[Path], match: MatchSettings, totals: Totals) -> None:
        require_writable(path)
        self._path, self._inputs, self._match, self._totals = path, inputs, match, totals
        self._database = open_scratch_database(_SCHEMA)
        self._scores, self._similarities = Histogram(), Histogram()
        # For each outcome, the verdicts that came nearest to being the other.
        self._borderline: dict[str, list[ShownPair]] = {"unique": [], "duplicate": []}
        self._unlike_titles: dict[str, ShownPair] = {}  # The first for each original, by its id.
        self._unlike_title_count = 0

    def write(self, batch: ScannedBatch) -> None:
        with keeping("texts for the report"):
            for reading, verdict in zip(batch.readings, batch.verdicts, strict=True):
                if isinstance(reading, Document):
                    self._add(reading, verdict)

    def finish(self) -> None:
        with keeping("texts for the report"):
            groups = self._largest_groups()
        write_page(
            self._path,
            "scan_report.html",
            self._inputs,
            self._match,
            totals=self._totals,
            scores=self._scores,
            similarities=self._similarities,
            groups=groups,
            borderline=self._borderline,
            unlike_titles=list(self._unlike_titles.values()),
            unlike_title_count=self._unlike_title_count,
        )

    def close(self) -> None:
        self._database.close()

    def _add(self, document: Document, verdict: Verdict) -> None:
        if verdict.similarity is not None and verdict.score is not None:
            self._note_close_call(document, verdict, verdict.score, verdict.similarity)
        if verdict.is_duplicate:
            self._note_titles(document, verdict)
            copy = verdict.duplicate_of, document.scope, verdict.original_source, document.id, _heading(document)
            self._database.execute("INSERT INTO copies VALUES (?, ?, ?, ?, ?)", copy)
        else:
            original = document.id, document.text, document.title, document.scope, document.source
            self._database.execute("INSERT INTO originals VALUES (?, ?, ?, ?, ?)", original)

    def _note_close_call(self, document: Document, verdict: Verdict, score: float, similarity: float) -> None:
        self._scores.add(score, verdict.verdict)
        self._similarities.add(similarity, verdict.verdict)
        pairs = self._borderline[verdict.verdict]
        place = bisect.bisect(pairs, certainty(verdict), key=lambda pair: certainty(pair.verdict))
        if place < _PAIRS:
            pairs.insert(place, ShownPair(self._nearest(document, verdict), document, verdict))
            del pairs[_PAIRS:]

    def _note_titles(self, document: Document, verdict: Verdict) -> None:
        original = self._nearest(document, verdict) if document.title else None
        if original and have_nothing_in_common(original.title, document.title):
            self._unlike_title_count += 1
            if len(self._unlike_titles) < _PAIRS:
                self._unlike_titles.setdefault(original.id, ShownPair(original, document, verdict))

    def _nearest(self, document: Document, verdict: Verdict) -> Document | None:
        return self._find(verdict.nearest, document.scope, verdict.original_source)

    def _find(self, id: str | None, scope: str, source: str | None) -> Document | None:
        """Returns the latest unique message with this id, or None if only an earlier scan read one."""
        row = self._database.execute(_FIND_ORIGINAL, (id, scope, source)).fetchone()
        return Document(*row) if row else None

    def _largest_groups(self) -> list[CopyGroup]:
        self._database.execute("CREATE INDEX copies_by_original ON copies (id, scope, source)")
        groups = []
        for id, scope, source, size in self._database.execute(_LARGEST_GROUPS, (_GROUPS,)).fetchall():
            copies = self._database.execute(_FIRST_COPIES, (id, scope, source, _COPIES_LISTED)).fetchall()
            original = self._find(id, scope, source)
            heading = _heading(original) if original else copies[0][1]
            groups.append(CopyGroup(id, heading, size, copies))
        return groups


def _heading(document: Document) -> str:
    return document.title or document.text[:_HEADING_LENGTH]


def have_nothing_in_common(first: str, second: str) -> bool:
    """Whether the titles share no word, leaving aside a site's name at the end of both. False if either is empty."""
    if first == second:
        return False
    first_parts, second_parts = _SEPARATOR.split(fold(first)), _SEPARATOR.split(fold(second))
    while len(first_parts) > 1 and len(second_parts) > 1 and first_parts[-1] == second_parts[-1]:
        del first_parts[-1], second_parts[-1]
    first_terms, second_terms = _terms(" ".join(first_parts)), _terms(" ".join(second_parts))
    return bool(first_terms and second_terms) and first_terms.isdisjoint(second_terms)


def _terms(title: str) -> set[str]:
    """Returns the starts of words, and pairs of characters in scripts that put no spaces between words."""
    stems = {word[:_STEM_LENGTH] for word in _WORD.findall(title) if len(word) >= _SHORTEST_WORD}
    return stems | set(_UNSPACED_PAIR.findall(title))
