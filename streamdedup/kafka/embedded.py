"""librdkafka's embedded broker, which runs in this process. It serves the demo, and guarantees nothing."""

import threading
from collections.abc import Collection, Mapping

from streamdedup.kafka.cluster import Cluster, Topic
from streamdedup.kafka.records import Partition
from streamdedup.kafka.settings import ClusterSettings, Timeouts

_ID = "embedded"


class EmbeddedCluster(Cluster):
    """Stands in for the admin requests that the embedded broker lacks. It has no topic settings and no ACLs."""

    stores_offsets = False

    def __init__(
        self, settings: ClusterSettings, stop: threading.Event | None = None, timeouts: Timeouts | None = None
    ) -> None:
        super().__init__(settings, stop, timeouts)
        self._creator = self.clients.producer(None, **{"allow.auto.create.topics": True})
        self._partitions_wanted: dict[str, int] = {}
        self._configs: dict[str, dict[str, str]] = {}

    def connect(self) -> str:
        return _ID

    def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """The broker gives every topic four partitions. One that we created shows only as many as we asked for."""
        listed = self.admin.client.list_topics(timeout=self.timeouts.request).topics
        found = {}
        for name in listed.keys() & set(names):
            partitions = len(listed[name].partitions)
            found[name] = Topic(name, _ID, min(partitions, self._partitions_wanted.get(name, partitions)), 1)
        return found

    def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Returns the settings that each topic was created with, though the broker ignores them."""
        return {name: self._configs.get(name, {}) for name in names}

    def create(
        self, name: str, partitions: int, replicas: int | None, config: Mapping[str, str], dry_run: bool = False
    ) -> None:
        if not dry_run:
            self._partitions_wanted[name], self._configs[name] = partitions, dict(config)
            self._creator.list_topics(name, self.timeouts.request)  # Asking about a topic creates it.

    def require_group(self, group: str) -> None:
        """Any group may be used."""

    def delete_records(self, partition: Partition, before: int) -> None:
        """The broker drops a partition's oldest records by itself."""
