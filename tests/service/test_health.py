"""`/readyz`, the log and the API own up to a feed that cannot move, and failures move no shard needlessly."""

import threading
from datetime import timedelta

import pytest

from streamdedup.api.refusals import RefusalError
from streamdedup.kafka.clients import GroupMember
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.topics import find_targets
from streamdedup.service.outputs import Outputs
from streamdedup.service.settings import AppSettings, Names
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.writer import ShardWriter
from tests.service.app import copies, stories, story

QUICK = {"stalled_feed": 1, "progress_check": 0.2, "stale_index": 1}


def refusal(running, shard=0):
    """Why the API would not answer from this process, or None if it would."""
    try:
        with running.shards.borrow(shard):
            return None
    except RefusalError as error:
        return str(error)


def test_a_process_that_the_group_cannot_elect_is_not_ready(app, monkeypatch, caplog):
    monkeypatch.setattr(GroupMember, "join", lambda *_: None)
    app.send(stories(range(3)))

    running = app.start(failover_timeout=timedelta(seconds=1), unelected=0.1, **QUICK)

    running.wait_problem("no owner can be elected").wait_problem("the feed is not moving")
    assert "no owner can be elected" in caplog.text and f"{app.input}:0 has records" in caplog.text
    assert running.monitor.why_unhealthy() is None and refusal(running)


def test_shards_with_no_worker_are_not_ready_until_one_starts(app):
    decider = app.start(role="decide", shards=1, **QUICK).wait_state("owner")
    app.send(stories(range(3)))

    decider.wait_problem("whether a --role fingerprint process is running")
    assert refusal(decider)

    worker = app.start(role="fingerprint")
    decider.wait_until(lambda: decider.monitor.why_unready() is None and not refusal(decider), "readiness")
    assert "does not hold" in refusal(worker)
    app.read(3)


def test_a_standby_answers_only_while_the_feed_is_decided(app, monkeypatch):
    owner = app.start("first", **QUICK).wait_state("owner")
    standby = app.start("second", **QUICK | {"stalled_feed": 600})
    cold = app.start("third", standby=False).wait_state("standby")
    for running in (owner, standby):
        running.wait_until(lambda running=running: not refusal(running), "it to catch up")
    assert "does not hold" in refusal(cold)

    may_go_on, send = threading.Event(), Outputs.send
    monkeypatch.setattr(Outputs, "send", lambda *arguments: may_go_on.wait(60) and send(*arguments))
    app.send([story(1)])
    standby.wait_until(lambda: "its owner has a backlog" in (refusal(standby) or ""), "it to fall behind")
    owner.wait_until(lambda: refusal(owner), "it to fall behind")

    may_go_on.set()
    standby.wait_until(lambda: not refusal(standby), "it to catch up")
    with standby.shards.borrow(0) as engine:
        assert [found.source for found in engine.find("story-1")] == [f"{app.input}:0:0"]


def test_an_owner_that_a_command_has_fenced_notices_and_keeps_its_shard(app, caplog):
    owner = app.start("first", fenced_pause=0.2, **QUICK).wait_state("owner")
    app.start("second").wait_state("standby")
    names = Names(app.id)
    with Cluster(AppSettings((app.cluster.address,))) as cluster:
        changelog, targets = Changelog(cluster, names, 0), find_targets(cluster, [app.changelog]).values()
        with ShardWriter(cluster, changelog, targets) as writer:
            writer.commit(changelog.last_checkpoint(fenced=True))

    owner.wait_until(lambda: "fenced" in caplog.text, "it to notice, with no input")
    app.send([story(1), story(1, "copy")])

    owner.wait_until(lambda: owner.metric("messages_total") == 2, "it to go on")


@pytest.fixture
def failing(monkeypatch):
    """A list of scopes. A commit with a record of one of them fails."""
    scopes, send = [], Outputs.send

    def send_or_fail(outputs, producer, routed):
        if any(reading.scope in scopes for reading in routed.readings):
            raise RetriableError("a made-up failure")
        send(outputs, producer, routed)

    monkeypatch.setattr(Outputs, "send", send_or_fail)
    return scopes


def test_one_shards_failures_leave_the_others_with_their_owner(app, failing, caplog):
    scoped = {"scope_field": ("tenant",), "shards": 2}
    decider = app.start(role="decide", retry_pause=0.05, **scoped).wait_state("owner", shards=2)
    app.start(role="fingerprint", **scoped)
    failing.append("a")
    app.send([story(1, "a", tenant="a"), story(1, "d", tenant="d")])

    decider.wait_until(lambda: decider.metric("broker_errors_total") >= 5, "repeated failures")
    assert app.verdicts(1) == {"d": "unique"}
    failing.clear()

    app.read(2)
    assert "no longer assigned" not in caplog.text


def test_an_owner_that_keeps_failing_lets_its_standby_try(app):
    class Unlucky(Cluster):
        is_broken = False

        def starts(self, partitions):
            if self.is_broken and (app.input, 0) in partitions:
                raise RetriableError("a made-up failure")
            return super().starts(partitions)

    app.start("first", connect=Unlucky, retry_pause=0.2, upkeep_interval=timedelta(milliseconds=200)).wait_state(
        "owner"
    )
    standby = app.start("second").wait_state("standby")
    Unlucky.is_broken = True
    app.add_partition()  # Which makes the owner start afresh.
    app.send([*stories(range(3)), *copies(range(3))], partition=0)

    standby.wait_state("owner")
    assert app.check_invariants() == {"unique": 3, "duplicate": 3}
