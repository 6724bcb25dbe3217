"""Standbys, and what a process refuses at its start."""

from datetime import timedelta

import pytest
from confluent_kafka.admin import ConfigResource

from streamdedup.engine.deduplicator import Deduplicator
from streamdedup.methods.settings import MatchSettings
from tests.service.app import HOUR, copies, stories, story
from tests.support.process import call_command


def test_a_standby_keeps_warm_and_takes_over_when_the_owner_stops(app):
    owner = app.start("first").wait_state("owner")
    app.send(stories(range(100)))
    standby = app.start("second").wait_state("standby")
    app.send(stories(range(100, 200)))

    standby.wait_until(lambda: standby.metric("index_documents") == 200, "the standby to catch up")
    assert standby.monitor.why_unready() is None and standby.metric("messages_total") == 0
    owner.stop()
    app.send(copies(range(200)))

    assert app.check_invariants() == {"unique": 200, "duplicate": 200}


def test_a_restart_reads_only_what_its_disk_lacks(app):
    app.send(stories(range(100)))
    first = app.start(batch_size=10)
    app.read(100)
    first.stop()

    again = app.start().wait_state("owner")
    cold = app.start(state=None).wait_state("standby")

    assert again.metric("restored_records_total") == 0
    assert cold.metric("restored_records_total") >= 20


def test_state_and_changelog_are_refused_under_other_settings_or_owners(app):
    app.send([story(1)])
    running = app.start()
    app.read(1)

    assert "is locked" in app.start().failure()
    running.stop()

    failure = app.start("other", method="sentences").failure()
    assert "method = exact, not sentences" in failure and f"--replaces {app.id}" in failure
    assert "--recover shorten-window" in app.start("other", window=timedelta(days=1)).failure()
    assert "kbytes" in app.start("other", properties={"queue.buffering.max.kbytes": "512"}).failure()
    assert "runs as --role all" in app.start("other", role="decide").failure()
    assert app.id in app.start(app_id=f"{app.id}-2").failure()
    Deduplicator(app.directory / "scanned", MatchSettings(method="exact")).close()
    assert "scan" in app.start("scanned").failure()

    app.send(copies([1]))
    app.start(window=timedelta(days=1), recover=("shorten-window",))
    assert app.verdicts(2)["copy-1"] == "story-1"


@pytest.mark.parametrize(
    ("config", "partitions", "complaint"),
    [
        ({}, 1, "set retention.ms=-1"),
        ({"retention.ms": "-1", "cleanup.policy": "compact"}, 1, "set cleanup.policy=delete"),
        ({"retention.ms": "-1", "max.message.bytes": "100000"}, 1, "max.message.bytes"),
        ({"retention.ms": "-1"}, 3, "3 partitions"),
    ],
)
def test_a_changelog_that_could_lose_data_is_refused(app, config, partitions, complaint):
    app.cluster.create_topic(app.changelog, partitions, config)

    assert complaint in app.start().failure()


def test_topics_created_beforehand_are_accepted_and_a_missing_input_is_waited_for(bare_app):
    app = bare_app
    app.cluster.create_topic(app.changelog, config={"retention.ms": "-1", "message.timestamp.type": "LogAppendTime"})
    for partitions, topic in enumerate(app.outputs, start=1):
        app.cluster.create_topic(topic, partitions)
    running = app.start().wait_problem(f"input topic {app.input} does not exist")
    assert running.monitor.why_unhealthy() is None and not app.cluster.partitions(app.input)

    app.create_input(partitions=4).send([*stories(range(20)), *copies(range(20))], partition=3)

    assert app.check_invariants() == {"unique": 20, "duplicate": 20}
    assert running.monitor.why_unready() is None


def test_reading_settings_that_would_make_the_index_useless_are_refused_and_harmless_ones_pass(app):
    app.send([story(1, summary="in brief", tenant="a"), {"id": "other", "prose": story(2)["text"]}])
    running = app.start()
    app.read(2)
    running.stop()

    failure = app.start(scope_field=("tenant",)).failure()
    assert "--scope-field was not set" in failure and f"--replaces {app.id}" in failure
    assert f"{app.input}:0:0 reads otherwise" in app.start(text_field=("summary",)).failure()
    doctor = call_command("doctor", *app.command()[1:], "--text-field", "summary")
    assert doctor.returncode == 1 and "reads otherwise" in " ".join(doctor.stdout.split())

    app.start(text_field=("text", "prose")).wait_state("owner").stop()  # A fallback, for the dead letter.
    assert "--recover new-fields" in app.start(text_field=("renamed",)).failure()
    app.send([{"id": "copy", "renamed": story(1)["text"]}])
    running = app.start(text_field=("renamed",), recover=("new-fields",))
    assert app.verdicts(3)["copy"] == "story-1"
    running.stop()
    app.start(text_field=("renamed",)).wait_state("owner")


def test_its_own_topics_allow_no_unclean_election_and_let_go_of_forgotten_text_within_a_day(app):
    app.cluster.create_topic(app.story_topic, config={"cleanup.policy": "compact"})  # As an earlier release made it.
    app.send([story(1, "x" * 600)])
    running = app.start(role="decide", shards=1, story_topic=app.story_topic).wait_state("owner")
    worker = app.start(role="fingerprint")
    app.read(1)

    for topic in (app.changelog, app.handoff):
        (request,) = app.cluster.admin.describe_configs([ConfigResource("topic", topic)]).values()
        election = request.result(60)["unclean.leader.election.enable"]
        assert (election.value, election.is_default) == ("false", False)
        assert app.cluster.settings(topic)["segment.ms"] == str(24 * HOUR)
    assert app.cluster.settings(app.story_topic)["max.compaction.lag.ms"] == str(24 * HOUR)
    assert b"changes.zst" in {message.key() for message in app.cluster.stream(app.changelog)}

    # A broker closes a segment only when it appends, so even idle topics get a record a few times a day.
    ends = {topic: app.log_range(topic)[1] for topic in (app.handoff, app.story_topic)}
    running.wall_clock.skipped = worker.wall_clock.skipped = 7 * 3600
    running.wait_until(lambda: all(app.log_range(topic)[1] > end for topic, end in ends.items()), "the appends")
