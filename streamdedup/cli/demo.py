"""`streamdedup demo`: the service at work, with nothing to set up."""

import signal
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from streamdedup.api.settings import ApiSettings
from streamdedup.cli.console import plain_console
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings, MonitorSettings


def demo(
    match: MatchSettings,
    monitoring: MonitorSettings,
    api: ApiSettings,
    serve: Annotated[
        bool,
        typer.Option("--serve", help="Keep a feed running, and serve the status page, and the API if it has a port."),
    ] = False,
) -> None:
    """Run the service on an embedded broker over a made-up feed, and show what went where."""
    from streamdedup.api.shards import Shards
    from streamdedup.demo.embedded import APP_ID, FEED, EmbeddedService
    from streamdedup.demo.tour import feed_forever, show_samples
    from streamdedup.monitor.monitor import Monitor

    configure_logging(LogSettings(log_level="warning"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = plain_console()
    monitor, shards = Monitor(monitoring, APP_ID, "all", match.method), Shards()
    with ExitStack() as stack:
        addresses = []
        if serve:
            addresses.append(f"Status page: {stack.enter_context(monitor).url}")
        if serve and api.api_port is not None:
            from streamdedup.api.server import ApiServer  # The web framework is slow to load.

            addresses.append(f"API: {stack.enter_context(ApiServer(api, FEED, shards, monitor)).url}")
        service = EmbeddedService(match, monitor, shards)
        stack.enter_context(service.running())
        show_samples(console, service)
        if not serve:
            console.print("\nNext: `streamdedup demo --serve --api-port 9470`, or `streamdedup scan YOUR_FILE`.")
            return
        with suppress(KeyboardInterrupt):
            console.print("\nThe feed goes on until Ctrl-C.", *addresses, sep="\n", soft_wrap=True)
            feed_forever(service)
