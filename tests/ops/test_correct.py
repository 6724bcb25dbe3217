"""`correct` and `release`, beside a running owner and on a stopped app. The service's tests cover the rest."""

import json

from tests.ops.app import STORIES
from tests.service.app import story
from tests.support.cluster import headers_of, source_of

EXACT = ("--method", "exact")


def released(app):
    return [message for message in app.cluster.read(app.unique) if "dedup-released" in headers_of(message)]


def test_a_released_message_is_delivered_once_as_it_came_and_each_story_keeps_its_own_copies(app):
    app.settings += ["--story-topic", app.stories]
    app.send(STORIES["en-1"])
    app.send(STORIES["en-3"], key=b"site", headers=[("trace", b"7")])
    owner = app.start(story_topic=app.stories).wait_state("owner")
    standby = app.start(story_topic=app.stories).wait_state("standby")
    (withheld,) = app.cluster.read(app.duplicate, at_least=1)

    assert f"Released en-3 ({app.input}:0:1) to {app.unique}" in app.command("release", "en-3")
    assert "was already released" in app.command("release", f"{app.input}:0:1")

    (message,), sent = released(app), app.cluster.read(app.input)[1]
    headers = headers_of(message)
    assert (message.key(), message.value(), message.timestamp()) == (sent.key(), sent.value(), sent.timestamp())
    assert (headers["trace"], headers["dedup-verdict"], headers["dedup-source"]) == ("7", "unique", source_of(sent))
    assert headers["dedup-released"] == source_of(withheld) and "dedup-duplicate-of" not in headers
    assert headers["dedup-story"] != headers_of(withheld)["dedup-story"]
    assert app.story_records()[headers["dedup-story"]]["first"]["id"] == "en-3"
    assert f"released from {source_of(withheld)}" in app.command("explain", "en-3")

    app.send({**STORIES["en-1"], "id": "like-1"}, {**STORIES["en-3"], "id": "like-3"})
    verdicts = app.verdicts(5)
    assert (verdicts["like-1"], verdicts["like-3"]) == ("en-1", "en-3")
    assert owner.metric("state", state="owner") == standby.metric("state", state="standby") == 1

    app.trim(app.unique)  # Only the log is left to tell.
    assert "was already released" in app.command("release", "en-3")


def test_correct_delivers_confirms_and_undoes_and_a_repeat_changes_nothing(app):
    app.send(*(STORIES[name] for name in ("en-1", "en-2", "en-3", "en-7", "en-8")))
    app.start()
    app.read(5)
    shown = app.command("correct", "en-2", "en-3", "en-7", "--as", "unique")
    assert shown.count("was delivered") == 2 and f"en-7 ({app.input}:0:3) is marked unique" in shown
    assert app.command("correct", "en-2", "en-3", "en-7", "--as", "unique").count("was already marked") == 3
    assert "is marked duplicate" in app.command("correct", "en-8", "--as", "duplicate")
    shown = app.command("explain", "en-8")
    assert "duplicate of en-7" in shown and "corrected as duplicate" in shown and f"went to {app.unique}" in shown
    assert "as the judge left it" in app.command("correct", "en-8", "--undo")
    assert "had no correction" in app.command("correct", "en-8", "--undo")
    assert [headers_of(each)["dedup-id"] for each in released(app)] == ["en-2", "en-3"]

    assert "no message in the window has that id" in app.command("correct", "nobody", "--as", "unique", status=1)
    assert "give either --as" in app.command("correct", "en-2", status=2)


def test_an_ambiguous_id_asks_for_a_scope_or_a_source_and_reaches_the_right_shard(app):
    app.settings += [*EXACT, "--scope-field", "tenant"]
    app.send(*(story(1, name, tenant=tenant) for tenant, name in ["aA", "ax", "dD", "dx", "dx"]), b"{broken")
    for role in ("decide", "fingerprint"):
        app.start(role=role, shards=2, method="exact", scope_field=("tenant",))
    app.read(6)

    asked = app.command("release", "x", status=1)
    assert "3 duplicates have the id 'x'" in asked and f"{app.input}:0:1 (scope a)" in asked
    assert "2 duplicates" in app.command("release", "x", "--scope", "d", status=1)
    assert "not among the duplicates" in app.command("release", "x", "--scope", "b", status=1)
    assert "was not withheld" in app.command("release", "A", status=1)
    assert "is a dead letter" in app.command("release", f"{app.input}:0:5", status=1)
    assert released(app) == []

    app.command("release", "x", "--scope", "a")
    app.command("release", "x", "--source", f"{app.input}:0:4")
    assert [headers_of(each)["dedup-scope"] for each in released(app)] == ["a", "d"]


def test_on_a_stopped_app_it_delivers_at_once_but_only_with_the_settings_that_run_had(app):
    app.settings += ["--no-payloads"]
    app.send(story(1), story(1, "kept"), story(1, "expired"))
    running = app.start(method="exact", payloads=False)
    app.read(3)
    running.stop()

    assert "other reading settings" in app.command("release", "kept", "--text-field", "id", status=1)
    assert "Released kept" in app.command("release", "kept")
    assert [json.loads(each.value()) for each in released(app)] == [story(1, "kept")]
    app.trim(app.input)
    assert "was not released" in app.command("release", "expired", status=1)

    app.start(method="exact", payloads=False)
    assert "was already released" in app.command("release", "kept")
    assert len(released(app)) == 1


def test_a_receipt_from_before_the_upgrade_is_honoured(app):
    app.send(story(1), story(1, "copy"))
    app.start(method="exact")
    app.read(2)
    app.cluster.produce(app.cluster.create_topic(f"{app.id}-released"), [b""], key=f"{app.input}:0:1:copy".encode())
    assert "was already released" in app.command("release", "copy")
    assert released(app) == []


def test_an_app_that_never_ran_is_named(app):
    assert "has never run" in app.command("release", "x", status=1)
