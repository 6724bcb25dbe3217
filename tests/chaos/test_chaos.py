"""Short chaos runs, on one broker. `python -m tests.chaos` is the long one."""

import pytest

from tests.chaos.harness import Chaos
from tests.chaos.plan import ROLES, Plan
from tests.chaos.topics import ACCEPT_ANY_DATE


@pytest.fixture(scope="module")
def broker(start_broker):
    return start_broker(ACCEPT_ANY_DATE, is_proxied=True)


@pytest.mark.parametrize("topology", ROLES)
def test_nothing_is_lost_doubled_or_orphaned(broker, tmp_path, topology):
    chaos = Chaos(Plan(topology, seed=1, faults=6, burst=1700), broker, tmp_path)
    findings = chaos.run()
    assert not findings.breaches, str(findings)
    assert chaos.replicas.crashes == []
    assert findings.figures["input records"] >= 12_000
    assert findings.figures["messages that they delivered"] >= 4
    assert findings.figures["edited re-crawls"] >= 100
    assert set(findings.verdicts) == {"unique", "duplicate", "dead-letter"}


def test_the_checker_catches_a_service_that_commits_its_outputs_before_its_checkpoint(broker, tmp_path):
    def doubles(seed):
        broken = ["-m", "tests.chaos.broken_service"]
        plan = Plan("single", seed, faults=1, burst=1500, longest_pause=1, deck=["kill"], entry=broken, corrects=False)
        return Chaos(plan, broker, tmp_path / str(seed)).run().breaches["doubled"]

    assert any(map(doubles, range(20)))  # A kill may miss the gap between the two commits.
