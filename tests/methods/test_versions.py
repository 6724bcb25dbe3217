"""Versions of one thing, states that come back, and how a verdict says what differed. All text is made up."""

import random

import pytest

from streamdedup import Deduplicator, Document, IndexSettings
from streamdedup.methods.reasons import translate
from tests.methods.test_articles import ARTICLE, MORE, PARAGRAPHS, TITLE
from tests.support.made_up import in_random_batches

MINUTE, DAY = 60_000, 86_400_000
START = 1_700_000_000_000
FIRING, RESOLVED = (f"[{state}] Disk nearly full on the billing database host" for state in ("FIRING", "RESOLVED"))
BY_ID, BY_URL, BY_KEY = (
    lambda _, text: Document("page", text, TITLE),
    lambda n, text: Document(f"crawl {n}", text, TITLE, url="https://upland.example/dam"),
    lambda n, text: Document(f"poll {n}", text, TITLE, key="dam"),
)
each_way = pytest.mark.parametrize("version", [BY_ID, BY_URL, BY_KEY], ids=["id", "url", "key"])


def judge(documents, index=None):
    with Deduplicator(index=index) as dedup:
        return dedup.check_many(documents)


def letters(verdicts):
    return "".join(verdict.verdict[0] for verdict in verdicts)


@each_way
@pytest.mark.parametrize(
    "edited",
    ["\n".join(PARAGRAPHS[:1] + PARAGRAPHS[2:]), ARTICLE.replace("welcomed", "doubted"), f"{ARTICLE}\n{MORE}"],
    ids=["deleted", "swapped", "added"],
)
def test_any_edit_of_one_thing_is_its_next_version(version, edited):
    verdicts = judge([version(n, text) for n, text in enumerate([ARTICLE, ARTICLE, edited, edited])])
    assert letters(verdicts) == "udud"
    assert (verdicts[2].version, verdicts[2].story) == (2, verdicts[0].story)


def test_unrelated_items_under_one_id_are_no_versions():
    assert judge([Document("feed", ARTICLE), Document("feed", MORE)])[1].updates is None


def test_a_state_that_comes_back_is_news_and_its_repeat_is_not():
    texts = [FIRING, FIRING, RESOLVED, FIRING, FIRING, RESOLVED]
    alerts = [Document(str(n), text, time=START + n * 10 * MINUTE) for n, text in enumerate(texts)]
    assert letters(judge(alerts)) == "uduudu"


def test_an_item_that_is_polled_again_is_no_return():
    items = [Document("1", FIRING, time=START), Document("2", RESOLVED, time=START + 10 * MINUTE)]
    assert letters(judge(items * 3)) == "uudddd"


@pytest.mark.parametrize("largest", [1, 7, 100])
def test_a_page_that_is_crawled_for_longer_than_the_window_is_delivered_once(largest):
    crawls = [
        Document(f"crawl {n}", ARTICLE, TITLE, time=START + n * DAY // 4, url="https://upland.example/dam")
        for n in range(60)
    ]
    with Deduplicator(index=IndexSettings(window="3d")) as dedup:
        batches = in_random_batches(crawls, random.Random(1), largest)
        verdicts = [verdict for batch in batches for verdict in dedup.check_many(batch)]
    assert letters(verdicts) == "u" + "d" * 59
    assert {verdict.duplicate_of for verdict in verdicts[1:]} == {"crawl 0"}


@pytest.mark.parametrize(
    ("template", "old", "new"),
    [
        ("Health check failed for host {} in the payments cluster", "10.0.0.1", "10.0.0.10"),
        ("The storm warning for {} has been cancelled by the weather office", "Bienville", "Letcher"),
        ("Deploy of the search service finished with release {} on all nodes", "3.1", "3.10"),
    ],
)
def test_a_swapped_fact_is_delivered_and_quoted_in_either_language(template, old, new):
    verdict = judge([Document("a", template.format(old)), Document("b", template.format(new))])[1]
    assert not verdict.is_duplicate
    assert f'"{new}" in place of "{old}"' in verdict.reason
    chinese = translate(verdict.reason, "zh")
    assert old in chinese and new in chinese and "in place of" not in chinese


def test_changes_give_the_sentences_that_differ():
    edited = ARTICLE.replace("4.2 million", "6.8 million")
    changes = judge([Document("page", ARTICLE), Document("page", edited)])[1].to_dict()["changes"]
    sentence = "Repairs cost {} million pounds, most of it for a concrete apron below the wall."
    assert changes == {"added": [sentence.format(6.8)], "removed": [sentence.format(4.2)]}


@pytest.mark.parametrize(
    ("story", "sentence"),
    [
        (ARTICLE, " A walker drowned there overnight."),
        (ARTICLE, "\nPermits will cost a fifth more from next season."),
        (PARAGRAPHS[0], " Swimming remains forbidden."),
        (
            "青川市轨道交通四号线今天上午开通运营，线路连接城北新区与南湖机场，市民可凭交通卡进站。",
            "一名乘客在站台摔伤。",
        ),
        (
            "朝霧沢町の県道で土砂崩れがあり、通行止めになっています。迂回路は国道を利用してください。",
            "住民二人が救助されました。",
        ),
    ],
)
def test_one_short_new_sentence_is_news_in_any_script(story, sentence):
    assert not judge([Document("a", story), Document("b", story + sentence)])[1].is_duplicate
