"""A state directory that the first release wrote opens whole, with each of its methods."""

import json
import tarfile

import pytest

from streamdedup import Deduplicator, Document, MatchSettings
from tests.release.conftest import FIXTURES
from tests.support.process import run_command

METHODS = ["hybrid", "simhash", "sentences", "exact"]


def unpacked_state(method, directory):
    with tarfile.open(FIXTURES / f"state-{method}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "state"


def copy_of(message, text=None):
    return Document(
        f"copy-{message['id']}", text or message["text"], message["title"], message["time"], message["tenant"]
    )


@pytest.mark.parametrize("method", METHODS)
def test_every_stored_document_catches_its_copy_before_and_after_new_writes(method, feed, tmp_path):
    state = unpacked_state(method, tmp_path)
    news = Document("new", "Marlow Bay port reopens after the storm", time=feed[-1]["time"])
    for is_reopened in (False, True):
        with Deduplicator(state, MatchSettings(method=method)) as dedup:
            assert dedup.stats().documents == len(feed) + is_reopened
            verdicts = dedup.check_many(map(copy_of, feed))
            assert [verdict.duplicate_of for verdict in verdicts] == [message["id"] for message in feed]
            assert [verdict.original_source for verdict in verdicts] == [f"feed:{message['id']}" for message in feed]
            assert dedup.check_many([news])[0].is_duplicate == is_reopened


@pytest.mark.parametrize("method", ["simhash", "sentences", "exact"])
def test_the_simple_methods_print_the_same_fingerprints(method, feed, released):
    with Deduplicator(match=MatchSettings(method=method)) as dedup:
        verdicts = dedup.check_many(map(copy_of, feed))
    assert [verdict.fingerprint for verdict in verdicts] == list(released["prints"][method].values())


def test_stored_articles_catch_their_edited_copies(feed, tmp_path):
    articles = [message for message in feed[2:] if message["title"]]
    with Deduplicator(unpacked_state("hybrid", tmp_path)) as dedup:
        verdicts = dedup.check_many(copy_of(message, message["text"] + " (Upland Post)") for message in articles)
    assert [verdict.duplicate_of for verdict in verdicts] == [message["id"] for message in articles]


def test_scan_opens_it_and_its_lines_start_with_the_same_fields(feed, released, tmp_path):
    state = unpacked_state("hybrid", tmp_path)
    done = run_command("scan", FIXTURES / "feed.jsonl", "--state", state, "--scope-field", "tenant")
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["duplicate_of"] for line in lines] == [message["id"] for message in feed]
    assert list(lines[0])[: len(released["scan line"])] == released["scan line"]
