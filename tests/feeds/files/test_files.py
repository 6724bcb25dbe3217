import bz2
import csv
import gzip
import json
import lzma
import random
import sys
from importlib import import_module

import pytest

from streamdedup.errors import InputError
from streamdedup.feeds.files.reading import read_batches
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.files.saved import LINES, RECORDS, ROWS, as_records, parquet, rss, table, workbook
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines, page, read_file

zstd = import_module("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")

COLUMNS = {name: [record[name] for record in RECORDS] for name in ROWS[0]}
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
    "pzstd.zst": b"\x50\x2a\x4d\x18\4\0\0\0size" + zstd.compress(LINES.encode()),
    "unpacked-by-a-browser.jsonl.gz": LINES,
    "gbk-array.json": json.dumps(RECORDS, ensure_ascii=False).encode("gbk"),
    "columns.json": json.dumps(COLUMNS),
    "columns-in-a-field.json": json.dumps({"status": "ok", "data": COLUMNS}),
    "frame-by-columns.json": json.dumps({name: dict(enumerate(column)) for name, column in COLUMNS.items()}),
    "frame-by-index.json": json.dumps(dict(enumerate(RECORDS))),
    "frame-split.json": json.dumps({"columns": ROWS[0], "index": [0, 1, 2], "data": ROWS[1:]}),
    "news.parquet": parquet(RECORDS, row_group_size=2),
    "parquet.gz": gzip.compress(parquet(RECORDS)),
    "news.xlsx": workbook({"News": [["Text"], [], ["ID", " Title", "TEXT "], *ROWS[1:], [], ROWS[0]]}),
    "workbook-with-no-suffix": workbook({"News": ROWS}),
    "really-a-table.xls": table("\t"),
    "rss.xml": rss(RECORDS),
    "gbk.rss": rss(RECORDS, "gb2312").encode("gbk"),
    "utf16.xml": rss(RECORDS).encode("utf-16"),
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
def test_where_blocks_end_changes_nothing(tmp_path, name):
    for size in random.Random(1).sample(range(16, 400), 25):
        assert as_records(read_file(tmp_path / name, SAME_FEED[name], block_bytes=size)) == RECORDS, size


@pytest.mark.parametrize("charset", ["utf-16", "utf-16-le", "gb2312"])
def test_a_named_charset_serves_each_text_format(tmp_path, charset):
    codec = "gbk" if charset == "gb2312" else "utf-16-le"
    for name, content in {"f.txt": "镕基", "f.csv": "text\n镕基", "f.jsonl": '{"text": "镕基", "n": NaN}'}.items():
        assert read_file(tmp_path / name, content.encode(codec), charset=charset)[0].text == "镕基"


def test_a_stray_line_in_a_utf8_file_is_read_by_itself(tmp_path):
    line = json_lines([{"text": METRO}])
    documents = read_file(tmp_path / "f", line.encode("gbk") + 9 * line.encode())
    assert [document.text for document in documents] == [METRO] * 10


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


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("absent", None, "No such file"),
        ("f.csv", "ref,story\n1,x\n", "has: ref, story; name the column with --text-field"),
        ("f.csv", "text,text\n1,x\n", "two columns are named text"),
        ("sitemap.xml", '<?xml version="1.0"?>\n<urlset/>', "not an RSS or Atom feed"),
        ("f.csv", table().encode("utf-16-le"), "such as UTF-16, set --charset"),
        ("f.csv", "id,1,2\ntitle,a,b\ntext,c,d\n", "names down the first column"),
        ("f.bin", random.Random(1).randbytes(5000), "binary"),
    ],
    ids=["absent", "no column", "two columns", "other XML", "unmarked UTF-16", "transposed", "binary"],
)
def test_a_file_that_cannot_be_read_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_file(tmp_path / name, content)


@pytest.mark.parametrize(
    "content",
    [json.dumps(RECORDS).encode(), json.dumps({"articles": RECORDS}).encode(), gzip.compress(LINES.encode())],
    ids=["array", "wrapper", "gzip"],
)
def test_a_file_cut_short_gives_what_it_has_and_then_fails(tmp_path, content):
    (path := tmp_path / "f").write_bytes(content[:-30])
    batches = read_batches([path], FeedSettings())
    assert as_records(next(batches)) == RECORDS[:2]
    with pytest.raises(InputError, match="cut short"):
        next(batches)


@pytest.mark.parametrize("name", ["f.jsonl", "f.csv", "f"])
@pytest.mark.parametrize("content", ["", "\n\n", "\ufeff"])
def test_an_empty_file_has_no_records(tmp_path, name, content):
    assert read_file(tmp_path / name, content) == []
