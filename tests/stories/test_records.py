"""What a story's record says, and for how long."""

import collections

import pytest

from streamdedup import Document, StorySettings
from tests.stories.support import COPIES, EVENTS, MINUTE, App, article, at, copy_of, newsroom, update_of

FIRST = article("first", 5, outlet="Harbour Post", title="Port reopens after the storm")


@pytest.fixture
def app(tmp_path):
    with App(tmp_path) as app:
        yield app


def test_a_batch_writes_one_record_for_each_story_that_changed(app):
    longer = update_of(FIRST, "longer", 6, outlet="Coast Wire")
    copies = copy_of(FIRST, "earlier", 4, outlet="Bay Times"), copy_of(FIRST, "last", 7)
    story = app.send(FIRST, longer, *copies)[0].story
    record = {
        "story": story,
        "scope": "",
        "title": "Port reopens after the storm",
        "messages": 4,
        "copies": 2,
        "outlets": 3,
        "outlet_names": ["Harbour Post", "Coast Wire", "Bay Times"],
        "first": {"id": "earlier", "outlet": "Bay Times", "time": at(4), "source": "feed:earlier"},
        "latest": {"id": "last", "outlet": "Harbour Post", "time": at(7), "source": "feed:last"},
        "longest": {"id": "longer", "outlet": "Coast Wire", "time": at(6), "source": "feed:longer"},
        "version": 2,
    }
    assert app.topic == [(story, record)]
    other = app.send(article("other", 8))[0].story
    assert [story for story, _ in app.topic] == [story, other]
    assert app.record(story) == record


def test_recrawls_and_other_spellings_are_not_new_outlets(app):
    addresses = ["https://www.post.example/1", "https://www.post.example/1", "http://POST.example/1?utm_source=feed"]
    app.send(*(copy_of(FIRST, address, outlet="") for address in addresses), copy_of(FIRST, "no address", outlet=""))
    story = app.send(copy_of(FIRST, "named", outlet="WWW.Post.example"))[0].story
    record = app.record(story)
    assert (record["messages"], record["outlets"], record["outlet_names"]) == (5, 1, ["post.example"])


def test_outlets_are_exact_to_a_thousand_and_then_estimated_in_bounded_space(app):
    def carry(numbers):
        verdicts = app.send(*(Document(f"m{n}", "The port has reopened", outlet=f"{n}.example") for n in numbers))
        return app.record(verdicts[0].story)["outlets"], len(
            app.engine.index.store.items_between(b"ste", b"stf", 1)[0][1]
        )

    assert carry([*range(1000), *range(500)])[0] == 1000
    _, bytes_at_2000 = carry(range(2000))
    outlets, bytes_at_20000 = carry(range(20_000))
    assert outlets == pytest.approx(20_000, rel=0.1)
    assert bytes_at_20000 < bytes_at_2000 + 100


def test_a_story_never_has_more_outlets_than_messages(app):
    for batch in range(4):
        names = [f"site{batch}-{n}.example" for n in range(600)]
        story = app.send(*(Document(name, "The ferry is back", outlet=name) for name in names))[0].story
        assert 0.9 * 600 * (batch + 1) < app.record(story)["outlets"] <= 600 * (batch + 1)


def test_a_message_with_no_time_is_neither_first_nor_latest_beside_one_that_has(app):
    undated = [Document(id, FIRST.text, FIRST.title) for id in ("before", "after")]
    record = app.record(app.send(undated[0], FIRST, undated[1])[0].story)
    assert (record["messages"], record["first"]["id"], record["latest"]["id"]) == (3, "first", "first")


def test_huge_and_broken_labels_still_make_a_record(app):
    broken = "\ud800" + "长" * 100_000
    app.restart(EVENTS)
    [verdict] = app.send(article("odd", title=broken, outlet=broken, source=broken[:20_000], scope=broken))
    assert app.record(verdict.story)["title"] == "?" + "长" * 159


def test_a_story_three_windows_old_survives_the_trim(app):
    latest, story = FIRST, app.send(FIRST)[0].story
    for minute in range(15, 200, 10):
        kind = update_of if minute % 40 == 15 else copy_of
        message = kind(latest, f"at {minute}", minute, outlet=f"outlet {minute}")
        latest = message if kind is update_of else latest
        app.send(message)
    before = app.record(story)
    app.restore()
    assert len(app.changelog) <= 8
    assert app.record(story) == before
    assert (before["first"]["id"], before["messages"], before["outlets"]) == ("first", 20, 20)
    assert app.send(update_of(latest, "after", 200))[0].version == before["version"] + 1


def test_a_story_gets_its_tombstone_a_window_after_its_last_message(app):
    story = app.send(FIRST)[0].story
    app.pass_time(10, 30)
    app.send(copy_of(FIRST, "copy", 35))
    app.pass_time(40, 90)
    assert story in app.compacted()
    app.pass_time(100, 130)
    assert app.topic.count((story, None)) == 1
    assert app.record(story) is None


def test_tombstones_come_a_bounded_number_at_a_time_and_once_each_across_restores(app):
    crowd = app.send(*(Document(str(n), f"{n} {n * n} {n * 7}", time=at(0)) for n in range(4500)))
    stories = {verdict.story for verdict in crowd}
    app.send(*(article(f"later {n}", 500 + n) for n in range(16)))
    assert 0 < sum(record is None for _, record in app.topic) <= 2000 < len(stories)
    app.restore()
    app.send()
    app.restore()
    app.idle()
    app.restore()
    app.idle()
    tombstones = collections.Counter(story for story, record in app.topic if record is None)
    assert tombstones == dict.fromkeys(stories, 1)
    assert app.engine.first_needed_number == app.engine.first_live_number


def test_a_story_that_began_before_records_were_kept_names_its_first_message(tmp_path):
    with App(tmp_path, keeps_history=False) as app:
        story = app.send(FIRST)[0].story
        app.keeps_history = True
        app.restart(COPIES)
        app.send(copy_of(FIRST, "copy", 9, outlet="Bay Times"))
        record = app.record(story)
    assert record["first"] == {"id": "first", "outlet": "", "time": at(5), "source": "feed:first"}
    assert (record["messages"], record["copies"], record["version"]) == (2, 1, 1)


@pytest.mark.parametrize(
    ("prefer", "best"),
    [
        ("bay times, Coast Wire", "bay"),
        ("Elsewhere,Coast Wire", "coast"),
        ("Elsewhere,longest", "long"),
        ("x", "early"),
    ],
)
def test_best_is_from_the_first_preferred_outlet_or_else_the_longest_or_earliest(tmp_path, prefer, best):
    with App(tmp_path, StorySettings(prefer=prefer)) as app:
        app.send(FIRST, copy_of(FIRST, "coast", 6, outlet="Coast Wire"), update_of(FIRST, "long", 7))
        app.send(copy_of(FIRST, "bay", 8, outlet="Bay Times"), copy_of(FIRST, "early", 4))
        story = app.send(*(copy_of(FIRST, "again", 9, outlet=name) for name in ("Bay Times", "Coast Wire")))[0].story
        record = app.record(story)
    assert record["best"]["id"] == best
    assert record["best"].keys() == record["first"].keys()


def test_top_stories_go_by_the_feeds_clock_and_survive_a_restore(app):
    old, new, elsewhere = article("old"), article("new", 40, title=""), article("elsewhere", 40, scope="other")
    app.send(old, *(copy_of(old, f"old {n}", n) for n in range(1, 40, 4)))
    app.send(new, elsewhere, article("single", 40), copy_of(elsewhere, "its copy", 41))
    app.send(copy_of(new, "new 1", 42), copy_of(new, "new 2", 43))
    app.restore()

    def top(*question):
        return [(each.record.first.id, each.recent) for each in app.engine.top_stories(*question)]

    assert top(None) == [("old", 11), ("new", 3), ("elsewhere", 2)]
    assert top(8 * MINUTE) == [("new", 3), ("elsewhere", 2), ("old", 1)]
    assert top(None, "other") == [("elsewhere", 2)]
    assert top(None, "", 1) == [("old", 11)]
    assert new.text.startswith(app.engine.top_stories(8 * MINUTE)[0].title[:100] or "no title")


def test_stored_stories_and_the_log_stay_level_over_ten_windows(tmp_path):
    def stored_bytes():
        return sum(len(key + value) for key, value in app.engine.index.store.items_between(b"l", b"t", 1 << 30))

    feed, sizes = newsroom(1, 1200, minutes_apart=0.5), []
    with App(tmp_path, EVENTS) as app:
        for start in range(0, len(feed), 20):
            app.send(*feed[start : start + 20])
            sizes.append(stored_bytes())
        assert max(sizes[-12:]) < 1.3 * max(sizes[6:18])
