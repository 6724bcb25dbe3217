"""Stories and their records depend on the messages and their order, and on nothing else."""

import collections
import dataclasses
import itertools
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.stories.support import COPIES, EVENTS, App, newsroom

SHORT_HORIZON = dataclasses.replace(EVENTS, event_horizon=12)
STEPS = st.tuples(st.integers(1, 60), st.sampled_from(["go on", "abort", "restart", "restore"]))


def recount(documents, verdicts):
    """Each story's record, from all of its messages at once."""
    members = collections.defaultdict(list)
    for document, verdict in zip(documents, verdicts, strict=True):
        members[verdict.story].append((document, verdict))
    return {story: record_of(story, *zip(*pairs, strict=True)) for story, pairs in members.items()}


def record_of(story, documents, verdicts):
    def mention(document):
        return {name: getattr(document, name) for name in ("id", "outlet", "time", "source")}

    outlets = list(dict.fromkeys(document.outlet for document in documents))
    unique_versions = [verdict.version for verdict in verdicts if not verdict.is_duplicate]
    assert unique_versions == list(range(1, len(unique_versions) + 1))
    return {
        "story": story,
        "scope": documents[0].scope,
        "title": documents[0].title,
        "messages": len(documents),
        "copies": len(documents) - len(unique_versions),
        "outlets": len(outlets),
        "outlet_names": outlets[:10],
        "first": mention(min(documents, key=lambda document: document.time)),
        "latest": mention(max(reversed(documents), key=lambda document: document.time)),
        "longest": mention(max(documents, key=lambda document: len(document.text))),
        "version": len(unique_versions),
    }


@settings(max_examples=12)
@given(st.integers(0, 1000), st.sampled_from([COPIES, EVENTS, SHORT_HORIZON]), st.lists(STEPS, min_size=3, max_size=8))
def test_batch_sizes_restarts_and_restores_change_no_story_or_record(seed, stories, steps):
    feed = newsroom(seed, 160, minutes_apart=1.5)  # Four windows.
    with tempfile.TemporaryDirectory() as folder:
        with App(Path(folder, "calm"), stories) as calm:
            expected = calm.send(*feed)
            calm.idle()
        with App(Path(folder, "troubled"), stories) as app:
            verdicts, plan = [], itertools.cycle([*steps, (30, "go on")])
            while len(verdicts) < len(feed):
                size, trouble = next(plan)
                verdicts += app.send(*feed[len(verdicts) : len(verdicts) + size])
                if trouble == "abort":
                    app.engine.decide(app.engine.prepare(feed[len(verdicts) :]))
                elif trouble == "restart":
                    app.restart()
                elif trouble == "restore":
                    app.restore()
            app.idle()

    assert verdicts == expected
    assert app.compacted() == calm.compacted()
    last_records = {story: record for story, record in app.topic if record}
    assert last_records == recount(feed, verdicts)
    tombstones = [story for story, record in app.topic if record is None]
    assert sorted(tombstones) == sorted(last_records.keys() - app.compacted().keys())
    assert tombstones
