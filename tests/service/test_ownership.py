"""Standbys, and what a process refuses at its start."""

from datetime import timedelta

import pytest

from streamdedup.engine.deduplicator import Deduplicator
from streamdedup.methods.settings import MatchSettings
from tests.service.app import copies, stories, story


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
