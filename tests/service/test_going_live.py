"""`seed`, `forget`, and handing over to an app with other fingerprint settings."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from streamdedup.kafka.topics import zstd
from tests.service.app import copies, stories, story
from tests.support.cluster import headers_of
from tests.support.process import call_command


def write_history(app, records):
    path = app.directory / "history.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_seeded_history_suppresses_copies_within_its_own_window_and_is_not_emitted(app):
    def days_ago(days):
        return (datetime.now(UTC) - timedelta(days=days)).isoformat()

    history = [story(1, at=days_ago(9)), story(2, at=days_ago(2)), story(2, "again", at=days_ago(1)), {"id": "bare"}]
    seed = "seed", write_history(app, history), *app.connection(), "--method", "exact", "--time-field", "at"
    app.send(copies([1, 2]))

    assert "2 indexed, 1 already known, 1 skipped" in call_command(*seed).stdout
    app.start()

    assert app.verdicts(2) == {"copy-1": "unique", "copy-2": "story-2"}
    refused = call_command(*seed)
    assert refused.returncode == 1 and "is running; stop it" in refused.stderr


def test_seed_and_forget_reach_the_right_shards(app):
    tenants = "abcdef"
    history = write_history(app, [story(1, f"old-{tenant}", tenant=tenant) for tenant in tenants])
    call_command("seed", history, *app.connection(), "--method", "exact", "--scope-field", "tenant", "--shards", 2)
    assert call_command("forget", "old-a", "old-d", *app.connection()).returncode == 0
    app.send([story(1, tenant, tenant=tenant) for tenant in tenants])
    app.start(role="decide", scope_field=("tenant",))
    app.start(role="fingerprint", scope_field=("tenant",))

    assert app.verdicts(6) == {tenant: "unique" if tenant in "ad" else f"old-{tenant}" for tenant in tenants}


def test_a_forgotten_story_stops_suppressing_copies_on_every_replica(app):
    app.send(stories(range(4)))
    replicas = [app.start("first").wait_state("owner"), app.start("second").wait_state("standby")]
    app.read(4)

    done = call_command("forget", "story-0", "story-1", "story-2", "unknown", *app.connection())

    assert f"Forgot story-1 ({app.input}:0:1)." in done.stdout
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "unknown" in done.stderr
    app.send(copies([0]))
    app.read(5)
    owner, standby = sorted(replicas, key=lambda each: each.metric("state", state="standby"))
    owner.stop()
    app.send(copies([1]))
    app.read(6)
    standby.stop()
    app.send([*copies([2, 3]), story(0, "third")])
    app.start("restored")

    verdicts = app.verdicts(9)
    assert [verdicts[f"copy-{at}"] for at in range(4)] == ["unique", "unique", "unique", "story-3"]
    assert verdicts["third"] == "copy-0"


def test_a_new_app_warms_up_in_silence_and_takes_over_where_the_old_one_stopped(bare_app):
    app = bare_app.create_input(partitions=2)
    new = {"app_id": f"{app.id}-2", "method": "simhash", "batch_size": 30, "retry_pause": 0.1}
    app.send(stories(range(100)), partition=0)
    old = app.start("old")
    app.read(100)
    successor = app.start("new", replaces=app.id, **new)
    app.send(stories(range(100, 200)), partition=1)
    successor.wait_until(lambda: successor.metric("index_documents") == 200, "the warm-up")
    assert successor.metric("messages_total") == 0
    successor.stop()
    assert "still warming up" in app.start("other", app_id=f"{app.id}-3", replaces=new["app_id"]).failure()

    app.send(stories(range(200, 250)), partition=1)
    app.read(250)
    old.stop()
    app.send(copies(range(125)), partition=0)
    app.send(copies(range(125, 250)), partition=1)
    successor = app.start("new", **new)  # Its checkpoint remembers --replaces.

    assert app.check_invariants() == {"unique": 250, "duplicate": 250}
    assert f"was replaced by {app.id}-2" in app.start("old").failure()
    assert "already replaced" in app.start("other", app_id=f"{app.id}-3", replaces=app.id).failure()

    successor.stop()
    app.delete_topic(app.changelog)
    app.inputs.append(app.cluster.create_topic(f"{app.id}-added"))
    app.start("new", **new).wait_state("owner")


@pytest.mark.parametrize("roles", [["all"], ["decide", "fingerprint"]])
def test_what_an_app_has_forgotten_stays_forgotten_in_those_that_replace_it(app, roles):
    app.send([*stories(range(4)), *copies([0]), {"id": "dead"}])
    old = app.start("old", method="hybrid")
    app.read(6)
    assert call_command("forget", "story-0", *app.connection()).returncode == 0
    new = {"app_id": f"{app.id}-2", "replaces": app.id, "method": "hybrid", "shards": len(roles)}
    new["retry_pause"] = 0.1
    new["vanished_predecessor"] = 1  # `forget` has just fenced the old owner, which then cannot say that it stops.
    second = [app.start("second", role=role, **new) for role in roles]
    second[0].wait_until(lambda: second[0].metric("index_documents") == 3, "the warm-up")
    stored = changes_in(app, new["app_id"])
    assert [each["text"].encode() in stored for each in stories([0, 1])] == [False, True]
    assert call_command("forget", "story-1", *app.connection()).returncode == 0
    second[0].wait_until(lambda: second[0].metric("index_documents") == 2, "it to forget too")
    old.stop()
    app.send([story(4)])
    app.read(7)

    third = app.start("third", app_id=f"{app.id}-3", replaces=new["app_id"], method="hybrid", retry_pause=0.1)
    third.wait_state("owner")
    second[0].wait_until(lambda: second[0].metric("lag_messages") == 0, "the shards to drain")
    for running in reversed(second):
        running.stop()
    app.send([story(number, f"again-{number}") for number in range(3)])
    verdicts = app.verdicts(10)
    assert [verdicts[f"again-{number}"] for number in range(3)] == ["unique", "unique", "story-2"]


def changes_in(app, app_id):
    records = app.cluster.stream(f"{app_id}-changelog")
    return b"".join(zstd.decompress(each.value()) if b".zst" in each.key() else each.value() for each in records)


def test_a_successor_says_that_it_is_level_only_when_it_is(app, caplog):
    app.send(stories(range(600)))
    app.start("old")
    app.read(600)
    successor = app.start("new", app_id=f"{app.id}-2", replaces=app.id, batch_size=10)

    successor.wait_until(lambda: "level with" in caplog.text, "it to catch up")

    assert successor.metric("transactions_total", outcome="committed") >= 60


def test_the_topology_changes_by_the_same_way_while_both_apps_run(app):
    sharded = {"app_id": f"{app.id}-2", "shards": 2, "replaces": app.id}
    app.send(stories(range(20)))
    old = app.start("old")
    app.read(20)
    decider, worker = app.start("sharded", role="decide", **sharded), app.start(role="fingerprint", **sharded)
    decider.wait_until(lambda: decider.metric("index_documents") == 20, "the warm-up")
    old.stop()
    app.send([*copies(range(10)), *stories(range(20, 30))])
    app.read(40)

    last = app.start("last", app_id=f"{app.id}-3", replaces=sharded["app_id"]).wait_state("owner")
    worker.stop()
    decider.wait_until(lambda: decider.metric("lag_messages") == 0, "the shards to drain").stop()
    app.send(copies(range(10, 30)))

    assert app.check_invariants() == {"unique": 30, "duplicate": 30}
    assert all("dedup-duplicate-of" in headers_of(each) for each in app.cluster.read(app.duplicate))
    last.stop()
    assert last.metric("messages_total") == 20


def test_an_app_that_never_ran_cannot_be_replaced(app):
    assert "has never run" in app.start(replaces=f"{app.id}-typo").failure()


def test_an_app_that_vanished_without_stopping_is_waited_for_before_it_is_replaced(app, caplog):
    app.send([story(1)])
    running = app.start("old")
    app.read(1)
    running.stop()
    crashed = app.checkpoints()[-1]
    assert crashed.pop("stopped")
    app.cluster.produce(app.changelog, [crashed], key="checkpoint")
    successor = {"app_id": f"{app.id}-2", "replaces": app.id}

    patient = app.start("new", **successor)
    patient.wait_until(lambda: "taking over if it stays away" in caplog.text, "it to wait").stop()
    assert "successor" not in app.checkpoints()[-1]

    app.send(copies([1]))
    app.start("new", vanished_predecessor=1, **successor)
    assert app.check_invariants() == {"unique": 1, "duplicate": 1}
