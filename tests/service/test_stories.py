"""`--story-topic`."""

import json
import random
import threading
from collections import Counter
from datetime import timedelta

import pytest

from streamdedup.service.story_topic import StoryTopic
from tests.service.app import story
from tests.service.test_window import WINDOW, keep_outputs, send_at
from tests.support.cluster import headers_of
from tests.support.process import call_command
from tests.support.waiting import wait_for


def records_of(app):
    """What compaction would leave of the story topic."""
    latest = {each.key().decode(): each.value() for each in app.cluster.stream(app.story_topic)}
    return {name: json.loads(value) for name, value in latest.items() if value is not None}


def wait_for_counts(app, expected):
    """`expected` has each live story's count of messages, by the id of its first."""

    def counts():
        return {record["first"]["id"]: record["messages"] for record in records_of(app).values()}

    wait_for(lambda: counts() == expected, lambda: f"{expected}; there are {counts()}", pause=0.3)


@pytest.mark.parametrize("roles", [["all"], ["decide", "fingerprint"]])
def test_each_story_has_a_record_that_agrees_with_the_outputs(app, roles):
    app.send(
        [
            story(number, f"{tenant}{number}-{site}", tenant=tenant, site=site, title=f"Title {number}")
            for site in ("wire", "mirror", "blog")
            for tenant in "ad"
            for number in range(5)
        ]
    )
    for role in roles:
        app.start(role=role, shards=len(roles), scope_field=("tenant",), story_topic=app.story_topic, batch_size=8)

    outputs = [headers_of(message) for message in app.read(30)]

    records = records_of(app)  # With no wait: they commit with the messages.
    assert records.keys() == {headers["dedup-story"] for headers in outputs} and len(records) == 10
    for headers in outputs:
        record, (name, _) = records[headers["dedup-story"]], headers["dedup-id"].split("-")
        assert (record["messages"], record["copies"], record["outlets"]) == (3, 2, 3)
        assert (record["scope"], record["title"]) == (name[0], f"Title {name[1]}")
        assert (record["first"]["id"], headers["dedup-scope"]) == (f"{name}-wire", name[0])
        assert headers["dedup-version"] == "1"


def test_a_story_three_windows_old_survives_trimming_and_the_others_get_tombstones(app):
    keep_outputs(app)
    settings = {"window": WINDOW, "story_topic": app.story_topic, "batch_size": 10, "settle": 0.1}

    paragraphs = [story(1000 + at)["text"] + "." for at in range(40)]
    versions = [(hour, {"id": "long", "text": " ".join(paragraphs[hour : hour + 4])}) for hour in range(35)]
    others = [(at / 10, story(at + 1, f"story-{at}")) for at in range(340)]
    send_at(app, sorted([*versions[:-1], *others], key=lambda each: each[0]))
    first = app.start("first", method="hybrid", upkeep_interval=timedelta(milliseconds=200), **settings)
    app.read(374)
    first.wait_until(lambda: app.log_range(app.changelog)[0] > app.log_range(app.changelog)[1] / 3, "a trim").stop()

    send_at(app, versions[-1:])
    app.start("restored", method="hybrid", **settings)

    outputs = [headers for headers in map(headers_of, app.read(375)) if headers["dedup-id"] == "long"]
    assert [headers["dedup-version"] for headers in outputs] == [str(version) for version in range(1, 36)]
    (name,) = {headers["dedup-story"] for headers in outputs}
    records = records_of(app)
    assert (records[name]["messages"], records[name]["first"]["source"]) == (35, f"{app.input}:0:0")
    ids = {record["first"]["id"] for record in records.values()}
    assert "story-339" in ids and not ids & {f"story-{at}" for at in range(200)}


def test_a_topic_that_is_added_later_gets_the_stories_so_far(app):
    app.send([story(1), story(1, "copy")])
    running = app.start()
    app.read(2)
    running.stop()

    app.start(story_topic=app.story_topic)

    wait_for_counts(app, {"story-1": 2})


def test_a_stop_in_the_middle_of_filling_the_topic_does_not_mark_it_as_filled(app, monkeypatch):
    app.send([story(1), story(1, "copy")])
    running = app.start()
    app.read(2)
    running.stop()

    def read_until_stopped(topic, target):
        yield []
        interrupted.set()
        topic._runtime.cluster.stop.wait(60)
        topic._runtime.cluster.check_stop()

    interrupted = threading.Event()
    with monkeypatch.context() as patched:
        patched.setattr(StoryTopic, "_read", read_until_stopped)
        running = app.start(story_topic=app.story_topic)
        assert interrupted.wait(60)
        running.stop()
    app.start(story_topic=app.story_topic)

    wait_for_counts(app, {"story-1": 2})


def test_a_successor_replaces_its_predecessors_records_and_leaves_another_apps(app):
    theirs = json.dumps({"first": {"id": "theirs"}, "messages": 9})
    app.cluster.create_topic(app.story_topic, config={"cleanup.policy": "compact"})
    app.cluster.produce(app.story_topic, [theirs], key="theirs", headers={"dedup-writer": "other-shard-0"})
    app.send([story(1), story(1, "copy"), story(2)])
    old = app.start("old", story_topic=app.story_topic)
    app.read(3)
    before = records_of(app)
    new = app.start("new", app_id=f"{app.id}-2", replaces=app.id, method="simhash", story_topic=app.story_topic)
    new.wait_until(lambda: new.metric("index_documents") == 2, "the warm-up")
    assert records_of(app) == before

    old.stop()
    app.send([story(2, "again")])

    wait_for_counts(app, {"story-1": 2, "story-2": 2, "theirs": 9})
    wait_for(lambda: len(records_of(app)) == 3, "the predecessor's records to go")


def test_events_can_be_turned_on_for_a_running_sharded_app(app):
    def report(name, seed):
        """The same rare words in another order, which is no copy."""
        words = story(1)["text"].split()
        random.Random(seed).shuffle(words)
        return {"id": name, "title": " ".join(sorted(words)[:6]), "text": " ".join(words)}

    def run_until(count, **settings):
        both = [
            app.start(role=role, shards=1, story_topic=app.story_topic, **settings)
            for role in ("decide", "fingerprint")
        ]
        outputs = {headers["dedup-id"]: headers for headers in map(headers_of, app.read(count))}
        for running in both:
            running.stop()
        return outputs

    app.send([story(number) for number in range(100, 150)])
    run_until(50)
    app.send([report("first", 1), report("second", 2)])

    outputs = run_until(52, stories="events")

    assert outputs["second"]["dedup-verdict"] == "unique"
    assert outputs["second"]["dedup-story"] == outputs["first"]["dedup-story"]
    assert records_of(app)[outputs["first"]["dedup-story"]]["messages"] == 2


def test_bringing_the_topic_into_line_gives_each_ended_story_one_tombstone(app):
    keep_outputs(app)
    settings = {"window": WINDOW, "batch_size": 10, "settle": 0.1}

    def run(hours, **more):
        send_at(app, [(hour, story(hour)) for hour in hours])
        running = app.start(**settings, **more)
        app.read(hours.stop)
        if "story_topic" in more:
            running.wait_until(lambda: "story_topic_id" in app.checkpoints()[-1], "the topic to match")
        running.stop()

    run(range(40), story_topic=app.story_topic)
    run(range(40, 45))
    run(range(45, 70), story_topic=app.story_topic)

    tombstones = Counter(each.key() for each in app.cluster.stream(app.story_topic) if each.value() is None)
    del tombstones[b"0" * 16]  # The writer's signature.
    assert set(tombstones.values()) == {1}
    assert {record["first"]["id"] for record in records_of(app).values()} == {f"story-{at}" for at in range(60, 70)}


def test_a_story_topic_that_another_app_writes_is_refused_until_that_app_is_gone(app):
    live = app.start("live", story_topic=app.story_topic).wait_state("owner")  # It has no story yet.
    trial = {"app_id": f"{app.id}-trial", "story_topic": app.story_topic, "window": timedelta(hours=1)}

    assert f"holds the stories of app {app.id};" in app.start("trial", **trial).failure()
    live.stop()
    assert "--story-topic of its own" in app.start("trial", **trial).failure()
    (history := app.directory / "history.jsonl").write_text(json.dumps(story(1)))
    flags = "-b", app.cluster.address, "--app-id", trial["app_id"], "--story-topic", app.story_topic
    assert "holds the stories of" in call_command("seed", history, *flags).stderr
    assert not app.cluster.partitions(f"{app.id}-trial-changelog")

    app.delete_topic(app.changelog)
    app.start("trial", **trial).wait_state("owner")
