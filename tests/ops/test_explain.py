"""`explain`, over the outputs of a real run."""

import pytest

from tests.ops.app import STORIES, App

HOSTILE_ID = "[bold]x[/bold] :smile: \x1b[2J"


@pytest.fixture(scope="module")
def app(cluster, launch_for_module):
    """The service has judged these, and has stopped before the last one came."""
    app = App(cluster)
    recrawls = [{"id": "page", "text": STORIES["zh-6"]["text"]}] * 7
    judged = [*(STORIES[name] for name in ("en-1", "en-3", "en-7", "en-8", "en-9")), *recrawls]
    app.send(*judged, {**STORIES["en-1"], "id": HOSTILE_ID})
    service = launch_for_module("run", *app.flags)
    app.read(len(judged) + 1)
    service.stop()
    app.send({"id": "waiting", "text": "The service has not seen this one."})
    return app


def test_a_duplicate_is_shown_with_its_original_and_what_differs(app):
    shown = app.command("explain", "en-3")
    for fact in ("verdict duplicate", "duplicate of en-1", f"original at {app.input}:0:0", "strangest", "oddest"):
        assert fact in shown


def test_an_update_is_found_by_its_place_and_shown_beside_what_it_updates(app):
    shown = app.command("explain", f"{app.input}:0:3")
    assert "verdict unique" in shown and "updates en-7" in shown and "faulty heater" in shown


def test_an_original_lists_its_duplicates_whose_ids_stay_text(app):
    assert r"Duplicates of it: 2 (en-3, [bold]x[/bold] :smile: \x1b[2J)" in app.command("explain", "en-1")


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
    ],
)
def test_a_message_that_is_not_in_the_outputs_is_looked_for_in_the_input(app, arguments, answer):
    assert answer in app.command("explain", *arguments, status=1)


@pytest.mark.parametrize(("flags", "after_retention"), [([], "oddest"), (["--no-payloads"], "No diff")])
def test_the_diff_comes_from_whichever_topic_still_has_the_text(cluster, launch, flags, after_retention):
    app = App(cluster)
    app.send(STORIES["en-1"], STORIES["en-3"])
    launch("run", *app.flags, *flags)
    app.read(2)
    assert "oddest" in app.command("explain", "en-3")
    app.trim_input()
    assert after_retention in app.command("explain", "en-3")
