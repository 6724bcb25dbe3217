"""The corrections topic, with a partition for each shard. Any process submits to it, and the owners answer in it."""

import json
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from streamdedup.decisions.corrections import Correction
from streamdedup.errors import BrokerError
from streamdedup.kafka.cluster import Cluster
from streamdedup.kafka.failures import as_broker_error, broker_error
from streamdedup.kafka.topics import Target
from streamdedup.kafka.transaction import serve_callbacks
from streamdedup.service.browse import Browser
from streamdedup.service.settings import Names
from streamdedup.service.sharded.handoff import shard_of
from streamdedup.service.topics import TopicFinder

# A record's key says what its JSON value is.
CORRECTION, OUTCOME = b"correction", b"outcome"
DUPLICATE_AT = "duplicate-at"

_SUBMIT_SECONDS = 10
_POLL_SECONDS = 0.2


class Ticket(NamedTuple):
    """Where a correction was written."""

    shard: int
    offset: int


class Outcome(msgspec.Struct, frozen=True):
    """What came of the correction at `offset`. It commits with whatever the correction did.

    If it was refused, `problem` says why. `source` and `story` are those of the message, where they are known.
    """

    offset: int
    changed: bool = False
    delivered: bool = False
    problem: str = ""
    source: str = ""
    story: str = ""


class CorrectionDesk:
    """Takes an app's corrections, whether or not it is running. Thread-safe. Its methods raise `BrokerError`."""

    def __init__(self, cluster: Cluster, names: Names) -> None:
        self._cluster, self._names = cluster, names
        self._lock = threading.Lock()
        self._connection: tuple[Producer, Target] | None = None

    def submit(self, corrections: Sequence[Correction], duplicate_at: str = "") -> list[Ticket]:
        """Blocks until Kafka has them all. After a failure it may have some, and submitting those again is harmless.

        A caller that has found the one message in the duplicate topic names that place, for `dedup-released`.
        """
        headers = [(DUPLICATE_AT, duplicate_at)] if duplicate_at else []
        reports: dict[int, Message] = {}
        with self._lock:
            try:
                producer, topic = self._connection = self._connection or self._connect()
                for place, correction in enumerate(corrections):
                    shard = shard_of(correction.scope, topic.partitions)

                    def note(_: KafkaError | None, message: Message, place: int = place) -> None:
                        reports[place] = message

                    producer.produce(topic.name, encode(correction), CORRECTION, shard, note, headers=[*headers])
                serve_callbacks(producer.flush, _SUBMIT_SECONDS + 1)
                errors = [error for message in reports.values() if (error := message.error())]
                if errors or len(reports) < len(corrections):
                    raise broker_error([*errors, KafkaError(KafkaError._TIMED_OUT)][0], f"write {topic.name}")
            except (KafkaException, BrokerError) as error:
                self._connection = None
                raise BrokerError(self._cluster.clients.mask(str(as_broker_error(error)))) from None
        return [Ticket(message.partition() or 0, message.offset() or 0) for _, message in sorted(reports.items())]

    def outcomes(self, tickets: Sequence[Ticket], seconds: float) -> list[Outcome | None]:
        """Waits up to `seconds` for what came of them. None stands for one that no owner has applied yet."""
        browser, topic, deadline = Browser(self._cluster), self._names.corrections, time.monotonic() + seconds
        unread = {(topic, shard): offset for shard, offset in sorted(tickets, reverse=True)}
        found: dict[Ticket, Outcome] = {}
        while True:
            ends = self._cluster.ends(list(unread), stable=True)
            for message in browser.scan({each: range(start, ends[each]) for each, start in unread.items()}):
                if message.key() == OUTCOME:
                    outcome = msgspec.convert(json.loads(message.value() or b""), Outcome)
                    found[Ticket(message.partition() or 0, outcome.offset)] = outcome
            unread = {each: max(start, ends[each]) for each, start in unread.items()}
            if found.keys() >= set(tickets) or time.monotonic() >= deadline:
                return [found.get(ticket) for ticket in tickets]
            self._cluster.stop.wait(_POLL_SECONDS)

    def _connect(self) -> tuple[Producer, Target]:
        cluster, names = self._cluster, self._names
        changelog = cluster.describe([names.changelog]).get(names.changelog)
        if changelog is None:
            raise BrokerError(f"app {names.app_id} has never run on this cluster; check --app-id")
        topic = TopicFinder(cluster, [changelog]).corrections(names, changelog.partitions)
        producer = cluster.clients.producer({"linger.ms": 1}, **{"message.timeout.ms": 1000 * _SUBMIT_SECONDS})
        producer.list_topics(topic.name, timeout=_SUBMIT_SECONDS)  # Or the first record would wait a second for it.
        return producer, topic


def encode(value: Correction | Outcome) -> bytes:
    """Python's own JSON, since an id may hold a lone surrogate."""
    return json.dumps(msgspec.structs.asdict(value)).encode()


def decode_correction(value: bytes) -> Correction | None:
    """Returns None for anything else."""
    try:
        return msgspec.convert(json.loads(value), Correction)
    except (ValueError, RecursionError, msgspec.ValidationError):
        return None
