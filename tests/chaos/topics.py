"""The topics of one chaos run, and the harness's own clients for them."""

from collections.abc import Iterable

from confluent_kafka import Producer

from tests.chaos.feed import Record
from tests.chaos.plan import PATIENCE_SECONDS
from tests.support.cluster import Cluster, unique_name

INPUT_PARTITIONS = 6
_BY_KEY = -1
# A broker's settings. Newer ones refuse a date that is over an hour ahead, and older ones disregard this.
ACCEPT_ANY_DATE = {"log.message.timestamp.after.max.ms": str(2**63 - 1)}


class Topics:
    """Creates them. `outputs` gives each verdict's topic. Their retention is shorter than the feed is old."""

    def __init__(self, address: str) -> None:
        self.address = address
        self.reconnect()
        self.app = unique_name("chaos")
        any_date = {"retention.ms": "-1"}  # Or a record that is dated 1970 could be deleted at once.
        self.input = self.cluster.create_topic(f"{self.app}-input", INPUT_PARTITIONS, any_date)
        self.outputs = {
            verdict: self.cluster.create_topic(f"{self.app}-{verdict}", 3)
            for verdict in ("unique", "duplicate", "dead-letter")
        }
        # The recount needs the last record of an expired story too, so nothing is compacted away during the run.
        compacted_later = {"cleanup.policy": "compact", "min.compaction.lag.ms": str(86_400_000)}
        self.stories = self.cluster.create_topic(f"{self.app}-stories", 3, compacted_later)

    def reconnect(self) -> None:
        """A client that lives through a broker's restart can stall for good, so the harness keeps none."""
        self.cluster = Cluster(self.address)
        self._producer = Producer({**self.cluster.config, "enable.idempotence": True, "message.timeout.ms": 0})

    def send(self, records: Iterable[Record], partition: int = _BY_KEY) -> None:
        for key, value, timestamp, headers in records:
            while len(self._producer) > 50_000:
                self._producer.poll(0.1)
            self._producer.produce(self.input, value, key, partition, timestamp=timestamp, headers=headers)
        self._producer.poll(0)

    def flush(self) -> None:
        assert self._producer.flush(PATIENCE_SECONDS) == 0

    def leaders(self) -> dict[tuple[str, int], int]:
        """The node that leads each partition, of this run's topics and of Kafka's own."""
        return {place: partition.leader for place, partition in self._partitions().items()}

    def are_in_sync(self) -> bool:
        return all(len(each.isrs) == len(each.replicas) for each in self._partitions().values())

    def _partitions(self) -> dict:
        topics = self.cluster.admin.list_topics(timeout=60).topics
        return {
            (name, number): partition
            for name, topic in topics.items()
            if name.startswith((self.app, "__"))
            for number, partition in topic.partitions.items()
        }
