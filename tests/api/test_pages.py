"""What the console's pages say, with no browser. test_on_kafka.py has them in Chromium."""

import json
import re
import tomllib
from urllib.parse import urlencode

import pytest

from streamdedup.web.pages import read_file
from tests.api.served import SAMPLES, WRITE_TOKEN, WRITER, ask, serving
from tests.scan.commands import Outline, scan
from tests.support.process import ROOT, Process
from tests.support.waiting import free_port

BRACE = "{Video} Otters return to the Wren"


@pytest.fixture(scope="module")
def api():
    with serving(shard_count=2, scope_field=("tenant",), time_field=("date",)) as served:
        copy = {**SAMPLES["en-2"], "url": "https://mirror.example/ferry", "date": "2025-03-01T23:30:00Z"}
        served.feed({**SAMPLES["en-1"], "tenant": "odd", "date": "2025-03-01T23:00:00Z"}, {**copy, "tenant": "odd"})
        served.feed({"id": "otters", "title": BRACE, "tenant": "even", "date": "2025-03-01T23:40:00Z"})
        yield served


def read(api, page, **parameters):
    return Outline(api.ask(f"/{page}?{urlencode(parameters)}").body).text


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("en-2", "with this id or URL .* Withheld"),
        ("https://mirror.example/ferry?utm_source=x", "with this id or URL .* Withheld"),
        (SAMPLES["en-2"]["title"], "these words in the title .* Withheld"),
        (BRACE, "these words in the title .Video. Otters .* Delivered"),
        (f"{SAMPLES['en-1']['title']}\n{SAMPLES['en-1']['text']}", "It would be withheld .*en-1"),
        ("never-sent", "No message in the decision log"),
        ('{"status": 504}', "could not be compared .* not everything could be searched"),
    ],
    ids=["id", "URL", "headline", "brace", "article", "nothing", "no text"],
)
def test_one_search_finds_a_message_in_any_scope(api, question, expected):
    assert re.search(expected, read(api, "search", q=question))


@pytest.mark.parametrize(("state", "value"), [("held", False), ("behind", "restoring")])
def test_a_page_says_when_it_failed_to_look(api, monkeypatch, state, value):
    assert "No message in the window has the scope “od”" in read(api, "search", q="en-2", scope="od")
    monkeypatch.setattr(api.shards[0], state, value)
    assert re.search("may be incomplete.* shard 0.* not everything could be", read(api, "search", q="never-sent"))
    assert "Not found" not in read(api, "message", id="never-sent")
    assert SAMPLES["en-2"]["title"] in read(api, "withheld")


@pytest.mark.parametrize("forgotten", ["original", "copy"])
def test_a_forgotten_message_is_on_no_route_or_page(forgotten):
    shared = SAMPLES["en-1"]
    records = {
        "original": {**shared, "title": f"{shared['title']} - Aardvark Post", "url": "https://a.example/aardvark"},
        "copy": {**shared, "title": f"{shared['title']} - Zebra Times", "url": "https://z.example/zebra"},
    }
    ids = [record["url"] for record in records.values()]
    with serving(write_token=WRITE_TOKEN) as api:
        story = api.feed(*({**record, "id": record["url"]} for record in records.values()))[0].story
        assert api.ask("/v1/corrections", {"id": ids[1], "verdict": "duplicate"}, WRITER).body["applied"]
        paths = ["", "withheld", "messages", "review", "corrections", f"story?id={story}", "search?q=ferry"]
        paths += [f"{path}?id={id}" for path in ("message", "v1/messages/text", "v1/documents") for id in ids]
        paths += ["v1/messages", "v1/corrections", "v1/corrections/export", f"v1/stories/{story}"]
        paths += [f"v1/stories/{story}/best", f"search?{urlencode({'q': shared['text'][:290]})}"]

        def showing_it():
            replies = {path: api.ask(f"/{path}") for path in paths} | {"check": api.ask("/v1/check", shared)}
            assert {reply.status for reply in replies.values()} <= {200, 404}
            bodies = {path: reply.body for path, reply in replies.items()} | {"status": api.monitor.status(True)}
            word = "aardvark" if forgotten == "original" else "zebra"
            return [path for path, body in bodies.items() if word in str(body).lower()]

        assert len(showing_it()) > 8
        engine = api.shards[0].engine
        engine.apply(engine.forget(engine.trace([records[forgotten]["url"]])).changes)
        assert showing_it() == []


def test_a_text_with_no_key_is_not_called_new_to_a_feed_that_has_keys():
    with serving(key_field=("host",)) as api:
        record = {"id": "alert", "host": "db-1", "title": "Disk", "text": "The disk of the database is nearly full"}
        api.feed(record)
        assert re.search("under one key.* not everything could", read(api, "search", q=record["text"]))
        assert "It would be withheld" in read(api, "search", q=json.dumps(record))


def test_a_search_that_runs_out_of_time_or_is_too_long_says_so(api, monkeypatch):
    assert "over 1,000,000 characters" in api.ask("/search", b"q=" + b"x" * 1_000_001).body
    monkeypatch.setattr("streamdedup.api.views._SEARCH_SECONDS", -1)
    assert re.search("no time to compare.* not everything could", read(api, "search", q="never-sent"))


def test_a_delivered_message_that_is_older_than_the_log_is_still_found_by_its_id(monkeypatch):
    with serving() as api:
        with monkeypatch.context() as before_the_upgrade:
            before_the_upgrade.setattr(api.shards[0].engine, "_keeps_history", False)
            api.feed(SAMPLES["en-1"])
        assert "Delivered en-1 was read from news:0:7" in read(api, "search", q="en-1")


def test_a_day_is_a_day_where_the_reader_is(api):
    for zone, is_listed in [("Europe/London", False), ("Asia/Shanghai", True)]:
        page = read(api, "withheld", since="2025-03-02", until="2025-03-02", zone=zone)
        assert (SAMPLES["en-2"]["title"] in page) == is_listed
    for query in ("since=2025-02-30", "since=2025-03-02&zone=../x", "order=best", "after=x"):
        assert api.ask(f"/withheld?{query}").status == 400


def test_one_template_does_not_fill_the_review_list():
    notice = "Flood warning for zone {0} until {1}:00. Move cars off the quay, and keep away from the river bank."
    with serving() as api:
        api.feed(*({"id": f"flood-{n}", "text": notice.format(n * 13, n % 24)} for n in range(40)))
        api.feed(*(SAMPLES[name] for name in ("en-1", "en-3", "zh-1", "zh-2")))
        offered = re.findall(r'href="message\?id=([^&]*)[^>]*data-open', api.ask("/review").body)
    assert len(offered) > 3 and {"en-3", "zh-2"} <= set(offered[:3])


def test_all_of_the_wording_has_a_translation_with_the_same_values():
    templates = "".join(path.read_text() for path in (ROOT / "streamdedup/web/templates").glob("*.html"))
    english = {text for _, text in re.findall(r"""\b_\((["'])(.*?)\1""", templates)}
    english |= set(re.findall(r'count\([^"]*"[^"]*", "([^"]*)"', templates))
    chinese = tomllib.loads(read_file("zh.toml").decode())
    assert {text: text.count("{}") for text in english} == {text: chinese[text].count("{}") for text in chinese}


def test_the_console_command_opens_what_a_scan_stored_and_its_corrections_teach_the_next(tmp_path):
    records, state, port = [SAMPLES["en-1"], SAMPLES["en-3"]], tmp_path / "state", free_port()
    scan(tmp_path / "feed.jsonl", records, state=state)
    arguments = ["console", "--state", state, "--api-port", port]
    console = Process(arguments, tmp_path / "log", port, {"STREAMDEDUP_API_WRITE_TOKEN": WRITE_TOKEN})
    try:
        console.wait_log(f"http://127.0.0.1:{port}/")
        assert "message?id=en-3" in console.get("/withheld")[1]
        assert ask(port, "/v1/corrections", {"id": "en-3", "verdict": "unique"}, WRITER).body["applied"]
        assert console.stop() == 0
    finally:
        console.kill()
    [line] = scan(tmp_path / "next.jsonl", [{**SAMPLES["en-3"], "id": "again"}], state=state)
    assert line["duplicate_of"] == "en-3"
