"""`streamdedup forget`: take documents out of the index."""

from typing import Annotated

import typer

from streamdedup.cli.operator import connected
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings


def forget(
    ids: Annotated[
        list[str],
        typer.Argument(metavar="ID", help="As in a duplicate's dedup-duplicate-of or dedup-original-source header."),
    ],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    scope: Annotated[str | None, typer.Option(metavar="TEXT", help="Only in this scope, not in all.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would be forgotten.")] = False,
) -> None:
    """Take documents out of every replica's index, so that they stop suppressing copies, and erase their titles.

    A running owner pauses for a few seconds while it picks the change up.
    """
    from streamdedup.ops.forget import Forgetter

    missing = set(ids)
    with connected(app) as (cluster, browser):
        forgetter = Forgetter(cluster, browser, AppConfig(app, topics, feed=feed, match=match))
        for entry in forgetter.forget(set(ids), scope, dry_run):
            print(printable(f"{'Would forget' if dry_run else 'Forgot'} {entry.id} ({entry.source})."))
            missing -= {entry.id, entry.source}
    if missing:
        where = f"app {app.app_id}" if scope is None else f"app {app.app_id}, in scope {scope!r}"
        raise InputError(
            printable(f"not in the index of {where}: {', '.join(sorted(missing))}; ")
            + "only unique messages are indexed, and only for one window"
        )
