"""Creates a topic with as many of the settings that we want as the cluster allows."""

import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from confluent_kafka import KafkaError

from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import RefusedError, RetriableError
from streamdedup.kafka.topics import Target, find_targets

log = logging.getLogger(__name__)

Choices = Mapping[str, Sequence[str]]  # For each topic setting, the values that will do, best first.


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
