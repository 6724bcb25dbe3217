"""The API's HTTP server: uvicorn, in a thread of its own."""

import logging
import threading
from contextlib import ExitStack, closing
from functools import partial
from typing import Any, Self

import uvicorn

from streamdedup.api.access import Access
from streamdedup.api.admission import Admission
from streamdedup.api.connections import BoundedConnection
from streamdedup.api.gate import Gate
from streamdedup.api.limits import ApiLimits, Pacer
from streamdedup.api.questions import Questions
from streamdedup.api.routes import build_app
from streamdedup.api.settings import ApiSettings
from streamdedup.api.shards import Shards
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.addresses import LISTEN_BACKLOG, is_loopback, listen, url_of
from streamdedup.monitor.monitor import Monitor

log = logging.getLogger(__name__)

_STOP_SECONDS = 2


class ApiServer:
    """Answers questions from `shards` while used as a context manager.

    Entering raises SettingsError if the token cannot be read or the port is taken. Leaving gives the questions in
    hand a moment to finish.
    """

    def __init__(
        self,
        settings: ApiSettings,
        feed: FeedSettings,
        shards: Shards,
        monitor: Monitor,
        limits: ApiLimits | None = None,
    ) -> None:
        self._settings, self._feed, self._shards, self._monitor = settings, feed, shards, monitor
        self._limits = limits or ApiLimits()

    def __enter__(self) -> Self:
        settings, limits = self._settings, self._limits
        access = Access(settings.read_token(), is_loopback(settings.api_host))
        pacer = Pacer(limits.cpu_share)
        with ExitStack() as stack:
            listener = stack.enter_context(listen(settings.api_host, settings.api_port or 0, flag="--api"))
            self.port: int = listener.getsockname()[1]
            self.url = url_of(settings.api_host, self.port)
            questions = stack.enter_context(closing(Questions(self._feed, self._shards, limits, pacer.pace)))
            admission = stack.enter_context(closing(Admission(questions, limits, pacer)))
            app = Gate(build_app(questions, admission, limits, access.needs_token), access, self._monitor)
            server = uvicorn.Server(_config(app, limits, pacer))
            thread = threading.Thread(target=server.run, args=([listener],), name="api", daemon=True)
            thread.start()
            stack.callback(_stop, server, thread)
            self._monitor.set_api(self.port, access.needs_token, needs_scope=questions.has_scopes)
            stack.callback(self._monitor.set_api, None)
            self._stack = stack.pop_all()
        log.info("API at %s, %s", self.url, "with a token" if access.needs_token else "for this machine only")
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()


def _config(app: Gate, limits: ApiLimits, pacer: Pacer) -> uvicorn.Config:
    connection: Any = partial(BoundedConnection, limits, pacer)
    return uvicorn.Config(
        app,
        http=connection,
        loop="uvloop",  # It gives up the interpreter lock less often than asyncio's, and so waits less for the feed.
        ws="none",
        lifespan="off",
        backlog=LISTEN_BACKLOG,
        timeout_keep_alive=limits.idle_seconds,
        timeout_graceful_shutdown=_STOP_SECONDS,
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="error",  # It warns of each malformed request, so anyone could fill the log.
        access_log=False,
    )


def _stop(server: uvicorn.Server, thread: threading.Thread) -> None:
    server.should_exit = True
    thread.join(2 * _STOP_SECONDS)
