"""How the service lends its indexes to the API."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Protocol

from streamdedup.api.refusals import RefusalError, refuse
from streamdedup.decisions.corrections import Correction
from streamdedup.engine.engine import Engine

# Waits up to so many seconds, and tells what came of each of some corrections: "" if it was applied, why it was
# refused, or None if it is still queued. Any thread may call it. It may raise StreamdedupError.
Outcomes = Callable[[float], list[str | None]]


class OfferedShard(Protocol):
    """The API's threads use these for each question, so none may block."""

    @property
    def engine(self) -> Engine: ...

    def is_held(self) -> bool:
        """Whether this process keeps the shard's index up to date, as its owner or as a standby."""

    def why_behind(self) -> str | None:
        """Why the index may lack messages from more than a few seconds ago, or None if it has caught up."""


class StoredShard:
    """An index that no feed is writing to, and which therefore is never behind."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def is_held(self) -> bool:
        return True

    def why_behind(self) -> str | None:
        return None

    def correct(self, corrections: Sequence[Correction]) -> Outcomes:
        """Applies corrections at once. With no outputs, it has nowhere to deliver a withheld message."""
        decision = self.engine.correct(corrections)
        self.engine.apply(decision.changes, self.engine.position)
        return lambda _: [each.problem for each in decision.corrected]


class Shards:
    """The shards that questions can be put to. Thread-safe.

    `submit` hands corrections to whoever applies them, or is None until someone does. One thread calls it. It may
    block, and raises StreamdedupError if they may not have been taken.
    """

    def __init__(self) -> None:
        self.submit: Callable[[Sequence[Correction]], Outcomes] | None = None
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

    def numbers(self, scope: str | None) -> Sequence[int]:
        """Returns the shard of `scope`, or with None every shard of the app, held here or not."""
        count, shard_of = self._require_topology()
        return range(count) if scope is None else [shard_of(scope)]

    def number_of(self, scope: str) -> int:
        _, shard_of = self._require_topology()
        return shard_of(scope)

    @contextmanager
    def borrow(self, number: int, on_behind: Callable[[RefusalError], None] = refuse) -> Iterator[Engine]:
        """Gives a shard's engine for one question. Raises RefusalError if it is not held here.

        If it is behind, `on_behind` gets that refusal, and by default raises it.
        """
        with self._changed:
            shard = self._offered.get(number)
            if shard is None:
                raise _not_held(number)
            self._borrowers[number] += 1
        try:
            _require_current(number, shard, on_behind)
            yield shard.engine
            _require_current(number, shard, on_behind)  # A restore may have begun meanwhile.
        finally:
            with self._changed:
                self._borrowers[number] -= 1
                self._changed.notify_all()

    def _require_topology(self) -> tuple[int, Callable[[str], int]]:
        if self._topology is None:
            raise RefusalError("behind", "this process is starting; ask again, or ask another")
        return self._topology


def _require_current(number: int, shard: OfferedShard, on_behind: Callable[[RefusalError], None]) -> None:
    if not shard.is_held():
        raise _not_held(number)
    if reason := shard.why_behind():
        on_behind(RefusalError("behind", f"the index of shard {number} is behind: {reason}; ask again, or ask another"))


def _not_held(number: int) -> RefusalError:
    return RefusalError("not-held", f"this process does not hold shard {number}; ask its owner or one of its standbys")
