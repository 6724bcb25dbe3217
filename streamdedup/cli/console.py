"""Printing text from the feed, which must not be taken for markup or steer the terminal."""

from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Column, Table

from streamdedup.monitor.logs import printable


def plain_console() -> Console:
    """Returns a console that prints text as it is, never as Rich's markup."""
    return Console(markup=False, highlight=False, emoji=False)


def table_of(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> Table:
    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    return table
