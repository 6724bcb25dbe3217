"""Fixtures for tests that need Apache Kafka or a running service. Under `CI=true`, a skipped test fails."""

import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import hypothesis
import pytest

from tests.support.broker import Broker, BrokerUnavailableError, end_shared_broker, shared_broker
from tests.support.cluster import Cluster, unique_name
from tests.support.process import STREAMDEDUP, Process
from tests.support.waiting import free_port

# Workers inherit it from the main process, which alone outlives them all and so ends the broker.
_SHARED_DIRECTORY = "KAFKA_TEST_DIRECTORY"

# Seeded, so that a failure repeats. No deadline, since an example may have to wait for a kernel to compile.
hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=50, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
)
hypothesis.settings.load_profile("quick")


def pytest_configure(config: pytest.Config) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that fixtures still end their processes.
    if not hasattr(config, "workerinput"):
        directory = Path(tempfile.gettempdir(), unique_name("kafka"))
        os.environ[_SHARED_DIRECTORY] = str(directory)
        config.add_cleanup(lambda: end_shared_broker(directory))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI", "").lower() in ("true", "1"):
        report.outcome = "failed"
        report.longrepr = f"nothing may be skipped under CI: {report.longrepr[-1]}"
    return report


@contextmanager
def _skipping_without_java() -> Iterator[None]:
    try:
        yield
    except BrokerUnavailableError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def cluster() -> Cluster:
    """The broker that all tests share: the one in KAFKA_TEST_BROKER, or else one started on first use."""
    with _skipping_without_java():
        return Cluster(os.environ.get("KAFKA_TEST_BROKER") or shared_broker(Path(os.environ[_SHARED_DIRECTORY])))


@pytest.fixture(scope="module")
def start_broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Broker]]:
    """Starts a private broker, to restart or to secure, that lasts for the module. Takes the options of `Broker`."""
    with ExitStack() as stack:

        def start(properties: Mapping[str, str] | None = None, **options) -> Broker:
            with _skipping_without_java():
                return stack.enter_context(Broker(tmp_path_factory.mktemp("broker"), properties, **options))

        yield start


def _launcher(directory: Path) -> Iterator[Callable[..., Process]]:
    with ExitStack() as stack:

        def launch(*arguments: object, env: Mapping[str, str] | None = None, entry: Sequence[str] = STREAMDEDUP):
            port = free_port()
            listen = ("--metrics-host", "127.0.0.1", "--metrics-port", port)
            process = Process([*arguments, *listen], directory / f"process-{port}.log", port, env, entry)
            stack.callback(lambda: print(f"--- {' '.join(map(str, arguments))}\n{process.output[-6000:]}"))
            stack.callback(process.kill)
            return process

        yield launch


@pytest.fixture
def launch(tmp_path: Path) -> Iterator[Callable[..., Process]]:
    """Starts `streamdedup ARGUMENTS` with a metrics port of its own. It is killed, and its log shown, at the end."""
    yield from _launcher(tmp_path)


@pytest.fixture(scope="module")
def launch_for_module(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., Process]]:
    yield from _launcher(tmp_path_factory.mktemp("service"))


def pytest_make_parametrize_id(val, argname):
    """Bytes can hold a time, as gzip's do, and every worker must give a test the same name."""
    return argname if isinstance(val, bytes) else None
