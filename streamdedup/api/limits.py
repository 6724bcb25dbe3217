"""Every bound on what callers may cost, and the pacing that leaves the interpreter to the feed."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class ApiLimits:
    body_bytes: int = 4 << 20
    bytes_in_hand: int = 32 << 20  # All the bodies that are being received or answered.
    text_bytes: int = 16 << 20  # A request's records, once decompressed.
    list_length: int = 100
    connections: int = 128
    questions_in_hand: int = 100
    body_seconds: float = 10
    answer_seconds: float = 10
    idle_seconds: int = 10
    # From opening, or from one reply, to the next reply. It leaves room for the three above in a row.
    connection_seconds: float = 35
    cpu_share: float = 0.75  # Of one core.


# Work may run ahead of its share by this much wall time, so a short burst is answered at once.
_BURST_SECONDS = 0.5
# Shorter pauses would hand the interpreter back and forth without letting the feed get anything done.
_LEAST_PAUSE_SECONDS = 0.01


class Pacer:
    """Holds the threads that call it to a share of one core between them. Thread-safe.

    The API shares Python's interpreter lock with the feed. Refusing a request takes that lock too, so only waiting
    protects the feed: a flood then queues in the callers' sockets.
    """

    def __init__(
        self,
        share: float,
        clock: Callable[[], float] = time.monotonic,
        cpu_clock: Callable[[], float] = time.thread_time,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._share, self._clock, self._cpu_clock, self._sleep = share, clock, cpu_clock, sleep
        self._lock = threading.Lock()
        self._paid_until = clock() - _BURST_SECONDS
        self._thread = threading.local()

    def pace(self) -> None:
        """Charges the CPU time that the calling thread has used since its last call, and blocks if that is too much."""
        cpu_now = self._cpu_clock()
        used = cpu_now - getattr(self._thread, "cpu_before", cpu_now)
        self._thread.cpu_before = cpu_now
        with self._lock:
            now = self._clock()
            self._paid_until = max(self._paid_until, now - _BURST_SECONDS) + used / self._share
            pause = self._paid_until - now
        if pause >= _LEAST_PAUSE_SECONDS:
            self._sleep(pause)
