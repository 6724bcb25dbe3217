"""An interrupted `scan --state` is run again, and ends with the outputs of an unbroken one or says how to go on."""

import gzip
import io
import os
import re
import subprocess
import sys
import threading

import pytest

from streamdedup import Deduplicator, IndexSettings, InputError, MatchSettings, StateError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.scan.job import run_scan
from streamdedup.scan.outputs import Destinations
from tests.feeds.samples import json_lines
from tests.scan.commands import outcomes, scan
from tests.support.made_up import busy_feed

RECORDS = [
    {"id": each.id, "title": each.title, "text": each.text if number % 50 else "", "time": each.time}
    for number, each in enumerate(busy_feed(3, 1000, minutes_apart=30), 1)
]
TIMED = FeedSettings(time_field=("time",))


class StopsAfter(io.BytesIO):
    """A standard output at which the user presses Ctrl-C, once it has taken some batches."""

    def __init__(self, batches):
        super().__init__()
        self._batches_left = batches

    def flush(self):
        self._batches_left -= 1
        if self._batches_left < 0:
            raise KeyboardInterrupt


@pytest.fixture
def feed(tmp_path):
    (path := tmp_path / "feed.jsonl").write_text(json_lines(RECORDS))
    return path


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def interrupt(feed, batches=2, run=scan, **options):
    with pytest.raises(KeyboardInterrupt):
        run(feed, printed=StopsAfter(batches), **options)


def scan_with_every_output(feed, folder, **options):
    folder.mkdir(exist_ok=True)
    outputs = {"unique": folder / "u.parquet", "duplicate": folder / "d.csv", "dead-letter": folder / "x.jsonl"}
    others = {"report": folder / "report.html", "stories_out": folder / "stories.jsonl"}
    lines = scan(feed, feed=TIMED, outputs=outputs, state=folder / "state", **others, **options)
    return lines, {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def test_a_scan_interrupted_again_and_again_ends_with_the_outputs_of_an_unbroken_one(feed, tmp_path):
    unbroken = scan_with_every_output(feed, tmp_path / "unbroken")
    assert {"unique", "duplicate", "dead-letter"} == set(outcomes(unbroken[0]))
    for batches in (0, 2, 1, 3):
        interrupt(feed, batches, scan_with_every_output, folder=tmp_path / "broken")
    assert scan_with_every_output(feed, tmp_path / "broken") == unbroken
    assert [path.name for path in (tmp_path / "broken" / "state").iterdir()] == ["index"]


def test_a_killed_scan_is_finished_by_the_same_command(feed, state, tmp_path):
    unbroken = scan(feed, outputs={"unique": tmp_path / "unbroken.jsonl"})
    command = [
        sys.executable,
        "-m",
        "streamdedup",
        "scan",
        feed,
        "--state",
        state,
        "--unique-out",
        tmp_path / "u.jsonl",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        for _ in range(200):  # It then waits on the full pipe, well before the end.
            process.stdout.readline()
        process.kill()
    assert (state / "unfinished-scan").exists()
    assert scan(feed, state=state, outputs={"unique": tmp_path / "u.jsonl"}) == unbroken
    assert (tmp_path / "u.jsonl").read_bytes() == (tmp_path / "unbroken.jsonl").read_bytes()


def test_a_scan_that_failed_on_a_cut_file_goes_on_once_the_file_is_whole(feed, state):
    whole = gzip.compress(feed.read_bytes())
    feed.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(InputError):
        scan(feed, state=state)
    assert (state / "unfinished-scan").exists()
    feed.write_bytes(whole)
    assert scan(feed, state=state) == scan(feed)


def test_a_finished_scan_is_not_resumed_and_the_summary_says_so(feed, state):
    assert outcomes(scan(feed, RECORDS[:1], state=state)) == ["unique"]
    totals = run_scan([feed], Destinations(io.BytesIO()), FeedSettings(), MatchSettings(), IndexSettings(), state)
    assert "1 are duplicates of themselves" in totals.describe()


def test_the_library_in_between_does_not_lose_the_place(feed, state):
    interrupt(feed, state=state)
    with Deduplicator(state) as dedup:
        dedup.check("Marlow Bay port reopens after the storm")
    assert outcomes(scan(feed, state=state)) == outcomes(scan(feed))


@pytest.mark.parametrize(
    ("records", "options", "cause"),
    [(RECORDS[500:], {}, "another input"), (RECORDS, {"match": MatchSettings(strictness="strict")}, "other options")],
)
def test_another_scan_is_refused_before_it_empties_an_output(feed, state, tmp_path, records, options, cause):
    outputs = {"unique": tmp_path / "u.jsonl"}
    interrupt(feed, state=state, outputs=outputs)
    written = outputs["unique"].read_bytes()
    with pytest.raises(StateError, match=f"first 375 records .*feed.jsonl.*{cause}.*--no-resume"):
        scan(feed, records, state=state, outputs=outputs, **options)
    assert outputs["unique"].read_bytes() == written
    assert len(scan(feed, state=state, resume=False, **options)) == len(records)
    assert len(scan(feed, RECORDS[-5:], state=state)) == 5


@pytest.mark.parametrize(
    ("records", "cause"),
    [([*RECORDS[:200], *RECORDS[201:]], "record 201 has changed"), (RECORDS[:100], "has only 100")],
)
def test_an_input_that_has_changed_is_refused_and_nothing_is_lost(feed, state, records, cause):
    interrupt(feed, state=state)
    with pytest.raises(StateError, match=cause):
        scan(feed, records, state=state)
    assert scan(feed, RECORDS, state=state) == scan(feed)


@pytest.mark.parametrize("damage", [lambda kept: kept[:100], lambda kept: bytes(len(kept))])
def test_a_damaged_journal_is_named(feed, state, damage):
    interrupt(feed, state=state)
    (journal := state / "unfinished-scan").write_bytes(damage(journal.read_bytes()))
    with pytest.raises(StateError, match=re.escape(f"{journal} are missing or damaged")):
        scan(feed, state=state)


def test_an_interrupted_pipe_is_refused_the_same_stream_and_takes_a_new_one(state, tmp_path):
    def pipe_of(records):
        os.mkfifo(pipe := tmp_path / f"pipe-{len(list(tmp_path.iterdir()))}")
        threading.Thread(target=pipe.write_text, args=(json_lines(records),), daemon=True).start()
        return pipe

    short = [{"id": str(number), "text": f"item {number}"} for number in range(200)]
    interrupt(pipe_of(short), 1, state=state)
    assert not (state / "unfinished-scan").exists()
    with pytest.raises(StateError, match="send only what follows its first 125 records"):
        scan(pipe_of(short), state=state)
    assert outcomes(scan(pipe_of(short[125:]), state=state)) == ["unique"] * 75
