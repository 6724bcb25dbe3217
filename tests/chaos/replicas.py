"""The service's processes, and a supervisor for them."""

import json
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from tests.chaos.plan import FAILOVER_SECONDS, PATIENCE_SECONDS, ROLES, Plan
from tests.chaos.topics import Topics
from tests.support.process import Process, http_get
from tests.support.waiting import free_port

_MOST_CRASHES = 10


class Progress(NamedTuple):
    """`last_commit` is when a process last committed a message; 0 if it has not, or does not answer."""

    last_commit: float
    lag: int


class Replica:
    """One place where the service runs, with its own disk."""

    def __init__(self, role: str, directory: Path, arguments: Sequence[object], entry: Sequence[str]) -> None:
        directory.mkdir(parents=True)
        self.role, self.name = role, directory.name
        self.state = directory / "state"
        port, self.api_port, self.client_id = free_port(), free_port(), f"replica-{self.name}"
        arguments = ["run", *arguments, "--role", role, "--state", self.state, "--metrics-port", port]
        arguments += ["--api-port", self.api_port, "-X", f"client.id={self.client_id}"]
        self._start = lambda: Process(arguments, directory / "service.log", port, entry=entry)
        self.start()

    def start(self) -> None:
        self.process = self._start()

    def progress(self) -> Progress:
        code, body = self.process.get("/status.json")
        status = json.loads(body) if code == 200 else {}
        has_worked = self.role == "fingerprint" or status.get("totals")  # An owner's first commit is empty.
        lag = sum(shard["lag"] or 0 for shard in status.get("shards", ()))
        return Progress((has_worked and status.get("last_commit")) or 0, lag)

    def decision_log(self) -> list[dict]:
        """Every entry, from its API."""
        entries, after = [], ""

        def next_page():
            code, body = http_get(self.api_port, f"/v1/messages?limit=500{after}")
            return code == 200 and json.loads(body)

        while True:
            page = self.process.wait_until(next_page, "a page of the log", PATIENCE_SECONDS)
            entries += page["messages"]
            if page["next"] is None:
                return entries
            after = f"&after={quote(page['next'])}"

    def busy_html_workers(self) -> list[int]:
        """The ids of this process's own HTML workers that are running rather than asleep."""
        table = subprocess.check_output(["ps", "-Aww", "-o", "pid=", "-o", "ppid=", "-o", "stat=", "-o", "args="])
        rows = [line.split(maxsplit=3) for line in table.splitlines()]
        children = [row for row in rows if int(row[1]) == self.process.popen.pid]
        return [int(pid) for pid, _, state, command in children if state.startswith(b"R") and b"spawn_main" in command]


class Replicas:
    """All of an app's replicas. `crashes` describes each time that one ended by itself."""

    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._all: list[Replica] = []
        self.crashes: list[str] = []

    def start(self, plan: Plan, topics: Topics, address: str, directory: Path) -> None:
        arguments = [
            *("-b", address, "--app-id", topics.app, "--input", topics.input, "--scope-field", "scope"),
            *(part for verdict, topic in topics.outputs.items() for part in (f"--{verdict}-topic", topic)),
            *("--story-topic", topics.stories, "--stories", plan.stories),
            *("--batch-size", plan.batch_size, "--failover-timeout", f"{FAILOVER_SECONDS}s", "--memory", "64MB"),
            *("--window", f"{plan.window_seconds}s", "--upkeep-interval", "2s", "--page-deadline", "250ms"),
            *(("--shards", 2) if plan.topology == "sharded" else ()),
        ]
        for number, role in enumerate(ROLES[plan.topology]):
            self._all.append(Replica(role, directory / f"{role}-{number}", arguments, plan.entry))

    def supervise(self) -> None:
        """Starts again any that has ended."""
        for replica in self._all:
            if not replica.process.is_running:
                ending = replica.process.output[-1500:]
                self.crashes.append(f"{replica.name} exited with {replica.process.popen.returncode}:\n{ending}")
                self._report(self.crashes[-1])
                assert len(self.crashes) < _MOST_CRASHES, "the service keeps ending by itself"
                replica.start()

    def latest_to_commit(self, role: str) -> tuple[Replica, Progress]:
        """The lag is that of the whole app, of which each replica sees its role's part."""
        progress = {replica: replica.progress() for replica in self._all}
        latest = max((replica for replica in progress if replica.role == role), key=progress.get)
        lags = {replica.role: each.lag for replica, each in sorted(progress.items(), key=lambda pair: pair[1].lag)}
        return latest, progress[latest]._replace(lag=sum(lags.values()))

    def first(self) -> Replica:
        """It keeps an index, in either topology."""
        return self._all[0]

    def busy_html_workers(self) -> list[int]:
        return [pid for replica in self._all for pid in replica.busy_html_workers()]

    def stop(self) -> None:
        for replica in self._all:
            replica.process.stop()

    def kill(self) -> None:
        for replica in self._all:
            replica.process.kill()

    def logs(self) -> str:
        return "".join(f"\n--- {replica.name}\n{replica.process.output[-2000:]}" for replica in self._all)
