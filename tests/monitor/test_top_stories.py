"""The top stories, as status.json gives them."""

import json
import tracemalloc
from types import SimpleNamespace

import pytest

from streamdedup.model import Document, Verdict
from streamdedup.monitor.monitor import Monitor
from streamdedup.monitor.settings import MonitorSettings
from streamdedup.monitor.top_stories import DAY, HOUR, MOST_OUTLETS, MOST_STORIES

START = 1_700_000_000


@pytest.fixture
def clock():
    return SimpleNamespace(now=START)


@pytest.fixture
def monitor(clock):
    return Monitor(MonitorSettings(), "news", "all", "hybrid", lambda: clock.now)


def opening(story, outlet="wire", scope="", time=START):
    document = Document(f"{story}-1", "a body", f"About {story}", time * 1000, scope, outlet=outlet)
    return Verdict(document.id, "unique", story=story, version=1), document


def copy(story, outlet="mirror", scope="", time=START):
    document = Document("copy", "a body", "A copy's title", time * 1000, scope, outlet=outlet)
    return Verdict("copy", "duplicate", duplicate_of=f"{story}-1", story=story, version=1), document


def commit(monitor, messages, records=()):
    monitor.committed(*zip(*messages, strict=True), story_records=records)


def record(story, messages, first=START, latest=START, **more):
    def mention(time):
        return {"id": "stored", "outlet": "gazette", "time": time * 1000, "source": "news:0:0"}

    fields = {"story": story, "scope": "", "title": "Stored", "messages": messages, "copies": messages - 1}
    mentions = {"first": mention(first), "latest": mention(latest), "longest": mention(first)}
    return json.dumps({**fields, **mentions, "outlets": 37, "outlet_names": [], "version": 1, **more}).encode()


def rows(monitor, period, scope=None):
    return monitor.status(True, scope)["stories_past_hour" if period == HOUR else "stories"]


def ranking(monitor, period, scope=None):
    return [(row["story"], row["recent_messages"]) for row in rows(monitor, period, scope)]


def test_a_story_has_its_copies_its_outlets_and_its_earliest_report(monitor):
    update = Verdict("more", "unique", updates="fire-1", story="fire", version=2), Document("more", "", outlet="wire")
    commit(monitor, [opening("fire"), opening("never-copied"), copy("fire"), copy("fire")])
    commit(monitor, [update, copy("fire", "early-bird", time=START - 60)])
    (row,) = rows(monitor, HOUR)
    assert (row["title"], row["messages"], row["copies"], row["outlets"]) == ("About fire", 5, 3, 3)
    assert (row["first_outlet"], row["first_time"]) == ("early-bird", START - 60)


def test_each_period_ranks_by_its_own_messages_and_old_stories_leave(monitor, clock):
    commit(monitor, [opening("morning"), opening("noon"), *[copy("morning")] * 9])
    clock.now += 3 * HOUR
    commit(monitor, [copy("morning"), copy("noon"), copy("noon")])
    assert ranking(monitor, HOUR) == [("noon", 2), ("morning", 1)]
    assert ranking(monitor, DAY) == [("morning", 11), ("noon", 3)]
    clock.now = START + DAY + HOUR
    assert (ranking(monitor, HOUR), ranking(monitor, DAY)) == ([], [("noon", 2), ("morning", 1)])
    clock.now += 3 * HOUR
    monitor.committed()
    assert ranking(monitor, DAY) == []


def test_a_flood_neither_grows_memory_nor_hides_a_big_story_or_a_small_scope(monitor):
    def flood(batches):
        for batch in batches:
            others = [copy(f"{batch}-{n}", scope="big") for n in range(MOST_STORIES // 4)]
            commit(monitor, [*others, *others, *[copy("hot", scope="big")] * 3])

    commit(monitor, [opening("quiet", scope="small"), copy("quiet", scope="small")])
    tracemalloc.start()
    try:
        flood(range(20))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 1500 * MOST_STORIES
    assert ranking(monitor, HOUR, "big")[0] == ("hot", 60)
    assert ranking(monitor, HOUR, "small") == [("quiet", 2)]
    assert monitor.status(True)["scopes"] == ["big", "small"]


def test_outlets_are_counted_only_so_far_without_a_record(monitor):
    commit(monitor, [copy("big", f"site-{n}") for n in range(MOST_OUTLETS + 50)])
    (row,) = rows(monitor, DAY)
    assert (row["id"], row["outlets"], row["has_more_outlets"]) == ("big-1", MOST_OUTLETS, True)


def test_a_record_knows_better_than_this_process(monitor):
    commit(monitor, [copy("fire")], [("fire", record("fire", 500, first=START - HOUR)), ("gone", None)])
    (row,) = rows(monitor, HOUR)
    assert (row["title"], row["copies"], row["outlets"], row["first_outlet"]) == ("Stored", 499, 37, "gazette")


def test_a_story_keeps_its_rank_though_a_copy_comes_before_its_stored_record_is_read(monitor):
    commit(monitor, [copy("fire")], [("fire", record("fire", 500, first=START - 600))])
    monitor.load_stories([record("fire", 499, first=START - 600), record("flood", 20)])
    assert ranking(monitor, HOUR) == [("fire", pytest.approx(500, abs=1)), ("flood", 20)]


def test_stored_records_bring_the_stories_back_and_loading_twice_counts_nothing_twice(monitor):
    stored = [
        record("breaking", 20, START - 600, START - 60),
        record("steady", 481, START - 2 * DAY, START),
        record("morning", 30, START - 6 * HOUR, START - 5 * HOUR),
        record("last-week", 900, START - 7 * DAY, START - 6 * DAY),
        record("single", 1),
    ]
    for _ in range(2):
        monitor.load_stories(stored)
        assert ranking(monitor, HOUR) == [("breaking", 20), ("steady", 11)]
        assert ranking(monitor, DAY) == [("steady", pytest.approx(245, abs=5)), ("morning", 30), ("breaking", 20)]


def test_a_title_that_was_forgotten_goes_at_the_next_load(monitor):
    commit(monitor, [opening("fire"), copy("fire")])
    monitor.load_stories([record("fire", 2, title="")])
    assert [row["title"] for row in rows(monitor, DAY)] == [""]


def test_stored_titles_are_under_the_same_rule_as_others(clock):
    public = Monitor(MonitorSettings("0.0.0.0"), "news", "all", "hybrid", lambda: clock.now)
    public.load_stories([record("fire", 5)])
    commit(public, [opening("flood"), copy("flood")], [("flood", record("flood", 2))])
    assert [row["title"] for period in (HOUR, DAY) for row in rows(public, period)] == [""] * 4
