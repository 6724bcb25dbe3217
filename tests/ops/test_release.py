"""`release`, beside a running owner and on a stopped app."""

import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from streamdedup.service.outputs import Outputs
from tests.ops.app import STORIES
from tests.ops.dying import STEPS
from tests.service.app import story
from tests.support.cluster import headers_of, source_of
from tests.support.process import ROOT, call_command, environment, run_command

COMPACTED = {"cleanup.policy": "compact"}
EXACT = ("--method", "exact")


def released(app):
    return [message for message in app.cluster.read(app.unique) if "dedup-released" in headers_of(message)]


def test_a_released_message_is_delivered_once_as_it_came_and_each_story_keeps_its_own_copies(app):
    app.settings += ["--story-topic", app.stories]
    app.send(STORIES["en-1"])
    app.send(STORIES["en-3"], key=b"site", headers=[("trace", b"7")])
    owner = app.start(story_topic=app.stories).wait_state("owner")
    standby = app.start(story_topic=app.stories).wait_state("standby")
    (withheld,) = app.cluster.read(app.duplicate, at_least=1)

    assert f"Released en-3 ({app.input}:0:1) to {app.unique}" in app.command("release", "en-3")
    assert "was already released" in app.command("release", f"{app.input}:0:1")

    (message,), sent = released(app), app.cluster.read(app.input)[1]
    headers = headers_of(message)
    assert (message.key(), message.value(), message.timestamp()) == (sent.key(), sent.value(), sent.timestamp())
    assert (headers["trace"], headers["dedup-verdict"], headers["dedup-source"]) == ("7", "unique", source_of(sent))
    assert headers["dedup-released"] == source_of(withheld) and "dedup-duplicate-of" not in headers
    assert headers["dedup-story"] != headers_of(withheld)["dedup-story"]
    assert app.story_records()[headers["dedup-story"]]["first"]["id"] == "en-3"
    assert f"released from {source_of(withheld)}" in app.command("explain", "en-3")

    app.send({**STORIES["en-1"], "id": "like-1"}, {**STORIES["en-3"], "id": "like-3"})
    verdicts = app.verdicts(5)
    assert (verdicts["like-1"], verdicts["like-3"]) == ("en-1", "en-3")
    assert owner.metric("state", state="owner") == standby.metric("state", state="standby") == 1

    app.trim(app.unique)  # Only the receipt is left to tell.
    assert "was already released" in app.command("release", "en-3")


def test_a_kill_at_each_step_delivers_nothing_or_all_and_a_rerun_doubles_nothing(app):
    app.send(story(1), story(1, "copy"))
    app.start(method="exact")
    app.read(2)

    for count, step in enumerate(STEPS, 3):
        command = [sys.executable, "-m", "tests.ops.dying", "release", "copy", *app.flags, *EXACT]
        done = subprocess.run(command, cwd=ROOT, env=environment({"DIE_AFTER": step}), capture_output=True, timeout=300)
        assert done.returncode == -signal.SIGKILL, done.stderr
        app.send(story(count))  # The feed goes on, past the transaction that was left open.
        expected = 1 if step == "commit" else 0
        assert len(app.read(count + expected)) == count + expected
        assert len(released(app)) == expected

    assert "was already released" in app.command("release", "copy", *EXACT)
    assert len(released(app)) == 1
    assert f"Would forget copy ({app.input}:0:1)." == app.command("forget", "copy", "--dry-run")


def test_two_commands_at_once_deliver_it_once_while_the_feed_flows(app):
    app.send(story(0), story(0, "copy"))
    app.start(method="exact")
    app.read(2)

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(run_command, "release", "copy", *app.flags, *EXACT) for _ in range(2)]
        sent = 0
        while not all(run.done() for run in runs):
            sent += 1
            app.send(story(sent))
            time.sleep(0.2)

    assert [run.result().returncode for run in runs] == [0, 0], [run.result().stderr for run in runs]
    assert len(app.read(sent + 3)) == sent + 3 and len(released(app)) == 1


def test_an_ambiguous_id_asks_for_a_scope_or_a_source_and_reaches_the_right_shard(app):
    app.settings += [*EXACT, "--scope-field", "tenant"]
    app.send(*(story(1, name, tenant=tenant) for tenant, name in ["aA", "ax", "dD", "dx", "dx"]), b"{broken")
    for role in ("decide", "fingerprint"):
        app.start(role=role, shards=2, method="exact", scope_field=("tenant",))
    app.read(6)

    asked = app.command("release", "x", status=1)
    assert "3 duplicates have the id 'x'" in asked and f"{app.input}:0:1 (scope a)" in asked
    assert "2 duplicates" in app.command("release", "x", "--scope", "d", status=1)
    assert "not among the duplicates" in app.command("release", "x", "--scope", "b", status=1)
    assert "was not withheld" in app.command("release", "A", status=1)
    assert "is a dead letter" in app.command("release", f"{app.input}:0:5", status=1)
    unscoped = call_command("release", "x", "--scope", "a", *app.flags[:-2])
    assert unscoped.returncode == 1 and "has the scope '', not 'a'" in unscoped.stderr
    assert "made with method = exact" in app.command("release", "x", "--scope", "a", "--method", "simhash", status=1)
    assert released(app) == []

    app.command("release", "x", "--scope", "a")
    app.command("release", "x", "--source", f"{app.input}:0:4")
    assert [headers_of(each)["dedup-scope"] for each in released(app)] == ["a", "d"]
    for tenant, offset in (("a", 1), ("d", 4)):
        found = app.command("forget", "x", "--scope", tenant, "--dry-run")
        assert found == f"Would forget x ({app.input}:0:{offset})."


def test_a_value_that_no_payloads_left_out_comes_from_the_input_for_as_long_as_that_has_it(app):
    app.settings += [*EXACT, "--no-payloads"]
    app.send(story(1), story(1, "kept"), story(1, "expired"))
    running = app.start(method="exact", payloads=False)
    app.read(3)
    running.stop()

    assert "has the id" in app.command("release", "kept", "--id-field", "text", status=1)
    app.command("release", "kept")
    assert [json.loads(each.value()) for each in released(app)] == [story(1, "kept")]
    app.trim(app.input)
    assert "the input no longer has one" in app.command("release", "expired", status=1)


def test_on_a_compacted_output_it_never_overwrites_a_newer_value_or_a_tombstone(app):
    app.settings += EXACT
    app.cluster.create_topic(app.unique, config=COMPACTED)
    app.send(story(1), key=b"first")
    app.send(story(1, "superseded"), story(2), key=b"superseded")
    app.send(story(1, "deleted"), None, key=b"deleted")
    app.send(story(3), story(1, "latest"), key=b"latest")
    app.send(story(1, "ancient"), key=b"ancient", timestamp=int(time.time() * 1000) - 2 * 86_400_000)
    running = app.start(method="exact")
    app.read(8)
    running.stop()

    assert "has a newer value for its key" in app.command("release", "superseded", status=1)
    assert "has a tombstone for its key" in app.command("release", "deleted", status=1)
    app.command("release", "latest")
    assert [each.key() for each in released(app)] == [b"latest"]

    app.cluster.delete_topics(app.unique)  # As if compaction had removed the tombstone.
    app.cluster.create_topic(app.unique, config=COMPACTED)
    assert f"its key was deleted at {app.input}:0:4" in app.command("release", "deleted", status=1)
    app.trim(app.input)
    assert "too short to rule out" in app.command("release", "ancient", status=1)
    assert released(app) == []


def test_a_tombstone_that_another_shard_writes_at_the_last_moment_is_not_overwritten(app, monkeypatch):
    app.cluster.create_topic(app.unique, config=COMPACTED)
    app.send(story(1), story(1, "copy"), key=b"page")
    running = app.start(method="exact")
    app.read(2)
    running.stop()
    send = Outputs.send

    def overtaken(*arguments, **keywords):
        app.cluster.produce(app.unique, [None], key=b"page")
        send(*arguments, **keywords)

    monkeypatch.setattr(Outputs, "send", overtaken)
    assert "has a tombstone for its key" in app.command("release", "copy", *EXACT, status=1)
    assert app.cluster.read(app.unique)[-1].value() is None


def test_an_app_that_never_ran_is_named(app):
    assert "has never run" in app.command("release", "x", status=1)
