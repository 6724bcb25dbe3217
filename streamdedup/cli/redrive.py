"""`streamdedup redrive`: dead letters back to the input, after a fix."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from streamdedup.cli.operator import Since, connected, parse_since, plain_console, require_inputs, table_of
from streamdedup.errors import BrokerError, SettingsError
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import TopicSettings

if TYPE_CHECKING:
    from streamdedup.ops.browse import Output


def redrive(
    cluster: AppSettings,
    topics: TopicSettings,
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
    from streamdedup.ops.redrive import Choice, Redriver

    require_inputs(topics)
    for code in set(codes or ()) - set(DEAD_LETTER_CODES):
        raise SettingsError(f"--code: {code!r} is not one of {', '.join(DEAD_LETTER_CODES)}")
    console, choice = plain_console(), Choice(set(codes or ()), set(ids or ()), parse_since(since))
    with connected(cluster) as (connection, browser):
        redriver = Redriver(connection, browser, topics)
        if send:
            _report_sending(console, redriver.send(choice))
        else:
            _list(console, redriver.waiting(choice))


def _list(console: Console, letters: Iterable["Output"]) -> None:
    counts: Counter[str] = Counter()
    examples: dict[str, dict[str, str]] = {}
    for letter in letters:
        code = letter.facts.get("code", "")
        counts[code] += 1
        examples[code] = letter.facts
    if not counts:
        console.print("No such dead letters are waiting.")
        return
    rows = [
        (code, f"{count:,}", examples[code]["id"], examples[code]["reason"]) for code, count in counts.most_common()
    ]
    console.print(table_of(("code", "count", "for example", "its reason"), rows))
    console.print(f"\nNothing was sent. Once the cause is fixed, add --send to send these {counts.total():,}.")


def _report_sending(console: Console, outcomes: Iterable[tuple["Output", bool]]) -> None:
    sent, missing = 0, []
    try:
        for letter, was_sent in outcomes:
            sent += was_sent
            missing += [] if was_sent else [letter.facts["source"]]
    finally:
        console.print(f"Sent {sent:,} back to the input.")
    if missing:
        raise BrokerError(
            f"{len(missing):,} could not be sent, such as {missing[0]}: the dead letter has no value, "
            "and the input no longer has one either"
        )
