"""Prints tables and compared pairs. Text from the feed is never taken for markup, and cannot steer the terminal."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.monitor.logs import printable

# The brackets carry the meaning where there is no colour.
_MARKS = {"dropped": ("[-", "-]", "red"), "added": ("{+", "+}", "green")}
# The characters shown at each end of a long piece.
_KEPT_OF_SAME = 60
_KEPT_OF_CHANGED = 1000


def plain_console() -> Console:
    """Returns a console that prints text as it is, never as Rich's markup."""
    return Console(markup=False, highlight=False, emoji=False)


def table_of(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Table:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    return table


def show_pair(console: Console, earlier: Document, later: Document, match: MatchSettings) -> None:
    """Prints the verdict on a pair, the evidence for it, and the differences."""
    from streamdedup.scan.comparison import compare_pair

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


def _marked(pieces: Sequence[tuple[str, str]]) -> Text:
    """Returns the text with its changes marked, and the middle of each long piece left out."""
    shown = Text()
    for change, piece in pieces:
        opening, closing, style = _MARKS.get(change, ("", "", ""))
        kept = _KEPT_OF_SAME if change == "same" else _KEPT_OF_CHANGED
        short = piece if len(piece) <= 3 * kept else f"{piece[:kept]} … {piece[-kept:]}"
        escaped = re.sub(r"[^\n\t]+", lambda line: printable(line[0]), short)
        shown.append(opening + escaped + closing, style)
    return shown
