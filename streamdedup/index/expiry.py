"""Finds what has expired, so that its space can be freed. Look-ups ignore it whether or not it has been swept.

Records are stored by number, so the expired ones are a prefix. Buckets are stored by hash, so a cursor circles the
key space, twice a window by the index's clock, and takes those whose newest posting has expired. It rebuilds the
key filter as it goes, since nothing can be taken out of that.
"""

from typing import NamedTuple

import msgspec
import numpy as np

from streamdedup.index.clock import COUNT_BITS
from streamdedup.index.key_filter import KeyFilter
from streamdedup.index.records import number_of, record_keys
from streamdedup.index.store import PAST_ALL_KEYS, Store
from streamdedup.index.write_buffer import BUCKET_BIT

_KEY_SPACE = BUCKET_BIT
_LAPS_A_WINDOW = 2
_STEPS_A_LAP = 256  # Sweeping more often than this would spend its time on opening iterators.


class SweepProgress(msgspec.Struct, frozen=True):
    """Records below `number` are gone. The cursor stands `offset` into the key space, and stood there at `clock`."""

    number: int = 0
    offset: int = 0
    clock: int | None = None


class Expired(NamedTuple):
    """The keys to delete, and the sweep's progress once they are."""

    records: list[bytes]
    buckets: list[bytes]
    progress: SweepProgress


class Sweeper(NamedTuple):
    store: Store
    key_filter: KeyFilter
    window: int
    posting_bytes: int

    def find(self, progress: SweepProgress, first_live: int, most_records: int, most_buckets: int) -> Expired | None:
        """Reads no more than so many records and buckets. Returns None if no sweep is due."""
        clock = (first_live >> COUNT_BITS) + self.window - 1  # The time at which `first_live` is the first.
        lap = max(self.window // _LAPS_A_WINDOW, 1)
        records_behind = (first_live - progress.number) >> COUNT_BITS
        cursor_behind = 0 if progress.clock is None else min(clock - progress.clock, lap)
        if max(records_behind, cursor_behind) < max(lap // _STEPS_A_LAP, 1):
            return None

        start, end = record_keys([progress.number, max(first_live, progress.number)])
        records = [key for key, _ in self.store.items_between(start, end, most_records)]
        number = number_of(records[-1]) + 1 if len(records) == most_records else number_of(end)
        if progress.clock is None:
            if not records:
                return Expired([], [], SweepProgress(number))  # No record has ever expired, so no bucket has.
            cursor_behind = min((first_live >> COUNT_BITS) - (number_of(records[0]) >> COUNT_BITS), lap)

        distance = cursor_behind * _KEY_SPACE // lap
        buckets, offset, distance_left = self._circle(progress.offset, distance, first_live, most_buckets)
        return Expired(records, buckets, SweepProgress(number, offset, clock - distance_left * lap // _KEY_SPACE))

    def _circle(self, offset: int, distance: int, first_live: int, budget: int) -> tuple[list[bytes], int, int]:
        """Moves the cursor on. Returns the expired buckets, its new offset, and the distance that it has yet to go."""
        expired: list[bytes] = []
        while distance > 0 and budget > 0:
            stop = min(offset + distance, _KEY_SPACE)
            entries = self.store.items_between(_bucket_key(offset), _bucket_key(stop), budget)
            live: list[bytes] = []
            for key, postings in entries:
                (live if self._newest_number(postings) >= first_live else expired).append(key)
            budget -= len(entries)
            if not budget:
                stop = int.from_bytes(entries[-1][0]) - BUCKET_BIT + 1
            self.key_filter.rebuild(offset, stop, np.frombuffer(b"".join(live), ">u8").astype(np.uint64))
            distance -= stop - offset
            offset = stop % _KEY_SPACE
        return expired, offset, distance

    def _newest_number(self, postings: bytes) -> int:
        return int.from_bytes(postings[-self.posting_bytes :][:8], "little")


def _bucket_key(offset: int) -> bytes:
    return (BUCKET_BIT + offset).to_bytes(8) if offset < _KEY_SPACE else PAST_ALL_KEYS
