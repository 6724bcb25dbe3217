"""How long Kafka's clients are waited for."""

from dataclasses import dataclass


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
