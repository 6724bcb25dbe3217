"""`streamdedup`, killed at a step of the commit: DIE_AT=STEP:N ends it there in the Nth batch that has records."""

import os
import signal

from streamdedup.cli.app import main
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.service.outputs import Outputs
from streamdedup.service.owner import Owner
from streamdedup.service.sharded.worker import FingerprintWorker
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.replica import Replica

# It dies just after the call.
STEPS = {
    "begin": (TransactionalProducer, "begin"),
    "outputs": (Outputs, "send"),
    "changelog": (Changelog, "append_checkpoint"),
    "offsets": (TransactionalProducer, "wait_for_offsets"),
    "commit": (TransactionalProducer, "commit"),
    "apply": (Replica, "apply"),
}


def after(owner: type, name: str, action) -> None:
    original = getattr(owner, name)

    def wrapped(self, *arguments):
        result = original(self, *arguments)
        action(self)
        return result

    setattr(owner, name, wrapped)


def arm(step: str, batches: int, signal_number: int) -> None:
    seen, producers = [], []

    def count(kind: type, name: str) -> None:
        original = getattr(kind, name)

        def counted(self, batch, *rest):
            seen.extend(batch.records[:1])
            return original(self, batch, *rest)

        setattr(kind, name, counted)

    def die(subject) -> None:
        if len(seen) == batches:
            seen.append(None)
            # The worst case: what was sent has reached the broker, and what was applied has reached the disk.
            producers[-1].flush()
            if isinstance(subject, Replica):
                subject.engine.flush()
            print("struck at", step, flush=True)
            signal.raise_signal(signal_number)  # At this thread, or it might run on for a moment.

    count(Owner, "decide_and_commit")
    count(FingerprintWorker, "commit")
    after(TransactionalProducer, "__enter__", producers.append)
    after(*STEPS[step], die)


if __name__ == "__main__":
    step, batches = os.environ["DIE_AT"].split(":")
    arm(step, int(batches), signal.Signals[os.environ.get("DIE_BY", "SIGKILL")])
    main()
