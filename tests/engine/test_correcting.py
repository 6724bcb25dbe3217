"""The limit on corrections, and a trial beside the feed. tests/decisions has what a correction does."""

import itertools

import pytest

from streamdedup.decisions.corrections import Correction
from tests.stories.support import App, article, copy_of

FIRST = article("first", 5)


@pytest.fixture
def app(tmp_path):
    with App(tmp_path) as app:
        yield app


@pytest.mark.parametrize(("limit", "value"), [("MOST_LESSONS", 2), ("MOST_LESSON_CHARACTERS", 4 * len(FIRST.text))])
def test_past_the_limit_a_new_correction_is_refused_until_another_is_undone(app, monkeypatch, limit, value):
    monkeypatch.setattr(f"streamdedup.engine.correcting.{limit}", value)
    app.send(FIRST, *(copy_of(FIRST, f"copy {n}", 6) for n in range(3)))
    decision = app.engine.correct([Correction(f"copy {n}", "", "unique") for n in range(3)])
    app.commit(decision)
    assert [each.deliver for each in decision.corrected] == [True, True, False]
    assert "the limit of" in app.correct("copy 2", "unique").problem and app.engine.stats().documents == 3
    assert app.correct("copy 1", "duplicate").changed and app.correct("copy 0", None).changed
    assert app.correct("copy 2", "unique").deliver


def test_a_trial_on_another_thread_is_right_wherever_the_logs_pages_merge_under_it(app, monkeypatch):
    """The feed may write whenever the lock is free, so each round merges the pages at another of those moments."""
    pages, lock, serial = app.engine.log.pages, app.engine.log.pages._lock, itertools.count()
    monkeypatch.setattr("streamdedup.decisions.pages._FULL_PAGE", 4)

    class Lock:
        __enter__ = lock.__enter__

        def __exit__(self, *_):
            lock.release()
            if next(countdown) == 0:
                monkeypatch.setattr(pages, "_lock", lock)
                app.send(*(article(f"other {next(serial)}", 6) for _ in range(4)))

    for moment in itertools.count():
        app.send(FIRST, copy_of(FIRST, f"copy {moment}", 6))
        countdown = itertools.count(moment, -1)
        monkeypatch.setattr(pages, "_lock", Lock())
        (trial,) = app.engine.correct([Correction(f"copy {moment}", "", "unique")]).corrected
        assert (trial.deliver, trial.problem) == (True, "")
        if pages._lock is not lock:
            break
    assert moment >= 3
