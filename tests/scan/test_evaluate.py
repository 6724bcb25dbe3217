import csv
import io
import json
import random

import pyarrow.parquet
import pytest

from streamdedup import Deduplicator, Document, MatchSettings
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines
from tests.scan.commands import Outline, streamdedup
from tests.support.made_up import words
from tests.support.process import call_command

# With `--method exact`: one copy of two is caught, one story of two is swallowed, and the update gets through.
PAIRS = [
    (PORT, PORT.upper()),
    (ORCHARD, f"Sunday. {ORCHARD}"),
    (METRO, METRO),
    (PORT, ORCHARD),
    (PORT, f"{PORT} More."),
]
LABELS = ["copy", "copy", "different", "different", "update"]
EXPECTED = {"copies_caught": 1, "stories_swallowed": 1, "updates_withheld": 0}


def rows(names, labels=LABELS, side=lambda text: text):
    return [dict(zip(names, (*map(side, pair), label), strict=True)) for pair, label in zip(PAIRS, labels, strict=True)]


def table(records, separator=","):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]), delimiter=separator)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def evaluate(path, *options):
    done = streamdedup("evaluate", path, "--json", *options)
    assert done.status == 0, done.stderr
    return json.loads(done.stdout)


def assert_expected(result):
    assert result["pairs"] == {"copy": 2, "different": 2, "update": 1}
    [only] = result["thresholds"]
    assert EXPECTED.items() <= only.items()


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("pairs.jsonl", json_lines(rows(["text_a", "text_b", "label"])), []),
        ("pairs.jsonl", json_lines(rows(["a", "b", "same"], [True, True, False, False, "update"])), []),
        ("pairs.jsonl", json_lines(rows(["earlier", "later", "label"], side=lambda text: {"content": text})), []),
        ("pairs.json", json.dumps(rows(["question1", "question2", "is_duplicate"], [1, 1.0, 0, "0", "Update"])), []),
        ("pairs.json", json.dumps({"pairs": rows(["left_text", "right_text", "gold"])}, indent=1), []),
        ("pairs.csv", table(rows(["Original", "Copy", "Duplicate"], ["YES", " y", "No", "n", "updated"])), []),
        ("pairs.csv", "Checked in May;;\n\n" + table(rows(["Text A", "Text B", "Label"]), ";") + ";;\n", []),
        ("pairs.tsv", table(rows(["文本1", "文本2", "标签"], ["是", "重复", "否", "不重复", "更新"]), "\t"), []),
        ("pairs.csv", table(rows(["story_1", "story_2", "label"])), ["--text-field", "story"]),
        (
            "pairs.csv",
            table(rows(["wire", "ours", "ok"], ["Near-duplicate", "same", "not a duplicate", "look-alike", "update"])),
            ["--earlier-field", "wire", "--later-field", "ours", "--label-field", "ok"],
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and value.startswith("pairs.") else "",
)
def test_pairs_are_read_however_their_columns_and_labels_are_spelled(tmp_path, name, content, options):
    (tmp_path / name).write_text(content)
    assert_expected(evaluate(tmp_path / name, "--method", "exact", *options))


def test_pairs_are_read_from_parquet(tmp_path):
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(rows(["text1", "text2", "label"])), tmp_path / "pairs.parquet"
    )
    assert_expected(evaluate(tmp_path / "pairs.parquet", "--method", "exact"))


def test_each_side_is_read_as_a_record_with_its_title_and_its_markup(tmp_path):
    same = {"title_a": "Port", "text_a": PORT, "title_b": "Port", "text_b": f"<p>{PORT}</p>", "label": 1}
    (tmp_path / "pairs.jsonl").write_text(json_lines([same, same | {"title_b": "Harbour"}]))
    assert evaluate(tmp_path / "pairs.jsonl", "--method", "exact")["thresholds"][0]["copies_caught"] == 1


def test_each_threshold_counts_what_a_feed_with_that_threshold_would_withhold(tmp_path):
    rng, records = random.Random(5), []
    for number in range(60):
        earlier = words(rng, rng.choice([12, 40, 150]))
        later = [word if rng.random() > number / 200 else words(rng, 1)[0] for word in earlier]
        minutes = rng.choice([1, 600, 6000])
        times = {"time_a": 1_700_000_000 - 86_400 * number, "time_b": 1_700_000_000 - 86_400 * number + 60 * minutes}
        records.append({"text_a": " ".join(earlier), "text_b": " ".join(later), **times, "label": "copy"})
    (tmp_path / "pairs.jsonl").write_text(json_lines(records))
    results = evaluate(tmp_path / "pairs.jsonl", "--threshold", "0.33")["thresholds"]

    caught = [result["copies_caught"] for result in results]
    assert caught == sorted(caught, reverse=True)
    assert caught[0] > caught[-1]
    assert [result["threshold"] for result in results if result["in_use"]] == [0.33]
    for result in (results[0], results[-1]):
        documents = [
            Document(f"{side}{number}", record[f"text_{side}"], time=1000 * record[f"time_{side}"], scope=str(number))
            for number, record in reversed(list(enumerate(records)))
            for side in "ab"
        ]
        with Deduplicator(match=MatchSettings(threshold=result["threshold"])) as dedup:
            assert sum(verdict.is_duplicate for verdict in dedup.check_many(documents)) == result["copies_caught"] > 0


def test_the_table_and_the_report_show_the_mistakes_with_markup_as_text(tmp_path):
    records = rows(["text_a", "text_b", "label"], side=lambda text: f"{text} 1 <marquee")
    others = [{"text_a": PORT, "text_b": PORT, "label": ""}, {"text_a": PORT, "text_b": " ", "label": "copy"}]
    (tmp_path / "pairs.jsonl").write_text(json_lines(records + others))
    done = streamdedup("evaluate", tmp_path / "pairs.jsonl", "--method", "exact", "--report", tmp_path / "report.html")
    assert "5 labelled: 2 copy, 2 different, 1 update" in done.stdout
    assert "1 left out with no label" in done.stdout
    assert "1 left out as unreadable, first at" in done.stdout
    assert done.stdout.split()[-6:] == ["1", "(50.0%)", "1", "(50.0%)", "0", "(0.0%)"]

    html = (tmp_path / "report.html").read_text()
    outline = Outline(html)
    assert "marquee" not in outline.names
    swallowed, _, missed = outline.text.partition("Stories swallowed: 1 ")[2].partition("Copies missed: 1 ")
    assert "pairs.jsonl:3 (later)" in swallowed
    assert "pairs.jsonl:2 (later)" in missed
    assert "<ins>Sunday." in html

    (tmp_path / "pairs.jsonl").write_text(json_lines(others))
    assert call_command("evaluate", tmp_path / "pairs.jsonl", "--report", tmp_path / "no.html").returncode == 1
    assert not (tmp_path / "no.html").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pairs.csv", table(rows(["a", "b", "label"], ["copy", "maybe", *LABELS[2:]])), "the label 'maybe'"),
        ("pairs.csv", table(rows(["a", "b", "ok"])), "--label-field"),
        ("pairs.jsonl", json_lines(rows(["a", "b", "ok"])), "no label among: a, b, ok"),
        ("pairs.jsonl", json_lines(rows(["wire", "ours", "label"])), "--earlier-field"),
        ("pairs.jsonl", json_lines(rows(["tweet_a", "tweet_b", "label"])), "--text-field"),
        ("pairs.jsonl", "", "no pair"),
    ],
    ids=lambda value: value[:11],
)
def test_pairs_that_cannot_be_scored_are_refused_with_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_text(content)
    done = streamdedup("evaluate", tmp_path / name, "--method", "exact")
    assert (done.status, done.stderr.count("\n")) == (1, 1)
    assert cause in done.stderr


def test_the_report_never_overwrites_the_pairs(tmp_path):
    (tmp_path / "pairs.jsonl").write_text(json_lines(rows(["a", "b", "label"])))
    assert (
        "also an input"
        in streamdedup("evaluate", tmp_path / "pairs.jsonl", "--report", tmp_path / "pairs.jsonl").stderr
    )
