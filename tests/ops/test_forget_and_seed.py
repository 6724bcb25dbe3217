"""`forget` and `seed`: scopes, the story topic, ownership, and apps that the first release still runs."""

import json
import signal
import subprocess
import sys
import time
from datetime import timedelta

import pytest

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.service.settings import AppSettings
from streamdedup.service.state.changelog import Changelog
from tests.ops.app import STORIES, write_history
from tests.release.conftest import FIXTURES
from tests.release.replay import ReplayedApp
from tests.service.app import story
from tests.support.process import call_command, environment
from tests.support.waiting import wait_for


def test_forget_keeps_to_a_scope_lists_on_a_dry_run_and_leaves_the_owner_in_place(app):
    settings = {"method": "exact", "scope_field": ("tenant",)}
    app.send(*(story(1, "A", tenant=tenant) for tenant in "ab"))
    owner, standby = app.start(**settings).wait_state("owner"), app.start(**settings).wait_state("standby")
    app.read(2)

    both = f"Would forget A ({app.input}:0:0). Would forget A ({app.input}:0:1)."
    assert both in app.command("forget", "A", "--dry-run")
    assert "in scope 'c': A" in app.command("forget", "A", "--scope", "c", status=1)
    assert f"Forgot A ({app.input}:0:1)." in app.command("forget", "A", "--scope", "b")
    assert "A was already forgotten." in app.command("forget", "A", "--scope", "b")

    app.send(*(story(1, f"copy-{tenant}", tenant=tenant) for tenant in "ab"))
    verdicts = app.verdicts(4)
    assert (verdicts["copy-a"], verdicts["copy-b"]) == ("A", "unique")
    assert owner.metric("state", state="owner") == standby.metric("state", state="standby") == 1
    assert f"Forgot A ({app.input}:0:0)." in app.command("forget", f"{app.input}:0:0")


def test_seed_fills_the_story_topic_and_forget_takes_a_title_out_of_it(app, tmp_path):
    history = write_history(tmp_path, [STORIES[name] for name in ("en-1", "en-2", "zh-1")])
    assert "2 indexed, 1 already known" in app.command("seed", history, "--story-topic", app.stories)
    assert app.cluster.settings(app.stories)["cleanup.policy"] == "compact"

    def titles():
        return {record["first"]["id"]: record["title"] for record in app.story_records().values()}

    assert titles() == {name: STORIES[name]["title"] for name in ("en-1", "zh-1")}
    app.command("forget", "zh-1")
    assert titles() == {"en-1": STORIES["en-1"]["title"], "": ""}

    trial = "--app-id", f"{app.id}-trial", "--story-topic", app.stories
    assert f"holds the stories of app {app.id}" in app.command("seed", history, *trial, status=1)

    app.start(story_topic=app.stories)
    app.send(STORIES["en-3"])
    assert app.verdicts(1) == {"en-3": "en-1"}
    app.command("forget", "en-1")
    app.send(STORIES["en-7"])
    app.read(2)
    assert {name: title for name, title in titles().items() if title} == {"en-7": STORIES["en-7"]["title"]}


def test_a_forgotten_text_leaves_the_changelog_with_an_unlimited_window_and_the_rest_is_restored(new_app):
    app, settings = new_app(config={"retention.ms": "-1"}), {"window": None}
    secret = {"id": "https://post.example/xyzzy", "title": "Xyzzy named in inquiry", "text": STORIES["en-7"]["text"]}
    app.send(STORIES["en-1"], secret, {**secret, "id": "copy"})
    running = app.start(**settings, upkeep_interval=timedelta(seconds=1))
    app.read(3)

    def is_in_changelog():
        connection = AppSettings((app.address,), app_id=app.id)
        with Cluster(connection) as cluster:
            changelog = Changelog(cluster, connection.names, 0)
            while True:
                start = changelog.start()
                try:
                    return any(b"xyzzy" in each.value.lower() for each in changelog.read(start, changelog.end(True)))
                except RetriableError:
                    assert changelog.start() > start, "only the purge may cut a read short"

    assert is_in_changelog()
    app.command("forget", secret["id"])
    wait_for(lambda: not is_in_changelog(), "the purge", pause=0.5)
    running.stop()
    app.start(**settings)
    app.send(STORIES["en-3"], {**secret, "id": "anew"})
    verdicts = app.verdicts(5)
    assert (verdicts["en-3"], verdicts["anew"]) == ("en-1", "unique")


def test_a_seed_that_is_stopped_and_run_again_counts_each_message_once_and_leaves_no_index(app, tmp_path):
    now, flags = int(time.time() * 1000), ("--method", "exact", "--story-topic", app.stories)
    records = [story(n // 2, f"m{n}", time=now - (40 - n) * 86_400_000 // 2) for n in range(40)]  # Three windows.
    (scratch := tmp_path / "scratch").mkdir()
    command = [sys.executable, "-m", "streamdedup", "seed", "-", *app.flags, *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment({"TMPDIR": str(scratch)})) as first:
        first.stdin.write(write_history(tmp_path, records[:35]).read_bytes())
        first.stdin.flush()
        wait_for(lambda: app.stories in app.cluster.admin.list_topics(timeout=60).topics, "the story topic")
        wait_for(lambda: any(each["latest"]["id"] == "m34" for each in app.story_records().values()), "a commit")
        first.terminate()
        assert first.wait(60) == 128 + signal.SIGTERM
    assert [path for path in scratch.rglob("*") if path.name == "index"] == []

    assert "2 indexed" in app.command("seed", write_history(tmp_path, records), *flags)
    after_two = app.story_records()
    assert "0 indexed" in app.command("seed", write_history(tmp_path, records), *flags)
    assert app.story_records() == after_two
    assert {each["messages"] for each in after_two.values()} == {2}


def test_seeding_the_present_expires_nothing_that_an_old_backlog_needs(new_app, tmp_path):
    app = new_app(config={"retention.ms": "-1"})
    then = int(time.time() * 1000) - 8 * 86_400_000
    app.send(*map(story, range(20)), timestamp=then)
    running = app.start(method="exact")
    app.read(20)
    running.stop()
    app.send(*(story(n, f"copy-{n}") for n in range(20)), timestamp=then + 1000)

    app.command("seed", write_history(tmp_path, map(story, range(100, 120))), "--method", "exact")
    app.send(*map(story, range(200, 220)), story(100, "copy-100"), story(0, "a week late"))
    app.start(method="exact")
    verdicts = app.verdicts(62)
    assert [verdicts[f"copy-{n}"] for n in (*range(20), 100)] == [f"story-{n}" for n in (*range(20), 100)]
    assert verdicts["a week late"] == "unique"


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
    connection = flags[:4]
    seeded = {**STORIES["en-1"], "tenant": "north", "time": feed[-1]["time"] + 86_400_000}

    done = call_command("seed", write_history(tmp_path, [seeded, {**feed[0], "id": "known"}]), *flags)
    assert "1 indexed, 1 already known" in done.stdout, done.stderr
    unsure = call_command("forget", "m1", "--scope", feed[1]["tenant"], *connection)
    assert unsure.returncode == 1 and "no scope" in unsure.stderr and f"{old.first_input}:0:1" in unsure.stderr
    assert call_command("forget", f"{old.first_input}:0:1", *connection).returncode == 0

    launch(*old.command())
    old.send({**message, "id": f"copy-{message['id']}"} for message in (feed[0], feed[1], seeded))
    originals = {name: headers.get("dedup-duplicate-of") for name, headers in old.headers_by_id(3).items()}
    assert originals == {"copy-m0": "m0", "copy-m1": None, "copy-en-1": "en-1"}
