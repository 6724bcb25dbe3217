"""`streamdedup forget`: erase messages from all that the app stores."""

from typing import Annotated

import typer

from streamdedup.cli.operator import Scope, connected
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings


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
