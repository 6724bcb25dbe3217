"""The operator's commands, which work on an app through Kafka. `explain` has a module of its own."""

import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from msgspec.structs import replace
from rich.console import Console
from rich.padding import Padding
from rich.progress import Progress
from rich.table import Column, Table
from rich.text import Text

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.terminal import plain_console, table_of
from streamdedup.errors import BrokerError, InputError, SettingsError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document
from streamdedup.monitor.logs import configure_logging, printable
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, ServiceSettings, TopicSettings, parse_start
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.kafka.cluster import Cluster
    from streamdedup.ops.doctor.needs import Finding
    from streamdedup.ops.redrive import Redriver
    from streamdedup.service.browse import Browser
    from streamdedup.service.corrections.desk import Outcome

_FINDING_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}
_PROGRESS_SECONDS = 10

Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Look only from this time on: 2024-05-01T08:00Z, or a time ago such as 2d."),
]
Scope = Annotated[str | None, typer.Option(metavar="TEXT", help="Only in this scope.")]
Source = Annotated[
    str | None, typer.Option(metavar="TOPIC:PARTITION:OFFSET", help="The one at this place in the input.")
]


def parse_since(text: str | None) -> datetime | None:
    try:
        start = parse_start(text or "earliest")
    except SettingsError as error:
        raise SettingsError(f"--since: {error}") from None
    if isinstance(start, datetime):
        return start
    return None if start == "earliest" else datetime.now(UTC)


@contextmanager
def connected(settings: AppSettings) -> Iterator[tuple["Cluster", "Browser"]]:
    """Connects, or raises `BrokerError`. On a terminal, the browser shows the progress of each scan.

    SIGTERM then ends the command as Ctrl-C does, which aborts an open transaction and removes a temporary index.
    """
    from streamdedup.kafka.cluster import Cluster
    from streamdedup.service.browse import Browser

    errors = Console(stderr=True)
    progress = Progress(console=errors, transient=True, redirect_stdout=False, disable=not errors.is_terminal)
    task = progress.add_task("Reading")

    def show(done: int, total: int) -> None:
        progress.update(task, completed=done, total=total)
        if done < total:
            progress.start()
        elif progress.live.is_started:
            progress.stop()

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, signal.SIGTERM, earlier)
        cluster = stack.enter_context(Cluster(settings))
        configure_logging(LogSettings(log_level="warning"), cluster.clients.secrets)
        cluster.connect()
        stack.callback(show, 1, 1)
        yield cluster, Browser(cluster, show)


def doctor(
    app: AppSettings,
    topics: TopicSettings,
    service: ServiceSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
    # Nothing in Kafka depends on these. They are taken, and so checked, for `run`'s whole command line to work here.
    api: ApiSettings,
    monitoring: MonitorSettings,
    logs: LogSettings,
) -> None:
    """Check the topics, groups, transactional ids and ACLs that `run` would need, and try reading some input.

    Give it `run`'s --config file, or the same options. It changes nothing, and is safe beside a running service.
    """
    from streamdedup.ops.doctor.doctor import Doctor

    config = AppConfig(app, topics, service, feed, match, index, stories)
    config.require_runnable()
    api.read_token()
    api.read_write_token()
    console = plain_console()
    with connected(app) as (cluster, browser):
        console.print(f"Connected to {', '.join(app.bootstrap_servers)}.")
        checks = Doctor(cluster, browser, config)
        acls = [(acl.kind, acl.name, ", ".join(acl.operations)) for acl in checks.needs.acls]
        console.print("\nACLs needed (* is a prefix; add Create for each topic that `run` is to create)", style="bold")
        console.print(table_of(("resource", "name", "operations"), acls))
        problems = sum(_show_findings(console, title, findings) for title, findings in checks.sections().items())
    if problems:
        raise BrokerError(f"{problems} problem(s) would keep `run` from working; see above")
    console.print("\nNo problems found.")


def _show_findings(console: Console, title: str, findings: Iterable["Finding"]) -> int:
    """Prints one section, and returns how many of its findings are problems."""
    table = Table.grid(Column(width=7), Column(overflow="fold", max_width=40), Column(overflow="fold"), padding=(0, 2))
    problems = 0
    for level, subject, detail in findings:
        table.add_row(Text(level if subject else "", _FINDING_COLOURS[level]), printable(subject), printable(detail))
        if level == "problem":
            problems += 1
    console.print(f"\n{title}", style="bold")
    console.print(Padding.indent(table, 1))
    return problems


def seed(
    files: Annotated[list[Path], typer.Argument(metavar="FILE", help="History, oldest first; - is standard input.")],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
) -> None:
    """Load history into a stopped app's index, so that copies of it are caught. Nothing is written to the outputs.

    Give it the settings that `run` has. Name a --time-field to keep the records' own times; without one they count
    as published now.
    """
    from streamdedup.ops.seed import seed_documents

    counts: Counter[str] = Counter()
    config = AppConfig(app, topics, feed=feed, match=match, index=index, stories=stories)
    with connected(app) as (cluster, _):
        for batch_counts in seed_documents(cluster, config, _history_in(files, feed, counts)):
            counts += batch_counts
    expired = f", {counts['expired']:,} older than the window" if counts["expired"] else ""
    print(
        f"Seeded app {app.app_id}: {counts['indexed']:,} indexed, "
        f"{counts['known']:,} already known, {counts['skipped']:,} skipped{expired}."
    )


def _history_in(files: list[Path], feed: FeedSettings, counts: Counter[str]) -> Iterator[list[Document]]:
    """Yields batches of documents that all have a time. It counts the records that it skips, and shows the first."""
    from streamdedup.feeds.files.reading import read_batches

    shown_at = time.monotonic()
    for readings in read_batches(files, feed):
        now, batch = int(time.time() * 1000), []
        for reading in readings:
            if isinstance(reading, Document):
                batch.append(replace(reading, time=now) if reading.time is None else reading)
                continue
            if not counts["skipped"]:
                print(printable(f"skipping {reading.id}: {reading.reason}"), file=sys.stderr)
            counts["skipped"] += 1
        yield batch
        if time.monotonic() > shown_at + _PROGRESS_SECONDS:
            shown_at = time.monotonic()
            print(f"{counts.total():,} records so far", file=sys.stderr)


def forget(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="A message's id, its URL, or its source.")],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    scope: Scope = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be forgotten.")] = False,
) -> None:
    """Erase messages, delivered or withheld, from the index, the decision log, stories and corrections.

    A running owner pauses for a few seconds while it picks the change up.
    """
    from streamdedup.ops.forget import forget_messages

    erased, known = set[str](), set[str]()
    with connected(app) as (cluster, _):
        config = AppConfig(app, topics, feed=feed, match=match)
        for name, messages in forget_messages(cluster, config, set(ids), scope, dry_run):
            known.add(name)
            for message in messages:
                erased.add(name)
                print(printable(f"{'Would forget' if dry_run else 'Forgot'} {message.id} ({message.source})."))
    for name in sorted(known - erased):
        print(printable(f"{name} was already forgotten."))
    if missing := set(ids) - known:
        where = f"app {app.app_id}" if scope is None else f"app {app.app_id}, in scope {scope!r}"
        problem = printable(f"not in the index of {where}: {', '.join(sorted(missing))}")
        raise InputError(f"{problem}; a message is stored only for one window")


def correct(
    ids: Annotated[list[str], typer.Argument(metavar="ID", help="A message's id. It means the newest that has it.")],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    verdict: Annotated[
        Literal["unique", "duplicate"] | None, typer.Option("--as", help="The verdict that it should have.")
    ] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Take its correction back instead.")] = False,
    scope: Scope = None,
    source: Source = None,
) -> None:
    """Correct or confirm a verdict, so that its like is judged rightly from then on.

    A withheld message that is corrected is delivered, once. A delivered one becomes a copy within its story.
    """
    from streamdedup.decisions.corrections import Correction
    from streamdedup.ops.correct import Corrections

    if (verdict is not None) == undo:
        raise SettingsError("give either --as unique, --as duplicate or --undo")
    ids = list(dict.fromkeys(ids))
    with connected(app) as (cluster, browser):
        corrections = Corrections(cluster, browser, AppConfig(app, topics, feed=feed, match=match))
        outcomes = corrections.submit([Correction(id, scope or "", verdict, source or "") for id in ids])
    refused = []
    for id, outcome in zip(ids, outcomes, strict=True):
        if outcome.problem:
            refused.append(f"cannot correct {id!r}: {outcome.problem}")
        else:
            print(printable(f"{id} ({outcome.source})" if outcome.source else id), _what_happened(outcome, verdict))
    if refused:
        advice = "; if the feed has scopes, give --scope" if scope is None and "has that id" in refused[0] else ""
        raise InputError(printable("; ".join(refused) + advice))


def _what_happened(outcome: "Outcome", verdict: str | None) -> str:
    if verdict is None:
        return "is as the judge left it." if outcome.changed else "had no correction."
    if outcome.delivered:
        return f"was delivered, as story {outcome.story}."
    return f"is marked {verdict}." if outcome.changed else f"was already marked {verdict}."


def release(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A duplicate's id, or its TOPIC:PARTITION:OFFSET in the input.")
    ],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
    scope: Scope = None,
    source: Source = None,
    since: Since = None,
) -> None:
    """Find a message in the duplicate topic, even one that has left the window, and correct it as unique."""
    from streamdedup.decisions.corrections import Correction
    from streamdedup.ops.correct import Corrections

    topics.require_inputs()
    start, config = parse_since(since), AppConfig(app, topics, feed=feed, match=match, index=index, stories=stories)
    with connected(app) as (cluster, browser):
        corrections = Corrections(cluster, browser, config)
        withheld, outcome = corrections.find_withheld(name, scope, source, start), None
        id, place = withheld.dedup["id"], withheld.dedup["source"]
        if not corrections.has_receipt(withheld):
            correction = Correction(id, corrections.scope_of(withheld), "unique", place)
            (outcome,) = corrections.submit([correction], withheld.dedup.get("released", withheld.record.source))
    if outcome and outcome.problem:
        raise InputError(printable(f"{id} ({place}) was not released: {outcome.problem}"))
    if outcome and outcome.delivered:
        print(printable(f"Released {id} ({place}) to {topics.unique_topic}, as story {outcome.story}."))
    else:
        print(printable(f"{id} ({place}) was already released."))


def redrive(
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    codes: Annotated[
        list[str] | None, typer.Option("--code", metavar="CODE", help="Only this kind, such as no-text. Repeatable.")
    ] = None,
    ids: Annotated[list[str] | None, typer.Option("--id", metavar="ID", help="Only this message. Repeatable.")] = None,
    since: Since = None,
    send: Annotated[bool, typer.Option("--send", help="Send them. Without it, they are only listed.")] = False,
) -> None:
    """List dead letters or, with --send, put them back in their input topic. An app id sends none twice.

    Every other reader of the input will see them again too.
    """
    from streamdedup.monitor.metrics import DEAD_LETTER_CODES
    from streamdedup.ops.redrive import Redriver, Selection

    topics.require_inputs()
    if unknown := set(codes or ()) - set(DEAD_LETTER_CODES):
        raise SettingsError(f"--code: {min(unknown)!r} is not one of {', '.join(DEAD_LETTER_CODES)}")
    console, selection = plain_console(), Selection(set(codes or ()), set(ids or ()), parse_since(since))
    with connected(app) as (cluster, browser):
        redriver = Redriver(cluster, browser, AppConfig(app, topics, feed=feed), selection)
        if send:
            _send_dead_letters(console, redriver)
        else:
            _list_dead_letters(console, redriver)
    if redriver.sent_before:
        console.print(f"{redriver.sent_before:,} had been sent before.")
    if redriver.unmatched_ids:
        narrowed = " that match --code and --since" if codes or since else ""
        raise InputError(
            f"not among this app's dead letters{narrowed}: {printable(', '.join(sorted(redriver.unmatched_ids)))}; "
            "`streamdedup explain ID` shows where a message went, and `streamdedup release ID` delivers a duplicate"
        )


def _list_dead_letters(console: Console, redriver: "Redriver") -> None:
    counts: Counter[str] = Counter()
    examples: dict[str, dict[str, str]] = {}
    for letter in redriver.waiting():
        code = letter.dedup.get("code", "")
        counts[code] += 1
        examples[code] = letter.dedup
    if not counts:
        console.print("No such dead letters are waiting.")
        return
    rows = [
        (code, f"{count:,}", examples[code]["id"], examples[code]["reason"]) for code, count in counts.most_common()
    ]
    console.print(table_of(("code", "count", "for example", "its reason"), rows))
    console.print(f"\nNothing was sent. Once the cause is fixed, add --send to send them: {counts.total():,} in all.")


def _send_dead_letters(console: Console, redriver: "Redriver") -> None:
    try:
        redriver.send()
    finally:
        console.print(f"Sent {redriver.sent:,} back to the input.")
    if superseded := redriver.superseded:
        source, cause = min(superseded.items())
        console.print(f"Left {len(superseded):,} that would undo what came later, such as {source}: {cause}.")
    if lost := redriver.lost:
        raise BrokerError(
            f"{len(lost):,} could not be sent, such as {min(lost)}: the dead letter has no value, "
            "and the input no longer has one either"
        )
