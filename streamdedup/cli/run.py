"""The commands that serve until they are stopped: `run`, `demo` and `console`."""

import faulthandler
import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.memory import collect_seldom, share_one_heap
from streamdedup.cli.terminal import plain_console
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings, MonitorSettings
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, ServiceSettings, TopicSettings
from streamdedup.stories.settings import StorySettings

_CONSOLE_PORT = 9470


def run(
    app: AppSettings,
    topics: TopicSettings,
    service: ServiceSettings,
    feed: FeedSettings,
    match: MatchSettings,
    index: IndexSettings,
    stories: StorySettings,
    api: ApiSettings,
    monitoring: MonitorSettings,
    logs: LogSettings,
) -> None:
    """Route each message of the input topics to `unique` or `duplicate`, exactly once.

    Start the same command again, with a --state and --metrics-port of its own, for a warm standby.
    """
    share_one_heap()
    # A batch lets go of the interpreter's lock hundreds of times. By default, a thread that is busy with a page of the
    # console would keep it for 5 ms each time.
    sys.setswitchinterval(0.0005)
    stop = stop_on_signals()

    from streamdedup.api.shards import Shards
    from streamdedup.kafka.settings import read_properties, secrets_in
    from streamdedup.monitor.monitor import Monitor
    from streamdedup.service.service import Service

    secrets = list(secrets_in({**feed.registry_option, **read_properties(app)}, app))
    secrets += filter(None, [api.read_token(), api.read_write_token()])
    configure_logging(logs, secrets)
    monitor, shards = Monitor(monitoring, app.app_id, service.role, match.method), Shards()
    runner = Service(AppConfig(app, topics, service, feed, match, index, stories), monitor, shards)
    with ExitStack() as stack:
        stack.enter_context(monitor)
        if api.api_port is not None:
            from streamdedup.api.server import ApiServer  # The web framework is slow to load.

            stack.enter_context(ApiServer(api, feed, shards, monitor))
        collect_seldom()
        runner.run(stop)


def stop_on_signals(longest_stop: float = 25) -> threading.Event:
    """Returns an event that SIGINT and SIGTERM set. `longest_stop` seconds after it is set, the process is ended.

    A Kafka client can hang while it is destroyed. The process then ends as in a crash, which is safe.
    """
    stop = threading.Event()

    def end_in_time() -> None:
        stop.wait()
        faulthandler.dump_traceback_later(longest_stop, exit=True)  # Process 1 would ignore an alarm signal.

    for number in (signal.SIGINT, signal.SIGTERM):
        # In a thread of its own: the handler may interrupt this one while it holds the event's lock.
        signal.signal(number, lambda *_: threading.Thread(target=stop.set).start())
    threading.Thread(target=end_in_time, daemon=True).start()
    return stop


def demo(
    match: MatchSettings,
    monitoring: MonitorSettings,
    api: ApiSettings,
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Keep a feed running, and serve the console, the API and the status page."),
    ] = False,
) -> None:
    """Run the service on an embedded broker over a made-up feed, and show what went where."""
    from streamdedup.api.shards import Shards
    from streamdedup.demo.tour import APP_ID, FEED, EmbeddedService, feed_forever, show_samples
    from streamdedup.monitor.monitor import Monitor

    configure_logging(LogSettings(log_level="warning"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    terminal = plain_console()
    monitor, shards = Monitor(monitoring, APP_ID, "all", match.method), Shards()
    with ExitStack() as stack:
        if serve:
            from streamdedup.api.server import ApiServer  # The web framework is slow to load.

            stack.enter_context(monitor)
            server = stack.enter_context(ApiServer(replace(api, api_port=api.api_port or 0), FEED, shards, monitor))
        service = EmbeddedService(match, monitor, shards)
        stack.enter_context(service.running())
        show_samples(terminal, service)
        if not serve:
            terminal.print("\nNext: `streamdedup demo --serve` for the console, or `streamdedup scan YOUR_FILE`.")
            return
        with suppress(KeyboardInterrupt):
            addresses = f"Console and API: {server.url}\nStatus page: {monitor.url}"
            terminal.print(f"\nThe feed goes on until Ctrl-C.\n{addresses}", soft_wrap=True)
            if sys.stdout.isatty() and (sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
                typer.launch(server.url)
            feed_forever(service)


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
        api = replace(api, api_port=_CONSOLE_PORT)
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
