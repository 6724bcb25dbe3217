import base64
import csv
import gzip
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys

import pyarrow.parquet
import pytest

from streamdedup.decisions.entries import Query
from streamdedup.engine.engine import Engine
from streamdedup.errors import InputError, SettingsError, StateError, StreamdedupError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.job import run_scan
from streamdedup.scan.outputs import Destinations
from streamdedup.stories.settings import StorySettings
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines, page
from tests.scan.commands import outcomes, scan

SCAN = [sys.executable, "-m", "streamdedup", "scan"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
ADDED_KEYS = ("story", "version", "nearest", "score")
TIMED = FeedSettings(time_field=("date",))
FEED = [{"id": "a", "text": PORT}, {"id": "b", "text": ORCHARD}, {"id": "c"}, {"id": "d", "text": PORT}]


@pytest.fixture
def feed(tmp_path):
    (path := tmp_path / "feed.jsonl").write_text(json_lines(FEED))
    return path


def test_the_command_prints_one_verdict_a_record_and_a_summary_apart(feed):
    done = subprocess.run([*SCAN, feed], capture_output=True, text=True, check=True)
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [(line["id"], line["verdict"], line["duplicate_of"]) for line in lines] == [
        ("a", "unique", None),
        ("b", "unique", None),
        ("c", "dead-letter", None),
        ("d", "duplicate", "a"),
    ]
    assert {tuple(line) for line in lines} == {
        (
            "id",
            "verdict",
            "duplicate_of",
            "updates",
            "similarity",
            "fingerprint",
            "reason",
            *ADDED_KEYS,
            "scope",
            "changes",
        )
    }
    assert [lines[3][key] for key in ADDED_KEYS] == [lines[0]["story"], 1, "a", 1]
    assert [lines[2][key] for key in ADDED_KEYS] == [None] * 4
    assert re.fullmatch("[0-9a-f]+", lines[0]["fingerprint"])
    assert re.search("4 read.*2 unique.*1 duplicate.*1 dead-letter\n.*no field text", done.stderr)


def test_standard_input_is_answered_as_it_arrives_and_a_closed_pipe_ends_quietly():
    with subprocess.Popen([*SCAN, "--quiet", "-"], bufsize=0, **PIPES) as process:
        for record, verdict in zip(FEED, ["unique", "unique", "dead-letter", "duplicate"], strict=True):
            process.stdin.write(json_lines([record]).encode())
            assert json.loads(process.stdout.readline())["verdict"] == verdict
        process.stdout.close()
        process.stdin.write(json_lines(FEED).encode())
        assert (process.stderr.read(), process.wait()) == (b"", 141)


# NumPy drops any exception that is raised while it looks up an operand's attribute, and so does this.
SWALLOWS_A_SIGNAL = """
import contextlib, signal
from streamdedup.cli.app import main
from streamdedup.engine.engine import Engine

def sweep(engine):
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)

Engine.sweep = sweep
signal.signal(signal.SIGINT, signal.default_int_handler)  # A test run in the background inherits an ignored one.
main()
"""


def test_a_scan_stops_wherever_the_signal_lands_and_leaves_no_temporary_index(tmp_path):
    command = [sys.executable, "-c", SWALLOWS_A_SIGNAL, "scan", "--quiet", "-"]
    with subprocess.Popen(command, bufsize=0, env=os.environ | {"TMPDIR": str(tmp_path)}, **PIPES) as process:
        process.stdin.write(json_lines(FEED[:1]).encode())
        assert process.stdout.readline()
        assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGINT, b"")
    assert not any(tmp_path.iterdir())


def test_a_scan_stops_while_nobody_reads_its_output(tmp_path, feed):
    feed.write_text(json_lines([{"id": f"{n:0900}", "text": PORT} for n in range(100)]))
    (scratch := tmp_path / "scratch").mkdir()
    with subprocess.Popen([*SCAN, "-q", feed], env=os.environ | {"TMPDIR": str(scratch)}, **PIPES) as process:
        assert process.stdout.readline()  # The rest of that batch's verdicts are more than a pipe holds.
        assert any(scratch.iterdir())
        process.terminate()
        assert (process.wait(60), process.stderr.read()) == (128 + signal.SIGTERM, b"")
    assert not any(scratch.iterdir())


def test_a_terminal_shows_progress(feed):
    ours, theirs = pty.openpty()
    subprocess.run(
        [*SCAN, feed], stdout=subprocess.DEVNULL, stderr=theirs, check=True, env=os.environ | {"TERM": "xterm"}
    )
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    assert "100%" in shown


def test_order_holds_over_many_batches(feed):
    records = [{"id": str(n), "text": f"item {n % 3000}" if n % 7 else ""} for n in range(9000)]
    assert [line["id"] for line in scan(feed, records)] == [record["id"] for record in records]


def test_a_batch_that_inflates_is_judged_in_parts_and_in_order(tmp_path):
    class CountsBatches(io.BytesIO):
        batches = 0

        def flush(self):
            self.batches += 1

    packed = base64.b64encode(gzip.compress(b"All quiet at the port. " * 40_000)).decode()
    rows = [f"{number},{packed}" + (",a cell too many" if number % 5 == 4 else "") for number in range(30)]
    (path := tmp_path / "feed.csv").write_text("\n".join(["id,text", *rows, ""]))
    options = {"feed": FeedSettings(base64=True), "match": MatchSettings(method="exact")}
    lines = scan(path, printed=(printed := CountsBatches()), outputs={"unique": tmp_path / "u.jsonl"}, **options)
    assert printed.batches > 1
    assert [line["id"] for line in lines] == [f"{path}:{n + 2}" if n % 5 == 4 else str(n) for n in range(30)]
    assert json.loads((tmp_path / "u.jsonl").read_text())["id"] == "0"


def test_a_kept_index_remembers_earlier_scans(feed, tmp_path):
    assert outcomes(scan(feed, FEED[:1], state=tmp_path / "state")) == ["unique"]
    assert scan(feed, FEED[3:], state=tmp_path / "state", report=tmp_path / "r.html")[0]["duplicate_of"] == "a"
    assert "an earlier scan read" in (tmp_path / "r.html").read_text()
    assert outcomes(scan(feed, FEED[3:])) == ["unique"]


def test_only_a_time_field_makes_anything_expire(feed):
    records = [{"text": PORT, "date": date} for date in ("2024-05-01", "2024-05-03")]
    records += [{"text": ORCHARD, "date": "2024-06-01"}] * 30 + [{"text": PORT, "date": "2024-06-01"}]
    untimed, timed = outcomes(scan(feed, records)), outcomes(scan(feed, feed=TIMED))
    assert (untimed[1], untimed[-1]) == ("duplicate", "duplicate")
    assert (timed[1], timed[-1]) == ("duplicate", "unique")


def test_a_page_is_a_duplicate_of_its_story_and_of_itself_in_another_charset(tmp_path):
    (tmp_path / "1.txt").write_text(f"Port reopens\n{PORT}")
    (tmp_path / "2.html").write_text(page("Port reopens", PORT))
    (tmp_path / "3.html").write_text(page("Drones fly", ORCHARD))
    (tmp_path / "4.html").write_text(page("地铁", METRO))
    (tmp_path / "5.html").write_bytes(page("地铁", METRO).encode("gbk"))
    assert outcomes(scan(tmp_path)) == ["unique", "duplicate", "unique", "unique", "duplicate"]


def test_records_are_written_as_they_came(feed, tmp_path):
    outputs = {outcome: tmp_path / outcome for outcome in ("unique", "duplicate", "dead-letter")}
    scan(feed, outputs=outputs)
    assert [path.read_text() for path in outputs.values()] == list(map(json_lines, (FEED[:2], FEED[3:], FEED[2:3])))


def test_a_table_is_written_with_formulas_as_text(feed, tmp_path):
    scan(feed, [{"id": "-1", "text": "=1+1"}, {"id": "b", "text": PORT}], outputs={"unique": tmp_path / "u.csv"})
    with (tmp_path / "u.csv").open(encoding="utf-8-sig", newline="") as written:
        assert list(csv.reader(written)) == [["id", "text"], ["-1", "'=1+1"], ["b", PORT]]


def test_an_input_is_never_overwritten_and_bad_paths_fail_first(feed, tmp_path):
    (tmp_path / "link").symlink_to(feed)
    with pytest.raises(SettingsError, match="also an input"):
        scan(feed, outputs={"unique": tmp_path / "link"})
    with pytest.raises(InputError):
        scan(tmp_path / "absent", outputs={"unique": feed})
    with pytest.raises(StreamdedupError, match="cannot write"):
        scan(feed, report=tmp_path / "absent" / "report.html")
    assert feed.read_text() == json_lines(FEED)


def test_the_name_of_an_output_chooses_its_format(feed, tmp_path):
    outputs = {"unique": tmp_path / "u.parquet", "duplicate": tmp_path / "d.TSV.GZ"}
    scan(feed, outputs=outputs)
    assert pyarrow.parquet.read_table(outputs["unique"]).to_pylist() == FEED[:2]
    table = gzip.decompress(outputs["duplicate"].read_bytes()).decode("utf-8-sig")
    assert list(csv.DictReader(table.splitlines(keepends=True), delimiter="\t")) == FEED[3:]


@pytest.mark.parametrize("suffix", ["xlsx", "xlsm", "xlsb", "xls", "ods"])
def test_no_output_is_written_under_a_workbooks_name(feed, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    with pytest.raises(SettingsError, match=r"end its name in \.jsonl"):
        scan(feed, outputs={"unique": path})
    with pytest.raises(SettingsError, match=r"name it out\.jsonl"):
        scan(feed, stories_out=path)
    assert not path.exists()


def test_an_untimed_scan_leaves_the_window_that_a_state_remembers(feed, tmp_path):
    state = tmp_path / "state"
    scan(feed, [{"text": PORT, "date": "2024-05-01"}], feed=TIMED, index=IndexSettings("30d"), state=state)
    scan(feed, [{"text": METRO}], state=state)
    later = [{"text": ORCHARD, "date": "2024-05-20"}] * 30 + [{"text": PORT, "date": "2024-05-21"}]
    assert outcomes(scan(feed, later, feed=TIMED, state=state))[-1] == "duplicate"
    much_later = [{"text": ORCHARD, "date": "2024-07-20"}] * 30 + [{"text": PORT, "date": "2024-07-21"}]
    assert outcomes(scan(feed, much_later, feed=TIMED, state=state))[-1] == "unique"


def test_a_read_only_scan_asks_about_each_record_alone_and_changes_nothing(feed, tmp_path):
    state = tmp_path / "state"
    scan(feed, FEED[:1], state=state)
    drafts = [*FEED[1:], FEED[1] | {"id": "again"}]
    asked = scan(feed, drafts, state=state, read_only=True)
    assert outcomes(asked) == ["unique", "dead-letter", "duplicate", "unique"]
    assert scan(feed, state=state, read_only=True) == asked
    assert scan(feed, state=state)[:3] == asked[:3]


def test_a_read_only_scan_needs_a_state_that_exists(feed, tmp_path):
    with pytest.raises(SettingsError, match="--state"):
        scan(feed, read_only=True)
    with pytest.raises(StateError):
        scan(feed, state=tmp_path / "mistyped", read_only=True)
    assert not (tmp_path / "mistyped").exists()


@pytest.mark.parametrize("kind", ["copies", "events"])
def test_stories_out_has_the_last_record_of_every_story_even_of_those_that_left_the_window(feed, tmp_path, kind):
    early = [
        {"id": f"p{n}", "title": "Port", "text": PORT, "site": f"site{n % 3}", "date": "2024-05-01"} for n in range(5)
    ]
    late = [{"id": f"o{n}", "title": "Drones", "text": ORCHARD, "date": "2024-08-01"} for n in range(500)]
    path = tmp_path / "stories.jsonl"
    lines = scan(feed, early + late, feed=TIMED, stories_out=path, stories=StorySettings(kind))
    stories = [json.loads(line) for line in path.read_text().splitlines()]
    assert [story["story"] for story in stories] == [lines[-1]["story"], lines[0]["story"]]
    assert [(story["title"], story["messages"], story["copies"], story["first"]["id"]) for story in stories] == [
        ("Drones", 500, 499, "o0"),
        ("Port", 5, 4, "p0"),
    ]
    assert stories[1]["outlets"] == 3


def test_the_summary_says_what_a_warc_held_besides_pages(tmp_path):
    request = b"WARC/1.0\r\nWARC-Type: request\r\nContent-Length: 0\r\n\r\n\r\n\r\n"
    (tmp_path / "crawl.warc").write_bytes(request * 2)
    to = Destinations(io.BytesIO())
    totals = run_scan([tmp_path / "crawl.warc"], to, FeedSettings(), MatchSettings(), IndexSettings())
    assert re.search("\n  2 skipped: .*request", totals.describe())


def test_a_list_of_scopes_is_judged_and_written_once_in_each(tmp_path):
    records = [{"id": "a", "text": PORT, "to": ["x", "y"]}, {"id": "none"}, {"id": "b", "text": PORT, "to": ["z", "y"]}]
    outputs = {"unique": tmp_path / "unique.jsonl"}
    lines = scan(tmp_path / "f.jsonl", records, outputs=outputs, feed=FeedSettings(scope_field=("to",), emit="text"))
    assert [(line["id"], line["verdict"][:3]) for line in lines] == [
        *[("a", "uni"), ("a", "uni"), ("none", "dea"), ("b", "uni"), ("b", "dup")]
    ]
    written = [json.loads(line) for line in outputs["unique"].read_text().splitlines()]
    assert [(record["id"], record["scope"]) for record in written] == [("a", "x"), ("a", "y"), ("b", "z")]


def test_emit_text_gives_what_was_judged_and_leaves_a_dead_letter_as_it_came(tmp_path):
    records = [{"url": "https://courier.example/port", "html": page("Port reopens", PORT)}, {"id": "none"}]
    outputs = {"unique": tmp_path / "unique.jsonl", "dead-letter": tmp_path / "dead.jsonl"}
    first, _ = scan(tmp_path / "f.jsonl", records, outputs=outputs, feed=FeedSettings(emit="text"))
    extracted = {"id": records[0]["url"], "title": "Port reopens", "text": PORT, "url": records[0]["url"]}
    assert [json.loads(path.read_text()) for path in outputs.values()] == [extracted, records[1]]
    assert first.items() >= extracted.items()


def test_dead_letters_are_in_the_decision_log_in_their_places(tmp_path):
    scan(tmp_path / "1.jsonl", [{"id": "alone"}], state=tmp_path / "state")
    scan(tmp_path / "2.jsonl", [{"id": "x"}, {"id": "a", "text": PORT}, {"id": "y"}], state=tmp_path / "state")
    with Engine(tmp_path / "state", read_only=True) as engine:
        entries = engine.log.search(Query()).messages
    assert [entry.verdict.id for entry in entries] == ["y", "a", "x", "alone"]
    assert (entries[0].verdict.verdict, entries[0].source) == ("dead-letter", f"{tmp_path / '2.jsonl'}:3")
