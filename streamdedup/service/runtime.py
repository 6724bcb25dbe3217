"""What all the threads of a process share."""

import threading
from dataclasses import dataclass, field
from datetime import timedelta

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.monitor.monitor import Monitor
from streamdedup.service.limits import ServiceLimits
from streamdedup.service.names import AppSettings, Names
from streamdedup.service.problems import Problems
from streamdedup.service.settings import ServiceSettings, TopicSettings
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint
from streamdedup.service.topics import TopicLayout, survey


class TopicsChangedError(RetriableError):
    """A loop must be set up again, for the topics as they are now."""


@dataclass
class Runtime:
    """Thread-safe. All that changes is the layout, which `refresh_layout` replaces whole, and the `problems`."""

    cluster: Cluster
    app: AppSettings
    topics: TopicSettings
    settings: ServiceSettings
    window: timedelta | None
    monitor: Monitor
    limits: ServiceLimits
    problems: Problems
    _layout: TopicLayout | None = field(default=None, init=False)
    _survey_lock: threading.Lock = field(default_factory=threading.Lock, init=False)

    @property
    def names(self) -> Names:
        return self.app.names

    @property
    def layout(self) -> TopicLayout:
        """The topics as last seen."""
        return self._layout or self.refresh_layout()

    def refresh_layout(self) -> TopicLayout:
        """Asks the cluster about the topics, and creates missing ones. While they stay the same, so does the object."""
        with self._survey_lock:
            found = survey(self.cluster, self.app, self.topics, self.settings.is_sharded, self.window, self._layout)
            if self._layout is None or found != self._layout:
                self._layout = found
            return self._layout

    def check_running(self) -> None:
        """Each turn of a loop calls this. It tells the monitor that the loop is alive, or raises `StoppedError`."""
        self.cluster.check_stop()
        self.monitor.beat()

    def check_layout(self, layout: TopicLayout) -> None:
        """Raises `TopicsChangedError` if `layout` is out of date."""
        if layout is not self._layout:
            raise TopicsChangedError("a topic's partitions or settings have changed")

    def changelog(self, shard: int) -> Changelog:
        return Changelog(self.cluster, self.names, shard)

    def last_checkpoints(self) -> list[Checkpoint]:
        """Reads the latest checkpoint of each shard that has one."""
        found = [self.changelog(shard).last_checkpoint() for shard in range(self.layout.shards)]
        return [checkpoint for checkpoint in found if checkpoint]
