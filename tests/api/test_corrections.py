"""Corrections over HTTP, and who may make them."""

import json

import pytest

from tests.api.served import SAMPLES, TOKEN, WRITE_TOKEN, WRITER, serving
from tests.support.process import call_command, metric

ROUTE = "/v1/corrections"
IS_NEWS = {"id": "en-3", "scope": "odd", "verdict": "unique"}


@pytest.fixture(scope="module")
def api():
    with serving(TOKEN, shard_count=2, write_token=WRITE_TOKEN, scope_field=("tenant",)) as served:
        names = ["en-1", "en-3", "zh-1", "zh-2", "en-7", "en-8"]
        served.feed(*({**SAMPLES[name], "tenant": scope} for name in names for scope in ("odd", "even")))
        yield served


def listed(api, query=""):
    return [(each["id"], each["verdict"]) for each in api.ask(ROUTE + query, headers=WRITER).body["corrections"]]


def verdict_of(api, id, scope):
    [message] = api.ask(f"/v1/messages?id={id}&scope={scope}", headers=WRITER).body["messages"]
    return message["verdict"], message["correction"]


@pytest.mark.parametrize(
    ("headers", "refusal"),
    [
        ({}, (401, "no-token")),
        ({"Authorization": f"Bearer {TOKEN}"}, (403, "read-only")),
        ({**WRITER, "Origin": "https://news.example"}, (403, "foreign-host")),
        ({**WRITER, "Origin": "http://127.0.0.1:1"}, (403, "foreign-host")),
        ({**WRITER, "Sec-Fetch-Site": "same-site"}, (403, "foreign-host")),
    ],
    ids=["no token", "the reader's token", "another site", "another port", "another port, as the browser says"],
)
def test_only_the_write_token_writes_and_never_from_another_origin(api, headers, refusal):
    assert api.ask(ROUTE, IS_NEWS, headers).refusal == refusal
    assert api.ask(f"{ROUTE}?id=en-3&scope=odd", headers=headers, method="DELETE").refusal == refusal
    assert verdict_of(api, "en-3", "odd") == ("duplicate", None)


@pytest.mark.parametrize(("write_token", "refusal"), [(None, (403, "read-only")), (WRITE_TOKEN, (401, "no-token"))])
def test_an_open_port_on_loopback_still_takes_no_correction(write_token, refusal):
    with serving(shard_count=0, write_token=write_token) as api:
        assert api.ask(ROUTE, {"id": "a", "verdict": "unique"}).refusal == refusal


@pytest.mark.parametrize(
    ("body", "refusal", "cause"),
    [
        (b"id,verdict", (400, "bad-request"), "JSON"),
        ({**IS_NEWS, "verdict": "copy"}, (400, "bad-request"), "verdict"),
        ({"id": "en-3", "verdict": "unique"}, (400, "bad-request"), "`scope`"),
        ([IS_NEWS] * 1001, (400, "bad-request"), "1,000"),
        ({**IS_NEWS, "scope": "odd one"}, (404, "not-found"), "this scope"),
        ({"id": "en-1", "scope": "odd", "verdict": "duplicate"}, (409, "cannot-correct"), "close"),
    ],
    ids=["not JSON", "verdict", "no scope", "too many", "mistyped scope", "nothing to copy"],
)
def test_a_correction_that_cannot_be_made_says_why(api, body, refusal, cause):
    reply = api.ask(ROUTE, body, WRITER)
    assert reply.refusal == refusal and cause in reply.body["message"]


def test_corrections_are_applied_listed_counted_exported_and_undone(api, tmp_path):
    wishes = [
        {"id": "en-3", "verdict": "unique"},
        {"id": "absent", "verdict": "unique"},
        {"id": "zh-2", "verdict": "duplicate"},
    ]
    for _ in range(2):
        receipts = api.ask(ROUTE, [{**wish, "scope": "even"} for wish in wishes], WRITER).body
        assert [each.get("error") or each["applied"] for each in receipts] == [True, "not-found", True]
    assert [verdict_of(api, "en-3", scope) for scope in ("even", "odd")] == [("unique", "unique"), ("duplicate", None)]
    assert (listed(api), listed(api, "?scope=odd")) == ([("zh-2", "duplicate"), ("en-3", "unique")], [])
    assert metric(api.monitor.port, "streamdedup_corrections") == 2

    (tmp_path / "pairs.jsonl").write_text(api.ask(f"{ROUTE}/export", headers=WRITER).body)
    evaluated = json.loads(call_command("evaluate", tmp_path / "pairs.jsonl", "--method", "exact", "--json").stdout)
    assert (evaluated["pairs"]["copy"], evaluated["pairs"]["different"]) == (1, 1)

    undo = f"{ROUTE}?id=zh-2&scope=even"
    assert api.ask(undo, headers=WRITER, method="DELETE").body["applied"]
    assert listed(api) == [("en-3", "unique")]
