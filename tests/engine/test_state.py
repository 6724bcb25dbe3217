import doctest
import signal
import subprocess
import sys
from datetime import UTC, datetime

import pytest

from streamdedup import Deduplicator, Document, InputError, MatchSettings, StateError
from streamdedup.engine import deduplicator
from streamdedup.errors import CorruptStateError
from streamdedup.index.changes import Changes
from tests.support.made_up import busy_feed

STORY = "Marlow Bay port reopens after the storm"


def test_the_example_in_the_docstring_works():
    assert doctest.testmod(deduplicator) == (0, 1)


def test_check_numbers_its_texts_and_takes_a_time_and_a_scope():
    with Deduplicator() as dedup:
        long_ago = dedup.check(STORY, time=datetime(2020, 1, 1, tzinfo=UTC))
        today = dedup.check(STORY)
        assert not today.is_duplicate
        assert today.id != long_ago.id
        assert not dedup.check(STORY, scope="another tenant").is_duplicate
        assert not dedup.check("A story from the future", time=datetime(2200, 1, 1, tzinfo=UTC)).is_duplicate
        assert dedup.check(STORY).duplicate_of == today.id


def test_what_check_accepted_survives_a_kill(tmp_path):
    program = f"import os, streamdedup as s; d = s.Deduplicator({str(tmp_path)!r}); d.check({STORY!r}, id='a'); "
    assert subprocess.run([sys.executable, "-c", program + "os.kill(os.getpid(), 9)"]).returncode == -signal.SIGKILL
    with Deduplicator(tmp_path) as dedup:
        assert dedup.check(STORY).duplicate_of == "a"


def test_deciding_changes_nothing_until_it_is_applied_with_its_position(tmp_path):
    with Deduplicator(tmp_path, owner={"app": "news"}) as dedup:
        changes = dedup.decide([Document("a", STORY)])[1]
        assert not dedup.decide([Document("b", STORY)])[0][0].is_duplicate
        dedup.apply(changes, b"offset 7")
        with pytest.raises(StateError, match="once"):
            dedup.apply(changes)
    with Deduplicator(tmp_path, owner={"app": "news"}) as dedup:
        assert dedup.position == b"offset 7"
        assert dedup.decide([Document("b", STORY)])[0][0].duplicate_of == "a"
        dedup.clear()
        assert (dedup.position, dedup.stats().documents) == (b"", 0)


def test_a_forgotten_document_suppresses_nothing():
    with Deduplicator() as dedup:
        changes = dedup.decide([Document("a", STORY)])[1]
        dedup.apply(changes)
        dedup.apply(dedup.forget([number for number, _, _ in changes.documents()] * 2 + [12345]))
        assert dedup.stats().documents == 0
        assert [v.duplicate_of for v in dedup.check_many([Document("b", STORY), Document("c", STORY)])] == [None, "b"]


@pytest.mark.parametrize(
    ("changes", "named"),
    [({"match": MatchSettings(method="exact")}, "method = hybrid"), ({"owner": {"a": "b"}}, "a =")],
)
def test_state_made_otherwise_is_refused_by_name_and_left_whole(tmp_path, changes, named):
    with Deduplicator(tmp_path) as dedup:
        dedup.check(STORY)
    with pytest.raises(StateError, match=named):
        Deduplicator(tmp_path, **changes)
    with Deduplicator(tmp_path, MatchSettings(strictness="strict")) as dedup:
        assert dedup.check(STORY).is_duplicate


def test_a_directory_in_use_or_unusable_says_so(tmp_path):
    with Deduplicator(tmp_path / "state"), pytest.raises(StateError, match="locked"):
        Deduplicator(tmp_path / "state")
    (tmp_path / "file").touch()
    with pytest.raises(StateError, match="Not a directory"):
        Deduplicator(tmp_path / "file")


@pytest.mark.parametrize("damaged", ["*.sst", "MANIFEST-*", "CURRENT"])
@pytest.mark.parametrize("damage", ["overwrite", "delete"])
def test_damage_is_reported_and_never_read_as_an_empty_index(tmp_path, damaged, damage):
    documents = busy_feed(1, 200)
    with Deduplicator(tmp_path) as dedup:
        dedup.check_many(documents)
    for path in tmp_path.rglob(damaged):
        content = path.read_bytes()
        path.unlink()
        if damage == "overwrite":
            path.write_bytes(b"x" * (len(content) // 2) + content[len(content) // 2 :])
    with pytest.raises(CorruptStateError, match="delete it"), Deduplicator(tmp_path) as dedup:
        dedup.check_many(documents)


def test_a_closed_deduplicator_and_wrong_input_say_so():
    with Deduplicator() as dedup:
        with pytest.raises(InputError, match="text must be a string"):
            dedup.check(None)
        with pytest.raises(InputError, match="at most"):
            dedup.check(STORY, id="x" * 70_000)
        assert dedup.check_many([]) == []
    dedup.close()
    with pytest.raises(StateError, match="closed"):
        dedup.check(STORY)


@pytest.mark.parametrize("value", [b"", b"not msgpack", b"\x96\x00\x00\x01\xc4\x03abc\x91\xc4\x01x\x90"])
def test_a_damaged_changelog_record_is_reported(value):
    with pytest.raises(CorruptStateError):
        Changes.decode([value])


def test_a_thread_that_outlives_the_main_one_can_go_on_using_the_index():
    script = """
import threading
from datetime import timedelta
from streamdedup import Deduplicator
from streamdedup import Document
from streamdedup import IndexSettings
from streamdedup import MatchSettings

def work():
    threading.main_thread().join()
    with dedup:
        for hour in range(3):
            print(dedup.check_many([Document("a", "one story", time=hour * 3_600_000)] * 2)[1].verdict)

dedup = Deduplicator(match=MatchSettings(method="exact"), index=IndexSettings(window=timedelta(minutes=1)))
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["duplicate"] * 3, done.stderr
