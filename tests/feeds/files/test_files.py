import bz2
import csv
import gzip
import io
import json
import lzma
import random
import sys
from importlib import import_module

import pytest

from streamdedup.errors import InputError
from streamdedup.feeds.files import streams
from streamdedup.feeds.files.files import read_batches
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines, page, read_file

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

RECORDS = [
    {"id": "a", "title": 'Port "reopens"; at last', "text": PORT},
    {"id": "b", "title": "地铁开通", "text": METRO},
    {"id": "c", "title": "Drones [trial], {1} \\", "text": ORCHARD},
]
LINES = json_lines(RECORDS)


def table(separator=",", header=("id", "title", "text"), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows([header, *(record.values() for record in RECORDS)])
    return text.getvalue()


def as_records(documents):
    return [{"id": document.id, "title": document.title, "text": document.text} for document in documents]


SAME_FEED = {
    "plain.jsonl": LINES,
    "no-suffix": LINES,
    "lines.txt": LINES,
    "crlf-and-blanks.jsonl": "\r\n" + LINES.replace("\n", "\r\n \r\n").rstrip(),
    "cr.jsonl": LINES.replace("\n", "\r"),
    "bom.jsonl": LINES.encode("utf-8-sig"),
    "utf16.jsonl": LINES.encode("utf-16"),
    "gbk.jsonl": LINES.encode("gbk"),
    "array.json": json.dumps(RECORDS),
    "array-named-otherwise.jsonl": json.dumps(RECORDS, indent=2, ensure_ascii=False),
    "scrapy.json": "[\n" + ",\n".join(map(json.dumps, RECORDS)) + "\n]",
    "jq.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS),
    "wrapped.json": json.dumps({"status": "ok", "paging": {"n": 1}, "articles": RECORDS, "next": None}),
    "titled.json": json.dumps({"title": "Courier", "description": "News", "items": RECORDS, "tags": [{}]}, indent=1),
    "plain.csv": table(),
    "cr.csv": table(lineterminator="\r", quoting=csv.QUOTE_ALL),
    "pasted.json": f"```json\n{json.dumps(RECORDS, indent=1)}\n```\n",
    "table-with-no-suffix": table("\t"),
    "semicolons.csv": ("sep=;\r\n" + table(";", quoting=csv.QUOTE_ALL)).encode("utf-8-sig"),
    "title-above.csv": "Text,,\r\nExported in May,,\r\n,,\r\n" + table(header=("ID", " Title", "TEXT ")) + ",,\r\n\r\n",
    "excel-unicode.txt": table("\t").encode("utf-16"),
    "gbk.csv": table("|", header=("id", "标题", "正文")).encode("gbk"),
    "two-members.jsonl.gz": gzip.compress(LINES.encode()[:99]) + gzip.compress(LINES.encode()[99:]),
    "two-frames.zst": zstd.compress(LINES.encode()[:99]) + zstd.compress(LINES.encode()[99:]),
    "table.csv.bz2": bz2.compress(table().encode()),
    "array.xz": lzma.compress(json.dumps(RECORDS).encode()),
}


@pytest.mark.parametrize("name", SAME_FEED)
def test_one_feed_saved_in_many_ways_reads_the_same(tmp_path, name):
    assert as_records(read_file(tmp_path / name, SAME_FEED[name])) == RECORDS


@pytest.mark.parametrize(
    "name",
    [
        "plain.jsonl",
        "utf16.jsonl",
        "array.json",
        "jq.json",
        "title-above.csv",
        "two-members.jsonl.gz",
        "two-frames.zst",
    ],
)
def test_where_blocks_end_changes_nothing(tmp_path, monkeypatch, name):
    for size in random.Random(1).sample(range(16, 400), 25):
        monkeypatch.setattr(streams, "BLOCK_BYTES", size)
        assert as_records(read_file(tmp_path / name, SAME_FEED[name])) == RECORDS, size


def test_a_record_with_a_list_of_texts_is_not_taken_for_a_wrapper(tmp_path):
    record = {"comments": [{"text": "first"}], "text": PORT}
    assert [document.text for document in read_file(tmp_path / "one.json", json.dumps(record))] == [PORT]


def test_what_follows_a_wrapper_is_not_passed_over(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", len(first := json.dumps({"articles": RECORDS[:2]}) + "\n"))
    assert as_records(read_file(tmp_path / "f.json", first + json.dumps(RECORDS[2]))) == RECORDS


def test_each_line_may_have_its_own_charset(tmp_path):
    line = json_lines([{"text": METRO}])
    assert [document.text for document in read_file(tmp_path / "f", line.encode("gbk") + line.encode())] == [METRO] * 2


@pytest.mark.parametrize("bad", ['{"text": "cut', '{"text": "x",', "{", "[1, 2]", "a log line", "x" * 9000])
def test_a_bad_line_costs_only_itself_even_when_first(tmp_path, bad):
    results = read_file(tmp_path / "f.jsonl", f"{bad}\n{LINES}\n{bad}\n", max_record_size=2000)
    assert [result.id.removeprefix(str(tmp_path)) for result in results] == ["/f.jsonl:1", "a", "b", "c", "/f.jsonl:6"]
    assert results[0].code == results[-1].code == ("too-large" if len(bad) > 2000 else "malformed")


def test_a_text_file_is_a_message_a_line_unless_told_otherwise(tmp_path):
    path = tmp_path / "headlines.txt"
    documents = read_file(path, "Port reopens, at last\n\n{Live} Drones fly\n")
    assert [(d.id, d.text.strip()) for d in documents] == [
        (f"{path}:1", "Port reopens, at last"),
        (f"{path}:3", "{Live} Drones fly"),
    ]
    assert [document.id for document in read_file(path, format="whole-file")] == [str(path)]


def test_a_folder_is_a_message_a_file_in_natural_order(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "10.txt").write_text(ORCHARD)
    (tmp_path / "2.html").write_bytes(page("地铁", METRO).encode("gbk"))
    (tmp_path / ".DS_Store").write_bytes(b"\0\0\0\1")
    (tmp_path / "sub" / "feed.jsonl").write_text(json_lines(RECORDS[:1]))
    found = [(document.id, document.text) for document in read_file(tmp_path)]
    assert found == [(str(tmp_path / "2.html"), METRO), (str(tmp_path / "10.txt"), ORCHARD), ("a", PORT)]


def test_stray_quotes_and_separators_do_not_swallow_other_rows(tmp_path):
    rows = 'id\ttext\n1\t"Open" says port\n2\t"Never closed\n3\ttoo\tmany\n4\tfine\n'
    one, two, three, four = read_file(tmp_path / "f.tsv", rows)
    assert (one.text, two.text, four.text) == ('"Open" says port', '"Never closed', "fine")
    assert three.id.endswith("f.tsv:4")
    assert "3 cells" in three.reason


def warc_record(kind, url, payload, content_type="application/http; msgtype=response"):
    head = f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: 1970-01-02T00:00:00Z\r\n"
    return (
        f"{head}Content-Type: {content_type}\r\nContent-Length: {len(payload)}\r\n\r\n".encode() + payload + b"\r\n\r\n"
    )


def warc_response(url, body, status=200, headers="Content-Type: text/html"):
    return warc_record("response", url, f"HTTP/1.1 {status} X\r\n{headers}\r\n\r\n".encode() + body)


WARC = [
    warc_record("request", "u0", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"),
    warc_response("u1", gzip.compress(page("地铁", METRO).encode("gbk")), headers="Content-Encoding: gzip"),
    warc_response("u2", b"\x89PNG", headers="Content-Type: image/png"),
    warc_response("u3", b"moved", 301),
    warc_response("u4", page("Gone", PORT).encode(), 404),
    warc_record("conversion", "u5", PORT.encode(), "text/plain"),
]


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_warc_gives_its_pages_by_url(tmp_path, pack):
    story, gone, text = read_file(tmp_path / "crawl.warc", b"".join(map(pack, WARC)), time_field=("date",))
    assert (story.id, story.text, story.time) == ("u1", METRO, 86_400_000)
    assert (gone.id, gone.code, text.id, text.text) == ("u4", "placeholder", "u5", PORT)


def test_a_page_cut_short_in_a_warc_is_not_judged(tmp_path):
    assert read_file(tmp_path / "crawl.warc", b"".join(WARC)[:-50])[-1].code == "malformed"


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "No such file"),
        ("f.csv", "ref,story\n1,x\n", "has: ref, story; name the column with --text-field"),
        ("f.csv", "text,text\n1,x\n", "two columns are named text"),
        ("f.xlsx", b"PK\3\4" + bytes(range(99)), "save it as CSV"),
        ("f.bin", random.Random(1).randbytes(5000), "binary"),
    ],
    ids=["absent", "no column", "two columns", "workbook", "binary"],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path / name, content)


@pytest.mark.parametrize(
    "content", [json.dumps(RECORDS).encode()[:-30], gzip.compress(LINES.encode())[:-30]], ids=["array", "gzip"]
)
def test_a_file_cut_short_gives_what_it_has_and_then_fails(tmp_path, content):
    (path := tmp_path / "f").write_bytes(content)
    batches = read_batches([path], FeedSettings())
    assert as_records(next(batches)) == RECORDS[:2]
    with pytest.raises(InputError, match="cut short"):
        next(batches)


@pytest.mark.parametrize("name", ["f.jsonl", "f.csv", "f"])
@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff"])
def test_an_empty_file_has_no_records(tmp_path, name, content):
    assert read_file(tmp_path / name, content) == []
