"""The comparison with a clean run notices duplicates that were missed."""

import random

import pytest

from tests.chaos.checks.clean_run import check_duplicates
from tests.chaos.checks.findings import Findings
from tests.chaos.checks.records import read_inputs, read_outputs
from tests.chaos.checks.samples import WINDOW_MS, output, record
from tests.support.made_up import prose

TEXTS = [prose(random.Random(family), 40) for family in range(110)]
ORIGINALS = [record(family, text, family) for family, text in enumerate(TEXTS)]
# The clean run goes by their true times, and so finds them.
MISDATED_COPIES = [record(200 + each, f"{TEXTS[each]} Via wire.", each, at=1, timestamp=2**42) for each in range(100)]


def compare(withheld):
    findings = Findings()
    outputs = read_outputs(output(each, "duplicate") for each in withheld)
    check_duplicates(read_inputs(MISDATED_COPIES + ORIGINALS), outputs, WINDOW_MS, findings)
    assert findings.figures["duplicates in a clean run"] == 100
    return findings.figures["of them missed"], list(findings.breaches)


@pytest.mark.parametrize(("missed", "breaches"), [(0, []), (1, []), (2, ["shortfall"])])
def test_one_in_a_hundred_may_be_missed(missed, breaches):
    assert compare(MISDATED_COPIES[missed:]) == (missed, breaches)


def test_it_does_not_matter_which_of_two_copies_was_withheld():
    assert compare(ORIGINALS[:100]) == (0, [])


def test_other_duplicates_do_not_make_up_for_missed_ones():
    assert compare(MISDATED_COPIES[10:] + ORIGINALS[100:]) == (10, ["shortfall"])
