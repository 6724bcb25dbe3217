"""A forgotten message is unreadable at once, and is then purged from the changelog and the disk."""

import time

import pytest

from streamdedup.index import rewrite
from streamdedup.index.changes import Changes
from streamdedup.index.store import PAST_ALL_KEYS
from tests.stories.support import EVENTS, App, article, copy_of, newsroom, update_of
from tests.support.waiting import wait_for

URL = "https://post.example/xyzzy-1"
SECRET = article(URL, 5, title="Xyzzy named in inquiry", source="feed:1")
OTHER = article("other", 6)


def stored(app):
    return b"".join(key + value for key, value in app.engine.index.store.items_between(b"", PAST_ALL_KEYS, 1 << 30))


def logged(app):
    return b"".join(value for _, values in app.changelog for value in values)


def has_secret(data):
    return b"xyzzy" in data.lower() or SECRET.text[:60].encode() in data


@pytest.mark.parametrize("name", [URL, "http://www.post.example/xyzzy-1?utm_source=x", "feed:1"])
def test_nothing_stored_holds_or_names_it(app, name):
    update = update_of(OTHER, "update", 7)
    copies = copy_of(SECRET, "same", 6), copy_of(SECRET, "edited", 7, text=SECRET.text + " (Reuters)")
    story = app.send(SECRET, OTHER, *copies, update)[0].story
    app.correct("edited", "duplicate")
    app.correct("update", "unique")
    app.forget(name)

    assert not has_secret(stored(app))
    assert "xyzzy" not in str(app.topic[-1]).lower()
    assert [entry.verdict.id for entry in app.entries()] == ["update", "edited", "same", "other"]
    assert [app.engine.log.texts(entry) for entry in app.entries(verdict="duplicate")] == [(None, None)] * 2
    assert [lesson.later.id for lesson in app.engine.lessons] == ["update"]
    assert app.record(story)["messages"] == 3
    assert app.engine.trace([name]) == []
    assert not app.send(copy_of(SECRET, "anew", 9))[0].is_duplicate


def test_a_withheld_message_can_be_forgotten_and_its_original_stays(app):
    withheld = copy_of(OTHER, URL, 7, text=OTHER.text + " (Xyzzy)")
    assert app.send(OTHER, withheld)[1].is_duplicate
    app.forget(URL)
    assert not has_secret(stored(app))
    [entry] = app.entries()
    assert app.engine.log.texts(entry)[0].text == OTHER.text


def test_a_released_message_goes_with_its_lesson(app):
    app.send(OTHER, copy_of(OTHER, URL, 7, text=OTHER.text + " (Xyzzy)"))
    for verdict in ("unique", None, "unique"):
        app.correct(URL, verdict)
    app.forget(URL)
    assert not has_secret(stored(app))
    assert app.engine.stats().documents == 1


def test_a_message_that_has_expired_is_taken_out_of_what_still_names_it(app):
    app.send(SECRET)
    app.pass_time(10, 40)
    app.send(copy_of(SECRET, "late", 45))
    app.pass_time(50, 80)
    app.forget(URL)
    assert "xyzzy" not in str([app.entries(), list(app.engine.stories())]).lower()


def test_a_scope_keeps_its_own_copy(app):
    app.send(copy_of(SECRET, URL, 5, scope="a"), copy_of(SECRET, URL, 5, scope="b"))
    app.forget(URL, scope="a")
    assert [(entry.scope, entry.title) for entry in app.entries()] == [("b", SECRET.title)]
    assert [record["first"]["id"] for record in app.compacted().values() if record["scope"] == "b"] == [URL]


def test_a_purge_empties_the_changelog_of_it_and_changes_no_verdict(tmp_path, monkeypatch):
    monkeypatch.setattr(rewrite, "_STEP_BYTES", 20_000)
    feed = newsroom(3, 200, minutes_apart=0.1)
    with App(tmp_path / "calm", EVENTS) as calm, App(tmp_path / "purged", EVENTS) as app:
        standby = App(tmp_path / "standby", EVENTS)
        for each in (calm, app):
            each.send(SECRET, *feed[:100])
        app.forget(URL)
        calm.commit(calm.engine.forget([calm.engine.find(URL)[0].number]))
        monkeypatch.setattr(calm.engine, "_has_changelog", False)
        for start in range(100, 140, 5):
            assert app.send(*feed[start : start + 5]) == calm.send(*feed[start : start + 5])
            if start == 115:
                app.restore()  # In the middle of the purge.
        app.idle()
        with standby:
            for _, values in app.changelog:
                standby.engine.apply(Changes.decode(values))
            app.restore()
            app.restart()
            assert not has_secret(logged(app))
            expected = calm.send(*feed[140:])
            for each in (app, standby):
                assert each.send(*feed[140:]) == expected
                assert each.engine.stats().documents == calm.engine.stats().documents
                assert list(each.engine.stories()) == list(calm.engine.stories())
                assert [entry.verdict for entry in each.entries()] == [entry.verdict for entry in calm.entries()]


def test_a_second_purge_waits_a_day(app, monkeypatch):
    app.send(OTHER, SECRET)
    app.forget("other")
    app.idle()
    app.forget(URL)
    app.idle()
    app.restore()
    assert has_secret(logged(app))
    tomorrow = time.time() + rewrite.PURGE_INTERVAL_SECONDS
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    app.idle()
    app.restore()
    assert not has_secret(logged(app))


def test_it_leaves_the_files(app):
    def is_in_a_file():
        """A file this small has all its text in its compression dictionary, where it can be seen."""
        return any(has_secret(path.read_bytes()) for path in (app.folder / "0").rglob("*.sst"))

    app.send(SECRET, OTHER)
    app.engine.flush()
    assert is_in_a_file()
    app.forget(URL)
    app.idle()
    wait_for(lambda: app.engine.sweep() or app.engine.index.head.compacted, "the compaction")
    assert not is_in_a_file()


def test_the_crawls_that_renewed_a_page_go_with_it(app):
    app.send(copy_of(SECRET, "xyzzy-crawl", 5, url=URL))
    for minute in (40, 80, 120):
        assert app.send(copy_of(SECRET, f"crawl {minute}", minute, url=URL))[0].is_duplicate
    app.send(copy_of(SECRET, "elsewhere", 121))
    app.forget("xyzzy-crawl")
    assert "xyzzy" not in str([app.entries(), list(app.engine.stories())]).lower()
    assert not app.send(copy_of(SECRET, "anew", 122))[0].is_duplicate
