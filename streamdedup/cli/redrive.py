"""`streamdedup redrive`: dead letters back to the input, after a fix."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from streamdedup.cli.operator import Since, connected, parse_since
from streamdedup.cli.terminal import plain_console, table_of
from streamdedup.errors import BrokerError, InputError, SettingsError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings

if TYPE_CHECKING:
    from streamdedup.ops.redrive import Redriver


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
            _send(console, redriver)
        else:
            _list(console, redriver)
    if redriver.sent_before:
        console.print(f"{redriver.sent_before:,} had been sent before.")
    if redriver.unmatched_ids:
        narrowed = " that match --code and --since" if codes or since else ""
        raise InputError(
            f"not among this app's dead letters{narrowed}: {printable(', '.join(sorted(redriver.unmatched_ids)))}; "
            "`streamdedup explain ID` shows where a message went, and `streamdedup release ID` delivers a duplicate"
        )


def _list(console: Console, redriver: "Redriver") -> None:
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


def _send(console: Console, redriver: "Redriver") -> None:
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
