"""Bounds on connections, which uvicorn lacks: it waits for a request's headers for ever, on any number of them."""

import asyncio
import time
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from streamdedup.api.limits import ApiLimits, Pacer
from streamdedup.api.refusals import RefusalError


class BoundedConnection(H11Protocol):
    """One connection, in the event loop's thread. The pacer blocks that whole loop, on purpose."""

    def __init__(self, limits: ApiLimits, pacer: Pacer, **arguments: Any) -> None:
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
        waiting = [each for each in self.connections if isinstance(each, BoundedConnection)]
        slowest = min(filter(BoundedConnection.is_waiting_for_caller, waiting), key=lambda each: each.waiting_since)
        self.connections.discard(slowest)
        if slowest.cycle is None:
            slowest.transport.write(self._busy_reply())
        slowest.transport.abort()

    def _busy_reply(self) -> bytes:
        body = RefusalError("busy", f"the limit of {self._limits.connections} connections is reached").to_json()
        head = "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\nretry-after: 1\r\n"
        return f"{head}connection: close\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
