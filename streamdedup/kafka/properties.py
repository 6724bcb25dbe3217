"""The user's librdkafka properties: secrets read from their files, and nothing that would break a guarantee."""

import re
from collections.abc import Mapping
from pathlib import Path

from streamdedup.errors import SettingsError
from streamdedup.kafka.settings import ClusterSettings

# These may be repeated, as a shared configuration often does, but not changed.
_FIXED = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": ("true",),
    "isolation.level": ("read_committed",),
    "enable.auto.commit": ("false",),
    "auto.commit.enable": ("false",),
    "enable.partition.eof": ("true",),
    "allow.auto.create.topics": ("false",),
    "delivery.report.only.error": ("false",),
    "partition.assignment.strategy": ("cooperative-sticky",),
    "group.protocol": ("classic",),
}
# These are the service's to set. Each says what to use instead, or why.
_RESERVED = {
    "bootstrap.servers": "use --bootstrap-servers",
    "metadata.broker.list": "use --bootstrap-servers",
    "group.id": "groups are named after --app-id",
    "transactional.id": "transactional ids are named after --app-id",
    "group.instance.id": "a process joins more than one group, and must leave them when it is fenced",
    "auto.offset.reset": "use --start-from; a lost position is never skipped in silence",
    "session.timeout.ms": "use --failover-timeout",
    "test.mock.num.brokers": "the embedded broker guarantees nothing; see `streamdedup demo`",
}
_SECRET = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config|token$|user\.info")


def read_properties(settings: ClusterSettings) -> dict[str, str]:
    """Returns the properties to pass on. Raises `SettingsError` for one that is refused, or an unreadable file."""
    properties = {**settings.properties, **{name: _read(name, path) for name, path in settings.secret_files.items()}}
    for name, value in properties.items():
        plain = name.removeprefix("topic.")  # librdkafka takes this prefix on topic properties.
        if plain in _RESERVED:
            raise SettingsError(f"the Kafka property {name} cannot be set: {_RESERVED[plain]}")
        if plain == "partitioner" and value.lower() in ("random", "consistent_random"):
            raise SettingsError(
                f"the Kafka property {name} = {value} loses the order of a key's records; use consistent"
            )
        if plain in _FIXED and value.lower() not in _FIXED[plain]:
            raise SettingsError(f"the Kafka property {name} must be {_FIXED[plain][0]}: exactly-once depends on it")
    if settings.token_callback:
        _require_oauthbearer(properties)
    return {name: value for name, value in properties.items() if name.removeprefix("topic.") not in _FIXED}


def secrets_in(properties: Mapping[str, str], settings: ClusterSettings) -> list[str]:
    """Returns the values that must never be shown."""
    return [value for name, value in properties.items() if name in settings.secret_files or _SECRET.search(name)]


def _require_oauthbearer(properties: Mapping[str, str]) -> None:
    """With any other mechanism the callback would be ignored in silence."""
    mechanism = properties.get("sasl.mechanism") or properties.get("sasl.mechanisms")
    if mechanism != "OAUTHBEARER" or not properties.get("security.protocol", "").upper().startswith("SASL_"):
        raise SettingsError("token-callback needs -X security.protocol=SASL_SSL and -X sasl.mechanism=OAUTHBEARER")


def _read(name: str, path: str) -> str:
    """Reads a secret. The error leaves the path out, in case the secret itself was given by mistake."""
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise SettingsError(f"cannot read the secret file for {name}: {cause}") from None
