"""The main loop: one message's way from `consume` to `commit`, for as long as this process owns a shard."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from streamdedup.kafka.records import Positions
from streamdedup.kafka.transaction import Transactions
from streamdedup.service.batch import Batch
from streamdedup.service.input.positions import GroupOffsets
from streamdedup.service.input.source import Source
from streamdedup.service.outputs import Outputs, route
from streamdedup.service.reporting import Reporter
from streamdedup.service.state.changelog import CHANGES
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.state.replica import Replica
from streamdedup.service.succession import Succession
from streamdedup.service.topics import TopicLayout

# An idle owner commits this often, which keeps the group's offsets alive and shows it if it has been fenced.
_IDLE_COMMIT_SECONDS = 60


@dataclass
class Owner:
    """Needs `transactions` that have fenced every earlier owner, and a `replica` restored after that.

    Any exception ends the ownership. Nothing is undone here: whoever owns the shard next fences, which settles the
    open transaction one way or the other, and then restores what was committed.
    """

    layout: TopicLayout
    source: Source
    replica: Replica
    outputs: Outputs
    transactions: Transactions
    group: GroupOffsets
    checkpoint: Checkpoint
    succession: Succession
    reporter: Reporter

    def run(self, start: Positions, carry_on: Callable[[], None]) -> None:
        """Ends only by an exception, such as the one that `carry_on` raises when it is time to stop."""
        self.commit(Batch.empty(start))  # Pins the start, so that `latest` means the same after a crash.
        committed_at = time.monotonic()
        self.reporter.took_over()
        while True:
            carry_on()
            batch = self.source.next()  # Consumed, read, checked for size and fingerprinted.
            self.checkpoint = self.succession.admit(batch, self.checkpoint, carry_on)
            if batch.positions or self.checkpoint != self.replica.checkpoint:
                self.commit(batch)
            elif time.monotonic() > committed_at + _IDLE_COMMIT_SECONDS:
                positions = self.checkpoint.positions
                self.commit(Batch.empty({partition: positions[partition] for partition in start}))
            else:
                self.replica.engine.sweep()
                self.reporter.idle()
                continue
            committed_at = time.monotonic()

    def commit(self, batch: Batch) -> None:
        """Everything that Kafka gets commits together or not at all. RocksDB comes last, so it is never ahead."""
        engine, transactions, stage = self.replica.engine, self.transactions, self.reporter.stage

        # 1. Decide. This changes nothing, so a batch that fails to commit leaves no trace.
        with stage("decide"):
            decision = engine.decide(batch.prepared or engine.prepare([]))
        verdicts, changes = decision.verdicts, decision.changes
        routed = self.succession.audible(route(batch, verdicts), self.checkpoint)
        checkpoint = self.checkpoint.moved(batch.positions, self.layout.topic_ids)
        checkpoint = replace(checkpoint, clock=changes.clock, last_number=changes.last_number)

        with stage("produce"):
            # 2. Open the transaction, and send each record to its output.
            transactions.begin()
            self.outputs.send(transactions, routed)

            # 3. Add the index's changes to the changelog, and then the checkpoint from which the next owner resumes.
            values = changes.encode(self.layout.changelog.value_bytes)
            self.replica.changelog.append(transactions, CHANGES, values, checkpoint)

        with stage("commit"):
            # 4. Add the group's offsets, for tools that watch lag.
            transactions.send_offsets(self.group.offsets(batch.positions), self.group.metadata)

            # 5. Commit. From here on, the batch has happened.
            transactions.commit()
        self.checkpoint = checkpoint
        self.reporter.committed(batch, routed)

        # 6. Write RocksDB, with the changelog offset in the same write batch. A crash before this costs a restore.
        with stage("apply"):
            self.replica.apply(changes, checkpoint, transactions.last_offset)
