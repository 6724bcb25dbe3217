"""Which cluster and topics the service uses, and how it runs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.kafka.names import Names
from streamdedup.settings import parse_duration, setting

Role = Literal["all", "fingerprint", "decide"]
Start = datetime | Literal["earliest", "latest"]

RECOVERIES = ("keep-checkpoint", "adopt-group", "skip-lost", "shorten-window")
DEFAULT_SHARDS = 4
MOST_SHARDS = 1024
LARGEST_BATCH = 50_000


def parse_start(text: str) -> Start:
    """`earliest`, `latest`, an ISO 8601 time (UTC unless it has a zone), or a duration back from now."""
    word = text.strip().lower()
    if word == "earliest":
        return "earliest"
    if word == "latest":
        return "latest"
    try:
        moment = datetime.now(UTC) - parse_duration(word) if word[-1:] in "smhdw" else datetime.fromisoformat(text)
    except ValueError:
        raise SettingsError(
            f"{text!r} is not earliest, latest, a time such as 2024-05-01T08:00+08:00, or a time ago such as 7d"
        ) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _require_name(setting_name: str, name: str, longest: int = 249) -> None:
    if not re.fullmatch(rf"[A-Za-z0-9._-]{{1,{longest}}}", name) or name in (".", ".."):
        raise SettingsError(f"{setting_name} {name!r} must be 1 to {longest} letters, digits, '.', '_' or '-'")


@dataclass(frozen=True)
class ClusterSettings:
    """Kafka"""

    bootstrap_servers: tuple[str, ...] = setting((), "Brokers to connect to.", short="-b", metavar="HOST:PORT")
    app_id: str = setting("streamdedup", "Names this app's groups, transactional ids and internal topics.")
    shards: int | None = setting(
        None,
        "Shards of a new app that runs as `fingerprint` and `decide` roles.",
        shown_default=str(DEFAULT_SHARDS),
    )
    properties: Mapping[str, str] = setting({}, "A librdkafka property. Repeatable.", name="kafka", short="-X")
    secret_files: Mapping[str, str] = setting(
        {}, "A librdkafka property whose value is in a file. Repeatable.", name="secret-file", metavar="NAME=PATH"
    )
    # librdkafka's embedded broker, for the demo: it cannot create, configure or trim topics.
    embedded: bool = False

    def __post_init__(self) -> None:
        if not self.bootstrap_servers:
            raise SettingsError("name the brokers with --bootstrap-servers HOST:PORT")
        _require_name("app-id", self.app_id, longest=200)
        if self.shards is not None and not 1 <= self.shards <= MOST_SHARDS:
            raise SettingsError(f"shards must be from 1 to {MOST_SHARDS}")

    @property
    def names(self) -> Names:
        return Names(self.app_id)


@dataclass(frozen=True)
class TopicSettings:
    """Topics"""

    inputs: tuple[str, ...] = setting((), "A topic to read. Repeatable.", name="input", short="-i", metavar="TOPIC")
    unique_topic: str = setting("unique", "Where first copies go.", metavar="TOPIC")
    duplicate_topic: str = setting("duplicate", "Where later copies go. May be the unique topic.", metavar="TOPIC")
    dead_letter_topic: str = setting("dead-letter", "Where records go that cannot be judged.", metavar="TOPIC")
    payloads: bool = setting(True, "Forward each record's value. A trial can do with the verdict headers alone.")

    def __post_init__(self) -> None:
        for topic in (*self.inputs, *self.outputs):
            _require_name("topic", topic)
        for topic in sorted(set(self.inputs) & set(self.outputs)):
            raise SettingsError(f"topic {topic!r} is both an input and an output, so its records would loop")

    @property
    def outputs(self) -> tuple[str, ...]:
        """The distinct output topics."""
        return tuple(dict.fromkeys((self.unique_topic, self.duplicate_topic, self.dead_letter_topic)))


@dataclass(frozen=True)
class ServiceSettings:
    """Service"""

    role: Role = setting("all", "The whole job, or one half of it when scaling out.")
    state: Path | None = setting(
        None, "Keep the index here. Without it, each start restores a temporary one.", metavar="DIR"
    )
    start_from: Start = setting(
        "earliest",
        "Where to begin a topic that this app has never read: earliest, latest, a time, or a time ago such as 7d.",
        parse=parse_start,
        metavar="WHEN",
    )
    replaces: str | None = setting(
        None, "Warm up silently behind this app, and take over at its positions once it stops.", metavar="APP_ID"
    )
    recover: tuple[str, ...] = setting(
        (), f"How to go on after a stop that asks. Repeatable. One of: {', '.join(RECOVERIES)}.", metavar="CHOICE"
    )
    standby: bool = setting(True, "Keep a warm copy of shards that another process owns.")
    batch_size: int = setting(4000, "Most records in one transaction.")
    batch_wait: timedelta = setting(
        timedelta(milliseconds=5),
        "How long a batch that is not full waits for more records.",
        parse=parse_duration,
        metavar="DURATION",
        shown_default="5ms",
    )
    failover_timeout: timedelta = setting(
        timedelta(seconds=8),
        "How long a process may be silent before another takes over its work.",
        parse=parse_duration,
        metavar="DURATION",
        shown_default="8s",
    )
    upkeep_interval: timedelta = setting(
        timedelta(seconds=15),
        "How often to look for new partitions and trim the internal topics.",
        parse=parse_duration,
        metavar="DURATION",
        shown_default="15s",
    )

    def __post_init__(self) -> None:
        if not 1 <= self.batch_size <= LARGEST_BATCH:
            raise SettingsError(f"batch-size must be from 1 to {LARGEST_BATCH}")
        if self.batch_wait > timedelta(seconds=2):
            raise SettingsError("batch-wait must be at most 2s")
        if not timedelta(seconds=1) <= self.failover_timeout <= timedelta(minutes=5):
            raise SettingsError("failover-timeout must be from 1s to 5m")
        for choice in sorted(set(self.recover) - set(RECOVERIES)):
            raise SettingsError(f"recover: {choice!r} is not one of {', '.join(RECOVERIES)}")
        if {"keep-checkpoint", "adopt-group"} <= set(self.recover):
            raise SettingsError("recover cannot be both keep-checkpoint and adopt-group")
        if self.replaces is not None:
            _require_name("replaces", self.replaces, longest=200)


def require_topology(cluster: ClusterSettings, service: ServiceSettings) -> None:
    if service.role == "all" and (cluster.shards or 1) > 1:
        raise SettingsError("--shards needs --role fingerprint and --role decide; --role all is one shard")
