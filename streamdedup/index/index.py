"""The index as a whole: its identity, its head, look-ups, and the one write that applies a batch.

The store holds a record under `d` + number for each document, `head`, `identity`, the rows of each batch whose
postings are still recent under `u` + number, and the buckets.
"""

from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdedup.arrays.fingerprints import SearchPlan
from streamdedup.arrays.kernels import Array
from streamdedup.errors import CorruptStateError, StateError
from streamdedup.formats import require_same
from streamdedup.index import expiry, timeline
from streamdedup.index.buckets import Buckets, Filed, Shelves
from streamdedup.index.changes import Changes
from streamdedup.index.latest import LatestRecords
from streamdedup.index.recent import Recent
from streamdedup.index.records import record_keys
from streamdedup.index.settings import IndexSettings
from streamdedup.index.store import Run, Store

_IDENTITY_KEY, _HEAD_KEY, _UNFILED, _PAST_UNFILED = b"identity", b"head", b"u", b"v"
_RECENT_SHARE_OF_MEMORY = 8  # For each of two tables: one that fills, and one that is being filed.
_LARGEST_TABLE = 128 << 20  # A batch may have to wait for one to be filed.
_LATEST_SHARE_OF_MEMORY = 16
_LEAST_SWEEP = 20_000
_SWEPT_FOR_EACH_WRITTEN = 8
_BUCKETS_A_RECORD = 8


class Head(msgspec.Struct, frozen=True):
    """Where the index stands. It is part of every write, so it always describes the data beside it."""

    clock: int = 0
    last_number: int = 0
    filed: int = 0
    documents: int = 0
    position: bytes = b""
    swept: expiry.Progress = msgspec.field(default_factory=expiry.Progress)


class _Filing(NamedTuple):
    """A full table, which serves look-ups until a thread has `written` it into RocksDB and the head says so."""

    table: Recent
    through: int
    written: Future[None]


class Index:
    """For one thread at a time, except for `read_filed`."""

    def __init__(
        self, state: Path, settings: IndexSettings, identity: Mapping[str, str], plan: SearchPlan, journal: bool
    ) -> None:
        self.window = timeline.in_milliseconds(settings.window)
        self._table_bytes = min(settings.memory // _RECENT_SHARE_OF_MEMORY, _LARGEST_TABLE)
        self._latest_bytes = settings.memory // _LATEST_SHARE_OF_MEMORY
        self.store = Store(state / "index", settings.memory - 2 * self._table_bytes - self._latest_bytes, journal)
        self._identity, self._plan, self._shelves = dict(identity), plan, Shelves(self.store, plan)
        self._filer = ThreadPoolExecutor(1, "filing")
        self._filing: _Filing | None = None
        self._recent: Recent
        self._unswept_writes = 0
        try:
            self._load()
        except BaseException:
            self.store.close()
            raise

    @property
    def first_live_number(self) -> int:
        return timeline.first_live_number(self.head.clock, self.window)

    def memory_bytes(self) -> int:
        return self.store.memory_bytes() + self._latest_bytes + self._table_bytes * (2 if self._filing else 1)

    def read_filed(self, keys: Array) -> Filed:
        """The slow half of a look-up, which any thread may do ahead of time."""
        return self._shelves.read(keys, self.head.filed)

    def look_up(self, filed: Filed, slots: Array) -> Buckets:
        if filed.through != self.head.filed:  # Otherwise it can differ from RocksDB only in what has expired.
            filed = self.read_filed(filed.keys)
        tables = [self._filing.table, self._recent] if self._filing else [self._recent]
        return Buckets(slots, *self._shelves.join(filed, tables))

    def records(self, numbers: Array) -> list[bytes]:
        """Of documents that have not expired. Empty for one that was forgotten."""
        at_hand = self._latest.get(numbers.tolist())
        stored = iter(self.store.get(record_keys(numbers[[record is None for record in at_hand]])))
        return [record or next(stored) or b"" for record in at_hand]

    def apply(self, changes: Changes, position: bytes, is_new: Array | None = None) -> None:
        """`is_new` tells which of the added keys were found to have no bucket, which spares looking again."""
        last_number = self.head.last_number
        if changes.last_number < last_number or (changes.records and changes.numbers[0] <= last_number):
            raise StateError("these changes are older than the index; apply each batch once, before deciding the next")
        self._end_filing(waits=False)
        if self._recent.count + len(changes.records) > self._recent.capacity:
            self._turn_over(room_for=len(changes.records))
        forgotten = self._present(changes)
        head = replace(
            self.head,
            clock=max(self.head.clock, changes.clock),
            last_number=changes.last_number,
            documents=self.head.documents + len(changes.records) - len(forgotten),
            position=position,
        )
        if changes.records:
            rows, rows_key = changes.rows(), _UNFILED + changes.last_number.to_bytes(8)
            keys, values = [*record_keys(changes.numbers), rows_key], [*changes.records, rows.tobytes()]
            self._write(head, keys, values, record_keys(forgotten))
            self._recent.add(rows, [rows_key], is_new)
            self._latest.add(changes.numbers.tolist(), changes.records)
            self._unswept_writes += changes.keys.size
        else:
            self._write(head, [], [], record_keys(forgotten))
        self._latest.drop(forgotten)

    def file_recent(self) -> None:
        """Moves all recent postings into RocksDB now."""
        self._end_filing(waits=True)
        self._start_filing()
        self._end_filing(waits=True)

    def sweep(self) -> None:
        """Deletes some of what has expired. The work allowed follows the work written, so it keeps up at any rate."""
        self._end_filing(waits=False)
        if self._recent.count and self._recent.chains.postings[0, 0] < self.first_live_number:
            self._turn_over()
        else:
            self._delete_expired()

    def clear(self) -> None:
        with suppress(StateError):  # What it could not write is about to be deleted.
            self._end_filing(waits=True)
        self._filing = None
        self.store.clear()
        self._load()

    def close(self) -> None:
        with closing(self.store), self._filer:
            try:
                self._end_filing(waits=True)
            finally:
                self._filing = None

    def _turn_over(self, room_for: int = 0) -> None:
        """Sweeps between one filing and the next, however closely they follow each other."""
        self._end_filing(waits=True)
        self._delete_expired()
        self._start_filing(room_for)

    def _start_filing(self, room_for: int = 0) -> None:
        if self._recent.count:
            buckets = self._shelves.changed_buckets(self.head.filed, self._recent, self.first_live_number)
            try:
                written = self._filer.submit(self._file, buckets)
            except RuntimeError:  # Executors take no more work once the program's main thread has ended.
                written = Future()
                self._file(buckets)
                written.set_result(None)
            self._filing = _Filing(self._recent, self.head.last_number, written)
        self._recent = self._new_table(room_for)

    def _file(self, buckets: Iterator[Run]) -> None:
        self.store.flush()  # Records go to disk first, so that no posting outlives its record.
        self.store.ingest(buckets)

    def _end_filing(self, waits: bool) -> None:
        """One that has failed raises again each time."""
        if (filing := self._filing) and (waits or filing.written.done()):
            filing.written.result()
            self._write(replace(self.head, filed=filing.through), [], [], filing.table.stored_under)
            self._filing = None

    def _delete_expired(self) -> None:
        """Buckets wait until filing has ended, since it could renew one just as it is deleted."""
        budget = max(_LEAST_SWEEP, _SWEPT_FOR_EACH_WRITTEN * self._unswept_writes)
        head, posting_bytes = self.head, 8 * (1 + self._plan.sketch_words)
        budgets = budget // _BUCKETS_A_RECORD, 0 if self._filing else budget
        found = expiry.find_expired(self.store, head.swept, head.clock, self.window, posting_bytes, *budgets)
        if found:
            self._unswept_writes = self._unswept_writes if self._filing else 0
            head = replace(head, documents=head.documents - len(found.records), swept=found.progress)
            self._write(head, [], [], found.records + found.buckets)

    def _write(self, head: Head, keys: list[bytes], values: list[bytes], deleted: list[bytes]) -> None:
        self.store.write([*keys, _HEAD_KEY], [*values, msgspec.msgpack.encode(head)], deleted)
        self.head = head

    def _present(self, changes: Changes) -> list[int]:
        """Those of the forgotten numbers that there is a record for."""
        numbers = sorted(set(changes.forgotten))
        is_added = np.isin(np.array(numbers, np.uint64), changes.numbers) if numbers else ()
        known = zip(numbers, self.store.get(record_keys(numbers)), is_added, strict=True)
        return [number for number, record, added in known if record or added]

    def _new_table(self, room_for: int) -> Recent:
        key_count = len(self._plan.key_rewards)
        capacity = max(Recent.capacity_in(self._table_bytes, key_count), room_for, 1)
        return Recent(capacity, key_count, self._plan.sketch_words)

    def _load(self) -> None:
        self.head, self._latest = self._claim(), LatestRecords(self._latest_bytes)
        width = 1 + self._plan.sketch_words + len(self._plan.key_rewards)
        unfiled = dict(self.store.items_between(_UNFILED, _PAST_UNFILED, limit=1 << 62))
        rows = np.frombuffer(b"".join(unfiled.values()), "<u8").reshape(-1, width)
        self._recent = self._new_table(len(rows))
        if unfiled:
            self._recent.add(rows, list(unfiled), None)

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
