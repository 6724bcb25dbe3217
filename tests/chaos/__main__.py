"""The long chaos run, on three brokers. Exits non-zero on any breach or crash, and then keeps the logs."""

import argparse
import math
import shutil
import signal
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from tests.chaos.feed import MS_BETWEEN_MESSAGES
from tests.chaos.harness import Chaos
from tests.chaos.plan import FULL_DECK, ROLES, Plan
from tests.chaos.topics import ACCEPT_ANY_DATE
from tests.support.broker import ThreeBrokers

_BROKER_SETTINGS = {
    **ACCEPT_ANY_DATE,
    "default.replication.factor": "3",
    "min.insync.replicas": "2",
    "broker.session.timeout.ms": "5000",  # How long a dead broker stays a leader.
}
_BURSTS_IN_A_WINDOW = 8  # Far fewer than a run has, so that expiry and trimming meet the faults too.


def main() -> None:
    options = parse_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"logs are in {directory}")
    with ThreeBrokers(directory / "brokers", _BROKER_SETTINGS, is_proxied=True) as kafka:
        topologies = [options.topology] if options.topology else ROLES
        passed = [run(plan_for(topology, options), kafka, directory / topology) for topology in topologies]
    if all(passed):
        shutil.rmtree(directory)
    else:
        sys.exit(f"failed; the logs and the brokers' data are in {directory}")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--topology", choices=ROLES, help="default: one after the other")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=4 * len(FULL_DECK), help="for each topology (%(default)s)")
    parser.add_argument("--minutes", type=float, default=math.inf, help="begin no fault later into a topology's run")
    parser.add_argument("--burst", type=int, default=4000, help="messages before each fault (%(default)s)")
    return parser.parse_args()


def plan_for(topology: str, options: argparse.Namespace) -> Plan:
    return Plan(
        topology,
        options.seed,
        options.faults,
        options.burst,
        FULL_DECK,
        seconds=60 * options.minutes,
        batch_size=500,
        window_seconds=_BURSTS_IN_A_WINDOW * options.burst * MS_BETWEEN_MESSAGES // 1000,
        html_share=0.1,
        stories="events" if topology == "sharded" else "copies",
    )


def run(plan: Plan, kafka: ThreeBrokers, directory: Path) -> bool:
    """Prints the results, and returns whether the service passed."""
    began = time.monotonic()
    chaos = Chaos(plan, kafka, directory, report=partial(print, flush=True))
    findings = chaos.run()
    aborted = chaos.count_written() - findings.verdicts.total()
    print(f"\n{plan.topology}, seed {plan.seed}, {time.monotonic() - began:.0f} s")
    print(f"{chaos.faults.total()} faults: {dict(chaos.faults)}")
    print(f"the longest wait for a commit was {chaos.traffic.longest_wait:.0f} s")
    print(f"{aborted:,} more output records were written in transactions that the faults aborted")
    print(f"{findings}\n{len(chaos.replicas.crashes):>7} processes ended by themselves\n", flush=True)
    return not findings.breaches and not chaos.replicas.crashes


main()
