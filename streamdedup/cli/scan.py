"""The commands that need no broker: `scan`, `compare`, `evaluate` and `idf`."""

import json
import logging
import os
import signal
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

from streamdedup.cli.memory import collect_seldom, keep_freed_memory
from streamdedup.cli.terminal import plain_console, show_pair
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, RawRecord, Reading, Rejection
from streamdedup.monitor.logs import printable
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.scan.evaluation import Evaluation

_CLOSED_PIPE = 141  # What a shell reports of any filter whose reader went away.
_STUCK_SECONDS = 2
_FILE_SUFFIXES = (".txt", ".html", ".htm", ".json", ".jsonl", ".md")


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

    keep_freed_memory()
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


def compare(
    earlier: Annotated[str, typer.Argument(metavar="TEXT_OR_FILE", help="The message that came first.")],
    later: Annotated[str, typer.Argument(metavar="TEXT_OR_FILE", help="The message to judge.")],
    feed: FeedSettings,
    match: MatchSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Show the verdict on two messages, the evidence, and their differences. Each is text, HTML or a JSON record."""
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.scan.comparison import compare_pair

    raws = [
        RawRecord(_bytes_of(earlier, feed), "the first message"),
        RawRecord(_bytes_of(later, feed), "the second message"),
    ]
    with RecordReader(feed) as reader:
        first, second = (_require_document(result, raw) for result, raw in zip(reader.read(raws), raws, strict=True))
    if as_json:
        print(json.dumps(compare_pair(first, second, match).to_dict()))
    else:
        show_pair(plain_console(), first, second, match)


def _bytes_of(argument: str, feed: FeedSettings) -> bytes:
    """Returns the file's bytes if the argument names one, and otherwise its own.

    What looks like a file's name must be one: comparing a mistyped name would give a confident, wrong answer.
    """
    looks_like_a_file = argument.lower().endswith(_FILE_SUFFIXES) and " " not in argument and "://" not in argument
    # Unlike Path's, these take a text of any length. A pipe, as from <(...), counts as a file.
    is_file = os.path.exists(argument) and not os.path.isdir(argument)  # noqa: PTH110, PTH112
    if not (is_file or looks_like_a_file):
        return os.fsencode(argument)
    try:
        with Path(argument).open("rb") as file:
            return file.read(feed.max_record_size + 1)
    except OSError as error:
        raise InputError(f"cannot read {argument}: {error.strerror}") from None


def _require_document(result: Reading, raw: RawRecord) -> Document:
    if isinstance(result, Rejection):
        raise InputError(f"{raw.source} would be a dead letter: {result.reason}")
    return result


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
        _show_evaluation(evaluation)


def _show_evaluation(evaluation: "Evaluation") -> None:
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


def idf(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="Anything that `scan` reads.", readable=False)],
    feed: FeedSettings,
    match: MatchSettings,
    least_count: Annotated[int, typer.Option(metavar="N", min=1, help="Leave out words in fewer documents.")] = 2,
) -> None:
    """Print an IDF table of the words in these files, cut as --segmenter and --user-dictionary say."""
    from streamdedup.feeds.files.reading import read_batches
    from streamdedup.text.segmenters import build_segmenter
    from streamdedup.text.weights import idf_lines
    from streamdedup.text.words import list_words

    segmenter = build_segmenter(match.segmenter, match.user_dictionary)
    documents_with: Counter[str] = Counter()
    documents = unread = 0
    for results in read_batches(files, feed):
        texts = [f"{result.title}\n{result.text}" for result in results if isinstance(result, Document)]
        documents += len(texts)
        unread += len(results) - len(texts)
        for words in list_words(texts, segmenter):
            documents_with.update(set(words))
    if not documents:
        raise InputError("no record has any text; `streamdedup scan` on the same files says why")
    sys.stdout.buffer.writelines(line.encode() for line in idf_lines(documents_with, documents, least_count))
    print(
        f"{documents:,} documents, {len(documents_with):,} distinct words, {unread:,} records unread", file=sys.stderr
    )
