"""Apache Kafka on loopback: one node, or three. `python -m tests.support.broker [PORT]` runs one until interrupted.

KAFKA_TEST_VERSION=2.8.2 makes every one-node broker the oldest that is supported.
"""

import base64
import math
import os
import shutil
import signal
import socket
import sys
import tempfile
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

from confluent_kafka import KafkaException, Producer

from tests.support.java import NEWEST, OLDEST, BrokerUnavailableError, JavaServer, locked, resolve_jars, run
from tests.support.proxy import Proxy
from tests.support.waiting import free_port, is_free, wait_for

_PROTOCOLS = "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,FAR:PLAINTEXT"
_PROPERTIES = {
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": _PROTOCOLS,
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "1000",
    "log.cleaner.dedupe.buffer.size": str(8 << 20),
    "broker.heartbeat.interval.ms": "500",
}
_QUICK_JVM = ["-Xmx768m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
# The heap and collector of Kafka's own start script. The serial collector's pauses would show in a benchmark's delays.
_SHIPPED_JVM = ["-Xms1G", "-Xmx1G", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=20", "-XX:InitiatingHeapOccupancyPercent=35"]
_ZOOKEEPER_SESSION_SECONDS = 10
# Kafka's own topics. Other topics keep the default of one replica unless they ask for more.
_REPLICATED = {
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
}


class Quorum(NamedTuple):
    """A cluster's id, and the controller port of each of its nodes, which are numbered from 1."""

    cluster_id: str
    ports: Sequence[int]

    @classmethod
    def of(cls, nodes: int) -> "Quorum":
        random_id = base64.urlsafe_b64encode(b"\x10" + uuid.uuid4().bytes[1:])  # Never "-...", which looks like a flag.
        return cls(random_id.decode().rstrip("="), [free_port() for _ in range(nodes)])


class _StartedInWith:
    """Makes `with` call `start`, and then `close`, also if the start fails."""

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.callback(self.close)
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Broker(JavaServer, _StartedInWith):
    """A broker whose data lives in `directory` and survives `stop` and `start`. So do changes to `properties`.

    `listeners` adds ports by security protocol. `quick_start` trades speed for a smaller JVM that compiles less.
    `plugins` is a folder of Java classes. The `OLDEST` version brings a ZooKeeper, which runs until `close`.
    If it `is_proxied`, clients that begin at its `proxy` reach every broker through that broker's own.
    """

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        *,
        port: int | None = None,
        listeners: Mapping[str, int] | None = None,
        quick_start: bool = True,
        version: str | None = None,
        plugins: Path | None = None,
        node: int = 1,
        quorum: Quorum | None = None,
        is_proxied: bool = False,
    ) -> None:
        version = version or os.environ.get("KAFKA_TEST_VERSION") or NEWEST
        self.node, self.port = node, port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.zookeeper: JavaServer | None = None
        self._killed_at = -math.inf
        self._file = directory / "server.properties"
        directory.mkdir(parents=True, exist_ok=True)

        class_path = f"{resolve_jars(version)}/*" + (f":{plugins}" if plugins else "")
        java = ["java", *(_QUICK_JVM if quick_start else _SHIPPED_JVM), "-cp", class_path]
        java += ["-Dlog4j2.level=WARN", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        super().__init__([*java, "kafka.Kafka", self._file], directory / "broker.log", self._answers_clients)

        ports = {"PLAINTEXT": self.port, **(listeners or {})}
        urls = ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items())
        self.properties = {
            **_PROPERTIES,
            "listeners": urls,
            "advertised.listeners": urls,
            "log.dirs": directory / "data",
        }
        self.proxy: Proxy | None = None
        if is_proxied:
            far_port = free_port()
            self.proxy = Proxy(far_port)
            self.properties["listeners"] += f",FAR://127.0.0.1:{far_port}"
            self.properties["advertised.listeners"] += f",FAR://{self.proxy.address}"
        self.properties |= properties or {}
        if version == OLDEST:
            self._use_zookeeper(java, directory)
        else:
            self._use_kraft(java, quorum or Quorum.of(1))

    def launch(self) -> None:
        if self.zookeeper:
            self.zookeeper.start()
            # A broker exits if ZooKeeper still holds the session of the one that was killed.
            time.sleep(max(self._killed_at + _ZOOKEEPER_SESSION_SECONDS + 1 - time.monotonic(), 0))
        self._write_properties()
        super().launch()

    def kill(self) -> None:
        super().kill()
        self._killed_at = time.monotonic()

    def close(self) -> None:
        self.kill()
        if self.zookeeper:
            self.zookeeper.kill()
        if self.proxy:
            self.proxy.close()

    def _use_kraft(self, java: list[str], quorum: Quorum) -> None:
        voters = [f"{node}@127.0.0.1:{port}" for node, port in enumerate(quorum.ports, 1)]
        self.properties |= {
            "process.roles": "broker,controller",
            "node.id": self.node,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "listeners": f"{self.properties['listeners']},CONTROLLER://127.0.0.1:{quorum.ports[self.node - 1]}",
        }
        self._write_properties()
        run(*java, "kafka.tools.StorageTool", "format", "-t", quorum.cluster_id, "-c", self._file)

    def _use_zookeeper(self, java: list[str], directory: Path) -> None:
        port, settings = free_port(), directory / "zookeeper.properties"
        lines = [f"dataDir={directory / 'zookeeper'}", f"clientPort={port}", "clientPortAddress=127.0.0.1"]
        settings.write_text("\n".join([*lines, "tickTime=200", "maxSessionTimeout=60000", "admin.enableServer=false"]))
        command = [*java, "org.apache.zookeeper.server.ZooKeeperServerMain", settings]
        self.zookeeper = JavaServer(command, directory / "zookeeper.log", partial(_accepts, port))
        self.properties |= {"broker.id": self.node, "zookeeper.connect": f"127.0.0.1:{port}"}
        self.properties["zookeeper.session.timeout.ms"] = _ZOOKEEPER_SESSION_SECONDS * 1000

    def _write_properties(self) -> None:
        self._file.write_text("".join(f"{name}={value}\n" for name, value in self.properties.items()))

    def _answers_clients(self) -> bool:
        return self.node in _listed_nodes(self.address) if _accepts(self.port) else False


class ThreeBrokers(_StartedInWith):
    """A cluster of three `brokers`, each also a controller. Any one can be lost; with two, the quorum is lost too.

    `properties` are every broker's: pass default.replication.factor=3 for topics that do not name their own. To
    bring two brokers back, call `start`: one that starts alone waits for the other.
    """

    def __init__(self, directory: Path, properties: Mapping[str, str] | None = None, **options: bool) -> None:
        shared = {**options, "version": NEWEST, "quorum": Quorum.of(3)}
        properties = {**_REPLICATED, **(properties or {})}
        self.brokers = [Broker(directory / f"node-{node}", properties, node=node, **shared) for node in (1, 2, 3)]
        self.address = ",".join(broker.address for broker in self.brokers)

    def start(self) -> "ThreeBrokers":
        """Starts those that are not running, and returns once all three know each other."""
        for broker in self.brokers:
            broker.launch()
        for broker in self.brokers:
            broker.start()
        wait_for(lambda: all(len(_listed_nodes(each.address)) == 3 for each in self.brokers), "three brokers")
        return self

    def close(self) -> None:
        for broker in self.brokers:
            broker.close()


def _accepts(port: int) -> bool:
    with suppress(OSError):
        socket.create_connection(("127.0.0.1", port), timeout=1).close()
        return True
    return False


def _listed_nodes(address: str) -> list[int]:
    with suppress(KafkaException):
        return list(Producer({"bootstrap.servers": address, "log_level": 0}).list_topics(timeout=2).brokers)
    return []


def shared_broker(directory: Path) -> str:
    """The address of the one broker kept in `directory`. The first process to ask starts it; it outlives that one."""
    with locked(directory / "lock"):
        if not (directory / "address").exists():
            broker = Broker(directory / "broker").__enter__()
            servers = filter(None, [broker, broker.zookeeper])
            (directory / "pids").write_text(" ".join(str(server.process.pid) for server in servers))
            (directory / "address").write_text(broker.address)
    return (directory / "address").read_text()


def end_shared_broker(directory: Path) -> None:
    with suppress(FileNotFoundError):
        for pid in (directory / "pids").read_text().split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)
    shutil.rmtree(directory, ignore_errors=True)


def main() -> None:
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 9092
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not is_free(port):
        sys.exit(f"port {port} is in use; name another with `python -m tests.support.broker PORT`")
    try:
        with (
            tempfile.TemporaryDirectory(prefix="kafka-") as directory,
            Broker(Path(directory), port=port, quick_start=False) as broker,
        ):
            print(f"Apache Kafka is listening on {broker.address}. Ctrl-C stops it and deletes its data.", flush=True)
            broker.process.wait()
    except BrokerUnavailableError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
