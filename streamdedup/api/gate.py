"""What every request passes through: the checks on its caller, the headers of its reply, and its metrics."""

import asyncio
import hmac
import json
import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, NamedTuple, get_args
from urllib.parse import urlsplit

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import Request, cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamdedup.api.refusals import RefusalError
from streamdedup.monitor.callers import can_tell_users, is_from_another_user
from streamdedup.monitor.metrics import Route
from streamdedup.monitor.monitor import Monitor
from streamdedup.web.addresses import is_loopback, is_proxied, names_loopback

OPENAPI_PATH = "/openapi.json"
SESSION_SECONDS = 7 * 86_400
_OPEN_PATHS = (OPENAPI_PATH, "/sign-in", "/style.css", "/console.js")
_PATHS_THAT_CAN_OMIT_TEXT = re.compile("/v1/(check|documents|stories/[^/]*)")
_DISCARD_SECONDS = 10
_PREFLIGHT_HEADERS = {
    "Access-Control-Allow-Methods": "GET, POST",
    "Access-Control-Allow-Headers": "Authorization, Content-Type",
    "Access-Control-Max-Age": "600",
}


def json_response(answer: Any) -> Response:
    try:
        body = msgspec.json.encode(answer)
    except UnicodeEncodeError:  # An id can hold half a surrogate pair, which only an escape can carry.
        body = json.dumps(msgspec.to_builtins(answer)).encode()
    return Response(body, media_type="application/json")


def refusal_response(error: RefusalError) -> Response:
    return Response(json.dumps(msgspec.to_builtins(error.refusal)), error.status, error.headers, "application/json")


class Rights(NamedTuple):
    may_read: bool
    may_write: bool
    is_signed_in: bool


class Access:
    """Decides who may read and who may write, from a request's `headers`, which have lower-case names.

    A program sends a token. A browser is given a cookie for it, which is signed with the token, so every process that
    has the token accepts it. The write token also lets its holder read.

    On loopback, the danger is a web page in a browser on this machine. It may point its own host name at 127.0.0.1,
    which the Host header gives away, or call across origins, which the Origin header does. And with no token, the
    machine's other users get no stored text.
    """

    def __init__(self, token: str | None, listens_on_loopback: bool, write_token: str | None = None) -> None:
        self._write_token, self._listens_on_loopback = write_token, listens_on_loopback
        self._tokens = [each for each in (write_token, token) if each is not None]
        self.needs_token = token is not None or not listens_on_loopback
        self.takes_corrections = write_token is not None
        self.tells_users = not self.needs_token and can_tell_users()

    def check_caller(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError for a request that may have come from a stranger's web page."""
        if self._listens_on_loopback and not names_loopback(headers.get("host", "")):
            raise RefusalError("foreign-host", "the API listens on loopback; call it as 127.0.0.1 or localhost")
        if "origin" in headers and not self.allows_origin(headers["origin"]) and not _is_same_origin(headers):
            raise RefusalError("foreign-host", "with no token set, only pages served on loopback may call the API")

    def check_read(self, scope: Scope) -> None:
        """Raises RefusalError unless the caller may have what is at the request's path."""
        headers = Headers(scope=scope)
        if self.needs_token and not self.rights_of(headers).may_read:
            raise _no_token(headers, "token")
        if not _PATHS_THAT_CAN_OMIT_TEXT.fullmatch(scope["path"]) and self.hides_text(scope):
            raise RefusalError(
                "other-user",
                "with no token set, only the user who runs streamdedup may read its texts, and not through a proxy or "
                "another site's page; start it with "
                "--api-token-file, and send that token",
            )

    def hides_text(self, scope: Scope) -> bool:
        """Whether a request that was let in must get no stored text."""
        headers = Headers(scope=scope)
        if self.needs_token or self.rights_of(headers).may_write:
            return False
        # A proxy calls as the user who runs it, and so does that user's browser on behalf of another's page.
        is_for_another = is_proxied(headers) or ("origin" in headers and not _is_same_origin(headers))
        return is_for_another or (self.tells_users and is_from_another_user(scope))

    def check_write(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError unless the request has the write token, and comes from no other origin's page."""
        if not self.takes_corrections:
            raise RefusalError("read-only", "corrections are off; give --api-write-token-file to turn them on")
        if not _is_same_origin(headers):
            raise RefusalError("foreign-host", "only the console's own pages may send a correction from a browser")
        rights = self.rights_of(headers)
        if not rights.may_write and self.needs_token and rights.may_read:
            raise RefusalError("read-only", "this token only reads; a correction needs the write token")
        if not rights.may_write:
            raise _no_token(headers, "write token")

    def rights_of(self, headers: Mapping[str, str]) -> Rights:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        sent = self._matching(given.strip()) if scheme.lower() == "bearer" else None
        cookies = cookie_parser(headers.get("cookie", ""))
        signed = [token for token in self._tokens if _is_session(token, cookies.get(_cookie_name(token), ""))]
        held = [*signed, sent] if sent else signed
        return Rights(bool(held) or not self.needs_token, self._write_token in held, bool(signed))

    def open_session(self, given: str) -> tuple[str, str] | None:
        """Returns the name and value of a cookie that stands for the token `given`, or None if that is wrong."""
        token = self._matching(given)
        until = str(int(time.time()) + SESSION_SECONDS)
        return (_cookie_name(token), f"{until}.{_sign(token, until)}") if token else None

    def session_names(self) -> set[str]:
        return set(map(_cookie_name, self._tokens))

    def allows_origin(self, origin: str) -> bool:
        """Where a token is needed, any page may try: no browser lets it read a reply that a cookie obtained."""
        if self.needs_token:
            return True
        try:
            return is_loopback(urlsplit(origin).hostname or "")
        except ValueError:
            return False

    def _matching(self, given: str) -> str | None:
        return next((token for token in self._tokens if hmac.compare_digest(given.encode(), token.encode())), None)


def _no_token(headers: Mapping[str, str], name: str) -> RefusalError:
    if headers.get("authorization", "").lower().startswith("bearer "):
        return RefusalError("no-token", f"the {name} is wrong")
    return RefusalError("no-token", f"the {name} is missing; send `Authorization: Bearer TOKEN`")


def _is_same_origin(headers: Mapping[str, str]) -> bool:
    """Whether a request is from a program or from one of our own pages. Behind a proxy, only the browser can tell."""
    if "sec-fetch-site" in headers:
        return headers["sec-fetch-site"] == "same-origin"
    return "origin" not in headers or headers["origin"].partition("://")[2] == headers.get("host")


def _sign(token: str, text: str) -> str:
    return hmac.new(token.encode(), f"console {text}".encode(), "sha256").hexdigest()


def _cookie_name(token: str) -> str:
    """Differs from token to token, since consoles on two ports of one host share their cookies."""
    return f"streamdedup-{_sign(token, 'cookie')[:8]}"


def _is_session(token: str, cookie: str) -> bool:
    until, _, signature = cookie.partition(".")
    is_signed = until.isdecimal() and hmac.compare_digest(signature.encode(), _sign(token, until).encode())
    return is_signed and time.time() < int(until)


class Gate:
    """ASGI middleware. It refuses a caller before any of the body is read.

    It turns a RefusalError into JSON, or with `refusal_page` into a page of the console.
    """

    def __init__(
        self, app: ASGIApp, access: Access, monitor: Monitor, refusal_page: Callable[[Request, RefusalError], Response]
    ) -> None:
        self._app, self._access, self._monitor, self._refusal_page = app, access, monitor, refusal_page

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started, headers = time.perf_counter(), Headers(scope=scope)
        origin = headers.get("origin")

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                reply_headers = MutableHeaders(scope=message)
                reply_headers["Cache-Control"] = "no-store"
                reply_headers["X-Content-Type-Options"] = "nosniff"
                if origin and self._access.allows_origin(origin):
                    reply_headers["Access-Control-Allow-Origin"] = origin
                self._monitor.answered(_route_of(scope["path"]), int(message["status"]), time.perf_counter() - started)
            await send(message)

        exchange = _Exchange(headers, receive, send_with_headers)
        await self._choose_handler(scope, headers)(scope, exchange.receive, exchange.send)

    async def refuse(self, request: Request, error: RefusalError) -> Response:
        return self._refusal(request, error)

    def _choose_handler(self, scope: Scope, headers: Headers) -> ASGIApp:
        try:
            self._access.check_caller(headers)
            if scope["method"] == "OPTIONS" and "access-control-request-method" in headers:
                return Response(status_code=HTTPStatus.NO_CONTENT, headers=_PREFLIGHT_HEADERS)  # It has no token yet.
            if scope["path"] not in _OPEN_PATHS:
                self._access.check_read(scope)
        except RefusalError as error:
            return self._refusal(Request(scope), error)
        return self._app

    def _refusal(self, request: Request, error: RefusalError) -> Response:
        is_page = _route_of(request.scope["path"]) == "console" and error.refusal.error != "foreign-host"
        return self._refusal_page(request, error) if is_page else refusal_response(error)


class _Exchange:
    """One request and its reply. A reply to an unread body is sent at once, but ended only when the body is over.

    Closing a connection with data unread would reset it, and a caller that is still sending would miss the refusal.
    """

    def __init__(self, headers: Headers, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._has_more_body = "transfer-encoding" in headers or headers.get("content-length", "0") != "0"

    async def receive(self) -> Message:
        message = await self._receive()
        self._has_more_body = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if self._has_more_body and message["type"] == "http.response.body" and not message.get("more_body"):
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_DISCARD_SECONDS):
                    while self._has_more_body:
                        await self.receive()
            message = {"type": "http.response.body"}
        await self._send(message)


def _route_of(path: str) -> Route:
    if path.count("/") == 1 and path != OPENAPI_PATH:
        return "console"
    routes: tuple[Route, ...] = get_args(Route)
    return next((route for route in routes if path.startswith(f"/v1/{route}")), "other")
