"""Articles under the default method. All are made up."""

import random

import pytest

from streamdedup import Deduplicator, Document
from streamdedup.engine.engine import Engine
from tests.support.made_up import chinese, prose

TITLE = "Tarn Valley dam reopens to anglers"
PARAGRAPHS = [
    "The Tarn Valley dam reopened to anglers on Monday after engineers spent 11 months sealing a cracked spillway. "
    "The water board said the reservoir would be refilled slowly, and that boats will return in the summer.",
    "Repairs cost 4.2 million pounds, most of it for a concrete apron below the wall. Divers found that winter floods "
    "had scoured a hollow there the size of a tennis court, which earlier surveys had missed.",
    "Shopkeepers in the village, who lost a season of visitors, welcomed the news. A club that stocks the lake with "
    "trout plans to release young fish as soon as the level reaches the old boathouse steps.",
    "The board has asked the county to widen the lane along the eastern shore, where parked cars often block tractors "
    "at weekends. Councillors are due to discuss the request at their meeting in the spring.",
]
ARTICLE = "\n".join(PARAGRAPHS)
MORE = (
    "Later in the day a walker fell from the embankment and was flown to hospital. Police closed the footpath while "
    "inspectors examined a loose railing, and the board promised to replace every post along the crest before Easter."
)


def judge(later, title=TITLE, earlier=ARTICLE, earlier_title=TITLE, id="b"):
    with Deduplicator() as dedup:
        dedup.check(earlier, id="a", title=earlier_title)
        return dedup.check(later, id=id, title=title)


@pytest.mark.parametrize(
    ("text", "title"),
    [
        (f"TARN, May 4 (Upland Wire) - {ARTICLE} Reporting by the news desk.", TITLE),
        (ARTICLE, "Anglers return as cracked spillway is sealed | Upland Post"),
        (ARTICLE.replace("\n", "\nAdvertisement\n"), ""),
        ("\n".join(reversed(PARAGRAPHS)), TITLE),
        (ARTICLE.replace("11 months", "eleven months").upper(), TITLE),
        (ARTICLE.replace("club that", "club which"), TITLE),
        ("\n".join(PARAGRAPHS[:2]), TITLE),
    ],
)
def test_a_repost_or_an_excerpt_is_a_duplicate(text, title):
    assert judge(text, title).duplicate_of == "a"


def test_a_counter_in_the_footer_is_no_changed_fact():
    footer = " Read {} times. Share this story with a friend"
    assert judge(ARTICLE * 2 + footer.format(907), earlier=ARTICLE * 2 + footer.format(12)).is_duplicate


@pytest.mark.parametrize(
    ("text", "title", "reason"),
    [
        (f"{ARTICLE}\n{MORE}", TITLE, 'adds "Later in the day a walker fell'),
        (ARTICLE.replace("4.2 million", "6.8 million"), TITLE, '"6.8" in place of "4.2"'),
        (ARTICLE.replace("will return", "will not return"), TITLE, 'adds "not"'),
        (ARTICLE, f"CORRECTED - {TITLE}", "correction"),
    ],
)
def test_an_extension_or_a_correction_is_unique_and_names_what_it_updates(text, title, reason):
    verdict = judge(text, title)
    assert (verdict.verdict, verdict.updates) == ("unique", "a")
    assert reason in verdict.reason


def test_the_article_after_its_excerpt_is_an_update():
    assert judge(ARTICLE, earlier="\n".join(PARAGRAPHS[:2])).updates == "a"


@pytest.mark.parametrize(("has_titles", "name"), [(True, "Tarn"), (False, "board")])
def test_the_same_notice_with_another_name_is_other_news(has_titles, name):
    titles = (TITLE.replace("Tarn", "Moss"), TITLE) if has_titles else ("", "")
    verdict = judge(ARTICLE.replace(name, "Moss"), titles[0], earlier_title=titles[1])
    assert (verdict.verdict, verdict.updates) == ("unique", None)


LISTING = (
    "The Moss kettle boils a litre in two minutes, and switches itself off when it is lifted from the base. "
    "Its steel body keeps the water warm for an hour, and the filter comes out for cleaning."
)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        (("The new Moss steel kettle", LISTING), ("The new Moss steel kettle - spare lid", LISTING)),
        (("Moss steel kettle - Travel", LISTING), ("Moss steel kettle - Office", f"{LISTING} Made for the office.")),
        (("Moss kettle (cordless)", f"{LISTING}\nThis model is cordless."), ("Moss kettle", LISTING)),
        (("Moss kettle (2 litres)", LISTING), ("Moss kettle", LISTING)),
        (("Moss kettle (UK)", LISTING), ("Moss kettle", LISTING)),
        (("Moss kettle (MK)", LISTING), ("Moss kettle (MKS)", LISTING)),
        (("Lid for the K20", f"{LISTING} It fits the K20."), ("Lid for the K20a", f"{LISTING} It fits the K20a.")),
        (("", "Tarnlib-extras 2.1 mends a leak of passwords."), ("", "Tarnlib 2.1 mends a leak of passwords.")),
        (("", "Tarnlib 2.1 mends a leak of passwords."), ("", "Tarnlib3 2.1 mends a leak of passwords.")),
        *[
            (
                ("", "The ferry now leaves from pier 4 at noon."),
                ("", f"The ferry now leaves from pier 4{ending} at noon."),
            )
            for ending in ("a", "el", "le")
        ],
    ],
)
def test_a_sibling_in_a_catalogue_is_other_news(earlier, later):
    assert not judge(later[1], later[0], earlier[1], earlier[0]).is_duplicate


@pytest.mark.parametrize("suffix", ["Upland Post", "Times of Tarn", "Тарнский вестник", "tarnwire.com"])
def test_a_notice_under_an_outlets_suffix_is_a_copy(suffix):
    title = "Moss kettle goes on sale in Tarn"
    assert judge(LISTING, f"{title} - {suffix}", LISTING, title).is_duplicate


@pytest.mark.parametrize("short_form", ["(MKW)", "<MKW>"])
def test_a_notice_whose_title_loses_a_names_short_form_is_a_copy(short_form):
    title = "Moss Kettle Works {}puts its steel kettle on sale in Tarn"
    assert judge(LISTING, title.format(""), LISTING, title.format(f"{short_form} ")).is_duplicate


def test_one_outlets_sidebar_under_another_title_is_other_news_though_it_has_some_of_the_titles_words():
    sidebar = f"{LISTING}\n{ARTICLE}\nMore from us: harbour fees rise in spring. Is it worth the price?"
    titles = "Harbour fees rise in price", "Is the Moss kettle worth the price"
    earlier, later = (Document(title, sidebar, title, outlet="tarn.example") for title in titles)
    with Deduplicator() as dedup:
        assert not dedup.check_many([earlier, later])[1].is_duplicate


def test_a_reason_quotes_both_of_a_tickers_brackets():
    text = "Moss Kettle Works <{}> puts its steel kettle on sale in Tarn"
    assert '"<MKX>" in place of "<MKW>"' in judge(text.format("MKX"), "", text.format("MKW"), "").reason


def test_a_reason_quotes_where_two_long_titles_differ():
    title = "Moss Kettle Works puts its new steel kettle on sale in all the shops of Tarn - {}"
    assert (
        '"Office" in place of "Travel"'
        in judge(LISTING, title.format("Office"), LISTING, title.format("Travel")).reason
    )


def test_under_the_same_id_a_small_change_is_passed_on():
    edited = ARTICLE.replace("club that", "club which")
    assert judge(edited).is_duplicate
    assert judge(edited, id="a").updates == "a"
    assert judge(ARTICLE, id="a").is_duplicate


@pytest.mark.parametrize("write", [prose, chinese])
@pytest.mark.parametrize("shape", ["{story} {footer}", "{header} {story} {footer}", "{header} {story}"])
@pytest.mark.parametrize("has_titles", [True, False])
def test_shared_boilerplate_makes_no_duplicates(write, shape, has_titles):
    rng = random.Random(0)
    header, footer = write(rng, 100), write(rng, 150)
    stories = [write(rng, rng.randint(30, 200)) for _ in range(100)]
    documents = [
        Document(story, shape.format(story=story, header=header, footer=footer), story[:24] * has_titles)
        for story in stories
    ]
    with Deduplicator() as dedup:
        assert not any(verdict.is_duplicate for verdict in dedup.check_many(documents))


def test_a_flood_of_one_template_stays_cheap_and_hides_no_copy():
    notices = [ARTICLE.replace("11", str(100 + n)).replace("4.2", str(n * 7)) for n in range(3000)]
    with Deduplicator() as dedup:
        flood = dedup.check_many(Document(str(n), text, TITLE) for n, text in enumerate(notices))
        assert not any(verdict.is_duplicate for verdict in flood)
        assert dedup.stats().full_buckets > 0
        assert dedup.stats().candidates < 160 * len(notices)
        copies = [notices[5], f"Upland Wire - {notices[6]}", f"{notices[7]} Updated 14 May 2024."]
        found = dedup.check_many(Document(f"copy {n}", text, TITLE) for n, text in enumerate(copies))
    assert [verdict.duplicate_of for verdict in found] == ["5", "6", "7"]


def test_a_chain_of_small_edits_does_not_drift():
    words = prose(random.Random(1), 600).split()
    with Deduplicator() as dedup:
        verdicts = dedup.check_many(Document(str(at), " ".join(words[at : at + 200])) for at in range(0, 400, 2))
    copies = [verdict for verdict in verdicts if verdict.is_duplicate]
    assert copies
    assert max(int(copy.id) - int(copy.duplicate_of) for copy in copies) < 60


def test_a_change_beyond_what_is_stored_of_a_huge_text_is_not_swallowed():
    huge = chinese(random.Random(2), 400_000)
    with Engine() as engine:
        decision = engine.decide(engine.prepare([Document("a", huge), Document("b", huge), Document("c", huge + "完")]))
    verdicts, changes = decision.verdicts, decision.changes
    assert [verdict.duplicate_of for verdict in verdicts] == [None, "a", None]
    assert max(map(len, changes.encode(1))) < 512 << 10
