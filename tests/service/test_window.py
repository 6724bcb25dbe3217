"""The window, the order of reading that it depends on, and the trimming that follows it."""

import json
import time
from datetime import timedelta

from confluent_kafka import Producer

from streamdedup.service.input.intake import Intake
from tests.service.app import HOUR, story
from tests.support.cluster import headers_of

DAY = 24 * HOUR
WINDOW = timedelta(hours=10)
START = int(time.time() * 1000) - 30 * DAY


def send_at(app, timed) -> None:
    """`timed` holds (hours from a month ago, record), and then perhaps a partition."""
    producer = Producer({**app.cluster.config, "enable.idempotence": True})
    for hours, record, *partition in timed:
        producer.produce(app.input, json.dumps(record), timestamp=START + int(hours * HOUR), partition=sum(partition))
    assert producer.flush(120) == 0


def keep_outputs(app) -> None:
    """Or the broker would delete these month-old records."""
    for topic in (app.unique, app.duplicate):
        app.cluster.create_topic(topic, config={"retention.ms": "-1"})


def test_a_story_suppresses_copies_for_one_window_and_odd_times_are_counted(bare_app):
    app = bare_app.create_input(**{"message.timestamp.after.max.ms": str(100 * DAY)})
    keep_outputs(app)
    hours = {"first": 0, "inside": 9, "outside": 11, "out-of-order": 8, "late": -5}
    send_at(app, [*((hour, story(1, name)) for name, hour in hours.items()), (60 * 24, story(2, "future"))])
    app.send([story(2, "now")])
    running = app.start(window=WINDOW)

    assert app.verdicts(7) == {
        "first": "unique",
        "inside": "first",
        "outside": "unique",
        "out-of-order": "outside",
        "late": "outside",
        "future": "unique",
        "now": "future",
    }
    running.stop()
    assert running.metric("irregular_times_total", kind="late") == 1
    assert running.metric("irregular_times_total", kind="future") == 1
    assert running.metric("irregular_times_total", kind="out-of-order") >= 1


def test_one_time_far_ahead_makes_no_other_late(app):
    keep_outputs(app)
    send_at(app, [(500 if at == 20 else at / 100, story(at)) for at in range(40)])
    running = app.start(window=WINDOW)
    app.read(40)
    running.stop()

    assert running.metric("irregular_times_total", kind="late") == 0
    assert running.metric("irregular_times_total", kind="out-of-order") == 0


def test_a_sparse_partition_does_not_race_ahead_when_catching_up(bare_app):
    app = bare_app.create_input(partitions=3)
    keep_outputs(app)
    originals = [(at / 5, story(at, padding="x" * 2000), at // 7 % 2) for at in range(2000)]
    send_at(app, [*originals, *((at / 5 + 1, story(at, f"copy-{at}"), 2) for at in range(0, 2000, 10))])
    app.start(window=WINDOW, batch_size=100, held_bytes=100_000)  # So that partitions are paused and resumed too.

    assert app.check_invariants() == {"unique": 2000, "duplicate": 200}
    assert all(headers_of(each)["dedup-id"].startswith("copy") for each in app.cluster.read(app.duplicate))


def test_the_changelog_stays_one_window_long_and_a_replica_left_behind_restores_afresh(app, caplog):
    keep_outputs(app)
    settings = {"window": WINDOW, "batch_size": 25, "upkeep_interval": timedelta(milliseconds=200)}
    send_at(app, [(0, story(0))])
    behind = app.start("behind", **settings)
    app.read(1)
    behind.stop()

    send_at(app, [(at / 10, story(at)) for at in range(1, 1001)])
    owner = app.start("owner", **settings)
    app.read(1001)

    def is_trimmed() -> bool:
        start, end = app.log_range(app.changelog)
        return end - start < end / 5

    owner.wait_until(is_trimmed, "the changelog to shrink").stop()
    send_at(app, [(100, story(at, f"copy-{at}")) for at in (0, 890, *range(905, 1001))])
    app.start("behind", **settings)

    verdicts = app.verdicts(1099)
    assert verdicts["copy-0"] == verdicts["copy-890"] == "unique"
    assert all(verdicts[f"copy-{at}"] == f"story-{at}" for at in range(905, 1001))
    assert "restoring afresh" in caplog.text


def test_full_buckets_give_the_same_verdicts_after_a_restore(bare_app, tmp_path):
    app, template = bare_app.create_input(), story(0)["text"]
    notices = [
        {"id": str(at), "text": f"{template} {at % 700} {at % 700 * 7919} {at % 700 * 104_729}"} for at in range(1000)
    ]
    app.send(notices[:700])
    first = app.start(method="hybrid")
    app.read(700)
    first.wait_until(lambda: first.metric("full_buckets_total") > 0, "a bucket to overflow").stop()
    app.send(notices[700:])
    app.start("restored", method="hybrid")
    restored = app.verdicts(1000)

    app.outputs = [f"{app.id}-straight"]
    topics = dict.fromkeys(("unique_topic", "duplicate_topic", "dead_letter_topic"), app.outputs[0])
    app.start("straight", method="hybrid", app_id=f"{app.id}-2", **topics)

    assert app.verdicts(1000) == restored


def backlog_with_copies(partitions):
    """Fifty windows of stories, each with a copy an hour later in the next partition."""
    originals = [(at / 2, story(at), at % partitions) for at in range(1000)]
    later = [(at / 2 + 1, story(at, f"copy-{at}"), (at + 1) % partitions) for at in range(1000)]
    return sorted([*originals, *later], key=lambda each: each[0])


def test_wrong_timestamps_in_a_backlog_cost_no_copies(bare_app):
    app = bare_app.create_input(partitions=3)
    keep_outputs(app)
    timed = backlog_with_copies(3)
    for at, hours in ((0, 720), (300, 720), (301, 720), (900, -400_000)):
        timed.insert(at, (hours, story(5000 + at), at % 2))
    send_at(app, timed)
    app.start(window=WINDOW, batch_size=100)

    assert app.check_invariants() == {"unique": 1004, "duplicate": 1000}
    assert all(headers_of(each)["dedup-id"].startswith("copy") for each in app.cluster.read(app.duplicate))


def test_a_worker_that_is_behind_holds_back_the_shards_clock(bare_app, monkeypatch):
    app, is_held_up, add_all = bare_app.create_input(partitions=2), [True], Intake.add
    keep_outputs(app)
    send_at(app, backlog_with_copies(2))

    def add(intake, positions):
        """The first worker reads only partition 0, as if another had the other and stood still."""
        add_all(intake, {each: at for each, at in positions.items() if not (is_held_up and each == (app.input, 1))})

    monkeypatch.setattr(Intake, "add", add)
    app.start(role="decide", shards=1, window=WINDOW, silent_partition=0.5).wait_state("owner")
    worker = app.start(role="fingerprint", window=WINDOW)
    app.read(1000)
    worker.stop()
    is_held_up.clear()
    app.start(role="fingerprint", window=WINDOW)

    assert app.check_invariants() == {"unique": 1000, "duplicate": 1000}


def test_a_shard_merges_its_workers_backlogs_by_time_across_a_restart(bare_app, monkeypatch):
    app, reads, add_all = bare_app.create_input(partitions=2), {0}, Intake.add
    keep_outputs(app)
    timed = backlog_with_copies(2)
    send_at(app, [each for each in timed if each[2] == 0 or each[0] < 250])

    def add(intake, positions):
        add_all(intake, {each: at for each, at in positions.items() if each[0] != app.input or each[1] in reads})

    def hand_over(count):
        worker = app.start(role="fingerprint")
        worker.wait_until(lambda: worker.metric("fingerprinted_total") == count, "the handoff").stop()

    monkeypatch.setattr(Intake, "add", add)
    settings = {"role": "decide", "shards": 1, "silent_partition": 600, "batch_size": 100}
    app.start(**settings).wait_state("owner").stop()
    hand_over(1000)
    reads.add(1)
    hand_over(sum(each[2] == 1 and each[0] < 250 for each in timed))
    send_at(app, [each for each in timed if each[2] == 1 and each[0] >= 250])

    halfway = app.start(**settings)
    halfway.wait_until(lambda: halfway.metric("messages_total") > 900, "the first half").stop()
    assert halfway.metric("messages_total") <= 1000
    app.start(**settings)
    app.start(role="fingerprint")

    assert app.check_invariants() == {"unique": 1000, "duplicate": 1000}
    assert all(headers_of(each)["dedup-id"].startswith("copy") for each in app.cluster.read(app.duplicate))


def test_a_bulk_load_is_decided_in_the_order_of_its_time_field(bare_app):
    app, start = bare_app.create_input(partitions=2), int(time.time() * 1000) - DAY
    for partition in range(2):
        records = [each for each in backlog_with_copies(2)[:200] if each[2] == partition]
        app.send(
            [record | {"at": start + int(hours * 1000)} for hours, record, _ in records],
            partition=partition,
            timestamp=start,
        )
    app.start(time_field=("at",), batch_wait=timedelta(seconds=1))

    assert app.check_invariants()["duplicate"] > 90
    assert all(headers_of(each)["dedup-id"].startswith("copy") for each in app.cluster.read(app.duplicate))
