"""Writes what is stored to the changelog again, a step with each batch, so that the older records can be trimmed.

There are two reasons to. Corrections, the places of forgotten messages and what the judge has learned never expire, so
they are rewritten twice a window. And a forgotten text is still in the changelog's old records, so a *purge* rewrites
everything that is live.

A step copies entries as they stand in that transaction. A replica that has them already is not changed by it, and one
that restores from the purge's first transaction has them all by its last. No verdict depends on when steps are taken.
"""

import dataclasses
from collections.abc import Iterator

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdedup.index.changes import Changes
from streamdedup.index.clock import COUNT_BITS
from streamdedup.index.index import FIRST_BUCKET, REWRITE_KEY, Index
from streamdedup.index.records import record_keys
from streamdedup.index.store import PAST_ALL_KEYS, Writes

PURGE_INTERVAL_SECONDS = 86_400

_LASTING = [(b"c", b"d"), (b"e", b"f"), (b"f", b"g")]
_LASTING_PREFIXES = tuple(start for start, _ in _LASTING)
_STEP_BYTES = 4 << 20
_BYTES_AN_ENTRY = 100  # Bounds the work of a step of small entries.
_READ_AT_ONCE = 16


class _Progress(msgspec.Struct, frozen=True):
    """The changelog has every lasting entry from number `lasting_from` on, and everything from `purged_from` on.

    A rewrite that is under way has come to the key `cursor`, and its first transaction has the number `started`.
    `purged_at` is when the last purge began, in seconds since the Unix epoch.
    """

    lasting_from: int | None = None
    purged_from: int = 0
    purged_at: float = 0
    wants_purge: bool = False
    cursor: bytes | None = None
    is_purging: bool = False
    started: int = 0


class Rewriter:
    """For the thread that decides. Its progress is in the store, so a new owner goes on where the last one stopped."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self.read_progress()

    @property
    def purged_from(self) -> int:
        """The number at which the last finished purge began, or 0."""
        return self._progress.purged_from

    def read_progress(self) -> None:
        """Call it when `REWRITE_KEY` has been written."""
        (value,) = self._index.store.get([REWRITE_KEY])
        self._progress = msgspec.msgpack.decode(value, type=_Progress) if value else _Progress()

    def first_needed_number(self, otherwise: int) -> int:
        """Returns the number from which the changelog must be kept, given that for everything that expires."""
        lasting_from = self._progress.lasting_from
        return max(otherwise if lasting_from is None else min(otherwise, lasting_from), self.purged_from)

    def noted(self, changes: Changes, wants_purge: bool = False) -> Changes:
        """Returns the changes, with a note of any rewrite that they will make necessary."""
        progress = replace(self._progress, wants_purge=self._progress.wants_purge or wants_purge)
        return self._with_progress(changes, progress, {})

    def stepped(self, changes: Changes, now: float) -> Changes:
        """Returns a batch's changes, with a step of a rewrite if one is due. It may flush the index."""
        progress, index = self._progress, self._index
        half_window_ago = max(changes.clock - index.window // 2, 0) << COUNT_BITS
        if progress.wants_purge and not progress.is_purging and now >= progress.purged_at + PURGE_INTERVAL_SECONDS:
            # It takes a number, so that no earlier transaction has the same last number as its first.
            started = index.head.last_number + 1
            changes = dataclasses.replace(changes, last_number=max(changes.last_number, started))
            progress = replace(progress, cursor=b"", started=started, is_purging=True, wants_purge=False, purged_at=now)
        elif progress.cursor is None and progress.lasting_from is not None and progress.lasting_from < half_window_ago:
            progress = replace(progress, cursor=b"", started=changes.last_number)
        if progress.cursor is None:
            return self._with_progress(changes, progress, {})

        copied: Writes = {}
        room = _STEP_BYTES
        for key, value in self._entries(progress, progress.cursor):
            if room < 0:
                return self._with_progress(changes, replace(progress, cursor=key), copied)
            room -= len(value) + _BYTES_AN_ENTRY
            if key >= FIRST_BUCKET:
                value = self._postings_before(progress.started, value)
                if not value:
                    continue
            copied[key] = value
        purged_from = progress.started if progress.is_purging else progress.purged_from
        lasting_from = None if progress.lasting_from is None else progress.started
        done = replace(progress, cursor=None, is_purging=False, lasting_from=lasting_from, purged_from=purged_from)
        return self._with_progress(changes, done, copied)

    def _with_progress(self, changes: Changes, progress: _Progress, copied: Writes) -> Changes:
        if progress.lasting_from is None and any(key.startswith(_LASTING_PREFIXES) for key in changes.writes):
            progress = replace(progress, lasting_from=changes.last_number)
        if progress == self._progress and not copied:
            return changes
        writes = copied | changes.writes | {REWRITE_KEY: msgspec.msgpack.encode(progress)}
        return dataclasses.replace(changes, writes=writes)

    def _entries(self, progress: _Progress, cursor: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Yields, in order from `cursor`, the entries that this rewrite is to copy."""
        index, ranges = self._index, _LASTING
        if progress.is_purging:
            index.flush_through(progress.started - 1)
            first_record, past_records = record_keys([index.clock.first_live, progress.started])
            others = [(first_record, past_records), (b"l", b"m"), (b"s", b"t"), (FIRST_BUCKET, PAST_ALL_KEYS)]
            ranges = sorted(_LASTING + others)
        for start, end in ranges:
            start, count = max(start, cursor), _READ_AT_ONCE
            while found := index.store.items_between(start, end, count):
                yield from found
                size = sum(len(value) + _BYTES_AN_ENTRY for _, value in found)
                start, count = found[-1][0] + b"\0", min(4 * count, max(count * _STEP_BYTES // (8 * size), 1))

    def _postings_before(self, number: int, bucket: bytes) -> bytes:
        """Returns a bucket's live postings that the transactions from `number` on do not have."""
        first_live, size = self._index.clock.first_live, self._index.posting_bytes
        if len(bucket) == size:
            return bucket if first_live <= int.from_bytes(bucket[:8], "little") < number else b""
        postings = np.frombuffer(bucket, "<u8").reshape(-1, size // 8)
        return postings[(postings[:, 0] >= first_live) & (postings[:, 0] < number)].tobytes()
