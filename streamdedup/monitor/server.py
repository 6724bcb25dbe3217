"""The HTTP server on the metrics port. It only reads."""

import json
import socket
import socketserver
import sys
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from importlib.resources import files
from typing import Any, Protocol

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from streamdedup.errors import SettingsError
from streamdedup.monitor.settings import MonitorSettings, is_loopback

_PAGE_FILES = {
    "/": ("status.html", "text/html"),
    "/status.css": ("status.css", "text/css"),
    "/status.js": ("status.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Watched(Protocol):
    def why_unhealthy(self) -> str | None: ...

    def why_unready(self) -> str | None: ...

    def status(self, asked_on_loopback: bool) -> Mapping[str, Any]: ...


class Server(socketserver.ThreadingTCPServer):
    """Listens from construction until `close`."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(self, settings: MonitorSettings, watched: Watched, registry: CollectorRegistry) -> None:
        self.watched, self.registry = watched, registry
        host, port = settings.metrics_host.strip("[]"), settings.metrics_port
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded.
            cause = getattr(error, "strerror", None) or error
            raise SettingsError(
                f"cannot listen on {host}:{port} ({cause}); choose another --metrics-port or --metrics-host"
            ) from None
        self.port: int = self.server_address[1]
        self.url = f"http://[{host}]:{self.port}/" if ":" in host else f"http://{host}:{self.port}/"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="monitor", daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is not news.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path, watched = self.path.partition("?")[0], self.server.watched
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            self._send(encode(self.server.registry), content_type)
        elif path in ("/healthz", "/readyz"):
            problem = watched.why_unhealthy() if path == "/healthz" else watched.why_unready()
            self._send_text(problem or "ok", HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK)
        elif path == "/status.json":
            self._send(json.dumps(watched.status(self._names_loopback())).encode(), "application/json")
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
        """Scrapes and probes would drown the log."""

    def _names_loopback(self) -> bool:
        """False for a proxy's request, and for a web page whose own host name was pointed at 127.0.0.1."""
        host = self.headers.get("Host", "")
        is_proxied = "X-Forwarded-For" in self.headers or "Forwarded" in self.headers
        return not is_proxied and (is_loopback(host) or is_loopback(host.rpartition(":")[0]))

    def _send_text(self, text: str, status: HTTPStatus) -> None:
        self._send(f"{text}\n".encode(errors="replace"), "text/plain; charset=utf-8", status)

    def _send(self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self.send_response(status)
        for name, value in {**_HEADERS, "Content-Type": content_type, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
