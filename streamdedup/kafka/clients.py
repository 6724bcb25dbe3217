"""Makes Kafka clients. The user's properties override our defaults, but not what exactly-once delivery needs."""

import logging
import pkgutil
import runpy
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from datetime import timedelta
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from streamdedup.errors import SettingsError
from streamdedup.kafka.failures import RetriableError, broker_error
from streamdedup.kafka.records import Partition
from streamdedup.kafka.settings import ClusterSettings, Timeouts, read_properties, secrets_in
from streamdedup.monitor.logs import masked

log = logging.getLogger(__name__)

T = TypeVar("T")

# The token and its expiry in seconds since the epoch, perhaps followed by a principal and SASL extensions.
Token = tuple[Any, ...]

# librdkafka asks again after 80% of a token's life, and must not be given the same one then.
_REUSED_SHARE = 0.5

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

RebalanceListener = Callable[[list[Partition]], None]


def in_background(call: Callable[[], T]) -> Future[T]:
    """Starts `call` on a daemon thread, which unlike an executor's does not hold up the process's exit.

    Once a broker has left the cluster, even for a restart, librdkafka can lose track of a request and wait past any
    timeout. A call that is made this way can be left behind.
    """
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    if sys.is_finalizing():  # A thread would never start, and `start` would wait for it.
        outcome.set_exception(RuntimeError("the process is ending"))
    else:
        threading.Thread(target=run, name="background call", daemon=True).start()
    return outcome


class TokenSource:
    """Calls the user's function, and shares its token among a process's many clients. Thread-safe.

    `name` is `MODULE:FUNCTION` or `FILE.py:FUNCTION`. The function is confluent-kafka's `oauth_cb`: it takes the
    value of `sasl.oauthbearer.config`.
    """

    def __init__(self, name: str, config: str | None) -> None:
        self._function, self._config = _load(name), config
        self._lock = threading.Lock()
        self._token: Token = ()
        self._reuse_until = 0.0
        self.secrets: list[str] = []  # The last two tokens, one of which a client may still be using.

    def current(self) -> Token:
        """Returns a token with time left on it. Blocks on the user's function; raises `RetriableError` if it fails."""
        with self._lock:
            now = time.time()
            if now >= self._reuse_until:
                self._token = self._fetch(now)
                self._reuse_until = now + (self._token[1] - now) * _REUSED_SHARE
                self.secrets = [*self.secrets[-1:], self._token[0]]
            return self._token

    def _fetch(self, now: float) -> Token:
        try:
            answer = self._function(self._config)
        except Exception as error:
            raise RetriableError(f"the token callback failed: {type(error).__name__}: {error}") from None
        match answer:
            case (str(token), int(expiry) | float(expiry), *rest) if token and len(rest) <= 2:
                if not now < expiry < now * 100:  # The upper bound catches an expiry in milliseconds.
                    raise RetriableError("the token callback must give a future expiry, in seconds since the epoch")
                return token, float(expiry), *rest
        raise RetriableError("the token callback must return (token, expiry in seconds since the epoch)")


def _load(name: str) -> Callable[[str | None], object]:
    where, _, attribute = name.rpartition(":")
    if not where:
        raise SettingsError("token-callback must be MODULE:FUNCTION or FILE.py:FUNCTION")
    try:
        function = runpy.run_path(where).get(attribute) if where.endswith(".py") else pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise SettingsError(f"token-callback: cannot load {name}: {type(error).__name__}: {error}") from None
    if not callable(function):
        raise SettingsError(f"token-callback: {where} has no function called {attribute}")
    return function  # type: ignore[no-any-return]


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

    def offset_reader(self, group: str) -> Consumer:
        """Returns a consumer that tells the group's committed offsets without waiting for open transactions."""
        return self.consumer(group, None, **{"isolation.level": "read_uncommitted"})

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

    def _make(self, kind: Callable[[dict[str, Any]], T], defaults: Mapping[str, Any], required: Mapping[str, Any]) -> T:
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


class GroupMember:
    """A member of a consumer group that reads nothing: its partitions only say what is its to do. For one thread.

    Its listeners run inside `poll`, and may raise. The client would pass some exceptions on in a form that no `except`
    matches, so they are kept here for `poll` to raise. Once one has failed, or the member is closing, no other runs.
    """

    def __init__(self, clients: Clients, group: str, failover_timeout: timedelta) -> None:
        session_ms = failover_timeout // timedelta(milliseconds=1)
        timing = {"session.timeout.ms": session_ms, "heartbeat.interval.ms": min(session_ms // 8, 500)}
        self.consumer, self._group = clients.consumer(group, timing), group
        self._failure: Exception | None = None
        self._is_closing = False

    def join(self, topics: list[str], assigned: RebalanceListener, revoked: RebalanceListener) -> None:
        """Subscribes to the topics. `revoked` also hears of partitions that were lost."""

        def hold(partitions: list[Partition]) -> None:
            tokens = [TopicPartition(*partition, OFFSET_END) for partition in partitions]
            self.consumer.incremental_assign(tokens)
            self.consumer.pause(tokens)
            assigned(partitions)

        self.consumer.subscribe(topics, partial(self._notify, hold), partial(self._notify, revoked))

    def poll(self, seconds: float) -> None:
        """Serves the group. Raises what a listener raised, or a `BrokerError` that librdkafka will not mend itself."""
        message = self.consumer.poll(seconds)
        if self._failure:
            raise self._failure
        error = None if message is None else message.error()
        if error is not None and error.code() != KafkaError._PARTITION_EOF:
            problem = broker_error(error, f"join group {self._group}")
            if error.fatal() or not isinstance(problem, RetriableError):
                raise problem

    def close(self) -> None:
        self._is_closing = True
        self.consumer.close()

    def _notify(self, listener: RebalanceListener, _: Consumer, partitions: list[TopicPartition]) -> None:
        if self._failure or self._is_closing:
            return
        try:
            listener([(each.topic, each.partition) for each in partitions])
        except Exception as error:
            self._failure = error
