"""The checker reports each kind of breach, and only that one."""

import json

import pytest
from confluent_kafka import Message

from tests.chaos.checker import BREACHES, check

TOPICS = {"unique": "unique", "duplicate": "duplicate", "dead-letter": "dead-letter"}
TEXTS = [("a", 1), ("a", 1), ("b", 2)]


def record(number, topic="in", headers=(), timestamp=1000):
    text, story = TEXTS[number % 3]
    value = json.dumps({"id": f"m{number}", "story": story, "scope": "s", "text": text}).encode()
    return Message(topic, 0, number, b"key", value, [("own", b"1"), *headers], timestamp=(1, timestamp))


def output(number, verdict="unique", original=None, topic=None, **changes):
    headers = {"source": f"in:0:{number}", "verdict": verdict}
    if original is not None:
        headers |= {"original-source": f"in:0:{original}", "duplicate-of": f"m{original}"}
    encoded = [(f"dedup-{name}", value.encode()) for name, value in headers.items()]
    return record(number, topic or verdict, encoded, **changes)


FIRST, COPY, OTHER = output(0), output(1, "duplicate", original=0), output(2)
CASES = [
    (None, [FIRST, COPY, OTHER]),
    ("lost", [FIRST, COPY]),
    ("doubled", [FIRST, COPY, OTHER, output(2, "duplicate", original=2)]),
    ("invented", [FIRST, COPY, OTHER, output(5)]),
    ("altered", [FIRST, COPY, output(2, timestamp=1001)]),
    ("misrouted", [FIRST, COPY, output(2, topic="dead-letter")]),
    ("reordered", [OTHER, FIRST, COPY]),
    ("orphaned", [output(0, "dead-letter"), COPY, OTHER]),
    ("orphaned", [FIRST, output(1, "duplicate", original=1), OTHER]),
    ("mismatched", [FIRST, COPY, output(2, "duplicate", original=0)]),
    ("mismatched", [output(0, "duplicate", original=1), output(1), OTHER]),
    ("forgotten", [FIRST, output(1), OTHER]),
]


@pytest.mark.parametrize(("breach", "outputs"), CASES)
def test_finds_exactly_the_planted_breach(breach, outputs):
    findings = check([record(number) for number in range(3)], outputs, TOPICS, window_ms=60_000)
    assert list(findings.breaches) == ([breach] if breach else [])


@pytest.mark.parametrize(("verdict", "original", "breaches"), [("duplicate", 0, ["mismatched"]), ("unique", None, [])])
def test_a_copy_from_beyond_the_window_must_be_unique(verdict, original, breaches):
    inputs = [record(0), record(1, timestamp=61_001)]
    outputs = [FIRST, output(1, verdict, original, timestamp=61_001)]
    assert list(check(inputs, outputs, TOPICS, window_ms=60_000).breaches) == breaches


def test_every_kind_of_breach_has_a_case():
    assert {breach for breach, _ in CASES} == {None, *BREACHES}
