"""`streamdedup correct` and `streamdedup release`: put a wrong verdict right."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from streamdedup.cli.operator import Scope, Since, connected, parse_since
from streamdedup.errors import InputError, SettingsError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.service.corrections.desk import Outcome

Source = Annotated[
    str | None, typer.Option(metavar="TOPIC:PARTITION:OFFSET", help="The one at this place in the input.")
]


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
