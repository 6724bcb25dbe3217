"""An owner and a standby on real Kafka, with scopes and tokens: their API, their console in Chromium, and their status.

The tests share the two processes, so each has a scope of its own, and the last one stops the owner.
"""

import http.client
import json
import ssl
import threading
from contextlib import closing, contextmanager
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest
from selenium.webdriver import Keys
from selenium.webdriver.support.select import Select

from tests.api.served import MARKUP, SAMPLES, TOKEN, WRITE_TOKEN, WRITER, ask
from tests.ops.app import App
from tests.support.cluster import headers_of
from tests.support.secured import make_certificate
from tests.support.waiting import free_port, wait_for

BEARER = {"Authorization": f"Bearer {TOKEN}"}
ORIGINALS = ["zh-1", "en-1", "zh-4", "en-7", "zh-8", "ship-1"]
FOLLOWERS = ["zh-3", "en-3", "en-4", "zh-5", "en-8", "zh-9", "ship-2", "ship-3"]
ARABIC = {"title": "افتتاح جسر الوادي", "text": "افتتح جسر الوادي صباح اليوم بعد عامين من العمل، وعبرته أول حافلة."}


@pytest.fixture(scope="module")
def pair(cluster, launch_for_module):
    app = App(cluster)

    def start():
        port = free_port()
        flags = [*app.flags, "--scope-field", "tenant", "--api-port", port, "--failover-timeout", "6s"]
        tokens = {"STREAMDEDUP_API_TOKEN": TOKEN, "STREAMDEDUP_API_WRITE_TOKEN": WRITE_TOKEN}
        process = launch_for_module("run", *flags, env=tokens).wait_ready()
        url = f"http://127.0.0.1:{port}/"
        return SimpleNamespace(process=process, port=port, url=url, ask=lambda *args: ask(port, *args, headers=BEARER))

    owner = start()
    owner.process.wait_log("is the owner")
    return app, owner, start()


def send(pair, scope, *records):
    """Returns once both processes have the last record in their logs."""
    app, *replicas = pair
    app.send(*({**record, "tenant": scope} for record in records))
    for replica in replicas:
        path = f"/v1/messages?scope={scope}&id={records[-1]['id']}"
        replica.process.wait_until(lambda ask=replica.ask, path=path: ask(path).body.get("messages"), "the records")


def samples(*names):
    return [SAMPLES[name] for name in names]


def sign_in(browser, url, token, **emulated):
    browser.execute_cdp_cmd("Network.clearBrowserCookies", {})
    browser.emulate(**emulated)
    browser.get(url)
    browser.find_element("id", "token").send_keys(token, Keys.ENTER)


def test_an_answer_and_the_log_equal_the_verdict_on_the_topic(pair):
    app, *replicas = pair
    send(pair, "desk", *samples(*ORIGINALS))
    asked = [{**record, "tenant": "desk"} for record in samples(*FOLLOWERS)]
    by_owner, by_standby = (replica.ask("/v1/check", asked).body for replica in replicas)
    assert by_owner == by_standby
    send(pair, "desk", *samples(*FOLLOWERS))
    outputs = {each["dedup-id"]: each for each in map(headers_of, app.read(len(ORIGINALS + FOLLOWERS)))}
    logs = [replica.ask("/v1/messages?scope=desk").body["messages"] for replica in replicas]
    assert logs[0] == logs[1] and [each["id"] for each in logs[0]] == (ORIGINALS + FOLLOWERS)[::-1]
    for answer in [*by_owner, *logs[0]]:
        for name in ("verdict", "duplicate_of", "updates", "score", "reason", "story", "version"):
            header = outputs[answer["id"]].get(f"dedup-{name.replace('_', '-')}")
            assert header == (None if answer[name] is None else str(answer[name]))


def test_an_editor_signs_in_and_follows_a_story_to_a_withheld_copy_by_keyboard(pair, browser):
    _, _, standby = pair
    send(pair, "coast", *samples(*(f"ship-{number}" for number in range(1, 9))))
    sign_in(browser, f"{standby.url}?scope=coast", "not-the-token-at-all")
    browser.wait_to_read("[role=alert]", "That token is wrong")
    browser.find_element("id", "token").send_keys(TOKEN, Keys.ENTER)
    browser.wait_to_read(".list", "8 messages")
    browser.press("j", Keys.ENTER)
    browser.wait_to_read("#versions", "Version 3")
    assert len(browser.texts("#outlets a")) == 5 and len(browser.texts(".copies li")) == 5
    browser.click(".copies a")
    browser.wait_to_read(".side.later", "Withheld")
    browser.wait_to_read("main", "Sign in with the write token")

    address = browser.current_url
    browser.press("/", "ship-2", Keys.ENTER)
    browser.wait_to_read("main", "Messages with this id")
    browser.click(".headline")
    browser.wait_to_read(".details", "ship-2")
    assert browser.current_url == address

    browser.press("2")
    browser.wait_to_read("h1", "Withheld")
    assert len(browser.texts(".item")) == 5
    Select(browser.find_element("name", "scope")).select_by_value("")
    wait_for(lambda: browser.current_url == f"{standby.url}withheld", "all scopes")
    assert browser.complaints() == []


def test_feed_text_stays_text_on_a_phone_in_chinese_and_from_right_to_left(pair, browser):
    _, owner, _ = pair
    marked = {"id": MARKUP + "long" * 60, "url": "javascript:document.title='run'", "site": MARKUP, **ARABIC}
    send(pair, "gulf", marked, {**marked, "id": "copy", "text": f"{ARABIC['text']} (واس)"})
    story = owner.ask("/v1/messages?scope=gulf").body["messages"][0]["story"]
    sign_in(browser, owner.url, WRITE_TOKEN, width=360, language="zh-CN,zh")
    browser.wait_to_read("nav", "已拦截")
    for page in (
        "",
        "messages?scope=gulf",
        f"story?id={story}",
        "review?scope=gulf",
        "search?q=copy",
        "message?id=copy",
    ):
        browser.get(owner.url + page)
        browser.wait_to_read("main", MARKUP)
        assert browser.fits() and browser.texts("img, [href^=javascript]") == [] and browser.title != "run"
    earlier, later = (browser.find_element("css selector", f".text.{side}") for side in ("earlier", "later"))
    assert later.value_of_css_property("direction") == "rtl" and later.rect["y"] > earlier.rect["y"]
    assert not browser.texts(".reason")[0].partition("“")[0].isascii()
    assert browser.complaints() == []


@contextmanager
def tls_proxy(directory, port):
    """Serves the API's port as https://127.0.0.1:PORT/desk/dedup/, set up as the manual says."""

    class Forwarder(BaseHTTPRequestHandler):
        def forward(self):
            if not self.path.startswith("/desk/dedup/"):
                return self.send_error(404)
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as upstream:
                headers = {**self.headers, "Host": "localhost"}
                upstream.request(self.command, self.path.removeprefix("/desk/dedup"), body, headers)
                reply = upstream.getresponse()
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(reply.read())

        do_GET = do_POST = do_DELETE = forward  # noqa: N815

    key, certificate = make_certificate(directory, "proxy")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}/desk/dedup/"
        finally:
            server.shutdown()


def test_one_key_delivers_a_withheld_message_once_through_a_tls_proxy_to_the_standby(pair, browser, tmp_path):
    app, owner, standby = pair
    send(pair, "review", SAMPLES["en-1"], {**SAMPLES["en-3"], "id": "wronged"})
    with tls_proxy(tmp_path, standby.port) as url:
        sign_in(browser, f"{url}review?scope=review", WRITE_TOKEN)
        browser.wait_to_read(".judging", "deliver it")
        [cookie] = browser.get_cookies()
        assert (cookie["secure"], cookie["path"]) == (True, "/desk/dedup")
        browser.press("u")
        wait_for(lambda: browser.texts("[aria-pressed=true]"), lambda: f"a receipt in {browser.texts('output')}")
        browser.click("[value=unique]")  # A second time, which must deliver nothing.
        wait_for(lambda: owner.process.metric("streamdedup_corrections") == 1, "the correction")
        wait_for(lambda: standby.process.metric("streamdedup_corrections") == 1, "the standby to have it")
        browser.press("4")
        browser.wait_to_read(".list", "Corrected to news")
        browser.press("j", "z")
        wait_for(lambda: owner.process.metric("streamdedup_corrections") == 0, "the undoing")
        assert browser.current_url.startswith(url) and browser.complaints() == []
    assert [headers_of(each)["dedup-id"] for each in app.cluster.read(app.unique)].count("wronged") == 1


def test_a_refusal_that_only_the_owner_can_find_reaches_the_caller(pair):
    app, _, standby = pair
    app.send(*({**SAMPLES[name], "tenant": "deleted"} for name in ("en-1", "en-3")), key="gone")
    app.send(None, key="gone")
    send(pair, "deleted", SAMPLES["zh-1"])
    correction = {"id": "en-3", "scope": "deleted", "verdict": "unique"}

    def refusal():
        return ask(standby.port, "/v1/corrections", correction, WRITER).body.get("error")

    assert wait_for(refusal, "the owner's answer") == "cannot-correct"


def test_a_page_on_another_port_cannot_write_with_an_editors_cookie(pair, browser):
    _, owner, standby = pair
    send(pair, "other", *samples("en-1", "en-3"))
    sign_in(browser, owner.url, WRITE_TOKEN)
    browser.wait_to_read("footer", "Sign out")
    browser.get(f"{standby.url}openapi.json")  # Any page that has no content security policy.
    refusals = partial(owner.process.metric, "streamdedup_api_requests_total", route="corrections", status="403")
    body = json.dumps({"id": "en-3", "scope": "other", "verdict": "unique"})
    script = "fetch(arguments[0], {method: 'POST', body: arguments[1], credentials: 'include', mode: 'no-cors'})"
    browser.execute_script(script, f"{owner.url}v1/corrections", body)
    wait_for(refusals, "a refusal")
    assert owner.ask("/v1/corrections?scope=other").body["corrections"] == []


def test_a_standby_shows_the_owners_stories_and_keeps_them_when_it_takes_over(pair):
    _, owner, standby = pair
    send(pair, "last", *samples("ship-1", "ship-2", "ship-3"))

    def top_stories(replica):
        return json.loads(replica.process.get("/status.json?scope=last")[1])["stories_past_hour"]

    [story] = top_stories(owner)
    assert (story["title"], story["copies"], story["outlets"]) == (SAMPLES["ship-1"]["title"], 2, 3)
    assert top_stories(standby) == [story]

    def standby_lag():
        [shard] = json.loads(standby.process.get("/status.json")[1])["shards"]
        return shard["lag"] if shard["is_lag_known"] and shard["state"] == "standby" else None

    wait_for(lambda: standby_lag() == 0, "the standby to know the lag")
    assert owner.process.stop() == 0
    standby.process.wait_log("is the owner")
    assert top_stories(standby) == [story]
    assert not any(token in each.process.output for token in (TOKEN, WRITE_TOKEN) for each in (owner, standby))
