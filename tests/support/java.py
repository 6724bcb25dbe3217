"""Apache Kafka's jars, and Java servers as child processes."""

import fcntl
import hashlib
import re
import shutil
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from tests.support.waiting import wait_for

CACHE = Path(__file__).parents[2] / ".cache"
NEWEST, OLDEST = "4.1.1", "2.8.2"
_POMS = {NEWEST: "pom.xml", OLDEST: "pom-oldest.xml"}


class BrokerUnavailableError(Exception):
    """This machine cannot run the broker."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lets one process at a time through."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@cache
def resolve_jars(version: str = NEWEST) -> Path:
    """Returns the folder of Kafka's jars, which Maven fetches the first time."""
    if version not in _POMS:
        raise ValueError(f"Kafka {version} is not one of {', '.join(_POMS)}")
    pom = Path(__file__).with_name(_POMS[version])
    jars = CACHE / f"kafka-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if _java_version() < 17 or not (jars.exists() or shutil.which("mvn")):
        raise BrokerUnavailableError(
            "Apache Kafka needs Java 17+ and Maven; install them, or set KAFKA_TEST_BROKER=HOST:PORT"
        )
    if not jars.exists():
        with locked(CACHE / "kafka.lock"):
            if not jars.exists():  # Another process may have fetched them while we waited.
                partial = jars.with_suffix(".partial")
                run("mvn", "-B", "-q", "-f", pom, "dependency:copy-dependencies", f"-DoutputDirectory={partial}")
                partial.rename(jars)
    return jars


def run(*command: object) -> None:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{(done.stdout + done.stderr)[-3000:]}")


def _java_version() -> int:
    """0 if there is none that works."""
    said = subprocess.run(["java", "-version"], capture_output=True, text=True).stderr if shutil.which("java") else ""
    found = re.search(r'version "(\d+)', said)
    return int(found[1]) if found else 0


class JavaServer:
    """A server that can be stopped and started again. Its output goes to `log`."""

    def __init__(self, command: Sequence[object], log: Path, answers: Callable[[], bool]) -> None:
        self._command, self.log, self._answers = list(map(str, command)), log, answers
        self.process: subprocess.Popen | None = None

    @property
    def is_running(self) -> bool:
        return self.process is not None and self.process.poll() is None

    def launch(self) -> None:
        """Starts the process unless it is running, and does not wait for it."""
        if not self.is_running:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(self._command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def start(self):
        """Returns once clients are served."""
        self.launch()
        try:
            wait_for(self._is_serving, f"the server to start; see {self.log}", timeout=300, pause=0.2)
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

    def _end(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)
            self.process.wait(120)

    def _is_serving(self) -> bool:
        if not self.is_running:
            raise RuntimeError(f"the server exited:\n{self.log.read_text()[-3000:]}")
        return self._answers()
