"""`redrive`, on the dead letters of a real run."""

import signal
import subprocess
import sys

import pytest

from streamdedup.kafka.transaction import TransactionalProducer
from tests.ops.app import STORIES
from tests.service.app import story
from tests.support.cluster import headers_of
from tests.support.process import environment


def content(message):
    return message.partition(), message.key(), message.value(), message.timestamp(), message.headers()


def test_chosen_dead_letters_go_back_unchanged_once_and_are_judged_after_the_fix(cluster, new_app):
    app = new_app(partitions=2)
    own_headers = [("trace", b"1"), ("dedup-id", b"from an earlier app"), ("dedup-verdict", b"unique")]
    misread = [{"id": name, "prose": STORIES[name]["text"]} for name in ("en-1", "en-2")]
    app.send(*misread, key=b"site", partition=1, headers=own_headers)
    app.send(b'{"id": "cut short', partition=0)
    service = app.start(text_field=("text",), format="json")
    assert len(cluster.read(app.dead, at_least=3)) == 3
    service.stop()
    first, second = (content(each) for each in cluster.read(app.input) if each.partition() == 1)

    listed = app.command("redrive")
    assert "no-text 2 en-2" in listed and "malformed 1" in listed
    assert len(cluster.read(app.input)) == 3

    assert "Sent 1 " in app.command("redrive", "--id", "en-1", "--send")
    assert "Sent 1 " in app.command("redrive", "--code", "no-text", "--send")
    assert "Sent 0 " in app.command("redrive", "--code", "no-text", "--send")
    assert "Sent 0 back to the input. 1 had been sent before" in app.command("redrive", "--id", "en-1", "--send")
    for flags in ([], ["--send"]):
        assert "not among this app's dead letters: en-7" in app.command("redrive", "--id", "en-7", *flags, status=1)
    assert [content(each) for each in cluster.read(app.input, at_least=5) if each.partition() == 1] == [
        first,
        second,
    ] * 2

    app.start(text_field=("prose",), format="json")
    judged = map(headers_of, cluster.read(app.unique, app.duplicate, at_least=2))
    assert {each["dedup-id"]: each["dedup-verdict"] for each in judged} == {"en-1": "unique", "en-2": "duplicate"}


@pytest.mark.parametrize(("policy", "sent"), [("compact", [b"alone"]), ("delete", [b"renewed", b"alone"])])
def test_no_letter_is_sent_over_a_delete_or_a_compacted_keys_newer_value(cluster, new_app, policy, sent):
    app = new_app(config={"cleanup.policy": policy})
    app.send(b"{broken", story(1), key=b"renewed")
    app.send(b"{broken", None, key=b"deleted")
    app.send(b"{broken", key=b"alone")
    service = app.start(method="exact", format="json")
    app.read(5)
    service.stop()

    shown = app.command("redrive", "--send")
    assert f"Sent {len(sent)} " in shown and f"Left {3 - len(sent)} that would undo" in shown
    assert "Sent 0 " in app.command("redrive", "--send")
    assert [each.key() for each in cluster.read(app.input)][5:] == sent


def test_a_letter_that_a_replaced_app_sent_back_is_not_sent_again(app):
    app.send(b"{broken")
    settings = {"method": "exact", "format": "json", "retry_pause": 0.05}
    running = app.start(**settings)
    app.read(1)
    assert "Sent 1 " in app.command("redrive", "--send")
    app.read(2)  # It is still broken, so there is a second letter.
    old = app.id
    for count, new in enumerate([f"{app.id}-2", f"{app.id}-3"], 3):
        running.stop()
        running, old = app.start(app_id=new, replaces=old, **settings), new
        app.send(story(count))
        app.read(count)

    assert "Sent 1 back to the input. 1 had been sent before" in app.command("redrive", "--send", "--app-id", old)
    assert f"was replaced by {app.id}-2" in app.command("redrive", "--send", status=1)


def test_a_replaced_apps_receipts_count_though_the_input_was_created_anew(cluster, app):
    settings = {"method": "exact", "format": "json", "retry_pause": 0.05}
    app.send(story(0), story(1), b"{broken")
    running = app.start(**settings)
    app.read(3)
    running.stop()
    assert "Sent 1 " in app.command("redrive", "--send")
    cluster.delete_topics(app.input)
    cluster.create_topic(app.input)
    app.send(story(2))
    running = app.start(recover=("skip-lost",), **settings)
    app.read(4)
    running.stop()
    app.start(app_id=f"{app.id}-2", replaces=app.id, **settings)
    app.send(story(3))
    app.read(5)

    assert "Sent 0 back to the input. 1 had been sent" in app.command("redrive", "--send", "--app-id", f"{app.id}-2")


def dead_letter(app, **fields):
    app.send(b"{broken", **fields)
    app.cluster.create_topic(app.dead)
    ours = {"dedup-id": "x", "dedup-verdict": "dead-letter", "dedup-source": f"{app.input}:0:0"}
    app.cluster.produce(app.dead, [b"{broken"], headers=ours, **fields)


def test_a_delete_that_comes_at_the_last_moment_is_not_undone(cluster, app, monkeypatch):
    dead_letter(app, key=b"page")
    begin = TransactionalProducer.begin
    monkeypatch.setattr(TransactionalProducer, "begin", lambda self: (app.send(None, key=b"page"), begin(self)))
    assert "Sent 0 " in app.command("redrive", "--send")
    assert cluster.read(app.input)[-1].value() is None


def test_sigterm_in_a_transaction_leaves_none_open_on_the_input(cluster, app):
    dead_letter(app)
    program = """
import signal
from streamdedup.cli.app import main
from streamdedup.kafka.transaction import TransactionalProducer
TransactionalProducer.commit = lambda self: (self.flush(), signal.raise_signal(signal.SIGTERM))
main()
"""
    done = subprocess.run([sys.executable, "-c", program, "redrive", "--send", *app.flags], env=environment())
    assert done.returncode == 128 + signal.SIGTERM
    assert "Sent 1 " in app.command("redrive", "--send")
    assert len(cluster.read(app.input, at_least=2)) == 2


def test_a_stub_is_sent_from_the_input_for_as_long_as_that_has_it(cluster, app):
    for topic in app.outputs:
        cluster.create_topic(topic, config={"max.message.bytes": "5000"})
    app.send(*({"id": name, "text": "A long story. " * 1000} for name in ("kept", "expired")))
    service = app.start()
    assert [each.value() for each in cluster.read(app.dead, at_least=2)] == [b"", b""]
    service.stop()

    app.command("redrive", "--id", "kept", "--send")
    kept, _, sent_back = cluster.read(app.input, at_least=3)
    assert content(sent_back) == content(kept)
    app.trim(app.input)
    assert f"1 could not be sent, such as {app.input}:0:1" in app.command("redrive", "--send", status=1)


def test_a_stub_is_not_sent_when_another_record_now_lies_at_its_offset(cluster, app):
    cluster.create_topic(app.dead)
    ours = {"dedup-id": "x", "dedup-verdict": "dead-letter", "dedup-source": f"{app.input}:0:0"}
    cluster.produce(app.dead, [b""], headers=ours)
    app.send(b"the first record of an input that was created anew")
    assert "1 could not be sent" in app.command("redrive", "--send", status=1)
    assert len(cluster.read(app.input)) == 1


def test_a_timestamp_that_the_input_now_refuses_is_replaced(cluster, new_app):
    app = new_app(config={"message.timestamp.before.max.ms": "3600000"})
    cluster.create_topic(app.dead)
    ours = {"dedup-id": "x", "dedup-verdict": "dead-letter", "dedup-source": f"{app.input}:0:0"}
    cluster.produce(app.dead, [b"old"], headers=ours, timestamp=1_700_000_000_000)
    app.command("redrive", "--send")
    assert [each.value() for each in cluster.read(app.input, at_least=1)] == [b"old"]


def test_another_apps_dead_letters_and_foreign_records_are_left_alone(cluster, app):
    cluster.create_topic(app.dead)
    theirs = {"dedup-id": "x", "dedup-verdict": "dead-letter", "dedup-source": "other-input:0:0"}
    cluster.produce(app.dead, [b"theirs"], headers=theirs)
    cluster.produce(app.dead, [b"no headers at all"])
    assert "No such dead letters" in app.command("redrive")


def test_a_mistaken_code_or_topic_is_named(app):
    assert "'no-txt' is not one of" in app.command("redrive", "--code", "no-txt", status=2)
    assert f"topic {app.dead} does not exist" in app.command("redrive", status=1)
