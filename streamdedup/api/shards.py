"""How the service lends its indexes to the API."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Protocol

from streamdedup.api.refusals import RefusalError
from streamdedup.engine.engine import Engine


class OfferedShard(Protocol):
    """The API's threads use these for each question, so none may block."""

    @property
    def engine(self) -> Engine: ...

    def is_held(self) -> bool:
        """Whether this process keeps the shard's index up to date, as its owner or as a standby."""

    def why_behind(self) -> str | None:
        """Why the index may lack messages from more than a few seconds ago, or None if it has caught up."""


class Shards:
    """The shards that questions can be put to. Thread-safe."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._topology: tuple[int, Callable[[str], int]] | None = None
        self._offered: dict[int, OfferedShard] = {}
        self._borrowers: Counter[int] = Counter()

    def set_topology(self, count: int, shard_of: Callable[[str], int]) -> None:
        """Says how many shards the app has, and which of them a scope belongs to.

        Until this is called, every question is told that the process is starting.
        """
        self._topology = count, shard_of

    @contextmanager
    def offer(self, number: int, shard: OfferedShard) -> Iterator[None]:
        """Lends a shard to the API. Leaving waits for the questions that use it, so its engine can then be closed."""
        with self._changed:
            self._offered[number] = shard
        try:
            yield
        finally:
            with self._changed:
                del self._offered[number]
                self._changed.wait_for(lambda: self._borrowers[number] == 0)

    def numbers(self) -> range:
        """Every shard of the app, held here or not."""
        count, _ = self._require_topology()
        return range(count)

    def number_of(self, scope: str) -> int:
        _, shard_of = self._require_topology()
        return shard_of(scope)

    @contextmanager
    def borrow(self, number: int) -> Iterator[Engine]:
        """Gives a shard's engine for one question. Raises RefusalError if it is not held here, or is behind."""
        with self._changed:
            shard = self._offered.get(number)
            if shard is None:
                raise _not_held(number)
            self._borrowers[number] += 1
        try:
            _require_current(number, shard)
            yield shard.engine
            _require_current(number, shard)  # A restore may have begun meanwhile.
        finally:
            with self._changed:
                self._borrowers[number] -= 1
                self._changed.notify_all()

    def _require_topology(self) -> tuple[int, Callable[[str], int]]:
        if self._topology is None:
            raise RefusalError("behind", "this process is starting; ask again, or ask another")
        return self._topology


def _require_current(number: int, shard: OfferedShard) -> None:
    if not shard.is_held():
        raise _not_held(number)
    if reason := shard.why_behind():
        raise RefusalError("behind", f"the index of shard {number} is behind: {reason}; ask again, or ask another")


def _not_held(number: int) -> RefusalError:
    return RefusalError("not-held", f"this process does not hold shard {number}; ask its owner or one of its standbys")
