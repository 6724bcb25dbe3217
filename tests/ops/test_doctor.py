"""`doctor` on an open broker. test_security.py has it check ACLs."""

import socket

import pytest

from tests.ops.app import STORIES, App
from tests.support.cluster import unique_name
from tests.support.process import run_command


def test_before_the_first_run_it_lists_every_need_shows_the_input_and_creates_nothing(cluster):
    app = App(cluster)
    app.send(
        STORIES["zh-1"], {"id": "[red]x", "title": "\x1b[2J[/bold] :smile:", "text": "Some text."}, STORIES["en-9"]
    )
    shown = app.command("doctor", "--role", "decide", "--shards", "2")
    for need in ("changelog", "fingerprints", "owners", "decide", "shard-0", "shard-1", "worker-*"):
        assert f"{app.id}-{need}" in shown
    assert "`run` will create it with 2 partition(s) and cleanup.policy=delete, retention.ms=-1" in shown
    assert "max.message.bytes=" in shown
    assert "--role all is one shard" in app.command("doctor", "--shards", "2", status=2)
    assert f"title: {STORIES['zh-1']['title']}" in shown
    assert r"title: \x1b[2J[/bold] :smile:" in shown
    assert "would be a dead letter (no-text)" in shown
    assert [topic for topic in cluster.admin.list_topics(timeout=60).topics if app.id in topic] == [app.input]


def test_every_problem_is_reported_in_one_pass(cluster, tmp_path):
    app = App(cluster)
    cluster.create_topic(f"{app.id}-changelog", config={"retention.ms": "86400000"})
    cluster.create_topic(app.dead, config={"cleanup.policy": "compact"})
    (tmp_path / "file").touch()
    missing = unique_name("missing")
    shown = app.command(
        "doctor", "--input", missing, "--replaces", missing, "--state", tmp_path / "file" / "state", status=1
    )
    for problem in (
        f"{missing} input; it does not exist",
        "set retention.ms=-1",
        "compacted",
        "not a directory",
        "never run",
    ):
        assert problem in shown
    assert "5 problem(s)" in shown


def test_beside_a_live_owner_it_finds_changed_settings_and_disturbs_nothing(cluster, launch):
    app = App(cluster)
    app.send(STORIES["en-1"])
    service = launch("run", *app.flags)
    app.read(1)
    errors = service.metric("streamdedup_broker_errors_total")

    shown = app.command("doctor")
    assert f"{app.id}-owners has members" in shown and "these settings fit" in shown
    assert "made with method = hybrid, not exact" in app.command("doctor", "--method", "exact", status=1)
    shown = app.command("doctor", "--window", "1d", "--replaces", "another", status=1)
    assert "--recover shorten-window" in shown and "an --app-id that never ran" in shown

    app.send(STORIES["en-2"])
    app.read(2)
    assert service.metric("streamdedup_broker_errors_total") == errors
    assert service.metric("streamdedup_transactions_total", outcome="aborted") == 0


def test_it_foresees_a_stop_over_input_that_retention_has_deleted(cluster, launch):
    app = App(cluster)
    app.send(STORIES["en-1"])
    service = launch("run", *app.flags)
    app.read(1)
    service.stop()
    app.send(STORIES["en-2"])
    app.trim_input()
    assert "--recover skip-lost" in app.command("doctor", status=1)


@pytest.fixture
def closed_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_an_unreachable_schema_registry_is_a_problem_whose_password_stays_hidden(cluster, launch, closed_address):
    app = App(cluster)
    app.send(b"\0\0\0\0\1a record under schema 1")
    app.flags += ["--schema-registry", f"http://me:hunter2@{closed_address}"]
    service = launch("run", *app.flags, "--log-level", "debug")
    shown = app.command("doctor", status=1)
    assert "Schema Registry" in shown and "1 problem(s)" in shown and "hunter2" not in shown
    service.wait_until(lambda: "Schema Registry" in service.get("/readyz")[1], "the outage to show")
    assert "hunter2" not in service.output + service.get("/status.json")[1]


def test_an_unreachable_broker_is_one_line(closed_address):
    done = run_command("doctor", "-b", closed_address, "--input", "news")
    assert done.returncode == 1
    assert done.stderr.startswith("streamdedup: cannot reach Kafka at") and done.stderr.count("\n") == 1
