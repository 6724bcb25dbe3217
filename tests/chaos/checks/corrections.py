"""Checks that each correction was applied and delivered once, and that the decision log agrees with the outputs."""

import json
from collections import Counter
from collections.abc import Iterable

from confluent_kafka import Message

from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import Output, Sent


def check_corrections(
    sent: dict[str, Sent], outputs: list[Output], topic: Iterable[Message], findings: Findings
) -> None:
    """`topic` is the whole corrections topic. Every withheld message that is `to_correct` has been corrected."""
    answers: Counter[tuple[int, int]] = Counter()
    changes: Counter[str] = Counter()
    for message in topic:
        if message.key() == b"correction":
            answers[message.partition(), message.offset()] += 0
        else:
            outcome = json.loads(message.value())
            answers[message.partition(), outcome["offset"]] += 1
            changes[outcome["source"]] += outcome["changed"]
    findings.figures["corrections"] = len(answers)
    wrong = [f"{place} has {count} outcomes" for place, count in answers.items() if count != 1]
    wrong += [f"{source} changed {count} times" for source, count in changes.items() if count > 1]
    for instance in wrong:
        findings.breaches["reapplied"].append(instance)

    releases = Counter(output.source for output in outputs if output.is_released)
    withheld = {output.source for output in outputs if output.verdict == "duplicate"}
    findings.figures["messages that they delivered"] = releases.total()
    for source in sorted(withheld | releases.keys()):
        is_owed = source in withheld and sent[source].to_correct == "kept"
        if releases[source] != is_owed:
            findings.breaches["misreleased"].append(f"{source} ({releases[source]} times)")


def check_log(
    sent: dict[str, Sent], outputs: list[Output], log: list[dict], window_ms: int, findings: Findings
) -> None:
    """`log` has all the entries of `/v1/messages`. It must have every message of the last half window."""
    final = {output.source: output for output in sorted(outputs, key=lambda each: each.is_released)}
    findings.figures["entries of the decision log"] = len(log)
    logged = Counter(entry["source"] for entry in log)
    for entry in log:
        output = final.get(entry["source"])
        written = output and (output.verdict, output.duplicate_of, output.story, output.version)
        if written != (entry["verdict"], entry["duplicate_of"], entry["story"], entry["version"] or 0):
            findings.breaches["mislogged"].append(entry["source"])
    end = max(record.true_time for record in sent.values())
    for source, record in sent.items():
        is_due = (record.text is not None or record.code) and record.true_time > end - window_ms / 2
        if logged[source] > 1 or (is_due and not logged[source]):
            findings.breaches["mislogged"].append(f"{source} ({logged[source]} entries)")
