"""Feeds a topic while processes and the broker are killed, frozen, wiped and restarted, then checks the topics.

The seed fixes the messages and the sequence of faults. Where each fault lands is left to the scheduler.
"""

import json
import math
import random
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from confluent_kafka import Producer

from tests.chaos.checker import Findings, check
from tests.chaos.feed import Feed, Record
from tests.support.broker import Broker
from tests.support.cluster import Cluster, unique_name
from tests.support.process import STREAMDEDUP, Process
from tests.support.waiting import free_port, wait_for

ROLES = {"single": ("all", "all"), "sharded": ("decide", "decide", "fingerprint", "fingerprint")}
# Faults are dealt like cards, so that even a short run meets each kind.
DECK = ("kill", "freeze", "wipe", "terminate", "restart-broker", "kill", "freeze", "wipe", "kill", "kill-broker")
FAILOVER_SECONDS = 3
PARTITIONS = 6
PATIENCE_SECONDS = 300


@dataclass(frozen=True)
class Plan:
    topology: str
    seed: int
    messages: int  # At least.
    faults: int
    batch_size: int = 200
    window_seconds: int = 3600
    longest_pause: float = 0.15  # From a commit to the fault. Longer than a batch takes, so that any step can be hit.
    deck: Sequence[str] = DECK
    entry: Sequence[str] = STREAMDEDUP


class Progress(NamedTuple):
    """`last_commit` is when a process last committed a message; 0 if it has not, or does not answer."""

    last_commit: float
    lag: int


class Replica:
    """One place where the service runs, with its own disk, and a supervisor that starts it again."""

    def __init__(self, role: str, directory: Path, arguments: Sequence[object], entry: Sequence[str]) -> None:
        directory.mkdir(parents=True)
        self.role, self.name = role, directory.name
        self.state = directory / "state"
        port = free_port()
        arguments = ["run", *arguments, "--role", role, "--state", self.state, "--metrics-port", port]
        self._start = lambda: Process(arguments, directory / "service.log", port, entry=entry)
        self.start()

    def start(self) -> None:
        self.process = self._start()

    def progress(self) -> Progress:
        code, body = self.process.get("/status.json")
        status = json.loads(body) if code == 200 else {}
        has_worked = self.role == "fingerprint" or status.get("totals")  # An owner's first commit is empty.
        lag = sum(shard["lag"] for shard in status.get("shards", ()))
        return Progress((has_worked and status.get("last_commit")) or 0, lag)


class Chaos:
    """One run of a plan, on a broker that it may restart. `crashes` lists processes that ended by themselves."""

    def __init__(self, plan: Plan, broker: Broker, directory: Path, report: Callable[[str], None] = print) -> None:
        self._plan, self._broker, self._directory, self._report = plan, broker, directory, report
        self._random = random.Random(plan.seed)
        self._feed = Feed(plan.seed)
        self._cluster = Cluster(broker.address)
        self._app = unique_name("chaos")
        self._input = self._cluster.create_topic(f"{self._app}-input", PARTITIONS)
        self._topic_of = {verdict: f"{self._app}-{verdict}" for verdict in ("unique", "duplicate", "dead-letter")}
        self._producer = self._new_producer()
        self._replicas: list[Replica] = []
        self.faults: Counter[str] = Counter()
        self.crashes: list[str] = []

    def run(self) -> Findings:
        plan = self._plan
        share, rest = divmod(plan.messages, plan.faults + 1)
        try:
            self._start_replicas()
            for number, fault in enumerate(self._deal(), 1):
                role, pause = self._random.choice(ROLES[plan.topology]), self._random.uniform(0, plan.longest_pause)
                strikes_during_recovery = number > 1 and self._random.random() < 0.2
                victim = self._flood(share, role, waits=not strikes_during_recovery)
                time.sleep(pause)
                self._report(f"fault {number}/{plan.faults}: {fault} {'' if 'broker' in fault else victim.name}")
                self._inflict(fault, victim)
                self.faults[fault] += 1
            self._send(self._feed.take(share + rest))
            self._drain()
        finally:
            for replica in self._replicas:
                replica.process.kill()
        inputs, outputs = self._cluster.stream(self._input), self._cluster.stream(*self._topic_of.values())
        return check(inputs, outputs, self._topic_of, plan.window_seconds * 1000)

    def count_written(self) -> int:
        """Output records, committed or not. More than were committed shows that faults struck inside transactions."""
        return sum(1 for _ in self._cluster.stream(*self._topic_of.values(), isolation="read_uncommitted"))

    def _start_replicas(self) -> None:
        plan = self._plan
        for topic in self._topic_of.values():
            self._cluster.create_topic(topic, 3)
        arguments = [
            *("-b", self._broker.address, "--app-id", self._app, "--input", self._input, "--scope-field", "scope"),
            *(part for verdict, topic in self._topic_of.items() for part in (f"--{verdict}-topic", topic)),
            *("--batch-size", plan.batch_size, "--failover-timeout", f"{FAILOVER_SECONDS}s", "--memory", "64MB"),
            *("--window", f"{plan.window_seconds}s", "--upkeep-interval", "2s"),
            *(("--shards", 2) if plan.topology == "sharded" else ()),
        ]
        for number, role in enumerate(ROLES[plan.topology]):
            self._replicas.append(Replica(role, self._directory / f"{role}-{number}", arguments, plan.entry))

    def _deal(self) -> list[str]:
        dealt: list[str] = []
        while len(dealt) < self._plan.faults:
            hand = self._plan.deck[: self._plan.faults - len(dealt)]
            dealt += self._random.sample(hand, len(hand))
        return dealt

    def _new_producer(self) -> Producer:
        return Producer({**self._cluster.config, "enable.idempotence": True, "message.timeout.ms": 0})

    def _send(self, records: Iterable[Record]) -> None:
        for record in records:
            while len(self._producer) > 50_000:
                self._producer.poll(0.1)
            self._producer.produce(self._input, record.value, record.key, headers=record.headers)
        self._producer.poll(0)

    def _flood(self, count: int, role: str, waits: bool) -> Replica:
        """Sends `count` messages, and returns a replica of the role while it is working through them."""
        records = self._feed.take(count)
        if waits:
            # Or faults would outrun the service, and most messages would be handled in peace after the last one.
            self._await_commit(role, greatest_lag=count)
        self._send(records[: count * 3 // 4])
        victim = self._await_commit(role) if waits else self._latest_to_commit(role)[0]
        self._send(records[count * 3 // 4 :])
        return victim

    def _await_commit(self, role: str, greatest_lag: float = math.inf) -> Replica:
        """Keeps a trickle going, so that there is always something to commit."""
        began = time.time()

        def committer() -> Replica | None:
            self._send(self._feed.take(1))
            self._supervise()
            latest, progress = self._latest_to_commit(role)
            return latest if progress.last_commit > began and progress.lag <= greatest_lag else None

        return wait_for(committer, lambda: f"a commit by a {role} process{self._logs()}", PATIENCE_SECONDS, pause=0.02)

    def _latest_to_commit(self, role: str) -> tuple[Replica, Progress]:
        """With the lag of the whole app."""
        progress = {replica: replica.progress() for replica in self._replicas}
        latest = max((replica for replica in progress if replica.role == role), key=progress.get)
        return latest, progress[latest]._replace(lag=sum(each.lag for each in progress.values()))

    def _inflict(self, fault: str, victim: Replica) -> None:
        if fault in ("restart-broker", "kill-broker"):
            # A client that lives through a restart can stall for good, so the harness keeps none.
            assert self._producer.flush(PATIENCE_SECONDS) == 0
            self._producer = self._cluster = None
            self._broker.stop() if fault == "restart-broker" else self._broker.kill()
            self._broker.start()
            self._cluster = Cluster(self._broker.address)
            self._producer = self._new_producer()
        elif fault == "freeze":
            victim.process.freeze()
            # Mostly long enough to be replaced, so that it wakes up as a zombie with a batch in hand.
            time.sleep(FAILOVER_SECONDS * self._random.choice([0.3, 1.7, 2]))
            victim.process.thaw()
        else:
            victim.process.stop() if fault == "terminate" else victim.process.kill()
            if fault == "wipe":
                shutil.rmtree(victim.state, ignore_errors=True)
            victim.start()

    def _supervise(self) -> None:
        for replica in self._replicas:
            if not replica.process.is_running:
                ending = replica.process.output[-1500:]
                self.crashes.append(f"{replica.name} exited with {replica.process.popen.returncode}:\n{ending}")
                self._report(self.crashes[-1])
                assert len(self.crashes) < 10, "the service keeps ending by itself"
                replica.start()

    def _drain(self) -> None:
        """Waits until a last message for each input partition and scope is out, and so everything before it."""
        assert self._producer.flush(PATIENCE_SECONDS) == 0
        with self._cluster.tail(*self._topic_of.values()) as new_messages:
            awaited = set()
            for partition, record in self._feed.last_records(PARTITIONS):
                self._producer.produce(self._input, record.value, record.key, partition)
                awaited.add(record.value)
            assert self._producer.flush(PATIENCE_SECONDS) == 0
            deadline = time.monotonic() + PATIENCE_SECONDS
            while awaited:
                assert time.monotonic() < deadline, f"the output has stopped{self._logs()}"
                self._supervise()
                for message in new_messages():
                    awaited.discard(message.value())
                    deadline = time.monotonic() + PATIENCE_SECONDS
        for replica in self._replicas:
            replica.process.stop()  # A clean stop leaves no open transaction to hide outputs behind.

    def _logs(self) -> str:
        return "".join(f"\n--- {replica.name}\n{replica.process.output[-2000:]}" for replica in self._replicas)
