"""The names of everything an app keeps in Kafka. All start with the app id, so one prefixed ACL covers them."""

from dataclasses import dataclass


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
    def receipts(self) -> str:
        """The topic that says which dead letters have been sent back."""
        return f"{self.app_id}-redriven"

    @property
    def redrive_transaction(self) -> str:
        """Fixed, so that of two commands at once the earlier is fenced."""
        return f"{self.app_id}-redrive"

    @property
    def doctor_transaction(self) -> str:
        """Stands in for a shard's, which would fence its owner."""
        return f"{self.app_id}-doctor"

    def shard_transaction(self, shard: int) -> str:
        """Fixed, so that whoever takes it fences the shard's earlier owner."""
        return f"{self.app_id}-shard-{shard}"

    def worker_transaction(self, token: str) -> str:
        """One for each worker process: the group's generation fences those."""
        return f"{self.app_id}-worker-{token}"
