"""Who may ask."""

import http.client
import os
import socket

import pytest

from streamdedup.api.gate import Access
from streamdedup.api.server import ApiServer
from streamdedup.api.settings import ApiSettings
from streamdedup.api.shards import Shards
from streamdedup.errors import SettingsError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.callers import is_from_another_user
from tests.api.served import SAMPLES, TOKEN, WRITE_TOKEN, WRITER, ask, serving

BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture(scope="module")
def open_api():
    with serving(write_token=WRITE_TOKEN) as served:
        yield served


@pytest.fixture(scope="module")
def guarded():
    with serving(TOKEN) as served:
        yield served


@pytest.mark.parametrize("given", [None, "", "Bearer", f"Bearer {TOKEN}x", f"Basic {TOKEN}", TOKEN, "Bearer é"])
def test_every_question_needs_the_token(guarded, given):
    headers = {} if given is None else {"Authorization": given}
    for path, body in [
        ("/v1/check", b"text"),
        ("/v1/stories/x", None),
        ("/v1/documents?id=x", None),
        ("/v1/messages", None),
        ("/v1/corrections/export", None),
    ]:
        reply = guarded.ask(path, body, headers)
        assert (reply.refusal, reply.headers["WWW-Authenticate"]) == ((401, "no-token"), "Bearer")


def test_a_wrong_token_is_told_from_a_missing_one(guarded):
    assert "missing" in guarded.ask("/v1/messages").body["message"]
    assert "wrong" in guarded.ask("/v1/messages", headers={"Authorization": "Bearer another"}).body["message"]


def test_every_page_needs_the_token_or_a_cookie_that_it_signed_and_that_is_still_good(guarded, monkeypatch):
    guarded.feed(SAMPLES["en-1"], SAMPLES["en-2"])
    cookie = guarded.ask("/sign-in", f"token={TOKEN}".encode()).headers["Set-Cookie"]
    assert "HttpOnly" in cookie and TOKEN not in cookie
    good = cookie.partition(";")[0]
    monkeypatch.setattr("streamdedup.api.gate.SESSION_SECONDS", -1)
    expired = guarded.ask("/sign-in", f"token={TOKEN}".encode()).headers["Set-Cookie"].partition(";")[0]
    for page in ("", "withheld", "messages", "message?id=en-2", "search?q=ferry", "review", "corrections"):
        assert guarded.ask(f"/{page}", headers={"Cookie": good}).status == 200
        for bad in ("", expired, good.replace("=1", "=2")):
            reply = guarded.ask(f"/{page}", headers={"Cookie": bad})
            assert reply.status == 401 and "electric" not in reply.body


def test_the_token_lets_a_caller_in_and_the_description_needs_none(guarded):
    assert guarded.ask("/v1/check", b"text", BEARER).status == 200
    assert guarded.ask("/openapi.json").body["security"] == [{"token": []}]
    assert TOKEN not in repr(ApiSettings(api_port=0, api_token=TOKEN))


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9470"}, 200),
        ({"Host": "[::1]:9470"}, 200),
        ({"Host": "127.0.0.1"}, 200),
        ({"Host": "news.example:9470"}, 403),
        ({"Host": "localhost.news.example"}, 403),
        ({"Host": "localhost:x.news.example"}, 403),
        ({"Origin": "http://localhost:9464"}, 200),
        ({"Origin": "https://news.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://["}, 403),
    ],
    ids=str,
)
def test_on_loopback_a_foreign_host_or_page_is_refused(open_api, headers, status):
    reply = open_api.ask("/v1/check", b"text", headers)
    assert reply.status == status
    assert reply.headers["Access-Control-Allow-Origin"] == (headers.get("Origin") if status == 200 else None)


def become_another_user(monkeypatch):
    """Root can give its sockets away. Anyone else can only have the server think that it is someone else."""
    connect, user = http.client.HTTPConnection.connect, os.geteuid()

    def connect_as_nobody(connection):
        connect(connection)
        os.fchown(connection.sock.fileno(), 65534, -1)

    if user == 0:
        monkeypatch.setattr(http.client.HTTPConnection, "connect", connect_as_nobody)
    else:
        monkeypatch.setattr(os, "geteuid", lambda: user + 1)


def test_with_no_token_another_user_of_the_machine_gets_verdicts_and_no_stored_text(open_api, monkeypatch):
    secret = {"id": "secret", "text": "The inquiry into the harbour dredging contract will hear from Xyzzy on Monday."}
    story = open_api.feed(secret, secret | {"id": "copy"})[0].story
    probe = secret | {"text": secret["text"].replace("Xyzzy", "someone")}
    with_text = ["/v1/messages", "/v1/messages/text?id=copy", f"/v1/stories/{story}/best", "/", "/message?id=copy"]

    def answers():
        replies = [open_api.ask("/v1/check", probe), open_api.ask("/v1/check", [probe])]
        return [*replies, ask(open_api.monitor.port, "/status.json"), open_api.ask(f"/v1/stories/{story}")]

    assert all("Xyzzy" in str(reply.body) for reply in [*answers()[:3], *map(open_api.ask, with_text)])
    for headers in ({"Origin": "http://localhost:8000"}, {"X-Forwarded-For": "192.0.2.7"}):
        assert open_api.ask(with_text[1], headers=headers).status == 403
        assert "Xyzzy" not in str(open_api.ask("/v1/check", probe, headers).body)
    become_another_user(monkeypatch)

    assert all(reply.status == 200 and "Xyzzy" not in str(reply.body) for reply in answers())
    assert answers()[0].body["updates"] == open_api.ask("/v1/documents?id=secret").body["id"] == "secret"
    for path in [*with_text, "/v1/corrections", "/v1/corrections/export", "/search?q=inquiry"]:
        reply = open_api.ask(path)
        assert reply.status == 403 and "--api-token-file" in str(reply.body) and "Xyzzy" not in str(reply.body)
    assert open_api.ask("/v1/messages", headers=WRITER).status == 200


def test_a_caller_that_has_hung_up_does_not_pass_for_root():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as caller:
            request = {"client": caller.getsockname(), "server": listener.getsockname()}
            assert not is_from_another_user(request)
        assert is_from_another_user(request)


def test_the_host_is_checked_on_loopback_even_with_a_token_and_nowhere_else(guarded):
    assert guarded.ask("/v1/check", b"text", {**BEARER, "Host": "news.example"}).refusal == (403, "foreign-host")
    assert Access(TOKEN, listens_on_loopback=False).check_caller({"host": "news.example"}) is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"api_host": "0.0.0.0"}, "needs a token"),
        ({"api_host": "::"}, "needs a token"),
        ({"api_host": ""}, "needs a token"),
        ({"api_port": 70_000}, "0 to 65535"),
        ({"api_token": "short"}, "16 to 512"),
        ({"api_token": ""}, "16 to 512"),
        ({"api_token_file": "missing"}, "cannot read"),
        ({"api_token": TOKEN, "api_token_file": "missing"}, "not both"),
    ],
    ids=str,
)
def test_unsafe_settings_are_refused(settings, cause, tmp_path):
    if "api_token_file" in settings:
        settings = settings | {"api_token_file": tmp_path / "missing"}
    with pytest.raises(SettingsError, match=cause):
        ApiSettings(**{"api_port": 0, **settings}).read_token()


def test_the_write_token_must_be_one_of_its_own():
    with pytest.raises(SettingsError, match="must differ"):
        ApiSettings(api_port=0, api_token=TOKEN, api_write_token=TOKEN).read_write_token()


def test_a_token_file_may_be_as_an_editor_saves_it(tmp_path):
    (tmp_path / "token").write_text(f"\ufeff{TOKEN}\r\n", encoding="utf-8")
    assert ApiSettings(api_port=0, api_token_file=tmp_path / "token").read_token() == TOKEN


def test_a_taken_port_is_refused_with_the_way_forward(open_api):
    server = ApiServer(ApiSettings(api_port=open_api.port), FeedSettings(), Shards(), open_api.monitor)
    with pytest.raises(SettingsError, match=r"in use.*--api-port"), server:
        pass
