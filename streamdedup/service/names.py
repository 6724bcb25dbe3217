"""The names of everything an app keeps in Kafka. All start with the app id, so one prefixed ACL covers them."""

from dataclasses import dataclass

from streamdedup.errors import SettingsError
from streamdedup.kafka.settings import ClusterSettings
from streamdedup.settings import setting

DEFAULT_SHARDS = 4
MOST_SHARDS = 1024


@dataclass(frozen=True)
class Names:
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
