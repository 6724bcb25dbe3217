"""`streamdedup explain`: where is my story?"""

import json
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer
from rich.console import Console

from streamdedup.cli.operator import Scope, Since, connected, parse_since
from streamdedup.cli.terminal import plain_console, show_pair
from streamdedup.errors import InputError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.logs import printable
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import AppSettings, TopicSettings

if TYPE_CHECKING:
    from streamdedup.ops.explain import Explanation, Routing

# The headers that are shown, without their prefix, and the label of each.
_LABELS = {
    "verdict": "verdict",
    "reason": "reason",
    "correction": "corrected as",
    "code": "code",
    "released": "released from",
    "duplicate-of": "duplicate of",
    "updates": "updates",
    "original-source": "original at",
    "nearest": "nearest",
    "similarity": "similarity",
    "score": "score",
    "story": "story",
    "version": "version",
    "scope": "scope",
    "fingerprint": "fingerprint",
    "source": "came from",
}
_NUMBERS = ("similarity", "score", "version")
_LAST_SECOND = 2e11  # Kafka takes timestamps that lie past the year 9999.


def explain(
    name: Annotated[
        str, typer.Argument(metavar="ID", help="A message's id, its URL, or its TOPIC:PARTITION:OFFSET in the input.")
    ],
    app: AppSettings,
    topics: TopicSettings,
    feed: FeedSettings,
    match: MatchSettings,
    scope: Scope = None,
    since: Since = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")] = False,
) -> None:
    """Find a message in the decision log or the outputs, and show its verdict, its original, the evidence and the diff.

    Give it the settings that `run` has.
    """
    from streamdedup.feeds.reader import RecordReader
    from streamdedup.ops.explain import Explainer

    start = parse_since(since)
    with connected(app) as (cluster, browser), RecordReader(feed) as reader:
        config = AppConfig(app, topics, feed=feed, match=match)
        explanation = Explainer(cluster, browser, config, reader, scope, start).explain(name)
    if as_json:
        print(json.dumps(_as_dict(name, explanation, match)))
    else:
        _show(plain_console(), explanation, match)
    if not explanation.found and not any(_was_seeded(entry.source) for entry in explanation.indexed):
        searched = f"{name!r} is not among the {explanation.searched:,} records of {', '.join(topics.outputs)}"
        raise InputError(f"{searched}{f' since {since}' if since else ''}; {_whereabouts(explanation, topics)}")


def _was_seeded(source: str) -> bool:
    from streamdedup.service.browse import locate

    return bool(source) and locate(source) is None


def _whereabouts(explanation: "Explanation", topics: TopicSettings) -> str:
    if explanation.indexed:
        return (
            f"it is in the index, from {explanation.indexed[-1].source}, so it was unique, "
            "and its output lies before --since or has passed that topic's retention"
        )
    if explanation.in_input:
        return (
            f"it is in the input at {explanation.in_input}, so either the service has not reached it, "
            "it lies before --start-from, or its output has passed that topic's retention"
        )
    if explanation.copy_count:
        return "it was seeded, or its output has passed retention, and it has since left the index"
    if not topics.inputs:
        return "add --input TOPIC to look there too"
    return f"nor is it in {', '.join(topics.inputs)}: it never arrived, has passed retention, or has another id"


def _show(console: Console, explanation: "Explanation", match: MatchSettings) -> None:
    found, shown = explanation.found, len(explanation.routings)
    if found > 1:
        console.print(
            f"{found:,} records have this id" + (f"; the latest {shown} follow.\n" if found > shown else ".\n")
        )
    for routing in explanation.routings:
        _show_routing(console, routing, match)
    for entry in explanation.indexed:
        if _was_seeded(entry.source):
            line = f"{entry.id} was seeded from {entry.source}: it is in the index, and was written to no output."
            console.print(printable(line), soft_wrap=True)
    if explanation.copy_count:
        more = ", ..." if explanation.copy_count > len(explanation.copies) else ""
        console.print(
            printable(f"Duplicates of it: {explanation.copy_count:,} ({', '.join(explanation.copies)}{more})")
        )


def _show_routing(console: Console, routing: "Routing", match: MatchSettings) -> None:
    dedup = routing.dedup
    lines = {label: dedup[header] for header, label in _LABELS.items() if dedup.get(header)}
    if record := routing.output and routing.output.record:
        moment = datetime.fromtimestamp(min((record.timestamp or 0) / 1000, _LAST_SECOND), UTC)
        lines |= {"went to": record.source, "timestamp": moment.isoformat(" ", "seconds")}
    console.print(printable(dedup["id"]), style="bold", soft_wrap=True)
    for label, value in lines.items():
        console.print(f"  {label:<14}{printable(value)}", soft_wrap=True)
    console.print()
    if not routing.has_original:
        return
    if routing.earlier is None and _was_seeded(dedup.get("original-source", "")):
        console.print("No diff: the original was seeded, so Kafka does not have its text.\n")
    elif routing.later is None:
        console.print("No diff: its text is in neither the output nor --input, or these settings cannot read it.\n")
    elif routing.earlier is None:
        console.print("No diff: the original has passed the topics' retention.\n")
    else:
        console.print("The pair, compared again with this command's settings:")
        show_pair(console, routing.earlier, routing.later, match)
        console.print()


def _as_dict(name: str, explanation: "Explanation", match: MatchSettings) -> dict[str, Any]:
    return {
        "id": name,
        "found": explanation.found,
        "records": [_routing_as_dict(routing, match) for routing in explanation.routings],
        "duplicates": {"count": explanation.copy_count, "ids": explanation.copies},
        "indexed": [
            {"id": each.id, "source": each.source, "seeded": _was_seeded(each.source)} for each in explanation.indexed
        ],
        "in_input": explanation.in_input,
    }


def _routing_as_dict(routing: "Routing", match: MatchSettings) -> dict[str, Any]:
    from streamdedup.scan.comparison import compare_pair

    dedup, record = routing.dedup, routing.output and routing.output.record
    fields: dict[str, Any] = {"id": dedup["id"]}
    for header in _LABELS:
        value = dedup.get(header)
        fields[header.replace("-", "_")] = _number(value) if value and header in _NUMBERS else value
    comparison = None
    if routing.earlier and routing.later:
        comparison = compare_pair(routing.earlier, routing.later, match).to_dict()
    place = {"went_to": record and record.source, "timestamp": record and record.timestamp}
    return fields | place | {"changes": _changes(dedup.get("changes", "")), "comparison": comparison}


def _changes(text: str) -> dict[str, list[str]] | None:
    try:
        return msgspec.json.decode(text, type=dict[str, list[str]])
    except msgspec.DecodeError:
        return None


def _number(text: str) -> float | None:
    """None for what is no number: anyone may write to an output topic."""
    if not text.replace(".", "", 1).isdecimal():
        return None
    return float(text) if "." in text else int(text)
