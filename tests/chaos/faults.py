"""What can go wrong: with the service's processes, with the brokers, and with the feed."""

import os
import random
import shutil
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from tests.chaos.plan import FAILOVER_SECONDS, PATIENCE_SECONDS
from tests.chaos.replicas import Replica
from tests.chaos.traffic import Traffic
from tests.support.broker import Broker, ThreeBrokers
from tests.support.waiting import wait_for

_SLOW_PAGES_IN_A_ROW = 12
_WORKER_DEATHS = 4  # The service blames a page for the fifth.
_SECONDS_WITHOUT_A_QUORUM = (10, 20)


class Faults:
    """Each public method inflicts one fault, mends what an operator would, and says what it struck.

    `victim` is a replica that is in the middle of its work.
    """

    def __init__(self, kafka: Broker | ThreeBrokers, traffic: Traffic, chance: random.Random) -> None:
        self._kafka, self._traffic, self._topics, self._random = kafka, traffic, traffic.topics, chance
        self._brokers = kafka.brokers if isinstance(kafka, ThreeBrokers) else [kafka]

    def kill(self, victim: Replica) -> str:
        victim.process.kill()
        victim.start()
        return victim.name

    def terminate(self, victim: Replica) -> str:
        victim.process.stop()
        victim.start()
        return victim.name

    def wipe(self, victim: Replica) -> str:
        victim.process.kill()
        shutil.rmtree(victim.state, ignore_errors=True)
        victim.start()
        return victim.name

    def freeze(self, victim: Replica) -> str:
        victim.process.freeze()
        # Mostly long enough to be replaced, so that it wakes up as a zombie with a batch in hand.
        time.sleep(FAILOVER_SECONDS * self._random.choice([0.3, 1.7, 2]))
        victim.process.thaw()
        return victim.name

    def cut_network(self, victim: Replica) -> str:
        """It runs on, and what it sent meanwhile arrives once the network is back, when it may have been replaced."""
        for broker in self._brokers:
            broker.proxy.cut_off = victim.client_id
        time.sleep(FAILOVER_SECONDS * self._random.choice([1.7, 2, 3]))
        for broker in self._brokers:
            broker.proxy.cut_off = None
        return victim.name

    def restart_broker(self, _: Replica) -> str:
        broker = self._random.choice(self._brokers)
        with self._outage():
            broker.stop()
        return f"node {broker.node}"

    def kill_leader(self, victim: Replica) -> str:
        """Of an input, an output or one of the service's own topics."""
        places = [place for place in self._topics.leaders() if place[0].startswith(self._topics.app)]
        return self._kill_leader_of(*self._random.choice(sorted(places)), victim.role)

    def kill_group_coordinator(self, victim: Replica) -> str:
        """Kafka's own topics have one partition here, whose leader is the only coordinator."""
        return self._kill_leader_of("__consumer_offsets", 0, victim.role)

    def kill_transaction_coordinator(self, victim: Replica) -> str:
        return self._kill_leader_of("__transaction_state", 0, victim.role)

    def lose_quorum(self, _: Replica) -> str:
        first, second = self._random.sample(self._brokers, 2)
        seconds = self._random.choice(_SECONDS_WITHOUT_A_QUORUM)
        with self._outage():
            first.kill()
            second.kill()
            time.sleep(seconds)
        return f"nodes {first.node} and {second.node}, for {seconds} s"

    def slow_pages(self, _: Replica) -> str:
        self._topics.send(self._traffic.feed.slow_page() for _ in range(_SLOW_PAGES_IN_A_ROW))
        return f"{_SLOW_PAGES_IN_A_ROW} pages"

    def kill_html_workers(self, _victim: Replica) -> str:
        """Good pages are read too quickly to be aimed at, so each round has slow ones among them."""
        traffic, deadline = self._traffic, time.monotonic() + PATIENCE_SECONDS
        killed: set[int] = set()
        while len(killed) < _WORKER_DEATHS:
            for _ in range(2):
                traffic.send(100)
                self._topics.send([traffic.feed.slow_page()])
            traffic.replicas.supervise()
            with suppress(TimeoutError, ProcessLookupError):
                pid = self._random.choice(wait_for(traffic.replicas.busy_html_workers, "a busy worker", timeout=5))
                os.kill(pid, signal.SIGKILL)
                killed.add(pid)
            assert time.monotonic() < deadline, f"no HTML worker is ever busy{traffic.replicas.logs()}"
        return f"{len(killed)} workers"

    def wrong_dates(self, _: Replica) -> str:
        """The feed always has a few, which meet the other faults."""
        self._topics.send(self._traffic.feed.take(1000, wrong_dates=0.1))
        return "a tenth of 1,000 messages"

    def _kill_leader_of(self, topic: str, partition: int, role: str) -> str:
        """The broker stays down until the service has committed without it."""
        node = self._topics.leaders()[topic, partition]
        with self._outage():
            self._brokers[node - 1].kill()
            self._topics.reconnect()
            wait_for(lambda: node not in self._topics.leaders().values(), "new leaders", PATIENCE_SECONDS, pause=0.5)
            self._traffic.await_commit(role)
            self._topics.flush()
        return f"node {node}, the leader of {topic.removeprefix(self._topics.app + '-')}:{partition}"

    @contextmanager
    def _outage(self) -> Iterator[None]:
        """Afterwards every broker is back with all its replicas, so that the next fault cannot lose data."""
        self._topics.flush()
        yield
        self._kafka.start()
        self._topics.reconnect()
        wait_for(self._topics.are_in_sync, "every replica to catch up", PATIENCE_SECONDS, pause=0.5)
