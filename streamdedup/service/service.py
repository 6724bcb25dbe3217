"""A running process, put together from its settings."""

import logging
import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace

from streamdedup.api.shards import Shards
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.settings import FeedSettings
from streamdedup.index.settings import IndexSettings
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import StoppedError
from streamdedup.methods.settings import MatchSettings
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.limits import ServiceLimits
from streamdedup.service.names import AppSettings
from streamdedup.service.problems import Problems
from streamdedup.service.roles import ROLES
from streamdedup.service.runtime import Runtime
from streamdedup.service.settings import ServiceSettings, TopicSettings, require_topology
from streamdedup.service.supervisor import supervise
from streamdedup.stories.settings import StorySettings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Service:
    """Its indexes are offered to `shards`, from which the API answers. A story topic turns on stories' records."""

    app: AppSettings
    topics: TopicSettings
    settings: ServiceSettings
    feed: FeedSettings
    match: MatchSettings
    index: IndexSettings
    monitor: Monitor
    shards: Shards = field(default_factory=Shards)
    stories: StorySettings = field(default_factory=StorySettings)
    limits: ServiceLimits = field(default_factory=ServiceLimits)

    def __post_init__(self) -> None:
        self.topics.require_inputs()
        require_topology(self.app, self.settings)

    def run(self, stop: threading.Event, connect: Callable[[AppSettings, threading.Event], Cluster] = Cluster) -> None:
        """Works until `stop` is set. On a failure that no retry mends, it sets `stop` itself and raises."""
        monitor, limits = self.monitor, self.limits
        with connect(self.app, stop) as cluster, closing(RecordReader(self.feed)) as reader:
            problems = Problems(cluster, monitor, limits.retry_pause)
            runtime = Runtime(
                cluster, self.app, self.topics, self.settings, self.index.window, monitor, limits, problems
            )
            role = ROLES[self.settings.role](
                runtime, reader, self.match, self.index, self._story_settings(), self.shards
            )
            try:
                tasks = role.start()
            except StoppedError:
                return
            if runtime.layout.shards > 1 and not self.feed.scope_field:
                log.warning(
                    "with no --scope-field, one of the %d shards gets every message, and only its share of --memory; "
                    "such an app does best with --shards 1",
                    runtime.layout.shards,
                )
            supervise(tasks, monitor, stop, limits)

    def _story_settings(self) -> StorySettings:
        if self.topics.story_topic is None:
            return self.stories
        return replace(self.stories, keeps_records=True, keeps_titles=True)
