"""Finds an app's topics, creates those that are missing, and checks them by `topic_rules`."""

import logging
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from streamdedup.errors import BrokerError, SettingsError
from streamdedup.kafka.cluster import Cluster, Topic, same_topic
from streamdedup.kafka.failures import RefusedError, RetriableError
from streamdedup.kafka.topics import Target, TopicSpec, create_topic, find_targets
from streamdedup.service import topic_rules
from streamdedup.service.config import AppConfig
from streamdedup.service.settings import DEFAULT_SHARDS, AppSettings, Names, TopicSettings
from streamdedup.service.topic_rules import InputTraits

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TopicLayout:
    """An app's topics at one moment. `handoff` is None unless it is sharded, and `stories` without --story-topic."""

    cluster_id: str
    shards: int
    inputs: Mapping[str, Topic]
    outputs: Mapping[str, Target]
    changelog: Target
    handoff: Target | None
    stories: Target | None
    corrections: Target | None  # None if it is missing, and the cluster will not create it.

    @cached_property
    def topic_ids(self) -> dict[str, str]:
        """The id of each topic that the app reads."""
        ids = {name: topic.id for name, topic in self.inputs.items()}
        if self.handoff:
            ids[self.handoff.name] = self.handoff.id
        return ids

    @property
    def internal(self) -> list[Target]:
        return [self.changelog, self.handoff] if self.handoff else [self.changelog]

    @property
    def targets(self) -> list[Target]:
        """Every topic that the app writes to."""
        return [*self.outputs.values(), *self.internal, *filter(None, [self.stories, self.corrections])]


def survey(cluster: Cluster, config: AppConfig, earlier: TopicLayout | None) -> TopicLayout:
    """Looks at the topics, and creates those that are missing, but for the inputs. Raises if one is not fit for use.

    The internal topics must still be those of the `earlier` layout. Without one, it also logs its warnings.
    """
    app, topics, names = config.app, config.topics, config.names
    sharded, window = config.service.is_sharded, config.index.window
    require_not_internal(names, topics)
    cluster_id = cluster.connect()
    if earlier:
        _require_unchanged(cluster, earlier.internal)
    inputs = _find_inputs(cluster, topics.inputs)
    written = [*topics.outputs, names.changelog, names.handoff if sharded else None, topics.story_topic]
    finder = TopicFinder(cluster, inputs.values(), [name for name in written if name])

    changelog = finder.changelog(app, sharded, window)
    shards = changelog.partitions
    require_shard_count(changelog.name, shards, app, sharded)
    outputs = {name: finder.output(name) for name in topics.outputs}
    if problem := topic_rules.dead_letter_problem(outputs[topics.dead_letter_topic]):
        raise BrokerError(problem)
    handoff = None
    if sharded:
        handoff = finder.internal(names.handoff, shards, window, max(each.max_bytes for each in outputs.values()))
        require_partition_per_shard(handoff.name, handoff.partitions, shards)
    stories = finder.stories(topics.story_topic) if topics.story_topic else None
    corrections = None
    try:
        if earlier is None or cluster.describe([names.corrections]):
            corrections = finder.corrections(names, shards)
    except RefusedError as refusal:  # The feed can do without it.
        if earlier is None:
            log.warning("no corrections can be taken until there is a topic %s: %s", names.corrections, refusal)

    layout = TopicLayout(cluster_id, shards, inputs, outputs, changelog, handoff, stories, corrections)
    if earlier is None:
        _look_over(cluster, layout, finder.traits)
    return layout


class TopicFinder:
    """Finds a topic, or creates it after the model of the `inputs`. Those in `prefetch` are asked for together."""

    def __init__(self, cluster: Cluster, inputs: Collection[Topic], prefetch: Collection[str] = ()) -> None:
        self._cluster, self._inputs = cluster, inputs
        self._prefetched = find_targets(cluster, prefetch)
        self._has_warned = False

    @cached_property
    def traits(self) -> InputTraits:
        return InputTraits.read(self._cluster, self._inputs)

    def output(self, name: str) -> Target:
        return self._find(name, lambda: self.traits.output_spec(name))

    def stories(self, name: str) -> Target:
        return self._find(name, lambda: self.traits.compacted_spec(name, self.traits.partitions))

    def receipts(self, name: str) -> Target:
        return self._find(name, lambda: self.traits.compacted_spec(name, 1))

    def corrections(self, names: Names, shards: int) -> Target:
        name = names.corrections
        target = self._find(name, lambda: self.traits.corrections_spec(name, shards))
        require_partition_per_shard(name, target.partitions, shards)
        return target

    def changelog(self, app: AppSettings, sharded: bool, window: timedelta | None) -> Target:
        """Returns the app's changelog. Its partitions are the app's shards."""
        return self.internal(app.names.changelog, shards_of_new_app(app, sharded), window)

    def internal(self, name: str, shards: int, window: timedelta | None, largest_output: int | None = None) -> Target:
        """Raises `BrokerError` if the topic's settings would lose records that are still needed."""
        target = self._find(name, lambda: self.traits.internal_spec(name, shards, window, largest_output))
        if problems := topic_rules.internal_problems(name, self._cluster.configs([name])[name], window):
            raise BrokerError(problems[0])
        return target

    def _find(self, name: str, spec: Callable[[], TopicSpec]) -> Target:
        if existing := self._prefetched.get(name) or find_targets(self._cluster, [name]).get(name):
            return existing
        target = create_topic(self._cluster, spec())
        if self._inputs and self.traits.max_bytes is None and not self._has_warned:
            self._has_warned = True
            log.warning("%s", topic_rules.UNREADABLE_INPUT)
        return target


def shards_of_new_app(app: AppSettings, sharded: bool) -> int:
    return app.shards or (DEFAULT_SHARDS if sharded else 1)


def require_not_internal(names: Names, topics: TopicSettings) -> None:
    own = names.changelog, names.handoff, names.corrections, names.redrive_receipts, names.release_receipts
    for name in (*topics.inputs, *topics.outputs, topics.story_topic):
        if name in own:
            raise SettingsError(f"topic {name} is this app's own, and cannot be an input or an output")


def require_shard_count(changelog: str, partitions: int, app: AppSettings, sharded: bool) -> None:
    """Raises `BrokerError` unless a changelog with so many partitions suits --shards and --role."""
    if app.shards not in (None, partitions):
        raise BrokerError(
            f"topic {changelog} has {partitions} partition(s), one a shard, so the app cannot have "
            f"{app.shards} shards; leave --shards out, or start a new app with --replaces {app.app_id}"
        )
    if partitions > 1 and not sharded:
        raise BrokerError(
            f"topic {changelog} has {partitions} partitions, one a shard, and --role all is one shard; "
            "create it with one partition, or run --role fingerprint and --role decide"
        )


def require_partition_per_shard(topic: str, partitions: int, shards: int) -> None:
    if partitions != shards:
        raise BrokerError(f"topic {topic} must have {shards} partitions, one a shard, not {partitions}")


def _require_unchanged(cluster: Cluster, internal: list[Target]) -> None:
    found = cluster.describe([target.name for target in internal])
    for known in internal:
        if known.name not in found:  # A broker that has just started may say so of any topic.
            raise RetriableError(f"topic {known.name} is gone; if it was deleted, restart to see the ways forward")
        if not same_topic(found[known.name].id, known.id):
            raise BrokerError(f"topic {known.name} was deleted and created anew; restart to see the ways forward")


def _find_inputs(cluster: Cluster, names: Collection[str]) -> dict[str, Topic]:
    found = cluster.describe(names)
    for name in names:
        if name not in found:
            raise RetriableError(f"input topic {name} does not exist; create it, or correct --input")
    return {name: found[name] for name in names}


def _look_over(cluster: Cluster, layout: TopicLayout, traits: InputTraits) -> None:
    """Warns of risky settings, and shortens how long the topics that hold our text keep what was forgotten."""
    found = cluster.describe([target.name for target in layout.targets])
    configs = cluster.configs(found)
    internal = {target.name for target in layout.internal}
    for name, config in configs.items():
        warnings = [traits.durability_warning(found[name], config)]
        if name in internal:
            warnings.append(topic_rules.retention_warning(name, config))
            warnings.append(_shorten(cluster, name, topic_rules.SEGMENT_AGE, config))
        if layout.stories and name == layout.stories.name:
            warnings.append(topic_rules.story_topic_warning(layout.stories))
            warnings.append(_shorten(cluster, name, topic_rules.COMPACTION_LAG, config))
        for warning in filter(None, warnings):
            log.warning("%s", warning)


def _shorten(cluster: Cluster, name: str, key: str, config: Mapping[str, str]) -> str | None:
    """Lowers a topic's setting to a day, and returns a warning if the cluster will not let it."""
    if int(config.get(key, 0)) <= topic_rules.PURGE_MS:
        return None
    try:
        cluster.set_config(name, key, str(topic_rules.PURGE_MS))
    except BrokerError:
        return f"topic {name} can keep forgotten text for its {key} of {config[key]}; set {key}={topic_rules.PURGE_MS}"
    log.info("set %s=%d on topic %s, so that forgotten text leaves it", key, topic_rules.PURGE_MS, name)
    return None
