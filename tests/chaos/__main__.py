"""The long chaos run: `python -m tests.chaos`. Exits non-zero on any breach or crash, and then keeps the logs."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.harness import ROLES, Chaos, Plan
from tests.support.broker import Broker


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--messages", type=int, default=500_000, help="for each topology (default: %(default)s)")
    parser.add_argument("--faults", type=int, default=50, help="for each topology (default: %(default)s)")
    parser.add_argument("--topology", choices=ROLES, help="default: one after the other")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    directory = Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"logs are in {directory}")
    failed = False
    with Broker(directory / "broker") as broker:
        for topology in [options.topology] if options.topology else ROLES:
            began = time.monotonic()
            # A window shorter than the run, so that expiry and trimming meet the faults too.
            plan = Plan(topology, options.seed, options.messages, options.faults, batch_size=1000, window_seconds=120)
            chaos = Chaos(plan, broker, directory / topology, report=lambda line: print(line, flush=True))
            findings = chaos.run()
            print(f"\n{topology}, seed {plan.seed}, {time.monotonic() - began:.0f} s; faults: {dict(chaos.faults)}")
            aborted = chaos.count_written() - findings.verdicts.total()
            print(f"{aborted:,} more output records were written in transactions that the faults aborted")
            print(f"{findings}\n{len(chaos.crashes):>7} processes ended by themselves\n", flush=True)
            failed |= bool(findings.breaches or chaos.crashes)
    shutil.rmtree(directory / "broker" / "data" if failed else directory)
    sys.exit(failed)


main()
