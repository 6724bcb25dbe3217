"""When each of the service's loops last showed life."""

import threading
from collections.abc import Callable


class Heartbeats:
    """Each watched thread must beat for itself, so that a busy one cannot hide one that is stuck."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._latest = clock()
        self._watched: dict[threading.Thread, float] = {}

    def watch(self) -> None:
        """The calling thread, for as long as it lives."""
        self._watched[threading.current_thread()] = self._clock()

    def beat(self) -> None:
        self._latest = self._clock()
        if threading.current_thread() in self._watched:
            self._watched[threading.current_thread()] = self._latest

    def longest_silence(self) -> tuple[float, str]:
        """Its seconds, and whose it is."""
        beats = [(when, thread.name) for thread, when in self._watched.copy().items() if thread.is_alive()]
        when, name = min(beats, default=(self._latest, "the main loop"))
        return self._clock() - when, name
