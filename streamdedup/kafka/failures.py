"""Which Kafka failures are worth another try, and what to do about the others."""

from confluent_kafka import KafkaError, KafkaException

from streamdedup.errors import BrokerError

_GRANT = "grant the ACLs that `streamdedup doctor` lists"
_CREATE = "create the topics that `streamdedup doctor` lists"
_REMEDIES = {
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
_TOPIC_REFUSES = "the topic will not take these records until its settings change"
_UNREADABLE = "the batch at this offset cannot be read"
# The service stays up to show these, since a restart would meet them again.
_LASTING = {
    KafkaError.RECORD_LIST_TOO_LARGE: f"{_TOPIC_REFUSES}: raise its segment.bytes",
    KafkaError.MSG_SIZE_TOO_LARGE: f"{_TOPIC_REFUSES}: raise its max.message.bytes",
    KafkaError.INVALID_RECORD: f"{_TOPIC_REFUSES}: see its schema validation, and the broker's log",
    KafkaError.INVALID_TIMESTAMP: f"{_TOPIC_REFUSES}: see its message.timestamp settings, and this machine's clock",
    KafkaError.UNSUPPORTED_COMPRESSION_TYPE: "pass a -X compression.type that the cluster takes",
    KafkaError.UNSUPPORTED_FOR_MESSAGE_FORMAT: f"{_TOPIC_REFUSES}: raise its message.format.version",
    KafkaError._BAD_COMPRESSION: f"{_UNREADABLE}: it is damaged, or inflates past -X receive.message.max.bytes; "
    "raise that, or move the group past the batch and start once with --recover adopt-group",
    KafkaError._BAD_MSG: f"{_UNREADABLE}; move the group past it, and start once with --recover adopt-group",
}
_FENCED = (KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH)


class RetriableError(BrokerError):
    """A failure that passes, or that new clients mend. The service waits it out; other commands report it."""


class LastingError(RetriableError):
    """A failure that lasts until someone changes a topic or a setting. The service keeps trying, and says so."""


class FencedError(RetriableError):
    """Another producer has taken this one's transactional id, or its transaction has timed out."""


class RefusedError(BrokerError):
    """The cluster refused a request, and would refuse it again. `error` is what it answered."""

    def __init__(self, message: str, error: KafkaError) -> None:
        super().__init__(message)
        self.error = error


class StoppedError(Exception):
    """The process is stopping, or the work in hand has passed to another process."""


def broker_error(error: KafkaError, doing: str = "") -> BrokerError:
    """Returns `error` as one line: a `RefusedError` if no retry can help, and otherwise a `RetriableError`.

    `doing` completes the sentence "cannot ...".
    """
    text = error.str()
    if text.endswith(": "):  # Some errors have only a heading.
        text += error.name()
    cause = f"cannot {doing}: {text}" if doing else f"Kafka: {text}"
    if error.code() in _REMEDIES:
        return RefusedError(f"{cause}; {_REMEDIES[error.code()]}", error)
    if error.code() in _LASTING:
        return LastingError(f"{cause}; {_LASTING[error.code()]}")
    if error.code() in _FENCED:
        return FencedError("fenced: another process took this one's transactional id, or its transaction timed out")
    return RetriableError(cause)


def as_broker_error(error: KafkaException | BrokerError, doing: str = "") -> BrokerError:
    """Converts what a Kafka client raised. One of our own errors is returned as it is."""
    return broker_error(error.args[0], doing) if isinstance(error, KafkaException) else error
