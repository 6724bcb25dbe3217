"""The HTTP server of both ports: uvicorn in a thread, with bounds on its connections and on its share of the CPU."""

import asyncio
import json
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol

from streamdedup.errors import SettingsError

_LISTEN_BACKLOG = 128
_STOP_SECONDS = 2
# Work may run ahead of its share by this much wall time, so a short burst is answered at once.
_BURST_SECONDS = 0.5
# Shorter pauses would hand the interpreter back and forth without letting the feed get anything done.
_LEAST_PAUSE_SECONDS = 0.01


@dataclass(frozen=True)
class PortLimits:
    """What the callers of one port may cost."""

    connections: int = 32  # Each takes a file, and RocksDB stops the process if it runs out of files.
    idle_seconds: int = 5
    connection_seconds: float = 10  # From opening, or from one reply, to the next reply.
    cpu_share: float = 0.25  # Of one core.


class Address(NamedTuple):
    port: int
    url: str


class Pacer:
    """Holds the threads that call it to a share of one core between them. Thread-safe.

    A port shares Python's interpreter lock with the feed. Refusing a request takes that lock too, so only waiting
    protects the feed: a flood then queues in the callers' sockets.
    """

    def __init__(
        self,
        share: float,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._share, self._clock, self._cpu_clock, self._sleep = share, clock, cpu_clock, sleep
        self._lock = threading.Lock()
        self._paid_until = clock() - _BURST_SECONDS
        self._thread = threading.local()

    def pace(self) -> None:
        """Charges the CPU time that the calling thread has used since its last call, and blocks if that is too much."""
        cpu_now = self._cpu_clock()
        used = cpu_now - getattr(self._thread, "cpu_before", cpu_now)
        self._thread.cpu_before = cpu_now
        with self._lock:
            now = self._clock()
            self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + used / self._share
            pause = self._paid_until - now
        if pause >= _LEAST_PAUSE_SECONDS:
            self._sleep(pause)


@contextmanager
def serve(app: ASGIApp, name: str, host: str, port: int, limits: PortLimits, pacer: Pacer) -> Iterator[Address]:
    """Serves `app` until the block ends, and then gives the requests in hand a moment to finish.

    Raises SettingsError if it cannot listen. The message names the flags `--NAME-port` and `--NAME-host`.
    """
    connection: Any = partial(_BoundedConnection, limits, pacer)
    config = uvicorn.Config(
        app,
        http=connection,
        loop="uvloop",  # It gives up the interpreter lock less often than asyncio's, and so waits less for the feed.
        ws="none",
        lifespan="off",
        backlog=_LISTEN_BACKLOG,
        timeout_keep_alive=limits.idle_seconds,
        timeout_graceful_shutdown=_STOP_SECONDS,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",  # It warns of each malformed request, so anyone could fill the log.
        access_log=False,
    )
    server, host = uvicorn.Server(config), host.strip("[]")
    with _listen(host, port, name) as listener:
        port = listener.getsockname()[1]
        thread = threading.Thread(target=server.run, args=([listener],), name=f"{name} port", daemon=True)
        thread.start()
        try:
            yield Address(port, f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/")
        finally:
            server.should_exit = True
            thread.join(2 * _STOP_SECONDS)


def _listen(host: str, port: int, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_STREAM)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind((host, port))
        listener.listen(_LISTEN_BACKLOG)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded.
        listener.close()
        cause = getattr(error, "strerror", None) or error
        raise SettingsError(
            f"cannot listen on {host}:{port} ({cause}); choose another --{name}-port or --{name}-host"
        ) from None
    return listener


class _BoundedConnection(H11Protocol):
    """One connection, in the event loop's thread. The pacer blocks that whole loop, on purpose.

    Uvicorn alone would wait for a request's headers for ever, on any number of connections. A full port closes its
    slowest connection rather than refuse the newest, so slow clients cannot keep a health probe out.
    """

    def __init__(self, limits: PortLimits, pacer: Pacer, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._limits, self._pacer = limits, pacer
        self._timer: asyncio.TimerHandle | None = None
        self.waiting_since = 0.0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._restart_timer()
        if len(self.connections) > self._limits.connections:
            self._make_room()
        self._pacer.pace()

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._pacer.pace()

    def on_response_complete(self) -> None:
        self._restart_timer()
        super().on_response_complete()
        self._pacer.pace()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def is_waiting_for_caller(self) -> bool:
        """Whether it is idle, or has only part of a request."""
        return self.cycle is None or self.cycle.response_complete or self.cycle.more_body

    def _restart_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self.waiting_since = time.monotonic()  # The loop's own clock counts whole milliseconds, which would give ties.
        self._timer = self.loop.call_later(self._limits.connection_seconds, self.transport.abort)

    def _make_room(self) -> None:
        """Closes the connection that has kept us waiting longest. That is this one if all others await an answer."""
        ours = [each for each in self.connections if isinstance(each, _BoundedConnection)]
        slowest = min(filter(_BoundedConnection.is_waiting_for_caller, ours), key=lambda each: each.waiting_since)
        self.connections.discard(slowest)
        if slowest.cycle is None:
            slowest.transport.write(self._busy_reply())
        slowest.transport.abort()

    def _busy_reply(self) -> bytes:
        message = f"the limit of {self._limits.connections} connections is reached"
        body = json.dumps({"error": "busy", "message": message})
        head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n"
        return f"{head}connection: close\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()
