"""Damaged and random input. FUZZ_ROUNDS and FUZZ_SEED make it a longer fuzz."""

import os
import random

from streamdedup.engine.deduplicator import Deduplicator
from streamdedup.errors import InputError
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.rejections import CODES
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord
from tests.feeds.files.test_archives import MEMBERS, as_tar, as_zip
from tests.feeds.files.test_files import SAME_FEED
from tests.feeds.files.test_warc import WARC
from tests.feeds.samples import METRO, PORT, page, read_file
from tests.feeds.shared_pool import POOL

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "1500"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))

FILES = {name: content if isinstance(content, bytes) else content.encode() for name, content in SAME_FEED.items()}
FILES |= {"crawl.warc": b"".join(WARC), "page.html": page("地铁", METRO, '<meta charset="gbk">').encode("gbk")}
FILES |= {"folder.zip": as_zip(MEMBERS), "folder.tar": as_tar(MEMBERS)}
MESSAGES = [
    *(content for content in FILES.values() if len(content) < 4000),
    FILES["page.html"],
    PORT.encode(),
    page("Port", PORT, extra="<article><h1>Port</h1><table><tr><td><b><a>x</table><svg><g/></svg></article>").encode(),
    b'{"payload": {"after": {"id": [1, {"a": 2}], "body": ["<p>x</p>", {"b": 1.5}], "at": "1/2/24 3PM"}, "op": "u"}}',
    b'{"url": "http://x", "status": 200, "encoding": "big5", "body": "PHA+aGVsbG8gdGhlcmU8L3A+", "at": 1714550400}',
    '{"id": 1, "title": "a &amp; b", "text": "x", "at": "2024年5月1日 下午3:30"}'.encode(),
    b'{"id": {"a": 1, "b": 2}, "text": "x", "at": "Wed, 01 May 2024 23:30:00 +0800"}',
]
PIECES = [
    *(bytes([byte]) for byte in b'\0\n\r\t"\\{}[],:;<>&/.-+\xff\x80'),
    *b"\\ud800 \\u0000 null NaN 1e999 99999999999999999999 &#xD800; &#99999999; <!-- <script> </p> <frameset>".split(),
    *b"<template> <select> <math> <plaintext> </html> charset=utf-7 \xef\xbb\xbf \xff\xfe \xed\xa0\x80".split(),
]
SETTINGS = [
    {},
    {"time_field": ("at", "@header.h"), "id_field": ("@key.id", "id.1", "id")},
    {"time_field": ("at",), "date_order": "day-first", "time_zone": "Asia/Shanghai", "scope_field": ("@key", "id")},
    {"format": "html"},
    {"base64": True},
    {"charset": "utf-16"},
    {"text_field": ("title+text",), "key_field": ("id",), "exclude_selector": ("nav, p:first-child",)},
    {"charset": "shift_jis", "max_record_size": 1024},
]


def damaged(chance: random.Random, original: bytes) -> bytes:
    if chance.random() < 0.1:
        return chance.randbytes(chance.choice([0, 1, 2, 5, 30, 500]))
    data = bytearray(original)
    for _ in range(chance.choice([1, 1, 2, 5, 20])):
        start, other = chance.randint(0, len(data)), chance.choice(MESSAGES)
        pieces = [b"", chance.randbytes(1), chance.choice(PIECES), other[chance.randrange(len(other)) :][:60]]
        data[start : start + chance.choice([0, 0, 1, 8, 200])] = chance.choice(pieces) * chance.choice([1, 1, 1, 30])
    return bytes(data)


def assert_sound(result, data):
    if isinstance(result, Document):
        assert (result.title + result.text).strip(), data
        assert (result.id + result.title + result.text + result.scope).encode(), data
        assert result.time is None or 0 <= result.time < 1 << 44, data
    else:
        assert result.code in CODES
        assert (result.id + result.reason).encode()
        # The catch-all keeps a feed moving, but reaching it is a bug.
        assert "reading the record failed" not in result.reason, data


def test_any_message_gets_a_verdict():
    chance = random.Random(SEED)
    for settings in SETTINGS:
        with RecordReader(FeedSettings(**settings), pool=POOL) as reader, Deduplicator() as dedup:
            values = [damaged(chance, chance.choice(MESSAGES)) for _ in range(ROUNDS)]
            raws = [RawRecord(value, "s", 5, values[n - 1], [("h", values[n - 2])]) for n, value in enumerate(values)]
            results = reader.read(raws)
            for result, raw in zip(results, raws, strict=True):
                assert_sound(result, raw)
            documents = [result for result in results if isinstance(result, Document)]
            assert len(dedup.check_many(documents)) == len(documents)


def test_any_file_is_read_or_refused_by_name(tmp_path):
    chance = random.Random(SEED)
    for _ in range(ROUNDS):
        name = chance.choice(list(FILES))
        data = damaged(chance, FILES[name])
        try:
            results = read_file(tmp_path / name, data, **chance.choice(SETTINGS))
        except InputError as error:
            assert name in str(error), data
            continue
        for result in results:
            assert_sound(result, data)
