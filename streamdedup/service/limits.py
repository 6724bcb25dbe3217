"""The service's fixed sizes and waits."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ServiceLimits:
    """Sizes are in bytes, and everything else in seconds. Tests pass smaller ones to `Service`."""

    batch_bytes: int = 16 << 20  # Of a batch's records, once decompressed. A process's shards split it.
    held_bytes: int = 48 << 20  # Of records that were fetched and wait for their partition's turn.
    read_batch: float = 1  # A batch that takes longer to read, as slow pages do, is committed in parts.
    between_polls: float = 1  # Even with records in hand, the consumer is polled this often, so that rebalances run.
    slow_commit: float = 2  # A batch that takes longer to commit halves the next.
    silent_partition: float = 20  # How long the others wait for a partition that has records and delivers none.

    settle: float = 1  # How soon an owner whose input has paused commits what its last batch left to do.
    idle_commit: float = 60  # An idle owner commits this often, which keeps the group's offsets from expiring.

    retry_pause: float = 0.5
    fenced_pause: float = 2  # Long enough to hear of a takeover, and for a command such as `forget` to commit.
    unelected: float = 10  # Beyond the failover timeout, for the owners' group to let this process in.
    vanished_predecessor: float = 30  # How long an app that did not stop cleanly must be gone to be replaced.

    progress_check: float = 1  # Between two looks at the groups' offsets.
    stalled_feed: float = 45  # Records have waited this long with no commit: the feed is not moving.
    stale_index: float = 5  # An index that lacks messages this old answers no questions.

    health_check: float = 1  # Between two looks for a stuck loop.
    stop_grace: float = 15  # For the threads to end. One that takes longer is left behind, which is always safe.
