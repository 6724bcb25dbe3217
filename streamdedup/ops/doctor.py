"""Checks a configuration against the cluster. It creates no topic, joins no group and fences no owner."""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import timedelta
from typing import Any, Literal, NamedTuple

from confluent_kafka import KafkaError, KafkaException, TopicCollection
from confluent_kafka.cimpl import NewTopic

from streamdedup.errors import BrokerError, SettingsError, StateError
from streamdedup.kafka.cluster import REQUEST_SECONDS, Cluster
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.topics import DEFAULT_MESSAGE_BYTES, find_targets
from streamdedup.model import RawRecord
from streamdedup.ops.browse import Browser, raw_record
from streamdedup.ops.doctor_needs import OPERATIONS, Purpose, needs_of
from streamdedup.service.input.positions import GroupOffsets, Resumption, partitions_of
from streamdedup.service.names import Names
from streamdedup.service.settings import ServiceSettings, TopicSettings
from streamdedup.service.state.changelog import Changelog
from streamdedup.service.state.checkpoint import Checkpoint, stored_window
from streamdedup.service.succession import checkpoints_of, require_new
from streamdedup.service.topic_rules import internal_problems

Level = Literal["ok", "warning", "problem"]

_WITH_RIGHTS: dict[str, Any] = {"include_authorized_operations": True, "request_timeout": REQUEST_SECONDS}
_SAMPLE_REACH = 50  # Offsets, some of which may be transaction markers.


class Finding(NamedTuple):
    """The service would not run with a `problem`. A `warning` is a risk, or something that cannot be checked."""

    level: Level
    subject: str
    detail: str


class Doctor:
    def __init__(self, cluster: Cluster, browser: Browser, topics: TopicSettings, service: ServiceSettings) -> None:
        self._cluster, self._browser, self._topics, self._service = cluster, browser, topics, service
        self._names = cluster.settings.names
        self._admin = cluster.clients.admin()
        self._brokers = len(self._admin.describe_cluster(request_timeout=REQUEST_SECONDS).result().nodes)
        changelog = self._describe_topic(self._names.changelog)
        self._shards = None if isinstance(changelog, KafkaError) else len(changelog.partitions)
        self.needs = needs_of(cluster.settings, topics, service, self._shards)
        self._group_failures = {name: self._try_group(name) for name in self.needs.groups}
        self._active_groups = cluster.active_groups()

    def check_topics(self) -> Iterator[Finding]:
        for name, purpose in self.needs.topics.items():
            found = self._describe_topic(name)
            if isinstance(found, KafkaError):
                yield self._check_absent(name, purpose, found)
            elif lacking := _lacking(OPERATIONS[purpose], found.authorized_operations):
                yield Finding("problem", name, f"{purpose}; no ACL allows {lacking}")
            else:
                replicas = min(len(partition.replicas) for partition in found.partitions)
                yield Finding("ok", name, f"{purpose}; {len(found.partitions)} partition(s), {replicas} replica(s)")
                if purpose != "input":
                    yield from self._check_written(name, purpose, len(found.partitions), replicas)

    def check_groups(self) -> Iterator[Finding]:
        """Without joining a group, only the right to describe it can be tried, which Read implies."""
        for name in self.needs.groups:
            if failure := self._group_failures[name]:
                yield Finding("problem", name, failure)
            elif name in self._active_groups and name == self._names.input_group and self._service.role == "all":
                yield Finding("problem", name, "other consumers use this group; choose another --app-id")
            else:
                yield Finding("ok", name, "has members" if name in self._active_groups else "has no members")

    def check_transactions(self) -> Iterator[Finding]:
        probe = self._names.doctor_transaction
        subject = ", ".join(self.needs.transactional_ids)
        try:
            self._cluster.clients.producer(None, **{"transactional.id": probe}).init_transactions(REQUEST_SECONDS)
        except KafkaException as error:
            is_denied = error.args[0].code() == KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED
            yield Finding("problem", subject, f"no ACL allows Write on {probe}" if is_denied else error.args[0].str())
        else:
            yield Finding("ok", subject, f"transactions work, tried as {probe}")

    def check_app(self, identity: Mapping[str, str], window: timedelta | None) -> Iterator[Finding]:
        """`identity` is that of the method which the settings describe."""
        app_id = self._names.app_id
        current = Checkpoint(dict(identity), self.needs.shards, self._service.role != "all")
        try:
            if checkpoint := self._last_checkpoint():
                checkpoint.require_fits(app_id, current)
                if self._service.role != "fingerprint":
                    checkpoint.require_window(stored_window(window), self._service.recover)
            is_stopped = not any(self._group_failures.values()) and self._active_groups.isdisjoint(self.needs.groups)
            if is_stopped and not current.sharded:
                self._require_resumable(checkpoint or current)
        except (BrokerError, StateError) as error:
            yield Finding("problem", app_id, str(error))
        else:
            yield Finding("ok", app_id, "these settings fit its changelog" if checkpoint else "has not run yet")

    def check_predecessor(self) -> Iterator[Finding]:
        if old := self._service.replaces:
            try:
                yield self._check_succession(Names(old))
            except (BrokerError, SettingsError, StateError) as error:
                yield Finding("problem", old, str(error))

    def sample(self, count: int) -> list[RawRecord]:
        """The latest few records of each input that can be read."""
        samples = []
        for topic in self._topics.inputs:
            try:
                spans = {partition: span[-_SAMPLE_REACH:] for partition, span in self._browser.spans([topic]).items()}
                fullest = dict(sorted(spans.items(), key=lambda each: len(each[1]))[-count:])
                messages = [message for message in self._browser.scan(fullest) if message.value() is not None]
            except BrokerError:
                continue  # `check_topics` says why.
            samples += sorted(map(raw_record, messages), key=lambda raw: raw.timestamp or 0)[-count:]
        return samples

    def _last_checkpoint(self) -> Checkpoint | None:
        return Changelog(self._cluster, self._names, 0).last_checkpoint() if self._shards else None

    def _check_succession(self, old: Names) -> Finding:
        ours = self._last_checkpoint()
        if ours is None or ours.replaces != old.app_id:
            require_new(ours, old.app_id, self._names.app_id)
        elif ours.silent_until is not None:
            return Finding("ok", old.app_id, "has been replaced")
        found = self._describe_topic(old.changelog)
        if isinstance(found, KafkaError) and found.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            return _refusal(old.changelog, found, "Read, Write")
        checkpoints_of(self._cluster, old)
        return Finding("ok", old.app_id, "can be replaced")

    def _largest_output(self) -> int:
        """Kafka's default stands in for outputs that do not exist yet, or may not be looked at."""
        with suppress(BrokerError):
            if outputs := find_targets(self._cluster, self._topics.outputs):
                return max(target.max_bytes for target in outputs.values())
        return DEFAULT_MESSAGE_BYTES

    def _require_resumable(self, checkpoint: Checkpoint) -> None:
        """Only for a stopped app: a running one moves its checkpoint and its group's offsets between the two reads."""
        cluster, name = self._cluster, self._names.input_group
        inputs = cluster.describe(self._topics.inputs).values()
        partitions = partitions_of(inputs)
        with closing(cluster.clients.consumer(name)) as consumer:
            group = GroupOffsets(consumer, name, {topic.name: topic.id for topic in inputs})
            resumption = Resumption(cluster, group, self._service.recover)
            resumption.resolve(partitions, checkpoint.topics, group.read(partitions)[0], cluster.starts(partitions))

    def _describe_topic(self, name: str) -> Any:
        return _outcome(self._admin.describe_topics(TopicCollection([name]), **_WITH_RIGHTS)[name])

    def _try_group(self, name: str) -> str | None:
        try:
            self._cluster.require_group(name)
        except BrokerError as error:
            return str(error) if isinstance(error, RetriableError) else "no ACL allows Read"
        return None

    def _check_absent(self, name: str, purpose: Purpose, error: KafkaError) -> Finding:
        if error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
            return _refusal(name, error, ", ".join(OPERATIONS[purpose]))
        if purpose == "input":
            return Finding("problem", name, "input; it does not exist: create it, or correct --input")
        config, partitions = (
            ({"cleanup.policy": "delete", "retention.ms": "-1"}, self.needs.shards)
            if purpose == "internal"
            else ({}, 1)
        )
        if name == self._names.handoff:
            config = {**config, "max.message.bytes": str(self._largest_output())}
        shape = f" with {partitions} partition(s) and {_listed(config)}" if config else ""
        trial = self._admin.create_topics([NewTopic(name, partitions, config=dict(config))], validate_only=True)
        if refusal := _outcome(trial[name]):
            return Finding("problem", name, f"{purpose}; create it{shape}, as `run` cannot: {refusal.str()}")
        return Finding("ok", name, f"{purpose}; `run` will create it{shape}")

    def _check_written(self, name: str, purpose: Purpose, partitions: int, replicas: int) -> Iterator[Finding]:
        config = self._cluster.configs([name])[name]
        problems = internal_problems(name, config, None) if purpose == "internal" else []
        if purpose == "internal" and partitions != self.needs.shards:
            problems.append(f"it needs {self.needs.shards} partition(s), one a shard")
        if "compact" in config.get("cleanup.policy", "") and purpose == "output":
            if name == self._topics.dead_letter_topic:
                problems.append("compacted, so it would refuse a dead letter with no key; set cleanup.policy=delete")
            else:
                yield Finding("warning", name, "compacted, so a record with no key becomes a dead letter")
        yield from (Finding("problem", name, problem) for problem in problems)
        in_sync = int(config.get("min.insync.replicas", 1))
        if self._brokers > 1 and min(replicas, in_sync) < 2:
            yield Finding("warning", name, "losing one broker can lose commits; use 3 replicas, min.insync.replicas=2")
        if config.get("unclean.leader.election.enable") == "true":
            yield Finding("warning", name, "unclean.leader.election.enable=true can lose commits")
        if config.get("message.timestamp.type") == "LogAppendTime" and purpose == "output":
            yield Finding("warning", name, "message.timestamp.type=LogAppendTime replaces the records' own timestamps")


def _outcome(request: Future[Any]) -> Any:
    """The answer, or the `KafkaError`."""
    try:
        return request.result()
    except KafkaException as error:
        return error.args[0]


def _refusal(name: str, error: KafkaError, operations: str) -> Finding:
    is_denied = error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    return Finding("problem", name, f"no ACL allows {operations}" if is_denied else error.str())


def _lacking(wanted: Iterable[str], allowed: Iterable[Any] | None) -> str:
    """A broker that does not say what is allowed gets the benefit of the doubt."""
    names = {operation.name.replace("_", "") for operation in allowed or ()}
    return ", ".join(name for name in wanted if name.upper() not in names) if names and "ALL" not in names else ""


def _listed(config: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in config.items())
