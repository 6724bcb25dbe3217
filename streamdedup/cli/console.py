"""`streamdedup console`: the console and the API on what `scan --state` stored, with no broker."""

import signal
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.api.settings import ApiSettings
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings, MonitorSettings

_DEFAULT_PORT = 9470


def console(
    state: Annotated[Path, typer.Option(metavar="DIR", help="The directory that `scan --state` wrote.")],
    api: ApiSettings,
) -> None:
    """Browse what a scan withheld, and why. The port is 9470 unless --api-port names another.

    With a write token, corrections are stored in the directory, and teach later scans.
    """
    from streamdedup.api.history import History
    from streamdedup.api.server import ApiServer
    from streamdedup.api.shards import Shards, StoredShard
    from streamdedup.engine.engine import Engine
    from streamdedup.monitor.monitor import Monitor

    if api.api_port is None:
        api = replace(api, api_port=_DEFAULT_PORT)
    tokens = api.read_token(), api.read_write_token()
    configure_logging(LogSettings(log_level="warning"), filter(None, tokens))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with ExitStack() as stack, suppress(KeyboardInterrupt):
        engine = stack.enter_context(Engine.open_stored(state, read_only=tokens[1] is None))
        shards, shard = Shards(), StoredShard(engine)
        shards.set_topology(1, lambda _: 0)
        shards.submit = shard.correct
        stack.enter_context(shards.offer(0, shard))
        feed = FeedSettings(scope_field=("scope",) if History(shards).scopes() else ())
        unserved = Monitor(MonitorSettings(), "console", "all", "")
        server = stack.enter_context(ApiServer(api, feed, shards, unserved))
        print(f"The console is at {server.url} until Ctrl-C.", flush=True)
        threading.Event().wait()
