"""A state directory of each earlier format opens whole, with each of its methods."""

import json
import tarfile

import pytest

from streamdedup import Deduplicator, Document, MatchSettings, StorySettings
from tests.release.conftest import FIXTURES, feed_of
from tests.support.process import run_command

METHODS = ["hybrid", "simhash", "sentences", "exact"]
FORMAT_2 = json.loads((FIXTURES / "format-2" / "states.json").read_bytes())


def unpacked_state(method, directory, format=1):
    with tarfile.open(FIXTURES / f"format-{format}" / f"state-{method}.tar.xz") as archive:
        archive.extractall(directory, filter="data")
    return directory / "state"


def copy_of(message, text=None, keeps_url=False):
    fields = text or message["text"], message["title"], message["time"], message["tenant"]
    return Document(f"copy-{message['id']}", *fields, url=message.get("url", "") if keeps_url else "")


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


@pytest.mark.parametrize("format", [1, 2])
def test_stored_articles_catch_their_edited_copies(format, feed, tmp_path):
    articles = [message for message in feed[2:] if message["title"]]
    with Deduplicator(unpacked_state("hybrid", tmp_path, format)) as dedup:
        verdicts = dedup.check_many(copy_of(message, message["text"] + " (Upland Post)") for message in articles)
    assert [verdict.duplicate_of for verdict in verdicts] == [message["id"] for message in articles]


def test_scan_opens_it_and_its_lines_start_with_the_same_fields(feed, released, tmp_path):
    state = unpacked_state("hybrid", tmp_path)
    done = run_command("scan", FIXTURES / "feed.jsonl", "--state", state, "--scope-field", "tenant")
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert [line["duplicate_of"] for line in lines] == [message["id"] for message in feed]
    assert list(lines[0])[: len(released["scan line"])] == released["scan line"]


@pytest.mark.parametrize("method", [*METHODS, "url"])
def test_format_2_gives_every_repeat_its_original_story_and_version(method, tmp_path):
    """The feed has edited copies too, of which the index holds only memos."""
    state, stored, feed = unpacked_state(method, tmp_path, 2), FORMAT_2[method]["verdicts"], feed_of(2)
    if method == "sentences":  # It has no memos, so a repeat of an earlier version may match a later one better.
        feed = [message for message in feed if not message["id"].startswith("ship")]
    expected = [[stored[each["id"]][0] or each["id"], *stored[each["id"]][1:]] for each in feed]
    documents = sum(original is None for original, *_ in stored.values())
    news = Document("new", "Marlow Bay port reopens", time=feed[-1]["time"], url="https://new.example/port")
    for is_reopened in (False, True):
        with Deduplicator(state, MatchSettings(method=method), stories=StorySettings("events")) as dedup:
            assert dedup.stats().documents == documents + is_reopened
            verdicts = dedup.check_many(copy_of(message, keeps_url=method == "url") for message in feed)
            assert [[each.duplicate_of, each.story, each.version] for each in verdicts] == expected
            assert dedup.check_many([news])[0].is_duplicate == is_reopened


def test_format_2_keeps_its_stories_and_a_new_report_joins_its_event(tmp_path):
    state, stored = unpacked_state("hybrid", tmp_path, 2), FORMAT_2["hybrid"]
    later, records = tmp_path / "later.jsonl", tmp_path / "stories.jsonl"
    later.write_text(json.dumps(FORMAT_2["later"]))
    flags = "--scope-field", "tenant", "--time-field", "time", "--stories", "events", "--stories-out", records

    done = run_command("scan", later, "--state", state, *flags)

    event = stored["verdicts"]["event-1"][1]
    assert json.loads(done.stdout)["story"] == event == stored["later story"], done.stderr
    record, (messages, outlets, title) = json.loads(records.read_bytes()), stored["stories"][event]
    assert (record["messages"], record["outlets"], record["title"]) == (messages + 1, outlets + 1, title)
