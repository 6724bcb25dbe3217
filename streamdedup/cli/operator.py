"""What the operator's commands share: a connection, `--since` and `--scope`."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from streamdedup.errors import SettingsError
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings
from streamdedup.service.settings import AppSettings, parse_start

if TYPE_CHECKING:
    from streamdedup.kafka.cluster import Cluster
    from streamdedup.service.browse import Browser

Since = Annotated[
    str | None,
    typer.Option(metavar="WHEN", help="Look only from this time on: 2024-05-01T08:00Z, or a time ago such as 2d."),
]
Scope = Annotated[str | None, typer.Option(metavar="TEXT", help="Only in this scope.")]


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
