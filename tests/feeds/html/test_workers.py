"""Pages that would hang or exhaust their reader, and workers that die."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from streamdedup.feeds.html.markup import Markup
from streamdedup.feeds.html.pool import Limits, PagePool, default_workers
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord
from tests.feeds.samples import PORT, page

SLOW = "<html><svg>" + "<div/>" * 150_000
HASTY = FeedSettings(page_deadline=timedelta(milliseconds=100), workers=1)
PATIENT = FeedSettings(page_deadline=timedelta(minutes=1), workers=1)
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def raws_of(*pages):
    return [RawRecord(json.dumps({"id": n, "text": html}).encode(), f"s:{n}") for n, html in enumerate(pages)]


def outcomes(results):
    return [getattr(result, "code", None) or result.title.removesuffix(" | Courier") for result in results]


def story(title):
    return page(title, PORT)


@contextmanager
def killing_workers(when, times):
    """Kills the child processes that start from now on, each once `when(pid)` holds. Yields the list of those."""
    others, killed, done = set(multiprocessing.active_children()), [], threading.Event()

    def watch():
        while len(killed) < times and not done.wait(0.002):
            for worker in set(multiprocessing.active_children()) - others:
                if worker.pid not in killed and is_true(when, worker.pid):
                    os.kill(worker.pid, signal.SIGKILL)
                    killed.append(worker.pid)

    with ThreadPoolExecutor(1) as thread:
        watching = thread.submit(watch)
        try:
            yield killed
        finally:
            done.set()
        watching.result()


def is_true(condition, pid):
    try:
        return condition(pid)
    except OSError:  # It has gone.
        return False


def has_begun_reading(pid):
    """A worker limits its memory just before its first page."""
    [limit] = [line for line in Path(f"/proc/{pid}/limits").read_text().splitlines() if "data size" in line]
    return limit.split()[3] != "unlimited"


def is_well_into_a_page(pid):
    """A worker that dies between limiting its memory and taking a page is not the page's fault."""
    if not has_begun_reading(pid):
        return False
    time.sleep(0.3)
    return True


def has_begun_writing(pid):
    written = int(Path(f"/proc/{pid}/io").read_text().partition("wchar:")[2].split()[0])
    return has_begun_reading(pid) and (written > 1000 or "pipe_write" in Path(f"/proc/{pid}/wchan").read_text())


def test_a_page_past_its_deadline_is_a_dead_letter_and_its_neighbours_are_not():
    options = "<html><select>" + "<option selected>" * 100_000
    fragment = "<p " + "/".join(f"a{n}" for n in range(100_000)) + "></p>"
    with RecordReader(HASTY) as reader:
        results = reader.read(raws_of(story("One"), SLOW, options, story("Two"), fragment, SLOW, story("Three")))
    assert outcomes(results) == ["One", "too-slow", "too-slow", "Two", "too-slow", "too-slow", "Three"]
    assert (results[1].id, "--page-deadline" in results[1].reason) == ("1", True)


def test_a_row_of_slow_pages_comes_back_in_parts():
    raws = raws_of(PORT, f"{SLOW}1", PORT, f"{SLOW}2", story("Last"))
    parts = []
    with RecordReader(HASTY) as reader:
        while rest := raws[sum(map(len, parts)) :]:
            parts.append(outcomes(reader.read_some(rest, seconds=0.05).results))
    assert parts == [["", "too-slow", ""], ["too-slow"], ["Last"]]


@on_linux
def test_a_page_past_its_memory_limit_is_too_large():
    # The parser copies each formatting tag that is left open into every later paragraph.
    greedy = "<html>" + "".join(f"<p><b id={n}>x" for n in range(900)) + "<p>x" * 50_000
    pages = [Markup("", html, is_page=True) for html in (greedy, story("Next"))]
    with closing(PagePool(1)) as pool:
        failure, extract = pool.read(pages, Limits(cpu_seconds=30, memory_bytes=64 << 20), until=float("inf"))
    assert (failure.code, "64 MB" in failure.reason, extract.text) == ("too-large", True, PORT)


@on_linux
def test_an_innocent_page_survives_its_worker_being_killed_again_and_again():
    text = "word " * 2_000_000
    with RecordReader(PATIENT) as reader, killing_workers(has_begun_writing, times=2) as killed:
        [document] = reader.read(raws_of(f"<p>{text}</p>"))
    assert killed
    assert document.text == text.strip()


@on_linux
def test_a_page_that_always_kills_its_reader_is_a_dead_letter():
    with RecordReader(PATIENT) as reader:
        with killing_workers(is_well_into_a_page, times=5):
            results = reader.read(raws_of(SLOW, story("Next")))
        assert outcomes(results) == ["crashed", "Next"]


def test_several_workers_give_the_same_results_also_after_one_is_killed():
    padding = f"<style>{'p {}' * 15_000}</style>"
    titles = [f"Story {n}" for n in range(30)]
    raws = raws_of(*(page(title, PORT, padding) for title in titles))
    others = set(multiprocessing.active_children())
    with RecordReader(FeedSettings(workers=2)) as reader, ThreadPoolExecutor(2) as threads:
        assert outcomes(reader.read(raws)) == titles
        workers = set(multiprocessing.active_children()) - others
        assert len(workers) == 2
        workers.pop().kill()
        assert [outcomes(results) for results in threads.map(reader.read, [raws, raws])] == [titles, titles]
    assert set(multiprocessing.active_children()) <= others


def test_closing_does_not_wait_for_a_slow_page():
    with ThreadPoolExecutor(1) as thread:
        with RecordReader(PATIENT) as reader:
            reader.read(raws_of(story("First")))
            reading = thread.submit(reader.read, raws_of(SLOW))
            with pytest.raises(TimeoutError):
                reading.result(0.3)
        with pytest.raises(CancelledError):
            reading.result()


@pytest.mark.parametrize(
    ("membership", "limits", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"memory.max": str(1536 << 20)}, 1),
        ("0::/", {"memory.max": str(512 << 20)}, 1),
        ("0::/pod/box", {"pod/memory.max": str(2 << 30), "pod/box/memory.max": "max"}, 2),
        ("3:cpu:/gone", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ("4:memory:/", {"memory/memory.limit_in_bytes": str(2 << 30)}, 2),
    ],
)
def test_the_workers_fit_the_container_and_not_its_machine(tmp_path, monkeypatch, membership, limits, workers):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    files = {"proc/self/cgroup": membership} | {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert default_workers(384 << 20, tmp_path) == workers


def test_extract_works_in_a_forked_pool_and_lets_the_program_end():
    program = """
import multiprocessing, streamdedup
pages = ["<html><p>Port reopens</p>"] * 2
print(streamdedup.extract(pages[0]).text)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*(page.text for page in pool.map(streamdedup.extract, pages)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "Port reopens\nPort reopens Port reopens\n", done.stderr
