import json

import pytest

from streamdedup import Deduplicator, InputError
from streamdedup.engine.engine import Engine
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.files.saved import workbook
from tests.feeds.samples import ORCHARD, PORT, json_lines
from tests.scan.commands import outcomes, scan, streamdedup

REPRINT = PORT + " (Coast Wire)"
FEED = [
    {"id": 1, "text": PORT},
    {"id": 2, "text": REPRINT},
    {"id": 3, "text": ORCHARD},
    {"id": 4, "text": REPRINT},
    {"id": 2, "text": REPRINT},
]
FILES = {
    "c.jsonl": json_lines([{"id": 2, "verdict": "duplicate"}, {"id": "2", "verdict": "unique"}]).encode(),
    "c.json": json.dumps([{"id": 2, "verdict": "unique"}, {"id": 3, "verdict": None}]).encode(),
    "c.csv": b"Checked on Monday\r\nID;Verdict\r\n2;Unique\r\n",
    "c.xlsx": workbook({"Sheet": [["id", "label"], [2, "different"]]}),
}


@pytest.mark.parametrize("name", FILES)
def test_a_correction_takes_effect_when_its_message_is_first_reached(tmp_path, name):
    (tmp_path / name).write_bytes(FILES[name])
    lines = scan(tmp_path / "feed.jsonl", FEED, corrections=tmp_path / name)
    assert [line["duplicate_of"] for line in lines] == [None, None, None, "2", "2"]
    assert "corrected" in lines[1]["reason"]


def test_a_correction_may_name_one_scope_and_one_that_meets_no_message_is_reported(tmp_path, caplog):
    (tmp_path / "c.csv").write_text("id,scope,verdict\n2,y,unique\ngone,,unique\n1,x,duplicate\n")
    records = [record | {"to": ["x", "y"]} for record in FEED[:2]]
    lines = scan(tmp_path / "f.jsonl", records, corrections=tmp_path / "c.csv", feed=FeedSettings(scope_field=("to",)))
    assert outcomes(lines) == ["unique", "unique", "duplicate", "unique"]
    assert "1 corrections named no message of this scan, first 'gone'" in caplog.text
    assert "1 corrections were refused, first '1'" in caplog.text


@pytest.mark.parametrize(
    ("rows", "cause"),
    [("id,verdict\n2,maybe\n", "c.csv:2: the label 'maybe'"), ("ref,verdict\n2,unique\n", "needs an id")],
)
def test_a_bad_row_stops_the_scan_before_it_starts(tmp_path, rows, cause):
    (tmp_path / "c.csv").write_text(rows)
    with pytest.raises(InputError, match=cause):
        scan(tmp_path / "feed.jsonl", FEED, corrections=tmp_path / "c.csv")


@pytest.mark.parametrize("writes", range(1, 5))
def test_a_scan_that_stops_around_a_correction_resumes_to_the_same_lines(tmp_path, monkeypatch, writes):
    (tmp_path / "c.csv").write_bytes(FILES["c.csv"])
    options = {"corrections": tmp_path / "c.csv", "stories_out": tmp_path / "stories.jsonl"}
    options["feed"] = FeedSettings(scope_field=("to",))
    records = [record | {"to": ["x", "y"]} for record in FEED]
    expected = scan(tmp_path / "feed.jsonl", records, **options), options["stories_out"].read_text()

    allowed, apply = iter(range(writes)), Engine.apply

    def fail_in_the_end(*arguments):
        if next(allowed, None) is None:
            raise MemoryError
        apply(*arguments)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Engine, "apply", fail_in_the_end)
        scan(tmp_path / "feed.jsonl", state=tmp_path / "state", **options)
    lines = scan(tmp_path / "feed.jsonl", state=tmp_path / "state", **options)
    assert (lines, options["stories_out"].read_text()) == expected


def test_evaluate_reads_exported_corrections(tmp_path):
    (tmp_path / "c.csv").write_text("id,verdict\n2,unique\n4,duplicate\n")
    scan(tmp_path / "feed.jsonl", FEED, corrections=tmp_path / "c.csv", state=tmp_path / "state")
    with Deduplicator(tmp_path / "state") as dedup:
        (tmp_path / "pairs.jsonl").write_text(json_lines(dedup.corrections()))
    result = json.loads(streamdedup("evaluate", tmp_path / "pairs.jsonl", "--json").stdout)
    assert (result["pairs"], result["left_out"]) == ({"copy": 1, "different": 1, "update": 0}, [])
