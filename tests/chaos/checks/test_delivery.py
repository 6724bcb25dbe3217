"""The check of delivery reports each kind of breach, and only that one."""

import pytest
from confluent_kafka import Message

from tests.chaos.checks.delivery import check_crawls, check_delivery
from tests.chaos.checks.findings import DELIVERY_BREACHES, Findings
from tests.chaos.checks.records import read_inputs, read_outputs
from tests.chaos.checks.samples import START, TOPICS, WINDOW_MS, output, record

A, A_AGAIN, B = record(0, "a", family=1), record(1, "<p>a</p>", family=1), record(2, "b", family=2)
FIRST, COPY, OTHER = output(A), output(A_AGAIN, "duplicate", original=0), output(B)
CASES = [
    (None, [FIRST, COPY, OTHER]),
    ("lost", [FIRST, COPY]),
    ("doubled", [FIRST, COPY, OTHER, output(B, "duplicate", original=2)]),
    ("invented", [FIRST, COPY, OTHER, output(record(5, "b", family=2))]),
    ("altered", [FIRST, COPY, output(B, timestamp=START + 1)]),
    (None, [FIRST, COPY, OTHER, output(A_AGAIN, released="duplicate:0:0")]),
    ("misrouted", [FIRST, COPY, output(B, topic="dead-letter")]),
    ("misread", [FIRST, COPY, output(B, "dead-letter", code="crashed")]),
    ("reordered", [OTHER, FIRST, COPY]),
    ("orphaned", [output(A, "dead-letter"), COPY, OTHER]),
    ("orphaned", [FIRST, output(A_AGAIN, "duplicate", original=1), OTHER]),
    ("mismatched", [FIRST, COPY, output(B, "duplicate", original=0)]),
    ("mismatched", [output(A, "duplicate", original=1), output(A_AGAIN), OTHER]),
    ("forgotten", [FIRST, output(A_AGAIN), OTHER]),
]


def breaches(inputs, outputs):
    findings = Findings()
    check_delivery(read_inputs(inputs), read_outputs(outputs), TOPICS, WINDOW_MS, findings)
    return list(findings.breaches)


@pytest.mark.parametrize(("breach", "outputs"), CASES)
def test_finds_exactly_the_planted_breach(breach, outputs):
    assert breaches([A, A_AGAIN, B], outputs) == ([breach] if breach else [])


def test_every_kind_of_breach_has_a_case():
    assert {breach for breach, _ in CASES} == {None, *DELIVERY_BREACHES} - {"undeleted", "short-lived"}


def test_a_delete_that_overtakes_and_a_timestamp_that_retention_would_delete_are_found():
    delete, old = Message("in", 0, 3, b"key", None, [], timestamp=(1, START)), record(4, "c", 3, timestamp=1000)
    assert breaches([B, delete], [OTHER, output(delete)]) == []
    assert breaches([B, delete], [output(delete), OTHER]) == ["undeleted"]
    assert breaches([old], [output(old, timestamp=1000)]) == ["short-lived"]


@pytest.mark.parametrize(
    ("copy", "may_be_withheld"),
    [
        (record(1, "a, edited", family=1, at=WINDOW_MS), True),
        (record(1, "a, edited", family=1, at=WINDOW_MS + 1), False),
        (record(1, "a, edited", family=1, at=WINDOW_MS + 1, timestamp=1000), True),
        (record(1, "a", family=1, at=WINDOW_MS + 1), True),
        (record(1, "a", family=1, at=2 * WINDOW_MS + 1), False),
    ],
)
def test_a_copy_from_beyond_the_window_must_be_unique_unless_the_dates_do_not_count(copy, may_be_withheld):
    assert breaches([A, copy], [FIRST, output(copy)]) == []
    withheld = breaches([A, copy], [FIRST, output(copy, "duplicate", original=0)])
    assert withheld == ([] if may_be_withheld else ["mismatched"])


@pytest.mark.parametrize(("first_at", "found"), [(WINDOW_MS, []), (WINDOW_MS + 1, ["mismatched"])])
def test_a_late_repeat_may_be_withheld_only_if_its_text_rightly_was(first_at, found):
    copies = [record(number, "a, edited", family=1, at=at) for number, at in [(1, first_at), (2, WINDOW_MS + 2)]]
    assert breaches([A, *copies], [FIRST, *(output(each, "duplicate", original=0) for each in copies)]) == found


@pytest.mark.parametrize(("name", "found"), [("m0", []), ("another", ["mismatched"])])
def test_only_a_repeat_under_the_same_id_renews_the_window(name, found):
    copies = [record(1, "a", family=1, at=10, id=name), record(2, "a, edited", family=1, at=WINDOW_MS + 10)]
    assert breaches([A, *copies], [FIRST, *(output(each, "duplicate", original=0) for each in copies)]) == found


def test_a_wrong_date_does_not_excuse_an_identical_copy_that_passes():
    copy = record(1, "a", family=1, timestamp=1000)
    assert breaches([A, copy], [FIRST, output(copy)]) == ["forgotten"]


def test_a_slow_page_must_be_a_dead_letter_for_that_reason():
    slow = record(0, "<svg>", family=None, code="too-slow")
    assert breaches([slow], [output(slow, "dead-letter", code="too-slow")]) == []
    assert breaches([slow], [output(slow, "dead-letter", code="crashed")]) == ["misread"]
    assert breaches([slow], [output(slow)]) == ["misread"]


@pytest.mark.parametrize("wrong", [None, 1, 2, 3])
def test_only_an_unchanged_crawl_may_be_withheld(wrong):
    crawls = [record(number, text, 0, id="page-0") for number, text in enumerate(["open", "open", "shut", "open"])]
    outputs = [output(each, "duplicate" if (at == 1) != (at == wrong) else "unique") for at, each in enumerate(crawls)]
    findings = Findings()
    check_crawls(read_inputs(crawls), read_outputs(outputs), findings)
    assert findings.breaches["misjudged"] == ([] if wrong is None else [f"in:0:{wrong}"])
