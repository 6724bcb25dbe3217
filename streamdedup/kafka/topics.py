"""The topics that an app needs: found or created, and checked."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

from streamdedup.errors import BrokerError, SettingsError
from streamdedup.kafka.cluster import Cluster, Topic
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.settings import DEFAULT_SHARDS, TopicSettings

log = logging.getLogger(__name__)

# The broker's clock is not the window's, so the broker deletes nothing: the owners trim.
INTERNAL_CONFIG = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
# What one document's changes, or its fingerprint, may take, with room for framing.
LARGEST_DOCUMENT = 520 << 10
DEFAULT_MESSAGE_BYTES = 1_048_588
_CLIENT_MESSAGE_BYTES = 100_000_000  # librdkafka's consumers refuse a larger response by default.
_TIMESTAMP_MARGIN_MS = 120_000  # For the time in flight, and a broker whose clock differs from ours.
_FOREVER = 1 << 62
_SEGMENT_BYTES = 128 << 20  # A broker frees whole segments, so smaller ones let a trim take effect sooner.


@dataclass(frozen=True)
class Target:
    """A topic that we write to, and what it accepts. Timestamps may be so many milliseconds `behind` or `ahead`."""

    name: str
    id: str
    partitions: int
    max_bytes: int
    needs_keys: bool
    behind: int
    ahead: int

    @property
    def value_bytes(self) -> int:
        """A size of value that is sure to fit."""
        return min(self.max_bytes, DEFAULT_MESSAGE_BYTES) // 2

    def accepted_times(self, now: int) -> tuple[int, int]:
        """The earliest and latest timestamps that are safe to send. Never 0, which librdkafka takes to mean now."""
        earliest = now - self.behind + min(self.behind // 2, _TIMESTAMP_MARGIN_MS)
        return max(earliest, 1), now + self.ahead - min(self.ahead // 2, _TIMESTAMP_MARGIN_MS)


@dataclass(frozen=True)
class TopicLayout:
    """An app's topics at one moment. `handoff` is None unless the app is sharded."""

    cluster_id: str
    shards: int
    inputs: Mapping[str, Topic]
    outputs: Mapping[str, Target]
    changelog: Target
    handoff: Target | None

    @cached_property
    def topic_ids(self) -> dict[str, str]:
        """Of the topics that the app reads."""
        handoff = {self.handoff.name: self.handoff.id} if self.handoff else {}
        return {name: topic.id for name, topic in self.inputs.items()} | handoff

    @property
    def targets(self) -> list[Target]:
        return [*self.outputs.values(), self.changelog, *filter(None, [self.handoff])]


def config_problems(name: str, config: Mapping[str, str]) -> list[str]:
    """Why the settings of an internal topic are not safe."""
    problems = [
        f"topic {name} has {key}={config[key]}, so the broker would delete what is still needed; set {key}={wanted}"
        for key, wanted in INTERNAL_CONFIG.items()
        if config.get(key, wanted) != wanted
    ]
    if int(config.get("max.message.bytes", LARGEST_DOCUMENT)) < LARGEST_DOCUMENT:
        problems.append(f"topic {name} has too small a max.message.bytes; set it to at least {LARGEST_DOCUMENT}")
    return problems


def survey(cluster: Cluster, topics: TopicSettings, sharded: bool, earlier: TopicLayout | None = None) -> TopicLayout:
    """Creates what is missing, but for the inputs. The internal topics must be those of the `earlier` layout."""
    names = cluster.settings.names
    for name in {names.changelog, names.handoff} & {*topics.inputs, *topics.outputs}:
        raise SettingsError(f"topic {name} is this app's own, and cannot be an input or an output")
    cluster_id = cluster.connect()
    found = cluster.describe([*topics.inputs, *topics.outputs, names.changelog, names.handoff])
    for known in filter(None, (earlier.changelog, earlier.handoff) if earlier else ()):
        if known.name not in found:  # A broker that has just started may say so of any topic.
            raise RetriableError(f"topic {known.name} is gone; if it was deleted, restart to see the ways forward")
        if found[known.name].id != known.id:
            raise BrokerError(f"topic {known.name} was deleted and created anew; restart to see the ways forward")
    for name in topics.inputs:
        if name not in found:
            raise RetriableError(f"input topic {name} does not exist; create it, or correct --input")

    inputs = {name: found[name] for name in topics.inputs}
    width = max(topic.partitions for topic in inputs.values())
    changelog = ensure_changelog(cluster, sharded)
    outputs = _ensure(cluster, topics.outputs, width, {})
    if outputs[topics.dead_letter_topic].needs_keys:
        raise BrokerError(
            f"topic {topics.dead_letter_topic} is compacted, so it would refuse a dead letter that has no key; "
            "set its cleanup.policy to delete"
        )
    shards = 1 if cluster.settings.embedded else changelog.partitions
    if shards > 1 and not sharded:
        raise BrokerError(
            f"topic {changelog.name} has {shards} partitions, one a shard, and --role all is one shard; "
            "create it with one partition, or run --role fingerprint and --role decide"
        )
    handoff = _ensure_handoff(cluster, shards, max(each.max_bytes for each in outputs.values())) if sharded else None
    return TopicLayout(cluster_id, shards, inputs, outputs, changelog, handoff)


def find_targets(cluster: Cluster, names: Collection[str]) -> dict[str, Target]:
    """Those of the topics that exist."""
    found = cluster.describe(names)
    configs = cluster.configs(found) if found else {}
    ceiling = int(cluster.clients.properties.get("message.max.bytes", _CLIENT_MESSAGE_BYTES))
    return {name: _target(topic, configs[name], ceiling) for name, topic in found.items()}


def ensure_changelog(cluster: Cluster, sharded: bool) -> Target:
    """The changelog, whose partitions are the app's shards."""
    settings = cluster.settings
    changelog = _ensure_internal(
        cluster, settings.names.changelog, settings.shards or (DEFAULT_SHARDS if sharded else 1)
    )
    if settings.shards not in (None, changelog.partitions):
        raise BrokerError(
            f"topic {changelog.name} has {changelog.partitions} partition(s), one a shard, so the app cannot have "
            f"{settings.shards} shards; leave --shards out, or start a new app with --replaces {settings.app_id}"
        )
    return changelog


def handoff_room(largest_output: int) -> dict[str, str]:
    """The setting with which the handoff topic takes any record that an output would, and its fingerprint."""
    return {"max.message.bytes": str(largest_output + LARGEST_DOCUMENT)}


def _ensure_handoff(cluster: Cluster, shards: int, largest_output: int) -> Target:
    handoff = _ensure_internal(cluster, cluster.settings.names.handoff, shards, handoff_room(largest_output))
    if handoff.partitions != shards:
        raise BrokerError(f"topic {handoff.name} must have {shards} partitions, one a shard, not {handoff.partitions}")
    return handoff


def _ensure_internal(cluster: Cluster, name: str, partitions: int, extra: Mapping[str, str] | None = None) -> Target:
    config = {**INTERNAL_CONFIG, "segment.bytes": str(_SEGMENT_BYTES), **(extra or {})}
    target = _ensure(cluster, (name,), partitions, config)[name]
    for problem in config_problems(name, cluster.configs([name])[name]):
        raise BrokerError(problem)
    return target


def _ensure(cluster: Cluster, names: tuple[str, ...], partitions: int, config: Mapping[str, str]) -> dict[str, Target]:
    found = find_targets(cluster, names)
    if missing := [name for name in names if name not in found]:
        cluster.create(missing, partitions, config)
        log.info("created %s with %d partition(s)", ", ".join(missing), partitions)
        found |= find_targets(cluster, missing)
    if len(found) < len(names):
        raise RetriableError(f"not every broker knows of {', '.join(missing)} yet")
    return found


def _target(topic: Topic, config: Mapping[str, str], ceiling: int) -> Target:
    def leeway(side: str) -> int:
        keys = f"message.timestamp.{side}.max.ms", "message.timestamp.difference.max.ms"
        return min(_FOREVER, *(int(config.get(key, _FOREVER)) for key in keys))

    max_bytes = min(int(config.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)), ceiling)
    return Target(*topic, max_bytes, "compact" in config.get("cleanup.policy", ""), leeway("before"), leeway("after"))
