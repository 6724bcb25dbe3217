"""Shows the verdict on a pair, the evidence for it, and the differences."""

import unicodedata

from rich.console import Console
from rich.table import Table
from rich.text import Text

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.scan.comparison import compare_pair
from streamdedup.text.diff import Change

# The brackets carry the meaning where there is no colour.
_MARKS = {"dropped": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
# The characters shown at each end of a long piece.
_KEPT_OF_SAME = 60
_KEPT_OF_CHANGED = 1000


def show_pair(console: Console, earlier: Document, later: Document, match: MatchSettings) -> None:
    comparison = compare_pair(earlier, later, match)
    outcome = comparison.verdict + (", an update of the earlier text" if comparison.is_update else "")
    rows = {
        "reason": comparison.reason,
        "score": f"{comparison.score:.3f}",
        "similarity": f"{comparison.similarity:.3f}",
        **comparison.evidence,
        "fingerprints": " ".join(comparison.fingerprints),
    }
    table = Table.grid(padding=(0, 2))
    table.add_row("verdict", Text(outcome, "bold yellow" if comparison.verdict == "duplicate" else "bold green"))
    for label, value in rows.items():
        table.add_row(label, Text(value))
    console.print(table)
    for pieces in (comparison.title_diff, comparison.text_diff):
        if pieces:
            console.print()
            console.print(_marked(pieces))


def _marked(pieces: list[tuple[Change, str]]) -> Text:
    """Returns the text with its changes marked, and the middle of each long piece left out."""
    shown = Text()
    for change, piece in pieces:
        opening, closing, style = _MARKS.get(change, ("", "", ""))
        kept = _KEPT_OF_SAME if change == "same" else _KEPT_OF_CHANGED
        short = piece if len(piece) <= 3 * kept else f"{piece[:kept]} … {piece[-kept:]}"
        shown.append(opening + _printable(short) + closing, style)
    return shown


def _printable(text: str) -> str:
    """Replaces control characters, so that a message cannot steer the terminal."""
    return "".join("\ufffd" if c not in "\n\t" and unicodedata.category(c) in ("Cc", "Cs") else c for c in text)
