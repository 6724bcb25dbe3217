import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdedup.feeds.decoding import to_text
from tests.feeds.files.saved import rss, warc_response
from tests.feeds.samples import METRO, PORT, page, read_file, read_one

TRADITIONAL = "青川市軌道交通四號線今天上午開通營運。路線全長三十一公里，連接城北新區與南湖機場，市民可憑交通卡進站。"
JAPANESE = "青川市の地下鉄四号線がきょう午前に開業しました。路線は市の北部と空港を結び、およそ五十分で走ります。"
WESTERN = "Café owners in Müllheim said the “summer fee” of €40 wasn’t fair – and they’ll appeal against it on Monday."
RUSSIAN = "Порт снова открыт после шторма, который длился девять дней, сообщила во вторник администрация гавани."
KOREAN = "청천시 지하철 사호선이 오늘 오전에 개통했다. 노선은 도시 북부와 공항을 잇고 약 오십 분이 걸린다."
SAMPLES = [
    *((METRO, charset) for charset in ("utf-8", "utf-8-sig", "utf-16", "gb18030", "gbk")),
    (TRADITIONAL, "big5"),
    (TRADITIONAL, "gbk"),
    (JAPANESE, "shift_jis"),
    (JAPANESE, "euc_jp"),
    (RUSSIAN, "cp1251"),
    (KOREAN, "cp949"),
    (WESTERN, "cp1252"),
]


@pytest.mark.parametrize(("text", "charset"), SAMPLES, ids=[charset for _, charset in SAMPLES])
def test_plain_text_json_and_pages_are_read_in_any_charset(text, charset):
    assert read_one(text.encode(charset)).text == text
    assert read_one(json.dumps({"text": text}, ensure_ascii=False).encode(charset)).text == text
    assert read_one(page("News", text).encode(charset)).text == text


@pytest.mark.parametrize("declared", ["gb2312", "big5", "iso-8859-1", "shift_jis", "utf-16", "nonsense"])
def test_a_page_saved_in_utf8_keeps_its_old_declaration_without_harm(declared):
    assert read_one(page("News", METRO, head=f'<meta charset="{declared}">').encode()).text == METRO


@pytest.mark.parametrize(
    ("text", "charset"),
    [("霜冻", "gbk"), ("降溫", "big5"), ("運休", "shift_jis"), ("運休", "iso-2022-jp"), ("ПОРТ", "windows-1251")],
)
def test_a_short_page_feed_or_archived_response_is_read_as_it_declares(tmp_path, text, charset):
    html = f"<html><body><p>{text}</p></body></html>"
    files = {
        "page.html": html.replace("<body>", f'<head><meta charset="{charset}"></head><body>').encode(charset),
        "feed.xml": rss([{"id": "a", "title": "", "text": text}], charset).encode(charset),
        "crawl.warc": warc_response("u", html.encode(charset), headers=f"Content-Type: text/html; charset={charset}"),
    }
    assert [read_file(tmp_path / name, content)[0].text for name, content in files.items()] == [text] * 3


def test_a_stray_byte_does_not_change_a_page_that_declares_utf8():
    html = page("News", WESTERN[:30] + PORT, head='<meta charset="utf-8">').encode()
    assert read_one(html.replace(b"</footer>", b"\xa9\xa0</footer>")).text.startswith("Café owners in Müllheim")


@pytest.mark.parametrize("name", ["f.txt", "f.html"])
@pytest.mark.parametrize("marked", ["utf-16", "utf-8-sig"])
def test_a_byte_order_mark_outranks_a_named_charset(tmp_path, name, marked):
    assert read_file(tmp_path / name, METRO.encode(marked), charset="gbk")[0].text == METRO


@pytest.mark.parametrize("charset", [None, "gb18030"])
def test_a_file_is_decoded_as_a_whole(tmp_path, charset):
    """In GB18030, the bytes of 摘要 are valid UTF-8 too."""
    rows = read_file(tmp_path / "f.csv", f"text\n{METRO}\n摘要\n".encode("gb18030"), charset=charset)
    assert [row.text for row in rows] == [METRO, "摘要"]


@given(st.text(st.characters(codec="utf-8", min_codepoint=32)), st.sampled_from([None, "gbk", "cp1252"]))
def test_valid_utf8_is_never_misread(text, charset):
    assert to_text(text.encode(), charset) == text.removeprefix("\ufeff")


@pytest.mark.parametrize("text", ["Größe zählt", "It’s café", "What’s the cheapest way there?", "The mayor didn’t go"])
def test_a_few_western_words_are_enough(text):
    assert read_one(text.encode("cp1252")).text == text


def test_utf8_with_a_stray_byte_or_cut_short_is_still_utf8():
    data = METRO.encode()
    assert read_one(data + b"\xff" + data[:-1]).text == f"{METRO}\ufffd{METRO[:-1]}\ufffd"


@pytest.mark.parametrize(
    ("text", "charset"),
    [
        ("Łódź", "cp1250"),
        ("Größe", "cp850"),
        ("港が再開", "iso2022_jp"),
        (METRO, "utf-32"),
        ("地铁开通", "gbk"),
        ("港が再開", "shift_jis"),
        (METRO, "utf-16-le"),
        ("Port", "utf-16-le"),
        ("Port", "utf-16-be"),
        ("Порт", "utf-16-le"),
    ],
)
def test_a_named_charset_settles_what_bytes_cannot(text, charset):
    assert read_one(text.encode(charset), charset=charset).text == text
