"""Every message gets a story and a version, with the default settings."""

import subprocess
import sys

import pytest

from streamdedup import Deduplicator, SettingsError, StorySettings
from tests.stories.support import App, article, copy_of, update_of

FIRST = article("first")
SECOND = update_of(FIRST, "second")
FAMILY = [FIRST, SECOND, copy_of(FIRST, "copy of first"), update_of(FIRST, "third"), copy_of(SECOND, "copy of second")]


@pytest.mark.parametrize("batches", [[FAMILY], [[document] for document in FAMILY]], ids=["together", "one by one"])
def test_versions_rise_even_when_two_updates_extend_the_same_one(batches):
    with Deduplicator() as dedup:
        verdicts = [verdict for batch in batches for verdict in dedup.check_many(batch)]
    assert [verdict.updates for verdict in verdicts] == [None, "first", None, "first", None]
    assert [verdict.version for verdict in verdicts] == [1, 2, 1, 3, 2]
    assert len({verdict.story for verdict in verdicts}) == 1


def test_a_story_stays_within_its_scope():
    with Deduplicator() as dedup:
        here, there = dedup.check_many([FIRST, copy_of(FIRST, "first", scope="other")])
    assert here.story != there.story


def test_questions_do_not_use_up_versions():
    with Deduplicator() as dedup:
        dedup.check_many([FIRST])
        assert [verdict.version for verdict in dedup.query_many([SECOND, update_of(FIRST, "third")])] == [2, 2]
        assert dedup.check_many([SECOND])[0].version == 2


def test_with_no_history_messages_that_update_nothing_store_only_documents(tmp_path):
    with App(tmp_path, keeps_history=False) as app:
        decision = app.engine.decide(app.engine.prepare([FIRST, copy_of(FIRST, "copy"), article("other")]))
    assert not [key for key in decision.changes.writes if key.startswith((b"s", b"l"))]
    assert not decision.story_records


def test_the_kernels_for_events_are_not_loaded_by_default():
    program = "import sys, streamdedup; streamdedup.Deduplicator().check('A few words'); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout
    assert "streamdedup.stories.tracker" in loaded
    assert "streamdedup.stories.events" not in loaded


@pytest.mark.parametrize(
    ("wrong", "cause"), [({"stories": "event"}, "copies or events"), ({"event_horizon": 0}, "1 to")]
)
def test_a_wrong_setting_is_named(wrong, cause):
    with pytest.raises(SettingsError, match=cause):
        StorySettings(**wrong)
