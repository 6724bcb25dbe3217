"""A cluster that gives every topic the zero id. It needs Kafka 2.8, so only `make test-oldest-kafka` runs this."""

from contextlib import suppress

import pytest
from confluent_kafka import KafkaException

from tests.ops.app import apps_on
from tests.service.app import story
from tests.support.broker import OLDEST
from tests.support.cluster import Cluster
from tests.support.waiting import wait_for

PROTOCOL = "inter.broker.protocol.version"


@pytest.fixture(scope="module")
def broker(start_broker):
    return start_broker({PROTOCOL: "2.7"}, version=OLDEST)


@pytest.fixture
def app(broker):
    with apps_on(Cluster(broker.address)) as new_app:
        yield new_app()


def create_anew(app, topic):
    def create():
        with suppress(KafkaException):  # ZooKeeper keeps the name for a moment after the topic has left the listings.
            return app.cluster.create_topic(topic)

    app.cluster.delete_topics(topic)
    wait_for(create, f"{topic} to go")


def test_an_input_that_was_created_anew_is_noticed_and_nothing_is_skipped(app):
    app.send(*map(story, range(3)))
    running = app.start(method="exact")
    app.read(3)
    running.stop()
    create_anew(app, app.input)
    app.send(*map(story, range(3, 8)))

    assert "created anew" in app.command("doctor", "--method", "exact", status=1)
    assert "created anew" in app.start(method="exact").failure()
    app.start(method="exact", recover=("skip-lost",))
    assert set(app.verdicts(8)) == {f"story-{number}" for number in range(8)}


def test_a_dead_letter_at_the_offset_of_one_in_an_earlier_topic_is_still_sent(app):
    ours = {"dedup-id": "x", "dedup-verdict": "dead-letter", "dedup-source": f"{app.input}:0:0"}
    for value in (b"first", b"second"):
        create_anew(app, app.dead)
        app.cluster.produce(app.dead, [value], headers=ours)
        assert "Sent 1 " in app.command("redrive", "--send")
        assert "Sent 0 " in app.command("redrive", "--send")


def test_gaining_ids_in_an_upgrade_repeats_and_loses_nothing(broker, app, tmp_path):
    """Last, since the broker keeps its ids."""
    settings = {"method": "exact", "state": tmp_path / "state"}
    app.send(story(1), b"")
    running = app.start(**settings)
    app.read(2)
    running.stop()
    app.command("redrive", "--send")

    broker.properties[PROTOCOL] = "2.8"
    broker.restart()
    app.cluster = Cluster(broker.address)
    assert "Sent 0 " in app.command("redrive", "--send")
    app.send(story(1, "copy"))
    app.start(**settings)

    assert len(app.read(4)) == 4 and app.verdicts(4)["copy"] == "story-1"
