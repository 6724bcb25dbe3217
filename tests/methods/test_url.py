import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdedup import Deduplicator, Document, MatchSettings
from streamdedup.text.urls import canonical_url

URL = "https://news.example/Ports/17?page=2&sort=new"


@pytest.mark.parametrize(
    ("other", "is_same"),
    [
        ("HTTP://WWW.News.Example:80/Ports/17?sort=new&utm_source=feed&page=2&fbclid=x#comments", True),
        ("https://news.example/%50orts/17?page=2&sort=new", True),
        ("https://news.example/ports/17?page=2&sort=new", False),
        ("https://news.example/Ports/17?page=3&sort=new", False),
        (f"{URL}&ref=9", False),
        (f"{URL}#/another/page", False),
        ("https://[broken/", False),
        ("https://news.example/\ud800", False),
    ],
)
def test_one_message_passes_for_each_address(other, is_same):
    with Deduplicator(match=MatchSettings(method="url")) as dedup:
        dedup.check("one text", id=URL)
        as_id, as_url, as_text = Document(other, "two"), Document("b", "two", url=other), Document("c", other)
        assert [verdict.is_duplicate for verdict in dedup.query_many([as_id, as_url, as_text])] == [is_same] * 3


@given(st.from_regex(r"https?://(www\.)?[a-z.]{1,6}(/[a-zA-Z.,~_-]{0,3}){0,4}", fullmatch=True))
def test_an_anchor_never_changes_an_address(url):
    """The first takes the shortcut for plain addresses, and the second is parsed."""
    assert canonical_url(url) == canonical_url(f"{url}#top")
