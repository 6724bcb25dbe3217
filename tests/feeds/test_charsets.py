import json

import pytest

from tests.feeds.samples import METRO, page, read_one

TRADITIONAL = "青川市軌道交通四號線今天上午開通營運。路線全長三十一公里，連接城北新區與南湖機場，市民可憑交通卡進站。"
JAPANESE = "青川市の地下鉄四号線がきょう午前に開業しました。路線は市の北部と空港を結び、およそ五十分で走ります。"
WESTERN = "Café owners in Müllheim said the “summer fee” of €40 wasn’t fair – and they’ll appeal against it on Monday."
RUSSIAN = "Порт снова открыт после шторма, который длился девять дней, сообщила во вторник администрация гавани."
SAMPLES = [
    *((METRO, charset) for charset in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "gb18030", "gbk")),
    (TRADITIONAL, "big5"),
    (TRADITIONAL, "gbk"),
    (JAPANESE, "shift_jis"),
    (JAPANESE, "euc_jp"),
    (RUSSIAN, "cp1251"),
    *((WESTERN, charset) for charset in ("cp1252", "utf-16-le", "utf-16-be")),
]


@pytest.mark.parametrize(("text", "charset"), SAMPLES, ids=[charset for _, charset in SAMPLES])
def test_plain_text_json_and_pages_are_read_in_any_charset(text, charset):
    assert read_one(text.encode(charset)).text == text
    assert read_one(json.dumps({"text": text}, ensure_ascii=False).encode(charset)).text == text
    assert read_one(page("News", text).encode(charset)).text == text


@pytest.mark.parametrize("declared", ["utf-8", "gb2312", "big5", "iso-8859-1", "shift_jis", "utf-16", "nonsense"])
@pytest.mark.parametrize(
    ("text", "charset"),
    [(METRO, "utf-8"), (METRO, "gbk"), (TRADITIONAL, "big5"), (JAPANESE, "shift_jis"), (WESTERN, "cp1252")],
    ids=["utf-8", "gbk", "big5", "shift_jis", "cp1252"],
)
def test_the_bytes_outrank_what_a_page_declares(text, charset, declared):
    assert read_one(page("News", text, head=f'<meta charset="{declared}">').encode(charset)).text == text


@pytest.mark.parametrize(
    ("text", "charset"),
    [("地铁开通", "gbk"), ("港が再開", "shift_jis"), ("Größe zählt", "cp1252"), ("It’s café", "cp1252")],
)
def test_a_few_words_are_enough(text, charset):
    assert read_one(text.encode(charset)).text == text


def test_utf8_with_a_stray_byte_or_cut_short_is_still_utf8():
    assert read_one(b"\xff" + METRO.encode()[:-1]).text == f"\ufffd{METRO[:-1]}\ufffd"


def test_a_declared_or_chosen_charset_settles_what_bytes_cannot():
    value = "Łódź".encode("cp1250")
    assert read_one(value, headers=[("Content-Type", b"text/plain; charset=windows-1250")]).text == "Łódź"
    assert read_one(value, charset="cp1250").text == "Łódź"
    assert read_one(METRO.encode("utf-16-le"), charset="utf-16-le").text == METRO
