"""The topics that the service creates, and the sizes and retention that it accepts."""

import base64
import random
from datetime import timedelta

import pytest

from streamdedup.kafka.cluster import Cluster as ServiceCluster
from streamdedup.kafka.settings import ClusterSettings, Timeouts
from tests.ops.app import apps_on
from tests.service.app import story
from tests.support.broker import BrokerUnavailableError, ThreeBrokers
from tests.support.cluster import Cluster, headers_of

DAY = 86_400_000


def noise(size):
    """Text that no codec can make much smaller."""
    return base64.b64encode(random.Random(size).randbytes(size * 3 // 4)).decode()


def forwarded_sizes(app, count):
    return {headers_of(message)["dedup-id"]: len(message) for message in app.read(count)}


@pytest.mark.parametrize("roles", [["all"], ["decide", "fingerprint"]])
def test_created_topics_take_any_record_that_the_input_took(new_app, roles):
    app = new_app(config={"max.message.bytes": "2100000"})
    app.send(story(1, "large", padding=noise(2_099_000)))
    app.send(story(2, "compressed", padding="x" * 6_000_000), compression="zstd")
    for role in roles:
        app.start(method="exact", role=role, shards=1)

    sizes = forwarded_sizes(app, 2)
    assert sizes["large"] > 2_099_000 and sizes["compressed"] > 6_000_000


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_with_compression_a_record_is_measured_as_the_broker_measures_it(cluster, new_app, codec):
    app = new_app()
    for topic in app.outputs:
        cluster.create_topic(topic, config={"max.message.bytes": "100000"})
    app.send(story(1, "repetitive", padding="x" * 900_000), story(2, "random", padding=noise(200_000)))
    app.send(story(3, "tight", padding=noise(115_000)))
    app.start(method="exact", properties={"compression.type": codec})

    sizes = forwarded_sizes(app, 3)
    assert sizes["repetitive"] > 900_000 and sizes["tight"] > 115_000 and sizes["random"] == 0


@pytest.mark.parametrize(
    ("config", "window", "refusal"),
    [
        ({"retention.ms": str(2 * DAY)}, timedelta(days=1), None),
        ({"retention.ms": "-1", "retention.bytes": str(1 << 30)}, None, None),
        ({"retention.ms": str(2 * DAY - 1)}, timedelta(days=1), f"twice the window ({2 * DAY})"),
        ({"retention.ms": str(900 * DAY)}, None, "set retention.ms=-1"),
        ({"retention.ms": "-1", "retention.bytes": "1000000"}, None, "set retention.bytes=-1"),
    ],
)
def test_a_finite_retention_is_accepted_when_it_is_safely_long(cluster, new_app, caplog, config, window, refusal):
    app = new_app()
    cluster.create_topic(app.changelog, config=config)
    running = app.start(method="exact", window=window)
    if refusal:
        assert refusal in running.failure()
    else:
        running.wait_state("owner")
        assert "the service stops and says so" in caplog.text


@pytest.fixture(scope="module")
def three_brokers(tmp_path_factory):
    try:
        brokers = ThreeBrokers(tmp_path_factory.mktemp("brokers"))
    except BrokerUnavailableError as error:
        pytest.skip(str(error))
    with brokers:
        yield brokers


def test_on_three_brokers_created_topics_are_as_durable_as_the_input_and_others_are_warned_of(three_brokers, caplog):
    with apps_on(Cluster(three_brokers.address)) as new_app:
        app = new_app(replicas=3, config={"min.insync.replicas": "2"})
        cluster, sharded = app.cluster, {"method": "exact", "shards": 1, "story_topic": app.stories}
        app.start(role="decide", **sharded).wait_state("owner").stop()
        for topic in (*app.outputs, app.changelog, app.stories, f"{app.id}-fingerprints"):
            assert (cluster.replicas(topic), cluster.settings(topic)["min.insync.replicas"]) == (3, "2"), topic
        assert cluster.settings(app.stories)["cleanup.policy"] == "compact"
        assert "less durable" not in caplog.text

        frail = new_app(replicas=3)
        cluster.create_topic(frail.changelog, config={"retention.ms": "-1"}, replicas=1)
        frail.start(method="exact").wait_state("owner")
        warning = f"topic {frail.changelog} is less durable than the input: it has 1 replica(s), and the input has 3"
        assert warning in caplog.text and warning in frail.command("doctor", "--method", "exact")


def test_a_topics_end_is_found_although_its_leader_has_just_died(three_brokers):
    cluster = Cluster(three_brokers.start().address)
    topic = cluster.create_topic(replicas=3)
    cluster.produce(topic, ["one", "two"])
    ours = ServiceCluster(ClusterSettings((cluster.address,)), timeouts=Timeouts(request=90))
    assert ours.ends([(topic, 0)]) == {(topic, 0): 2}

    leader = cluster.admin.list_topics(topic, timeout=60).topics[topic].partitions[0].leader
    three_brokers.brokers[leader - 1].kill()
    assert ours.ends([(topic, 0)]) == {(topic, 0): 2}
