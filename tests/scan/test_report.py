import re

import pytest

from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.report import have_nothing_in_common
from tests.feeds.samples import METRO, ORCHARD, PORT
from tests.scan.commands import Outline, outcomes, scan


@pytest.fixture
def report_of(tmp_path):
    def run(records, **options):
        lines = scan(tmp_path / "feed.jsonl", records, report=tmp_path / "report.html", **options)
        return lines, (tmp_path / "report.html").read_text()

    return run


def test_the_report_shows_groups_and_pairs_with_users_markup_as_text(report_of):
    markup = '"><marquee onstart=x>'
    story = {"id": markup, "title": f"Port {markup}", "text": f"{PORT} {markup}"}
    copies = [{**story, "id": f"copy{n}{markup}", "text": f"{story['text']} Share this."} for n in range(7)]
    lines, html = report_of([story, *copies, {"id": markup, markup: 1}])
    assert outcomes(lines) == ["unique", *["duplicate"] * 7, "dead-letter"]
    outline = Outline(html)
    assert not outline.names & {"marquee", "onstart", "script", "src", "href"}
    assert f"Port {markup}" in outline.text
    assert "Duplicates: withheld 7 77.8%" in outline.text
    assert "and 2 more" in outline.text
    assert re.search("<ins>[^<]*Share", html)


def test_whole_texts_are_compared_and_the_withheld_side_is_named(report_of):
    long = " ".join(f"Pier {number} of the harbour took {number * 7} crates this week." for number in range(3000))
    records = [{"id": "first", "text": long}, {"id": "second", "text": f"Harbour news. {long} Reuse freely."}]
    lines, html = report_of(records, match=MatchSettings(method="sentences"))
    assert outcomes(lines) == ["unique", "duplicate"]
    marked = [text.strip() for _, text in re.findall(r"<(ins|del)>(?!only in)([^<]*)", html)]
    assert marked == ["Harbour news.", "Reuse freely."]
    assert re.search(
        "Earlier Delivered only in this one first Later Withheld only in this one second", Outline(html).text
    )


def test_an_empty_input_still_gives_a_report(report_of):
    lines, html = report_of([])
    assert lines == []
    assert "Records 0" in Outline(html).text


def test_a_near_miss_is_shown_beside_the_message_that_it_nearly_copied(report_of):
    records = [{"id": "first", "text": "Harbour opens at dawn. Ferries sail on time. Tickets are sold aboard."}]
    records.append({"id": "second", "text": "Harbour opens at dawn. Buses are cancelled. Roads stay closed for now."})
    lines, html = report_of(records, match=MatchSettings(method="sentences"))
    assert (lines[1]["verdict"], lines[1]["nearest"]) == ("unique", "first")
    assert "Ferries" in Outline(html).text.partition("the unique messages with the highest scores")[2]


def test_duplicates_whose_titles_have_nothing_in_common_are_listed(report_of):
    sidebar = f"{PORT} {ORCHARD}"
    titles = [
        "Bakery wins prize | Upland Post",
        "Bakery takes a prize | Upland Post",
        "Council cuts fares | Upland Post",
    ]
    records = [{"id": f"page{n}", "title": title, "text": sidebar} for n, title in enumerate(titles)]
    lines, html = report_of([*records, {"text": METRO}], match=MatchSettings(method="sentences"))
    assert outcomes(lines) == ["unique", "duplicate", "duplicate", "unique"]
    listed = Outline(html).text.partition("nothing in common: ")[2].partition("Borderline")[0]
    assert listed.startswith("1 ")
    assert re.findall(r"page\d", listed) == ["page0", "page2"]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("The dam reopens", "The bakery wins", True),
        ("Dam reopens - Upland Post", "Dam REOPENED - Marlow Courier", False),
        ("Dam reopens | The Upland Evening Post", "Dam reopens | Marlow Courier", False),
        ("柳溪大桥今日通车_青川新闻网", "果园用上无人机_青川新闻网", True),
        ("柳溪大桥通车", "柳溪大橋開通", False),
        ("", "The dam reopens", False),
    ],
)
def test_titles_are_compared_without_their_site_and_their_small_words(first, second, expected):
    assert have_nothing_in_common(first, second) == expected
