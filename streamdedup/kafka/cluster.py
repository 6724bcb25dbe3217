"""Questions and requests to the cluster. Each succeeds, or raises a `BrokerError` of one line."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Self, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AlterConfigOpType,
    ClusterMetadata,
    ConfigEntry,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from streamdedup.errors import BrokerError
from streamdedup.kafka.clients import Clients, in_background
from streamdedup.kafka.failures import RefusedError, RetriableError, StoppedError, as_broker_error, broker_error
from streamdedup.kafka.records import Partition, Positions
from streamdedup.kafka.settings import ClusterSettings, Timeouts

log = logging.getLogger(__name__)

Subject = TypeVar("Subject")

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5  # After its own timeout, by when a request should have failed by itself.


T = TypeVar("T")

# The id of every topic on a cluster that keeps none: an inter-broker protocol before 2.8, or an older Redpanda.
UNKNOWN_ID = "AAAAAAAAAAAAAAAAAAAAAA"


class Admin:
    """An `AdminClient` whose requests end in time, and raise `StoppedError` once `stop` is set. Thread-safe.

    `known_topic` is any topic that exists. Its metadata is fetched to wake a request that is slow.
    """

    def __init__(self, clients: Clients, stop: threading.Event, timeout: float) -> None:
        self.client = clients.admin()
        self.known_topic: str | None = None
        self._stop, self._timeout = stop, timeout

    def results(
        self, requests: Mapping[Subject, Future[Any]], doing: str, ignoring: int | None = None
    ) -> dict[Subject, Any]:
        """Waits for each request, and leaves out those that fail with the error code `ignoring`.

        Any other failure raises a `BrokerError` that says "cannot `doing` SUBJECT".
        """
        # Waits are counted rather than timed, so that time spent frozen is not held against a request.
        most_waits = int((self._timeout + _GRACE_SECONDS) / _POLL_SECONDS)
        results = {}
        for subject, request in requests.items():
            if not any(self.wait_briefly(request) for _ in range(most_waits)):
                raise RetriableError(f"cannot {doing} {subject}: no answer")
            try:
                results[subject] = request.result()
            except KafkaException as error:
                if error.args[0].code() != ignoring:
                    raise broker_error(error.args[0], f"{doing} {subject}") from None
        return results

    def result(self, request: Future[Any], doing: str, subject: str) -> Any:
        """Does as `results` for one request."""
        return self.results({subject: request}, doing)[subject]

    def request_metadata(self, timeout: float) -> Future[ClusterMetadata]:
        """Asks for the cluster's id and its brokers.

        `describe_cluster` would too, but librdkafka aborts the process if the answer lists no brokers, as it can
        while the only one restarts.
        """
        return in_background(lambda: self.client.list_topics(self.known_topic, timeout=timeout))

    def wait_briefly(self, request: Future[Any]) -> bool:
        """Blocks for up to a second, and says whether the request is done."""
        if self._stop.is_set():
            raise StoppedError
        is_done = bool(wait([request], timeout=_POLL_SECONDS).done)
        if not is_done:  # It may be meant for a broker that has gone, and librdkafka would not look for another.
            with suppress(KafkaException):
                self.client.list_topics(self.known_topic, timeout=_POLL_SECONDS)
        self.client.poll(0)
        return is_done


@dataclass(frozen=True)
class Topic:
    """`id` tells a topic from an earlier one of the same name; compare ids with `same_topic`.

    `replicas` is that of the partition with fewest. It changes during a reassignment, so equality leaves it out.
    """

    name: str
    id: str
    partitions: int
    replicas: int = field(compare=False)


def same_topic(one_id: str, other_id: str) -> bool:
    """Says whether two ids may be one topic's. A cluster that gains ids in an upgrade has not deleted anything."""
    return one_id == other_id or UNKNOWN_ID in (one_id, other_id)


def partitions_of(topics: Iterable[Topic]) -> list[Partition]:
    return [(topic.name, number) for topic in topics for number in range(topic.partitions)]


class Cluster:
    """A connection to a Kafka cluster. Thread-safe. Calls block, and raise `StoppedError` once `stop` is set.

    As a context manager, it turns whatever a Kafka client raises into a `BrokerError` with secrets masked.
    """

    stores_offsets = True  # Whether a group's offsets can be read back once a transaction has committed them.

    def __init__(
        self, settings: ClusterSettings, stop: threading.Event | None = None, timeouts: Timeouts | None = None
    ) -> None:
        self.settings = settings
        self.stop = stop or threading.Event()
        self.timeouts = timeouts or Timeouts()
        self.clients = Clients(settings, self.timeouts)
        self.admin = Admin(self.clients, self.stop, self.timeouts.request)
        # For `StallDetector`, by partition and offset. They are kept here to outlive the stalled consumer.
        self.stall_alarms: Counter[tuple[Partition, int]] = Counter()
        self._has_connected = False
        self._untrimmable: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, KafkaException | BrokerError):
            raise BrokerError(self.clients.mask(str(as_broker_error(error)))) from None

    def connect(self) -> str:
        """Returns the cluster's id. Any failure is retriable, but for credentials that have never worked."""
        servers = ",".join(self.settings.bootstrap_servers)
        request = self.admin.request_metadata(self.timeouts.connect)
        while not self.admin.wait_briefly(request):
            error = self.clients.last_error
            if error and not self._has_connected and _is_refusal(error):
                cause = self.clients.mask(error.str())
                raise BrokerError(f"cannot connect to {servers}: {cause}; check the security properties")
        try:
            cluster_id: str | None = request.result().cluster_id
        except KafkaException as error:
            cause = self.clients.mask((self.clients.last_error or error.args[0]).str())
            raise RetriableError(f"cannot reach Kafka at {servers}: {cause}") from None
        if cluster_id is None:
            raise RetriableError(f"Kafka at {servers} has not given its cluster id yet")
        self._has_connected = True
        self.clients.last_error = None
        return cluster_id

    def poll(self) -> None:
        """Lets connection failures reach `clients.last_error`. Does not block."""
        self.admin.client.poll(0)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Returns those of the topics that exist."""
        if not names:
            return {}
        wanted = TopicCollection(list(set(names)))
        requests = self.admin.client.describe_topics(wanted, request_timeout=self.timeouts.request)
        found = {}
        for name, topic in self.admin.results(requests, "describe topic", KafkaError.UNKNOWN_TOPIC_OR_PART).items():
            replicas = min((len(partition.replicas) for partition in topic.partitions), default=0)
            found[name] = Topic(name, str(topic.topic_id), len(topic.partitions), replicas)
            self.admin.known_topic = name
        return found

    def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        """Returns each topic's settings, the broker's defaults included. Needs the DescribeConfigs ACL."""

        def ask() -> dict[str, Any]:
            resources = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)]
            requests = self.admin.client.describe_configs(resources, request_timeout=self.timeouts.request)
            by_name = {resource.name: request for resource, request in requests.items()}
            return self.admin.results(by_name, "read the settings of")

        if not names:
            return {}
        return {
            name: {key: entry.value for key, entry in entries.items() if entry.value is not None}
            for name, entries in self._retrying(ask).items()
        }

    def create(
        self, name: str, partitions: int, replicas: int | None, config: Mapping[str, str], dry_run: bool = False
    ) -> None:
        """Creates a topic, unless someone else just has, and waits until it is known.

        `replicas` of None takes the broker's default. A `dry_run` only asks whether the cluster would agree.
        """
        topic = NewTopic(name, partitions, replicas or -1, config=dict(config))
        timeout = self.timeouts.request
        requests = self.admin.client.create_topics([topic], request_timeout=timeout, validate_only=dry_run)
        self.admin.results(requests, "create topic", KafkaError.TOPIC_ALREADY_EXISTS)
        deadline = time.monotonic() + timeout
        while not dry_run and not self.describe([name]):
            if time.monotonic() > deadline:
                raise RetriableError(f"topic {name} was created, but is not yet known to the brokers")
            time.sleep(0.05)

    def set_config(self, name: str, key: str, value: str) -> None:
        """Changes one setting of a topic. Raises `RefusedError` without the AlterConfigs ACL."""
        entry = ConfigEntry(key, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource(ResourceType.TOPIC, name, incremental_configs=[entry])
        requests = self.admin.client.incremental_alter_configs([resource], request_timeout=self.timeouts.request)
        self.admin.result(requests[resource], f"set {key} of", name)

    def active_groups(self, names: Collection[str]) -> set[str]:
        """Returns those of the groups that have members. A group that we may not describe looks empty."""

        def ask() -> dict[str, Any]:
            request = self.admin.client.list_consumer_groups(request_timeout=self.timeouts.request)
            listing = self.admin.result(request, "list", "groups")
            if listing.errors:
                raise broker_error(listing.errors[0], "list groups")
            return {group.group_id: group.state for group in listing.valid if group.group_id in names}

        # Groups are listed where that will do: librdkafka can abort the process when describing one fails.
        states = self._retrying(ask)
        idle = {name for name, state in states.items() if state in (ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD)}
        stateless = [name for name, state in states.items() if state == ConsumerGroupState.UNKNOWN]
        if stateless:  # Some brokers list no states.
            requests = self.admin.client.describe_consumer_groups(stateless, request_timeout=self.timeouts.request)
            groups = self.admin.results(requests, "describe group")
            idle |= {name for name, group in groups.items() if not group.members}
        return states.keys() - idle

    def require_group(self, group: str) -> None:
        """Raises if an ACL for the group is missing. Without this check, reading its offsets would only time out."""
        any_partition = TopicPartition(f"{self.settings.app_id}-any", 0)  # It need not exist.
        with closing(self.clients.offset_reader(group)) as consumer:
            for _ in range(max(int(self.timeouts.request), 1)):
                self.check_stop()
                with suppress(KafkaException):
                    consumer.committed([any_partition], timeout=1)
                    return
                message = consumer.poll(0.05)
                error = None if message is None else message.error()
                if error:
                    raise broker_error(error, f"use group {group}")
        raise RetriableError(f"no coordinator answers for group {group}")

    def starts(self, partitions: Collection[Partition]) -> Positions:
        return self._edge_offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Collection[Partition], stable: bool = False) -> Positions:
        """Returns the offsets past everything written or, if `stable`, of the first transaction that is still open."""
        return self._edge_offsets(partitions, OffsetSpec.latest(), stable)

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> Positions:
        """Returns the first offset at or after a time, or the end if there is none."""
        ends = self.ends(partitions, stable=True)
        spec = OffsetSpec.for_timestamp(max(time_ms, 0))
        ask = partial(self._offsets, partitions, spec, self.timeouts.request, stable=True, may_be_missing=True)
        found = self._retrying(ask)
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def delete_records(self, partition: Partition, before: int) -> None:
        """Deletes the records before an offset. Raises `RefusedError` if the cluster cannot, or will not."""
        cut = TopicPartition(*partition, before)
        (request,) = self.admin.client.delete_records([cut], request_timeout=self.timeouts.request).values()
        self.admin.result(request, "trim", cut.topic)

    def trim(self, partition: Partition, before: int) -> bool:
        """Deletes the records before an offset if the cluster allows it, and warns once a topic if it does not."""
        topic, _ = partition
        try:
            self.delete_records(partition, before)
        except RefusedError as refusal:
            if topic not in self._untrimmable:
                self._untrimmable.add(topic)
                log.warning("%s", self.clients.mask(untrimmable(topic, refusal)))
            return False
        return True

    def _edge_offsets(self, partitions: Collection[Partition], spec: Any, stable: bool = False) -> Positions:
        """Asks again every few seconds: librdkafka holds a request for a dead leader, even once there is a new one."""
        ask = partial(self._offsets, partitions, spec, self.timeouts.connect, stable)
        return self._retrying(ask, waits_for_leader=True)

    def _offsets(
        self, partitions: Collection[Partition], spec: Any, timeout: float, stable: bool, may_be_missing: bool = False
    ) -> Positions:
        """Asks once for the offsets that `spec` names. With `may_be_missing`, -1 stands for none."""
        least = -1 if may_be_missing else 0
        if not partitions:
            return {}
        requests = self.admin.client.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED,
            request_timeout=timeout,
        )
        by_name = {f"{each.topic}:{each.partition}": request for each, request in requests.items()}
        results = self.admin.results(by_name, "list the offsets of")
        for name, result in results.items():
            if result.offset < least:  # While a leader changes, librdkafka can give no offset and no error either.
                raise RetriableError(f"cannot list the offsets of {name}: its leader did not answer")
        return {(topic, number): results[f"{topic}:{number}"].offset for topic, number in partitions}

    def _retrying(self, ask: Callable[[], T], waits_for_leader: bool = False) -> T:
        """Retries for a moment: a topic or coordinator that has just been created is not known everywhere at once.

        If it `waits_for_leader`, the first try that times out extends that to a whole request's timeout, since a new
        leader must catch up.
        """
        deadline = time.monotonic() + self.timeouts.connect
        while True:
            asked_at = time.monotonic()
            try:
                return ask()
            except RetriableError:
                if waits_for_leader and time.monotonic() >= asked_at + self.timeouts.connect:
                    deadline, waits_for_leader = asked_at + self.timeouts.request, False
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)


def untrimmable(topic: str, refusal: RefusedError) -> str:
    """Says what follows from a cluster's refusal to delete records, and what to do."""
    is_denied = refusal.error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED
    cause = str(refusal) if is_denied else f"cannot trim {topic}: {refusal.error.str()}"
    return f"{cause}. Untrimmed, the topic is bounded only by its retention.ms; twice the window or more is safe"


def _is_refusal(error: KafkaError) -> bool:
    """Says whether credentials or a certificate were refused.

    A handshake also fails when a broker goes away in the middle of it, which is no refusal.
    """
    if error.code() == KafkaError._SSL:
        return "certificate" in error.str()
    return error.code() == KafkaError._AUTHENTICATION and "transport failure" not in error.str()
