"""What an app asks of its topics: the settings that it creates them with, and those that it refuses or warns of."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from streamdedup.kafka.cluster import Cluster, Topic
from streamdedup.kafka.failures import RefusedError
from streamdedup.kafka.topics import BATCH_BYTES, DEFAULT_MESSAGE_BYTES, Choices, Target, TopicSpec, is_compacted

# What one document's changes, or its fingerprint, may take, with room for framing.
LARGEST_DOCUMENT = 520 << 10
# A producer may have compressed a record to fit the input, and we get it decompressed. This is the largest that is
# read by default.
_DECOMPRESSED_BYTES = 16 << 20
_HEADER_BYTES = 64 << 10  # Room for our headers, with any ids in full.
_SEGMENT_BYTES = 128 << 20  # A broker frees whole segments, so smaller ones let a trim take effect sooner.
_LEAST_RETENTION_BYTES = 1 << 30
_DAY_MS = 86_400_000
_USUAL_CAPS_DAYS = (365, 90, 30, 14, 7, 3, 1)  # Tried in turn on a cluster that refuses to keep records for ever.

# Text that was trimmed, or replaced in a compacted topic, stays with the brokers for as long as these settings allow.
SEGMENT_AGE, COMPACTION_LAG = "segment.ms", "max.compaction.lag.ms"
PURGE_MS = _DAY_MS

UNREADABLE_INPUT = (
    "no ACL allows DescribeConfigs on the input, so new topics get the broker's default max.message.bytes and "
    "min.insync.replicas; raise them if the input has more"
)


@dataclass(frozen=True)
class InputTraits:
    """The greatest value that any input has for each setting. The topics that an app creates are given these."""

    partitions: int = 1
    replicas: int = 1
    min_in_sync: int = 1
    max_bytes: int | None = None  # None if no input's settings can be read.

    @classmethod
    def read(cls, cluster: Cluster, inputs: Collection[Topic]) -> "InputTraits":
        """Needs no more than the Read ACL: settings that it may not read are left out."""
        configs = []
        for topic in inputs:
            with suppress(RefusedError):
                configs.append(cluster.configs([topic.name])[topic.name])
        return cls(
            partitions=max((topic.partitions for topic in inputs), default=1),
            replicas=max((topic.replicas for topic in inputs), default=1),
            min_in_sync=max(map(min_in_sync_of, configs), default=1),
            max_bytes=max(
                (int(each.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)) for each in configs), default=None
            ),
        )

    def output_spec(self, name: str) -> TopicSpec:
        if self.max_bytes is None:
            return self._spec(name, self.partitions, {}, {})
        roomy = max(self.max_bytes, _DECOMPRESSED_BYTES) + _HEADER_BYTES
        sizes = dict.fromkeys([roomy, self.max_bytes + _HEADER_BYTES, self.max_bytes])
        return self._spec(name, self.partitions, {}, {"max.message.bytes": [str(size) for size in sizes]})

    def compacted_spec(self, name: str, partitions: int) -> TopicSpec:
        """For the story topic, and for the receipts of `redrive`."""
        optional = {COMPACTION_LAG: [str(PURGE_MS)], "max.message.bytes": [str(BATCH_BYTES)]}
        return self._spec(name, partitions, {"cleanup.policy": ["compact"]}, optional)

    def internal_spec(
        self, name: str, shards: int, window: timedelta | None, largest_output: int | None = None
    ) -> TopicSpec:
        """For the changelog or, given the `largest_output` record, for the handoff topic.

        The window follows the feed's clock and retention the broker's, so ideally only the owners delete records.
        """
        retentions = [-1]
        if window is not None:
            least = safe_retention_ms(window)
            retentions += [days * _DAY_MS for days in _USUAL_CAPS_DAYS if days * _DAY_MS > least] + [least]
        optional = {
            "cleanup.policy": ["delete"],
            "retention.bytes": ["-1", str(1 << 40), str(100 << 30), str(10 << 30)],
            "segment.bytes": [str(_SEGMENT_BYTES)],
            SEGMENT_AGE: [str(PURGE_MS)],
            "max.message.bytes": [str(BATCH_BYTES)],
        }
        if largest_output is not None:
            optional["max.message.bytes"] = [str(largest_output + LARGEST_DOCUMENT), str(largest_output)]
        return self._spec(name, shards, {"retention.ms": [str(each) for each in retentions]}, optional)

    def corrections_spec(self, name: str, shards: int) -> TopicSpec:
        """Its owners trim it, and any retention will do."""
        return self.internal_spec(name, shards, window=timedelta(hours=12))

    def durability_warning(self, topic: Topic, config: Mapping[str, str]) -> str | None:
        """Says so if losing brokers would lose this topic's records sooner than the inputs'."""
        if topic.replicas < self.replicas:
            ours, theirs = f"{topic.replicas} replica(s)", self.replicas
        elif min_in_sync_of(config) < min(self.min_in_sync, self.replicas):
            ours, theirs = f"min.insync.replicas={min_in_sync_of(config)}", self.min_in_sync
        else:
            return None
        return f"topic {topic.name} is less durable than the input: it has {ours}, and the input has {theirs}"

    def _spec(self, name: str, partitions: int, required: Choices, optional: Choices) -> TopicSpec:
        optional = {**optional, "unclean.leader.election.enable": ["false"]}  # Amazon MSK's default is true.
        if self.replicas <= 1:  # The broker's default cannot be worse, and may be better.
            return TopicSpec(name, partitions, None, required, optional)
        if self.min_in_sync > 1:
            optional = {**optional, "min.insync.replicas": [str(min(self.min_in_sync, self.replicas))]}
        return TopicSpec(name, partitions, self.replicas, required, optional)


def safe_retention_ms(window: timedelta) -> int:
    """The least retention.ms of an internal topic. The second window is for outages, and for a feed that is slow."""
    return 2 * (window // timedelta(milliseconds=1))


def internal_problems(name: str, config: Mapping[str, str], window: timedelta | None) -> list[str]:
    """Returns the reasons why the changelog or the handoff topic is not safe with these settings."""
    remedies = {}
    if is_compacted(config):
        remedies["cleanup.policy"] = "delete"
    retention_ms = int(config.get("retention.ms", -1))
    if retention_ms >= 0 and window is None:
        remedies["retention.ms"] = "-1"
    elif window is not None and 0 <= retention_ms < safe_retention_ms(window):
        remedies["retention.ms"] = f"-1, or to at least twice the window ({safe_retention_ms(window)})"
    if 0 <= int(config.get("retention.bytes", -1)) < _LEAST_RETENTION_BYTES:
        remedies["retention.bytes"] = "-1, or to well above what a window takes"
    problems = [
        f"topic {name} has {key}={config[key]}, so the broker would delete what is still needed; set {key}={remedy}"
        for key, remedy in remedies.items()
    ]
    if int(config.get("max.message.bytes", LARGEST_DOCUMENT)) < LARGEST_DOCUMENT:
        problems.append(f"topic {name} has too small a max.message.bytes; set it to at least {LARGEST_DOCUMENT}")
    return problems


def retention_warning(name: str, config: Mapping[str, str]) -> str | None:
    """For an internal topic whose retention is finite, but long enough to be accepted."""
    limits = [f"{key}={config[key]}" for key in ("retention.ms", "retention.bytes") if int(config.get(key, -1)) >= 0]
    if not limits:
        return None
    return (
        f"topic {name} has {' and '.join(limits)}; if that ever deletes what is still needed, "
        "as it can when the feed stands still, the service stops and says so"
    )


def dead_letter_problem(topic: Target) -> str | None:
    if not topic.needs_keys:
        return None
    return f"topic {topic.name} is compacted, so it would refuse a dead letter with no key; set cleanup.policy=delete"


def story_topic_warning(topic: Target) -> str | None:
    if topic.needs_keys:
        return None
    return (
        f"topic {topic.name} is not compacted, so a story's old records, and titles that were forgotten, stay until "
        "its retention deletes them; set cleanup.policy=compact"
    )


def min_in_sync_of(config: Mapping[str, str]) -> int:
    return int(config.get("min.insync.replicas", 1))
