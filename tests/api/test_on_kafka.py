"""An owner and a standby on real Kafka, as their API and their status page show them."""

import json
from types import SimpleNamespace

import pytest

from tests.api.served import SAMPLES, TOKEN, ask
from tests.ops.app import App
from tests.support.cluster import headers_of
from tests.support.waiting import free_port

BEARER = {"Authorization": f"Bearer {TOKEN}"}
ORIGINALS = ["en-9", "zh-1", "en-1", "zh-4", "en-7", "zh-8", "ship-1"]
FOLLOWERS = ["zh-3", "en-3", "en-4", "zh-5", "en-8", "zh-9", "ship-2", "ship-3"]


@pytest.fixture(scope="module")
def pair(cluster, launch_for_module):
    app = App(cluster)

    def start():
        port = free_port()
        flags = [*app.flags, "--story-topic", f"stories-{app.id}", "--api-port", port, "--failover-timeout", "6s"]
        process = launch_for_module("run", *flags, env={"STREAMDEDUP_API_TOKEN": TOKEN}).wait_ready()
        return SimpleNamespace(process=process, ask=lambda path, body=None: ask(port, path, body, BEARER))

    owner = start()
    owner.process.wait_log("is the owner")
    return app, owner, start()


def as_headers(answer):
    fields = {name: value for name, value in answer.items() if value is not None}
    return {f"dedup-{name.replace('_', '-')}": str(value) for name, value in fields.items()}


def wait_for_reply(replica, path, is_expected):
    """An index takes a batch a moment after its commit, and a standby answers a moment after it starts."""
    replica.process.wait_until(lambda: is_expected(replica.ask(path)), f"the expected reply to {path}")


def top_stories(replica):
    rows = json.loads(replica.process.get("/status.json")[1])["stories_past_hour"]
    return [(row["story"], row["title"], row["copies"], row["outlets"], row["first_time"]) for row in rows]


def ask_and_then_send(app, replicas, names, already_sent):
    """Returns the answers, once it has checked them against the topics."""
    records = [SAMPLES[name] for name in names]
    by_owner, by_standby = ([replica.ask("/v1/check", record).body for record in records] for replica in replicas)
    assert by_owner == by_standby
    app.send(*records)
    outputs = {each["dedup-id"]: each for each in map(headers_of, app.read(already_sent + len(records)))}
    for answer in by_owner:
        headers = outputs[answer["id"]]
        assert {name: headers[name] for name in headers.keys() - {"dedup-source", "dedup-code"}} == as_headers(answer)
    return by_owner


def test_an_answer_equals_the_verdict_on_the_topic_and_the_top_stories_outlive_the_owner(pair):
    app, *replicas = pair
    owner, standby = replicas
    for replica in replicas:
        wait_for_reply(replica, "/v1/documents?id=ship-1", lambda reply: reply.status == 404)
    story = ask_and_then_send(app, replicas, ORIGINALS, 0)[-1]["story"]

    for replica in replicas:
        wait_for_reply(replica, "/v1/documents?id=ship-1", lambda reply: reply.body.get("story") == story)
    answers = ask_and_then_send(app, replicas, FOLLOWERS, len(ORIGINALS))
    assert [answer["verdict"] for answer in answers].count("duplicate") == 6

    for replica in replicas:
        wait_for_reply(replica, f"/v1/stories/{story}", lambda reply: reply.body.get("outlets") == 3)
        assert TOKEN not in replica.process.output
    before = top_stories(owner)
    assert before[0][:4] == (story, SAMPLES["ship-1"]["title"], 2, 3)
    assert owner.process.stop() == 0
    standby.process.wait_until(lambda: top_stories(standby) == before, "the same top stories")
