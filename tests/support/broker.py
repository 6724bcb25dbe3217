"""A one-node Apache Kafka on loopback. `python -m tests.support.broker [PORT]` runs one until interrupted."""

import base64
import fcntl
import hashlib
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from confluent_kafka import KafkaException, Producer

from tests.support.waiting import free_port, is_free, wait_for

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).parents[2] / ".cache"

_PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "listener.security.protocol.map": "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL",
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


class BrokerUnavailableError(Exception):
    """This machine cannot run the broker."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time through."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def resolve_jars() -> Path:
    """The folder of Kafka's jars, fetched with Maven the first time."""
    jars = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    if _java_version() < 17 or not (jars.exists() or shutil.which("mvn")):
        raise BrokerUnavailableError(
            "Apache Kafka needs Java 17+ and Maven; install them, or set KAFKA_TEST_BROKER=HOST:PORT"
        )
    with locked(CACHE / "kafka.lock"):
        if not jars.exists():
            partial = jars.with_suffix(".partial")
            _run("mvn", "-B", "-q", "-f", POM, "dependency:copy-dependencies", f"-DoutputDirectory={partial}")
            partial.rename(jars)
    return jars


def _java_version() -> int:
    """0 if there is none that works."""
    said = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr if shutil.which("java") else ""
    found = re.search(r'version "(\d+)', said)
    return int(found[1]) if found else 0


def _run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


class Broker:
    """A broker whose data lives in `directory` and survives `stop` and `start`.

    `listeners` adds ports by security protocol. `quick_start` trades peak speed for less compiling in the JVM.
    """

    def __init__(
        self,
        directory: Path,
        properties: Mapping[str, str] | None = None,
        *,
        port: int | None = None,
        listeners: Mapping[str, int] | None = None,
        quick_start: bool = True,
    ) -> None:
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.log = directory / "broker.log"
        self.process: subprocess.Popen | None = None
        self._file = directory / "server.properties"
        self._java = ["java", "-Xmx768m", "-XX:+UseSerialGC", "-cp", f"{resolve_jars()}/*"]
        self._java += ["-XX:TieredStopAtLevel=1"] * quick_start
        ports = {"PLAINTEXT": self.port, "CONTROLLER": free_port(), **(listeners or {})}
        urls = ",".join(f"{name}://127.0.0.1:{number}" for name, number in ports.items())
        written = {
            **_PROPERTIES,
            "listeners": urls,
            "advertised.listeners": urls,
            "controller.quorum.bootstrap.servers": f"127.0.0.1:{ports['CONTROLLER']}",
            "log.dirs": directory / "data",
            **(properties or {}),
        }
        directory.mkdir(parents=True, exist_ok=True)
        self._file.write_text("".join(f"{name}={value}\n" for name, value in written.items()))
        cluster_id = base64.urlsafe_b64encode(b"\x10" + uuid.uuid4().bytes[1:]).decode().rstrip("=")  # Never "-...".
        _run(*self._java, "kafka.tools.StorageTool", "format", "-t", cluster_id, "-c", self._file, "--standalone")

    def start(self) -> "Broker":
        """Returns once clients are served."""
        with self.log.open("ab") as log:
            command = [*self._java, "-Dlog4j2.level=WARN", "kafka.Kafka", str(self._file)]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_for(self._is_serving, "the broker to start", timeout=180)
        except BaseException:
            self.kill()
            raise
        return self

    def stop(self) -> None:
        """A clean shutdown."""
        self._end(signal.SIGTERM)

    def kill(self) -> None:
        self._end(signal.SIGKILL)

    def restart(self) -> None:
        self.stop()
        self.start()

    def __enter__(self) -> "Broker":
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _end(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)
            self.process.wait(120)

    def _is_serving(self) -> bool:
        if self.process.poll() is not None:
            raise RuntimeError(f"the broker exited:\n{self.log.read_text()[-3000:]}")
        with suppress(OSError, KafkaException):
            socket.create_connection(("127.0.0.1", self.port), timeout=1).close()
            return bool(Producer({"bootstrap.servers": self.address, "log_level": 0}).list_topics(timeout=2).brokers)
        return False


def shared_broker(directory: Path) -> str:
    """The address of the one broker kept in `directory`. The first process to ask starts it; it outlives that one."""
    with locked(directory / "lock"):
        if not (directory / "address").exists():
            broker = Broker(directory / "broker").start()
            (directory / "pid").write_text(str(broker.process.pid))
            (directory / "address").write_text(broker.address)
    return (directory / "address").read_text()


def end_shared_broker(directory: Path) -> None:
    with suppress(FileNotFoundError, ProcessLookupError):
        os.kill(int((directory / "pid").read_text()), signal.SIGKILL)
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
