"""Which cluster to connect to, with which librdkafka properties, and how long to wait for it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from streamdedup.errors import SettingsError
from streamdedup.settings import setting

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


def require_name(setting_name: str, name: str, longest: int = 249) -> None:
    """Raises `SettingsError` unless Kafka would take `name` as a topic's name."""
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{longest}}}", name) or name in (".", ".."):
        raise SettingsError(f"{setting_name} {name!r} must be 1 to {longest} letters, digits, '.', '_' or '-'")


@dataclass(frozen=True)
class ClusterSettings:
    """Kafka"""

    bootstrap_servers: tuple[str, ...] = setting((), "Brokers to connect to.", short="-b", metavar="HOST:PORT")
    app_id: str = setting("streamdedup", "Names this app's groups, transactional ids and internal topics.")
    properties: Mapping[str, str] = setting({}, "A librdkafka property. Repeatable.", name="kafka", short="-X")
    secret_files: Mapping[str, str] = setting(
        {}, "A librdkafka property whose value is in a file. Repeatable.", name="secret-file", metavar="NAME=PATH"
    )
    token_callback: str | None = setting(
        None, "A Python function that gives SASL OAUTHBEARER tokens.", metavar="MODULE:FUNCTION"
    )

    def __post_init__(self) -> None:
        if not self.bootstrap_servers:
            raise SettingsError("name the brokers with --bootstrap-servers HOST:PORT")
        require_name("app-id", self.app_id, longest=200)


@dataclass(frozen=True)
class Timeouts:
    """All in seconds, but for `stall_polls`. Tests pass shorter ones to `Cluster`."""

    request: float = 30  # For an admin request, or for the next record of a topic that has more.
    connect: float = 5  # For a first answer, and for a new topic or coordinator to be known everywhere.
    close: float = 3  # For a consumer to close, after which it goes on closing in the background.
    transaction: float = 60  # For a commit, and for the whole transaction unless the producer is given another.
    send_offsets: float = 10
    abort: float = 2
    after_disconnect: float = 4  # Once a producer has lost a connection, a new one is quicker than waiting for it.
    stall_check: float = 4  # Between two checks for a partition that delivers nothing.
    stall_polls: int = 20  # Empty polls between two such checks, so that a starved process raises no alarm.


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
