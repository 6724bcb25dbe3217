"""Shows the verdict on a pair, the evidence for it, and the differences."""

import unicodedata

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamdedup.engine.engine import Engine
from streamdedup.methods.base import COPY, UPDATE, Pairs, Side
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.text.diff import diff

# The brackets carry the meaning where there is no colour.
_MARKS = {"dropped": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
_CONTEXT = 60
_LONGEST_CHANGE = 2000


def show_pair(console: Console, earlier: Document, later: Document, match: MatchSettings) -> None:
    pair = [Document(document.id, document.text, document.title) for document in (earlier, later)]
    with Engine(match=match) as engine:
        method, prints = engine.analyzer.method, engine.analyzer.method.fingerprint(pair)
        verdict = engine.decide(engine.prepare(pair)).verdicts[1]
    sides = (Side(prints.sketches[row : row + 1], prints.evidence.spans(slice(row, row + 1))) for row in (1, 0))
    pairs = Pairs(next(sides), next(sides), np.array([earlier.id == later.id]), np.array([np.nan]))
    relations, similarities, _, findings = method.judge(pairs)

    reason = method.reasons(findings)[0]
    if (relations[0] == COPY and not verdict.is_duplicate) or (relations[0] == UPDATE and verdict.updates is None):
        reason = f"they share no index key, so a feed would not compare them; otherwise: {reason}"
    outcome = verdict.verdict + (", an update of the earlier text" if verdict.updates is not None else "")
    rows = {"reason": reason, "similarity": f"{similarities[0]:.3f}", **method.details(findings[0])}
    table = Table.grid(padding=(0, 2))
    table.add_row("verdict", Text(outcome, "bold yellow" if verdict.is_duplicate else "bold green"))
    for label, value in (rows | {"fingerprints": " ".join(prints.in_hex())}).items():
        table.add_row(label, Text(value))
    console.print(table)
    for old, new in ((earlier.title, later.title), (earlier.text, later.text)):
        if old or new:
            console.print()
            console.print(_marked(old, new))


def _marked(earlier: str, later: str) -> Text:
    shown = Text()
    for change, piece in diff(earlier, later):
        opening, closing, style = _MARKS.get(change, ("", "", ""))
        keep = _CONTEXT if change == "same" else _LONGEST_CHANGE // 2
        short = piece if len(piece) <= 3 * keep else f"{piece[:keep]} … {piece[-keep:]}"
        shown.append(opening + _printable(short) + closing, style)
    return shown


def _printable(text: str) -> str:
    """A message must not be able to steer the terminal."""
    return "".join("\ufffd" if c not in "\n\t" and unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
