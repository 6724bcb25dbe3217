import pytest

from streamdedup import InputError, SettingsError, extract
from streamdedup.model import Document
from tests.feeds.samples import ORCHARD, PORT, page, read_one

URL = "https://example.org/a"
CONSENT = "We use cookies to measure how the site is used. You can accept or reject them in your privacy settings."


def test_a_page_is_its_headline_and_story():
    extra = (
        '<p><a href="/next">Next: the ferry timetable changes again for the whole of the winter</a></p>'
        "<div><p>Sign up for the morning briefing, with the best of the Courier every weekday.</p></div>"
        f'<div class="CookieBox">{f"<p>{CONSENT}</p>" * 20}</div>'
    )
    html = page("Port reopens", PORT, extra=extra)
    for value in (html.encode(), {"text": html}):
        document = read_one(value)
        assert (document.title, document.text) == ("Port reopens", PORT)


def test_a_records_own_title_outranks_the_pages():
    assert read_one({"title": "<em>Port</em> &amp; bay", "text": page("Other", PORT)}).title == "Port & bay"


def test_a_fragment_keeps_all_its_text():
    text = read_one({"text": '<p>Port <b>reopens</b> &amp; <a href="/x">ferries run</a></p><script>x()</script>'}).text
    assert text == "Port reopens & ferries run"


@pytest.mark.parametrize(
    "text",
    [
        "Phillips <P> and Burlington <BR> rose",
        "if a < b and c > d",
        "see ?a=1&copy=2",
        "Use <p> or <script> so " + PORT,
        f"The <head> and the <html> element. {PORT * 3} End with </body> and a <script> tag. {PORT}",
    ],
)
def test_text_that_only_looks_like_markup_is_untouched(text):
    assert read_one({"text": text}).text == text


@pytest.mark.parametrize("wrapping", ["{}", "<p>{}</p>"])
def test_entities_that_were_escaped_twice_are_decoded(wrapping):
    assert read_one({"text": wrapping.format("Hobb&amp;#8217;s &amp;amp; Sons")}).text == "Hobb’s & Sons"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        (f'<img src="{URL}">', URL),
        (f'<p>分享图片</p><img src="blank.gif" data-src="{URL}">', f"分享图片\n{URL}"),
        (f'<iframe src="{URL}"></iframe>', URL),
        (f'<a href="{URL}">Watch</a>', f"Watch\n{URL}"),
        (f'<p>{CONSENT}</p><img src="{URL}">', CONSENT),
        (f'<a href="{URL}">Ferry fares rise from next Monday</a>', "Ferry fares rise from next Monday"),
    ],
)
def test_a_post_that_is_only_a_picture_or_a_link_is_told_by_its_address(html, text):
    assert read_one({"title": "Photo", "text": html}).text == text


def test_a_story_that_the_extractor_passes_over_is_still_found():
    html = page("News", "", extra=f'<div class="sidebar">{PORT} {ORCHARD}</div>')
    assert "sunken containers" in read_one(html.encode()).text


def test_pages_without_a_story_match_only_themselves_at_the_same_address():
    shell = page("Courier", "")
    first, again, other = (read_one({"url": url, "body": shell}) for url in (URL, URL, URL + "2"))
    assert (first.title, first.text) == (again.title, again.text)
    assert not {first.title, first.text} & {other.text}
    assert first.title == ""


@pytest.mark.parametrize(
    "record",
    [
        {"url": URL, "status_code": 503, "body": page("Port reopens", PORT)},
        {
            "url": URL,
            "body": "<html><head><title>404 Not Found</title></head><body><h1>Not Found</h1>nginx</body></html>",
        },
        {"url": URL, "body": page("Courier", "Sorry, the page you are looking for has moved. Try our home page.")},
        {"url": URL, "body": page("Just a moment...", "Ray ID 8812")},
        {"url": URL, "body": page("青川网", "对不起，您访问的页面不存在或已被删除。请返回首页。")},
        {"url": URL, "title": "Courier", "maintext": CONSENT},
        {"id": URL, "text": "Please enable JavaScript to view this site."},
        {"text": "403 Forbidden"},
        {"after": {"id": 1, "title": "Port reopens", "body": "__debezium_unavailable_value"}, "op": "u"},
    ],
)
def test_error_pages_walls_and_placeholders_are_dead_letters(record):
    assert read_one(record).code == "placeholder"


@pytest.mark.parametrize(
    "record",
    [
        {"url": URL, "title": "Port reopens", "content": f"{PORT}\n{CONSENT}"},
        {"url": URL, "title": "Access denied to inspectors", "content": "The plant kept its gates shut."},
        {"url": URL, "status": "published", "content": PORT},
        {"url": URL, "title": "Forbidden", "content": PORT * 3},
        {"url": URL, "title": "Courier | 500 | Rankings", "content": "The port rose to ninth place."},
        {"url": URL, "title": "Cheesecake", "content": "We use cookies as the base. You crush the cookies first."},
        {"text": "Access denied"},
        {"text": "404"},
    ],
)
def test_stories_that_resemble_them_are_judged(record):
    assert isinstance(read_one(record), Document)


def test_a_page_of_too_many_tags_is_refused_unread():
    assert read_one(b"<html>" + b"<br>" * 300_000).code == "too-large"


def test_long_sloppy_pages_are_within_the_limits():
    rows = "<tr><td><font size=2><b>cell<br><img src=x><li>item<p>text" * 300
    assert "Marlow Bay" in read_one(page("News", PORT, extra=f"<table>{rows}</table>" * 10).encode()).text


SHOP = page("Kettle", PORT, extra='<table><tr class="row"><td>Price</td><td>£20</td></tr></table><p class="ad">Buy</p>')


@pytest.mark.parametrize(
    ("include", "exclude", "text"),
    [
        ([".ad"], [], "Buy"),
        ([".ad, h1", "div .ad"], [], "Kettle\nBuy"),
        (["table", "td"], ["td:first-child"], "£20"),
        (["h1", "shop.example=.ad", "other.example=td"], [], "Buy"),
        (["h1", "hop.example=.ad"], [], "Kettle"),
        ([".gone"], ["table", "shop.example=p[class=ad]"], PORT),
    ],
)
def test_selectors_choose_the_text_for_all_pages_or_by_host(include, exclude, text):
    record = {"url": "https://eu.shop.example/kettle", "html": SHOP}
    document = read_one(record, include_selector=tuple(include), exclude_selector=tuple(exclude))
    assert (document.title, document.text) == ("Kettle", text)


def test_selectors_serve_a_fragment_and_a_bad_one_is_named():
    assert read_one({"text": "<p>Port</p><p class=ad>Buy</p>"}, exclude_selector=(".ad",)).text == "Port"
    with pytest.raises(SettingsError, match="exclude-selector: 'p >> \\[' is not"):
        read_one({"text": PORT}, exclude_selector=("p >> [",))


@pytest.mark.parametrize(
    ("fetched", "canonical", "url"),
    [
        ("https://m.courier.example/port?s=1", "https://courier.example/port", "https://courier.example/port"),
        ("https://courier.example/port?s=1", "/news/port", "https://courier.example/news/port"),
        (None, "https://courier.example/port", "https://courier.example/port"),
        (None, "/port", ""),
        ("https://courier.example/port", "https://courier.example/", "https://courier.example/port"),
        ("https://courier.example/port", "https://wire.example/port", "https://courier.example/port"),
        ("https://courier.example/port", "http://[", "https://courier.example/port"),
    ],
)
@pytest.mark.parametrize("tag", ['<link rel="canonical" href="{}">', '<meta property="og:url" content="{}">'])
def test_a_page_has_its_canonical_address_unless_that_cannot_be_its_own(fetched, canonical, url, tag):
    html = page("Port", PORT, head=tag.format(canonical))
    assert read_one({"url": fetched, "html": html}).url == url


def test_the_library_gives_the_text_that_is_judged():
    document = extract(SHOP, url="https://shop.example/kettle", exclude_selector="table, .ad")
    assert (document.title, document.text, document.url) == ("Kettle", PORT, "https://shop.example/kettle")
    assert extract("<html><body><div id=app></div></body></html>").text == ""
    with pytest.raises(InputError, match="error page"):
        extract(page("404 Not Found", "Sorry"))


def test_a_servers_warning_may_stand_before_a_page():
    assert read_one({"html": "Warning: the cache is cold\n" + page("Port reopens", PORT)}).text == PORT
