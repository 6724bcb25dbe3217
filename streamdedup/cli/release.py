"""`streamdedup release`: deliver a message that was wrongly withheld."""

from typing import Annotated

import typer

from streamdedup.cli.operator import Since, connected, parse_since
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings
from streamdedup.stories.settings import StorySettings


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
    scope: Annotated[str | None, typer.Option(metavar="TEXT", help="The one in this scope.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="TOPIC:PARTITION:OFFSET", help="The one at this place in the input.")
    ] = None,
    since: Since = None,
) -> None:
    """Deliver a duplicate to `unique` after all, once, and index it so that it keeps its own copies.

    Give it the settings that `run` has. A running owner pauses for a few seconds while it picks the change up.
    """
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.ops.release import Releaser, Request

    topics.require_inputs()
    request = Request(name, scope, source, parse_since(since))
    with connected(app) as (cluster, browser), RecordReader(feed) as reader:
        config = AppConfig(app, topics, feed=feed, match=match, index=index, stories=stories)
        outcome = Releaser(cluster, browser, config, reader).release(request)
    subject = f"{outcome.withheld.dedup['id']} ({outcome.withheld.dedup['source']})"
    if outcome.verdict is None:
        print(printable(f"{subject} was already released."))
    else:
        print(printable(f"Released {subject} to {topics.unique_topic}, as story {outcome.verdict.story}."))
