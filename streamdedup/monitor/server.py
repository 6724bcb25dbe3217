"""The HTTP server on the metrics port. It only reads."""

import json
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any, Protocol
from urllib.parse import parse_qs

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from streamdedup.monitor.addresses import listen, names_loopback, url_of
from streamdedup.monitor.settings import MonitorSettings

# Each connection costs a thread and a file, and RocksDB stops the process if it runs out of files.
MOST_CONNECTIONS = 32
CONNECTION_SECONDS = 10
_POLL_SECONDS = 0.1

_PAGE_FILES = {
    "/": ("status.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
    "/search.js": ("search.js", "text/javascript"),
}


class StatusSource(Protocol):
    """What the server asks of the monitor, from a thread for each connection."""

    api_port: int | None

    def why_unhealthy(self) -> str | None: ...

    def why_unready(self) -> str | None: ...

    def status(self, asked_on_loopback: bool, scope: str | None = None) -> Mapping[str, Any]: ...


class MetricsServer(socketserver.ThreadingTCPServer):
    """Listens from construction until `close`. Raises SettingsError if it cannot.

    When it is full, it cuts the oldest connection rather than refuse the newest. A probe takes milliseconds, so
    slow clients cannot make the process look dead.
    """

    daemon_threads = True

    def __init__(
        self, settings: MonitorSettings, source: StatusSource, registry: CollectorRegistry, clock: Callable[[], float]
    ) -> None:
        self.source, self.registry, self._clock = source, registry, clock
        self._connections_changed = threading.Condition()
        self._opened_at: dict[socket.socket, float] = {}
        listener = listen(settings.metrics_host, settings.metrics_port, flag="--metrics")
        super().__init__(listener.getsockname(), _Handler, bind_and_activate=False)
        self.socket.close()
        self.socket = listener
        self.port: int = listener.getsockname()[1]
        self.url = url_of(settings.metrics_host, self.port)
        threading.Thread(target=self.serve_forever, args=(_POLL_SECONDS,), name="monitor", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def process_request(self, request: Any, client_address: Any) -> None:
        """Starts a new connection's thread, first waiting for the oldest one's to end if there are too many."""
        with self._connections_changed:
            while len(self._opened_at) >= MOST_CONNECTIONS:
                _cut(next(iter(self._opened_at)))
                self._connections_changed.wait(_POLL_SECONDS)
            self._opened_at[request] = self._clock()
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._connections_changed:
            self._opened_at.pop(request, None)
            super().close_request(request)
            self._connections_changed.notify()

    def service_actions(self) -> None:
        """Cuts connections that are past their time. A socket's own time-out would start again with each byte."""
        with self._connections_changed:
            for connection, opened_at in self._opened_at.items():
                if self._clock() > opened_at + CONNECTION_SECONDS:
                    _cut(connection)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is not worth a traceback.
            super().handle_error(request, client_address)


def _cut(connection: socket.socket) -> None:
    """Wakes the connection's thread from any read or write, so that it closes the socket."""
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _Handler(BaseHTTPRequestHandler):
    server: MetricsServer
    timeout = CONNECTION_SECONDS

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        source = self.server.source
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(encode(self.server.registry), content_type)
        elif path == "/healthz":
            self._send_probe(source.why_unhealthy())
        elif path == "/readyz":
            self._send_probe(source.why_unready())
        elif path == "/status.json":
            scope = parse_qs(query).get("scope", [None])[0]
            status = source.status(self._is_asked_on_loopback(), scope)
            self._send(json.dumps(status).encode(), "application/json")
        elif path in _PAGE_FILES:
            name, content_type = _PAGE_FILES[path]
            self._send((files(__package__) / name).read_bytes(), f"{content_type}; charset=utf-8")
        else:
            self._send_text("not found; try /, /metrics, /healthz or /readyz", HTTPStatus.NOT_FOUND)

    def do_HEAD(self) -> None:
        self.do_GET()

    def version_string(self) -> str:
        return "streamdedup"

    def log_message(self, format: str, *args: Any) -> None:
        """Logs nothing: scrapes and probes would drown the log."""

    def _is_asked_on_loopback(self) -> bool:
        """False for a proxy's request, and for a web page whose own host name was pointed at 127.0.0.1."""
        is_proxied = "X-Forwarded-For" in self.headers or "Forwarded" in self.headers
        return not is_proxied and names_loopback(self.headers.get("Host", ""))

    def _send_probe(self, problem: str | None) -> None:
        if problem:
            self._send_text(problem, HTTPStatus.SERVICE_UNAVAILABLE)
        else:
            self._send_text("ok", HTTPStatus.OK)

    def _send_text(self, text: str, status: HTTPStatus) -> None:
        self._send(f"{text}\n".encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _send(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("Content-Security-Policy", self._content_policy())
        self.send_header("X-Content-Type-Options", "nosniff")
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _content_policy(self) -> str:
        """Lets the page load only its own files, and call only this port and the API's."""
        policy = "default-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        if api_port := self.server.source.api_port:
            policy += f"; connect-src 'self' *:{api_port}"
        return policy
