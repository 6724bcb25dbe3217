"""Gathers what `scan --report` shows. Texts wait in a temporary database, so memory does not grow with the input."""

import heapq
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from streamdedup.errors import StreamdedupError
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.scan.output import Totals, writing
from streamdedup.scan.page import BINS, Findings, Group, Pair, render

_PAIRS = 25
_GROUPS = 20
_COPIES_LISTED = 5
_LONGEST_TEXT = 4000
_LONGEST_TITLE = 200

_SCHEMA = """
CREATE TABLE originals (source, id, title, text);
CREATE INDEX originals_by_name ON originals (source, id);
CREATE TABLE copies (source, id, copy_id, copy_heading);
"""


class Report:
    def __init__(self, path: Path, inputs: Sequence[Path], match: MatchSettings) -> None:
        self._path, self._inputs, self._match = path, inputs, match
        with writing(path):
            path.touch()  # Fails now rather than after the whole scan.
        self._database = sqlite3.connect("")
        self._database.executescript(_SCHEMA)
        self._histogram = {"unique": [0] * BINS, "duplicate": [0] * BINS}
        # For each outcome, the verdicts whose similarity lies nearest to the other outcome.
        self._borderline: dict[str, list[tuple[float, int, Verdict, Document]]] = {"unique": [], "duplicate": []}
        self._count = 0

    def add(self, documents: Sequence[Document], verdicts: Sequence[Verdict]) -> None:
        originals, copies = [], []
        for document, verdict in zip(map(_abridged, documents), verdicts, strict=True):
            if verdict.is_duplicate:
                copies.append((verdict.original_source, verdict.duplicate_of, document.id, _heading(document)))
            else:
                originals.append((document.source, document.id, document.title, document.text))
            if verdict.similarity is not None:
                self._note(document, verdict, verdict.similarity)
        try:
            self._database.executemany("INSERT INTO originals VALUES (?, ?, ?, ?)", originals)
            self._database.executemany("INSERT INTO copies VALUES (?, ?, ?, ?)", copies)
        except sqlite3.OperationalError as error:
            raise StreamdedupError(f"cannot keep texts for the report: {error}; set TMPDIR to a larger disk") from None

    def write(self, totals: Totals) -> None:
        pairs = {
            outcome: [
                Pair(self._original(verdict.original_source, verdict.duplicate_of or verdict.updates), later, verdict)
                for *_, verdict, later in sorted(heap, reverse=True)
            ]
            for outcome, heap in self._borderline.items()
        }
        page = render(Findings(self._inputs, self._match, totals, self._histogram, self._largest_groups(), pairs))
        with writing(self._path):
            self._path.write_text(page, encoding="utf-8", errors="replace")

    def close(self) -> None:
        self._database.close()

    def _note(self, document: Document, verdict: Verdict, similarity: float) -> None:
        self._histogram[verdict.verdict][min(int(similarity * BINS), BINS - 1)] += 1
        self._count += 1
        heap = self._borderline[verdict.verdict]
        entry = (-similarity if verdict.is_duplicate else similarity, -self._count, verdict, document)
        (heapq.heappush if len(heap) < _PAIRS else heapq.heappushpop)(heap, entry)

    def _original(self, source: str | None, id: str | None) -> Document | None:
        """None if an earlier scan read it. A near miss is known by its source alone."""
        query = "SELECT id, text, title FROM originals WHERE source = ?1 AND (id = ?2 OR ?2 IS NULL)"
        row = self._database.execute(query, (source, id)).fetchone()
        return Document(*row) if row else None

    def _largest_groups(self) -> list[Group]:
        self._database.execute("CREATE INDEX copies_by_original ON copies (source, id)")
        largest = "SELECT source, id, count(*) FROM copies GROUP BY 1, 2 ORDER BY 3 DESC, min(rowid) LIMIT ?"
        first_copies = "SELECT copy_id, copy_heading FROM copies WHERE source IS ? AND id = ? ORDER BY rowid LIMIT ?"
        groups = []
        for source, id, size in self._database.execute(largest, (_GROUPS,)).fetchall():
            copies = self._database.execute(first_copies, (source, id, _COPIES_LISTED)).fetchall()
            original = self._original(source, id)
            groups.append(Group(id, _heading(original) if original else copies[0][1], size, copies))
        return groups


def _abridged(document: Document) -> Document:
    text = document.text if len(document.text) <= _LONGEST_TEXT else document.text[:_LONGEST_TEXT] + " […]"
    return Document(document.id, text, document.title[:_LONGEST_TITLE], source=document.source)


def _heading(document: Document) -> str:
    return document.title or document.text[:80]
