"""What the judge knows before it has seen a feed: synonyms, spellings and publishers' own lines. All are made up."""

import pytest

from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.methods.hybrid import glossary
from tests.methods.test_articles import ARTICLE, TITLE
from training.cases import read_lines
from training.glossary import meanings

FLASH = (
    "柳溪县气象台发布消息，受冷空气影响，今天夜里到明天白天全县将出现大风降温天气，山区道路可能结冰，请市民减少外出，"
)
FLASH += "农户要及时加固大棚，为牲畜做好保暖。"


def verdicts(*texts, title=""):
    with Deduplicator() as dedup:
        return dedup.check_many(Document(str(n), text, title) for n, text in enumerate(texts))


@pytest.fixture
def pairs(tmp_path):
    """Reads lines with {earlier~later} in them."""

    def read(*lines):
        (tmp_path / "pairs").write_text("\n".join(["## any", *lines]), encoding="utf-8")
        return [(earlier.text, later.text) for earlier, later, _ in read_lines(tmp_path / "pairs")]

    return read


def test_another_word_or_spelling_for_the_same_thing_makes_a_copy(pairs):
    found = pairs(
        "Upland Mills agrees to {buy~acquire} the last family bakery in the Tarn Valley",
        "Rents across the Tarn Valley rose {7%~7 percent} last year, a council survey shows",
        "柳溪县上半年接待游客数量同比增长{20%~百分之二十}，创历史新高",
        "Tarn Valley council plans to {modernise~modernize} its fleet of winter gritting lorries",
        "Tarn Valley council opens new {accommodation~accomodation} for seasonal orchard workers",
    )
    assert [later for earlier, later in found if not verdicts(earlier, later)[1].is_duplicate] == []


def test_a_word_that_only_looks_like_another_is_news(pairs):
    found = pairs(
        "Laboratory finds too much {sulphate~sulphite} in the wells of the Tarn Valley",
        "The {tidyslug~tinyslug} package for {tidyslug~tinyslug} users has a serious security flaw",
        "柳溪药业宣布投资三亿{元~美元}建设新的研发中心",
        "The blue camping stove is {out of~in} stock at the harbour shop",
        "Tarn Foods chairman {threatens to resign~resigns} over the bakery closure",
        "Плотину в долине Тарна {откроют~открыли} для рыбаков после ремонта",
        "Harbour swimming gala on Saturday afternoon at the old lido{~ (sold out)}",
    )
    assert [later for earlier, later in found if verdicts(earlier, later)[1].is_duplicate] == []


def test_a_fact_that_looks_like_noise_is_news_and_is_quoted(pairs):
    quoted = {
        "The valley's new fibre line now carries 40 {Gb~GB} each second": '"GB"',
        "The valley's new fibre line now carries 40{MBps~Mbps} on a good day": "40Mbps",
        "The weir's test transmitter will run at 5 {mW~MW} from now on": '"MW"',
        "Both lifts at Tarn Central station {are~were} out of order": '"were"',
        "The Tarn library will {recover~re-cover} its reading room chairs": '"re-cover"',
        "Nightly backup of the orders finished with errors #{primary~replica}": '"#replica" in place of "#primary"',
        "This week's prize for the best garden photograph goes out, well done @{ivy_reed~tom_moss}!": '"@tom_moss"',
        "Card payments are failing at all ticket machines on the valley line{~ #resolved}": 'adds "#resolved"',
        "Card payments are failing at the valley line's ticket machines #{unresolved~resolved}": '"#resolved"',
        "柳溪县城东片区因管道抢修今日全天停水{~ #已恢复#}": "#已恢复#",
        "Tarn Valley council votes to close the old lido{~ after inspectors find asbestos}": "asbestos",
        "La température du lac est restée au-{dessus~dessous} de la normale tout l'été": "dessous",
    }
    for (earlier, later), words in zip(pairs(*quoted), quoted.values(), strict=True):
        verdict = verdicts(earlier, later)[1]
        assert not verdict.is_duplicate and words in verdict.reason, later


def test_a_list_in_another_order_is_news_since_it_may_be_a_ranking_or_a_route(pairs):
    found = pairs(
        "The ferry calls at Averly, {Tarn Point, Gull Rock~Gull Rock, Tarn Point}, Skerry and Low Quay from Monday",
        "Final places in the valley cup: {Upland, Tarn United, Skerry Town~Skerry Town, Upland, Tarn United}.",
        "柳溪县公布乡镇考核结果，前三名依次是{石桥镇、河口乡、白塔镇~白塔镇、石桥镇、河口乡}。其余乡镇名次不变。",
    )
    titles = ["The long winter of the orchard keeper's daughter", "Nobody in the valley will ever mend that old mill"]
    found.append(
        tuple(f"Most borrowed books:\n1. {one}\n2. {other}\n3. Tides" for one, other in (titles, titles[::-1]))
    )
    for earlier, later in found:
        verdict = verdicts(earlier, later)[1]
        assert not verdict.is_duplicate and "another order" in verdict.reason, later


def test_paragraphs_in_another_order_make_a_copy():
    first, second, third, *rest = ARTICLE.split(". ")
    assert verdicts(ARTICLE, ". ".join([first, third, second, *rest]), title=TITLE)[1].is_duplicate


@pytest.mark.parametrize(("outlets", "is_copy"), [(("", ""), False), (("a", "a"), False), (("a", "b"), True)])
def test_a_titles_suffix_is_a_place_unless_two_outlets_sent_it(outlets, is_copy):
    titles = "山区道路结冰预警发布-石桥", "山区道路结冰预警发布-河口"
    with Deduplicator() as dedup:
        documents = (Document(title, FLASH, title, outlet=each) for title, each in zip(titles, outlets, strict=True))
        assert dedup.check_many(documents)[1].is_duplicate == is_copy


def test_one_outlets_suffixes_are_news_though_each_recurs_in_its_feed():
    towns = ["Averly, Tarn Valley", "Gull Rock, Tarn Valley"]
    jobs = {"Orchard keeper": FLASH, "Night porter": FLASH[::-1], "Ferry pilot wanted by Upland Boats": ARTICLE}
    posts = [(f"{job} - {town}", text) for job, text in jobs.items() for town in towns]
    with Deduplicator() as dedup:
        found = dedup.check_many(Document(title, text, title, outlet="jobs.example") for title, text in posts)
    assert not any(verdict.is_duplicate for verdict in found)


def test_an_ignored_pattern_hides_a_closing_tag_too():
    posts = [Document(tag, f"Card payments are failing at all ticket machines #{tag}") for tag in ("a1", "b2")]
    with Deduplicator(match=MatchSettings(ignore_pattern=(r"#\w+",))) as dedup:
        assert dedup.check_many(posts)[1].is_duplicate


def test_a_tag_that_only_files_a_post_or_credits_it_is_noise(pairs):
    found = pairs(
        "Card payments are failing at all ticket machines on the valley line{~ #travel}",
        "Upland Dairy recalls every 500 {ml~mL} bottle of its strawberry milk",
        "Card payments are failing at all ticket machines on the valley line via @{tarnpost~uplandnews}",
        "Card payments are failing at all ticket machines on the valley line #{rail #tarn~travel #news}",
    )
    assert [later for earlier, later in found if not verdicts(earlier, later)[1].is_duplicate] == []


@pytest.mark.parametrize(
    ("story", "footer"),
    [
        (ARTICLE, "Copyright Upland Press. All rights reserved. Sign up for our newsletter and follow us for more."),
        (FLASH, "声明：本文转载自网络，版权归原作者所有，如有侵权请联系删除。更多精彩内容请下载客户端。"),
    ],
)
def test_a_footer_that_the_feed_has_never_shown_makes_no_news_and_hides_none(story, footer):
    fact = "One worker has died." if story.isascii() else "已有两人受伤。"
    assert verdicts(story, f"{story}\n{footer}")[1].is_duplicate
    assert not verdicts(story, f"{story} {fact}\n{footer}")[1].is_duplicate
    assert not verdicts(story, f"{fact}\n{story}\n{footer}")[1].is_duplicate


def test_a_dateline_hides_no_news_that_follows_it():
    assert verdicts(FLASH, f"本报讯（记者 林某）{FLASH}")[1].is_duplicate
    assert not verdicts(FLASH, f"本报讯（记者 林某）两人被困。{FLASH}")[1].is_duplicate


def test_a_title_that_goes_on_to_say_more_is_news():
    with Deduplicator() as dedup:
        found = dedup.check_many([Document("a", ARTICLE, TITLE), Document("b", ARTICLE, f"{TITLE} as inspector quits")])
    assert not found[1].is_duplicate


def test_any_state_can_come_back_but_a_shorter_wording_is_no_state(pairs):
    found = pairs(
        "The pump at the lower lock is running on {battery~mains} power",
        "The blue camping stove is {in~out of} stock at the shop",
        "柳溪大桥南引桥目前{禁止~允许}货车通行",
    )
    assert [a for a, b in found if any(verdict.is_duplicate for verdict in verdicts(a, b, a))] == []
    short = "Tarn Valley dam reopens to anglers"
    assert verdicts(short, f"{short} with a lakeside fishing contest", short)[2].is_duplicate


def test_the_shipped_glossary_has_the_meanings_of_the_committed_synonyms():
    shipped = {entry >> 32: entry >> 16 & 0xFFFF for entry in glossary.shipped_glossary().tolist()}
    assert {phrase: meaning for phrase, meaning in shipped.items() if meaning} == meanings()


def test_a_form_that_is_filled_in_anew_is_news_though_its_values_recur():
    fields = "**Post number:** {}\n\n**Grade:** {}\n\n**Hours:** {}\n\n"
    others = [fields.format(n, 4, 37) + text for n, text in enumerate((FLASH, FLASH[::-1]), 70_001)]
    posts = [fields.format(80_415, 4, 20) + ARTICLE, fields.format(80_415, 4, 37) + ARTICLE]
    assert not any(verdict.is_duplicate for verdict in verdicts(*others, *posts))


def test_a_lone_swap_is_news_even_if_the_text_has_both_words_elsewhere():
    offer = f"The prize goes to the {{}} team this year.\n{ARTICLE}\nThe harbour team and the orchard team took part."
    assert not verdicts(offer.format("harbour"), offer.format("orchard"))[1].is_duplicate


NOTICE = (
    "Upland Water says that supply is {state} in Alder Row, Birch Lane{street} and Cooper Close while a {size} main is "
    "repaired. Bottled water can be collected from the village hall, and anyone who needs medical equipment should "
    "call the emergency line. We are sorry for the disruption, and will post more here. Issued at {time}\nAlso: {other}"
)


def notice(time, other, state="off", street=", Mill Yard", size="cracked"):
    text = NOTICE.format(state=state, street=street, size=size, time=time, other=other)
    return Document(time, text, "Water supply in Tarn", outlet="water.example")


@pytest.mark.parametrize(
    "edit", [{"state": "on"}, {"street": ""}, {"street": ", Mill Yard, Quarry Rise"}, {"size": "poisoned"}]
)
def test_a_new_timestamp_and_footer_do_not_hide_a_notices_one_real_edit(edit):
    earlier = notice("06:12", "reservoir levels, meter readings")
    later = notice("09:47", "winter lagging advice, reservoir levels", **edit)
    with Deduplicator() as dedup:
        assert not dedup.check_many([earlier, later])[1].is_duplicate


def test_an_outlets_notice_with_other_figures_or_places_is_news(pairs):
    found = pairs(
        "Gale warning for the Tarn estuary: west wind of 15 to {25~20} knots, gusting to {30~25} knots until midnight.",
        "The frost warning is lifted and no longer in force. {Averly, TV; Skerry, TV~Quay, TV; Gull, TV; Moss, TV}",
    )
    for texts in found:
        with Deduplicator() as dedup:
            notices = (Document(text, text, "Weather in the Tarn Valley", outlet="weather.example") for text in texts)
            assert not dedup.check_many(notices)[1].is_duplicate, texts


def test_a_plan_that_is_carried_out_and_another_subject_are_news(pairs):
    found = pairs(
        "Valley councillors {to visit~visit} flooded orchards as growers count their losses",
        "{UPLAND~SKERRY} RAISES MILK PRICE 2 PENCE{ EFFECTIVE~,} TODAY, BUTTER TO 4.20 POUNDS A KILO",
    )
    assert not any(verdicts(*texts)[1].is_duplicate for texts in found)
