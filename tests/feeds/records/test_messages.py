import base64
import gzip
import json
import logging
import shlex

import pytest

from streamdedup.errors import SettingsError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord
from tests.feeds.samples import METRO, PORT, page, read_one

URL = "https://example.org/port"
STORY_300 = PORT[:300].encode()
AVRO = b"\x02a\xd8\x04" + STORY_300
NOW = 1_714_577_400_000
ROW = {"id": 12, "title": "Port reopens", "body": PORT}


def test_id_title_and_text_are_read_unaided():
    document = read_one({"id": "a", "title": "Port reopens", "text": PORT, "body": "other"}, timestamp=NOW)
    assert document == Document("a", PORT, "Port reopens", NOW, "", "news:0:7")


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
        ({"url": URL, "title": "Port reopens", "description": "d", "maintext": PORT, "text": None}, URL),
        ({"url": URL, "title": "Port reopens", "description": PORT, "maintext": "", "text": ""}, URL),
        ({"url": URL, "title": "Port reopens", "content": PORT}, URL),
        ({"url": URL, "title": "Port reopens", "description": "The Courier", "markdown": PORT}, URL),
        ({"url": URL, "title": "Port reopens", "markdown": "other", "content": PORT}, URL),
        ({"id": "feed", "title": "Port reopens", "summary": "other", "content_text": PORT}, "feed"),
        ({**ROW, "__deleted": "false", "__op": "u"}, "12"),
        ({"_id": {"_data": "82"}, "operationType": "insert", "fullDocument": {**ROW, "_id": 12}}, "12"),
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


@pytest.mark.parametrize(
    "record",
    [
        {"payload": {"before": ROW, "after": None, "op": "d"}},
        {**ROW, "__deleted": "true"},
        {**ROW, "__deleted": True},
        {**ROW, "__deleted": {"string": "true"}},
        {"schema": {}, "payload": {**ROW, "__op": "d"}},
        {"_id": {"_data": "82"}, "operationType": "delete", "documentKey": {"_id": {"$oid": "5f"}}},
        {"schema": {}, "payload": json.dumps({"operationType": "delete", "fullDocumentBeforeChange": ROW})},
        {"database": "news", "table": "story", "type": "delete", "data": ROW},
        {"database": "news", "table": "story", "type": "DELETE", "data": [ROW]},
    ],
)
def test_a_delete_is_told_apart_from_a_story_and_from_a_bad_record(record):
    assert read_one(record).code == "deleted"


@pytest.mark.parametrize(
    ("parts", "text"),
    [
        (["Port ", {"type": "bold", "text": "reopens"}, " today"], "Port reopens today"),
        ([{"type": "text_link", "text": "Port", "href": URL}, {"type": "plain", "text": "opens"}], "Port\nopens"),
        ([{"type": "text/html", "language": None, "base": URL, "value": "Port"}], "Port"),
        ([{"text": "Port", "html": "<b>Port</b>"}, {"src": URL, "caption": "The new quay"}], "Port\nThe new quay"),
        ({"lead": "Port reopens", "rest": ["Ferries run", "港口"], "lang": "en"}, "Port reopens\nFerries run\n港口"),
        ([{"type": "p", "children": [{"type": "b", "children": [{"text": "Port"}]}]}, {"type": "rule"}], "Port"),
        ([[[[[[["Port"]]]]], "opens"]], "Port\nopens"),
    ],
)
def test_a_text_given_in_parts_loses_none(parts, text):
    assert read_one({"text": parts}).text == text


def test_a_path_to_the_styled_runs_of_a_text_keeps_the_plain_ones():
    record = {"runs": ["Port ", {"type": "bold", "text": "reopens"}]}
    assert read_one(record, text_field=("runs.text",)).text == "Port reopens"


@pytest.mark.parametrize(
    ("record", "url", "outlet"),
    [
        ({}, "", ""),
        ({"url": "https://ann@WWW.Example.org:8443/a?b"}, "https://ann@WWW.Example.org:8443/a?b", "example.org"),
        ({"id": URL}, URL, "example.org"),
        ({"link": {"rel": "alternate", "href": URL}}, URL, "example.org"),
        ({"url": URL, "site": "Courier", "source": "Wire"}, URL, "Courier"),
        ({"url": URL, "site": " ", "source": {"id": None, "name": "Wire"}}, URL, "Wire"),
        ({"url": URL, "source": {"connector": "mysql", "name": "db1"}}, URL, "example.org"),
        ({"source": "https://wire.example/feed"}, "", "wire.example"),
        ({"url": "http://[broken", "site": [[{}]]}, "http://[broken", ""),
        ({"url": True, "site": "x" * 5000}, "", "x" * 200),
    ],
)
def test_the_address_and_the_outlet_are_read_and_never_refused(record, url, outlet):
    document = read_one({"text": PORT, **record})
    assert (document.url, document.outlet) == (url, outlet)


def test_a_named_outlet_field_falls_back_to_the_host():
    record = {"text": PORT, "url": URL, "source": "an app", "user": {"name": "Courier"}}
    assert read_one(record, outlet_field=("user.name",)).outlet == "Courier"
    assert read_one(record, outlet_field=("paper",)).outlet == "example.org"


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
        ("@key", bytes(range(200, 216)), bytes(range(200, 216)).hex()),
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


def test_a_list_of_scopes_gives_a_document_in_each_in_order():
    document = read_one({"text": PORT, "tenants": ["b", 7, " ", None, "é", " b ", "e\u0301"]}, scope_field=("tenants",))
    assert [(each.scope, each.text, each.more_scopes) for each in document.in_each_scope()] == [
        (scope, PORT, ()) for scope in ("b", "7", "é")
    ]
    by_path = read_one({"text": PORT, "to": [{"id": 1}, {"id": 2}]}, scope_field=("to.id",))
    assert [each.scope for each in by_path.in_each_scope()] == ["1", "2"]


def test_a_list_of_scopes_may_be_neither_empty_nor_past_the_limit():
    empty, full, over = (read_one({"text": PORT, "to": list(range(n))}, scope_field=("to",)) for n in (0, 1000, 1001))
    assert (empty.code, len(full.in_each_scope()), over.code) == ("no-scope", 1000, "no-scope")
    assert "limit of 1,000" in over.reason


def test_a_plus_joins_fields():
    record = {"state": "down", "Host": "db-1", "more": {"port": 5432}, "day": "2024-05-01", "at": "08:00", "c++": "x"}
    document = read_one(record, text_field=("state+gone+host+more.port",), time_field=("day+at",))
    assert (document.text, document.time) == ("down\ndb-1\n5432", 1_714_550_400_000)
    assert read_one(record, text_field=("gone+lost", "c++"), key_field=("host+more.port",)).key == "db-1 5432"
    assert read_one(record, text_field=("gone+lost", "c++")).text == "x"


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x, {"a": "b", "c": "d"}], lambda x: {"in": x, "n": 1}])
@pytest.mark.parametrize(
    "beside", [{}, {"type": "check"}, {"type": "check", "text": "Disk is full"}, {"title": "Disk"}]
)
def test_a_named_object_keeps_its_one_word_values(wrap, beside):
    fields = [{"host": "db1", "up": False, "used": 93}, {"host": "db2", "up": False, "used": 93}]
    fields += [{"host": "db1", "up": True, "used": 93}, {"host": "db1", "up": False, "used": 39}]
    assert len({read_one({"event": wrap(each | beside)}, text_field=("event",)).text for each in fields}) == 4


def test_a_named_rich_text_is_read_without_its_styling():
    run = {"type": "text", "text": "Port", "marks": [{"type": "bold"}]}
    document = {"type": "doc", "content": [{"type": "heading", "attrs": {"level": 2}, "content": [run]}]}
    assert read_one({"story": document}, text_field=("story",)).text == "Port"


def test_base64_bodies_may_be_compressed_and_in_any_charset():
    body = base64.urlsafe_b64encode(gzip.compress(METRO.encode("gbk"))).decode().rstrip("=")
    assert read_one({"text": body}, base64=True).text == METRO
    assert read_one({"text": PORT}, base64=True).reason == "the text field is not base64"


def test_a_missing_text_field_lists_the_fields_there_are():
    rejection = read_one({"id": "a", "headline": "Port reopens", "story": PORT})
    assert (rejection.id, rejection.code) == ("a", "no-text")
    assert "id, headline, story" in rejection.reason
    assert "Marlow" not in rejection.reason


@pytest.mark.parametrize(
    "record",
    [
        {"teaser": "The port has reopened at last", "the story": PORT},
        {"title": "Port reopens", "item": {"blocks": [{"kind": "p", "words": line} for line in PORT.splitlines()]}},
        {"payload": {"after": {"story": PORT}, "op": "c"}},
    ],
)
def test_the_advice_for_a_missing_text_leads_to_the_story(record):
    path = shlex.split(read_one(record).reason.partition("try --text-field")[2])[0]
    assert read_one(record, text_field=(path,)).text == PORT


def test_the_advice_for_a_list_of_records_is_to_send_them_apart():
    reason = read_one({"hits": [{"_id": n, "_source": {"content": PORT}} for n in range(2)]}).reason
    assert "whole JSON file, try --text-field hits._source.content" in reason
    assert "send each record as one of its own" in reason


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


@pytest.mark.parametrize(
    ("value", "headers", "named"),
    [
        (b"\3\0" + b"0123456789abcdef" + AVRO, [], "Glue"),
        (b"\0" + (5).to_bytes(8) + AVRO, [], "Apicurio"),
        (b"\x08port", [("apicurio.value.globalId", (5).to_bytes(8))], "Apicurio"),
        (b"\x0a\x01a\x12\xac\x02" + STORY_300, [], "Protobuf"),
        (b"\x0a\xac\x02" + STORY_300, [], "Protobuf"),
        (b"\x08\x07\x12\x0cPort reopens", [], "Protobuf"),
        (AVRO, [], "Avro"),
    ],
)
def test_serialised_values_are_not_judged_as_text(value, headers, named):
    assert named in read_one(value, headers=headers).reason


@pytest.mark.parametrize("frame", [b"\3\0" + bytes(range(16)), b"\0" + (5).to_bytes(8)])
def test_json_in_another_registrys_frame_is_read(frame):
    assert read_one(frame + json.dumps(ROW).encode()).text == PORT


@pytest.mark.parametrize("text", [f"\x02{PORT}\x03", f"\n{PORT}", "\n " + "x" * 32, "\tnine long"])
def test_a_text_that_starts_with_a_control_character_is_still_text(text):
    assert read_one(text.encode()).text == text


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


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_record_of_millions_of_objects_is_refused_unread(pack):
    assert read_one(pack(b'{"text": [' + b"{}," * 2_000_000 + b"{}]}")).code == "too-large"


def test_a_part_of_a_batch_is_bounded_by_its_size_once_decompressed():
    values = [gzip.compress(json.dumps({"id": n, "text": "word " * 20_000}).encode()) for n in range(10)]
    raws = [RawRecord(value, "s") for value in values]
    with RecordReader(FeedSettings()) as reader:
        assert [document.id for document in reader.read_some(raws, most_bytes=250_000).results] == ["0", "1", "2"]
        assert len(reader.read_some(raws, most_bytes=1, seconds=0).results) == 1
        assert [document.id for document in reader.read(raws * 20)] == [str(n) for n in range(10)] * 20


def test_other_fields_can_be_named_for_one_batch():
    raws = [RawRecord(json.dumps({"text": "usual", "story": PORT}).encode(), "s")]
    with RecordReader(FeedSettings()) as reader:
        assert reader.read(raws, settings=FeedSettings(text_field=("story",)))[0].text == PORT
        assert reader.read(raws)[0].text == "usual"


def test_a_quiet_reader_logs_nothing(caplog):
    with caplog.at_level(logging.INFO), RecordReader(FeedSettings(time_field=("at",)), quiet=True) as reader:
        reader.read([RawRecord(PORT.encode(), "s")])
    assert (caplog.messages, reader.unreadable_times) == ([], 1)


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
