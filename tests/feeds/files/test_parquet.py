import json
import subprocess
import sys
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as arrow
import pytest
from pyarrow.parquet import read_table

from streamdedup.errors import InputError
from streamdedup.feeds.files.parquet import ParquetOutput
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.files.saved import RECORDS, parquet, rss, workbook
from tests.feeds.samples import METRO, PORT, json_lines, read_file

MAY_FIRST = 1_714_521_600_000
TYPED = arrow.table(
    {
        "id": arrow.array([7, 8], arrow.uint16()),
        "article": [{"body": PORT, "words": 3}, {"body": METRO, "words": None}],
        "raw": [PORT.encode(), METRO.encode("gbk")],
        "at": arrow.array([MAY_FIRST * 10**6 + 1] * 2, arrow.timestamp("ns", "Asia/Shanghai")),
        "utc": [datetime(2024, 5, 1, tzinfo=UTC)] * 2,
        "naive": [datetime(2024, 5, 1)] * 2,
        "day": [date(2024, 5, 1)] * 2,
        "price": [Decimal("1.50"), None],
        "weight": arrow.array([float("nan"), 0.5], arrow.float32()),
        "site": arrow.array(["courier", "courier"]).dictionary_encode(),
        "tags": arrow.array([[("k", 1)], []], arrow.map_(arrow.string(), arrow.int8())),
    }
)


def copied(tmp_path, *paths, keep=lambda number: True):
    output, number = ParquetOutput(tmp_path / "out"), 0
    for batch in InputFiles(paths, FeedSettings()).batches():
        output.write(batch, [row for row in range(len(batch.items)) if keep(number + row)])
        number += len(batch.items)
    output.close()
    return read_table(tmp_path / "out")


@pytest.mark.parametrize("text_field", ["article.body", "raw"])
@pytest.mark.parametrize("time_field", ["at", "utc", "naive", "day"])
def test_typed_and_nested_columns_are_read(tmp_path, text_field, time_field):
    documents = read_file(tmp_path / "f", parquet(TYPED), text_field=(text_field,), time_field=(time_field,))
    assert [(d.id, d.text, d.time) for d in documents] == [("7", PORT, MAY_FIRST), ("8", METRO, MAY_FIRST)]


def test_rows_keep_their_order_and_types_over_row_groups_and_batches(tmp_path):
    rows = arrow.concat_tables([TYPED.drop_columns("weight")] * 300).append_column("n", [range(600)])
    (path := tmp_path / "f.parquet").write_bytes(parquet(rows, row_group_size=170))
    written = copied(tmp_path, path, keep=lambda number: number % 7 == 0)
    assert written.schema == read_table(path).schema
    assert written["n"].to_pylist() == list(range(0, 600, 7))
    assert written["at"].equals(rows["at"][:86])


def test_an_output_with_no_rows_still_has_the_columns(tmp_path):
    (path := tmp_path / "f.parquet").write_bytes(parquet(TYPED))
    written = copied(tmp_path, path, keep=lambda number: False)
    assert (written.num_rows, written.column_names) == (0, TYPED.column_names)


def test_records_that_differ_share_one_schema_and_lose_nothing(tmp_path):
    first = [{"id": 1, "n": 1, "late": None, "odd": {}, "mixed": 1}, {"id": 2, "n": 2, "mixed": "x", "big": 1 << 70}]
    (tmp_path / "1.jsonl").write_text(json_lines(first))
    (tmp_path / "2.jsonl").write_text(json_lines([{"id": "c", "n": 0.5, "late": [1], "new": {"a": True}}]) + "plain")
    written = copied(tmp_path, tmp_path / "1.jsonl", tmp_path / "2.jsonl")
    assert written.to_pydict() == {
        "id": ["1", "2", "c", None],
        "n": [1, 2, 0.5, None],
        "late": [None, None, [1], None],
        "odd": [json.dumps({}), None, None, None],
        "mixed": ["1", "x", None, None],
        "big": [None, str(1 << 70), None, None],
        "new": [None, None, {"a": True}, None],
        "text": [None, None, None, "plain"],
    }


def test_a_file_cut_short_is_refused(tmp_path):
    with pytest.raises(InputError, match="Parquet file is unreadable"):
        read_file(tmp_path / "f", parquet(RECORDS)[:-20])


@pytest.mark.parametrize(
    ("module", "extra", "content"),
    [
        ("pyarrow", "parquet", parquet(RECORDS)),
        ("python_calamine", "excel", workbook({"a": []})),
        ("feedparser", "rss", rss([])),
    ],
    ids=["parquet", "excel", "rss"],
)
def test_a_missing_extra_is_named_with_its_command(tmp_path, monkeypatch, module, extra, content):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install 'streamdedup\[{extra}\]'"):
        read_file(tmp_path / "f", content)


def test_nanoseconds_at_any_depth_need_no_pandas(tmp_path):
    moment, count = arrow.timestamp("ns"), 1_714_521_600_000_000_001
    columns = {
        "text": ["Port"],
        "meta": arrow.array([{"at": count}], arrow.struct([("at", moment)])),
        "seen": arrow.array([[count]], arrow.list_(moment)),
        "by": arrow.array([[("a", count)]], arrow.map_(arrow.string(), moment)),
        "took": arrow.array([1], arrow.duration("ns")),
    }
    (path := tmp_path / "f.parquet").write_bytes(parquet(arrow.table(columns)))
    program = f"""
import subprocess
import sys, pathlib
class NoPandas:
    def find_spec(self, name, *_):
        if name == "pandas":
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, NoPandas())
from streamdedup.feeds.files.reading import FeedSettings, read_batches
print(next(read_batches([pathlib.Path({str(path)!r})], FeedSettings(time_field=("meta.at",))))[0].time)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1714521600000\n"
