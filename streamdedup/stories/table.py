"""A table in the store whose entries expire with the window.

Each entry is stamped with the number of the document that last changed it, and is always written whole. So the
changelog, which is trimmed by document number, holds every live entry however old its story is.

A queue lists the entries in the order of their stamps, and a cursor holds the first stamp that expiry has yet to look
at. Both travel in the changelog with the entries, so that each entry expires exactly once, whatever is restored.
"""

import struct
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from streamdedup.index.store import Store, Writes
from streamdedup.kernels.ragged import rows_as_bytes

_WORD = struct.Struct(">Q")
_QUEUED = struct.Struct(">QQ")  # A stamp, and the id of the entry that was given it.
_ENTRY_KEY = np.dtype([("prefix", "S3"), ("id", ">u8")])
_QUEUED_A_PAGE = 1024
_READ_AT_ONCE = 16
_LEAST_EXPIRY_BUDGET = 2000
_PAST_ALL = b"\xff" * 9

# An entry's stamp, and its value.
Entry = tuple[int, bytes]


class ExpiringTable:
    """Maps 64-bit ids to entries. It only reads the store: changes come back as `Writes`. Any thread may call it.

    No stored entry's stamp is below `cursor`, which is None if the table is empty. Every batch needs it, so it is kept
    in memory: call `read_cursors` at first, and after each write of a table's changes.
    """

    def __init__(self, store: Store, name: bytes) -> None:
        self._store = store
        self._entries = b"s" + name + b"e"
        self._queue = b"s" + name + b"q"
        self.cursor_key = b"s" + name + b"c"
        self.cursor: int | None = None

    def get(self, ids: Collection[int]) -> dict[int, Entry]:
        """Returns the entries that exist. Some may have expired, so compare their stamps."""
        values = self._store.get(self._keys(ids))
        return {id: _as_entry(value) for id, value in zip(ids, values, strict=True) if value is not None}

    def items(self, first_id: int = 0, read_at_once: int = _READ_AT_ONCE) -> Iterator[tuple[int, Entry]]:
        """Yields the entries in the order of their ids, including those that have expired and are still stored."""
        for id, value in self._scan(self._entries, first_id, read_at_once):
            yield id, _as_entry(value)

    def replace(self, id: int, entry: Entry, writes: Writes) -> None:
        """Adds to `writes` a new value for an entry that keeps its stamp."""
        writes[self._entries + _WORD.pack(id)] = _WORD.pack(entry[0]) + entry[1]

    def delete(self, id: int, writes: Writes) -> None:
        writes[self._entries + _WORD.pack(id)] = None

    def update(self, entries: Mapping[int, Entry], first_live: int, writes: Writes) -> list[int]:
        """Adds to `writes` a batch's entries, and the removal of some that have expired. Returns the ids of those.

        The stamps must be distinct, and greater than all before. Expiry looks at twice as many entries as are
        written, so it keeps up at any rate, and one batch's work is bounded however far the clock has jumped.
        """
        expired, cursor = self._expire(entries, first_live, writes)
        if entries:
            stamps, values = zip(*entries.values(), strict=True)
            queued = np.array([stamps, list(entries)], ">u8").T
            stamped = map(bytes.__add__, rows_as_bytes(queued[:, 0]), values)
            writes.update(zip(self._keys(entries), stamped, strict=True))
            queued = queued[queued[:, 0].argsort()]
            for start in range(0, len(queued), _QUEUED_A_PAGE):
                page = queued[start : start + _QUEUED_A_PAGE]
                writes[self._queue + _WORD.pack(int(page[-1, 0]))] = page.tobytes()
            if cursor is None:
                cursor = int(queued[0, 0])

        # It is written with any entry, even if it has not moved, since the changelog may lose its earlier writes.
        if entries or cursor != self.cursor:
            writes[self.cursor_key] = None if cursor is None else _WORD.pack(cursor)
        return expired

    def _keys(self, ids: Collection[int]) -> list[bytes]:
        keys = np.empty(len(ids), _ENTRY_KEY)
        keys["prefix"], keys["id"] = self._entries, np.fromiter(ids, np.uint64, len(ids))
        return rows_as_bytes(keys)

    def _expire(self, renewed: Collection[int], first_live: int, writes: Writes) -> tuple[list[int], int | None]:
        """Adds to `writes` the removal of some expired entries. Returns their ids, and the cursor after them."""
        if self.cursor is None or self.cursor >= first_live:
            return [], self.cursor
        due, cursor = self._dequeue(self.cursor, first_live, max(_LEAST_EXPIRY_BUDGET, 2 * len(renewed)), writes)
        stamps = {id: stamp for id, (stamp, _) in self.get({id for _, id in due if id not in renewed}).items()}
        # An entry that was written again since has a later stamp, and a later place in the queue.
        expired = [id for stamp, id in due if stamps.get(id) == stamp]
        writes.update({self._entries + _WORD.pack(id): None for id in expired})
        return expired, cursor

    def _dequeue(
        self, cursor: int, first_live: int, budget: int, writes: Writes
    ) -> tuple[list[tuple[int, int]], int | None]:
        """Returns up to `budget` stamps and ids that are due, and the next stamp if the queue has one."""
        due: list[tuple[int, int]] = []
        for last_stamp, page in self._scan(self._queue, cursor, _READ_AT_ONCE):
            for stamp, id in _QUEUED.iter_unpack(page):
                if stamp >= first_live or len(due) == budget:
                    return due, stamp
                if stamp >= cursor:
                    due.append((stamp, id))
            writes[self._queue + _WORD.pack(last_stamp)] = None
        return due, None

    def _scan(self, prefix: bytes, first: int, read_at_once: int) -> Iterator[tuple[int, bytes]]:
        start = prefix + _WORD.pack(first)
        while True:
            found = self._store.items_between(start, prefix + _PAST_ALL, read_at_once)
            for key, value in found:
                yield int.from_bytes(key[len(prefix) :]), value
            if len(found) < read_at_once:
                return
            start = found[-1][0] + b"\x00"


def read_cursors(store: Store, tables: Sequence[ExpiringTable]) -> None:
    for table, value in zip(tables, store.get([table.cursor_key for table in tables]), strict=True):
        table.cursor = None if value is None else int.from_bytes(value)


def _as_entry(value: bytes) -> Entry:
    return int.from_bytes(value[: _WORD.size]), value[_WORD.size :]
