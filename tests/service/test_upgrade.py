"""A rolling upgrade from the release that wrote format 2, whose code comes from this repository's history."""

import io
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from streamdedup.formats import CHANGELOG
from tests.service.app import copies, stories, story
from tests.support.process import ROOT

RELEASE = "fd64963"


@pytest.fixture(scope="session")
def release_code():
    """The folder to import it from. It is kept between runs, with the kernels that it compiles."""
    folder = ROOT / ".cache" / f"release-{RELEASE}"
    if not folder.exists():
        archive = subprocess.run(["git", "archive", RELEASE, "streamdedup"], cwd=ROOT, capture_output=True)
        if archive.returncode:
            pytest.skip(f"commit {RELEASE} is not in this clone; fetch the whole history")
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


def test_an_upgraded_standby_takes_over_from_a_running_owner(app, launch_release):
    old = launch_release(*app.command("old"))
    app.send(stories(range(20)))
    app.read(20)
    standby = app.start("new").wait_state("standby")
    app.send(stories(range(20, 40)))
    app.read(40)
    assert {each["identity"]["format"] for each in app.checkpoints()} == {"2"}

    old.freeze()  # So that it loses its shard, and wakes as a standby.
    app.send([*copies(range(20)), *stories(range(40, 50))])
    app.read(70)
    assert app.checkpoints()[-1]["identity"]["format"] == str(CHANGELOG)
    old.thaw()
    assert old.wait_exit() == 1 and "newer release" in old.output
    standby.stop()
    app.send(copies(range(20, 50)))
    app.start("old")

    assert app.check_invariants() == {"unique": 50, "duplicate": 50}


def test_running_shards_are_upgraded_and_then_their_workers(bare_app, launch_release):
    app = bare_app.create_input(partitions=2)
    sharding = "--shards", 2, "--scope-field", "tenant"
    old = {role: launch_release(*app.command(), "--role", role, *sharding) for role in ("decide", "fingerprint")}

    def feed(name, numbers):
        app.send([story(number, f"{name}-{tenant}{number}", tenant=tenant) for number in numbers for tenant in "ad"])

    feed("before", range(10))
    app.read(20)
    assert old["decide"].stop() == 0
    feed("handed-over", range(20))
    app.start(role="decide", scope_field=("tenant",))
    app.read(60)
    feed("in-flight", range(30))
    old["fingerprint"].kill()
    app.start(role="fingerprint", scope_field=("tenant",))
    feed("after", range(30))

    assert app.check_invariants() == {"unique": 60, "duplicate": 120}
