"""Where reading starts and resumes, and the stops that keep records from being skipped or repeated in silence."""

import dataclasses
import time
from datetime import UTC, datetime, timedelta

import pytest

from streamdedup.kafka.cluster import UNKNOWN_ID, Cluster
from tests.service.app import HOUR, copies, stories, story

OFTEN = timedelta(milliseconds=300)


@pytest.fixture
def stopped(app):
    """An app that has read five stories and stopped."""
    app.send(stories(range(5)))
    running = app.start()
    app.read(5)
    running.stop()
    return app


def test_expired_group_offsets_change_nothing(stopped):
    stopped.expire_group()
    stopped.send(copies(range(5)))
    stopped.start()

    assert stopped.check_invariants() == {"unique": 5, "duplicate": 5}


@pytest.mark.parametrize(("choice", "outputs"), [("keep-checkpoint", 6), ("adopt-group", 8)])
def test_reset_group_offsets_stop_the_app_until_someone_chooses(stopped, choice, outputs):
    stopped.reset_group(3)
    stopped.send([story(9)])

    assert f"--recover {choice}" in stopped.start().failure()

    running = stopped.start(recover=(choice,))
    assert stopped.verdicts(outputs)["story-9"] == "unique"
    running.stop()
    stopped.start().wait_state("owner")


def test_a_position_that_retention_has_passed_stops_the_app_until_the_gap_is_accepted(stopped):
    stopped.send(stories(range(5, 10)))
    stopped.delete_records(stopped.input, 8)

    failure = stopped.start().failure()

    assert "offset 5" in failure and "8 to 10" in failure and "--recover skip-lost" in failure
    stopped.start(recover=("skip-lost",))
    assert stopped.verdicts(7).keys() >= {"story-8", "story-9"}


def test_an_input_recreated_under_a_running_app_stops_it_until_the_new_one_is_accepted(stopped):
    running = stopped.start(upkeep_interval=OFTEN).wait_state("owner")
    stopped.delete_topic(stopped.input)
    running.wait_problem("does not exist")
    stopped.create_input().send(copies(range(8)))

    assert "created anew; start once with --recover skip-lost" in running.failure()

    stopped.start(recover=("skip-lost",))
    assert stopped.verdicts(13)["copy-0"] == "story-0"


def test_a_deleted_changelog_never_makes_the_app_start_over_in_silence(stopped):
    running = stopped.start(upkeep_interval=OFTEN).wait_state("owner")
    stopped.delete_topic(stopped.changelog)
    running.wait_problem("is gone").stop()
    assert not stopped.cluster.partitions(stopped.changelog)

    assert "changelog" in stopped.start().failure()
    stopped.wipe()
    assert "--recover adopt-group" in stopped.start().failure()

    stopped.send([story(9)])
    stopped.start(recover=("adopt-group",))
    stopped.check_invariants()


def test_latest_is_pinned_at_the_first_start_and_new_partitions_are_read_whole(app):
    app.send(stories(range(3)))
    app.start(start_from="latest").wait_state("owner").stop()
    app.send([story(3)])
    app.start(start_from="latest", upkeep_interval=OFTEN)
    app.read(1)

    app.add_partition()
    app.send(copies([3]), partition=1)

    assert app.verdicts(2) == {"story-3": "unique", "copy-3": "story-3"}


def test_a_new_app_starts_from_a_time(bare_app):
    app, now = bare_app.create_input(partitions=2), int(time.time() * 1000)
    app.send([story(1)], timestamp=now - 3 * HOUR, partition=0)
    app.send([story(2)], timestamp=now - 3 * HOUR, partition=1)
    app.send([story(3)], timestamp=now - HOUR, partition=1)
    app.start(start_from=datetime.now(UTC) - timedelta(hours=2)).wait_state("owner")
    app.send([story(4)], partition=0)

    assert app.verdicts(2).keys() == {"story-3", "story-4"}


def test_an_idle_owner_renews_the_groups_offsets_even_after_an_input_was_dropped(stopped):
    stopped.inputs = [stopped.cluster.create_topic(f"{stopped.id}-other")]
    before, running = len(stopped.checkpoints()), stopped.start(idle_commit=0.2)

    running.wait_until(lambda: len(stopped.checkpoints()) >= before + 6, "idle commits").stop()

    stopped.inputs.append(stopped.input)
    stopped.send(copies(range(5)))
    stopped.start()
    assert stopped.check_invariants() == {"unique": 5, "duplicate": 5}


class WithoutTopicIds(Cluster):
    """As a cluster on a protocol older than 2.8 describes its topics."""

    def describe(self, names):
        return {name: dataclasses.replace(topic, id=UNKNOWN_ID) for name, topic in super().describe(names).items()}


def test_without_topic_ids_a_recreated_input_is_told_from_expired_offsets_and_from_an_upgrade(app):
    def run_until(count, **settings):
        running = app.start(**settings)
        verdicts = app.verdicts(count)
        running.stop()
        return verdicts

    app.send(stories(range(5)))
    run_until(5, connect=WithoutTopicIds)
    app.expire_group()
    app.send([story(5)])
    run_until(6, connect=WithoutTopicIds)

    app.delete_topic(app.input)
    app.create_input().send(copies(range(8)))
    assert "created anew; start once with --recover skip-lost" in app.start(connect=WithoutTopicIds).failure()
    assert run_until(14, connect=WithoutTopicIds, recover=("skip-lost",))["copy-0"] == "story-0"

    app.send([story(7, "with-ids")])
    assert run_until(15)["with-ids"] == "copy-7"


def test_without_topic_ids_workers_refuse_a_recreated_input(app):
    app.send(stories(range(5)))
    processes = [app.start(role=role, shards=1, connect=WithoutTopicIds) for role in ("fingerprint", "decide")]
    app.read(5)
    for running in processes:
        running.stop()
    app.delete_topic(app.input)
    app.create_input().send(copies(range(8)))

    assert "created anew" in app.start(role="fingerprint", connect=WithoutTopicIds).failure()
