"""The demo's steps: route the samples, print what went where, and perhaps keep a feed running."""

import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from streamdedup.demo.embedded import INPUT_TOPIC, STORY_TOPIC, EmbeddedService
from streamdedup.demo.samples import Sample, developing_story, endless_feed, repeated_messages, sample_feed
from streamdedup.service.browse import OutputRecord
from streamdedup.stories.record import StoryRecord

_SECONDS_BETWEEN_BURSTS = 0.2

_COLOURS = {"unique": "green", "duplicate": "yellow", "dead-letter": "red"}


def show_samples(console: Console, service: EmbeddedService) -> None:
    """Sends the samples to a running service, and blocks until they have come out."""
    story_feed, other_feed = developing_story(), sample_feed() + repeated_messages()
    feed = [*story_feed, *other_feed]  # The story's messages are dated earlier.
    service.send(feed)
    console.print(f"Sent {len(feed)} made-up messages to the topic `{INPUT_TOPIC}` on an embedded Kafka broker.")
    with console.status("Running the service (a first run compiles its kernels)"):
        routed = service.read_outputs(len(feed))
    _show_verdicts(console, other_feed, routed)

    # A method that finds no updates makes several stories of these, so follow the first report's.
    story = routed[story_feed[0]["id"]].dedup["story"]
    members = [message for message in story_feed if routed[message["id"]].dedup["story"] == story]
    _show_story(console, story_feed, routed, service.read_story(story, len(members)))


def feed_forever(service: EmbeddedService) -> None:
    """Sends about 50 messages a second, in slow waves."""
    chance = random.Random()
    messages = endless_feed(chance)
    for step in itertools.count():
        service.raise_if_failed()
        burst = 10 + 4 * math.sin(step / 50) + chance.uniform(-4, 4)
        service.send(itertools.islice(messages, round(burst)))
        time.sleep(_SECONDS_BETWEEN_BURSTS)


def _show_verdicts(console: Console, feed: Sequence[Sample], routed: Mapping[str, OutputRecord]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("id", no_wrap=True)
    table.add_column("message")
    table.add_column("went to", no_wrap=True)
    table.add_column("why")
    for message in feed:
        lines = [Text(f"({message['note']})", "dim")]
        if "title" in message:
            lines.insert(0, Text(message["title"], no_wrap=True, overflow="ellipsis"))
        output = routed[message["id"]]
        table.add_row(message["id"], Group(*lines), _destination(output), output.dedup["reason"])
    console.print(table)
    counts = Counter(routed[message["id"]].record.topic for message in feed)
    console.print(", ".join(f"{counts[topic]} to `{topic}`" for topic in _COLOURS) + ".")


def _show_story(
    console: Console, feed: Sequence[Sample], routed: Mapping[str, OutputRecord], record: StoryRecord
) -> None:
    console.print(f'\nThe other {len(feed)} are one story as it develops: "{record.title}".')
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    table.add_column("id", no_wrap=True)
    table.add_column("at", no_wrap=True)
    table.add_column("outlet")
    table.add_column("went to", no_wrap=True)
    table.add_column("version", justify="right", no_wrap=True)
    for message in feed:
        output = routed[message["id"]]
        outlet = Group(message["site"], Text(f"({message['note']})", "dim"))
        time = _time_of_day(output.record.timestamp or 0)
        table.add_row(message["id"], time, outlet, _destination(output), output.dedup["version"])
    console.print(table)
    console.print(
        f"{record.messages} have the header `dedup-story: {record.story}`. The topic `{STORY_TOPIC}` says:\n"
        f"carried by {record.outlets} outlets, in {record.version} versions and {record.copies} copies, "
        f"first at {_time_of_day(record.first.time or 0)} by {record.first.outlet}."
    )


def _destination(output: OutputRecord) -> Text:
    text = Text(output.record.topic, _COLOURS[output.record.topic])
    if "duplicate-of" in output.dedup:
        text.append(f"\nof {output.dedup['duplicate-of']}")
    if "updates" in output.dedup:
        text.append(f"\nupdates {output.dedup['updates']}")
    return text


def _time_of_day(milliseconds: int) -> str:
    return datetime.fromtimestamp(milliseconds / 1000).strftime("%H:%M")
