"""What the benchmarks of the service share: a broker, apps on it, and a feed at a steady rate."""

import argparse
import itertools
import json
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import datetime
from pathlib import Path

from confluent_kafka import Consumer, Producer, TopicPartition

from tests.support.broker import Broker
from tests.support.cluster import Cluster, unique_name
from tests.support.process import Process
from tests.support.waiting import free_port

WARM_UP_SECONDS = 45  # A new broker spends most of a core on compiling until then.
QUICK_FETCH = {"fetch.queue.backoff.ms": 10, "fetch.wait.max.ms": 100, "socket.nagle.disable": True}


def corpus_parser(docstring: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("corpus", nargs="*", type=Path, help="JSON Lines with id, title and text; else generated")
    return parser


def messages(articles: list[dict]) -> Iterator[bytes]:
    """The articles, again and again. Each pass has a scope of its own, so it is as new as the first."""
    bodies = [json.dumps(article, ensure_ascii=False).encode()[1:] for article in articles]
    return (b'{"pass": %d, %s' % (number, body) for number in itertools.count() for body in bodies)


@contextmanager
def open_rig() -> Iterator["Rig"]:
    """On a broker of its own, or on the one in KAFKA_TEST_BROKER."""
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamdedup-benchmark-")))
        address = os.environ.get("KAFKA_TEST_BROKER")
        address = address or stack.enter_context(Broker(directory / "broker", quick_start=False)).address
        yield stack.enter_context(closing(Rig(Cluster(address), directory)))


class Rig:
    def __init__(self, cluster: Cluster, directory: Path) -> None:
        self.cluster, self._directory, self._prefix = cluster, directory, unique_name("bench")
        self._processes: list[Process] = []

    def name(self) -> str:
        return unique_name(self._prefix)

    def start(self, app: str, topic: str, *options: object) -> Process:
        """`streamdedup run` at its default settings, with a fresh state directory. Both verdicts have a topic."""
        port = free_port()
        outputs = "--unique-topic", f"{app}-u", "--duplicate-topic", f"{app}-d", "--dead-letter-topic", f"{app}-x"
        arguments = ["run", "-b", self.cluster.address, "--app-id", app, "--input", topic, *outputs, *options]
        arguments += ["--scope-field", "pass", "--metrics-port", port, "--state", self._directory / self.name()]
        self._processes.append(Process(arguments, self._directory / f"{self.name()}.log", port))
        return self._processes[-1]

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        self.cluster.delete_topics(self._prefix)


def logged_at(process: Process, text: str) -> float:
    """When the process first logged `text`, in seconds since the epoch."""
    process.wait_log(text)
    line = next(line for line in process.output.splitlines() if text in line)
    return datetime.fromisoformat(line.split()[0]).timestamp()


class SteadyFeed:
    """Feeds `topic` at `rate` a second, and notes when each message was sent and when it could be read committed."""

    def __init__(self, rig: Rig, app: str, topic: str, values: Iterator[bytes], rate: int) -> None:
        self.journeys: list[tuple[float, float]] = []
        self.sent = 0
        self._feeds = self._reads = True
        config = rig.cluster.config
        producer = Producer({**config, "socket.nagle.disable": True})
        consumer = Consumer({**config, **QUICK_FETCH, "group.id": rig.name(), "enable.auto.commit": False})
        outputs = [f"{app}-{suffix}" for suffix in "udx"]
        consumer.assign([TopicPartition(name, at, 0) for name in outputs for at in rig.cluster.partitions(name)])
        self._threads = [
            threading.Thread(target=self._feed, args=(producer, topic, values, rate), daemon=True),
            threading.Thread(target=self._read, args=(consumer,), daemon=True),
        ]
        for thread in self._threads:
            thread.start()

    def finish(self, owner: Process) -> list[tuple[float, float]]:
        """Stops feeding, and waits for every message."""
        self._feeds = False
        self._threads[0].join()
        owner.wait_until(lambda: len(self.journeys) >= self.sent, "the last output")
        self._reads = False
        self._threads[1].join()
        assert len(self.journeys) == self.sent
        return self.journeys

    def _feed(self, producer: Producer, topic: str, values: Iterator[bytes], rate: int) -> None:
        started = time.time()
        while self._feeds:
            while (due := started + self.sent / rate) <= time.time():
                # Stamped with when it was due, so that a stall of this thread counts too.
                producer.produce(topic, next(values), timestamp=int(due * 1000))
                self.sent += 1
            time.sleep(0.002)
        producer.flush(60)

    def _read(self, consumer: Consumer) -> None:
        with closing(consumer):
            while self._reads:
                if (first := consumer.poll(0.1)) is not None:
                    arrived, now = [first, *consumer.consume(10_000, 0)], time.time()
                    self.journeys += [(each.timestamp()[1] / 1000, now) for each in arrived if not each.error()]
