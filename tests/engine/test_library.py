import doctest
import random
import signal
import subprocess
import sys

import pandas
import pytest

from streamdedup import Deduplicator, Document, IndexSettings, InputError, MatchSettings, SettingsError, StateError
from streamdedup.engine import deduplicator
from streamdedup.errors import CorruptStateError
from tests.support.made_up import busy_feed, prose

STORY = "Marlow Bay port reopens after the storm"


def test_the_example_in_the_docstring_works():
    assert doctest.testmod(deduplicator) == (0, 1)


def test_check_numbers_its_texts_and_takes_a_scope():
    with Deduplicator() as dedup:
        first, second = dedup.check(STORY), dedup.check(STORY)
        assert second.duplicate_of == first.id != second.id
        assert not dedup.check(STORY, scope="another tenant").is_duplicate


def test_a_query_remembers_nothing():
    with Deduplicator() as dedup:
        assert [v.verdict for v in dedup.query_many([Document("a", STORY), Document("b", STORY)])] == ["unique"] * 2
        assert dedup.query(STORY, id="a") == dedup.check(STORY, id="a")
        assert dedup.query(STORY, id="b").duplicate_of == "a"
        assert dedup.stats().documents == 1


def test_a_page_is_judged_by_its_article():
    article = prose(random.Random(1), 200)
    page = f"<html><body><nav><a href='/'>Home</a></nav><article><p>{article}</p></article></body></html>"
    with Deduplicator() as dedup:
        dedup.check(article, id="a")
        assert dedup.check(html=page).duplicate_of == dedup.query(html=page.encode()).duplicate_of == "a"
        assert dedup.check(html=" ", id="empty").verdict == "dead-letter"
        with pytest.raises(InputError, match="not both"):
            dedup.check(article, html=page)


def test_a_script_with_no_main_guard_can_check_a_page(tmp_path):
    page = f"<html><body><p>{prose(random.Random(1), 200)}</p></body></html>"
    script = f"import streamdedup\nprint(streamdedup.Deduplicator('state').check(html={page!r}).verdict)"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (done.stdout, done.stderr) == ("unique\n", "")


def test_rows_of_a_data_frame_go_in_and_verdicts_make_one():
    frame = pandas.DataFrame({"id": ["a", "b"], "text": STORY, "title": [None, float("nan")]})
    frame["time"] = pandas.to_datetime(["2024-05-01T08:00Z", None])
    with Deduplicator() as dedup:
        verdicts = dedup.check_many(Document(**row) for row in frame.to_dict("records"))
    assert pandas.DataFrame([verdict.to_dict() for verdict in verdicts]).verdict.tolist() == ["unique", "duplicate"]


@pytest.mark.parametrize("bad", [Document("b", None), Document(7, STORY), Document("b", STORY, time="today"), STORY])
def test_a_malformed_row_is_named_and_nothing_is_remembered(bad):
    with Deduplicator() as dedup:
        with pytest.raises(InputError, match="row 5000: "):
            dedup.check_many([*[Document("a", STORY)] * 5000, bad])
        assert dedup.stats().documents == 0


@pytest.mark.parametrize(
    "make",
    [
        lambda: Deduplicator(7),
        lambda: Deduplicator(match="simhash"),
        lambda: IndexSettings(window=30),
        lambda: IndexSettings(window="a month"),
        lambda: IndexSettings(memory=None),
    ],
)
def test_a_setting_of_the_wrong_type_is_a_settings_error(make):
    with pytest.raises(SettingsError):
        make()


def test_a_forked_child_is_told_why_it_cannot_use_an_index_and_leaves_the_parents_whole():
    script = """
import os, sys
from streamdedup import Deduplicator, MatchSettings, StateError

dedup = Deduplicator(match=MatchSettings(method="exact"))
dedup.check("one story", id="a")
if not os.fork():
    for use in (lambda: dedup.check("another story"), Deduplicator):
        try:
            use()
        except StateError as error:
            print("spawn" in str(error))
    dedup.close()
    sys.exit()
print(os.wait()[1], dedup.check("one story").duplicate_of)
dedup.close()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=100)
    assert done.stdout.split() == ["True", "True", "0", "a"], done.stderr


def test_what_check_accepted_survives_a_kill(tmp_path):
    program = f"import os, streamdedup as s; d = s.Deduplicator({str(tmp_path)!r}); d.check({STORY!r}, id='a'); "
    assert subprocess.run([sys.executable, "-c", program + "os.kill(os.getpid(), 9)"]).returncode == -signal.SIGKILL
    with Deduplicator(tmp_path) as dedup:
        assert dedup.check(STORY).duplicate_of == "a"


def test_state_made_otherwise_is_refused_by_name_and_left_whole(tmp_path):
    with Deduplicator(tmp_path) as dedup:
        dedup.check(STORY)
    with pytest.raises(StateError, match="method = hybrid"):
        Deduplicator(tmp_path, MatchSettings(method="exact"))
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
        for hour in range(30):
            print(dedup.check_many([Document("a", f"story {hour}", time=hour * 3_600_000)] * 2)[1].verdict)

dedup = Deduplicator(match=MatchSettings(method="exact"), index=IndexSettings(window=timedelta(minutes=1)))
threading.Thread(target=work).start()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=300)
    assert done.stdout.split() == ["duplicate"] * 30, done.stderr
