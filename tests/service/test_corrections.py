"""Corrections that reach the owner through Kafka."""

import json
import threading
from collections import Counter

import pytest

from streamdedup.decisions.corrections import Correction
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.service.corrections.desk import CorrectionDesk
from streamdedup.service.corrections.overwrite import OverwriteGuard
from streamdedup.service.corrections.preparation import Preparation
from streamdedup.service.outputs import Outputs
from streamdedup.service.settings import AppSettings, Names
from streamdedup.service.sharded.handoff import shard_of
from tests.service.app import copies, stories, story
from tests.service.test_health import refusal
from tests.support.cluster import headers_of


@pytest.fixture
def desk_of(app):
    with Cluster(AppSettings((app.cluster.address,), app.id)) as cluster:
        yield lambda app_id=app.id: CorrectionDesk(cluster, Names(app_id))


def correct(desk, *corrections):
    outcomes = desk.outcomes(desk.submit(corrections), 120)
    assert None not in outcomes
    return outcomes


def release(name, scope="", source=""):
    return Correction(name, scope, "unique", source)


def released(app):
    return [message for message in app.cluster.stream(app.unique) if "dedup-released" in headers_of(message)]


@pytest.mark.parametrize("roles", [["all"], ["decide", "fingerprint"]])
def test_many_withheld_messages_are_delivered_once_as_they_came_across_a_lost_disk(app, desk_of, roles):
    settings = {"scope_field": ("to",), "shards": len(roles), "method": "hybrid"}
    app.send([each | {"to": ["a", "d"]} for each in [*stories(range(30)), *copies(range(30))]], headers={"own": "1"})
    with pytest.raises(BrokerError, match="has never run"):
        desk_of().submit([release("copy-0")])
    owner, *_ = [app.start(role=role, **settings) for role in roles]
    app.read(120)
    desk, wanted = desk_of(), [release(f"copy-{number}", scope) for number in range(20) for scope in "ad"]

    outcomes = correct(desk, *wanted[:30], release("unknown", "a"), Correction("story-0", "a", "unique"))
    assert [outcome.delivered for outcome in outcomes] == [True] * 30 + [False] * 2
    assert "no message" in outcomes[30].problem and outcomes[31].changed

    owner.stop()
    app.wipe()
    app.cluster.produce(f"{app.id}-corrections", [b"not JSON"], partition=0)
    tickets = desk.submit(wanted)
    assert desk.outcomes(tickets[:1], 0) == [None]
    restored = app.start(role=roles[0], **settings)
    assert [outcome.delivered for outcome in desk.outcomes(tickets, 120)] == [False] * 30 + [True] * 10
    # Undone and corrected again, through the API's way in.
    restored.shards.submit([Correction("copy-0", "a", None)])
    assert not correct(desk, release("copy-1", "a"))[0].changed
    assert not correct(desk, release("copy-0", "a"))[0].delivered

    found = Counter((headers["dedup-id"], headers["dedup-scope"]) for headers in map(headers_of, released(app)))
    assert found == {(each.id, each.scope): 1 for each in wanted}
    for message in released(app):
        headers = headers_of(message)
        assert (json.loads(message.value())["id"], headers["own"]) == (headers["dedup-id"], "1")
        assert headers["dedup-verdict"] == "unique" and "dedup-duplicate-of" not in headers


@pytest.mark.parametrize("policy", ["compact", "delete"])
def test_nothing_is_delivered_over_a_delete_or_a_newer_value_of_its_key(app, desk_of, policy):
    app.cluster.create_topic(app.unique, config={"cleanup.policy": policy})
    app.send([story(1)], key="first")
    later = {
        "quiet": [],
        "deleted": [None],
        "event": [{"op": "d", "before": {"id": "event"}, "after": None}],
        "edited": [story(2, "edited")],
        "shared": [story(3, "another")],
    }
    for name, records in later.items():
        app.send([story(1, name), *records], key=name)
    app.start()
    app.read(10)

    sources = {each["dedup-id"]: each["dedup-source"] for each in map(headers_of, app.cluster.stream(app.duplicate))}
    outcomes = correct(desk_of(), *(release(name, source=sources[name]) for name in later))

    # In a topic that is not compacted, a key may be shared by many things.
    expected = ["quiet"] if policy == "compact" else ["quiet", "shared"]
    assert sorted(message.key().decode() for message in released(app)) == expected
    assert all(each.delivered or ("would undo" in each.problem and not each.changed) for each in outcomes)


def test_the_feed_goes_on_during_the_search_and_a_delete_at_the_last_moment_wins(app, desk_of, monkeypatch):
    app.send([story(1), story(1, "copy")], key="page")
    running = app.start()
    app.read(2)
    is_searching, may_go_on = threading.Event(), threading.Event()
    check_input, send = OverwriteGuard.check_input, Outputs.send

    def slowly(guard):
        is_searching.set()
        may_go_on.wait(120)
        check_input(guard)

    def overtaken(outputs, producer, routed, *released):
        if released:
            app.send([None], key="page")
        send(outputs, producer, routed, *released)

    monkeypatch.setattr(OverwriteGuard, "check_input", slowly)
    monkeypatch.setattr(Outputs, "send", overtaken)
    desk = desk_of()
    tickets = desk.submit([release("copy")])
    assert is_searching.wait(120)
    app.send([story(2)])
    running.wait_until(lambda: running.metric("messages_total") == 3, "the feed to go on")
    may_go_on.set()

    assert "its key was deleted" in desk.outcomes(tickets, 120)[0].problem
    assert released(app) == []


def test_a_correction_that_comes_just_before_its_message_is_refused_and_can_be_made_again(app, desk_of, monkeypatch):
    running, prepare = app.start(method="hybrid").wait_state("owner"), Preparation.prepare

    def overtaken_by_the_feed(*arguments):
        monkeypatch.undo()
        group = prepare(*arguments)
        app.send([story(1), story(1, "copy")])
        running.wait_until(lambda: running.metric("messages_total") == 2, "the messages")
        return group

    monkeypatch.setattr(Preparation, "prepare", overtaken_by_the_feed)
    desk = desk_of()

    assert "no message" in correct(desk, release("copy"))[0].problem
    assert correct(desk, release("copy"))[0].delivered and len(released(app)) == 1


def test_a_version_that_is_delivered_while_a_release_is_being_prepared_is_not_undone(app, desk_of, monkeypatch):
    app.send([story(1), story(1, "page")], key="page")
    running, prepare = app.start(), Preparation.prepare
    app.read(2)

    def overtaken_by_the_feed(*arguments):
        group = prepare(*arguments)
        app.send([story(2, "page")], key="page")
        running.wait_until(lambda: running.metric("messages_total") == 3, "the newer version")
        return group

    monkeypatch.setattr(Preparation, "prepare", overtaken_by_the_feed)

    assert "a newer version was delivered" in correct(desk_of(), release("page"))[0].problem
    assert released(app) == []


def test_a_message_that_has_left_the_input_is_taken_from_the_duplicates(app, desk_of):
    app.send([story(1), story(1, "copy", note="kept")], key="a")
    app.send([story(1, "deleted"), None], key="b")
    app.start()
    app.read(4)
    app.delete_records(app.input, 4)

    kept, deleted = correct(desk_of(), release("copy"), release("deleted"))

    assert kept.delivered and "its key was deleted" in deleted.problem
    assert [json.loads(message.value())["note"] for message in released(app)] == ["kept"]


def test_corrections_outlive_a_replacement_and_deliver_nothing_twice(app, desk_of):
    app.send([*stories(range(3)), *copies(range(3))])
    old, new_id = app.start("old", method="hybrid"), f"{app.id}-2"
    app.read(6)
    new = app.start("new", app_id=new_id, replaces=app.id, method="hybrid", vanished_predecessor=1)
    new.wait_until(lambda: new.metric("index_documents") == 3, "the warm-up")
    assert correct(desk_of(), release("copy-0"))[0].delivered
    old.stop()
    desk_of().submit([release("copy-1")])  # The old app never applies this one.

    new.wait_until(lambda: len(released(app)) == 2, "the correction that was waiting")
    outcomes = correct(desk_of(new_id), release("copy-2"))
    new.wait_until(lambda: not refusal(new), "it to catch up")
    with new.shards.borrow(0) as engine:
        assert [lesson.later.id for lesson in engine.lessons] == ["copy-0", "copy-1", "copy-2"]
    outcomes += correct(desk_of(new_id), release("copy-0"))

    assert [outcome.delivered for outcome in outcomes] == [True, False]
    assert [headers_of(message)["dedup-id"] for message in released(app)] == ["copy-0", "copy-1", "copy-2"]


def test_after_a_replacement_a_shard_with_a_quiet_scope_takes_corrections(app, desk_of):
    sharded, new_id = {"scope_field": ("to",), "shards": 2, "method": "hybrid"}, f"{app.id}-2"
    quiet, busy = ({shard_of(scope, 2): scope for scope in "abcdefgh"}[shard] for shard in range(2))
    app.send([each | {"to": quiet} for each in (*stories(range(1)), *copies(range(1)))])
    app.send([each | {"to": busy} for each in stories(range(1, 4))])
    old = [app.start(f"old-{role}", role=role, **sharded) for role in ("decide", "fingerprint")]
    app.read(5)
    decider, _ = (
        app.start(f"new-{role}", role=role, app_id=new_id, replaces=app.id, vanished_predecessor=1, **sharded)
        for role in ("decide", "fingerprint")
    )
    decider.wait_until(lambda: decider.metric("index_documents") == 4, "the warm-up")
    for each in old:
        each.stop()

    assert correct(desk_of(new_id), release("copy-0", quiet))[0].delivered
    assert len(app.read(6)) == 6


def test_a_correction_that_waits_in_a_new_corrections_topic_outlives_a_replacement(app, desk_of):
    app.send([*stories(range(2)), *copies(range(2))])
    old = app.start("old", method="hybrid")
    app.read(4)
    correct(desk_of(), release("copy-0"))
    old.stop()
    app.cluster.delete_topics(Names(app.id).corrections)
    app.cluster.create_topic(Names(app.id).corrections)
    desk_of().submit([release("copy-1")])

    new = app.start("new", app_id=f"{app.id}-2", replaces=app.id, method="hybrid", vanished_predecessor=1)

    new.wait_until(lambda: len(released(app)) == 2, "the correction that was waiting")
