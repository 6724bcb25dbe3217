"""The recount reports each way in which the story topic can disagree with the outputs, and only that one."""

import json

import pytest
from confluent_kafka import Message

from tests.chaos.checks.findings import STORY_BREACHES, Findings
from tests.chaos.checks.records import read_inputs, read_outputs
from tests.chaos.checks.recount import check_stories
from tests.chaos.checks.samples import START, WINDOW_MS, output, record

INPUTS = [
    record(0, "a", family=1, at=0, site="post", title="Port"),
    record(1, "a, and more", family=1, at=1, site="herald", title="Port"),
    record(2, "a", family=1, at=2, site="post", title="Port"),
]
FIRST, UPDATE = output(INPUTS[0], story="x", version=1), output(INPUTS[1], story="x", version=2)
COPY = output(INPUTS[2], "duplicate", original=0, story="x", version=1)
OUTPUTS = [FIRST, UPDATE, COPY]
MENTIONS = [
    {"id": f"m{number}", "outlet": outlet, "time": START + number, "source": f"in:0:{number}"}
    for number, outlet in enumerate(["post", "herald", "post"])
]
RIGHT = {
    "story": "x",
    "scope": "s",
    "title": "Port",
    "messages": 3,
    "copies": 1,
    "version": 2,
    "outlets": 2,
    "outlet_names": ["post", "herald"],
    "first": MENTIONS[0],
    "longest": MENTIONS[1],
    "latest": MENTIONS[2],
}
WRONG_FIELDS = [
    *{"story": "y", "scope": "t", "title": "", "messages": 4, "copies": 2, "version": 1, "outlets": 3}.items(),
    *[("outlet_names", names) for names in (["post"], ["post", "post"], ["post", "times"])],
    *[(field, MENTIONS[number]) for field, number in [("first", 2), ("longest", 0), ("latest", 1)]],
    *[("first", MENTIONS[0] | {part: "other"}) for part in MENTIONS[0]],
]


def story(key="x", **changes):
    return Message("stories", 0, 0, key.encode(), json.dumps(RIGHT | changes).encode())


TOMBSTONE = Message("stories", 0, 0, b"x", None)
CASES = [
    (None, OUTPUTS, [story(messages=1), story()]),
    ("miscounted", OUTPUTS, [story(), story(messages=1)]),
    ("unrecorded", OUTPUTS, []),
    ("unrecorded", [FIRST, UPDATE, COPY, output(INPUTS[1])], [story()]),
    ("unfounded", OUTPUTS, [story(), story("y")]),
    ("misnumbered", [FIRST, output(INPUTS[1], story="x", version=1), COPY], [story(version=1)]),
    ("strayed", [FIRST, UPDATE, output(INPUTS[2], "duplicate", original=0, story="x", version=2)], [story()]),
    ("mistimed", OUTPUTS, [story(), TOMBSTONE]),
]


def breaches(outputs, story_topic, inputs=INPUTS):
    findings = Findings()
    check_stories(read_inputs(inputs), read_outputs(outputs), story_topic, WINDOW_MS, findings)
    return dict(findings.breaches)


@pytest.mark.parametrize(("breach", "outputs", "story_topic"), CASES)
def test_finds_exactly_the_planted_breach(breach, outputs, story_topic):
    assert list(breaches(outputs, story_topic)) == ([breach] if breach else [])


def test_every_kind_of_breach_and_every_field_has_a_case():
    assert {breach for breach, _, _ in CASES} == {None, *STORY_BREACHES}
    assert {field for field, _ in WRONG_FIELDS} == set(RIGHT)


@pytest.mark.parametrize(("field", "value"), WRONG_FIELDS)
def test_names_the_field_that_is_wrong(field, value):
    assert breaches(OUTPUTS, [story(**{field: value})]) == {"miscounted": [f"x ({field})"]}


def test_a_story_from_long_ago_needs_a_tombstone_and_a_right_record_before_it():
    inputs = [*INPUTS, record(3, "b", family=2, at=3 * WINDOW_MS)]
    assert breaches(OUTPUTS, [story(), TOMBSTONE], inputs) == {}
    assert list(breaches(OUTPUTS, [story()], inputs)) == ["mistimed"]
    assert list(breaches(OUTPUTS, [story(copies=0), TOMBSTONE], inputs)) == ["miscounted"]


def test_a_misdated_message_may_be_the_latest():
    misdated = record(1, "a, and more", family=1, at=1, timestamp=2**42, site="herald", title="Port")
    latest = MENTIONS[1] | {"time": START + 99}
    assert breaches(OUTPUTS, [story(latest=latest, longest=latest)], [INPUTS[0], misdated, INPUTS[2]]) == {}
