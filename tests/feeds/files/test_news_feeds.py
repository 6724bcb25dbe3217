import json

import pytest

from streamdedup.errors import InputError
from streamdedup.feeds.files.reading import read_batches
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.files.saved import RECORDS, as_records, rss
from tests.feeds.samples import read_file

TEXT, URL = "Cranes & tugs are back at work.", "https://courier.example/port"
MARKUP = "<p>Cranes &amp; tugs are <b>back</b> at work.</p>"
FEEDS = {
    "rss": f"""<rss version="2.0" xmlns:content="http://purl.org/rss/1.0/modules/content/"><channel><title>C</title>
        <item><title>Port</title><link>{URL}</link><pubDate>Wed, 01 May 2024 08:00:00 +0800</pubDate>
        <description>A teaser</description><content:encoded><![CDATA[{MARKUP}]]></content:encoded></item>
        </channel></rss>""",
    "rss with a bare ampersand": f"""\n<?xml version="1.0"?><?xml-stylesheet href="a.xsl"?><rss><channel><item>
        <title>Port</title><link>{URL}</link><pubDate>1 May 2024 00:00 GMT</pubDate><description>{TEXT}</description>
        </item></channel></rss>""",
    "rss 1.0": f"""<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" xmlns="http://purl.org/rss/1.0/"
        xmlns:dc="http://purl.org/dc/elements/1.1/"><channel><title>C</title></channel><item rdf:about="{URL}">
        <title>Port</title><dc:date>2024-05-01</dc:date><description><![CDATA[{MARKUP}]]></description></item>
        </rdf:RDF>""",
    "atom": f"""<feed xmlns="http://www.w3.org/2005/Atom"><title>C</title><entry><id>{URL}</id><title>Port</title>
        <updated>2024-05-01T00:00:00Z</updated><summary>A teaser</summary>
        <content type="xhtml"><div xmlns="http://www.w3.org/1999/xhtml">{MARKUP}</div></content></entry></feed>""",
}


@pytest.mark.parametrize("kind", FEEDS)
@pytest.mark.parametrize("time_field", ["date", "pubDate"])
def test_an_item_gives_its_fullest_text_its_address_and_its_time(tmp_path, kind, time_field):
    (item,) = read_file(tmp_path / "feed.xml", FEEDS[kind], time_field=(time_field,))
    assert (item.id, item.title, item.text, item.time) == (URL, "Port", TEXT, 1_714_521_600_000)


def test_a_json_feed_is_read_by_its_items(tmp_path):
    items = [{"id": "a", "summary": "A teaser", "content_html": MARKUP}, {"id": "b", "content_text": TEXT}]
    feed = {"version": "https://jsonfeed.org/version/1.1", "title": "C", "authors": [{"name": "D"}], "items": items}
    assert [(d.id, d.text) for d in read_file(tmp_path / "feed.json", json.dumps(feed))] == [("a", TEXT), ("b", TEXT)]


def test_a_feed_cut_short_gives_its_whole_items_and_then_fails(tmp_path):
    (path := tmp_path / "feed.xml").write_text(rss(RECORDS)[:-90])
    batches = read_batches([path], FeedSettings())
    assert as_records(next(batches)) == RECORDS[:2]
    with pytest.raises(InputError, match="cut short after item 2"):
        next(batches)


def test_entities_neither_multiply_nor_read_other_files(tmp_path):
    (tmp_path / "secret").write_text("password")
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">\n' for n in range(1, 9))
    feed = f"""<!DOCTYPE rss [\n<!ENTITY e0 "ha">\n{entities}<!ENTITY s SYSTEM "file://{tmp_path}/secret">\n]>
        <rss><channel><item><description>Port &e8; &s;</description></item></channel></rss>"""
    (item,) = read_file(tmp_path / "feed.xml", feed)
    assert len(item.text) < 100
    assert "password" not in item.text


def feed_of(*items):
    body = "".join(f"<item>{item}</item>" for item in items)
    return f'<rss version="2.0" xmlns:media="http://search.yahoo.com/mrss/"><channel>{body}</channel></rss>'


def test_a_caption_is_the_text_only_of_an_item_with_no_other(tmp_path):
    story = "<description>Port reopens</description>"
    caption = '<media:content><media:description type="plain">Cranes at the quay</media:description></media:content>'
    items = read_file(tmp_path / "feed.xml", feed_of(story + caption, caption + story, caption))
    assert [item.text for item in items] == ["Port reopens", "Port reopens", "Cranes at the quay"]


def test_a_date_is_read_as_any_other_time_is(tmp_path):
    feed = feed_of("<title>Port</title><pubDate>2024/05/01 08:00:00</pubDate>")
    (item,) = read_file(tmp_path / "feed.xml", feed, time_field=("date",), time_zone="Asia/Shanghai")
    assert item.time == 1_714_521_600_000


def test_an_episode_is_keyed_by_its_recording_and_a_story_not_by_its_picture(tmp_path):
    enclosures = [
        ("/1.mp3?t=1", "audio/mpeg"),
        ("/1.mp3?t=2", ""),
        ("/play?n=2", "audio/mpeg"),
        ("/a.jpg", "image/png"),
    ]
    items = [f'<title>News</title><enclosure url="{URL}{path}" type="{kind}"/>' for path, kind in enclosures]
    keys = [item.key.removeprefix(URL) for item in read_file(tmp_path / "feed.xml", feed_of(*items))]
    assert keys == ["/1.mp3", "/1.mp3", "/play?n=2", ""]


@pytest.mark.parametrize("shared", ["<guid>x</guid>", f"<link>{URL}</link>"])
def test_items_that_share_a_name_are_not_versions_of_one_item(tmp_path, shared):
    titles = ["High tide at 6", "High tide at 7", "High tide at 6"]
    first, other, again = read_file(tmp_path / "f.xml", feed_of(*(f"{shared}<title>{t}</title>" for t in titles)))
    assert first.id == again.id != other.id
    assert (first.url, first.outlet) == ("", "courier.example" if URL in shared else "")
