"""All that a process is given when it starts: its app's settings, its fixed limits, and the time of day."""

import time
from dataclasses import dataclass, field
from typing import Any

from streamdedup.errors import SettingsError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings, milliseconds_in
from streamdedup.methods.settings import MatchSettings
from streamdedup.service.settings import AppSettings, Names, ServiceSettings, TopicSettings
from streamdedup.stories.settings import StorySettings

_SHAPING = (
    *("text_field", "title_field", "scope_field", "key_field"),
    *("format", "base64", "charset", "include_selector", "exclude_selector"),
)


@dataclass(frozen=True)
class AppConfig:
    """Every setting that decides what an app reads, stores and writes. Those of the API and the monitor do not."""

    app: AppSettings
    topics: TopicSettings
    service: ServiceSettings = field(default_factory=ServiceSettings)
    feed: FeedSettings = field(default_factory=FeedSettings)
    match: MatchSettings = field(default_factory=MatchSettings)
    index: IndexSettings = field(default_factory=IndexSettings)
    stories: StorySettings = field(default_factory=StorySettings)

    @property
    def names(self) -> Names:
        return self.app.names

    @property
    def window_ms(self) -> int:
        return milliseconds_in(self.index.window)

    def require_runnable(self) -> None:
        """Raises `SettingsError` unless `run` could start with it. The operator's commands ask for less."""
        self.topics.require_inputs()
        if self.service.role == "all" and (self.app.shards or 1) > 1:
            raise SettingsError("--shards needs --role fingerprint and --role decide; --role all is one shard")


def shaping_fields(feed: FeedSettings) -> dict[str, Any]:
    """Returns, as JSON would, those settings that shape what is compared and are not at their defaults."""
    values = {name: getattr(feed, name) for name in _SHAPING if getattr(feed, name) != getattr(FeedSettings(), name)}
    return {name: list(value) if isinstance(value, tuple) else value for name, value in values.items()}


class WallClock:
    """The service reads the time only from this, so that a test can skip ahead. The feed's clock is the engine's."""

    def now_ms(self) -> int:
        """Returns milliseconds since the Unix epoch."""
        return int(time.time() * 1000)

    def monotonic(self) -> float:
        """Returns seconds since some fixed moment, for measuring waits."""
        return time.monotonic()


@dataclass(frozen=True)
class ServiceLimits:
    """Sizes are in bytes, and everything else in seconds. Tests pass smaller ones to `Service`."""

    batch_bytes: int = 16 << 20  # Of a batch's records, once decompressed. A process's shards split it.
    held_bytes: int = 48 << 20  # Of records that were fetched and wait for their partition's turn.
    read_batch: float = 1  # A batch that takes longer to read, as slow pages do, is committed in parts.
    slow_commit: float = 2  # A batch that takes longer to commit halves the next.
    silent_partition: float = 20  # How long the others wait for a partition that has records and delivers none.

    settle: float = 1  # After the input pauses, how soon the owner commits work that is left, such as expiry.
    idle_commit: float = 60  # An idle owner commits this often, which keeps the group's offsets from expiring.

    idle_append: float = 6 * 3600  # A broker frees or compacts old records only when a partition gets new ones.
    exact_trim: float = 3600  # Between two trims that leave nothing unneeded. Those in between are rougher.
    shards_behind: float = 60  # How long a worker waits for the shards to catch up, before it starts afresh.

    retry_pause: float = 0.5
    fenced_pause: float = 2  # Long enough to hear of a takeover, and for a command such as `forget` to commit.
    unelected: float = 10  # Beyond the failover timeout, for the owners' group to let this process in.
    vanished_predecessor: float = 30  # How long an app that did not stop cleanly must be gone to be replaced.

    progress_check: float = 1  # Between two looks at the groups' offsets.
    stalled_feed: float = 45  # Records have waited this long with no commit: the feed is not moving.
    stale_index: float = 5  # An index that lacks messages this old answers no questions.

    health_check: float = 1  # Between two looks for a stuck loop.
    stop_grace: float = 15  # For the threads to end. One that takes longer is left behind, which is always safe.
