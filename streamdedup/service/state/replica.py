"""A shard's index on this machine: a view of the changelog, which is never ahead of it."""

import dataclasses
import logging
from collections.abc import Callable, Generator

import msgspec

from streamdedup.engine.engine import Engine
from streamdedup.errors import BrokerError
from streamdedup.index.changes import Changes
from streamdedup.index.settings import LEAST_MEMORY, IndexSettings
from streamdedup.service.config import WallClock
from streamdedup.service.state.changelog import (
    CHANGES,
    CHECKPOINT,
    FORGET,
    Changelog,
    ChangelogEntry,
    Chunk,
    decode_numbers,
)
from streamdedup.service.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5
_STORED_POSITION = msgspec.json.Decoder(tuple[int, msgspec.Raw])


def share_of(index: IndexSettings, shards: int) -> IndexSettings:
    """Returns the settings for one of a process's shards, which split `--memory` evenly."""
    return dataclasses.replace(index, memory=max(index.memory // shards, LEAST_MEMORY))


class Replica:
    """Applies the changelog to an engine, and remembers how far it has come. For the shard's own thread.

    `checkpoint` is the last that was applied, and `offset` the changelog offset just after it. The latest write began
    at `previous_offset`. `check` sees each checkpoint before what it covers is applied. `report` is told of records
    applied and offsets remaining. Unless it `accepts_gap`, it refuses to restore only part of an index.
    """

    def __init__(
        self,
        engine: Engine,
        changelog: Changelog,
        check: Callable[[Checkpoint], None],
        report: Callable[[int, int], None] = lambda *_: None,
        accepts_gap: bool = False,
        clock: WallClock | None = None,
    ) -> None:
        self.engine, self.changelog, self._clock = engine, changelog, clock or WallClock()
        self._check, self._report, self._accepts_gap = check, report, accepts_gap
        self.checkpoint: Checkpoint | None = None
        self.offset = self.previous_offset = 0
        if engine.position:
            self.offset, stored = _STORED_POSITION.decode(engine.position)
            self.checkpoint = Checkpoint.decode(bytes(stored))
        self._chunks: Generator[Chunk, None, None] | None = None
        self._unapplied: list[ChangelogEntry] = []

    @property
    def end_when_current(self) -> int:
        """Where the changelog ends if nothing has been written since: a commit's marker follows its checkpoint."""
        return self.offset + 1

    def apply(self, changes: Changes, checkpoint: Checkpoint, checkpoint_offset: int) -> None:
        """Writes committed changes, and their place in the changelog, in one write batch."""
        self.engine.apply(changes, msgspec.json.encode((checkpoint_offset + 1, checkpoint)))
        self.previous_offset, self.offset, self.checkpoint = self.offset, checkpoint_offset + 1, checkpoint
        self.engine.sweep()

    def restore(self, end: int, check_running: Callable[[], None]) -> None:
        """Applies everything before `end`, which must be stable or about to be. `check_running` may raise."""
        started = logged = self._clock.monotonic()
        first = chunk = self.advance(end)
        while chunk.position < end:
            check_running()
            chunk = self.advance(end)
            if self._clock.monotonic() > logged + _PROGRESS_SECONDS:
                logged, share = self._clock.monotonic(), (chunk.position - first.position) / (end - first.position)
                log.info("shard %d: restoring, %.0f%% done", self.changelog.shard, 100 * min(share, 1))
        if first.entries or chunk.position > first.position:
            documents, seconds = self.engine.stats().documents, self._clock.monotonic() - started
            log.info("shard %d: restored in %.1f s, with %d documents", self.changelog.shard, seconds, documents)

    def advance(self, end: int = 0) -> Chunk:
        """Applies the whole transactions that have arrived. With none, it blocks for a tenth of a second."""
        try:
            if self._chunks is None:
                self._chunks = self.changelog.follow(self._first_offset())
            chunk = next(self._chunks)
            self._apply_whole_transactions(chunk.entries)
        except BaseException:
            self.close()
            raise
        self._report(len(chunk.entries), end - chunk.position)
        return chunk

    def close(self) -> None:
        """Stops reading the changelog, until the next `advance`."""
        chunks, self._chunks, self._unapplied = self._chunks, None, []
        if chunks:
            chunks.close()

    def _first_offset(self) -> int:
        """Returns where to read from, having cleared a disk that the changelog does not carry on from."""
        start, shard = self.changelog.start(), self.changelog.shard
        if self.checkpoint and start <= self.end_when_current and self.offset <= self.changelog.end():
            return max(self.offset, start)
        if gap := self.changelog.find_gap():
            if not self._accepts_gap:
                raise BrokerError(
                    f"{gap}; run a process whose --state is whole, or start once with --recover partial-index "
                    "to go on without them, letting their copies pass as unique"
                )
            log.warning("%s; going on by --recover partial-index", gap)
        if self.checkpoint:
            log.warning("shard %d: the changelog no longer joins up with this disk; restoring afresh", shard)
            self.engine.clear()
            self.offset, self.checkpoint = 0, None
        return start

    def _apply_whole_transactions(self, entries: list[ChangelogEntry]) -> None:
        """Applies the entries up to the last checkpoint, and holds the rest.

        Many transactions go in one write, but one that forgets goes alone: it depends on all before it.
        """
        whole: list[ChangelogEntry] = []
        for entry in entries:
            self._unapplied.append(entry)
            if entry.kind != CHECKPOINT:
                continue
            transaction, self._unapplied = self._unapplied, []
            if transaction[0].kind == FORGET:
                self._apply_entries(whole)
                self._apply_entries(transaction)
                whole = []
            else:
                whole += transaction
        self._apply_entries(whole)

    def _apply_entries(self, entries: list[ChangelogEntry]) -> None:
        if not entries:
            return
        checkpoint = Checkpoint.decode(entries[-1].value)
        self._check(checkpoint)
        if values := [entry.value for entry in entries if entry.kind == CHANGES]:
            changes = Changes.decode(values)
        else:
            numbers = decode_numbers(entry.value for entry in entries if entry.kind == FORGET)
            changes = self.engine.forget(numbers).changes
        self.apply(changes, checkpoint, entries[-1].offset)
