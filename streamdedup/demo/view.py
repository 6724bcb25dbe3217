"""What the demo prints."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime

from rich import box
from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from streamdedup.demo.embedded import STORY_TOPIC
from streamdedup.demo.samples import Sample
from streamdedup.ops.browse import OutputRecord
from streamdedup.stories.record import StoryRecord

_COLOURS = {"unique": "green", "duplicate": "yellow", "dead-letter": "red"}


def show_verdicts(console: Console, feed: Sequence[Sample], routed: Mapping[str, OutputRecord]) -> None:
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


def show_story(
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
