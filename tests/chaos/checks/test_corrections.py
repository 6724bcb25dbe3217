"""The checks of corrections and of the decision log report what is planted."""

import json

import pytest
from confluent_kafka import Message

from tests.chaos.checks.corrections import check_corrections, check_log
from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import read_inputs, read_outputs
from tests.chaos.checks.samples import WINDOW_MS, output, record

A, COPY = record(0, "a", family=1), record(1, "a", family=1, to_correct="kept")
WITHHELD, RELEASED = [output(A), output(COPY, "duplicate", original=0)], output(COPY, released="duplicate:0:0")
ASKED = Message("corrections", 0, 0, b"correction", b"{}")
ANSWERED = Message("corrections", 0, 1, b"outcome", json.dumps({"offset": 0, "changed": True, "source": "x"}).encode())
ENTRIES = [
    {"source": f"in:0:{offset}", "verdict": "unique", "duplicate_of": None, "story": None, "version": None}
    for offset in (0, 1)
]


@pytest.mark.parametrize(
    ("breach", "releases", "answers", "log"),
    [
        (None, 1, 1, ENTRIES),
        ("reapplied", 1, 0, ENTRIES),
        ("reapplied", 1, 2, ENTRIES),
        ("misreleased", 0, 1, [ENTRIES[0], ENTRIES[1] | {"verdict": "duplicate", "duplicate_of": "m0"}]),
        ("misreleased", 2, 1, ENTRIES),
        ("mislogged", 1, 1, ENTRIES[:1]),
        ("mislogged", 1, 1, [ENTRIES[0], ENTRIES[1] | {"verdict": "duplicate"}]),
    ],
)
def test_finds_exactly_the_planted_breach(breach, releases, answers, log):
    sent, outputs, findings = read_inputs([A, COPY]), read_outputs(WITHHELD + [RELEASED] * releases), Findings()
    check_corrections(sent, outputs, [ASKED] + [ANSWERED] * answers, findings)
    check_log(sent, outputs, log, WINDOW_MS, findings)
    assert list(findings.breaches) == ([breach] if breach else [])
