import json
import re
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamdedup.errors import InputError
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.files.saved import RECORDS, as_records, skipped_in
from tests.feeds.samples import METRO, PORT, json_lines, read_file

HITS = {"took": 3, "hits": {"total": {"value": 3}, "hits": [{"_id": r["id"], "_source": r} for r in RECORDS]}}
STORY = {"id": "s", "title": "Port", "blocks": [{"text": line} for line in PORT.splitlines()]}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("path", [None, "text", "_source.text", "hits.hits._source.text", "Hits.Hits._source.text"])
def test_a_path_through_a_wrappers_list_gives_a_record_for_each_item(tmp_path, path, indent):
    content = json.dumps(HITS, indent=indent)
    assert as_records(read_file(tmp_path / "f.json", content, text_field=(path,) if path else ())) == RECORDS


@pytest.mark.parametrize(
    ("above", "below", "lines"),
    [("```jsonl\n", "```\n", [2, 3]), ("```\n", "```", [2, 3]), ("# Exported\n\n// on Monday\n", "", [4, 5])],
)
def test_a_fence_or_comments_around_json_lines_are_no_records_but_count_as_lines(tmp_path, above, below, lines):
    path = tmp_path / "f.jsonl"
    documents = read_file(path, above + "".join(json.dumps({"text": text}) + "\n" for text in (PORT, METRO)) + below)
    assert [document.id for document in documents] == [f"{path}:{line}" for line in lines]


def test_the_other_options_may_lead_through_the_list_too(tmp_path):
    wrapper = {"posts": [{"ref": n, "story": PORT, "desk": "sea"} for n in range(2)]}
    paths = {"text_field": ("posts.story",), "id_field": ("posts.ref",), "scope_field": ("desk",)}
    documents = read_file(tmp_path / "f.json", json.dumps(wrapper), **paths)
    assert [(d.id, d.text, d.scope) for d in documents] == [("0", PORT, "sea"), ("1", PORT, "sea")]


@pytest.mark.parametrize(
    ("name", "content", "path", "count"),
    [
        ("f.jsonl", json_lines([{"blocks": STORY["blocks"]}]), "blocks.text", 1),
        ("f", json_lines([{"blocks": STORY["blocks"]}] * 2), "blocks.text", 2),
        ("f.json", json.dumps(STORY, indent=1), "blocks.text", 1),
        ("f.json", json.dumps([STORY] * 2), "blocks.text", 2),
        ("f.json", json.dumps({"items": [STORY] * 2}), "items.blocks.text", 2),
    ],
)
def test_inside_a_record_a_path_through_a_list_means_paragraphs(tmp_path, name, content, path, count):
    assert [document.text for document in read_file(tmp_path / name, content, text_field=(path,))] == [PORT] * count


@pytest.mark.parametrize(
    "record",
    [
        {"comments": [{"id": 1, "text": "first"}], "text": PORT},
        {"data": {"text": PORT, "comments": [{"id": 1, "text": "first"}]}},
        {"title": ["Port"], "text": PORT.splitlines(), "tags": ["a", "b", "c"]},
        {"text": PORT, "quotes": {"a": {"text": "first"}, "b": {"text": "second"}}},
        {"id": 1, "title": {"rendered": "Port"}, "content": {"rendered": PORT}},
    ],
)
def test_a_record_is_not_taken_for_a_wrapper_or_a_table(tmp_path, record):
    assert [document.text for document in read_file(tmp_path / "one.json", json.dumps(record))] == [PORT]


def test_columns_of_unequal_length_are_not_joined_into_one_message(tmp_path):
    one, two, three = read_file(tmp_path / "f.json", json.dumps({"id": [1, 2, 3], "text": [PORT, METRO]}))
    assert (one.text, two.text, three.id, three.code) == (PORT, METRO, "3", "no-text")


def test_wrappers_may_follow_each_other(tmp_path):
    pages = [{"articles": RECORDS[:1]}, {"articles": RECORDS[1:2]}, RECORDS[2]]
    assert as_records(read_file(tmp_path / "f.json", "".join(json.dumps(page, indent=1) for page in pages))) == RECORDS


def test_a_second_list_of_records_is_not_passed_over_in_silence(tmp_path):
    wrapper = {"pinned": RECORDS[:1], "articles": RECORDS}
    assert as_records(read_file(tmp_path / "f.json", json.dumps(wrapper))) == RECORDS
    assert skipped_in(tmp_path / "f.json") == ["1 skipped: items of a second list, 'pinned'"]


def test_a_wrapper_far_larger_than_a_record_may_be_is_streamed(tmp_path):
    wrapper = {"hits": {"hits": [{"id": n, "text": PORT} for n in range(9000)]}, "took": 1}
    documents = read_file(tmp_path / "f", json.dumps(wrapper), max_record_size=2000)
    assert [document.id for document in documents] == list(map(str, range(9000)))


def test_a_record_that_never_ends_is_refused(tmp_path):
    with pytest.raises(InputError, match="record 2 does not end within"):
        read_file(tmp_path / "f.json", '[{"text": "a"}, {"text": "' + "x" * 4_000_000, max_record_size=2000)


def test_an_array_may_hold_what_programs_write_though_json_forbids_it(tmp_path):
    content = '[{"text": "a\nb", "n": NaN}, {"text": "\\ud800 NaN, ]", "n": [-Infinity,],}, 5, {"text": "c"},];\n'
    one, two, bad, three = read_file(tmp_path / "f.json", content)
    assert (one.text, two.text, bad.code, three.text) == ("a\nb", "\ufffd NaN, ]", "malformed", "c")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(st.fixed_dictionaries({"v": VALUES}), max_size=4), st.booleans(), st.integers(1, 40))
def test_an_arrays_items_come_out_as_they_went_in_wherever_blocks_end(tmp_path_factory, items, escaped, block_bytes):
    path = tmp_path_factory.getbasetemp() / "items.json"
    path.write_text(json.dumps(items, ensure_ascii=escaped, indent=1), encoding="utf-8")
    batches = InputFiles([path], FeedSettings(), block_bytes).batches()
    assert [json.loads(item.value) for batch in batches for item in batch.items] == items


TEXTS = [PORT, METRO]
# Each export in the manual's table: its shape, holding TEXTS with the ids 1 and 2, both from the first of May 2024.
EXPORTS = {
    "Twitter (X) API v2": {
        "data": [{"id": str(n), "text": t, "created_at": "2024-05-01T00:00:00.000Z"} for n, t in enumerate(TEXTS, 1)],
        "includes": {"users": [{"id": "9", "name": "Courier"}]},
        "meta": {"result_count": 2},
    },
    "Twitter (X) API v1.1": json_lines(
        {"id": n, "created_at": "Wed May 01 00:00:00 +0000 2024"} | fields
        for n, fields in enumerate([{"text": "The port…", "extended_tweet": {"full_text": PORT}}, {"text": METRO}], 1)
    ),
    "Twitter (X) archive": "window.YTD.tweets.part0 = "
    + json.dumps(
        [
            {"tweet": {"id": str(n), "full_text": t, "created_at": "Wed May 01 00:00:00 +0000 2024"}}
            for n, t in enumerate(TEXTS, 1)
        ],
        indent=2,
    ),
    "Weibo API": {
        "statuses": [
            {"id": n, "created_at": "Wed May 01 08:00:00 +0800 2024", "user": {"id": 9}} | fields
            for n, fields in enumerate([{"text": "The…", "longText": {"longTextContent": PORT}}, {"text": METRO}], 1)
        ],
        "total_number": 2,
    },
    "Weibo's mobile site": {
        "ok": 1,
        "data": {
            "cards": [
                {"card_type": 9, "mblog": {"id": str(n), "text": t, "created_at": "Wed May 01 08:00:00 +0800 2024"}}
                for n, t in enumerate(TEXTS, 1)
            ]
        },
    },
    "Reddit": {
        "kind": "Listing",
        "data": {
            "after": None,
            "children": [
                {"kind": "t3", "data": {"id": "1", "title": "Port", "selftext": PORT, "created_utc": 1714521600.0}},
                {"kind": "t1", "data": {"id": "2", "body": METRO, "created_utc": 1714521600.0}},
            ],
        },
    },
    "Telegram": {
        "name": "Courier",
        "id": 77,
        "messages": [
            {"id": 1, "date_unixtime": "1714521600", "text": [{"type": "bold", "text": PORT[:8]}, PORT[8:]]},
            {"id": 2, "date_unixtime": "1714521600", "text": METRO},
        ],
    },
    "Elasticsearch": {
        "hits": {
            "hits": [{"_id": str(n), "_source": {"content": t, "date": "2024-05-01"}} for n, t in enumerate(TEXTS, 1)]
        }
    },
    "Firecrawl": {
        "id": "job",
        "data": [{"markdown": t, "metadata": {"title": "", "sourceURL": str(n)}} for n, t in enumerate(TEXTS, 1)],
    },
    "`kafka-console-consumer`": json_lines({"id": n, "text": t} for n, t in enumerate(TEXTS, 1)),
    "`kcat -J`": json_lines(
        {"topic": "news", "offset": n, "ts": 1714521600000, "key": None, "payload": json.dumps({"id": n, "text": t})}
        for n, t in enumerate(TEXTS, 1)
    ),
    "`rpk topic consume`": "\n".join(
        json.dumps({"topic": "news", "value": json.dumps({"id": n, "text": t}), "timestamp": 1714521600000}, indent=2)
        for n, t in enumerate(TEXTS, 1)
    ),
}


def options_in_the_manual():
    manual = (Path(__file__).parents[3] / "docs" / "files.md").read_text(encoding="utf-8")
    section = manual.partition("## Exports")[2].partition("\n## ")[0]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in section.splitlines() if line.startswith("|")]
    return {row[0]: shlex.split(" ".join(re.findall("`(--.*?)`", row[1]))) for row in rows[2:]}


def test_each_export_in_the_manual_has_a_sample():
    assert options_in_the_manual().keys() == EXPORTS.keys()


@pytest.mark.parametrize("export", EXPORTS)
def test_the_manuals_options_read_each_export(tmp_path, export):
    words = options_in_the_manual()[export]
    pairs = zip(words[::2], words[1::2], strict=True)
    settings = {flag[2:].replace("-", "_"): tuple(paths.split(",")) for flag, paths in pairs}
    content = EXPORTS[export] if isinstance(EXPORTS[export], str) else json.dumps(EXPORTS[export])
    documents = read_file(tmp_path / "export", content, **settings)
    time = 1_714_521_600_000 if "time_field" in settings else None
    assert [(d.id, d.text, d.time) for d in documents] == [("1", PORT, time), ("2", METRO, time)]
