import base64
import gzip
import json
import logging

import pytest

from streamdedup.errors import SettingsError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord
from tests.feeds.samples import METRO, PORT, page, read_one

URL = "https://example.org/port"
ROW = {"id": 12, "title": "Port reopens", "body": PORT}


def test_id_title_and_text_are_read_unaided():
    document = read_one({"id": "a", "title": "Port reopens", "text": PORT, "body": "other"}, timestamp=5)
    assert document == Document("a", PORT, "Port reopens", 5, "", "news:0:7")


@pytest.mark.parametrize(
    ("record", "id"),
    [
        ({}, "news:0:7"),
        ({"url": URL}, "news:0:7"),
        ({"id": 0}, "0"),
        ({"_id": {"$oid": "5f"}}, "5f"),
        ({"ID": "x"}, "x"),
    ],
)
def test_the_id_is_the_records_own_or_else_its_place(record, id):
    assert read_one({"text": PORT, **record}).id == id


def test_very_long_ids_are_shortened_and_stay_distinct():
    one, other = (read_one({"id": "长" * 9000 + end, "text": PORT}).id for end in "ab")
    assert one != other
    assert len(one.encode()) <= 4096


@pytest.mark.parametrize(
    ("record", "id"),
    [
        ({"url": URL, "crawlid": "job", "status_code": 200, "body": page("Port reopens", PORT)}, URL),
        ({"url": URL, "body": base64.encodebytes(page("Port reopens", PORT).encode()).decode()}, URL),
        ({"url": URL, "title": "Port reopens", "description": "d", "maintext": PORT, "date_publish": "None"}, URL),
        ({"url": URL, "title": "Port reopens", "description": PORT, "maintext": None}, URL),
        ({"url": URL, "title": "Port reopens", "content": PORT}, URL),
        ({"id": "rss", "title": "Port reopens", "description": PORT}, "rss"),
        ({"before": None, "after": ROW, "op": "c"}, "12"),
        ({"schema": {}, "payload": {"before": {"body": "old"}, "after": ROW, "op": "u"}}, "12"),
        ({"after": json.dumps(ROW), "op": "c"}, "12"),
        ({"_id": "e1", "_source": {"headline": "Port reopens", "articleBody": PORT}}, "e1"),
        (json.dumps(ROW), "12"),
    ],
)
def test_crawler_and_change_records_are_read_unaided(record, id):
    document = read_one(record)
    assert (document.id, document.title, document.text) == (id, "Port reopens", PORT)


def test_a_debezium_delete_is_told_apart_from_a_bad_record():
    assert read_one({"payload": {"before": ROW, "after": None, "op": "d"}}).code == "deleted"


@pytest.mark.parametrize(
    ("paths", "record"),
    [
        (("a.b",), {"a": {"b": PORT}}),
        (("a.b",), {"a.b": PORT}),
        (("a.1",), {"a": ["no", PORT]}),
        (("a.p",), {"a": [{"p": line} for line in PORT.splitlines()]}),
        (("a",), {"a": PORT.splitlines()}),
        (("a",), {"a": {"rendered": PORT, "protected": False}}),
        (("gone", "blank", "null", "a"), {"blank": " ", "null": None, "a": PORT}),
        (("full story",), {"Full_Story": PORT}),
        (("after.story",), {"payload": {"after": {"story": PORT}, "op": "c"}}),
    ],
)
def test_text_is_found_by_path_with_fallbacks(paths, record):
    assert read_one(record, text_field=paths).text == PORT


@pytest.mark.parametrize(
    ("path", "key", "id"),
    [
        ("@key", b"k1", "k1"),
        ("@key.id", b'{"id": 4}', "4"),
        ("@key", b'{"schema": {}, "payload": {"id": 4}}', "4"),
        ("@key", b"\0\0\0\0\0\0\1\2", "0000000000000102"),
        ("@key", None, "news:0:7"),
        ("@header.ref", None, "last"),
    ],
)
def test_fields_come_from_the_key_or_a_header(path, key, id):
    headers = [("ref", b"first"), ("empty", None), ("ref", b"last")]
    assert read_one(PORT.encode(), key=key, headers=headers, id_field=(path,)).id == id


def test_a_record_without_its_scope_is_not_compared_with_anyone():
    assert read_one({"text": PORT, "site": {"tenant": 7}}, scope_field=("site.tenant",)).scope == "7"
    assert read_one({"text": PORT}, scope_field=("tenant",)).code == "no-scope"


def test_base64_bodies_may_be_compressed_and_in_any_charset():
    body = base64.urlsafe_b64encode(gzip.compress(METRO.encode("gbk"))).decode().rstrip("=")
    assert read_one({"text": body}, base64=True).text == METRO
    assert read_one({"text": PORT}, base64=True).reason == "the text field is not base64"


def test_a_missing_text_field_lists_the_fields_there_are():
    rejection = read_one({"id": "a", "headline": "Port reopens", "story": PORT})
    assert (rejection.id, rejection.code) == ("a", "no-text")
    assert "id, headline, story" in rejection.reason
    assert "Marlow" not in rejection.reason


def test_a_story_in_an_unknown_field_is_not_judged_by_its_title():
    record = {"title": "Daily briefing", "url": URL + "x" * 300, "parts": [{"words": PORT}]}
    assert "title, url, parts" in read_one(record).reason
    assert "no field part;" in read_one(record, text_field=("part",)).reason
    assert read_one(record | {"parts": []}).title == "Daily briefing"


def test_matching_on_the_address_leaves_the_title_out():
    document = read_one({"url": URL, **ROW}, text_field=("url",))
    assert (document.title, document.text) == ("", URL)


@pytest.mark.parametrize("text", [None, "", " \n" * 99, [], {}, True, "<p> </p>", "&nbsp;" * 99])
def test_a_title_is_enough_but_blank_text_is_not(text):
    assert read_one({"text": text}).code == "no-text"
    assert read_one({"text": text, "title": "Port reopens"}).title == "Port reopens"


@pytest.mark.parametrize("text", ["[Video] Port reopens", '"We are open" says port', "2024", "nullified", PORT])
def test_what_is_not_json_is_plain_text(text):
    assert read_one(text.encode()).text == text


@pytest.mark.parametrize(
    ("value", "settings"),
    [
        (b'{"text": "cut', {}),
        (b"[1, 2]", {}),
        (bytes(range(1, 256)), {}),
        (gzip.compress(PORT.encode())[:40], {}),
        (b"a log line", {"format": "json"}),
        (b"a log line", {"text_field": ("body",)}),
    ],
)
def test_broken_values_are_malformed(value, settings):
    assert read_one(value, **settings).code == "malformed"


def test_format_text_leaves_json_unparsed():
    assert read_one(b'{"a": 1}', format="text").text == '{"a": 1}'


def test_json_as_python_and_javascript_write_it_is_read():
    document = read_one(b'{"id": "\\ud83d", "title": NaN, "text": "a\\u0000b\tc \\udc00 \\ud83c\\udf89 \\\\ud800"}')
    assert (document.id, document.title, document.text) == ("\ufffd", "", "a\0b\tc \ufffd 🎉 \\ud800")


@pytest.mark.parametrize(
    "value",
    [b"x" * 300_001, gzip.compress(b"x" * 10_000_000), b'{"text":' + b"[" * 100_000 + b"]" * 100_000 + b"}"],
    ids=["size", "decompressed size", "nesting"],
)
def test_a_record_past_a_limit_is_too_large(value):
    assert read_one(value, max_record_size=300_000).code == "too-large"


def test_the_log_says_once_which_fields_were_chosen(caplog):
    raws = [RawRecord(json.dumps({"url": URL, "content": PORT, f"extra{n}": 1}).encode(), "s") for n in range(5)]
    with caplog.at_level(logging.INFO, "streamdedup"), RecordReader(FeedSettings()) as reader:
        reader.read(raws)
        reader.read(raws)
    assert caplog.messages == ["fields chosen: text from content; id from url"]


@pytest.mark.parametrize(
    "settings",
    [
        {"charset": "klingon"},
        {"charset": "hex"},
        {"time_zone": "Mars/Base"},
        {"workers": 0},
        {"id_field": ("@header",)},
    ],
)
def test_a_bad_setting_is_named(settings):
    with pytest.raises(SettingsError, match=next(iter(settings)).replace("_", "-")):
        FeedSettings(**settings)
