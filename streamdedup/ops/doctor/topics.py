"""Checks each topic: that it may be used, is fit for its purpose, or could be created."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from confluent_kafka import KafkaError, TopicCollection

from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster, Topic, untrimmable
from streamdedup.kafka.failures import RefusedError
from streamdedup.kafka.topics import DEFAULT_MESSAGE_BYTES, Target, TopicSpec, find_targets, negotiate
from streamdedup.ops.doctor.needs import OPERATIONS, Finding, Needs, Purpose
from streamdedup.service import topic_rules
from streamdedup.service.config import AppConfig
from streamdedup.service.topic_rules import InputTraits
from streamdedup.service.topics import require_partition_per_shard, require_shard_count


class TopicChecks:
    """Once `run` has ended, `inputs` and `targets` hold those of the app's topics that exist and may be used."""

    def __init__(self, cluster: Cluster, configuration: AppConfig, needs: Needs) -> None:
        self._cluster, self._configuration, self._needs = cluster, configuration, needs
        self._names, self._window = configuration.names, configuration.index.window
        self.inputs: list[Topic] = []
        self._traits = InputTraits()
        self._output_limits: list[int] = []
        request = cluster.admin.request_metadata(cluster.timeouts.request)
        self._brokers = len(cluster.admin.result(request, "describe", "the cluster").brokers)
        self.targets: dict[str, Target] = {}

    def run(self) -> Iterator[Finding]:
        """Goes from the inputs to the outputs to the internal topics, since each is modelled on those before."""
        for name, purpose in self._needs.topics.items():
            try:
                yield from self._check(name, purpose)
            except BrokerError as error:
                yield refusal_finding(name, error, ", ".join(OPERATIONS[purpose]))
        yield self._check_corrections(self._names.corrections)

    def _check_corrections(self, name: str) -> Finding:
        """The feed can do without this topic, so what is wrong with it is only a warning."""
        try:
            if self._cluster.describe([name]):
                return Finding("ok", name, "corrections")
            negotiate(self._cluster, self._traits.corrections_spec(name, self._needs.shards))
        except BrokerError as error:
            return Finding("warning", name, f"corrections are off until this topic is there: {error}")
        return Finding("ok", name, "corrections; `run` will create it")

    def _check(self, name: str, purpose: Purpose) -> Iterator[Finding]:
        topic = self._cluster.describe([name]).get(name)
        if topic is None and purpose == "input":
            yield Finding("problem", name, "input; it does not exist: create it, or correct --input")
            return
        if topic is None:
            yield from self._check_creation(name, purpose)
            return
        if lacking := self._lacking_operations(name, OPERATIONS[purpose]):
            yield Finding("problem", name, f"{purpose}; no ACL allows {lacking}")
            return
        yield Finding("ok", name, f"{purpose}; {topic.partitions} partition(s), {topic.replicas} replica(s)")
        if purpose == "input":
            self.inputs.append(topic)
            self._traits = InputTraits.read(self._cluster, self.inputs)
            return
        target = self.targets[name] = find_targets(self._cluster, [name])[name]
        config = self._cluster.configs([name])[name]
        if purpose == "internal":
            yield from self._check_internal(target, config)
        elif purpose == "output":
            yield from self._check_output(target, config)
        elif warning := topic_rules.story_topic_warning(target):
            yield Finding("warning", name, warning)
        yield from self._check_durability(topic, config)

    def _check_creation(self, name: str, purpose: Purpose) -> Iterator[Finding]:
        spec = self._spec(name, purpose)
        try:
            shape = negotiate(self._cluster, spec)
        except RefusedError as refusal:
            cause = refusal.error.str()
            yield Finding("problem", name, f"{purpose}; create it with {spec.ideal}, as `run` cannot: {cause}")
            return
        yield Finding("ok", name, f"{purpose}; `run` will create it with {shape}")
        if left_out := spec.ideal.config.keys() - shape.config.keys():
            yield Finding("warning", name, f"the cluster forbids {', '.join(sorted(left_out))}, so its defaults apply")
        if purpose == "internal" and (warning := topic_rules.retention_warning(name, shape.config)):
            yield Finding("warning", name, warning)
        if purpose == "output":
            self._output_limits.append(int(shape.config.get("max.message.bytes", DEFAULT_MESSAGE_BYTES)))
            if self.inputs and self._traits.max_bytes is None:
                yield Finding("warning", name, topic_rules.UNREADABLE_INPUT)

    def _spec(self, name: str, purpose: Purpose) -> TopicSpec:
        if purpose == "output":
            return self._traits.output_spec(name)
        if purpose == "stories":
            return self._traits.compacted_spec(name, self._traits.partitions)
        largest_output = max(self._output_limits, default=DEFAULT_MESSAGE_BYTES)
        is_handoff = name == self._names.handoff
        return self._traits.internal_spec(
            name, self._needs.shards, self._window, largest_output if is_handoff else None
        )

    def _check_output(self, target: Target, config: Mapping[str, str]) -> Iterator[Finding]:
        name = target.name
        self._output_limits.append(target.max_bytes)
        is_for_dead_letters = name == self._configuration.topics.dead_letter_topic
        if is_for_dead_letters and (problem := topic_rules.dead_letter_problem(target)):
            yield Finding("problem", name, problem)
        elif target.needs_keys:
            yield Finding("warning", name, "compacted, so a record with no key becomes a dead letter")
        if self._traits.max_bytes and target.max_bytes < self._traits.max_bytes:
            sizes = f"{target.max_bytes:,} bytes, and the input {self._traits.max_bytes:,}"
            yield Finding("warning", name, f"it takes records of {sizes}; a larger one becomes an empty dead letter")
        if config.get("message.timestamp.type") == "LogAppendTime":
            yield Finding("warning", name, "message.timestamp.type=LogAppendTime replaces the records' own timestamps")

    def _check_internal(self, target: Target, config: Mapping[str, str]) -> Iterator[Finding]:
        name = target.name
        problems = topic_rules.internal_problems(name, config, self._window)
        yield from (Finding("problem", name, problem) for problem in problems)
        if not problems:
            if warning := topic_rules.retention_warning(name, config):
                yield Finding("warning", name, warning)
            yield from self._try_trimming(name)
        if name == self._names.handoff:
            require_partition_per_shard(name, target.partitions, self._needs.shards)
        else:
            require_shard_count(
                name, target.partitions, self._configuration.app, self._configuration.service.is_sharded
            )

    def _try_trimming(self, name: str) -> Iterator[Finding]:
        """Asks to delete the records before offset 0, of which there are none."""
        try:
            self._cluster.delete_records((name, 0), before=0)
        except RefusedError as refusal:
            yield Finding("warning", name, untrimmable(name, refusal))

    def _check_durability(self, topic: Topic, config: Mapping[str, str]) -> Iterator[Finding]:
        in_sync = topic_rules.min_in_sync_of(config)
        if warning := self._traits.durability_warning(topic, config):
            yield Finding("warning", topic.name, warning)
        elif self._brokers > 1 and min(topic.replicas, in_sync) < 2:
            advice = "use 3 replicas and min.insync.replicas=2"
            yield Finding("warning", topic.name, f"losing one broker can lose commits; {advice}")
        if config.get("unclean.leader.election.enable") == "true":
            yield Finding("warning", topic.name, "unclean.leader.election.enable=true can lose commits")

    def _lacking_operations(self, name: str, wanted: Iterable[str]) -> str:
        """Lists the operations that no ACL allows.

        A broker that does not say what is allowed gets the benefit of the doubt.
        """
        admin, timeout = self._cluster.admin, self._cluster.timeouts.request
        options: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": timeout}
        description = admin.results(admin.client.describe_topics(TopicCollection([name]), **options), "describe")[name]
        allowed = {operation.name.replace("_", "") for operation in description.authorized_operations or ()}
        if not allowed or "ALL" in allowed:
            return ""
        return ", ".join(operation for operation in wanted if operation.upper() not in allowed)


def refusal_finding(topic: str, error: BrokerError, operations: str) -> Finding:
    is_denied = isinstance(error, RefusedError) and error.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    return Finding("problem", topic, f"no ACL allows {operations}" if is_denied else str(error))
