"""The `streamdedup` command, as a child process or in this one."""

import io
import logging
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamdedup.cli.app import main
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
STREAMDEDUP = ("-m", "streamdedup")
_NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Ours without the developer's own settings, and with `tests` importable."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("STREAMDEDUP_")}
    return {**inherited, "PYTHONPATH": str(ROOT), "COLUMNS": "160", **(extra or {})}


def require_program(*names: str) -> str:
    """The path of the first of these that is installed. Skips the test if none is."""
    return next(filter(None, map(shutil.which, names)), None) or pytest.skip(f"{names[0]} is not installed")


def run_command(*arguments: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs `streamdedup ARGUMENTS` to its end."""
    command = [sys.executable, *STREAMDEDUP, *map(str, arguments)]
    return subprocess.run(command, env=environment(env), capture_output=True, text=True, timeout=300)


def call_command(*arguments: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Like `run_command`, but in this process, which saves a second or two. Not for `run`, which takes signals."""
    words, output, errors = ["streamdedup", *map(str, arguments)], io.StringIO(), io.StringIO()
    with ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment(env), clear=True))
        stack.enter_context(mock.patch.object(sys, "argv", words))
        stack.enter_context(redirect_stdout(output))
        stack.enter_context(redirect_stderr(errors))
        # The command sets up logging for the whole process, and pytest's own handlers must come through that.
        stack.enter_context(mock.patch.object(logging.root, "handlers", []))
        stack.callback(logging.captureWarnings, False)
        for logger in (logging.root, logging.getLogger("streamdedup")):
            stack.callback(logger.setLevel, logger.level)
        with pytest.raises(SystemExit) as ended:
            main()
    return subprocess.CompletedProcess(words, ended.value.code or 0, output.getvalue(), errors.getvalue())


def http_get(port: int, path: str, headers: Mapping[str, str] | None = None) -> tuple[int, str]:
    """Status and body from loopback; status 0 when nothing answers."""
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", headers=dict(headers or {}))
    try:
        with _NO_PROXY.open(request, timeout=10) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


def metric(port: int, name: str, **labels: str) -> float:
    """The sum of the samples called `name` that have these labels; 0 when there are none."""
    families = text_string_to_metric_families(http_get(port, "/metrics")[1])
    samples = [sample for family in families for sample in family.samples if sample.name == name]
    return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())


class Process:
    """`streamdedup ARGUMENTS` in the background, with both its output streams in the file `log`.

    `port` is where it serves HTTP. `entry` replaces `-m streamdedup`, for a test's own wrapper around it.
    """

    def __init__(
        self,
        arguments: Sequence[object],
        log: Path,
        port: int,
        env: Mapping[str, str] | None = None,
        entry: Sequence[str] = STREAMDEDUP,
    ) -> None:
        self.port = port
        self.log = log
        with log.open("ab") as output:
            self.popen = subprocess.Popen(
                [sys.executable, *entry, *map(str, arguments)],
                env=environment(env),
                cwd=log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self) -> str:
        return self.log.read_text(errors="replace")

    @property
    def is_running(self) -> bool:
        return self.popen.poll() is None

    def get(self, path: str) -> tuple[int, str]:
        return http_get(self.port, path)

    def metric(self, name: str, **labels: str) -> float:
        return metric(self.port, name, **labels)

    def wait_until(self, condition, what: str, timeout: float = 180):
        """Like `wait_for`, but fails at once, showing the log, if the process ends first."""

        def check():
            was_running = self.is_running
            value = condition()
            assert value or was_running, f"exited with {self.popen.returncode} before {what}:\n{self.output[-4000:]}"
            return value

        return wait_for(check, lambda: f"{what}:\n{self.output[-4000:]}", timeout)

    def wait_ready(self) -> "Process":
        self.wait_until(lambda: self.get("/readyz")[0] == 200, "readiness")
        return self

    def wait_log(self, text: str) -> None:
        self.wait_until(lambda: text in self.output, f"{text!r} in the log")

    def wait_exit(self, timeout: float = 120) -> int:
        wait_for(lambda: not self.is_running, lambda: f"the process to exit:\n{self.output[-4000:]}", timeout)
        return self.popen.returncode

    def stop(self) -> int:
        """SIGTERM; returns the exit status."""
        self.popen.terminate()
        return self.wait_exit()

    def kill(self) -> None:
        """SIGKILL, for its workers too."""
        if self.is_running:
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def freeze(self) -> None:
        self.popen.send_signal(signal.SIGSTOP)

    def thaw(self) -> None:
        self.popen.send_signal(signal.SIGCONT)
