"""The routes of the metrics port. It has no login, so they only read."""

import asyncio
import json
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import Any, Protocol

from prometheus_client import CollectorRegistry, make_asgi_app
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streamdedup.monitor.callers import can_tell_users, is_from_another_user
from streamdedup.web.addresses import is_proxied, names_loopback
from streamdedup.web.pages import read_file, render
from streamdedup.web.server import Pacer

_PAGE_FILES = {
    "/": ("status.html", "text/html"),
    "/status.css": ("style.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


class StatusSource(Protocol):
    """What the routes ask of the monitor. Only `status` and `count_corrections` may block."""

    def why_unhealthy(self) -> str | None: ...

    def why_unready(self) -> str | None: ...

    def count_corrections(self) -> None: ...

    def status(self, asked_on_loopback: bool, scope: str | None = None) -> Mapping[str, Any]: ...


def build_app(source: StatusSource, registry: CollectorRegistry, status_thread: Executor, pacer: Pacer) -> Starlette:
    """The status is worked out in `status_thread`, so that a probe never waits for the index."""

    def read_status(asked_on_loopback: bool, scope: str | None) -> str:
        pacer.pace()
        return json.dumps(source.status(asked_on_loopback, scope))

    async def status(request: Request) -> Response:
        asked = status_thread.submit(read_status, _is_asked_on_loopback(request), request.query_params.get("scope"))
        return Response(await asyncio.wrap_future(asked), headers=_HEADERS, media_type="application/json")

    async def metrics(_: Request) -> ASGIApp:
        with suppress(TimeoutError):  # The scrape then has the last count.
            await asyncio.wait_for(asyncio.wrap_future(status_thread.submit(source.count_corrections)), timeout=1)
        return exposition

    exposition: ASGIApp = make_asgi_app(registry)
    routes = [
        Route("/metrics", metrics),
        Route("/healthz", partial(_probe, source.why_unhealthy)),
        Route("/readyz", partial(_probe, source.why_unready)),
        Route("/status.json", status),
        *(Route(path, partial(_page_file, *file)) for path, file in _PAGE_FILES.items()),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPStatus.NOT_FOUND: _not_found})
    app.router.redirect_slashes = False
    return app


def _is_asked_on_loopback(request: Request) -> bool:
    """False for a proxy, for another user of the machine, and for a web page whose host name points at 127.0.0.1."""
    if is_proxied(request.headers) or not names_loopback(request.headers.get("host", "")):
        return False
    return not (can_tell_users() and is_from_another_user(request.scope))


async def _probe(find_problem: Callable[[], str | None], _: Request) -> Response:
    problem = find_problem()
    return _text(problem, HTTPStatus.SERVICE_UNAVAILABLE) if problem else _text("ok", HTTPStatus.OK)


async def _page_file(name: str, media_type: str, _: Request) -> Response:
    content = render(name) if name.endswith(".html") else read_file(name)
    return Response(content, headers=_HEADERS, media_type=media_type)


async def _not_found(_: Request, __: Exception) -> Response:
    return _text("not found; try /, /metrics, /healthz or /readyz", HTTPStatus.NOT_FOUND)


def _text(text: str, status: HTTPStatus) -> Response:
    return Response(f"{text}\n".encode(errors="replace"), status, _HEADERS, "text/plain")
