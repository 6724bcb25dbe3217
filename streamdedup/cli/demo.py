"""`streamdedup demo`: the service at work, with nothing to set up."""

import itertools
import math
import random
import signal
import time
from collections import Counter
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from streamdedup.demo.samples import endless_feed, sample_feed
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import configure_logging
from streamdedup.monitor.settings import LogSettings, MonitorSettings

if TYPE_CHECKING:
    from streamdedup.demo.embedded import EmbeddedService

_COLOURS = {"unique": "green", "duplicate": "yellow", "dead-letter": "red"}


def demo(
    match: MatchSettings,
    monitoring: MonitorSettings,
    serve: Annotated[bool, typer.Option("--serve", help="Keep a feed running, and serve the status page.")] = False,
) -> None:
    """Run the service on an embedded broker over a made-up feed, and show what went where."""
    from streamdedup.demo.embedded import APP_ID, EmbeddedService
    from streamdedup.monitor.monitor import Monitor

    configure_logging(LogSettings(log_level="warning"))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    console = Console(highlight=False, markup=False)
    monitor = Monitor(monitoring, APP_ID, "all", match.method)
    with monitor if serve else nullcontext():
        service = EmbeddedService(match, monitor)
        feed = sample_feed()
        service.send(feed)
        console.print(f"Sent {len(feed)} made-up messages to the topic `news` on an embedded Kafka broker.")
        with service.running():
            with console.status("Running the service (a first run compiles its kernels)"):
                outputs = service.read_outputs(len(feed))
            _show(console, feed, outputs)
            if serve:
                with suppress(KeyboardInterrupt):
                    console.print(f"\nThe feed goes on. Status page: {monitor.url} (Ctrl-C stops)", soft_wrap=True)
                    _feed_forever(service)
            else:
                console.print("\nNext: `streamdedup demo --serve`, or `streamdedup scan YOUR_FILE`.")


def _show(console: Console, feed: list[dict[str, str]], outputs: dict[str, tuple[str, dict[str, str]]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("id", no_wrap=True)
    table.add_column("message")
    table.add_column("went to", no_wrap=True)
    table.add_column("why")
    for message in feed:
        topic, headers = outputs[message["id"]]
        routing = Text(topic, _COLOURS[topic])
        for header, word in (("duplicate-of", "of"), ("updates", "updates")):
            routing.append(f"\n{word} {headers[header]}" if header in headers else "")
        title = [Text(message["title"], no_wrap=True, overflow="ellipsis")] if "title" in message else []
        table.add_row(message["id"], Group(*title, Text(f"({message['note']})", "dim")), routing, headers["reason"])
    console.print(table)
    counts = Counter(topic for topic, _ in outputs.values())
    console.print(", ".join(f"{counts[topic]} to `{topic}`" for topic in _COLOURS) + ".")


def _feed_forever(service: "EmbeddedService") -> None:
    chance = random.Random()
    messages = endless_feed(chance)
    for step in itertools.count():
        service.raise_if_failed()
        busyness = 10 + 4 * math.sin(step / 50) + chance.uniform(-4, 4)
        service.send(itertools.islice(messages, round(busyness)))
        time.sleep(0.2)
