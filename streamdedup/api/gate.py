"""What every request passes through: the checks on its caller, the headers of its reply, and its metrics."""

import asyncio
import hmac
import json
import time
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus
from typing import Any, get_args
from urllib.parse import urlsplit

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamdedup.api.refusals import RefusalError
from streamdedup.monitor.metrics import Route
from streamdedup.monitor.monitor import Monitor
from streamdedup.web.addresses import is_loopback, names_loopback

OPENAPI_PATH = "/openapi.json"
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
    headers = {}
    if error.status == HTTPStatus.UNAUTHORIZED:
        headers["WWW-Authenticate"] = "Bearer"
    if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
        headers["Retry-After"] = "1"
    return Response(error.to_json(), error.status, headers, "application/json")


class Access:
    """Decides who may ask, from a request's `headers`, which have lower-case names.

    On loopback, the danger is a web page in a browser on this machine. It may point its own host name at 127.0.0.1,
    which the Host header gives away, or call across origins, which the Origin header does.
    """

    def __init__(self, token: str | None, listens_on_loopback: bool) -> None:
        self._token = token
        self._listens_on_loopback = listens_on_loopback

    @property
    def needs_token(self) -> bool:
        return self._token is not None

    def check_caller(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError for a request that may have come from a stranger's web page."""
        if self._listens_on_loopback and not names_loopback(headers.get("host", "")):
            raise RefusalError("foreign-host", "the API listens on loopback; call it as 127.0.0.1 or localhost")
        if "origin" in headers and not self.allows_origin(headers["origin"]):
            raise RefusalError("foreign-host", "with no token set, only pages served on loopback may call the API")

    def check_token(self, headers: Mapping[str, str]) -> None:
        """Raises RefusalError if a token is set and the request does not have it."""
        if self._token is None:
            return
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._token.encode()):
            raise RefusalError("no-token", "the token is missing or wrong; send `Authorization: Bearer TOKEN`")

    def allows_origin(self, origin: str) -> bool:
        """A browser never adds a token by itself, so where one is needed, any page may try."""
        if self.needs_token:
            return True
        try:
            return is_loopback(urlsplit(origin).hostname or "")
        except ValueError:
            return False


class Gate:
    """ASGI middleware. It refuses a caller before any of the body is read."""

    def __init__(self, app: ASGIApp, access: Access, monitor: Monitor) -> None:
        self._app, self._access, self._monitor = app, access, monitor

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

    def _choose_handler(self, scope: Scope, headers: Headers) -> ASGIApp:
        try:
            self._access.check_caller(headers)
            if scope["method"] == "OPTIONS" and "access-control-request-method" in headers:
                return Response(status_code=HTTPStatus.NO_CONTENT, headers=_PREFLIGHT_HEADERS)  # It has no token yet.
            if scope["path"] != OPENAPI_PATH:
                self._access.check_token(headers)
        except RefusalError as error:
            return refusal_response(error)
        return self._app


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
    routes: tuple[Route, ...] = get_args(Route)
    return next((route for route in routes if path.startswith(f"/v1/{route}")), "other")
