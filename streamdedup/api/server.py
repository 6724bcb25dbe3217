"""The API's HTTP server."""

from typing import Self

from streamdedup.api.settings import ApiSettings
from streamdedup.api.shards import Shards
from streamdedup.feeds.settings import FeedSettings
from streamdedup.monitor.monitor import Monitor


class ApiServer:
    """Answers questions from `shards` while used as a context manager."""

    def __init__(self, settings: ApiSettings, feed: FeedSettings, shards: Shards, monitor: Monitor) -> None:
        self._settings, self._feed, self._shards, self._monitor = settings, feed, shards, monitor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass
