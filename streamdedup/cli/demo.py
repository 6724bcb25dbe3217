"""`streamdedup demo`: the service at work, with nothing to set up."""

import os
import signal
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import Annotated

import typer

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.terminal import plain_console
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings, MonitorSettings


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
    console = plain_console()
    monitor, shards = Monitor(monitoring, APP_ID, "all", match.method), Shards()
    with ExitStack() as stack:
        if serve:
            from streamdedup.api.server import ApiServer  # The web framework is slow to load.

            stack.enter_context(monitor)
            server = stack.enter_context(ApiServer(replace(api, api_port=api.api_port or 0), FEED, shards, monitor))
        service = EmbeddedService(match, monitor, shards)
        stack.enter_context(service.running())
        show_samples(console, service)
        if not serve:
            console.print("\nNext: `streamdedup demo --serve` for the console, or `streamdedup scan YOUR_FILE`.")
            return
        with suppress(KeyboardInterrupt):
            addresses = f"Console and API: {server.url}\nStatus page: {monitor.url}"
            console.print(f"\nThe feed goes on until Ctrl-C.\n{addresses}", soft_wrap=True)
            if sys.stdout.isatty() and (sys.platform == "darwin" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
                typer.launch(server.url)
            feed_forever(service)
