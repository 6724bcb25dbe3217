"""A rolling upgrade from the first release, whose code comes from this repository's history."""

import io
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest

from tests.service.app import copies, stories, story
from tests.support.cluster import headers_of
from tests.support.process import ROOT

FIRST_RELEASE = "9d29a73"


@pytest.fixture(scope="session")
def release_code():
    """The folder to import it from. It is kept between runs, with the kernels that it compiles."""
    folder = ROOT / ".cache" / f"release-{FIRST_RELEASE}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", FIRST_RELEASE, "streamdedup"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"commit {FIRST_RELEASE} is not in this clone; fetch the whole history")
        folder.parent.mkdir(exist_ok=True)
        unpacked = Path(tempfile.mkdtemp(dir=folder.parent))
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(unpacked, filter="data")
        with suppress(OSError):  # Another test process may have been quicker.
            unpacked.rename(folder)
    return folder


@pytest.fixture
def launch_release(launch, release_code):
    return lambda *arguments: launch(*arguments, env={"PYTHONPATH": str(release_code)})


def test_an_upgraded_standby_takes_over_and_the_release_cannot_come_back(app, launch_release):
    old = launch_release(*app.command("old"))
    app.send(stories(range(20)))
    app.read(20)
    standby = app.start("new").wait_state("standby")
    app.send(stories(range(20, 40)))
    app.read(40)
    assert {each["identity"]["format"] for each in app.checkpoints()} == {"1"}

    assert old.stop() == 0
    app.send([*copies(range(20)), *stories(range(40, 50))])
    app.read(70)
    assert app.checkpoints()[-1]["identity"]["format"] == "2"
    too_late = launch_release(*app.command("old"))
    assert too_late.wait_exit() == 1 and "use a newer release" in too_late.output
    standby.stop()
    app.send(copies(range(20, 50)))
    app.start("old")

    assert app.check_invariants() == {"unique": 50, "duplicate": 50}


def test_a_process_of_the_release_that_is_left_as_a_standby_stops_and_loses_nothing(app, launch_release):
    old = launch_release(*app.command("old"))
    app.send(stories(range(20)))
    app.read(20)
    old.freeze()  # So that it loses its shard, and wakes as a standby.
    app.start("new").wait_state("owner")
    app.send(copies(range(20)))
    old.thaw()

    assert old.wait_exit() == 1 and "use a newer release" in old.output
    assert app.check_invariants() == {"unique": 20, "duplicate": 20}


@pytest.mark.parametrize("first", ["decide", "fingerprint"])
def test_shards_and_workers_are_upgraded_in_either_order(bare_app, launch_release, first):
    app = bare_app.create_input(partitions=2)
    sharding = "--shards", 2, "--scope-field", "tenant"
    old = {role: launch_release(*app.command(), "--role", role, *sharding) for role in ("decide", "fingerprint")}

    def feed(name, numbers):
        app.send([story(number, f"{name}-{tenant}{number}", tenant=tenant) for number in numbers for tenant in "ad"])

    def upgrade(role):
        assert old.pop(role).stop() == 0
        app.start(role=role, scope_field=("tenant",), upkeep_interval=timedelta(milliseconds=300))

    def scope_is_handed_over():
        sent.append(story(1000 + len(sent), tenant="a"))
        app.send(sent[-1:])
        return any("dedup-scope" in headers_of(each) for each in app.read(80 + len(sent)))

    feed("before", range(10))
    app.read(20)
    upgrade(first)
    feed("between", range(30))
    app.read(80)
    assert {each.key() for each in app.cluster.stream(app.handoff)} <= {None}
    upgrade(*old)
    sent = []
    while not scope_is_handed_over():
        assert len(sent) < 200
    feed("after", range(30))

    assert app.check_invariants() == {"unique": 60 + len(sent), "duplicate": 80}
