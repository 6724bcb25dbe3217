"""The three questions, as a caller puts them."""

import base64
import gzip
import json
from urllib.parse import quote

import pytest

from streamdedup.api.limits import ApiLimits
from tests.api.served import JSON, SAMPLES, serving
from tests.support.process import metric

URL = "https://coast-wire.example/ferry?page=1"


@pytest.fixture(scope="module")
def api():
    with serving() as served:
        served.feed({**SAMPLES["en-1"], "url": URL}, SAMPLES["zh-1"], SAMPLES["zh-2"])
        yield served


@pytest.fixture(scope="module")
def sharded():
    with serving(shard_count=2, scope_field=("tenant", "@header.tenant"), id_field=("id", "@key")) as served:
        served.feed({**SAMPLES["en-1"], "tenant": "even"}, {**SAMPLES["zh-1"], "tenant": "odd"})
        yield served


def test_an_answer_is_the_verdict_that_the_record_then_gets_and_asking_changes_nothing():
    with serving() as api:
        for name in ("en-1", "en-3", "en-7", "en-8", "zh-8", "zh-9"):
            answers = [api.ask("/v1/check", SAMPLES[name]).body for _ in range(2)]
            (verdict,) = api.feed(SAMPLES[name])
            assert answers == [verdict.to_dict()] * 2


def test_each_record_of_a_list_is_judged_on_its_own(api):
    records = [SAMPLES["en-7"], SAMPLES["en-7"], SAMPLES["zh-3"], SAMPLES["en-9"], SAMPLES["en-2"]["text"]]
    answers = api.ask("/v1/check", records * 5).body
    assert [(each["verdict"], each["duplicate_of"]) for each in answers] == [
        *[("unique", None), ("unique", None), ("duplicate", "zh-1"), ("dead-letter", None), ("duplicate", "en-1")]
    ] * 5
    assert api.ask("/v1/check", []).body == []


@pytest.mark.parametrize(
    ("body", "content_type", "original"),
    [
        (json.dumps(SAMPLES["en-4"]).encode(), "application/json", "en-1"),
        (SAMPLES["en-4"]["text"].encode(), "text/html", "en-1"),
        (SAMPLES["en-4"]["text"].encode(), "application/x-www-form-urlencoded", "en-1"),
        (json.dumps(SAMPLES["en-2"]).encode(), "text/plain", "en-1"),
        (gzip.compress(json.dumps(SAMPLES["en-2"]).encode()), "application/octet-stream", "en-1"),
        (SAMPLES["zh-1"]["text"].encode("gbk"), "text/plain; charset=gbk", "zh-1"),
        (b"[Video] " + SAMPLES["en-1"]["text"].encode(), "text/plain", "en-1"),
    ],
    ids=["page in JSON", "page", "page as curl sends it", "JSON as fetch sends it", "gzip", "GBK", "bracket"],
)
def test_a_body_is_read_as_the_feed_reads_a_value(api, body, content_type, original):
    assert api.ask("/v1/check", body, {"Content-Type": content_type}).body["duplicate_of"] == original


def test_a_list_may_be_as_python_writes_it(api):
    body = json.dumps([{**SAMPLES["en-2"], "id": "half \ud800", "author": float("nan")}]).encode()
    (answer,) = api.ask("/v1/check", b"\xef\xbb\xbf" + body).body
    assert (answer["id"], answer["duplicate_of"]) == ("half \ufffd", "en-1")


def test_a_document_is_found_by_its_id_or_url_and_leads_to_its_story(api):
    by_id, by_url = (api.ask(f"/v1/documents?id={quote(name)}").body for name in ("en-1", f"{URL}&utm_source=x"))
    assert by_id == by_url
    assert (by_id["id"], by_id["source"], by_id["version"], by_id["earlier"]) == ("en-1", "news:0:7", 1, [])
    story = api.ask("/v1/stories/" + api.ask("/v1/documents?id=zh-1").body["story"]).body
    assert (story["first"]["id"], story["messages"], story["copies"]) == ("zh-1", 2, 1)


def test_a_message_has_its_text_and_a_diff_and_a_story_has_its_best_text(api):
    copy, original = SAMPLES["zh-2"], SAMPLES["zh-1"]
    found = api.ask("/v1/messages/text?id=zh-2").body
    assert (found["message"]["duplicate_of"], found["title"], found["text"]) == ("zh-1", copy["title"], copy["text"])
    assert "".join(text for change, text in found["text_diff"] if change != "added") == original["text"]
    best = api.ask(f"/v1/stories/{found['message']['story']}/best").body
    assert (best["message"]["id"], best["text"], best["text_diff"]) == ("zh-1", original["text"], None)


def test_the_log_is_filtered_and_paged_across_shards():
    with serving(shard_count=2, scope_field=("tenant",)) as api:
        names = ["en-1", "en-2", "en-3", "zh-1", "zh-2"]
        sites = {name: "wire" if name == "en-3" else name[:2] for name in names}  # That one is another outlet's edit.
        sent = [{**SAMPLES[name], "tenant": scope, "site": sites[name]} for name in names for scope in ("odd", "even")]
        verdicts = api.feed(*sent)

        def listed(query):
            messages, after = [], ""
            while after is not None:
                page = api.ask(f"/v1/messages?limit=3&{query}&after={after}").body
                messages, after = messages + page["messages"], page["next"]
            return messages

        everything = {(each["id"], each["scope"]): each for each in listed("")}
        for record, verdict in zip(sent, verdicts, strict=True):
            assert everything.pop((record["id"], record["tenant"])).items() >= verdict.to_dict().items()
        assert everything == {}
        assert [each["id"] for each in listed("scope=odd&verdict=duplicate")] == ["zh-2", "en-3", "en-2"]
        assert [each["id"] for each in listed("scope=even&outlet=zh")] == ["zh-2", "zh-1"]
        assert len(listed("since=2001-02-03T04:05:06Z")) == 10 and listed("until=1000000000000") == []
        scores = [each["score"] for each in listed("order=doubt&verdict=duplicate")]
        assert len(scores) == 6 and scores == pytest.approx(sorted(scores), abs=0.001)

        both = api.ask("/v1/check", {**SAMPLES["en-2"], "tenant": ["odd", "four"]}).body
        assert [each["verdict"] for each in both] == ["duplicate", "unique"]


def test_each_delivery_of_one_id_is_listed():
    with serving() as api:
        api.feed(SAMPLES["en-7"], {**SAMPLES["en-8"], "id": "en-7"})
        found = api.ask("/v1/documents?id=en-7").body
    assert [each["version"] for each in (found, *found["earlier"])] == [2, 1]


@pytest.mark.parametrize(
    ("path", "body", "refusal", "cause"),
    [
        ("/v1/documents?id=zh-2", None, (404, "not-found"), "/v1/messages"),
        ("/v1/documents", None, (400, "bad-request"), "`id`"),
        ("/v1/stories/0123456789abcdef", None, (404, "not-found"), "window"),
        ("/v1/stories/%3Cb%3E", None, (404, "not-found"), "such an id"),
        ("/v1/check", None, (405, "wrong-method"), "POST /v1/check"),
        ("/v1/", None, (404, "not-found"), "/openapi.json"),
        ("/v1/messages?after=x", None, (400, "bad-request"), "`after`"),
        ("/v1/messages?since=yesterday", None, (400, "bad-request"), "`since`"),
        ("/v1/messages/text?id=absent", None, (404, "not-found"), "decision log"),
        ("/v1/check", b"", (400, "bad-request"), "not valid JSON"),
        ("/v1/check?header=tenant", b"{}", (400, "bad-request"), "`header`"),
        ("/v1/check", b'[{"text": "cut', (400, "bad-request"), "not valid JSON"),
        ("/v1/check", b'{"text": "cut', (400, "bad-request"), "not valid JSON"),
        ("/v1/check", b"[" * 100_000, (400, "bad-request"), "not valid JSON"),
        ("/v1/check", ["text"] * 101, (400, "bad-request"), "100 records"),
        ("/v1/check?format=csv", b"text", (400, "bad-request"), "`format`"),
        ("/v1/check?scope=even", b"{}", (400, "bad-request"), "no --scope-field"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(api, path, body, refusal, cause):
    reply = api.ask(path, body, JSON)
    assert reply.refusal == refusal
    assert cause in reply.body["message"]


def test_a_list_that_inflates_too_far_is_refused():
    record = {"text": base64.b64encode(gzip.compress(b"many words " * 10_000)).decode()}
    with serving(limits=ApiLimits(text_bytes=200_000), base64=True) as api:
        reply = api.ask("/v1/check", [record] * 100)
        assert reply.refusal == (413, "too-large")
        assert "first 2 records" in reply.body["message"]


def test_a_scope_comes_from_the_record_its_headers_or_the_parameter(sharded):
    copy = {"text": SAMPLES["en-2"]["text"]}
    asked = [("", {**copy, "tenant": "even"}), ("?header=tenant=even&key=draft", copy), ("?scope=even", copy)]
    answers = [sharded.ask(f"/v1/check{query}", record).body for query, record in asked]
    assert [each["duplicate_of"] for each in answers] == ["en-1"] * 3
    assert answers[1]["id"] == "draft"
    assert sharded.ask("/v1/check?scope=four", copy).body["verdict"] == "unique"
    assert sharded.ask("/v1/check", copy).body["verdict"] == "dead-letter"
    assert sharded.ask("/v1/documents?id=en-1").refusal == (400, "bad-request")
    assert sharded.ask("/v1/documents?id=en-1&scope=four").status == 404
    story = sharded.ask("/v1/documents?id=en-1&scope=even").body["story"]
    assert [sharded.ask(f"/v1/stories/{story}{query}").status for query in ("", "?scope=four")] == [200, 404]


@pytest.mark.parametrize(
    ("state", "value", "refusal"), [("held", False, (421, "not-held")), ("behind", "restoring", (503, "behind"))]
)
def test_a_shard_that_is_behind_or_elsewhere_says_so_while_the_other_answers(
    sharded, monkeypatch, state, value, refusal
):
    there, here = {**SAMPLES["en-7"], "tenant": "even"}, {**SAMPLES["zh-2"], "tenant": "odd"}
    story = sharded.ask("/v1/check", here).body["story"]
    monkeypatch.setattr(sharded.shards[0], state, value)
    for path, body in [
        ("/v1/check", there),
        ("/v1/check", [there]),
        ("/v1/documents?id=absent&scope=even", None),
        ("/v1/stories/0123456789abcdef", None),
        ("/v1/messages", None),
    ]:
        assert sharded.ask(path, body).refusal == refusal
    refused, answered = sharded.ask("/v1/check", [there, here]).body
    assert (refused["error"], "shard 0" in refused["message"], answered["duplicate_of"]) == (refusal[1], True, "zh-1")
    assert sharded.ask(f"/v1/stories/{story}").status == 200


def test_a_process_that_is_starting_says_so_and_the_reply_is_counted():
    with serving(shard_count=0) as api:
        reply = api.ask("/v1/check", SAMPLES["en-1"])
        assert (reply.refusal, reply.headers["Retry-After"]) == ((503, "behind"), "1")
        assert metric(api.monitor.port, "streamdedup_api_requests_total", route="check", status="503") == 1
