"""The service's options, and the names of what an app keeps in Kafka."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from streamdedup.errors import SettingsError
from streamdedup.kafka.settings import ClusterSettings, require_name
from streamdedup.settings import parse_duration, setting

DEFAULT_SHARDS = 4
MOST_SHARDS = 1024

RoleName = Literal["all", "fingerprint", "decide"]
Start = datetime | Literal["earliest", "latest"]

RECOVERIES = (
    "keep-checkpoint", "adopt-group", "skip-lost", "resend-deletes", "shorten-window", "partial-index", "new-fields",
)  # fmt: skip
LARGEST_BATCH = 50_000


@dataclass(frozen=True)
class Names:
    """Each name starts with the app id, so one prefixed ACL covers them all."""

    app_id: str

    @property
    def changelog(self) -> str:
        """The topic that holds the index and the checkpoints: one partition a shard."""
        return f"{self.app_id}-changelog"

    @property
    def handoff(self) -> str:
        """The topic from `fingerprint` workers to `decide` shards: one partition a shard."""
        return f"{self.app_id}-fingerprints"

    @property
    def corrections(self) -> str:
        """The topic that brings corrections to the owners, and says what came of them: one partition a shard."""
        return f"{self.app_id}-corrections"

    @property
    def input_group(self) -> str:
        """The group whose offsets show how far the input is read. Only `fingerprint` workers join it."""
        return self.app_id

    @property
    def handoff_group(self) -> str:
        """The group whose offsets show how far the handoff topic is read. Nobody joins it."""
        return f"{self.app_id}-decide"

    @property
    def owners_group(self) -> str:
        """The group that elects each shard's owner."""
        return f"{self.app_id}-owners"

    @property
    def redrive_receipts(self) -> str:
        """The topic that says which dead letters have been sent back."""
        return f"{self.app_id}-redriven"

    @property
    def release_receipts(self) -> str:
        """The topic that says which withheld messages have been released."""
        return f"{self.app_id}-released"

    @property
    def redrive_transaction(self) -> str:
        """The transactional id of `redrive`. It is fixed, so that of two commands at once the earlier is fenced."""
        return f"{self.app_id}-redrive"

    @property
    def doctor(self) -> str:
        """The group and the transactional id that `doctor` tries. Trying the app's own would disturb its owner."""
        return f"{self.app_id}-doctor"

    def shard_transaction(self, shard: int) -> str:
        """A shard's transactional id. It is fixed, so that whoever takes it fences the shard's earlier owner."""
        return f"{self.app_id}-shard-{shard}"

    def is_shard_transaction(self, transactional_id: str) -> bool:
        """Says whether an id is that of any of this app's shards."""
        prefix, _, shard = transactional_id.rpartition("-")
        return prefix == f"{self.app_id}-shard" and shard.isdecimal()

    def worker_transaction(self, token: str) -> str:
        """A worker's transactional id. Each process has its own, since the group's generation fences workers."""
        return f"{self.app_id}-worker-{token}"


@dataclass(frozen=True)
class AppSettings(ClusterSettings):
    """Kafka"""

    shards: int | None = setting(
        None, "Shards of a new app that runs as `fingerprint` and `decide` roles.", shown_default=str(DEFAULT_SHARDS)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.shards is not None and not 1 <= self.shards <= MOST_SHARDS:
            raise SettingsError(f"shards must be from 1 to {MOST_SHARDS}")

    @property
    def names(self) -> Names:
        return Names(self.app_id)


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


@dataclass(frozen=True)
class TopicSettings:
    """Topics"""

    inputs: tuple[str, ...] = setting((), "A topic to read. Repeatable.", name="input", short="-i", metavar="TOPIC")
    unique_topic: str = setting("unique", "Where first copies go.", metavar="TOPIC")
    duplicate_topic: str = setting("duplicate", "Where later copies go. May be the unique topic.", metavar="TOPIC")
    dead_letter_topic: str = setting("dead-letter", "Where records go that cannot be judged.", metavar="TOPIC")
    payloads: bool = setting(True, "Forward each record's value. A trial can do with the verdict headers alone.")
    story_topic: str | None = setting(
        None, "Keep each story's current record, with its title, in this compacted topic.", metavar="TOPIC"
    )

    def __post_init__(self) -> None:
        for topic in (*self.inputs, *self.outputs):
            require_name("topic", topic)
        if looping := set(self.inputs) & set(self.outputs):
            raise SettingsError(f"topic {min(looping)!r} is both an input and an output, so its records would loop")
        if self.story_topic is not None:
            require_name("story-topic", self.story_topic)
        if self.story_topic in (*self.inputs, *self.outputs):
            raise SettingsError(f"story-topic {self.story_topic!r} is also an input or an output; give it its own")

    @property
    def outputs(self) -> tuple[str, ...]:
        """The distinct topics that input records are routed to."""
        return tuple(dict.fromkeys((self.unique_topic, self.duplicate_topic, self.dead_letter_topic)))

    def require_inputs(self) -> None:
        """Raises `SettingsError` if there are none. Some commands can do without."""
        if not self.inputs:
            raise SettingsError("name the topic that the app reads with --input TOPIC")


@dataclass(frozen=True)
class ServiceSettings:
    """Service"""

    role: RoleName = setting("all", "The whole job, or one half of it when scaling out.")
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
        "How long a batch that is not full waits for more records, unless there is a backlog.",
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
        if unknown := set(self.recover) - set(RECOVERIES):
            raise SettingsError(f"recover: {min(unknown)!r} is not one of {', '.join(RECOVERIES)}")
        if {"keep-checkpoint", "adopt-group"} <= set(self.recover):
            raise SettingsError("recover cannot be both keep-checkpoint and adopt-group")
        if self.replaces is not None:
            require_name("replaces", self.replaces, longest=200)

    @property
    def is_sharded(self) -> bool:
        return self.role != "all"
