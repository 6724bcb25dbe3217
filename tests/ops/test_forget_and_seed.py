"""`forget` and `seed`: scopes, the story topic, ownership, and apps that the first release still runs."""

import json
import time

import pytest

from tests.ops.app import STORIES, write_history
from tests.release.conftest import FIXTURES
from tests.release.replay import ReplayedApp
from tests.service.app import story
from tests.support.process import call_command


def test_forget_keeps_to_a_scope_lists_on_a_dry_run_and_leaves_the_owner_in_place(app):
    settings = {"method": "exact", "scope_field": ("tenant",)}
    app.send(*(story(1, "A", tenant=tenant) for tenant in "ab"))
    owner, standby = app.start(**settings).wait_state("owner"), app.start(**settings).wait_state("standby")
    app.read(2)

    both = f"Would forget A ({app.input}:0:0). Would forget A ({app.input}:0:1)."
    assert app.command("forget", "A", "--dry-run") == both
    assert "in scope 'c': A" in app.command("forget", "A", "--scope", "c", status=1)
    assert app.command("forget", "A", "--scope", "b") == f"Forgot A ({app.input}:0:1)."

    app.send(*(story(1, f"copy-{tenant}", tenant=tenant) for tenant in "ab"))
    verdicts = app.verdicts(4)
    assert (verdicts["copy-a"], verdicts["copy-b"]) == ("A", "unique")
    assert owner.metric("state", state="owner") == standby.metric("state", state="standby") == 1
    assert app.command("forget", f"{app.input}:0:0") == f"Forgot A ({app.input}:0:0)."


def test_seed_fills_the_story_topic_and_forget_takes_a_title_out_of_it(app, tmp_path):
    history = write_history(tmp_path, [STORIES[name] for name in ("en-1", "en-2", "zh-1")])
    assert "2 indexed, 1 already known" in app.command("seed", history, "--story-topic", app.stories)
    assert app.cluster.settings(app.stories)["cleanup.policy"] == "compact"

    def titles():
        return {record["first"]["id"]: record["title"] for record in app.story_records().values()}

    assert titles() == {name: STORIES[name]["title"] for name in ("en-1", "zh-1")}
    app.command("forget", "zh-1")
    assert not titles()["zh-1"]

    app.start(story_topic=app.stories)
    app.send(STORIES["en-3"])
    assert app.verdicts(1) == {"en-3": "en-1"}
    app.command("forget", "en-1")
    app.send(STORIES["en-7"])
    app.read(2)
    assert {name: title for name, title in titles().items() if title} == {"en-7": STORIES["en-7"]["title"]}


def test_seed_keeps_the_apps_window_when_it_is_given_none(new_app, tmp_path):
    app = new_app(config={"retention.ms": "-1"})
    app.cluster.create_topic(app.unique, config={"retention.ms": "-1"})
    now, settings = int(time.time() * 1000), {"method": "exact", "window": None}
    app.send(*map(story, range(20)), timestamp=now - 30 * 86_400_000)
    running = app.start(**settings)
    app.read(20)
    running.stop()

    app.command("seed", write_history(tmp_path, map(story, range(20, 40))), "--method", "exact")
    app.send(story(0, "copy"))
    app.start(**settings)
    assert app.verdicts(21)["copy"] == "story-0"


def test_an_app_that_has_been_replaced_is_refused_with_its_successors_name(app, tmp_path):
    app.settings += ["--method", "exact"]
    app.send(story(1), story(1, "copy"))
    old = app.start(method="exact")
    app.read(2)
    old.stop()
    app.start(method="exact", app_id=f"{app.id}-2", replaces=app.id)
    app.send(story(2))
    app.read(3)

    for command in (("forget", "story-1"), ("seed", write_history(tmp_path, [story(3)])), ("release", "copy")):
        assert f"use --app-id {app.id}-2" in app.command(*command, status=1)


@pytest.fixture
def old(cluster):
    """Its documents' sources name the input that the first release read, so that gets the same records."""
    app = ReplayedApp(cluster, "single-app.json")
    app.first_input = app.saved["app_id"] + "-input"
    cluster.create_topic(app.first_input)
    cluster.produce(app.first_input, [message.value() for message in cluster.read(app.input)])
    yield app
    for prefix in (app.id, app.first_input):
        cluster.delete_topics(prefix)


def test_an_app_in_format_1_is_seeded_and_forgets_and_loses_nothing(cluster, old, tmp_path, launch):
    feed = [json.loads(line) for line in (FIXTURES / "feed.jsonl").read_bytes().splitlines()]
    flags = old.command()[1:]
    connection, fields = flags[:4], ("--scope-field", "tenant")
    seeded = {**STORIES["en-1"], "tenant": "north", "time": feed[-1]["time"] + 86_400_000}

    done = call_command("seed", write_history(tmp_path, [seeded, {**feed[0], "id": "known"}]), *flags)
    assert "1 indexed, 1 already known" in done.stdout, done.stderr
    unsure = call_command("forget", "m1", "--scope", feed[1]["tenant"], *connection)
    assert unsure.returncode == 1 and "--scope-field" in unsure.stderr and f"{old.first_input}:0:1" in unsure.stderr
    assert call_command("forget", "m1", "--scope", "elsewhere", *connection, *fields).returncode == 1
    assert call_command("forget", "m1", "--scope", feed[1]["tenant"], *connection, *fields).returncode == 0

    launch(*old.command())
    old.send({**message, "id": f"copy-{message['id']}"} for message in (feed[0], feed[1], seeded))
    originals = {name: headers.get("dedup-duplicate-of") for name, headers in old.headers_by_id(3).items()}
    assert originals == {"copy-m0": "m0", "copy-m1": None, "copy-en-1": "en-1"}
