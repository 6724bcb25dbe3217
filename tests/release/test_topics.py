"""Today's service goes on from the changelog and the handoff topic of each earlier format."""

import json
from contextlib import ExitStack, contextmanager

import pytest

from tests.release import interface
from tests.release.conftest import feed_of
from tests.release.replay import ReplayedApp

FORGOTTEN = "m2"


@contextmanager
def replayed(cluster, fixture, format=1):
    app = ReplayedApp(cluster, fixture, format)
    try:
        yield app
    finally:
        cluster.delete_topics(app.id)


def copies_of(feed):
    return [message | {"id": f"copy-{message['id']}", "url": ""} for message in feed]


def originals_of(copies, headers):
    return [headers[copy["id"]].get("dedup-duplicate-of") for copy in copies]


@pytest.fixture(scope="module")
def upgraded(cluster, launch_for_module, feed):
    """The release's single-process app under today's service, and the headers of what was sent to it since."""
    with replayed(cluster, "single-app.json") as app:
        service = launch_for_module(*app.command()).wait_ready()
        report_and_update = [message for message in feed_of(2) if message["id"] in ("ship-1", "ship-4")]
        app.send([*copies_of(feed), *report_and_update, b"{broken"])
        service.wait_until(lambda: service.metric("streamdedup_messages_total") >= len(feed) + 3, "the verdicts")
        yield app, service, app.headers_by_id(len(feed) + 3)
        service.kill()


def test_the_changelog_restores_every_document_but_the_forgotten_one(upgraded, feed):
    *_, headers = upgraded
    expected = [None if message["id"] == FORGOTTEN else message["id"] for message in feed]
    assert originals_of(copies_of(feed), headers) == expected


def test_every_header_is_still_sent(upgraded, released):
    *_, headers = upgraded
    dead = next(each for each in headers.values() if each["dedup-verdict"] == "dead-letter")
    sent = {
        "unique": headers[f"copy-{FORGOTTEN}"],
        "copy": headers["copy-m0"],
        "update": headers["ship-4"],
        "dead": dead,
    }
    for kind, names in released["headers"].items():
        assert set(names) <= sent[kind].keys(), kind


def test_every_route_and_metric_is_still_served(upgraded, released):
    _, service, _ = upgraded
    assert {route: service.get(route)[0] for route in interface.ROUTES} == dict.fromkeys(interface.ROUTES, 200)
    today = interface.metrics(service.get("/metrics")[1])
    for name, metric in released["metrics"].items():
        assert today[name]["type"] == metric["type"], name
        assert set(metric["labels"]) <= set(today[name]["labels"]), name


def test_a_changelog_of_format_2_restores_its_documents_memos_and_stories(cluster):
    feed = feed_of(2)
    with replayed(cluster, "single-app.json", 2) as app, ExitStack() as stack:
        stored, story_topic = app.saved["verdicts"], f"{app.id}-stories"
        service = stack.enter_context(app.start(stories="events", story_topic=story_topic))

        def counts():
            records = [json.loads(each.value()) for each in cluster.stream(story_topic) if each.value()]
            return {record["story"]: record["messages"] for record in records}

        service.wait_until(lambda: counts() == app.saved["stories"], "every story")
        app.send(copies_of(feed))
        headers = app.headers_by_id(len(feed))
    assert headers.pop("copy-m4")["dedup-verdict"] == "unique"  # It was forgotten.
    found = {name: [each["dedup-duplicate-of"], each["dedup-story"]] for name, each in headers.items()}
    del stored["m4"]
    assert found == {f"copy-{name}": [original or name, story] for name, (original, story) in stored.items()}


@pytest.mark.parametrize("format", [1, 2])
def test_shards_decide_what_an_earlier_worker_handed_over(cluster, format):
    feed = feed_of(format)
    with replayed(cluster, "sharded-app.json", format) as app, ExitStack() as stack:
        undecided = len(feed[12:]) + 2  # With a dead letter and a tombstone.
        stack.enter_context(app.start(role="decide", silent_partition=1))
        # Its group has no offsets here, so it hands those records over again, and the shards drop them as seen.
        stack.enter_context(app.start(role="fingerprint"))
        first = app.headers_by_id(undecided)
        assert [first[message["id"]]["dedup-verdict"] for message in feed[12:24]] == ["unique"] * 12
        if format == 2:
            assert (first["ship-2"]["dedup-duplicate-of"], first["ship-2"]["dedup-scope"]) == ("ship-1", "north")

        app.send(copies_of(feed))
        headers = app.headers_by_id(undecided + len(feed))
        expected = [first.get(message["id"], {}).get("dedup-duplicate-of", message["id"]) for message in feed]
        assert originals_of(copies_of(feed), headers) == expected
