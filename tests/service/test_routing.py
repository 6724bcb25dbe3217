"""What comes out for what goes in."""

import ctypes
import gzip
import json
import random
import time
from contextlib import suppress
from datetime import timedelta

import pytest
from confluent_kafka import Producer, cimpl
from hypothesis import given
from hypothesis import strategies as st

from streamdedup.api.refusals import RefusalError
from streamdedup.decisions.entries import Query
from streamdedup.engine.deduplicator import Deduplicator
from streamdedup.model import Document
from streamdedup.service.outputs import changes_header
from tests.service.app import HOUR, copies, stories, story
from tests.support.cluster import headers_of


def by_id(messages):
    return {headers_of(message)["dedup-id"]: message for message in messages}


def test_verdicts_equal_the_librarys_and_metrics_equal_the_topics(app):
    chance, records = random.Random(2), []
    for at in range(600):
        words = story(chance.randrange(300))["text"].split()
        words[chance.randrange(len(words))] = chance.choice(["", "again", words[0]])
        records.append({"id": str(at), "text": " ".join(words)})
    records[-1] = {"id": records[0]["id"], "text": records[0]["text"] + ". Officials later put the toll at 40."}
    app.send([*records[:300], b"{broken"])
    first = app.start(method="hybrid", batch_size=70)
    app.read(301)
    first.stop()
    app.wipe()
    app.send(records[300:])
    second = app.start(method="hybrid")

    counts = app.check_invariants()

    with Deduplicator() as dedup:
        expected = dedup.check_many([Document(**record) for record in records])
    outputs = sorted(map(headers_of, app.read(601)), key=lambda each: int(each["dedup-source"].split(":")[-1]))
    del outputs[300]
    assert "40" in outputs[-1]["dedup-changes"]
    for verdict, headers in zip(expected, outputs, strict=True):
        assert (headers["dedup-verdict"], headers["dedup-reason"]) == (verdict.verdict, verdict.reason)
        assert (headers.get("dedup-duplicate-of"), headers.get("dedup-updates")) == (
            verdict.duplicate_of,
            verdict.updates,
        )
        assert headers["dedup-fingerprint"] == verdict.fingerprint
        assert json.loads(headers.get("dedup-changes", "null")) == verdict.changes
        assert (headers["dedup-story"], headers.get("dedup-nearest")) == (verdict.story, verdict.nearest)
        numbers = [json.loads(headers.get(f"dedup-{name}", "null")) for name in ("similarity", "score", "version")]
        assert numbers == [verdict.similarity, verdict.score, verdict.version]
    assert counts["duplicate"] > 100 and counts["dead-letter"] == 1
    second.stop()
    for verdict, count in counts.items():
        assert sum(each.metric("messages_total", verdict=verdict) for each in (first, second)) == count
    assert app.group_offsets() == {0: 601}


@given(st.lists(st.text() | st.text(min_size=1).map(lambda text: text * 900), max_size=5), st.integers(0, 400))
def test_the_changes_header_is_json_within_2_kb_that_keeps_the_start_of_each_side(passages, repeats):
    changes = {"added": passages * repeats, "removed": passages}

    header = changes_header(changes)

    assert len(header) <= 2048
    for side, kept in json.loads(header).items():
        assert bool(kept) == bool(changes[side])
        assert all(whole.startswith(cut.removesuffix("…")) for cut, whole in zip(kept, changes[side], strict=False))
    assert json.loads(header) == changes or len(json.dumps(changes, ensure_ascii=False).encode()) > 2048


def test_a_record_keeps_its_key_timestamp_and_own_headers(app):
    own, when = [("trace", b"\xff\x00"), ("empty", None), ("trace", b"again")], int(time.time() * 1000) - HOUR
    app.send([story(1), story(1, "copy")], key=b"\x00key", timestamp=when, headers=own)
    app.start()

    app.check_invariants()
    copy = by_id(app.read(2))["copy"]

    assert copy.topic() == app.duplicate
    assert copy.headers()[:3] == own
    assert headers_of(copy)["dedup-original-source"] == f"{app.input}:0:0"


def test_tombstones_pass_unindexed_and_unreadable_records_are_dead_letters(app):
    app.send([None, None, b"", b"{broken", {"id": "bare"}], key=b"k")
    running = app.start()

    assert app.check_invariants() == {"unique": 2, "dead-letter": 3}
    for message in app.cluster.read(app.dead):
        assert headers_of(message)["dedup-reason"] and headers_of(message)["dedup-code"]
    running.wait_until(lambda: running.metric("dead_letters_total") == 3, "the count of dead letters")


def test_copies_are_found_across_topics_partitions_and_keys_and_order_is_kept(bare_app):
    app = bare_app.create_input(partitions=3)
    app.inputs.append(app.cluster.create_topic(f"{app.id}-second", partitions=2))
    for key in (b"a", b"b", b"c", None):
        app.send(stories(range(200)), key=key)
    app.cluster.produce(app.inputs[1], copies(range(200)))
    app.start()

    assert app.check_invariants() == {"unique": 200, "duplicate": 800}


def test_messages_are_compared_only_within_their_scope(app):
    app.send([story(1, "a1", tenant="a"), story(1, "b1", tenant="b"), story(1, "b2", tenant="b")])
    app.start(scope_field=("tenant",))

    assert app.verdicts(3) == {"a1": "unique", "b1": "unique", "b2": "b1"}


def test_records_of_an_aborted_transaction_upstream_are_never_seen(app):
    producer = Producer({**app.cluster.config, "transactional.id": f"{app.id}-upstream"})
    producer.init_transactions(60)
    for name, commits in (("aborted", False), ("committed", True), ("aborted-too", False)):
        producer.begin_transaction()
        producer.produce(app.input, json.dumps(story(1, name)))
        producer.flush(60)
        producer.commit_transaction(60) if commits else producer.abort_transaction(60)
    running = app.start()

    running.wait_until(lambda: app.group_offsets() == {0: 6}, "the position to pass the trailing marker")
    assert app.verdicts(1) == {"committed": "unique"}


def test_a_record_that_our_headers_would_push_over_the_limit_is_a_stub_and_is_not_indexed(app):
    app.cluster.create_topic(app.duplicate, config={"max.message.bytes": "20000"})
    long_id, nearly = "长" * 1300, 18_000 - len(json.dumps(story(2)))
    app.send([story(1, "large", padding="x" * 19_600), story(1, "small"), story(2, long_id)], key=b"k")
    app.send([story(2, "tight", padding="x" * nearly), *(story(1, f"n{at}", padding="x" * 9000) for at in range(9))])
    app.start()

    found = by_id(app.read(13))

    stub = headers_of(found["large"])
    assert (found["large"].topic(), found["large"].value(), found["large"].key()) == (app.dead, b"", b"k")
    assert (stub["dedup-code"], stub["dedup-source"]) == ("too-large", f"{app.input}:0:0")
    assert found["small"].topic() == app.unique
    assert headers_of(found["tight"])["dedup-original-source"] == f"{app.input}:0:2"
    assert long_id.startswith(headers_of(found["tight"])["dedup-duplicate-of"])


def test_records_above_the_clients_default_size_pass_where_the_topics_allow(bare_app):
    roomy = {"max.message.bytes": "4000000"}
    app = bare_app.create_input(**roomy)
    app.cluster.create_topic(app.unique, config=roomy)
    app.cluster.create_topic(app.duplicate, config=roomy)
    app.cluster.create_topic(app.dead)
    app.send([story(1, padding="x" * 2_000_000), b"{" + b"x" * 2_000_000])
    app.start()

    assert {message.topic(): len(message) > 2_000_000 for message in app.read(2)} == {app.unique: True, app.dead: False}


def test_a_timestamp_that_the_topic_would_refuse_is_replaced_and_kept_in_a_header(bare_app):
    app, now = bare_app.create_input(**{"message.timestamp.after.max.ms": str(1000 * HOUR)}), int(time.time() * 1000)
    limits = {f"message.timestamp.{side}.max.ms": str(2 * HOUR) for side in ("before", "after")}
    app.cluster.create_topic(app.unique, config=limits)
    times = {"old": now - 5 * HOUR, "fine": now - HOUR, "future": now + 5 * HOUR}
    for number, (name, when) in enumerate(times.items()):
        app.send([story(number, name)], timestamp=when)
    app.start()

    found = by_id(app.read(3))

    assert found["fine"].timestamp()[1] == times["fine"] and "dedup-timestamp" not in headers_of(found["fine"])
    for name in ("old", "future"):
        assert headers_of(found[name])["dedup-timestamp"] == str(times[name])
        assert now <= found[name].timestamp()[1] < now + HOUR


def test_an_old_record_gets_a_timestamp_that_leaves_half_of_the_outputs_retention(app):
    now, days = int(time.time() * 1000), {"old": 10, "ageing": 4, "recent": 3}
    for number, (name, age) in enumerate(days.items()):
        app.send([story(number, name)], timestamp=now - age * 24 * HOUR)
    app.send([b"{broken"], timestamp=now - 240 * HOUR)
    app.start()  # Its outputs get the broker's default retention, of seven days.

    app.check_invariants()
    restamped = {name for name, message in by_id(app.read(4)).items() if message.timestamp()[1] >= now}
    assert restamped == {"old", "ageing", f"{app.input}:0:3"}


def test_a_record_larger_than_the_outputs_segments_is_a_dead_letter(bare_app):
    app = bare_app.create_input(**{"max.message.bytes": "4000000"})
    app.cluster.create_topic(app.unique, config={"max.message.bytes": "4000000", "segment.bytes": str(1 << 20)})
    app.send([story(1, "large", padding="x" * 2_000_000), story(2)])
    app.start()

    assert app.verdicts(2) == {"large": "dead-letter", "story-2": "unique"}


@pytest.mark.parametrize("roles", [["all"], ["decide", "fingerprint"]])
def test_a_list_of_scopes_gives_one_output_in_each_with_the_text_that_was_judged(app, roles):
    page = "<html><title>Ferry news</title><body><nav>Home</nav><article><p>{}.</p></article></body></html>"
    first = {"html": page.format(story(1)["text"]), "url": "https://a.example/x"}
    app.send([first | {"id": "one", "to": ["d", "a", "b"]}, b"{broken", first | {"id": "two", "to": ["b", "c", "d"]}])
    settings = {"scope_field": ("to",), "emit": "text", "shards": len(roles), "workers": 1}
    running = [app.start(role=role, **settings) for role in roles]

    outputs = [(headers_of(message), message.value()) for message in app.read(7)]

    found = [(each["dedup-id"], each.get("dedup-scope"), each["dedup-verdict"]) for each, _ in outputs]
    assert set(found) == {
        *(("one", scope, "unique") for scope in "dab"),
        *(("two", "b", "duplicate"), ("two", "c", "unique"), ("two", "d", "duplicate")),
        (f"{app.input}:0:1", None, "dead-letter"),
    }
    assert roles != ["all"] or [scope for name, scope, _ in found if name == "one"] == ["d", "a", "b"]
    for headers, value in outputs:
        if headers["dedup-id"] in ("one", "two"):
            emitted = json.loads(value)
            assert (emitted["title"], emitted["text"]) == ("Ferry news", story(1)["text"] + ".")
        assert (value == b"{broken") == ("dedup-emit" not in headers)

    def logged_dead_letters():
        with suppress(RefusalError), running[0].shards.borrow(0) as engine:
            return [entry.source for entry in engine.log.search(Query(verdict="dead-letter")).messages]

    running[0].wait_until(lambda: logged_dead_letters() == [f"{app.input}:0:1"], "the dead letter in the log")


def test_long_lists_of_scopes_make_for_batches_of_fewer_records(app):
    app.send([story(number, to=list(range(100))) for number in range(10)])
    running = app.start(scope_field=("to",), batch_size=100)

    running.wait_until(lambda: running.metric("messages_total") == 1000, "the last commit")
    assert running.metric("transactions_total", outcome="committed") > 5
    assert len({(each["dedup-id"], each["dedup-scope"]) for each in map(headers_of, app.read(1000))}) == 1000


def test_a_keyless_record_does_not_stall_a_compacted_output(app):
    app.cluster.create_topic(app.unique, config={"cleanup.policy": "compact"})
    app.send([story(1, "keyless")])
    app.send([story(1, "keyed")], key=b"k")
    app.start()

    assert app.verdicts(2) == {"keyless": "dead-letter", "keyed": "unique"}


def send_with_header_name(app, value: bytes, name: bytes) -> None:
    """Through librdkafka's C interface: the Python one only writes names that are text."""
    library, error = ctypes.CDLL(cimpl.__file__), ctypes.create_string_buffer(512)
    library.rd_kafka_conf_new.restype = library.rd_kafka_new.restype = pointer = ctypes.c_void_p
    library.rd_kafka_producev.argtypes = [pointer]
    config, size = pointer(library.rd_kafka_conf_new()), ctypes.c_size_t
    library.rd_kafka_conf_set(config, b"bootstrap.servers", app.cluster.address.encode(), error, size(512))
    producer = pointer(library.rd_kafka_new(0, config, error, size(512)))
    end, topic, payload, header = 0, 1, 4, 9  # rd_kafka_vtype_t
    fields = topic, app.input.encode(), payload, value, size(len(value)), header, name, b"v", size(1), end
    assert library.rd_kafka_producev(producer, *fields) == library.rd_kafka_flush(producer, 60_000) == 0
    library.rd_kafka_destroy(producer)


def test_a_header_name_that_is_not_utf8_makes_a_dead_letter(app):
    app.send([story(2)] * 200)  # Enough for the interpreter to specialise the loop.
    send_with_header_name(app, json.dumps(story(1)).encode(), b"\xff\xfe")
    app.start()

    codes = {headers_of(message).get("dedup-code"): json.loads(message.value()) for message in app.read(201)}

    assert codes == {"bad-headers": story(1), None: story(2)}


def test_a_shadow_trial_writes_both_verdicts_to_one_topic_without_payloads(app):
    app.send([story(1), story(1, "copy")], key=b"k")
    app.start(duplicate_topic=app.unique, payloads=False)

    found = [(each.key(), each.value(), headers_of(each)["dedup-verdict"]) for each in app.read(2)]

    assert found == [(b"k", b"", "unique"), (b"k", b"", "duplicate")]
    assert not app.cluster.partitions(app.duplicate)


def test_pages_are_read_by_the_worker_pool(app):
    def page(number, site):
        text = "".join(f"<p>{story(number * 100 + at)['text']}.</p>" for at in range(50))
        return f"<html><body><nav>{site}</nav><article>{text}</article></body></html>".encode()

    app.send([page(number, site) for site in ("wire", "mirror") for number in range(60)])
    app.start(workers=2, batch_wait=timedelta(seconds=1))

    assert app.check_invariants() == {"unique": 60, "duplicate": 60}


def test_records_that_inflate_or_read_slowly_are_committed_in_parts(app):
    long = [{"text": f"{story(at)['text']} " * 300} for at in range(20)]
    packed = [gzip.compress(json.dumps(record).encode()) for record in long]
    slow = ("<html><svg>" + "<div/>" * 150_000).encode()
    app.send([*packed[:10], None, *packed[10:], slow, slow + b" ", *long[:2]], key=b"k")
    running = app.start(batch_bytes=300_000, read_batch=0.1, page_deadline=timedelta(milliseconds=200), workers=1)

    assert app.check_invariants() == {"unique": 21, "duplicate": 2, "dead-letter": 2}
    assert running.metric("transactions_total", outcome="committed") >= 8


def test_a_record_that_fits_once_compressed_is_forwarded(app):
    for topic in app.outputs:
        app.cluster.create_topic(topic, config={"max.message.bytes": "20000"})
    app.send([story(1, padding="x" * 200_000)])
    app.start(properties={"compression.type": "zstd"})

    assert app.check_invariants() == {"unique": 1}
