"""A changelog from which the broker has deleted records."""

from datetime import timedelta

import pytest

from streamdedup.engine.analysis import Analyzer
from streamdedup.methods.settings import MatchSettings
from tests.service.app import copies, stories
from tests.service.test_stories import records_of


@pytest.fixture
def stopped(app):
    """An app that has indexed thirty stories, ten to a transaction, and whose changelog has a finite retention."""
    app.cluster.create_topic(app.changelog, config={"retention.ms": str(90 * 86_400_000)})
    app.send(stories(range(30)))
    running = app.start("whole", batch_size=10)
    app.read(30)
    running.stop()
    return app


def lose_first_stories(app):
    """Deletes the changelog up to the first transaction that has documents, that one included."""
    checkpoints = [each for each in app.cluster.stream(app.changelog) if each.key() == b"checkpoint"]
    first = next(each for each in checkpoints if b'"last_number"' in each.value())
    app.delete_records(app.changelog, first.offset() + 2)


def test_part_of_an_index_is_restored_only_when_asked_for(stopped):
    lose_first_stories(stopped)
    stopped.send(copies([0, 29]))

    failure = stopped.start("empty").failure()

    assert "retention has deleted" in failure and "--recover partial-index" in failure
    running = stopped.start("empty", recover=("partial-index",))
    verdicts = stopped.verdicts(32)
    assert (verdicts["copy-0"], verdicts["copy-29"]) == ("unique", "story-29")
    running.stop()
    stopped.start("later").wait_state("owner")


@pytest.mark.parametrize("loses_all", [False, True])
def test_a_whole_disk_goes_on_and_says_what_a_restore_would_lack(stopped, caplog, loses_all):
    if loses_all:
        stopped.delete_records(stopped.changelog, stopped.log_range(stopped.changelog)[1])
    else:
        lose_first_stories(stopped)
    assert "--recover partial-index" in stopped.start("empty").failure()
    stopped.send(copies([0]))

    running = stopped.start("whole", upkeep_interval=timedelta(milliseconds=200))

    assert stopped.verdicts(31)["copy-0"] == "story-0"
    running.wait_until(lambda: "a restore would stop and ask for --recover partial-index" in caplog.text, "a warning")


@pytest.mark.parametrize("group", ["expired", "disregarded"])
def test_an_app_that_has_lost_every_position_does_not_pass_for_a_new_one(stopped, group):
    stopped.delete_records(stopped.changelog, stopped.log_range(stopped.changelog)[1])
    recover = ("partial-index",)
    if group == "expired":
        stopped.expire_group()
    else:
        recover += ("keep-checkpoint",)

    failure = stopped.start("empty", recover=recover).failure()

    assert "is lost too" in failure and "--recover skip-lost" in failure
    stopped.start("empty", recover=(*recover, "skip-lost"), start_from="latest").wait_state("owner")
    stopped.send(copies([0]))
    assert stopped.verdicts(31)["copy-0"] == "unique"


def test_stories_that_a_partial_index_lacks_get_tombstones(app):
    app.send(stories(range(30)))
    running = app.start("whole", batch_size=10, story_topic=app.story_topic)
    app.read(30)
    running.wait_until(lambda: "story_topic_id" in app.checkpoints()[-1], "the topic to match").stop()
    lose_first_stories(app)

    partial = app.start("empty", recover=("partial-index",), story_topic=app.story_topic).wait_state("owner")

    partial.wait_until(lambda: len(records_of(app)) == partial.metric("index_documents") < 30, "tombstones")


def test_they_get_tombstones_also_if_a_whole_disk_accepted_the_loss(app):
    app.send(stories(range(30)))
    running = app.start("whole", batch_size=10, story_topic=app.story_topic)
    app.read(30)
    running.stop()
    lose_first_stories(app)
    whole = app.start("whole", recover=("partial-index",), story_topic=app.story_topic).wait_state("owner")
    whole.wait_until(lambda: "story_topic_id" in app.checkpoints()[-1], "the topic to match").stop()
    assert len(records_of(app)) == 30

    partial = app.start("empty", story_topic=app.story_topic).wait_state("owner")

    partial.wait_until(lambda: len(records_of(app)) == partial.metric("index_documents") < 30, "tombstones")


def test_retention_is_told_from_the_trimming_of_format_1(app, caplog):
    identity = {**Analyzer(MatchSettings(method="exact")).identity, "format": "1"}
    app.cluster.create_topic(app.changelog, config={"retention.ms": str(90 * 86_400_000)})
    checkpoints = [{"identity": identity, "shards": 1, "last_number": number} for number in (10, 20, 30)]
    app.cluster.produce(app.changelog, checkpoints, key="checkpoint")
    app.delete_records(app.changelog, 1)  # As the first release trimmed.
    app.start("upgraded").wait_state("owner").stop()
    assert "format 1 does not show whether" in caplog.text
    app.start("restored").wait_state("owner").stop()

    app.delete_records(app.changelog, 2)

    assert "--recover partial-index" in app.start("too-late").failure()
