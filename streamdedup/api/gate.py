"""What every request passes through: the checks on its caller, the headers of its reply, and its metrics."""

import json
import time
from http import HTTPStatus
from typing import Any, get_args

import msgspec
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamdedup.api.access import Access
from streamdedup.api.refusals import RefusalError
from streamdedup.monitor.metrics import Route
from streamdedup.monitor.monitor import Monitor

OPENAPI_PATH = "/openapi.json"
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

        await self._choose_handler(scope, headers)(scope, receive, send_with_headers)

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


def _route_of(path: str) -> Route:
    routes: tuple[Route, ...] = get_args(Route)
    return next((route for route in routes if path.startswith(f"/v1/{route}")), "other")
