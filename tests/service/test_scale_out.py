"""`--role fingerprint` workers and `--role decide` shards."""

import itertools
import json
import random
import time
from collections import defaultdict
from contextlib import closing
from datetime import timedelta

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from streamdedup.feeds.reader import RecordReader
from streamdedup.kafka.records import KafkaRecord
from streamdedup.model import Document
from streamdedup.service.input.positions import GroupOffsets
from streamdedup.service.sharded.handoff import HANDOFF_KEY, Envelope, open_envelope, shard_of
from tests.service.app import HOUR, copies, stories, story
from tests.support.process import call_command

SCOPED = {"scope_field": ("tenant",), "shards": 3}
TENANTS = "abcdefgh"


def for_each_tenant(numbers, prefix="story"):
    return [story(number, f"{prefix}-{tenant}-{number}", tenant=tenant) for number in numbers for tenant in TENANTS]


def doctor_of(app, *flags):
    return " ".join(call_command("doctor", *app.command()[1:], "--role", "decide", *flags).stdout.split())


def test_workers_and_shards_join_and_leave_while_the_feed_flows(bare_app):
    app = bare_app.create_input(partitions=4)

    def feed(round_number):
        for partition in range(4):
            numbers = range(round_number * 20 + partition * 5, round_number * 20 + partition * 5 + 10)
            app.send(for_each_tenant(numbers), partition=partition)

    first_worker = app.start(role="fingerprint", **SCOPED).wait_problem("waiting for a --role decide")
    first_decider = app.start("first", role="decide", **SCOPED).wait_state("owner", shards=3)
    feed(0)
    second_worker = app.start(role="fingerprint", **SCOPED)
    upkeep = timedelta(milliseconds=300)
    second_decider = app.start("second", role="decide", standby=False, upkeep_interval=upkeep, **SCOPED)
    feed(1)
    second_decider.wait_until(lambda: second_decider.metric("state", state="owner"), "a shard to move")
    second_worker.wait_state("fingerprinting")
    feed(2)
    first_worker.stop()
    first_decider.stop()
    feed(3)
    app.send([None, b"{broken"])

    assert app.check_invariants() == {"unique": 85 * 8 + 1, "duplicate": 75 * 8, "dead-letter": 1}
    for shard in range(3):
        second_decider.wait_until(lambda shard=shard: len(set(app.log_range(app.handoff, shard))) == 1, "a trim")
        assert app.log_range(app.handoff, shard)[1] > 0
    assert "runs as --role fingerprint and --role decide" in app.start("third").failure()
    assert "cannot have 2 shards" in app.start("third", role="decide", **SCOPED | {"shards": 2}).failure()
    assert "method = exact" in app.start(role="fingerprint", method="sentences").failure()
    assert "give both roles the same settings" in app.start(role="fingerprint").failure()


@pytest.mark.parametrize("mishap", ["expired", "reset"])
def test_workers_whose_offsets_are_lost_repeat_nothing(app, mishap):
    app.send(for_each_tenant([0]))
    app.start(role="decide", start_from="latest", **SCOPED).wait_state("owner", shards=3)
    worker = app.start(role="fingerprint", **SCOPED)
    app.send(for_each_tenant([1]))
    app.read(8)
    worker.stop()

    if mishap == "reset":
        app.reset_group(10)
        assert "--recover adopt-group" in app.start(role="fingerprint", **SCOPED).failure()
        assert "--recover adopt-group" in doctor_of(app, "--scope-field", "tenant")
    else:
        app.expire_group()
    app.send(for_each_tenant([1], "copy"))
    app.start(role="fingerprint", recover=("adopt-group",) if mishap == "reset" else (), **SCOPED)

    expected = {f"story-{each}-1": "unique" for each in TENANTS} | {
        f"copy-{each}-1": f"story-{each}-1" for each in TENANTS
    }
    assert app.verdicts(16) == expected


def test_the_shards_of_one_process_split_the_batch_size(app):
    app.send(stories(range(120)))
    decider = app.start(role="decide", shards=3, batch_size=12).wait_state("owner", shards=3)
    app.start(role="fingerprint", shards=3)

    decider.wait_until(lambda: decider.metric("messages_total") == 120, "the last commit")
    assert decider.metric("transactions_total", outcome="committed") >= 120 / 4


def test_a_worker_whose_rebalance_fails_starts_afresh(app, monkeypatch):
    app.start(role="decide", shards=1).wait_state("owner")
    read, calls = GroupOffsets.read, itertools.count()

    def timing_out_once(group, partitions):
        if next(calls) == 0:
            with closing(Consumer({"group.id": "none", "log_level": 0})) as without_brokers:
                without_brokers.committed([TopicPartition(app.input, 0)], timeout=0.01)
        return read(group, partitions)

    monkeypatch.setattr(GroupOffsets, "read", timing_out_once)
    app.send([story(1), story(1, "copy")])
    worker = app.start(role="fingerprint")

    assert app.check_invariants() == {"unique": 1, "duplicate": 1}
    assert worker.metric("broker_errors_total") >= 1


def test_doctor_names_what_holds_a_worker_up_until_that_is_over(app):
    app.send([story(1, padding="x" * 9_000_000)], compression="zstd")
    app.start(role="decide", shards=1).wait_state("owner")
    too_small = {"receive.message.max.bytes": "2000000", "fetch.max.bytes": "1000000"}
    stuck = app.start(role="fingerprint", properties=too_small)
    stuck.wait_until(lambda: "a worker is held up: cannot read" in doctor_of(app), "doctor to name it").stop()

    app.start(role="fingerprint")
    app.read(1)
    assert "No problems found" in doctor_of(app)


def test_records_lost_with_the_handoff_topic_can_be_handed_over_again(app):
    decider, worker = app.start(role="decide", shards=1), app.start(role="fingerprint", shards=1)
    app.send(stories(range(5)))
    app.read(5)
    decider.stop()
    app.send(stories(range(5, 10)))
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 10, "the handoff").stop()
    app.delete_topic(app.handoff)
    app.send(stories(range(10, 15)))

    app.start(role="fingerprint").wait_problem("was created anew").stop()
    assert "move the workers' group back" in app.start(role="decide").failure()
    assert "move the workers' group back" in doctor_of(app)

    app.reset_group(0)
    app.start(role="decide", recover=("skip-lost",))
    app.start(role="fingerprint", recover=("adopt-group",))
    assert app.check_invariants() == {"unique": 15}


@pytest.mark.parametrize("recover", [("skip-lost", "adopt-group"), ("adopt-group",)])
def test_after_a_lost_handoff_topic_no_delete_is_repeated_or_lost(app, recover):
    settings = {"scope_field": ("tenant",), "shards": 2}
    first, second = (next(each for each in TENANTS if shard_of(each, 2) == shard) for shard in range(2))
    decider, worker = app.start(role="decide", **settings), app.start(role="fingerprint", **settings)
    app.send([story(0, tenant=second), None, story(1, tenant=second)], key="back")
    app.read(3)
    # One shard decides what follows, and the other's part is lost.
    decider.stop()
    app.send([story(2, tenant=first), None], key="lost")
    app.send([story(3, tenant=second)], key="lost in another scope")
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 6, "the handoff").stop()
    app.delete_records(app.handoff, app.log_range(app.handoff)[1])
    decider = app.start(role="decide", recover=("skip-lost",), **settings)
    app.read(4)
    decider.stop()
    app.delete_topic(app.handoff)

    app.reset_group(1)  # So the first delete comes without the record that it followed.
    app.start(role="decide", recover=("skip-lost",), **settings)
    app.start(role="fingerprint", recover=recover, batch_size=1, **settings)
    app.send([story(4, tenant=first)], key="last")

    assert app.check_invariants() == {"unique": 7}


def test_a_delete_that_retention_took_from_the_output_is_not_taken_for_lost(app):
    settings = {"scope_field": ("tenant",), "shards": 2}
    first, second = (next(each for each in TENANTS if shard_of(each, 2) == shard) for shard in range(2))
    decider, worker = app.start(role="decide", **settings), app.start(role="fingerprint", **settings)
    app.send([story(0, tenant=first)], key="early")
    app.send([story(1, tenant=second), None, story(2, tenant=second)], key="back")
    app.read(4)
    worker.stop()
    decider.stop()
    app.delete_records(app.unique, app.log_range(app.unique)[1])
    app.delete_topic(app.handoff)

    app.reset_group(0)
    app.start(role="decide", recover=("skip-lost",), **settings)
    recover = ("skip-lost", "adopt-group")
    assert (
        "may no longer reach back to the delete" in app.start(role="fingerprint", recover=recover, **settings).failure()
    )
    assert app.cluster.read(app.unique) == []

    app.start(role="fingerprint", recover=(*recover, "resend-deletes"), **settings)
    assert [each.value() for each in app.cluster.read(app.unique, at_least=1)] == [None]


def test_each_keys_records_and_deletes_keep_their_order_across_shards_and_a_reset(app):
    app.cluster.create_topic(app.unique, config={"cleanup.policy": "compact", "min.compaction.lag.ms": str(HOUR)})
    chance, producer = random.Random(3), Producer({**app.cluster.config, "enable.idempotence": True})
    sent, an_hour_ago = defaultdict(list), int(time.time() * 1000) - HOUR

    def send(key, record):
        producer.produce(app.input, record and json.dumps(record), key, timestamp=an_hour_ago + len(sent))
        sent[key].append(record and record["id"])

    for number in range(1000):
        send(f"pair-{number}", story(number, tenant=chance.choice(TENANTS)))
        send(f"pair-{number}", None)
    for number in range(1000, 1030):  # These keys come back after a delete, and in other scopes.
        send(f"moving-{number % 3}", chance.choice([None, story(number, tenant=chance.choice(TENANTS))]))
    assert producer.flush(60) == 0
    app.start(role="decide", **SCOPED)
    worker = app.start(role="fingerprint", **SCOPED)
    app.read(2030)
    worker.stop()
    app.reset_group(1)  # So the first delete comes without the record that it followed.
    app.send([story(5000, "last", tenant="a")], key="last")
    app.start(role="fingerprint", recover=("adopt-group",), batch_size=51, **SCOPED)

    written = defaultdict(list)
    for message in app.read(2031):
        written[message.key().decode()].append(message.value() and json.loads(message.value())["id"])
    assert written == sent | {"last": ["last"]}


def test_an_envelope_carries_all_of_a_document_but_its_text():
    record = KafkaRecord(b"value", "in:1:2", 5, b"key", [("trace", None)], "in", 1, 2, 23, "text")
    documents = [Document("id\ud800", "", "Title", 7, scope, "in:1:2", "outlet", "url", "thing") for scope in "ab"]
    envelope = Envelope("topic id", record, documents, [b"for a", b"for b"])

    assert open_envelope(KafkaRecord(envelope.encode(), "handoff:0:0", key=HANDOFF_KEY)) == envelope


def test_a_foreign_record_stops_a_shard_only_once_all_before_it_are_decided(app):
    app.start(role="decide", shards=1).wait_state("owner").stop()
    app.send(stories(range(5)))
    worker = app.start(role="fingerprint")
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 5, "the handoff").stop()
    app.cluster.produce(app.handoff, [b"not ours"])

    assert "move the app's -decide group past it" in app.start(role="decide").failure()
    assert app.check_invariants() == {"unique": 5}


def test_records_of_an_input_that_was_created_anew_are_still_decided_once(app):
    app.start(role="decide", shards=1).wait_state("owner").stop()
    app.send(stories(range(5)))
    worker = app.start(role="fingerprint")
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 5, "the handoff").stop()
    app.delete_topic(app.input)
    app.create_input().send(copies(range(3)))
    app.start(role="fingerprint", recover=("skip-lost",))
    app.start(role="decide")

    assert app.verdicts(8) == {f"story-{at}": "unique" for at in range(5)} | {
        f"copy-{at}": f"story-{at}" for at in range(3)
    }


@pytest.mark.parametrize("fate", ["created anew", "left out"])
def test_records_decided_ahead_of_their_place_are_not_repeated_once_their_input_is_gone(bare_app, fate):
    app, an_hour_ago = bare_app.create_input(partitions=2), int(time.time() * 1000) - HOUR
    app.start(role="decide", shards=1).wait_state("owner").stop()
    worker = app.start(role="fingerprint")
    app.send(stories(range(5)), partition=0, timestamp=an_hour_ago + 100_000)
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 5, "the later records")
    app.send(stories(range(5, 15)), partition=1, timestamp=an_hour_ago)
    worker.wait_until(lambda: worker.metric("fingerprinted_total") == 15, "the earlier records").stop()
    app.send([story(99)], partition=1, timestamp=an_hour_ago)  # The first five wait for this, which never comes.
    decider = app.start(role="decide")
    app.read(10)
    decider.stop()
    handed_over = list(app.cluster.stream(app.handoff))

    if fate == "created anew":
        app.delete_topic(app.input)
    else:
        app.input = f"{app.id}-other"
        app.inputs = [app.input]
    app.create_input().send([story(15)])
    decider, worker = app.start(role="decide"), app.start(role="fingerprint", recover=("skip-lost",))
    app.read(16)
    decider.stop()
    for each in handed_over[4:6]:  # As from a worker that went back.
        app.cluster.produce(app.handoff, [each.value()], key=each.key())
    app.send([story(16)])
    app.start(role="decide")

    assert app.verdicts(17) == {f"story-{at}": "unique" for at in range(17)}


def test_a_worker_with_records_in_hand_lets_another_join(bare_app, monkeypatch):
    app, read_some, is_slow = bare_app.create_input(partitions=2), RecordReader.read_some, True

    def slowly(reader, records, **limits):
        """A record in half a second, as with slow pages."""
        if is_slow:
            time.sleep(0.5)
            records = records[:1]
        return read_some(reader, records, **limits)

    monkeypatch.setattr(RecordReader, "read_some", slowly)
    for partition in range(2):
        app.send(stories(range(partition * 200, partition * 200 + 200)), partition=partition)
    app.start(role="decide", shards=1).wait_state("owner")
    first = app.start(role="fingerprint", batch_size=100)
    first.wait_until(lambda: first.metric("fingerprinted_total") >= 3, "a few records")

    second = app.start(role="fingerprint", batch_size=100)
    second.wait_until(lambda: second.metric("fingerprinted_total") >= 1, "a partition to move")

    assert first.metric("fingerprinted_total") < 90
    is_slow = False
    assert app.check_invariants() == {"unique": 400}
