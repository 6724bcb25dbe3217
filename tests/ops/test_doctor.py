"""`doctor` on an open broker. test_security.py has it check ACLs."""

import socket

import pytest

from tests.ops.app import STORIES
from tests.support.cluster import unique_name
from tests.support.process import call_command


def test_before_the_first_run_it_lists_every_need_shows_the_input_and_creates_nothing(cluster, app):
    app.send(
        STORIES["zh-1"], {"id": "[red]x", "title": "\x1b[2J[/bold] :smile:", "text": "Some text."}, STORIES["en-9"]
    )
    shown = app.command("doctor", "--role", "decide", "--shards", "2", "--story-topic", app.stories)
    for need in ("changelog", "fingerprints", "owners", "decide", "shard-0", "shard-1", "worker-*"):
        assert f"{app.id}-{need}" in shown
    assert "`run` will create it with 2 partition(s) and retention.ms=-1, cleanup.policy=delete" in shown
    assert "max.message.bytes=" in shown and "segment.bytes=" in shown
    assert f"topic {app.stories} Read, Write, DescribeConfigs" in shown
    assert "stories; `run` will create it with 1 partition(s) and cleanup.policy=compact" in shown
    assert "one shard does all the work" in shown
    assert "--role all is one shard" in app.command("doctor", "--shards", "2", status=2)
    assert f"title: {STORIES['zh-1']['title']}" in shown
    assert r"title: \x1b[2J[/bold] :smile:" in shown
    assert "would be a dead letter (no-text)" in shown
    assert [topic for topic in cluster.admin.list_topics(timeout=60).topics if app.id in topic] == [app.input]


def test_every_problem_is_reported_in_one_pass(cluster, app, tmp_path):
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


@pytest.mark.parametrize("flag", ["--api-token-file", "--api-write-token-file"])
def test_a_token_that_run_could_not_read_is_refused(app, tmp_path, flag):
    assert "no-such-file" in app.command("doctor", "--api-port", "9465", flag, tmp_path / "no-such-file", status=2)


def test_beside_a_live_owner_it_finds_changed_settings_and_disturbs_nothing(app):
    app.send(STORIES["en-1"])
    service = app.start()
    app.read(1)
    errors = service.metric("broker_errors_total")

    shown = app.command("doctor")
    assert f"{app.id}-owners has members" in shown and "these settings fit" in shown
    assert "made with method = hybrid, not exact" in app.command("doctor", "--method", "exact", status=1)
    shown = app.command("doctor", "--window", "1d", "--replaces", "another", status=1)
    assert "--recover shorten-window" in shown and "an --app-id that never ran" in shown

    app.send(STORIES["en-2"])
    app.read(2)
    assert service.metric("broker_errors_total") == errors
    assert service.metric("transactions_total", outcome="aborted") == 0


def test_it_foresees_a_stop_over_input_or_changelog_that_retention_has_deleted(app):
    app.send(STORIES["en-1"])
    service = app.start()
    app.read(1)
    service.stop()
    app.send(STORIES["en-2"])
    app.trim(app.input)
    assert "--recover skip-lost" in app.command("doctor", status=1)
    app.trim(app.changelog)
    assert "--recover partial-index" in app.command("doctor", "--recover", "skip-lost,adopt-group", status=1)


def test_an_input_of_which_nothing_could_be_judged_is_a_problem(app):
    app.send(*({"id": name, "prose": STORIES[name]["text"]} for name in ("en-1", "zh-1")))
    assert "none of its latest 2 record(s) could be judged" in app.command("doctor", "--text-field", "body", status=1)
    runs_own = "--stories", "events", "--api-port", "0", "--metrics-port", "0", "--log-format", "json"
    assert "No problems found" in app.command("doctor", "--text-field", "prose", *runs_own)


def test_it_joins_a_group_and_opens_a_producer_with_the_timeouts_that_run_would_ask_for(app):
    shown = app.command("doctor", "-X", "transaction.timeout.ms=2000000", status=1)
    assert "pass a lower -X transaction.timeout.ms" in shown and "joined as a trial" in shown


def test_topics_that_run_would_only_warn_of_are_warnings(cluster, new_app):
    app = new_app(config={"max.message.bytes": "4000000"})
    cluster.create_topic(app.changelog, config={"retention.ms": str(90 * 86_400_000)})
    for topic in (app.unique, app.stories):
        cluster.create_topic(topic)
    shown = app.command("doctor", "--story-topic", app.stories)
    for warning in ("the service stops and says so", "becomes an empty dead letter", "is not compacted"):
        assert warning in shown
    assert "at least twice the window" in app.command("doctor", "--window", "60d", status=1)


@pytest.fixture
def closed_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def test_an_unreachable_schema_registry_is_a_problem_whose_password_stays_hidden(app, launch, closed_address):
    app.send(b"\0\0\0\0\1a record under schema 1")
    app.settings += ["--schema-registry", f"http://me:hunter2@{closed_address}"]
    service = launch("run", *app.flags, "--log-level", "debug")
    shown = app.command("doctor", status=1)
    assert "Schema Registry" in shown and "1 problem(s)" in shown and "hunter2" not in shown
    service.wait_until(lambda: "Schema Registry" in service.get("/readyz")[1], "the outage to show")
    assert "hunter2" not in service.output + service.get("/status.json")[1]


def test_an_unreachable_broker_is_one_line(closed_address):
    done = call_command("doctor", "-b", closed_address, "--input", "news")
    assert done.returncode == 1
    assert done.stderr.startswith("streamdedup: cannot reach Kafka at") and done.stderr.count("\n") == 1
