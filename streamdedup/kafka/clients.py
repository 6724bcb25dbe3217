"""Makes Kafka clients. The user's properties override our defaults, but not what exactly-once delivery needs."""

import logging
from collections.abc import Callable, Mapping
from concurrent.futures import wait
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from streamdedup.errors import SettingsError
from streamdedup.kafka.background import in_background
from streamdedup.kafka.failures import RetriableError
from streamdedup.kafka.properties import read_properties, secrets_in
from streamdedup.kafka.settings import ClusterSettings
from streamdedup.kafka.timeouts import Timeouts
from streamdedup.kafka.tokens import Token, TokenSource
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
_CONSUMER_REQUIRED = {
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


class _Consumer(Consumer):
    """A consumer that waits only so long for `close`, which hangs while a broker is away."""

    def __init__(self, config: dict[str, Any], close_seconds: float) -> None:
        super().__init__(config)
        self._close_seconds = close_seconds

    def close(self) -> None:
        wait([in_background(super().close)], self._close_seconds)


class Clients:
    """Makes a process's clients, from any thread. A property that librdkafka refuses raises `SettingsError`.

    Each method takes `defaults`, which the user's properties override, and keyword arguments, which they do not.
    `last_error` is the latest connection failure that any of the clients reported while it was polled.
    """

    def __init__(self, settings: ClusterSettings, timeouts: Timeouts | None = None) -> None:
        self._settings, self._timeouts = settings, timeouts or Timeouts()
        self.properties = read_properties(settings)
        self.secrets = secrets_in(self.properties, settings)
        self.last_error: KafkaError | None = None
        self._tokens = None
        if settings.token_callback:
            self._tokens = TokenSource(settings.token_callback, self.properties.get("sasl.oauthbearer.config"))

    def mask(self, text: str) -> str:
        """Returns `text` with every secret replaced by asterisks."""
        return masked(text, [*self.secrets, *self._tokens.secrets] if self._tokens else self.secrets)

    def admin(self) -> AdminClient:
        return self._make(AdminClient, {}, {})

    def consumer(self, group: str, defaults: Mapping[str, Any] | None = None, **required: Any) -> Consumer:
        """Returns a consumer that reads committed records only, and commits no offsets by itself."""
        kind = partial(_Consumer, close_seconds=self._timeouts.close)
        required = {**_CONSUMER_REQUIRED, "group.id": group, **required}
        return self._make(kind, {**_CONSUMER_DEFAULTS, **(defaults or {})}, required)

    def producer(self, defaults: Mapping[str, Any] | None = None, **required: Any) -> Producer:
        required = {"enable.idempotence": True, **required}
        return self._make(Producer, {**_PRODUCER_DEFAULTS, **(defaults or {})}, required)

    def note_error(self, error: KafkaError) -> None:
        """Takes the clients' error callbacks, in whichever thread polls them."""
        if error.code() != KafkaError._ALL_BROKERS_DOWN:  # That one follows another, which has the cause.
            self.last_error = error

    def log(self, level: int, template: str, *arguments: object) -> None:
        """Takes librdkafka's own log. It repeats each failure for each client, so it is shown only when debugging."""
        log.log(logging.INFO if "debug" in self.properties else logging.DEBUG, "%s", self.mask(template % arguments))

    def _make(
        self, kind: Callable[[dict[str, Any]], Client], defaults: Mapping[str, Any], required: Mapping[str, Any]
    ) -> Client:
        config = {
            **_COMMON_DEFAULTS,
            "client.id": self._settings.app_id,
            **defaults,
            **self.properties,
            "bootstrap.servers": ",".join(self._settings.bootstrap_servers),
            "allow.auto.create.topics": False,
            "error_cb": self.note_error,
            "logger": self,
            **required,
        }
        if self._tokens:
            self._tokens.current()  # The client would wait ten seconds for a failing callback, and not say why.
            config["oauth_cb"] = partial(self._renew_token, self._tokens)
        try:
            return kind(config)
        except KafkaException as error:
            problem = self.mask(error.args[0].str())
            if "GSSAPI" in problem:  # It is also librdkafka's default mechanism.
                problem = (
                    "this build of confluent-kafka has no Kerberos (GSSAPI); name another mechanism with "
                    "-X sasl.mechanism=..., or build it against a librdkafka that has"
                )
            raise SettingsError(f"Kafka properties: {problem}") from None
        except (TypeError, ValueError) as error:
            raise SettingsError(f"Kafka properties: {self.mask(str(error))}") from None

    def _renew_token(self, tokens: TokenSource, _config: str | None) -> Token:
        """Runs on a thread of librdkafka's, which asks again ten seconds after a failure but drops its message."""
        try:
            return tokens.current()
        except RetriableError as error:
            log.warning("%s; retrying", self.mask(str(error)))
            raise
