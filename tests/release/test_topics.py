"""Today's service goes on from the changelog and the handoff topic that the first release wrote."""

import json
from contextlib import contextmanager

import msgspec
import pytest

from tests.release import interface
from tests.release.replay import ReplayedApp

FORGOTTEN = "m2"


@contextmanager
def replayed(cluster, fixture):
    app = ReplayedApp(cluster, fixture)
    try:
        yield app
    finally:
        cluster.delete_topics(app.id)


def copies_of(feed):
    return [message | {"id": f"copy-{message['id']}"} for message in feed]


def originals_of(copies, headers):
    return [headers[copy["id"]].get("dedup-duplicate-of") for copy in copies]


def as_a_shard_reads_it(value):
    """Blanks the one field that the release's shards never read: the rank by which its worker ordered the input."""
    topic_id, record, reading = msgspec.msgpack.decode(value)
    record[9] = 0
    return msgspec.msgpack.encode([topic_id, record, reading])


@pytest.fixture(scope="module")
def upgraded(cluster, launch_for_module, feed, released):
    """The release's single-process app under today's service, and the headers of what was sent to it since."""
    with replayed(cluster, "single-app.json") as app:
        service = launch_for_module(*app.command()).wait_ready()
        app.send([*copies_of(feed), feed[7] | {"id": "update", "text": released["update"]}, b"{broken"])
        service.wait_until(lambda: service.metric("streamdedup_messages_total") >= len(feed) + 2, "the verdicts")
        yield app, service, app.headers_by_id(len(feed) + 2)
        service.kill()


def test_the_changelog_restores_every_document_but_the_forgotten_one(upgraded, feed):
    *_, headers = upgraded
    expected = [None if message["id"] == FORGOTTEN else message["id"] for message in feed]
    assert originals_of(copies_of(feed), headers) == expected


def test_checkpoints_keep_the_fields_that_the_release_wrote(upgraded, cluster):
    app, *_ = upgraded
    checkpoints = [json.loads(each.value()) for each in cluster.stream(app.changelog) if each.key() == b"checkpoint"]
    read_to = [each.get("topics", {}).get(app.input, {}).get("offsets") for each in checkpoints]
    old, new = checkpoints[read_to.index({"0": 24})], checkpoints[-1]
    assert read_to[-1] == {"0": 50}
    assert old.keys() <= new.keys()
    assert (new["shards"], new["sharded"], new["window"]) == (old["shards"], old["sharded"], old["window"])
    assert new["last_number"] > old["last_number"]
    assert (old["identity"] | {"format": new["identity"]["format"]}).items() <= new["identity"].items()


def test_every_header_is_still_sent(upgraded, released):
    *_, headers = upgraded
    dead = next(each for each in headers.values() if each["dedup-verdict"] == "dead-letter")
    sent = {
        "unique": headers[f"copy-{FORGOTTEN}"],
        "copy": headers["copy-m0"],
        "update": headers["update"],
        "dead": dead,
    }
    for kind, names in released["headers"].items():
        assert set(names) <= sent[kind].keys(), kind


def test_every_route_and_metric_is_still_served(upgraded, released):
    _, service, _ = upgraded
    assert {route: service.get(route)[0] for route in interface.ROUTES} == dict.fromkeys(interface.ROUTES, 200)
    assert set(released["status"]) <= json.loads(service.get("/status.json")[1]).keys()
    today = interface.metrics(service.get("/metrics")[1])
    for name, metric in released["metrics"].items():
        assert today[name]["type"] == metric["type"], name
        assert set(metric["labels"]) <= set(today[name]["labels"]), name


def test_a_worker_writes_the_old_handoff_bytes_for_old_shards_and_a_shard_reads_them(cluster, launch, feed):
    with replayed(cluster, "sharded-app.json") as app:
        released_values = [message.value() for message in cluster.stream(app.handoff)]
        undecided = len(feed[12:]) + 2  # With a dead letter and a tombstone.

        # The worker's group has no offsets here, so it hands over again all that the shards have not decided.
        worker = launch(*app.command("--role", "fingerprint")).wait_ready()
        handed_over = cluster.read(app.handoff, at_least=len(released_values) + undecided)
        values = {as_a_shard_reads_it(message.value()) for message in handed_over}
        assert values == set(map(as_a_shard_reads_it, released_values))

        shards = launch(*app.command("--role", "decide")).wait_ready()
        app.send(copies_of(feed))
        shards.wait_until(lambda: shards.metric("streamdedup_messages_total") >= undecided + len(feed), "the verdicts")
        headers = app.headers_by_id(undecided + len(feed))
        assert [headers[message["id"]]["dedup-verdict"] for message in feed[12:]] == ["unique"] * 12
        assert originals_of(copies_of(feed), headers) == [message["id"] for message in feed]
        worker.kill()
        shards.kill()
