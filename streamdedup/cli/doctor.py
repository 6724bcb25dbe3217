"""`streamdedup doctor`: what a configuration needs from Kafka, and whether it has it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.operator import connected
from streamdedup.cli.terminal import plain_console, table_of
from streamdedup.errors import BrokerError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, ServiceSettings, TopicSettings
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.ops.doctor.needs import Finding

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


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
    console = plain_console()
    with connected(app) as (cluster, browser):
        console.print(f"Connected to {', '.join(app.bootstrap_servers)}.")
        checks = Doctor(cluster, browser, config)
        acls = [(acl.kind, acl.name, ", ".join(acl.operations)) for acl in checks.needs.acls]
        console.print("\nACLs needed (* is a prefix; add Create for each topic that `run` is to create)", style="bold")
        console.print(table_of(("resource", "name", "operations"), acls))
        problems = sum(_show(console, title, findings) for title, findings in checks.sections().items())
    if problems:
        raise BrokerError(f"{problems} problem(s) would keep `run` from working; see above")
    console.print("\nNo problems found.")


def _show(console: Console, title: str, findings: Iterable["Finding"]) -> int:
    """Prints one section, and returns how many of its findings are problems."""
    table = Table.grid(Column(width=7), Column(overflow="fold", max_width=40), Column(overflow="fold"), padding=(0, 2))
    problems = 0
    for level, subject, detail in findings:
        table.add_row(Text(level if subject else "", _COLOURS[level]), printable(subject), printable(detail))
        if level == "problem":
            problems += 1
    console.print(f"\n{title}", style="bold")
    console.print(Padding.indent(table, 1))
    return problems
