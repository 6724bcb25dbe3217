"""Brokers that lack something, and producers that share a process."""

import dataclasses
import json
import threading
import time
from contextlib import closing
from datetime import timedelta

import pytest
from confluent_kafka import ConsumerGroupState, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import FencedError, LastingError, as_broker_error
from streamdedup.kafka.fetching import FetchSize
from streamdedup.kafka.settings import ClusterSettings, Timeouts
from streamdedup.kafka.topics import find_targets
from streamdedup.kafka.transaction import TransactionalProducer
from tests.support.cluster import unique_name
from tests.support.waiting import wait_for


def test_a_group_whose_state_is_not_listed_is_active_only_if_it_has_members(cluster, new_app, monkeypatch):
    app, ours = new_app(), Cluster(ClusterSettings((cluster.address,)))
    app.start(method="exact").wait_state("owner").stop()
    busy, joined = unique_name("group"), []
    list_groups = AdminClient.list_consumer_groups

    def without_states(*arguments, **keywords):
        request = list_groups(*arguments, **keywords)
        for group in request.result(60).valid:
            group.state = ConsumerGroupState.UNKNOWN
        return request

    monkeypatch.setattr(AdminClient, "list_consumer_groups", without_states)
    with closing(GroupMember(ours.clients, busy, timedelta(seconds=30))) as member:
        member.join([app.input], joined.append, lambda _: None)
        wait_for(lambda: member.consumer.poll(0.05) is None and joined, "the member to join")
        assert ours.active_groups([busy, app.id, f"{app.id}-owners", "absent"]) == {busy}


def test_a_broker_without_delete_records_costs_one_warning(caplog):
    embedded = Producer({"test.mock.num.brokers": 1, "log_level": 0})  # It has no such request.
    (broker,) = embedded.list_topics("changes", timeout=30).brokers.values()
    ours = Cluster(ClusterSettings((f"{broker.host}:{broker.port}",)))

    assert [ours.trim(("changes", 0), 0) for _ in range(2)] == [False, False]
    assert caplog.text.count("bounded only by its retention.ms") == 1


class SlowCommit:
    """A real producer whose commit first takes `delay` seconds."""

    def __init__(self, producer, delay):
        self._producer, self._delay = producer, delay

    def commit_transaction(self, timeout):
        threading.Event().wait(self._delay)
        self._producer.commit_transaction(timeout)

    def __getattr__(self, name):
        return getattr(self._producer, name)


def test_another_clients_lost_connection_does_not_cut_a_commit_short(cluster, new_app, monkeypatch):
    topic = new_app().input
    ours = Cluster(ClusterSettings((cluster.address,)), timeouts=Timeouts(after_disconnect=1))
    make = ours.clients.producer
    monkeypatch.setattr(ours.clients, "producer", lambda *defaults, **given: SlowCommit(make(*defaults, **given), 1.5))

    with TransactionalProducer(ours, unique_name("id"), find_targets(ours, [topic]).values()) as producer:
        producer.begin()
        producer.send(topic, b"kept", None, 0)
        ours.clients.note_error(KafkaError(KafkaError._TRANSPORT))
        producer.commit()

    assert [message.value() for message in cluster.read(topic, at_least=1)] == [b"kept"]


@pytest.mark.filterwarnings("ignore:Producer .* during close")
@pytest.mark.parametrize("flushes", [False, True])
def test_a_producer_whose_id_was_taken_is_told_that_it_is_fenced(cluster, new_app, flushes):
    topic, ours, name = new_app().input, Cluster(ClusterSettings((cluster.address,))), unique_name("id")
    targets = find_targets(ours, [topic]).values()
    with TransactionalProducer(ours, name, targets) as first:
        first.begin()
        if flushes:  # Its transaction is then under way, so it learns of the fence from a refused record.
            first.send(topic, b"early", None, 0)
            first.flush()
        with TransactionalProducer(ours, name, targets), pytest.raises(KafkaException) as raised:
            first.send_last(topic, b"late", b"key", 0)
            for _ in range(20 * flushes):  # The fatal error comes a moment after the record's own report.
                first.flush()
                time.sleep(0.05)
            first.commit()
    assert isinstance(as_broker_error(raised.value), FencedError)


def test_a_refusal_that_will_never_pass_is_named_rather_than_waited_out(cluster):
    topic = cluster.create_topic(config={"max.message.bytes": "4000000", "segment.bytes": str(1 << 20)})
    with Cluster(ClusterSettings((cluster.address,))) as ours:
        target = dataclasses.replace(find_targets(ours, [topic])[topic], max_uncompressed_bytes=4_000_000)
        with TransactionalProducer(ours, topic, [target]) as producer, pytest.raises(KafkaException) as refusal:
            producer.begin()
            producer.send(topic, bytes(2_000_000), None, 0)
            producer.send(topic, b"behind it", None, 0)
            producer.commit()
    cluster.delete_topics(topic)

    error = as_broker_error(refusal.value)
    assert isinstance(error, LastingError) and topic in str(error) and "segment.bytes" in str(error)


def test_fetches_grow_for_a_starved_reader_only_while_records_inflate_little(cluster):
    size = FetchSize(Cluster(ClusterSettings((cluster.address,))))

    def after(received, inflated, is_starved):
        size.properties()["stats_cb"](json.dumps({"rx_bytes": received, "rxmsg_bytes": inflated}))
        size.adapt(is_starved)
        return size.properties()["fetch.max.bytes"] >> 10

    assert not size.adapt(is_starved=True)  # Nothing is known of the records yet.
    steps = [(1 << 16, 1 << 26, True), (1 << 16, 1 << 18, False), (1 << 16, 1 << 18, True), (1 << 20, 1 << 26, True)]
    assert [after(*step) for step in steps] == [64, 64, 1024, 64]
    uncompressed, compressed = (1 << 20, 1 << 20, True), (1 << 20, 1 << 22, False)
    assert [after(*uncompressed), after(*compressed)] == [4096, 1024]
