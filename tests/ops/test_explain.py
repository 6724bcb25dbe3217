"""`explain`, over the outputs of a real run."""

import json

import pytest

from tests.ops.app import STORIES, apps_on, write_history
from tests.support.process import call_command

HOSTILE_ID = "[bold]x[/bold] :smile: \x1b[2J"


@pytest.fixture(scope="module")
def app(cluster, tmp_path_factory):
    with apps_on(cluster) as new_app:
        yield fed(new_app(), tmp_path_factory.mktemp("history"))


def fed(app, directory):
    """The service has judged these, and has stopped before the last one came."""
    app.command("seed", write_history(directory, [STORIES["zh-1"]]))
    recrawls = [{"id": "page", "text": STORIES["zh-6"]["text"]}] * 7
    judged = [*(STORIES[name] for name in ("en-1", "en-3", "en-7", "en-8", "en-9")), *recrawls, STORIES["zh-3"]]
    app.send(*judged, {**STORIES["en-1"], "id": HOSTILE_ID})
    service = app.start()
    app.read(len(judged) + 1)
    service.stop()
    app.send({"id": "waiting", "text": "The service has not seen this one."})
    return app


def test_a_duplicate_is_shown_with_its_original_and_what_differs(app):
    shown = app.command("explain", "en-3")
    for fact in ("verdict duplicate", "duplicate of en-1", f"original at {app.input}:0:0", "Coast Wire", "the ship"):
        assert fact in shown


def test_an_update_is_found_by_its_place_and_shown_beside_what_it_updates(app):
    shown = app.command("explain", f"{app.input}:0:3")
    assert "verdict unique" in shown and "updates en-7" in shown and "faulty heater" in shown


def test_an_original_lists_its_duplicates_whose_ids_stay_text(app):
    assert r"Duplicates of it: 2 (en-3, [bold]x[/bold] :smile: \x1b[2J)" in app.command("explain", "en-1")


def test_a_seeded_document_is_known_and_so_is_its_copy(app):
    shown = app.command("explain", "zh-1")
    assert "zh-1 was seeded from" in shown and "history.jsonl:1" in shown and "Duplicates of it: 1 (zh-3)" in shown
    assert "compared again" in app.command("explain", "zh-3")


def test_json_has_the_same_facts_and_is_printed_even_for_a_message_that_is_not_found(app):
    def explained(name, status=0):
        done = call_command("explain", name, "--json", *app.flags)
        assert done.returncode == status
        return json.loads(done.stdout)

    (record,) = explained("en-3")["records"]
    assert (record["verdict"], record["duplicate_of"], record["source"]) == ("duplicate", "en-1", f"{app.input}:0:1")
    assert record["version"] == 1 and 0.5 < record["similarity"] <= 1 and record["updates"] is None
    assert record["comparison"]["verdict"] == "duplicate"
    assert record["changes"] is None
    assert "faulty heater" in " ".join(explained("en-8")["records"][0]["changes"]["added"])
    assert explained("en-1")["duplicates"] == {"count": 2, "ids": ["en-3", HOSTILE_ID]}
    assert [entry["seeded"] for entry in explained("zh-1")["indexed"]] == [True]
    assert explained("waiting", status=1)["in_input"] == f"{app.input}:0:14"


def test_a_dead_letter_is_shown_with_its_code(app):
    assert "code no-text" in app.command("explain", "en-9")


def test_of_many_records_with_one_id_the_latest_are_shown(app):
    shown = app.command("explain", "page")
    assert "7 records have this id; the latest 5 follow" in shown
    assert [offset for offset in range(5, 12) if f"came from {app.input}:0:{offset} " in shown] == [7, 8, 9, 10, 11]


@pytest.mark.parametrize(
    ("arguments", "answer"),
    [
        (["waiting"], "it is in the input at"),
        (["nonsense"], "it never arrived"),
        (["en-1", "--since", "2999-01-01"], "not among the 0 records"),
        (["en-1", "--since", "2999-01-01"], "it is in the index"),
    ],
)
def test_a_message_that_is_not_in_the_outputs_is_looked_for_in_the_input(app, arguments, answer):
    assert answer in app.command("explain", *arguments, status=1)


def test_the_log_answers_when_the_topics_no_longer_can_and_keeps_to_a_scope(new_app):
    app = new_app()
    app.send(*({**STORIES[name], "tenant": tenant} for name, tenant in [("en-1", "a"), ("en-3", "a"), ("en-3", "b")]))
    app.start(scope_field=("tenant",))
    app.read(3)
    assert f"went to {app.duplicate}:0:0" in app.command("explain", "en-3", "--scope", "a")
    for topic in (app.input, *app.outputs):
        app.trim(topic)
    assert "2 records have this id" in app.command("explain", "en-3")
    shown = app.command("explain", "en-3", "--scope", "a")
    assert "duplicate of en-1" in shown and "the ship" in shown and "went to" not in shown
    assert "verdict unique" in app.command("explain", "en-3", "--scope", "b")


def test_what_the_log_lacks_is_looked_for_in_the_topics(new_app):
    app = new_app()
    app.send(*(STORIES[name] for name in ("en-1", "en-3", "en-7", "en-8")))
    running = app.start()
    app.read(4)
    running.stop()
    app.cluster.delete_topics(app.changelog)
    assert "the ship" in app.command("explain", "en-3")
    app.trim(app.input)
    assert "the ship" in app.command("explain", "en-3")
    assert "Duplicates of it: 1 (en-3)" in app.command("explain", "en-1")
    assert json.loads(call_command("explain", "en-8", "--json", *app.flags).stdout)["records"][0]["changes"]["added"]
