"""`streamdedup explain`: where is my story?"""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from streamdedup.cli.operator import Since, connected, parse_since, plain_console
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.names import AppSettings
from streamdedup.service.settings import TopicSettings

if TYPE_CHECKING:
    from streamdedup.ops.browse import Output
    from streamdedup.ops.explain import Tracer

_LABELS = {
    "verdict": "verdict",
    "reason": "reason",
    "code": "code",
    "duplicate-of": "duplicate of",
    "updates": "updates",
    "original-source": "original at",
    "similarity": "similarity",
    "fingerprint": "fingerprint",
    "source": "came from",
}


def explain(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A message's id, or its TOPIC:PARTITION:OFFSET in the input.")
    ],
    cluster: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    since: Since = None,
) -> None:
    """Find a message in the outputs, and show its verdict, its original, the evidence and the diff.

    Give it the settings that `run` has.
    """
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.ops.explain import Tracer

    console, start = plain_console(), parse_since(since)
    with connected(cluster) as (_, browser), RecordReader(feed) as reader:
        tracer = Tracer(browser, topics, reader, start)
        trace = tracer.trace(name)
        if trace.found > 1:
            shown = "" if trace.found == len(trace.outputs) else f"; the latest {len(trace.outputs)} follow"
            console.print(f"{trace.found:,} records have this id{shown}.\n")
        for output in trace.outputs:
            _show(console, output, tracer, match)
        if trace.copy_count:
            more = ", ..." if trace.copy_count > len(trace.copies) else ""
            console.print(printable(f"Duplicates of it: {trace.copy_count:,} ({', '.join(trace.copies)}{more})"))
        if not trace.found:
            searched = f"{name!r} is not among the {trace.searched:,} records of {', '.join(topics.outputs)}"
            raise InputError(f"{searched}{f' since {since}' if since else ''}; {_whereabouts(name, tracer, topics)}")


def _whereabouts(name: str, tracer: "Tracer", topics: TopicSettings) -> str:
    if not topics.inputs:
        return "add --input TOPIC to look there too"
    if source := tracer.find_in_input(name):
        return (
            f"it is in the input at {source}, so either the service has not reached it, "
            "it lies before --start-from, or its output has passed that topic's retention"
        )
    return f"nor is it in {', '.join(topics.inputs)}: it never arrived, has passed retention, or has another id"


def _show(console: Console, output: "Output", tracer: "Tracer", match: MatchSettings) -> None:
    facts, record = output.facts, output.record
    time = datetime.fromtimestamp(min((record.timestamp or 0) / 1000, 2e11), UTC).isoformat(" ", "seconds")
    lines = {label: facts[fact] for fact, label in _LABELS.items() if facts.get(fact)}
    console.print(printable(facts["id"]), style="bold", soft_wrap=True)
    for label, value in {**lines, "went to": record.source, "timestamp": time}.items():
        console.print(f"  {label:<14}{printable(value)}", soft_wrap=True)
    console.print()
    if "duplicate-of" not in facts and "updates" not in facts:
        return
    later, earlier = tracer.document(output), tracer.original(output)
    if later is None:
        console.print("No diff: its text is in neither the output nor --input, or these settings cannot read it.\n")
    elif earlier is None:
        console.print("No diff: the original was seeded, or has passed the topics' retention.\n")
    else:
        from streamdedup.cli.pair_view import show_pair

        console.print("The pair, compared again with this command's settings:")
        show_pair(console, earlier, later, match)
        console.print()
