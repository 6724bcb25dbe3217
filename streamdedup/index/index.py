"""The index as a whole: look-ups, the one write that applies a batch, and the upkeep that follows from writes.

The store holds `identity`, `head`, a record under `d` + number for each document, the rows of each batch whose
postings are still buffered under `w` + number + words in a row, and the buckets. Other parts keep entries of their own
there, through `Changes.writes`: corrections under `c`, what the judge has learned of the feed under `f`, the decision
log under `l`, and stories under `s`. Changes that write `r` may be a step of a rewrite: see rewrite.py.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from streamdedup.compat import ROW_PREFIXES, upgrade_records
from streamdedup.errors import StateError
from streamdedup.index.buckets import BucketReader, Buckets, StoredBuckets, distinct_keys
from streamdedup.index.changes import Changes, padded
from streamdedup.index.clock import Clock
from streamdedup.index.expiry import Sweeper
from streamdedup.index.head import HEAD_KEY, IDENTITY_KEY, Head, read_head, remembered_window
from streamdedup.index.key_filter import KeyFilter
from streamdedup.index.records import RecordCache, number_of, record_keys
from streamdedup.index.settings import DEFAULT_WINDOW, IndexSettings, milliseconds_in
from streamdedup.index.store import Access, Run, Store
from streamdedup.index.write_buffer import WriteBuffer
from streamdedup.kernels.fingerprints import SearchPlan
from streamdedup.kernels.jit import Array

_ROWS, _PAST_ROWS = b"w", b"x"
REWRITE_KEY = b"r"
FIRST_BUCKET = b"\x80"
_TEXT_KEYS = b"c", b"t"  # All that can hold text lies between these.
_FILTER_FILE = "key-filter"
_BUFFER_SHARE_OF_MEMORY = 8  # For each of two buffers: one that fills, and one that is being flushed.
_LARGEST_BUFFER = 128 << 20  # A batch may have to wait for one to be flushed.
_CACHE_SHARE_OF_MEMORY = 16
_FILTER_SHARE_OF_MEMORY = 16
_LARGEST_FILTER = 256 << 20  # It is written out after each flush.
_LEAST_SWEEP = 20_000
_SWEPT_FOR_EACH_WRITTEN = 8
_BUCKETS_A_RECORD = 8


class Shape(NamedTuple):
    """How the index is searched, and how many keys each document has, and how a record's id is hashed."""

    plan: SearchPlan
    key_count: int
    hash_ids: Callable[[list[str]], Array]


class _Flush(NamedTuple):
    """A full buffer, which serves look-ups until a thread has `written` it to RocksDB and the head says so."""

    buffer: WriteBuffer
    through: int
    written: Future[None]


class Index:
    """Any thread may call `read_buckets` at any time. Other reads may overlap each other, but not a write.

    `window` is in milliseconds. A directory with a log of its own remembers it, unless `settings` name one.
    """

    def __init__(
        self, state: Path, settings: IndexSettings, identity: Mapping[str, str], shape: Shape, access: Access
    ) -> None:
        self._buffer_bytes = min(settings.memory // _BUFFER_SHARE_OF_MEMORY, _LARGEST_BUFFER)
        self._cache_bytes = settings.memory // _CACHE_SHARE_OF_MEMORY
        self._filter_bytes = min(settings.memory // _FILTER_SHARE_OF_MEMORY, _LARGEST_FILTER)
        own_bytes = 2 * self._buffer_bytes + self._cache_bytes + self._filter_bytes
        self.store = Store(state / "index", settings.memory - own_bytes, access)
        self._identity, self._shape = dict(identity), shape
        self._flusher = ThreadPoolExecutor(1, "flush")
        self._flush: _Flush | None = None
        self._compactor = ThreadPoolExecutor(1, "compact")
        self._compaction: tuple[int, Future[None]] | None = None
        self._unswept_writes = 0
        self._buffer: WriteBuffer
        self._cache: RecordCache
        self._reader: BucketReader
        self.clock: Clock
        try:
            self.head = read_head(self.store, identity)
            remembers = settings.window is DEFAULT_WINDOW and access is not Access.UNLOGGED
            self.window = remembered_window(self.store, self.head) if remembers else milliseconds_in(settings.window)
            self._load()
        except BaseException:
            self.store.close()
            raise

    @property
    def posting_bytes(self) -> int:
        return 8 * self._row_words(0)

    def memory_bytes(self) -> int:
        buffer_bytes = self._buffer_bytes * (2 if self._flush else 1)
        return self.store.memory_bytes() + self._cache_bytes + self._filter_bytes + buffer_bytes

    def read_buckets(self, keys: Array) -> StoredBuckets:
        """Does the slow half of a look-up, ahead of time. `keys` come from `distinct_keys`."""
        return self._reader.read(keys, self.head.flushed)

    def look_up(self, stored: StoredBuckets, slots: Array) -> Buckets:
        """Brings buckets that were read ahead up to date."""
        self.store.require_open()
        if stored.through != self.head.flushed:  # Otherwise it can differ from RocksDB only in what has expired.
            stored = self.read_buckets(stored.keys)
        buffers = [self._flush.buffer, self._buffer] if self._flush else [self._buffer]
        return Buckets(slots, *self._reader.complete(stored, buffers))

    def numbers_under(self, key: Array) -> list[int]:
        """Returns the numbers in one key's bucket, newest first. The key is an array of one."""
        keys, slots = distinct_keys(key[:, None])
        numbers: list[int] = self.look_up(self.read_buckets(keys), slots).postings[::-1, 0].tolist()
        return numbers

    def records(self, numbers: Sequence[int]) -> list[bytes]:
        """Returns the records of documents that have not expired. A forgotten one's is empty."""
        cached = self._cache.get(numbers)
        missing = [number for number, record in zip(numbers, cached, strict=True) if record is None]
        stored = iter(self.store.get(record_keys(missing)) if missing else [])
        records = [record or next(stored) or b"" for record in cached]
        return upgrade_records(records, numbers, self._shape.hash_ids)

    def clock_after(self, changes: Changes) -> Clock:
        """Returns the clock as it will stand. Raises `StateError` for changes that were applied already."""
        last_number = self.head.last_number
        has_additions = changes.records or len(changes.memos)
        ends_too_early = changes.last_number <= last_number if has_additions else changes.last_number < last_number
        if ends_too_early or (changes.records and changes.numbers[0] <= last_number):
            raise StateError("these changes are older than the index; apply each batch once, before deciding the next")
        return Head(changes.clock, changes.last_number, clock_state=changes.clock_state).read_clock(self.window)

    def apply(self, changes: Changes, clock: Clock, position: bytes) -> None:
        """Writes the changes and the caller's position, all or nothing. `clock` comes from `clock_after`."""
        self._end_flush(waits=False)
        rows = changes.rows_to_file(self._row_words(self._shape.key_count))
        if self._buffer.count + len(rows) > self._buffer.capacity:
            self._swap_buffers(room_for=len(rows))
        forgotten = self._present(changes)
        puts = {key: value for key, value in changes.writes.items() if value is not None}
        restored = self._take_rewritten(puts, rows, changes) if REWRITE_KEY in puts else 0
        head = replace(
            self.head,
            clock=changes.clock,
            clock_state=changes.clock_state,
            last_number=changes.last_number,
            documents=self.head.documents + len(changes.records) + restored - len(forgotten),
            position=position,
        )
        keys, values = list(puts), list(puts.values())
        deleted = [key for key, value in changes.writes.items() if value is None]
        if forgotten:
            deleted += record_keys(forgotten)
        if len(rows):
            rows_key = _ROWS + changes.last_number.to_bytes(8) + rows.shape[1].to_bytes(4)
            keys += [*record_keys(changes.numbers), rows_key]
            values += [*changes.records, rows.tobytes()]
            self._write(head, keys, values, deleted)
            self._buffer.add(rows, [rows_key], changes.notes.is_new if changes.notes else None)
            self._cache.add(changes.numbers.tolist(), changes.records)
            self._unswept_writes += changes.keys.size + len(changes.memos)
        else:
            self._write(head, keys, values, deleted)
        self._cache.remove(forgotten)
        self.clock = clock

    def flush(self) -> None:
        """Moves all buffered postings into RocksDB's buckets, and puts everything on disk. Blocks until it is done."""
        self._end_flush(waits=True)
        self._start_flush()
        self._end_flush(waits=True)
        self.store.flush()

    def flush_through(self, number: int) -> None:
        """Makes sure that every posting up to this number is in RocksDB's buckets, and that no flush is under way."""
        self._end_flush(waits=True)
        if self._buffer.count and self._buffer.first_number <= number:
            self.flush()

    def compact_after(self, purge: int) -> None:
        """Sees to it, in the background, that the files lose what was deleted before the purge with this number."""
        if self._compaction and self._compaction[1].done():
            (compacted, finished), self._compaction = self._compaction, None
            finished.result()
            self._write(replace(self.head, compacted=compacted), [], [], [])
        if purge > self.head.compacted and not self._compaction:
            self._compaction = purge, self._compactor.submit(self.store.compact, *_TEXT_KEYS)

    def sweep(self) -> None:
        """Deletes some of what has expired. The work allowed follows the work written, so it keeps up at any rate."""
        self._end_flush(waits=False)
        if self._buffer.count and self._buffer.first_number < self.clock.first_live:
            self._swap_buffers()
        else:
            self._delete_expired()

    def clear(self) -> None:
        with suppress(StateError):  # What it could not write is about to be deleted.
            self._end_flush(waits=True)
        self._flush = None
        self._stop_compacting()
        self.store.clear()
        self._reader.key_filter.discard_file()
        self.head = read_head(self.store, self._identity)
        self._load()

    def close(self) -> None:
        with closing(self.store), self._flusher, self._compactor:
            try:
                self._end_flush(waits=True)
            finally:
                self._flush = None
                self._stop_compacting()

    def _stop_compacting(self) -> None:
        compaction, self._compaction = self._compaction, None
        if compaction and not compaction[1].done():
            with suppress(StateError):
                self.store.cancel_compaction()
            wait([compaction[1]])

    def _take_rewritten(self, puts: dict[bytes, bytes], rows: Array, changes: Changes) -> int:
        """Readies the index for a step of a purge. Returns how many of the step's records the index does not have.

        Each bucket in `puts` holds older postings, and is joined there to what is stored. `rows` come with the step.
        """
        numbers = {number_of(key) for key in puts if key.startswith(b"d")} - set(changes.numbers.tolist())
        for key in record_keys(list(numbers.intersection(changes.forgotten))):
            del puts[key]
        restored = self.store.get(record_keys(list(numbers.difference(changes.forgotten)))).count(None)

        keys = [key for key in puts if key >= FIRST_BUCKET]
        if not keys:
            return restored
        # Look-ups take RocksDB's postings only up to `flushed`, so that must cover these, and none of the `rows`.
        through = int(rows[:, 0].min()) - 1 if len(rows) else changes.last_number
        size, added = self.posting_bytes, []
        self.flush_through(max(_number_in(puts[key][-size:]) for key in keys))
        if not self._buffer.count:
            self.head = replace(self.head, flushed=max(self.head.flushed, through))
        for key, stored in zip(keys, self.store.get(keys), strict=True):
            older = puts.pop(key)
            if not (stored and older in stored):
                postings = {each[at : at + size] for each in (older, stored or b"") for at in range(0, len(each), size)}
                puts[key] = b"".join(sorted(postings, key=_number_in)[-self._shape.plan.bucket_size :])
                added.append(key)
        if added:
            self._reader.key_filter.add(np.frombuffer(b"".join(added), ">u8").astype(np.uint64))
            self._reader.key_filter.discard_file()
        return restored

    def _swap_buffers(self, room_for: int = 0) -> None:
        """Starts flushing the buffer. Sweeps first, since buckets are never swept during a flush."""
        self._end_flush(waits=True)
        self._delete_expired()
        self._start_flush(room_for)

    def _start_flush(self, room_for: int = 0) -> None:
        if self._buffer.count:
            buckets = self._reader.changed_buckets(self.head.flushed, self._buffer, self.clock.first_live)
            try:
                written = self._flusher.submit(self._write_buckets, buckets, self.head)
            except RuntimeError:  # Executors take no more work once the program's main thread has ended.
                written = Future()
                self._write_buckets(buckets, self.head)
                written.set_result(None)
            self._flush = _Flush(self._buffer, self.head.last_number, written)
        self._buffer = self._new_buffer(room_for)

    def _write_buckets(self, buckets: Iterator[Run], head: Head) -> None:
        """Runs in the flush thread. `head` is as it stood when the flush began."""
        self.store.flush()  # Records go to disk first, so that no posting outlives its record.
        self.store.ingest(buckets)
        self._reader.key_filter.save(head.flushed, head.last_number)

    def _end_flush(self, waits: bool) -> None:
        """Records a finished background flush. If it failed, raises its error, now and on every later call."""
        flush = self._flush
        if flush and (waits or flush.written.done()):
            flush.written.result()
            self._write(replace(self.head, flushed=flush.through), [], [], flush.buffer.batch_keys)
            self._flush = None

    def _delete_expired(self) -> None:
        """Leaves buckets alone during a flush, which could renew one just as it is deleted."""
        budget = max(_LEAST_SWEEP, _SWEPT_FOR_EACH_WRITTEN * self._unswept_writes)
        sweeper = Sweeper(self.store, self._reader.key_filter, self.window, self.posting_bytes)
        most_buckets = 0 if self._flush else budget
        found = sweeper.find(self.head.swept, self.clock.first_live, budget // _BUCKETS_A_RECORD, most_buckets)
        if found:
            head = replace(self.head, documents=self.head.documents - len(found.records), swept=found.progress)
            self._write(head, [], [], found.records + found.buckets)
            if most_buckets:
                self._unswept_writes = 0

    def _write(self, head: Head, keys: list[bytes], values: list[bytes], deleted: list[bytes]) -> None:
        """Writes the identity too, so that an older directory takes today's format with its first change."""
        head = replace(head, window=self.window)
        own_values = msgspec.json.encode(self._identity), msgspec.msgpack.encode(head)
        self.store.write([*keys, IDENTITY_KEY, HEAD_KEY], [*values, *own_values], deleted)
        self.head = head

    def _present(self, changes: Changes) -> list[int]:
        """Returns those of the forgotten numbers that have a record, or are about to."""
        if not changes.forgotten:
            return []
        numbers, added = sorted(set(changes.forgotten)), set(changes.numbers.tolist())
        stored = self.store.get(record_keys(numbers))
        return [number for number, record in zip(numbers, stored, strict=True) if record or number in added]

    def _row_words(self, key_count: int) -> int:
        return 1 + self._shape.plan.sketch_words + key_count

    def _new_buffer(self, room_for: int) -> WriteBuffer:
        capacity = max(WriteBuffer.capacity_in(self._buffer_bytes, self._shape.key_count), room_for, 1)
        return WriteBuffer(capacity, self._shape.key_count, self._shape.plan.sketch_words)

    def _load(self) -> None:
        """Rebuilds what lives in memory."""
        self.clock, self._cache = self.head.read_clock(self.window), RecordCache(self._cache_bytes)
        key_filter = KeyFilter(self.store.path / _FILTER_FILE, self._filter_bytes, self.head.flushed)
        self._reader = BucketReader(self.store, key_filter, self._shape.plan)
        batches = dict(self.store.items_between(min(ROW_PREFIXES), _PAST_ROWS, limit=1 << 62))
        tables = []
        for key, value in batches.items():
            if key.startswith(_ROWS):
                width = int.from_bytes(key[-4:])
            else:
                width = self._row_words(len(self._shape.plan.key_rewards) + ROW_PREFIXES[key[:1]])
            rows = np.frombuffer(value, "<u8").reshape(-1, width)
            tables.append(padded(rows, self._row_words(self._shape.key_count)))
        self._buffer = self._new_buffer(sum(map(len, tables)))
        if tables:
            self._buffer.add(np.concatenate(tables), list(batches))


def _number_in(posting: bytes) -> int:
    return int.from_bytes(posting[:8], "little")
