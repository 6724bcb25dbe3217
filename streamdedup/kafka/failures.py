"""Which Kafka failures are worth another try."""

from confluent_kafka import KafkaError, KafkaException

from streamdedup.errors import BrokerError

_GRANT = "grant the ACLs that `streamdedup doctor` lists"
_CREATE = "create the topics that `streamdedup doctor` lists"
_WAYS_FORWARD = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.GROUP_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED: _GRANT,
    KafkaError.POLICY_VIOLATION: _CREATE,
    KafkaError.INVALID_CONFIG: _CREATE,
    KafkaError.TOPIC_EXCEPTION: "choose another topic name",
    KafkaError.INVALID_SESSION_TIMEOUT: "set --failover-timeout within the broker's group.min/max.session.timeout.ms",
    KafkaError.INVALID_TRANSACTION_TIMEOUT: "pass a lower -X transaction.timeout.ms",
    KafkaError.UNSUPPORTED_VERSION: "use Kafka 2.8 or later",
    KafkaError._UNSUPPORTED_FEATURE: "use Kafka 2.8 or later",
}
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class RetriableError(BrokerError):
    """Something that passes, or that starting afresh mends. The service waits it out; other commands report it."""


class StoppedError(Exception):
    """The process is stopping, or the work in hand has passed to another."""


def failure(error: KafkaError, doing: str = "") -> BrokerError:
    """`error` as one line: a `RetriableError` unless no retry can help. `doing` completes "cannot"."""
    text = error.str() + error.name() * error.str().endswith(": ")  # Some have only a heading.
    cause = (f"cannot {doing}: " if doing else "Kafka: ") + text
    if error.code() in _WAYS_FORWARD:
        return BrokerError(f"{cause}; {_WAYS_FORWARD[error.code()]}")
    if error.code() in _FENCED:
        return RetriableError("fenced: another process took this one's transactional id, or its transaction timed out")
    return RetriableError(cause)


def explained(error: KafkaException | BrokerError, doing: str = "") -> BrokerError:
    return failure(error.args[0], doing) if isinstance(error, KafkaException) else error
