"""`streamdedup release`, killed just after the step in DIE_AFTER, once all that it sent has reached the broker."""

import os
import signal

from streamdedup.cli.app import main
from streamdedup.kafka.transaction import TransactionalProducer
from streamdedup.ops.overwrite import OverwriteGuard
from streamdedup.service.outputs import Outputs
from streamdedup.service.state.changelog import Changelog

# For each step, the method that ends it and which of its arguments is the producer.
STEPS = {
    "fence": (TransactionalProducer, "begin", 0),
    "record": (Outputs, "send", 1),
    "changelog": (Changelog, "append_checkpoint", 1),
    "receipt": (OverwriteGuard, "check_latest", 1),
    "commit": (TransactionalProducer, "commit", 0),
}

if __name__ == "__main__":
    kind, name, producer_at = STEPS[os.environ["DIE_AFTER"]]
    original = getattr(kind, name)

    def fatal(*arguments, **keywords):
        original(*arguments, **keywords)
        arguments[producer_at].flush()
        signal.raise_signal(signal.SIGKILL)

    setattr(kind, name, fatal)
    main()
