"""What a correction does to a message, its story and the index, and how long it lasts."""

import json

import pytest
from msgspec.structs import replace

from streamdedup import Deduplicator, InputError, MatchSettings
from streamdedup.decisions.corrections import Correction, lessons_in
from streamdedup.decisions.entries import DeadLetter
from streamdedup.index.changes import Changes
from tests.scan.commands import streamdedup
from tests.stories.support import App, article, copy_of, update_of

FIRST = article("first", 5, outlet="Harbour Post")
EDITED = copy_of(FIRST, "edited", 6, text=FIRST.text + " (Reuters)", outlet="Bay Times")
UPDATE = update_of(FIRST, "update", 7, outlet="Coast Wire")


def counts(app, story):
    record = app.record(story)
    return record and (record["messages"], record["copies"], record["outlet_names"])


def test_a_withheld_message_is_delivered_once_and_indexed(app):
    first, _ = app.send(FIRST, EDITED)
    outcome = app.correct("edited", "unique")
    verdict = outcome.entry.verdict
    assert (outcome.deliver, verdict.verdict, verdict.duplicate_of, verdict.version) == (True, "unique", None, 1)
    app.restore()
    assert counts(app, first.story) == (1, 0, ["Harbour Post"])
    assert counts(app, verdict.story) == (1, 0, ["Bay Times"])
    assert app.entries(verdict="duplicate") == []
    assert app.entries(story=verdict.story) == [outcome.entry]

    again = app.engine.correct([Correction("edited", "", "unique")])
    assert (again.corrected[0].changed, again.corrected[0].deliver, again.changes.writes) == (False, False, {})
    assert app.send(copy_of(EDITED, "repeat", 8))[0].duplicate_of == "edited"


def test_a_delivered_message_becomes_a_copy_within_its_story(app):
    first, _ = app.send(FIRST, UPDATE)
    outcome = app.correct("update", "duplicate")
    verdict = outcome.entry.verdict
    assert (verdict.duplicate_of, verdict.updates, verdict.story, verdict.version) == ("first", None, first.story, 1)
    assert not outcome.deliver
    app.restore()
    assert counts(app, first.story) == (2, 1, ["Harbour Post", "Coast Wire"])
    assert (app.engine.find("update"), app.engine.stats().documents) == ([], 1)
    assert app.engine.log.texts(outcome.entry)[0].text == UPDATE.text
    assert app.send(copy_of(UPDATE, "repeat", 8))[0].duplicate_of == "first"


@pytest.mark.parametrize(("message", "choice"), [(EDITED, "unique"), (UPDATE, "duplicate"), (EDITED, "duplicate")])
def test_undoing_puts_everything_back_and_never_delivers_again(app, message, choice):
    first, judged = app.send(FIRST, message)
    before = counts(app, first.story), app.engine.stats().documents
    app.correct(message.id, choice)
    assert [lesson.verdict for lesson in app.engine.lessons] == [choice]
    outcome = app.correct(message.id, None)
    app.restore()
    assert (outcome.entry.verdict, outcome.entry.correction, outcome.deliver) == (judged, None, False)
    assert (counts(app, first.story), app.engine.stats().documents) == before
    assert (app.compacted().keys(), app.engine.lessons) == ({first.story}, ())
    assert not app.correct(message.id, None).changed
    assert not app.correct(message.id, choice).deliver


def test_many_go_in_one_decision_and_a_bad_one_stops_none(app):
    copies = [copy_of(FIRST, f"copy {n}", 6, text=f"{FIRST.text} {'!' * n}") for n in range(3)]
    app.send(FIRST, *copies, article("lone", 7), dead_letters=[DeadLetter(0, "torn", "not JSON", "feed:0")])
    asked = [("copy 0", "unique"), ("torn", "unique"), ("copy 1", "unique"), ("copy 0", "unique")]
    asked += [("nobody", "unique"), ("lone", "duplicate"), ("copy 2", "duplicate")]
    decision = app.engine.correct([Correction(id, "", verdict) for id, verdict in asked])
    app.commit(decision)
    assert [each.correction.id for each in decision.corrected if each.deliver] == ["copy 1", "copy 0"]
    assert [each.correction.id for each in decision.corrected if each.problem] == ["torn", "nobody", "lone"]
    assert [lesson.later.id for lesson in app.engine.lessons] == ["copy 1", "copy 0", "copy 2"]
    assert app.engine.stats().documents == 4


def test_a_correction_keeps_to_its_scope(app):
    app.send(FIRST, EDITED, copy_of(FIRST, "first", 6, scope="b"), copy_of(EDITED, "edited", 6, scope="b"))
    assert app.correct("edited", "unique", scope="c").problem
    app.correct("edited", "unique", scope="b")
    assert [entry.scope for entry in app.entries(verdict="duplicate")] == [""]


def test_a_message_that_the_log_lacks_is_released_once_given_its_document(tmp_path):
    with App(tmp_path, keeps_history=False) as app:
        app.send(FIRST, EDITED)
        app.keeps_history = True
        app.restart()
        assert app.correct("edited", "unique").problem
        assert [app.correct("edited", "unique", document=EDITED).deliver for _ in range(2)] == [True, False]
        assert app.send(copy_of(EDITED, "repeat", 8))[0].duplicate_of == "edited"
        app.pass_time(10, 200)
        assert not app.correct("edited", "unique", document=EDITED).deliver


def test_lessons_outlive_the_window_a_trimmed_changelog_and_the_app(app, tmp_path):
    app.send(FIRST, EDITED)
    app.correct("edited", "unique")
    [lesson] = lessons = app.engine.lessons
    assert (lesson.earlier.text, lesson.later.text, lesson.judged) == (FIRST.text, EDITED.text, "duplicate")
    assert (lesson.later.time - lesson.earlier.time, lesson.same_id) == (60_000, False)
    assert (lesson.earlier.outlet, lesson.later.outlet) == (FIRST.outlet, EDITED.outlet)
    app.pass_time(10, 300)
    assert app.engine.lessons is lessons
    app.restore()
    assert len(app.changelog) <= 8
    assert app.engine.lessons == lessons

    with App(tmp_path / "successor") as successor:
        for _ in range(2):
            successor.commit(successor.engine.adopt(lessons_in(Changes.decode(values) for _, values in app.changelog)))
        successor.pass_time(0, 200)
        successor.restore()
        assert successor.engine.lessons == lessons
    assert app.correct("edited", None).changed
    assert app.engine.lessons == ()


def test_the_library_corrects_and_exports_what_evaluate_reads(tmp_path):
    with Deduplicator(tmp_path / "state") as dedup:
        dedup.check_many([FIRST, EDITED, UPDATE])
        assert dedup.correct("edited", "duplicate").is_duplicate
        assert not dedup.correct("update", "unique").is_duplicate
        with pytest.raises(InputError, match="no message in the window"):
            dedup.correct("nobody", "unique")
        with pytest.raises(InputError, match="'unique', 'duplicate' or None"):
            dedup.correct("edited", "copy")
    with Deduplicator(tmp_path / "state") as dedup:
        rows = dedup.corrections()
    assert [(row["later"]["text"], row["label"]) for row in rows] == [
        (EDITED.text, "duplicate"),
        (UPDATE.text, "unique"),
    ]
    (tmp_path / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert streamdedup("evaluate", tmp_path / "pairs.jsonl")[0] == 0


def test_a_method_that_stores_no_text_says_so():
    with Deduplicator(match=MatchSettings(method="exact")) as dedup:
        dedup.check_many([FIRST, copy_of(FIRST, "copy")])
        with pytest.raises(InputError, match="keeps no text"):
            dedup.correct("copy", "unique")


def test_two_messages_of_one_id_that_the_log_lacks_are_both_released(tmp_path):
    twins = [EDITED, replace(EDITED, text=FIRST.text + " (AP)", source="feed:twin")]
    documents = {Correction("edited", verdict="unique", source=each.source): each for each in twins}
    with App(tmp_path, keeps_history=False) as app:
        app.send(FIRST, *twins)
        app.keeps_history = True
        app.restart()
        corrected = app.engine.correct(list(documents), documents).corrected
    assert [(each.deliver, each.entry.source) for each in corrected] == [(True, each.source) for each in twins]


def test_an_undo_does_not_name_a_newer_message_that_has_taken_the_id(app):
    app.send(FIRST, EDITED)
    app.correct("edited", "unique")
    app.pass_time(10, 300)
    app.send(article("edited", 305, source="feed:newer"))
    undone = app.correct("edited", None)
    assert (undone.changed, undone.entry, app.engine.lessons) == (True, None, ())
