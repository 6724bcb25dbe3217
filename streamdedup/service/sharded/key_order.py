"""Keeps the records and deletes of one Kafka key in order, though they may be decided by different shards.

A shard keeps the order of what it is handed, and two shards keep none between them. A delete has no scope, so it goes
to the shard that was last handed its key. Where one shard will not do, the worker first lets them all catch up.
"""

from collections.abc import Sequence
from typing import NamedTuple

from streamdedup.feeds.rejections import is_dead_letter
from streamdedup.kafka.records import KafkaRecord
from streamdedup.model import Reading

_MOST_KEYS = 100_000  # Then it lets the shards catch up, and starts afresh.


class Parcel(NamedTuple):
    """A record with its rejection, or its document in each scope. Bit N of `shards` is set if shard N has a scope.

    A delete has none. If it has `shards`, it must go to one of those.
    """

    record: KafkaRecord
    readings: list[Reading]
    analyses: list[bytes]
    shards: int

    @property
    def is_keyed_delete(self) -> bool:
        return not (self.analyses or self.record.key is None or is_dead_letter(self.readings[0]))


class KeyOrder:
    """Remembers which shards have been handed each key since they last caught up. For a worker's thread.

    Two values of a key, in different scopes, must keep their order only if the output `is_compacted`.
    """

    def __init__(self, shards: int, is_compacted: bool) -> None:
        self._has_one_shard, self._is_compacted = shards == 1, is_compacted
        self._handed: dict[int, int] | None = None  # By a key's hash: its shards' bits, then a bit for any delete.

    def forget(self) -> None:
        """Says that partitions have come from another worker, so any key may be on its way through any shard."""
        self._handed = None

    def caught_up(self) -> None:
        """Says that the shards have decided all that they were handed."""
        self._handed = {}

    def place(self, parcels: Sequence[Parcel]) -> list[Parcel]:
        """Returns the leading parcels that may go now, each with its shards. The rest must wait for `caught_up`."""
        placed: list[Parcel] = []
        values: dict[bytes | None, int] | None = None
        for parcel in parcels:
            key, shards, is_delete = parcel.record.key, parcel.shards, parcel.is_keyed_delete
            if key is None or self._has_one_shard or not (shards or is_delete):
                placed.append(parcel if shards else parcel._replace(shards=1))
                continue
            if self._handed is None or len(self._handed) >= _MOST_KEYS:
                break
            earlier, had_delete = divmod(self._handed.get(hash(key), 0), 2)
            if is_delete:
                if values is None:  # With no earlier record to follow, it goes where the key's next one will.
                    values = {each.record.key: each.shards for each in reversed(parcels) if each.analyses}
                allowed = shards or -1
                choices = earlier & allowed or values.get(key, 0) & allowed or allowed
                shards = choices & -choices  # The lowest of them.
                parcel = parcel._replace(shards=shards)
            if earlier and (is_delete or had_delete or self._is_compacted) and (earlier | shards).bit_count() > 1:
                break
            self._handed[hash(key)] = 2 * (earlier | shards) + (is_delete or had_delete)
            placed.append(parcel)
        return placed
