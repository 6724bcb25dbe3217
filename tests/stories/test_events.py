"""`--stories events` groups the same event in other words. All the news here is made up."""

import random

import pytest
from msgspec.structs import replace

from streamdedup import Deduplicator, Document, IndexSettings, StorySettings
from streamdedup.engine.analysis import Analyzer
from streamdedup.methods.settings import MatchSettings
from tests.stories.support import COPIES, EVENTS, App, article, at, copy_of, newsroom, report, update_of
from tests.support.made_up import words

# In each language: two reports of one event, and one of another, as a title and a text.
NEWS = {
    "English": [
        (
            "Ferry runs aground off Marlow Bay, 212 passengers rescued",
            "The ferry Northern Tern ran aground in fog off Marlow Bay on Tuesday. Lifeboats rescued all 212 "
            "passengers, the coastguard said, and the ferry is to be towed to the harbour at high tide.",
        ),
        (
            "Coastguard rescues passengers from grounded Marlow Bay ferry",
            "Thick fog is being blamed after the Northern Tern went aground near Marlow Bay. None of the ferry's 212 "
            "passengers was hurt, and a coastguard officer praised the crews of the lifeboats.",
        ),
        (
            "Marlow Bay council approves a new library",
            "The council voted on Tuesday to build a library on the site of the old market. It is to open in two "
            "years, the mayor said, and the town will borrow most of the cost.",
        ),
    ],
    "Chinese": [
        (
            "青川地铁四号线今日开通运营",
            "青川地铁四号线今天上午正式开通，全长32公里，设车站24座，连接青川火车站与临湖机场。",
        ),
        (
            "青川地铁四号线开通 可直达临湖机场",
            "市民从青川火车站去临湖机场更方便了。全长32公里的地铁四号线迎来首批乘客。",
        ),
        ("青川队客场三球大胜", "昨晚的足球联赛中，青川队凭借下半场的三个进球击败对手，排名升至第二位。"),
    ],
    "Russian": [
        (
            "В Заозёрске обрушился мост через реку Светлую",
            "Автомобильный мост через Светлую рухнул ночью под грузовиком. Водитель грузовика спасён.",
        ),
        (
            "Мост через Светлую обрушился в Заозёрске под грузовиком",
            "Спасатели Заозёрска достали из реки водителя грузовика, под которым обрушился старый мост.",
        ),
        ("В Заозёрске открылась выставка кошек", "На выставку в городском музее привезли двести кошек редких пород."),
    ],
}


def stories_of(*documents, settings=EVENTS):
    """Numbers the stories in the order of their first messages."""
    with Deduplicator(stories=settings) as dedup:
        stories = [verdict.story for verdict in dedup.check_many(documents)]
    return [list(dict.fromkeys(stories)).index(story) for story in stories]


@pytest.mark.parametrize("language", NEWS)
def test_two_reports_of_one_event_share_a_story_from_the_first_message_on(language):
    documents = [Document(title, text, title) for title, text in NEWS[language]]
    assert stories_of(*documents) == [0, 0, 1]
    assert stories_of(*documents, settings=StorySettings()) == [0, 1, 2]


def test_one_outlets_template_is_no_event_once_its_words_have_become_common():
    rng, results = random.Random(1), []
    for company, profit in zip(words(rng, 40), rng.sample(range(2, 200), 40), strict=True):
        sales = 9 * profit + 200
        text = f"{company} reported a quarterly profit of {profit} million on revenue of {sales} million on Monday."
        title = f"{company} posts quarterly profit of {profit} million"
        results.append(Document(company, text, title, outlet="wire.example"))
    stories = stories_of(*results)
    assert len(set(stories[10:]) - set(stories[:10])) == 30


def test_the_same_words_weeks_later_are_another_event():
    traffic = [article(f"other {n}", 30 * 24 * 60) for n in range(300)]
    with Deduplicator(index=IndexSettings(window=None), stories=EVENTS) as dedup:
        first, soon, *_, late = dedup.check_many(
            [report("storm", "a"), report("storm", "b", 90), *traffic, report("storm", "c", 30 * 24 * 60)]
        )
    assert first.story == soon.story != late.story


def test_an_event_stays_within_its_scope():
    assert stories_of(report("storm", "a"), report("storm", "b", scope="other"), report("storm", "c")) == [0, 1, 0]


def test_only_the_latest_messages_are_searched():
    documents = report("storm", "a"), article("x"), article("y"), report("storm", "b")
    assert stories_of(*documents, settings=StorySettings("events", event_horizon=3)) == [0, 1, 2, 0]
    assert stories_of(*documents, settings=StorySettings("events", event_horizon=2)) == [0, 1, 2, 3]


def test_copies_and_updates_follow_a_report_into_its_story():
    second = report("storm", "b")
    with Deduplicator(stories=EVENTS) as dedup:
        verdicts = dedup.check_many([report("storm", "a"), second, copy_of(second, "c"), update_of(second, "d")])
    assert [verdict.version for verdict in verdicts] == [1, 2, 2, 3]
    assert len({verdict.story for verdict in verdicts}) == 1


def test_no_verdict_changes():
    feed = newsroom(2, 300, minutes_apart=1)
    with Deduplicator() as plain, Deduplicator(stories=EVENTS) as grouping:
        without, with_events = plain.check_many(feed), grouping.check_many(feed)
    assert len({verdict.story for verdict in with_events}) < len({verdict.story for verdict in without}) - 40
    assert [replace(each, story=None, version=None) for each in with_events] == [
        replace(each, story=None, version=None) for each in without
    ]


def test_it_can_be_switched_on_for_a_running_app(tmp_path):
    old = article("old")
    with App(tmp_path, COPIES) as app:
        story = app.send(old)[0].story
        app.restart(EVENTS)
        copy, first, second = app.send(copy_of(old, "copy", 1), report("storm", "a", 2), report("storm", "b", 3))
    assert copy.story == story
    assert first.story == second.story


def test_questions_and_aborted_batches_leave_no_trace(tmp_path):
    with App(tmp_path, EVENTS) as app:
        story = app.send(report("storm", "a"))[0].story
        answers = app.engine.query([report("storm", "b"), report("fire", "c"), report("fire", "d")])
        assert [(answer.story == story, answer.version) for answer in answers] == [(True, 2), (False, 1), (False, 1)]
        app.engine.decide(app.engine.prepare([report("fire", "aborted")]))
        assert app.send(report("fire", "e"))[0].version == 1


def test_a_cleared_index_forgets_its_events(tmp_path):
    with App(tmp_path, EVENTS) as app:
        app.send(report("storm", "a"))
        app.send(article("other"))
        app.engine.clear()
        assert app.send(report("storm", "b"))[0].version == 1


def test_a_message_from_a_worker_without_events_opens_its_own_story(tmp_path):
    documents = [report("storm", "b"), Document("empty", "", time=at(0))]
    with App(tmp_path, EVENTS) as app:
        app.send(report("storm", "a"))
        decision = app.engine.decide(app.engine.prepare(documents, Analyzer(MatchSettings()).analyze(documents)))
    assert [verdict.version for verdict in decision.verdicts] == [1, 1]
