"""What /healthz and /readyz rest on: each loop's heartbeat, and the problems that the service is waiting out."""

import logging
import threading
from collections.abc import Callable, Hashable

log = logging.getLogger(__name__)

# A loop that has not beaten for this long is not moving the feed, so the process is not ready.
STALLED_AFTER_SECONDS = 30
# After this long, only a restart will help, so the process is not healthy.
STUCK_AFTER_SECONDS = 300


class Health:
    """Tracks heartbeats and problems.

    Thread-safe. Each watched thread beats for itself, so that a busy one cannot hide one that is stuck.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._last_beat = clock()
        self._last_beats: dict[threading.Thread, float] = {}
        self._problems: dict[Hashable, str] = {}
        self._has_logged_stall = False

    def watch(self) -> None:
        """Expects heartbeats from the calling thread for as long as it lives."""
        with self._lock:
            self._last_beats[threading.current_thread()] = self._clock()

    def beat(self) -> None:
        """Records that the calling thread's loop is alive."""
        thread = threading.current_thread()
        with self._lock:
            self._last_beat = self._clock()
            if thread in self._last_beats:
                self._last_beats[thread] = self._last_beat

    def set_problem(self, problem: str | None, source: Hashable) -> None:
        with self._lock:
            if problem is None:
                self._problems.pop(source, None)
            else:
                self._problems[source] = problem

    def why_unhealthy(self) -> str | None:
        """Names a stuck loop. While no thread is watched, as at the start, a beat from any thread will do."""
        last_beat, loop = self._quietest_loop() or (self._last_beat, "the main loop")
        silence = self._clock() - last_beat
        return f"{loop} has been stuck for {silence:.0f} s" if silence > STUCK_AFTER_SECONDS else None

    def why_not_moving(self) -> str | None:
        """Lists all that holds the feed up, or returns None if nothing does."""
        with self._lock:
            reasons = list(self._problems.values())
        if stall := self.why_unhealthy() or self._why_stalled():
            reasons.append(stall)
        return "; ".join(dict.fromkeys(reasons)) or None

    def log_stalls(self) -> None:
        """Logs the start and the end of a stall, since a stalled loop cannot do so itself. For one thread only."""
        stall = self._why_stalled()
        if stall and not self._has_logged_stall:
            log.warning("%s; /readyz fails until it moves", stall)
        elif self._has_logged_stall and not stall:
            log.info("every loop is moving again")
        self._has_logged_stall = stall is not None

    def _why_stalled(self) -> str | None:
        quietest = self._quietest_loop()
        if quietest is None:
            return None
        last_beat, loop = quietest
        silence = self._clock() - last_beat
        return f"{loop} has made no progress for {silence:.0f} s" if silence > STALLED_AFTER_SECONDS else None

    def _quietest_loop(self) -> tuple[float, str] | None:
        """Returns the oldest heartbeat among the watched threads, and that thread's name."""
        with self._lock:
            beats = [(last_beat, thread.name) for thread, last_beat in self._last_beats.items() if thread.is_alive()]
        return min(beats, default=None)
