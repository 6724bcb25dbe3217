import gzip
import zlib

import pytest

from tests.feeds.files.saved import skipped_in, warc_record, warc_response
from tests.feeds.samples import METRO, PORT, page, read_file

WARC = [
    warc_record("request", "u0", b"GET / HTTP/1.1\r\n\r\n", "application/http; msgtype=request"),
    warc_response("u1", gzip.compress(page("地铁", METRO).encode("gbk")), headers="Content-Encoding: gzip"),
    warc_response("u2", b"\x89PNG", headers="Content-Type: image/png"),
    warc_response("u3", b"moved", 301),
    warc_response("u4", page("Gone", PORT).encode(), 404),
    warc_record("conversion", "u5", PORT.encode(), "text/plain"),
]
PAGE = page("Port", PORT).encode()
CHUNKED, GZIP = "Transfer-Encoding: chunked", "Content-Encoding: gzip"


def in_chunks(body):
    chunks = [body[start : start + 300] for start in range(0, len(body), 300)]
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_warc_gives_its_pages_by_url(tmp_path, pack):
    story, gone, text = read_file(tmp_path / "crawl.warc", b"".join(map(pack, WARC)), time_field=("date",))
    assert (story.id, story.text, story.time) == ("u1", METRO, 1_714_521_600_000)
    assert (gone.id, gone.code, text.id, text.text) == ("u4", "placeholder", "u5", PORT)


def test_skipped_records_are_counted_by_kind(tmp_path):
    log = warc_record("resource", "metadata://gnu.org/software/wget/warc/wget.log", b"Saved", "text/plain")
    (path := tmp_path / "crawl.warc").write_bytes(b"".join([*WARC, WARC[0], log]))
    assert skipped_in(path) == [
        "2 skipped: WARC request records",
        "1 skipped: image/png content in a WARC",
        "1 skipped: redirects in a WARC",
        "1 skipped: WARC metadata records",
    ]


ENCODINGS = {
    "true: chunked": (CHUNKED, in_chunks(PAGE)),
    "true: both": (f"{CHUNKED}\r\n{GZIP}", in_chunks(gzip.compress(PAGE))),
    "true: deflate": ("Content-Encoding: deflate", zlib.compress(PAGE)),
    "stored without its chunks": (CHUNKED, PAGE),
    "stored without its chunks, on one line": (CHUNKED, PAGE.replace(b"\n", b"")),
    "stored without its chunks, after a blank line": (CHUNKED, b"\r\n" + PAGE),
    "stored inflated": (GZIP, PAGE),
    "stored inflated from Brotli": ("Content-Encoding: br", PAGE),
    "stored inflated from deflate": ("Content-Encoding: deflate", PAGE),
    "stored wholly decoded": (f"{CHUNKED}\r\n{GZIP}", PAGE),
    "stored without its chunks, compressed": (f"{CHUNKED}\r\n{GZIP}", gzip.compress(PAGE)),
    "stored inflated, in chunks": (f"{CHUNKED}\r\n{GZIP}", in_chunks(PAGE)),
    "a charset for an encoding": ("Content-Encoding: UTF-8", PAGE),
    "compressed unannounced": ("Server: x", gzip.compress(PAGE)),
}


@pytest.mark.parametrize("case", ENCODINGS)
def test_a_body_is_read_whether_or_not_its_encoding_headers_are_true(tmp_path, case):
    headers, body = ENCODINGS[case]
    content = warc_response("u1", body, headers=headers) + warc_response("u2", PAGE)
    assert [document.text for document in read_file(tmp_path / "crawl.warc", content)] == [PORT, PORT]


def test_a_body_that_inflates_past_the_limit_costs_only_itself(tmp_path):
    content = warc_response("u1", gzip.compress(b"x" * 5_000_000), headers=GZIP) + WARC[-1]
    large, text = read_file(tmp_path / "crawl.warc", content, max_record_size=100_000)
    assert (large.id, large.code, text.text) == ("u1", "too-large", PORT)


def test_a_page_cut_short_is_not_judged(tmp_path):
    assert read_file(tmp_path / "crawl.warc", b"".join(WARC)[:-50])[-1].code == "malformed"
