"""The API's port, put together from its settings."""

import logging
from contextlib import ExitStack, closing
from typing import Self

from streamdedup.api.admission import Admission
from streamdedup.api.console import Console
from streamdedup.api.corrections import Corrector
from streamdedup.api.gate import Access, Gate
from streamdedup.api.limits import ApiLimits
from streamdedup.api.questions import Questions
from streamdedup.api.refusals import RefusalError
from streamdedup.api.routes import build_app
from streamdedup.api.settings import ApiSettings
from streamdedup.api.shards import Shards
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.monitor import Monitor
from streamdedup.web.addresses import is_loopback
from streamdedup.web.server import Pacer, serve

log = logging.getLogger(__name__)


class ApiServer:
    """Serves the console and the API from `shards` while used as a context manager.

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
        access = Access(settings.read_token(), is_loopback(settings.api_host), settings.read_write_token())
        pacer = Pacer(limits.cpu_share)
        with ExitStack() as stack:
            questions = stack.enter_context(closing(Questions(self._feed, self._shards, limits, pacer.pace)))
            admission = stack.enter_context(closing(Admission(questions, limits, pacer)))
            corrector = Corrector(self._shards, admission, questions.has_scopes)
            console = Console(self._shards, questions, admission, access)
            app = build_app(questions, corrector, admission, limits, access)
            app.router.routes += console.routes()
            gate = Gate(app, access, self._monitor, console.refusal_page)
            app.exception_handler(RefusalError)(gate.refuse)
            serving = serve(gate, "api", settings.api_host, settings.api_port or 0, limits, pacer)
            self.port, self.url = stack.enter_context(serving)
            self._monitor.set_api(self.port)
            stack.callback(self._monitor.set_api, None)
            self._stack = stack.pop_all()
        readers = "for this user only" if access.tells_users else "for every user of this machine"
        log.info("console and API at %s, %s", self.url, "with a token" if access.needs_token else readers)
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()
