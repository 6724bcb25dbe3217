"""The decision log holds every verdict of the window, however the feed was cut into batches."""

import random

import pytest

from streamdedup import Deduplicator, Document, InputError, MatchSettings
from streamdedup.decisions.entries import DeadLetter, Page, Query
from streamdedup.engine.engine import Engine
from tests.stories.support import App, article, at, copy_of, newsroom
from tests.support.made_up import prose

FIRST = article("first", 5, title="Port reopens after the storm", outlet="Harbour Post")


def ids(entries):
    return [entry.verdict.id for entry in entries]


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """An app whose log has tiny, merged and full pages, and every message with its verdict, newest first."""
    rng, feed = random.Random(1), newsroom(1, 150, minutes_apart=0.1)
    feed += [copy_of(rng.choice(feed), f"copy {n}", 15 + n / 500, outlet=f"o{n % 7}") for n in range(4500)]
    with App(tmp_path_factory.mktemp("log")) as app:
        verdicts = []
        for size in [1] * 40 + [110, 2100, 900, 1300, 3, 197]:
            verdicts += app.send(*feed[len(verdicts) : len(verdicts) + size])
        app.restore()
        yield app, list(zip(feed, verdicts, strict=True))[::-1]


def test_it_has_every_verdict_newest_first(busy):
    app, sent = busy
    logged = [(entry.verdict, entry.title, entry.outlet, entry.time, entry.source) for entry in app.entries()]
    assert logged == [(verdict, each.title, each.outlet, each.time, each.source) for each, verdict in sent]


def test_each_filter_finds_what_a_plain_search_does(busy):
    app, sent = busy
    some, its = sent[-70]
    other, word = (each.strip(".,").lower() for each in some.title.split()[1:3])

    def has(message, *words):
        return all(any(each.startswith(word) for each in message.title.lower().split()) for word in words)

    for filters, wants in [
        ({"id": some.id}, lambda each, _: each.id == some.id),
        ({"verdict": "unique"}, lambda _, verdict: not verdict.is_duplicate),
        ({"story": its.story}, lambda _, verdict: verdict.story == its.story),
        ({"scope": "other", "outlet": "O3"}, lambda each, _: (each.scope, each.outlet) == ("other", "o3")),
        ({"since": at(3), "until": at(4)}, lambda each, _: at(3) <= each.time < at(4)),
        ({"q": f"{word} {other}", "verdict": "unique"}, lambda each, v: not v.is_duplicate and has(each, word, other)),
        ({"q": word.upper()}, lambda each, _: has(each, word)),
    ]:
        expected = [each.id for each, verdict in sent if wants(each, verdict)]
        assert expected
        assert ids(app.entries(**filters, limit=37)) == expected
    assert app.entries(story="no such") == app.entries(scope="no such") == []


def test_doubt_puts_the_scores_nearest_the_threshold_first(busy):
    app, sent = busy
    early = [verdict for each, verdict in sent if each.time < at(15.5)]
    early.sort(key=lambda verdict: 9 if verdict.score is None else round(abs(verdict.score - 0.5), 4))
    assert ids(app.entries(order="doubt", until=at(15.5), limit=23)) == [verdict.id for verdict in early]
    word = sent[-70][0].title.split()[2].strip(".,")
    with_word = set(ids(app.entries(q=word)))
    expected = [verdict.id for verdict in early if verdict.id in with_word]
    assert ids(app.entries(order="doubt", until=at(15.5), q=word, limit=5)) == expected != []


def test_a_story_is_counted_by_outlet(busy):
    app, sent = busy
    story = sent[0][1].story
    members = [each for each, verdict in reversed(sent) if verdict.story == story]
    selected = app.engine.log.select(Query(story=story))
    counted = selected.count_by("outlet")
    expected = {name: [each.id for each in members if each.outlet == name] for name in {m.outlet for m in members}}
    assert {entry.outlet: (count, entry.verdict.id) for count, entry in counted} == {
        name: (len(its), its[0]) for name, its in expected.items()
    }
    assert sorted(selected.times()) == sorted(each.time for each in members)
    copies = [each.id for each, verdict in reversed(sent) if verdict.story == story and verdict.is_duplicate]
    assert ids(selected.with_verdict("duplicate").last(5)) == copies[-5:]
    assert ids(selected.with_verdict("duplicate").last(10_000)) == copies
    assert app.engine.log.select(Query(story="no such")).count_by("outlet") == []


def test_one_cursor_pages_through_several_shards(tmp_path):
    with App(tmp_path / "0") as one, App(tmp_path / "1") as two:
        for shard, scope in ((one, "a"), (two, "b")):
            shard.send(*(article(str(n), n, scope=scope) for n in range(5)))
        seen, after = [], None
        while after or not seen:
            page = Page.merged([shard.engine.log.search(Query(limit=3, after=after)) for shard in (one, two)], 3)
            seen, after = seen + page.messages, page.next
    assert ids(seen) == list("4433221100")


def test_a_bad_cursor_is_named(app):
    with pytest.raises(InputError, match="after"):
        app.engine.log.search(Query(after="page 2"))


def test_an_address_finds_its_message_in_any_spelling(app):
    app.send(article("a", url="https://www.post.example/1?utm_source=x"), article("https://post.example/2"))
    assert ids(app.entries(id="http://post.example/1")) == ["a"]
    assert ids(app.entries(id="https://www.post.example/2#top")) == ["https://post.example/2"]


@pytest.mark.parametrize("words", ["青川 开通", "ПОРТ откры", "über", "REOPEN port"])
def test_titles_are_searched_in_any_script_and_case(app, words):
    titles = [
        "青川地铁四号线今日开通",
        "Порт Открыт",
        "Brücke ÜBER den Fluss",
        "Port reopens",
        "Report reopens\0\ud800",
    ]
    app.send(*(article(title[:2], title=title) for title in titles))
    assert len(app.entries(q=words)) == 1


def test_dead_letters_keep_their_place_even_before_the_first_message(app):
    app.send(dead_letters=[DeadLetter(0, "empty", "no text", "feed:0")])
    app.send(FIRST, article("b", 6), dead_letters=[DeadLetter(1, "torn", "not JSON", "feed:2", at(5))])
    app.restore()
    assert ids(app.entries()) == ["b", "torn", "first", "empty"]
    assert [entry.verdict.reason for entry in app.entries(verdict="dead-letter")] == ["not JSON", "no text"]


def test_entries_expire_with_the_window(app):
    app.send(FIRST, copy_of(FIRST, "copy", 6))
    app.pass_time(10, 60)
    assert "first" in ids(app.entries())
    app.pass_time(70, 90)
    assert ids(app.entries()) == [f"filler{minute}" for minute in range(90, 30, -10)]


def test_a_withheld_text_is_stored_only_if_it_differs(app):
    edited = copy_of(FIRST, "edited", 7, text=FIRST.text + " (Reuters)")
    app.send(FIRST)
    app.send(copy_of(FIRST, "same", 6))
    assert FIRST.text.encode() not in b"".join(app.changelog[-1][1])
    app.send(edited)
    app.restore()
    original = FIRST.title, FIRST.text
    texts = [app.engine.log.texts(entry) for entry in app.entries()]
    assert texts == [((edited.title, edited.text), original), (original, original), (original, None)]


def test_an_identical_copy_takes_under_200_bytes_of_disk(tmp_path):
    rng = random.Random(2)
    originals = [
        Document(f"https://a.example/{rng.getrandbits(48)}", prose(rng, 40), prose(rng, 9)) for _ in range(1500)
    ]
    with Engine(tmp_path) as engine:
        sizes = []
        for round in range(3):
            site = f"https://{round}.example/news/"
            batch = [Document(f"{site}{rng.getrandbits(48)}", d.text, d.title, at(round)) for d in originals]
            engine.apply(engine.decide(engine.prepare(batch)).changes)
            engine.flush()
            engine.index.store.compact()
            sizes.append(sum(path.stat().st_size for path in tmp_path.rglob("*.sst")))
    assert (sizes[2] - sizes[1]) / len(originals) < 200


def test_a_stored_directory_opens_with_its_own_settings(tmp_path):
    with Deduplicator(tmp_path, MatchSettings(method="simhash", bits=128, distance=6)) as dedup:
        dedup.check("The ferry is back", id="a")
    with Engine.open_stored(tmp_path) as engine:
        assert ids(engine.log.search(Query()).messages) == ["a"]
