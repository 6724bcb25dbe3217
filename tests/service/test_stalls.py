"""Kafka clients that stop answering without an error, as librdkafka's can after a broker has been away."""

import subprocess
import sys
import threading
import time
from functools import partial

import pytest
from confluent_kafka import KafkaError

from streamdedup.kafka import clients
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.settings import Timeouts
from streamdedup.service.input.intake import Intake
from streamdedup.service.settings import AppSettings, Names
from streamdedup.service.state import changelog
from tests.service.app import copies, stories


class Hang:
    """Once armed, it holds up the next call that passes through it until it is released."""

    def __init__(self):
        self.armed, self.reached, self.released, self.ended = (threading.Event() for _ in range(4))

    def through(self, call, *arguments):
        if not self.armed.is_set() or self.reached.is_set():
            return call(*arguments)
        self.reached.set()
        self.released.wait()
        try:
            return call(*arguments)
        finally:
            self.ended.set()


@pytest.fixture
def hang():
    hang = Hang()
    yield hang
    hang.released.set()


class Hanging:
    """A real producer, one of whose methods passes through a `Hang`."""

    def __init__(self, producer, method, hang):
        self._producer = producer
        setattr(self, method, partial(hang.through, getattr(producer, method)))

    def __getattr__(self, name):
        return getattr(self._producer, name)


@pytest.mark.parametrize("role", ["all", "fingerprint"])
@pytest.mark.parametrize("method", ["send_offsets_to_transaction", "commit_transaction"])
def test_a_call_that_outlasts_its_timeout_is_left_behind_and_does_no_harm_later(app, monkeypatch, hang, method, role):
    make, error_callbacks = Clients.producer, []

    def producer(maker, *arguments, **needs):
        made = make(maker, *arguments, **needs)
        if role == "fingerprint" and "shard" in needs["transactional.id"]:
            return made
        error_callbacks.append(needs["error_cb"])
        return Hanging(made, method, hang)

    monkeypatch.setattr(Clients, "producer", producer)
    if role == "fingerprint":
        app.start(role="decide", shards=1)
    app.start(role=role, shards=1, after_disconnect=1).wait_state("owner" if role == "all" else "fingerprinting")
    hang.armed.set()
    app.send(stories(range(50)))
    assert hang.reached.wait(60)
    error_callbacks[-1](KafkaError(KafkaError._TRANSPORT))

    app.read(50)
    hang.released.set()
    assert hang.ended.wait(60)
    app.send(copies(range(50)))

    assert app.check_invariants() == {"unique": 50, "duplicate": 50}


def test_a_consumer_that_will_not_close_does_not_hold_up_a_takeover(app, monkeypatch, hang):
    start = clients.in_background
    monkeypatch.setattr(clients, "in_background", lambda call: start(partial(hang.through, call)))
    hang.armed.set()
    app.send([*stories(range(5)), *copies(range(5))])

    app.start(close=0.5)

    assert app.check_invariants() == {"unique": 5, "duplicate": 5}
    assert hang.reached.is_set()


def test_an_owner_stuck_anywhere_else_stops_with_one_line_and_frees_its_shard(app, monkeypatch, hang):
    peek, skipped = Intake.peek, [0]
    monkeypatch.setattr(Intake, "peek", lambda *arguments: hang.through(peek, *arguments))
    stuck = app.start("first", clock=lambda: time.time() + skipped[0], stop_grace=1, health_check=0.2).wait_state(
        "owner"
    )
    hang.armed.set()
    assert hang.reached.wait(60)
    skipped[0] = 3600
    assert "shard 0 has been stuck" in stuck.failure()

    app.send([*stories(range(5)), *copies(range(5))])
    app.start("second")

    assert app.check_invariants() == {"unique": 5, "duplicate": 5}


def test_a_process_that_hangs_on_its_way_out_still_ends():
    script = """
import atexit, signal, time
from streamdedup.cli.run import stop_on_signals
atexit.register(time.sleep, 600)
stop = stop_on_signals(longest_stop=0.5)
signal.raise_signal(signal.SIGTERM)
stop.wait()
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 1


def test_a_client_that_is_closed_only_as_the_interpreter_ends_does_not_hang_it():
    script = """
from streamdedup.kafka.clients import in_background
class Reader:
    def __del__(self, in_background=in_background):
        in_background(print)
reader = Reader()
reader.cycle = reader
"""
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 0


def test_reading_the_changelog_gives_up_when_nothing_arrives(app):
    app.start().wait_state("owner").stop()
    with Cluster(AppSettings((app.cluster.address,)), timeouts=Timeouts(transaction=1)) as cluster:
        log = changelog.Changelog(cluster, Names(app.id), 0)
        with pytest.raises(RetriableError, match="nothing arrives"):
            list(log.read(0, log.end() + 1))


class Stallable:
    """A real consumer that, once stalled, delivers no records and no errors. It still serves its group."""

    def __init__(self, consumer):
        self._consumer, self.is_stalled = consumer, False

    def poll(self, timeout):
        message = self._consumer.poll(timeout)
        return None if self.is_stalled else message

    def consume(self, count, timeout):
        messages = self._consumer.consume(count, timeout)
        return [] if self.is_stalled else messages

    def __getattr__(self, name):
        return getattr(self._consumer, name)


def test_consumers_that_stall_in_silence_are_replaced(app, monkeypatch):
    consumers, make = [], Clients.consumer

    def recorded(*arguments, **needs):
        consumer = Stallable(make(*arguments, **needs))
        consumers.append(consumer)
        return consumer

    monkeypatch.setattr(Clients, "consumer", recorded)
    impatient = {"stall_check": 0.1, "stall_polls": 5}
    replicas = (
        app.start("first", **impatient).wait_state("owner"),
        app.start("second", **impatient).wait_state("standby"),
    )
    for consumer in consumers:
        consumer.is_stalled = True

    app.send(stories(range(10)))

    assert app.check_invariants() == {"unique": 10}
    for replica in replicas:
        replica.wait_until(lambda replica=replica: replica.metric("index_documents") == 10, "the index to follow")
