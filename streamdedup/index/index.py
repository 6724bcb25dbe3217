"""The index as a whole: its identity, its head, look-ups, and the one write that applies a batch.

The store holds a record under `d` + number for each document, `head`, `identity`, the rows of each batch whose
postings are still recent under `u` + number, and the buckets.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdedup.compiled import Array
from streamdedup.errors import CorruptStateError, StateError
from streamdedup.fingerprints import SearchPlan
from streamdedup.identity import require_same
from streamdedup.index import expiry, timeline
from streamdedup.index.buckets import Buckets, Shelves
from streamdedup.index.changes import Changes
from streamdedup.index.recent import Recent
from streamdedup.index.records import record_keys
from streamdedup.index.settings import IndexSettings
from streamdedup.index.store import Store

_IDENTITY_KEY, _HEAD_KEY, _UNFILED, _PAST_UNFILED = b"identity", b"head", b"u", b"v"
_RECENT_SHARE_OF_MEMORY = 8
_LEAST_SWEEP = 20_000
_SWEPT_FOR_EACH_WRITTEN = 8


class Head(msgspec.Struct, frozen=True):
    """Where the index stands. It is part of every write, so it always describes the data beside it."""

    clock: int = 0
    last_number: int = 0
    filed: int = 0
    documents: int = 0
    position: bytes = b""
    swept: expiry.Progress = msgspec.field(default_factory=expiry.Progress)


class Index:
    def __init__(
        self, state: Path, settings: IndexSettings, identity: Mapping[str, str], plan: SearchPlan, journal: bool
    ) -> None:
        self.window = timeline.in_milliseconds(settings.window)
        self.recent_bytes = settings.memory // _RECENT_SHARE_OF_MEMORY
        self.store = Store(state / "index", settings.memory - self.recent_bytes, journal)
        self._identity, self._plan = dict(identity), plan
        self._unswept_writes = 0
        try:
            self._load()
        except BaseException:
            self.store.close()
            raise

    @property
    def first_live_number(self) -> int:
        return timeline.first_live_number(self.head.clock, self.window)

    def look_up(self, keys: Array) -> Buckets:
        return self._shelves().look_up(keys)

    def records(self, numbers: Sequence[int] | Array) -> list[bytes | None]:
        """None for a document that was forgotten or swept."""
        return self.store.get(record_keys(numbers))

    def apply(self, changes: Changes, position: bytes, is_new: Array | None = None) -> None:
        """`is_new` tells which of the added keys were found to have no bucket, which spares looking again."""
        last_number = self.head.last_number
        if changes.last_number < last_number or (changes.records and changes.numbers[0] <= last_number):
            raise StateError("these changes are older than the index; apply each batch once, before deciding the next")
        if self._recent.count + len(changes.records) > self._recent.capacity:
            self.file_recent(room_for=len(changes.records))
        forgotten = self._present(changes)
        head = replace(
            self.head,
            clock=max(self.head.clock, changes.clock),
            last_number=changes.last_number,
            documents=self.head.documents + len(changes.records) - len(forgotten),
            position=position,
        )
        if not changes.records:
            self._write(head, [], [], record_keys(forgotten))
            return
        rows, rows_key = changes.rows(), _UNFILED + changes.last_number.to_bytes(8)
        keys, values = [*record_keys(changes.numbers), rows_key], [*changes.records, rows.tobytes()]
        self._write(head, keys, values, record_keys(forgotten))
        self._note_recent(rows_key, rows, is_new)
        self._unswept_writes += changes.keys.size

    def file_recent(self, room_for: int = 0) -> None:
        """Moves the recent postings into RocksDB. Records go to disk first, so that no posting outlives its record."""
        if self._recent.count:
            self.store.flush()
            self.store.ingest(self._shelves().changed_buckets(self.first_live_number))
            self._write(replace(self.head, filed=self.head.last_number), [], [], self._unfiled_keys)
        self._start_recent(room_for)

    def sweep(self) -> None:
        """Deletes some of what has expired. The work allowed follows the work written, so it keeps up at any rate."""
        if self._recent.count and self._recent.chains.postings[0, 0] < self.first_live_number:
            self.file_recent()
        budget = max(_LEAST_SWEEP, _SWEPT_FOR_EACH_WRITTEN * self._unswept_writes)
        head, posting_bytes = self.head, 8 * (1 + self._plan.sketch_words)
        found = expiry.find_expired(self.store, head.swept, head.clock, self.window, posting_bytes, budget)
        if found:
            self._unswept_writes = 0
            head = replace(head, documents=head.documents - len(found.records), swept=found.progress)
            self._write(head, [], [], found.records + found.buckets)

    def clear(self) -> None:
        self.store.clear()
        self._load()

    def _shelves(self) -> Shelves:
        return Shelves(self.store, self._recent, self.head.filed, self._plan)

    def _write(self, head: Head, keys: list[bytes], values: list[bytes], deleted: list[bytes]) -> None:
        self.store.write([*keys, _HEAD_KEY], [*values, msgspec.msgpack.encode(head)], deleted)
        self.head = head

    def _present(self, changes: Changes) -> list[int]:
        """Those of the forgotten numbers that there is a record for."""
        numbers = sorted(set(changes.forgotten))
        is_added = np.isin(np.array(numbers, np.uint64), changes.numbers) if numbers else ()
        known = zip(numbers, self.records(numbers), is_added, strict=True)
        return [number for number, record, added in known if record or added]

    def _start_recent(self, room_for: int) -> None:
        key_count = len(self._plan.key_rewards)
        capacity = max(Recent.capacity_in(self.recent_bytes, key_count), room_for, 1)
        self._recent = Recent(capacity, key_count, self._plan.sketch_words)
        self._unfiled_keys: list[bytes] = []

    def _note_recent(self, rows_key: bytes, rows: Array, is_new: Array | None) -> None:
        postings, keys = np.hsplit(rows, [1 + self._plan.sketch_words])
        self._recent.add(postings, keys.copy(), np.zeros(keys.shape, np.bool_) if is_new is None else is_new)
        self._unfiled_keys.append(rows_key)

    def _load(self) -> None:
        self.head = self._claim()
        width = 1 + self._plan.sketch_words + len(self._plan.key_rewards)
        unfiled = self.store.items_between(_UNFILED, _PAST_UNFILED, limit=1 << 62)
        rows = np.frombuffer(b"".join([value for _, value in unfiled]), "<u8").reshape(-1, width)
        self._start_recent(len(rows))
        if unfiled:
            self._note_recent(unfiled[-1][0], rows, None)
            self._unfiled_keys = [key for key, _ in unfiled]

    def _claim(self) -> Head:
        """Marks a new store as ours, or checks that an old one is."""
        where = f"state directory {self.store.path.parent}"
        identity, head = self.store.get([_IDENTITY_KEY, _HEAD_KEY])
        if identity is None:
            if self.store.items_between(b"", b"\xff" * 9, 1):
                raise StateError(f"{where} holds another program's database; choose another --state")
            self.store.write([_IDENTITY_KEY], [msgspec.json.encode(self._identity)])
            return Head()
        try:
            stored = msgspec.json.decode(identity, type=dict[str, str])
            require_same(stored, self._identity, where, "go back to that, or use a new --state")
            return msgspec.msgpack.decode(head, type=Head) if head else Head()
        except msgspec.DecodeError as error:
            raise CorruptStateError(f"{where} is damaged ({error}); delete it") from None
