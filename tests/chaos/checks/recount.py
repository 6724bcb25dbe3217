"""Checks the story topic against a recount from the output topics."""

import json
from collections import defaultdict
from collections.abc import Iterable

from confluent_kafka import Message

from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import Output, Sent

_NAMED_OUTLETS = 10


def check_stories(
    sent: dict[str, Sent], outputs: list[Output], story_topic: Iterable[Message], window_ms: int, findings: Findings
) -> None:
    """`story_topic` must not have been compacted. An expired story is checked by the record before its tombstone."""
    records, expired = _last_records(story_topic)
    stories: dict[str, list[Output]] = defaultdict(list)
    for output in outputs:
        if output.source in sent and (output.story or _was_judged(output, sent)):
            stories[output.story].append(output)
    findings.figures["stories"] = len(stories)
    findings.figures["with several versions"] = sum(1 for record in records.values() if record["version"] > 1)
    findings.figures["with a tombstone"] = len(expired)

    breaches, released = findings.breaches, {output.source for output in outputs if output.is_released}
    end = max(record.true_time for record in sent.values())
    for story in sorted(records.keys() - stories.keys()):
        breaches["unfounded"].append(story)
    for story, members in stories.items():
        if story not in records:
            breaches["unrecorded"].append(str(story))
            continue
        # A corrected copy leaves its story, unless that had expired before the correction came.
        everyone, members = members, [each for each in members if each.is_released or each.source not in released]
        fields = _wrong_fields(records[story], members, sent)
        if fields and (story not in expired or _wrong_fields(records[story], everyone, sent)):
            breaches["miscounted"].append(f"{story} ({', '.join(fields)})")
        versions = sorted(member.version for member in members if member.verdict == "unique")
        if versions != list(range(1, len(versions) + 1)):
            breaches["misnumbered"].append(f"{story} {versions}")
        age = end - max(sent[member.source].true_time for member in members)
        is_mistimed = age < window_ms / 2 if story in expired else age > 2 * window_ms
        if is_mistimed and not any(member.is_released for member in members):  # Those count from their correction.
            breaches["mistimed"].append(f"{story} ({age} ms old)")

    place_of = {output.source: (output.story, output.version) for output in outputs}
    for copy in (output for output in outputs if output.verdict == "duplicate"):
        if place_of.get(copy.original_source) != (copy.story, copy.version):
            breaches["strayed"].append(copy.source)


def _was_judged(output: Output, sent: dict[str, Sent]) -> bool:
    return output.verdict != "dead-letter" and sent[output.source].text is not None


def _last_records(story_topic: Iterable[Message]) -> tuple[dict[str, dict], set[str]]:
    """Each story's last record, and the stories in which a tombstone follows it."""
    values: dict[str, bytes] = {}
    expired: set[str] = set()
    for message in story_topic:
        story = message.key().decode()
        if message.value() is None:
            expired.add(story)
        else:
            values[story] = message.value()
            expired.discard(story)
    return {story: json.loads(value) for story, value in values.items()}, expired


def _wrong_fields(record: dict, members: list[Output], sent: dict[str, Sent]) -> list[str]:
    messages = {member.source: sent[member.source] for member in members}
    return _wrong_counts(record, members, messages) + _wrong_mentions(record, messages)


def _wrong_counts(record: dict, members: list[Output], messages: dict[str, Sent]) -> list[str]:
    """The outputs do not show the order of arrival, so any of the titles and any ten of the outlets will do."""
    outlets = {message.outlet for message in messages.values() if message.outlet}
    titles = {message.title for message in messages.values() if message.title} or {""}
    names = record["outlet_names"]
    is_right = {
        "story": record["story"] == members[0].story,
        "scope": {record["scope"]} == {message.scope for message in messages.values()},
        "title": record["title"] in titles,
        "messages": record["messages"] == len(members),
        "copies": record["copies"] == sum(1 for member in members if member.verdict == "duplicate"),
        "version": record["version"] == max(member.version for member in members),
        "outlets": record["outlets"] == len(outlets),
        "outlet_names": len(names) == len(outlets.intersection(names)) == min(len(outlets), _NAMED_OUTLETS),
    }
    return [field for field, right in is_right.items() if not right]


def _wrong_mentions(record: dict, messages: dict[str, Sent]) -> list[str]:
    """The service mends a wrong date by its own clock, so a misdated message may be the first or the latest."""
    times = [message.true_time for message in messages.values() if not message.is_misdated]
    greatest_length = max(len(message.text) for message in messages.values())

    def is_right(field: str) -> bool:
        mention = record[field]
        message = messages.get(mention["source"])
        if message is None or (mention["id"], mention["outlet"]) != (message.id, message.outlet):
            return False
        if not message.is_misdated and mention["time"] != message.true_time:
            return False
        if field == "longest":
            return len(message.text) == greatest_length
        return message.is_misdated or message.true_time == (min(times) if field == "first" else max(times))

    return [field for field in ("first", "latest", "longest") if not is_right(field)]
