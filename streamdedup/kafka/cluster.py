"""Questions and requests to the cluster, each of which succeeds or raises one line."""

import functools
import threading
import time
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Future, wait
from contextlib import closing, suppress
from typing import Any, NamedTuple, ParamSpec, Self, TypeVar

from confluent_kafka import (
    ConsumerGroupState,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import ConfigResource, NewTopic, OffsetSpec, ResourceType

from streamdedup.errors import BrokerError
from streamdedup.kafka.clients import Clients
from streamdedup.kafka.failures import RetriableError, StoppedError, explained, failure
from streamdedup.kafka.records import Partition
from streamdedup.kafka.settings import ClusterSettings

P = ParamSpec("P")
T = TypeVar("T")

REQUEST_SECONDS = 30
_CONNECT_SECONDS = 5
_SLOW_SECONDS = 0.5
_MOST_LOOKS = int(REQUEST_SECONDS / _SLOW_SECONDS) + 10  # By then a request should have timed out by itself.
_WITHOUT_MEMBERS = ConsumerGroupState.EMPTY, ConsumerGroupState.DEAD


class Topic(NamedTuple):
    """`id` tells a topic from an earlier one of the same name."""

    name: str
    id: str
    partitions: int


def _patiently(question: Callable[P, T]) -> Callable[P, T]:
    """Asks again for a moment: a topic or coordinator that has just been created is not known everywhere at once."""

    @functools.wraps(question)
    def ask(*arguments: P.args, **keywords: P.kwargs) -> T:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while True:
            try:
                return question(*arguments, **keywords)
            except RetriableError:
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.1)

    return ask


class Cluster:
    """Thread-safe. Once `stop` is set, a call that is waiting raises `StoppedError`.

    As a context manager, it turns whatever a Kafka client raises into a `BrokerError` with secrets masked.
    """

    def __init__(self, settings: ClusterSettings, stop: threading.Event | None = None) -> None:
        self.settings = settings
        self.clients = Clients(settings)
        self.stop = stop or threading.Event()
        self.stalls: Counter[str] = Counter()  # By place. Kept here for watchdogs, which go with their consumers.
        self._admin = self.clients.admin()
        self._has_connected = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, KafkaException | BrokerError):
            raise BrokerError(self.clients.mask(str(explained(error)))) from None

    def connect(self) -> str:
        """The cluster's id. Credentials that have never worked are an error; anything else is a setback."""
        if self.settings.embedded:  # It has no controller to describe it.
            return "embedded"
        servers = ",".join(self.settings.bootstrap_servers)
        request = self._admin.describe_cluster(request_timeout=_CONNECT_SECONDS)
        while not self._is_done(request):
            error = self.clients.last_error
            if error and not self._has_connected and _is_refusal(error):
                cause = self.clients.mask(error.str())
                raise BrokerError(f"cannot connect to {servers}: {cause}; check the security properties")
        try:
            cluster_id = str(request.result().cluster_id)
        except KafkaException as error:
            cause = self.clients.mask((self.clients.last_error or error.args[0]).str())
            raise RetriableError(f"cannot reach Kafka at {servers}: {cause}") from None
        self._has_connected, self.clients.last_error = True, None
        return cluster_id

    def poll(self) -> None:
        """Lets connection failures reach `clients.last_error`."""
        self._admin.poll(0)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise StoppedError

    def describe(self, names: Collection[str]) -> dict[str, Topic]:
        """Those of the topics that exist. The embedded broker creates the others."""
        if self.settings.embedded:
            found = {name: self._admin.list_topics(name, REQUEST_SECONDS).topics[name] for name in names}
            return {name: Topic(name, "embedded", len(topic.partitions)) for name, topic in found.items()}
        requests = self._admin.describe_topics(TopicCollection(list(set(names))), request_timeout=REQUEST_SECONDS)
        answers = self._answers(requests, "describe topic", unless=KafkaError.UNKNOWN_TOPIC_OR_PART)
        return {name: Topic(name, str(topic.topic_id), len(topic.partitions)) for name, topic in answers.items()}

    @_patiently
    def configs(self, names: Collection[str]) -> dict[str, dict[str, str]]:
        if self.settings.embedded:
            return {name: {} for name in names}
        resources = [ConfigResource(ResourceType.TOPIC, name) for name in set(names)]
        requests = self._admin.describe_configs(resources, request_timeout=REQUEST_SECONDS)
        answers = self._answers({each.name: request for each, request in requests.items()}, "read the settings of")
        return {
            name: {key: entry.value for key, entry in entries.items() if entry.value is not None}
            for name, entries in answers.items()
        }

    def create(self, names: Collection[str], partitions: int, config: Mapping[str, str]) -> dict[str, Topic]:
        """Creates topics with the broker's default replication, unless someone else just has."""
        wanted = [NewTopic(name, partitions, config=dict(config)) for name in names]
        requests = self._admin.create_topics(wanted, request_timeout=REQUEST_SECONDS)
        self._answers(requests, "create topic", unless=KafkaError.TOPIC_ALREADY_EXISTS)
        deadline = time.monotonic() + REQUEST_SECONDS
        while len(found := self.describe(names)) < len(names):
            if time.monotonic() > deadline:
                raise RetriableError(f"{', '.join(names)}: created, but not yet known to the brokers")
            time.sleep(0.05)
        return found

    @_patiently
    def active_groups(self) -> set[str]:
        """Those with members, among the groups that we may describe.

        Listed, because librdkafka can abort the process when a request to describe a group fails.
        """
        request = self._admin.list_consumer_groups(request_timeout=REQUEST_SECONDS)
        (listing,) = self._answers({"groups": request}, "list").values()
        for error in listing.errors:
            raise failure(error, "list groups")
        return {group.group_id for group in listing.valid if group.state not in _WITHOUT_MEMBERS}

    def require_group(self, group: str) -> None:
        """Names a missing ACL, for lack of which a request for the group's offsets would only time out."""
        if self.settings.embedded:
            return
        with closing(self.clients.consumer(group, None, **{"isolation.level": "read_uncommitted"})) as consumer:
            for _ in range(REQUEST_SECONDS):
                self.check_stop()
                with suppress(KafkaException):
                    consumer.committed([TopicPartition(self.settings.names.changelog, 0)], timeout=1)
                    return
                message = consumer.poll(0.05)
                if error := None if message is None else message.error():
                    raise failure(error, f"use group {group}")
        raise RetriableError(f"no coordinator answers for group {group}")

    def starts(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OffsetSpec.earliest())

    def ends(self, partitions: Collection[Partition], stable: bool = False) -> dict[Partition, int]:
        """Past everything written or, if `stable`, at the first record of a transaction that is still open."""
        return self._offsets(partitions, OffsetSpec.latest(), stable)

    def offsets_at(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        """The first offset at or after a time, or the end if there is none."""
        ends = self.ends(partitions, stable=True)
        found = self._offsets(partitions, OffsetSpec.for_timestamp(max(time_ms, 0)), stable=True, least=-1)
        return {partition: offset if offset >= 0 else ends[partition] for partition, offset in found.items()}

    def trim(self, partition: Partition, before: int) -> None:
        requests = self._admin.delete_records([TopicPartition(*partition, before)], request_timeout=REQUEST_SECONDS)
        self._answers({each.topic: request for each, request in requests.items()}, "trim")

    @_patiently
    def _offsets(
        self, partitions: Collection[Partition], spec: Any, stable: bool = False, least: int = 0
    ) -> dict[Partition, int]:
        if not partitions:
            return {}
        requests = self._admin.list_offsets(
            {TopicPartition(*partition): spec for partition in partitions},
            isolation_level=IsolationLevel.READ_COMMITTED if stable else IsolationLevel.READ_UNCOMMITTED,
            request_timeout=REQUEST_SECONDS,
        )
        named = {f"{each.topic}:{each.partition}": request for each, request in requests.items()}
        answers = self._answers(named, "list the offsets of")
        for name, answer in answers.items():
            if answer.offset < least:  # While a leader changes, librdkafka can give no offset and no error either.
                raise RetriableError(f"cannot list the offsets of {name}: its leader did not answer")
        return {(topic, number): answers[f"{topic}:{number}"].offset for topic, number in partitions}

    def _answers(self, requests: Mapping[Any, Future[Any]], doing: str, unless: int | None = None) -> dict[Any, Any]:
        """Leaves out those that fail with the code `unless`."""
        answers = {}
        for subject, request in requests.items():
            if not any(self._is_done(request) for _ in range(_MOST_LOOKS)):
                raise RetriableError(f"cannot {doing} {subject}: no answer")
            try:
                answers[subject] = request.result()
            except KafkaException as error:
                if error.args[0].code() != unless:
                    raise failure(error.args[0], f"{doing} {subject}") from None
        return answers

    def _is_done(self, request: Future[Any]) -> bool:
        self.check_stop()
        is_done = bool(wait([request], timeout=_SLOW_SECONDS).done)
        if not is_done:  # It may be meant for a broker that has gone, and librdkafka would not look for another.
            with suppress(KafkaException):
                self._admin.list_topics(self.settings.names.changelog, timeout=_SLOW_SECONDS)
        self.poll()
        return is_done


def _is_refusal(error: KafkaError) -> bool:
    """A handshake also fails when a broker goes away in the middle of it, which is no refusal."""
    if error.code() == KafkaError._SSL:
        return "certificate" in error.str()
    return error.code() == KafkaError._AUTHENTICATION and "transport failure" not in error.str()
