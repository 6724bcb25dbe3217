"""`streamdedup scan`: the engine on files, with no broker."""

import logging
import os
import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.cli.memory import collect_seldom
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.stories.settings import StorySettings

_CLOSED_PIPE = 141  # What a shell reports of any filter whose reader went away.
_STUCK_SECONDS = 2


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
            check_stop=_Signals().check,
        )
    except BrokenPipeError:
        _discard_output()
        raise typer.Exit(_CLOSED_PIPE) from None
    signal.alarm(0)  # A signal that came too late to stop the scan does not make it a failure.
    if not quiet:
        print(totals.describe(), file=sys.stderr)


class _Signals:
    """Turns SIGINT and SIGTERM into a SystemExit that `check` raises, so that the scan cleans up after itself.

    An exception from a signal handler could land anywhere: NumPy and Numba can swallow it, and it can leave a lock
    held that the clean-up then waits for. So only a scan that is stuck, as on a full pipe, is interrupted in that way.
    """

    def __init__(self) -> None:
        self._received = 0
        signal.signal(signal.SIGALRM, lambda *_: self.check())
        signal.signal(signal.SIGTERM, self._note)
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # A shell makes its background jobs ignore it.
            signal.signal(signal.SIGINT, self._note)

    def check(self) -> None:
        """Raises SystemExit if a signal has come. After that, another one ends the process at once."""
        if self._received:
            signal.alarm(0)
            signal.signal(self._received, signal.SIG_DFL)
            _discard_output()
            sys.exit(128 + self._received)

    def _note(self, number: int, _frame: object) -> None:
        self._received = number
        signal.alarm(_STUCK_SECONDS)


def _discard_output() -> None:
    """Python flushes standard output on the way out, which would fail on a closed pipe and wait on a full one."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
