"""A shard's index on this machine: a view of the changelog, which is never ahead of it."""

import dataclasses
import logging
import time
from collections.abc import Callable, Generator

import msgspec

from streamdedup.engine.engine import Engine
from streamdedup.index.changes import Changes
from streamdedup.index.settings import LEAST_MEMORY, IndexSettings
from streamdedup.service.state.changelog import CHANGES, CHECKPOINT, FORGET, Changelog, Entry, Page, decode_numbers
from streamdedup.service.state.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5
_POSITION = msgspec.json.Decoder(tuple[int, Checkpoint])


def share_of(index: IndexSettings, shards: int) -> IndexSettings:
    """The settings of one among the indexes in a process, which split its memory."""
    return dataclasses.replace(index, memory=max(index.memory // shards, LEAST_MEMORY))


class Replica:
    """`offset` is the next changelog offset to apply, and `checkpoint` the one just before it. The latest write
    began at `previous_offset`.

    `check` sees each checkpoint before what it covers is applied. `report` is told of records applied and remaining.
    """

    def __init__(
        self,
        engine: Engine,
        changelog: Changelog,
        check: Callable[[Checkpoint], None],
        report: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        self.engine, self.changelog = engine, changelog
        self._check, self._report = check, report
        self.checkpoint: Checkpoint | None
        self.offset, self.checkpoint = _POSITION.decode(engine.position) if engine.position else (0, None)
        self.previous_offset = 0
        self._pages: Generator[Page, None, None] | None = None
        self._unapplied: list[Entry] = []

    def apply(self, changes: Changes, checkpoint: Checkpoint, checkpoint_offset: int) -> None:
        """Writes committed changes, and their place in the changelog, in one write batch."""
        self.engine.apply(changes, msgspec.json.encode((checkpoint_offset + 1, checkpoint)))
        self.previous_offset, self.offset, self.checkpoint = self.offset, checkpoint_offset + 1, checkpoint
        self.engine.sweep()

    def restore(self, end: int, carry_on: Callable[[], None]) -> None:
        """Applies everything before `end`, which must be stable or about to be."""
        started = logged = time.monotonic()
        first = page = self.advance(end)
        while page.position < end:
            carry_on()
            page = self.advance(end)
            if time.monotonic() > logged + _PROGRESS_SECONDS:
                logged, share = time.monotonic(), (page.position - first.position) / (end - first.position)
                log.info("shard %d: restoring, %.0f%% done", self.changelog.shard, 100 * min(share, 1))
        if first.entries or page.position > first.position:
            documents, seconds = self.engine.stats().documents, time.monotonic() - started
            log.info("shard %d: restored in %.1f s, with %d documents", self.changelog.shard, seconds, documents)

    def advance(self, end: int = 0) -> Page:
        """Applies the whole transactions that have arrived. Returns within a moment."""
        try:
            if self._pages is None:
                self._pages = self.changelog.tail(self._first_offset())
            page = next(self._pages)
            self._take(page.entries)
        except BaseException:
            self.close()
            raise
        self._report(len(page.entries), end - page.position)
        return page

    def close(self) -> None:
        """Stops reading the changelog, until the next `advance`."""
        pages, self._pages, self._unapplied = self._pages, None, []
        if pages:
            pages.close()

    def _first_offset(self) -> int:
        start = self.changelog.start()
        if self.checkpoint and not start <= self.offset <= self.changelog.end():
            log.warning(
                "shard %d: the changelog no longer joins up with this disk; restoring afresh", self.changelog.shard
            )
            self.engine.clear()
            self.offset, self.checkpoint = 0, None
        return max(self.offset, start)

    def _take(self, entries: list[Entry]) -> None:
        """Many transactions go in one write, but one that forgets goes alone: it depends on all before it."""
        waiting, whole = self._unapplied, 0
        for entry in entries:
            if entry.kind == FORGET and whole:
                self._apply_entries(waiting[:whole])
                del waiting[:whole]
                whole = 0
            waiting.append(entry)
            if entry.kind == CHECKPOINT and waiting[0].kind == FORGET:
                self._apply_entries(waiting)
                waiting.clear()
            elif entry.kind == CHECKPOINT:
                whole = len(waiting)
        if whole:
            self._apply_entries(waiting[:whole])
            del waiting[:whole]

    def _apply_entries(self, entries: list[Entry]) -> None:
        checkpoint = Checkpoint.decode(entries[-1].value)
        self._check(checkpoint)
        if values := [entry.value for entry in entries if entry.kind == CHANGES]:
            changes = Changes.decode(values)
        else:
            changes = self.engine.forget(
                decode_numbers(entry.value for entry in entries if entry.kind == FORGET)
            ).changes
        self.apply(changes, checkpoint, entries[-1].offset)
