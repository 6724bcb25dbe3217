"""How large the next batch may be."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streamdedup.service.limits import ServiceLimits

_FIRST_BATCH = 256


class Size(NamedTuple):
    records: int
    bytes: int


class BatchAllowance:
    """A process's one batch of memory, which the shards that it owns split. Thread-safe."""

    def __init__(self, records: int, limits: ServiceLimits) -> None:
        self.records, self.limits = records, limits
        self._lock = threading.Lock()
        self._holders = 0

    @contextmanager
    def holding_a_share(self) -> Iterator[None]:
        with self._lock:
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1

    def share(self) -> Size:
        """Returns the most that one holder's batch may have."""
        holders = max(self._holders, 1)
        return Size(max(self.records // holders, 1), self.limits.batch_bytes // holders)


class BatchSize:
    """Halves one loop's batches while their commits are slow, and doubles them while they are quick.

    It outlives a failed commit, so that a slow output cannot fail the same batch for ever. The committing thread
    changes it, and the reading thread only calls `most`.
    """

    def __init__(self, allowance: BatchAllowance) -> None:
        self._allowance = allowance
        self._records = min(_FIRST_BATCH, allowance.records)

    def most(self) -> Size:
        share = self._allowance.share()
        return Size(min(self._records, share.records), share.bytes)

    @contextmanager
    def timing_commit(self, records: int) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            if records:
                self._adjust(records, time.monotonic() - began)

    def _adjust(self, records: int, seconds: float) -> None:
        if seconds > self._allowance.limits.slow_commit:
            self._records = max(min(records, self._records) // 2, 1)
        else:
            self._records = min(self._records * 2, self._allowance.records)
