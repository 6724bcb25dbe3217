"""Whatever a newer release may have written stops this one."""

import pytest

from tests.service.app import story


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("checkpoint", lambda checkpoint: checkpoint | {"novelty": 1}),
        ("checkpoint", lambda checkpoint: checkpoint | {"identity": checkpoint["identity"] | {"format": "9"}}),
        ("novelty", lambda checkpoint: checkpoint),
    ],
    ids=["field", "format", "kind"],
)
def test_an_unknown_changelog_record_stops_a_process(app, key, change):
    app.start().wait_state("owner").stop()
    app.cluster.produce(app.changelog, [change(app.checkpoints()[-1])], key=key)

    assert "use a newer release" in app.start().failure()


def test_a_newer_handoff_record_stops_a_shard_with_no_advice_to_skip_it(app):
    decider = app.start(role="decide", shards=1).wait_state("owner")
    app.cluster.produce(app.handoff, [story(1)], key="9")

    assert decider.failure().endswith("has format 9; use a newer release")
