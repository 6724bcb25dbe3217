import csv
import io
import json
import os
import pty
import re
import signal
import subprocess
import sys
from functools import partial
from html.parser import HTMLParser

import pytest

from streamdedup.errors import InputError, SettingsError, StreamdedupError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.scan.job import Destinations, run_scan
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines, page

SCAN = [sys.executable, "-m", "streamdedup", "scan"]
PIPES = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
FEED = [{"id": "a", "text": PORT}, {"id": "b", "text": ORCHARD}, {"id": "c"}, {"id": "d", "text": PORT}]


@pytest.fixture
def feed(tmp_path):
    (path := tmp_path / "feed.jsonl").write_text(json_lines(FEED))
    return path


def scan(path, records=None, *, state=None, outputs=None, report=None, **settings):
    if records is not None:
        path.write_text(json_lines(records))
    printed = io.BytesIO()
    to = Destinations(printed, outputs or {}, report)
    run_scan([path], to, FeedSettings(**settings), MatchSettings(), IndexSettings(), state)
    return [json.loads(line) for line in printed.getvalue().splitlines()]


def outcomes(lines):
    return [line["verdict"] for line in lines]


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
        ("id", "verdict", "duplicate_of", "updates", "similarity", "fingerprint", "reason")
    }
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


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_scan_leaves_no_temporary_index(tmp_path, stop):
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    # A test run in the background inherits an ignored SIGINT.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen([*SCAN, "--quiet", "-"], bufsize=0, env=environment, preexec_fn=heed, **PIPES) as process:
        process.stdin.write(json_lines(FEED[:1]).encode())
        assert process.stdout.readline()
        assert any(tmp_path.iterdir())
        process.send_signal(stop)
        assert (process.stderr.read().strip(), process.wait()) == (b"", 128 + stop)
    assert not any(tmp_path.iterdir())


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


def test_a_kept_index_remembers_earlier_scans(feed, tmp_path):
    assert outcomes(scan(feed, FEED[:1], state=tmp_path / "state")) == ["unique"]
    assert scan(feed, FEED[3:], state=tmp_path / "state", report=tmp_path / "r.html")[0]["duplicate_of"] == "a"
    assert "Read by an earlier scan" in (tmp_path / "r.html").read_text()
    assert outcomes(scan(feed, FEED[3:])) == ["unique"]


def test_only_a_time_field_makes_anything_expire(feed):
    records = [{"text": PORT, "date": date} for date in ("2024-05-01", "2024-05-03", "2024-06-01")]
    assert outcomes(scan(feed, records)) == ["unique", "duplicate", "duplicate"]
    assert outcomes(scan(feed, time_field=("date",))) == ["unique", "duplicate", "unique"]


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


class Outline(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.names, self.text = set(), ""
        self.feed(markup)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *(name for name, _ in attributes)}

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_groups_and_pairs_with_users_markup_as_text(feed, tmp_path):
    markup = '"><marquee onstart=x>'
    story = {"id": markup, "title": f"Port {markup}", "text": f"{PORT} {markup}"}
    copies = [{**story, "id": f"copy{n}{markup}", "text": f"{story['text']} Reuse freely."} for n in range(7)]
    lines = scan(feed, [story, *copies, {"id": markup, markup: 1}], report=tmp_path / "report.html")
    assert outcomes(lines) == ["unique", *["duplicate"] * 7, "dead-letter"]
    html = (tmp_path / "report.html").read_text()
    outline = Outline(html)
    assert not outline.names & {"marquee", "onstart", "script", "src", "href"}
    assert f"Port {markup}" in outline.text
    assert "7 duplicates (77.8%)" in outline.text
    assert "and 2 more" in outline.text
    assert re.search("<ins>[^<]*Reuse", html)


def test_an_empty_input_still_gives_a_report(feed, tmp_path):
    assert scan(feed, [], report=tmp_path / "report.html") == []
    assert "0 records" in Outline((tmp_path / "report.html").read_text()).text
