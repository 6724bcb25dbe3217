"""Finds what has expired, so that its space can be freed. Look-ups ignore it whether or not it has been swept.

Records are stored by number, so the expired ones are a prefix. Buckets are stored by hash, so a cursor circles the
key space, twice a window by the index's clock, and takes those whose newest posting has expired.
"""

from typing import NamedTuple

import msgspec

from streamdedup.index.recent import BUCKET_BIT
from streamdedup.index.records import number_of, record_keys
from streamdedup.index.store import Store
from streamdedup.index.timeline import COUNT_BITS, first_live_number

_LAPS_A_WINDOW = 2
_STEPS_A_LAP = 256  # Sweeping more often than this would spend its time on opening iterators.
_PAST_ALL_BUCKETS = b"\xff" * 9


class Progress(msgspec.Struct, frozen=True):
    """Records below `number` are gone. The cursor stands `offset` into the key space, and stood there at `clock`."""

    number: int = 0
    offset: int = 0
    clock: int | None = None


class Expired(NamedTuple):
    records: list[bytes]
    buckets: list[bytes]
    progress: Progress


def find_expired(
    store: Store, progress: Progress, clock: int, window: int, posting_bytes: int, most_records: int, budget: int
) -> Expired | None:
    """Reads up to `most_records`, and up to `budget` buckets. None if no sweep is due."""
    first_live = first_live_number(clock, window)
    lap = max(window // _LAPS_A_WINDOW, 1)
    step = max(lap // _STEPS_A_LAP, 1)
    owed = 0 if progress.clock is None else min(clock - progress.clock, lap)
    if max(first_live - progress.number >> COUNT_BITS, owed) < step:
        return None

    start, end = record_keys([progress.number, max(first_live, progress.number)])
    records = [key for key, _ in store.items_between(start, end, most_records)]
    number = number_of(records[-1]) + 1 if len(records) == most_records else number_of(end)
    if progress.clock is None:
        if not records:
            return Expired([], [], Progress(number))  # No record has ever expired, so no bucket has.
        owed = min(clock - window - (number_of(records[0]) >> COUNT_BITS) + 1, lap)

    offset, distance = progress.offset, owed * BUCKET_BIT // lap
    buckets: list[bytes] = []
    while distance > 0 and budget > 0:
        stop = min(offset + distance, BUCKET_BIT)
        entries = store.items_between(_bucket_key(offset), _bucket_key(stop), budget)
        buckets += [key for key, value in entries if int.from_bytes(value[-posting_bytes:][:8], "little") < first_live]
        budget -= len(entries)
        if not budget:
            stop = int.from_bytes(entries[-1][0]) - BUCKET_BIT + 1
        offset, distance = stop % BUCKET_BIT, distance - (stop - offset)
    return Expired(records, buckets, Progress(number, offset, clock + -distance * lap // BUCKET_BIT))


def _bucket_key(offset: int) -> bytes:
    return (BUCKET_BIT + offset).to_bytes(8) if offset < BUCKET_BIT else _PAST_ALL_BUCKETS
