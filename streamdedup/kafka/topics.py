"""The topics that we write to: what each accepts, and creating one with the settings that the cluster allows."""

import itertools
import logging
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from confluent_kafka import KafkaError

from streamdedup.kafka.cluster import Cluster, Topic
from streamdedup.kafka.failures import RefusedError, RetriableError

log = logging.getLogger(__name__)

if sys.version_info >= (3, 14):
    from compression import zstd as zstd
else:
    from backports import zstd as zstd

DEFAULT_MESSAGE_BYTES = 1_048_588  # Kafka's own default for max.message.bytes.
# librdkafka sends a partition one batch of records for each round trip, so small batches are slow at a distance.
BATCH_BYTES = 4 << 20
_CLIENT_MESSAGE_BYTES = 100_000_000  # librdkafka's consumers refuse a larger response by default.
_TIMESTAMP_MARGIN_MS = 120_000  # For the time in flight, and a broker whose clock differs from ours.
_FOREVER = 1 << 62
_MEASURABLE_CODECS = ("gzip", "zstd")


Choices = Mapping[str, Sequence[str]]  # For each topic setting, the values that will do, best first.


@dataclass(frozen=True)
class Target:
    """A topic that we write to.

    `max_bytes` limits a record once it is compressed, and `max_uncompressed_bytes` before that. `compression` is our
    producer's codec, or "none" if sizes cannot count on one. A timestamp may be `max_behind_ms` before the broker's
    clock, or `max_ahead_ms` after it. Retention goes by it, so `max_behind_ms` leaves half of that to readers.
    A compacted topic `needs_keys`. It `expires` if the broker deletes old records.
    """

    name: str
    id: str
    partitions: int
    max_bytes: int
    max_uncompressed_bytes: int
    compression: str
    compression_level: int
    needs_keys: bool
    expires: bool
    max_behind_ms: int
    max_ahead_ms: int

    @property
    def value_bytes(self) -> int:
        """A size of value that is sure to fit."""
        return min(self.max_bytes, DEFAULT_MESSAGE_BYTES) // 2

    def stored_size(self, value: bytes) -> int:
        """Returns the most that `value` takes of `max_bytes`. It compresses the value, so keep it for large ones."""
        if self.compression == "none" or len(value) > self.max_uncompressed_bytes - self.max_bytes:
            return len(value)
        if self.compression == "gzip":
            size = len(zlib.compress(value, min(self.compression_level, zlib.Z_BEST_COMPRESSION)))
        else:
            size = len(zstd.compress(value, max(self.compression_level, 0)))  # Level 0 is the default.
        return size + size // 20 + 1024  # librdkafka has its own copies of these libraries, which may differ a little.

    def accepted_times(self, now: int) -> tuple[int, int]:
        """Returns the earliest and latest timestamps that are safe to send. Never 0, which librdkafka takes for now."""
        earliest = now - self.max_behind_ms + min(self.max_behind_ms // 2, _TIMESTAMP_MARGIN_MS)
        latest = now + self.max_ahead_ms - min(self.max_ahead_ms // 2, _TIMESTAMP_MARGIN_MS)
        return max(earliest, 1), latest


def find_targets(cluster: Cluster, names: Collection[str]) -> dict[str, Target]:
    """Returns those of the topics that exist."""
    found = cluster.describe(names)
    configs = cluster.configs(found)
    return {name: _target(topic, configs[name], cluster.clients.properties) for name, topic in found.items()}


def is_compacted(config: Mapping[str, str]) -> bool:
    return "compact" in config.get("cleanup.policy", "")


def is_any_compacted(cluster: Cluster, names: Iterable[str]) -> bool:
    """Asks topic by topic, since an input needs no more than the Read ACL, and one refusal must not hide the rest."""
    for name in names:
        with suppress(RefusedError):
            if cluster.describe([name]) and is_compacted(cluster.configs([name])[name]):
                return True
    return False


def _target(topic: Topic, config: Mapping[str, str], properties: Mapping[str, str]) -> Target:
    client_limit = int(properties.get("message.max.bytes", _CLIENT_MESSAGE_BYTES))
    topic_limit = int(config.get("max.message.bytes", DEFAULT_MESSAGE_BYTES))
    max_bytes = min(topic_limit, int(config.get("segment.bytes", topic_limit)), client_limit)
    compression = _compression(config, properties)
    return Target(
        name=topic.name,
        id=topic.id,
        partitions=topic.partitions,
        max_bytes=max_bytes,
        max_uncompressed_bytes=max_bytes if compression == "none" else client_limit,
        compression=compression,
        compression_level=int(properties.get("compression.level", -1)),
        needs_keys=is_compacted(config),
        expires=any(int(config.get(key, -1)) >= 0 for key in ("retention.ms", "retention.bytes")),
        max_behind_ms=min(_timestamp_limit(config, "before"), _retention_ms(config) // 2),
        max_ahead_ms=_timestamp_limit(config, "after"),
    )


def _compression(config: Mapping[str, str], properties: Mapping[str, str]) -> str:
    """Returns the codec that sizes can count on, or "none".

    A topic with a codec of its own compresses each batch anew, and checks that size too.
    """
    codec = properties.get("compression.type", properties.get("compression.codec", "none")).lower()
    is_kept = config.get("compression.type", "producer") in ("producer", codec)
    return codec if codec in _MEASURABLE_CODECS and is_kept else "none"


def _retention_ms(config: Mapping[str, str]) -> int:
    retention = int(config.get("retention.ms", -1))
    return retention if retention >= 0 and "delete" in config.get("cleanup.policy", "delete") else _FOREVER


def _timestamp_limit(config: Mapping[str, str], side: str) -> int:
    keys = f"message.timestamp.{side}.max.ms", "message.timestamp.difference.max.ms"  # Kafka 3.6 split the second.
    return min(_FOREVER, *(int(config.get(key, _FOREVER)) for key in keys))


@dataclass(frozen=True)
class TopicShape:
    """What one request to create a topic asks for. `replicas` of None takes the broker's default."""

    partitions: int
    replicas: int | None
    config: Mapping[str, str]

    def __str__(self) -> str:
        counts = f"{self.partitions} partition(s)" + (f", {self.replicas} replicas" if self.replicas else "")
        settings = ", ".join(f"{key}={value}" for key, value in self.config.items())
        return f"{counts} and {settings}" if settings else counts


@dataclass(frozen=True)
class TopicSpec:
    """A topic that we want. It cannot do without the `required` settings; managed clusters forbid some others."""

    name: str
    partitions: int
    replicas: int | None = None
    required: Choices = field(default_factory=dict)
    optional: Choices = field(default_factory=dict)

    @property
    def ideal(self) -> TopicShape:
        config = {key: values[0] for key, values in {**self.required, **self.optional}.items()}
        return TopicShape(self.partitions, self.replicas, config)


def create_topic(cluster: Cluster, spec: TopicSpec) -> Target:
    """Creates the topic, unless someone else just has. Raises `RefusedError` if the cluster will not have it."""
    shape = negotiate(cluster, spec)
    cluster.create(spec.name, shape.partitions, shape.replicas, shape.config)
    log.info("created topic %s with %s", spec.name, shape)
    target = find_targets(cluster, [spec.name]).get(spec.name)
    if target is None:
        raise RetriableError(f"not every broker knows of topic {spec.name} yet")
    return target


def negotiate(cluster: Cluster, spec: TopicSpec) -> TopicShape:
    """Returns the shape nearest to `spec` that the cluster would accept, found by dry runs. Creates nothing."""
    refusal = _try(cluster, spec.name, spec.ideal)
    if refusal is None:
        return spec.ideal
    shape = next((each for each in _bare_shapes(spec) if _try(cluster, spec.name, each) is None), None)
    if shape is None:
        raise refusal
    for key, values in spec.optional.items():
        if key == "min.insync.replicas" and shape.replicas != spec.replicas:
            continue  # With fewer replicas than that, the topic would take no records.
        fuller = (TopicShape(shape.partitions, shape.replicas, {**shape.config, key: value}) for value in values)
        shape = next((each for each in fuller if _try(cluster, spec.name, each) is None), shape)
    return shape


def _bare_shapes(spec: TopicSpec) -> list[TopicShape]:
    """Every shape that has only the required settings, best first."""
    return [
        TopicShape(spec.partitions, replicas, dict(zip(spec.required, values, strict=True)))
        for replicas in dict.fromkeys([spec.replicas, None])
        for values in itertools.product(*spec.required.values())
    ]


def _try(cluster: Cluster, name: str, shape: TopicShape) -> RefusedError | None:
    """Returns the cluster's objection to this shape, if it has one. Raises what another shape would not mend."""
    try:
        cluster.create(name, shape.partitions, shape.replicas, shape.config, dry_run=True)
    except RefusedError as refusal:
        if refusal.error.code() not in (KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG):
            raise
        return refusal
    return None
