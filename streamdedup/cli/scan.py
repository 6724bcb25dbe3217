"""`streamdedup scan`: the engine on files, with no broker."""

import logging
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.cli.memory import collect_seldom
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.stories.settings import StorySettings

_CLOSED_PIPE = 141  # What a shell reports of any filter whose reader went away.


def scan(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE",
            help="JSON, CSV, Parquet, Excel, RSS, WARC, HTML or text, compressed or not; a folder or archive; "
            "or - for standard input.",
            readable=False,
        ),
    ],
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
    state: Annotated[Path | None, typer.Option(metavar="DIR", help="Keep the index here for later scans.")] = None,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Only ask the --state: judge each record alone, and remember nothing.")
    ] = False,
    no_resume: Annotated[
        bool, typer.Option("--no-resume", help="Count what an interrupted scan left in the --state as delivered.")
    ] = False,
    unique_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the unique records here.")] = None,
    duplicate_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the duplicates here.")] = None,
    dead_letter_out: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the dead letters here.")] = None,
    stories_out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each story's record here, as JSON Lines.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page to judge the result by.")
    ] = None,
    corrections: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Rows of id and verdict, to apply and to learn from.", readable=False),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress or summary.")] = False,
) -> None:
    """Judge the records of files, with no broker, and print one JSON verdict for each."""
    from streamdedup.scan.job import run_scan
    from streamdedup.scan.outputs import Destinations

    collect_seldom()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # So a temporary index is removed.
    sys.unraisablehook = _repeat_lost_signal
    logging.basicConfig(format="%(message)s")
    logging.getLogger("streamdedup").setLevel(logging.WARNING if quiet else logging.INFO)
    records = {"unique": unique_out, "duplicate": duplicate_out, "dead-letter": dead_letter_out}
    destinations = Destinations(
        sys.stdout.buffer,
        {outcome: path for outcome, path in records.items() if path},
        report,
        # A bar would be torn by verdicts printed to the same terminal.
        progress=not quiet and sys.stderr.isatty() and not sys.stdout.isatty(),
        stories=stories_out,
    )
    try:
        totals = run_scan(
            files,
            destinations,
            feed,
            match,
            index,
            state,
            stories,
            read_only=read_only,
            resume=not no_resume,
            corrections=corrections,
        )
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes it again on the way out.
        raise typer.Exit(_CLOSED_PIPE) from None
    if not quiet:
        print(totals.describe(), file=sys.stderr)


def _repeat_lost_signal(lost: "sys.UnraisableHookArgs") -> None:
    """Sends a signal again if its exception was swallowed, as happens in a callback while Numba loads a kernel."""
    if isinstance(lost.exc_value, SystemExit | KeyboardInterrupt):
        number = signal.SIGTERM if isinstance(lost.exc_value, SystemExit) else signal.SIGINT
        threading.Timer(0.05, os.kill, (os.getpid(), number)).start()
    else:
        sys.__unraisablehook__(lost)
