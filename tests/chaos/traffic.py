"""Sends the feed at a pace that the service can follow, and waits for the service."""

import math
import time

from tests.chaos.feed import Feed
from tests.chaos.plan import PATIENCE_SECONDS
from tests.chaos.replicas import Replica, Replicas
from tests.chaos.topics import INPUT_PARTITIONS, Topics
from tests.support.waiting import wait_for


class Traffic:
    """Every wait raises if the service hangs. `longest_wait` is the most seconds that one took."""

    def __init__(self, feed: Feed, topics: Topics, replicas: Replicas) -> None:
        self.feed, self.topics, self.replicas = feed, topics, replicas
        self.longest_wait = 0.0

    def send(self, count: int) -> None:
        self.topics.send(self.feed.take(count))

    def flood(self, count: int, role: str, waits: bool) -> Replica:
        """Sends `count` messages, and returns a replica of the role while it is working through them."""
        if waits:
            # Or faults would outrun the service, and most messages would be handled in peace after the last one.
            self.await_commit(role, greatest_lag=count)
        last_part = count // 4
        self.send(count - last_part)
        victim = self.await_commit(role) if waits else self.replicas.latest_to_commit(role)[0]
        self.send(last_part)
        return victim

    def await_commit(self, role: str, greatest_lag: float = math.inf) -> Replica:
        """Keeps a trickle going, so that there is always something to commit."""
        began = time.time()

        def committer() -> Replica | None:
            self.send(1)
            self.replicas.supervise()
            latest, progress = self.replicas.latest_to_commit(role)
            return latest if progress.last_commit > began and progress.lag <= greatest_lag else None

        replica = wait_for(
            committer, lambda: f"a commit by a {role} process{self.replicas.logs()}", PATIENCE_SECONDS, pause=0.05
        )
        self.longest_wait = max(self.longest_wait, time.time() - began)
        return replica

    def drain(self) -> None:
        """Waits until a last message for each input partition and scope is out, and so everything before it."""
        topics = self.topics
        topics.flush()
        with topics.cluster.tail(*topics.outputs.values()) as new_messages:
            awaited = set()
            for partition, record in self.feed.last_records(INPUT_PARTITIONS):
                topics.send([record], partition)
                awaited.add(record.value)
            topics.flush()
            deadline = time.monotonic() + PATIENCE_SECONDS
            while awaited:
                assert time.monotonic() < deadline, f"the output has stopped{self.replicas.logs()}"
                self.replicas.supervise()
                for message in new_messages():
                    awaited.discard(message.value())
                    deadline = time.monotonic() + PATIENCE_SECONDS
