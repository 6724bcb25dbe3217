"""`streamdedup evaluate`: the matching, scored on a user's own labelled pairs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

from streamdedup.cli.terminal import plain_console
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable

if TYPE_CHECKING:
    from streamdedup.scan.evaluation import Evaluation


def evaluate(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="PAIRS", help="Labelled pairs, in any format that `scan` reads.", readable=False),
    ],
    feed: FeedSettings,
    match: MatchSettings,
    earlier_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the first message is.", show_default="text_a or the like")
    ] = None,
    later_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the second message is.", show_default="text_b or the like")
    ] = None,
    label_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="Where the label is.", show_default="label or the like")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page that shows the mistakes as diffs.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Count the copies caught and the stories swallowed at each threshold, on pairs that you have labelled.

    A row has two messages and a label: copy, different or update.
    """
    from streamdedup.scan.evaluation import run_evaluation
    from streamdedup.scan.pairs import PairColumns

    evaluation = run_evaluation(files, PairColumns(earlier_field, later_field, label_field), feed, match, report)
    if as_json:
        print(json.dumps(evaluation.to_dict()))
    else:
        _show(evaluation)


def _show(evaluation: "Evaluation") -> None:
    columns = [Column(heading, justify="right") for heading in evaluation.headings]
    table = Table(*columns, "", box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for result in evaluation.results:
        table.add_row(*evaluation.cells(result), result.note, style="bold" if result.is_chosen else None)
    console = plain_console()
    console.print(evaluation.summary)
    for line in evaluation.left_out:
        console.print(f"  {printable(line)}", soft_wrap=True)
    console.print()
    console.print(table)
