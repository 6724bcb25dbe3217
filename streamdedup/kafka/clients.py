"""Makes Kafka clients: our defaults, under the user's properties, under what the guarantees need."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from streamdedup.errors import SettingsError
from streamdedup.kafka.background import in_background
from streamdedup.kafka.properties import read_properties, secrets_in
from streamdedup.kafka.settings import ClusterSettings
from streamdedup.monitor.logs import masked

log = logging.getLogger(__name__)

Client = TypeVar("Client")

_COMMON_DEFAULTS = {
    "reconnect.backoff.max.ms": 2000,
    "retry.backoff.ms": 10,
    "retry.backoff.max.ms": 500,
    "socket.keepalive.enable": True,
    "socket.nagle.disable": True,
    "topic.metadata.refresh.interval.ms": 30_000,
}
_CONSUMER_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 100,
    "fetch.error.backoff.ms": 100,
    "queued.max.messages.kbytes": 32 << 10,
}
_CONSUMER_NEEDS = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "partition.assignment.strategy": "cooperative-sticky",
}
_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # As Java's clients place keys.
    "linger.ms": 100,  # It delays nothing, since a commit sends what is waiting.
}
_CLOSE_SECONDS = 3


class _Consumer(Consumer):
    def close(self) -> None:
        """Goes on in the background if it takes long, as it does while a broker is away."""
        wait([in_background(super().close)], _CLOSE_SECONDS)


class Clients:
    """Keyword arguments are librdkafka properties that the user's cannot override; `defaults` are ones they can.

    `last_error` is the latest connection failure that a client reported while it was polled. `failures` counts them.
    """

    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.properties = read_properties(settings)
        self.secrets = secrets_in(self.properties, settings)
        self.last_error: KafkaError | None = None
        self.failures = 0

    def mask(self, text: str) -> str:
        return masked(text, self.secrets)

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {}, {})

    def consumer(self, group: str, defaults: Mapping[str, Any] | None = None, **needs: Any) -> Consumer:
        needs = {**_CONSUMER_NEEDS, "group.id": group, **needs}
        return self._make(_Consumer, {**_CONSUMER_DEFAULTS, **(defaults or {})}, needs)

    def producer(self, defaults: Mapping[str, Any] | None = None, **needs: Any) -> Producer:
        needs = {"enable.idempotence": True, **needs}
        return self._make(Producer, {**_PRODUCER_DEFAULTS, **(defaults or {})}, needs)

    def _make(
        self, kind: Callable[[dict[str, Any]], Client], defaults: Mapping[str, Any], needs: Mapping[str, Any]
    ) -> Client:
        config = {
            **_COMMON_DEFAULTS,
            "client.id": self._settings.app_id,
            **defaults,
            **self.properties,
            "bootstrap.servers": ",".join(self._settings.bootstrap_servers),
            "allow.auto.create.topics": self._settings.embedded,
            "error_cb": self._note_error,
            "logger": self,
            **needs,
        }
        try:
            return kind(config)
        except KafkaException as error:
            raise SettingsError(f"Kafka properties: {self.mask(error.args[0].str())}") from None
        except (TypeError, ValueError) as error:
            raise SettingsError(f"Kafka properties: {self.mask(str(error))}") from None

    def log(self, level: int, template: str, *arguments: object) -> None:
        """Takes librdkafka's own log, which repeats each failure for each client; we report those once."""
        log.log(logging.INFO if "debug" in self.properties else logging.DEBUG, "%s", self.mask(template % arguments))

    def _note_error(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # That one follows another, which has the cause.
            self.last_error, self.failures = error, self.failures + 1
