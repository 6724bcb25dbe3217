"""RocksDB, tuned for look-ups of small keys, with its failures turned into ours.

One column family holds everything, so that a write batch is atomic even without a write-ahead log.
"""

import contextlib
import ctypes
import enum
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import rocksdict

from streamdedup.errors import CorruptStateError, StateError
from streamdedup.index.folders import make_private

_LARGEST_WRITE_BUFFER = 16 << 20
_FILES_MERGED_AT_ONCE = 16
_MEMORY_A_KEY = 3  # Its filter and index take about two bytes, in a cache that must hold data too.
_RECORD_BLOCK, _BUCKET_BLOCK = 16 << 10, 4 << 10  # Larger blocks compress better and sooner, but are slower to read.
# A block holds only a few articles, so each file gets a dictionary, sampled from its first few megabytes.
_COMPRESSION = "{level=3;max_dict_bytes=131072;max_dict_buffer_bytes=8388608}"
_IN_PARTS = "{partition_filters=true;index_type=kTwoLevelIndexSearch;metadata_block_size=16384}"

PAST_ALL_KEYS = b"\xff" * 9
Run = tuple[Sequence[bytes], Sequence[bytes]]  # Keys in order, and their values.
Writes = dict[bytes, bytes | None]  # Keys and their new values. None deletes the key.


class Access(enum.Enum):
    LOGGED = enum.auto()  # A write survives a crash of the process at once.
    UNLOGGED = enum.auto()  # A crash rolls back to an earlier write, so the caller needs a log of its own.
    READ_ONLY = enum.auto()


class Store:
    """Any thread may read and write. Every failure is raised as a `StateError`."""

    _opened: ClassVar[weakref.WeakSet["Store"]] = weakref.WeakSet()
    _first_process: ClassVar[int | None] = None

    def __init__(self, path: Path, memory: int, access: Access) -> None:
        Store._first_process = Store._first_process or os.getpid()
        self.require_same_process()
        self.path, self.is_read_only = path, access is Access.READ_ONLY
        self._memory = memory
        self._write_options = rocksdict.WriteOptions()
        self._write_options.disable_wal = access is Access.UNLOGGED  # type: ignore[method-assign, assignment]
        self._db: Any = None
        Store._opened.add(self)
        self._open()

    @staticmethod
    def is_forked() -> bool:
        """Tells whether this process was forked from one that had used RocksDB, whose threads a fork does not copy."""
        return Store._first_process not in (None, os.getpid())

    @staticmethod
    def require_same_process() -> None:
        if Store.is_forked():
            raise StateError(
                "this process was forked after an index was opened, and RocksDB does not survive a fork; "
                "open indexes only after forking, or use multiprocessing's 'spawn' or 'forkserver' start method"
            )

    @staticmethod
    def abandon_inherited() -> None:
        """Runs in a forked child. It leaks the parent's databases on purpose, since freeing one would hang."""
        for store in Store._opened:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(store._db))

    def require_open(self) -> None:
        self.require_same_process()
        if self._db is None:
            raise StateError("the index is closed")

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        with self._failures():
            return self._db.get(keys) if keys else []

    def items_between(self, start: bytes, end: bytes, limit: int, backwards: bool = False) -> list[tuple[bytes, bytes]]:
        """Returns the first `limit` entries from `start` up to but not including `end`, or the last `backwards`."""
        if limit <= 0:
            return []
        options: Any = rocksdict.ReadOptions()  # Must outlive the iterator, which borrows its bound.
        options.fill_cache(False)
        options.set_iterate_upper_bound(end)
        found: list[tuple[bytes, bytes]] = []
        with self._failures():
            cursor = self._db.iter(options)
            try:
                cursor.seek_to_last() if backwards else cursor.seek(start)
                while cursor.valid() and (key := cursor.key()) >= start:  # rocksdict ignores a lower bound.
                    found.append((key, cursor.value()))
                    if len(found) >= limit:
                        break
                    cursor.prev() if backwards else cursor.next()
                cursor.status()
            finally:
                del cursor  # A live iterator keeps the directory locked after `close`.
        return found

    def write(self, keys: Iterable[bytes], values: Iterable[bytes], deleted: Iterable[bytes] = ()) -> None:
        """Puts, then deletes, all or nothing."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        _run_all(map(batch.put, keys, values))
        _run_all(map(batch.delete, deleted))
        with self._failures():
            self._db.write(batch, self._write_options)

    def delete_ranges(self, ranges: Iterable[tuple[bytes, bytes]]) -> None:
        """Deletes the keys from each start up to its end, all or nothing."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        for start, end in ranges:
            batch.delete_range(start, end)
        with self._failures():
            self._db.write(batch, self._write_options)

    def ingest(self, runs: Iterable[Run]) -> None:
        """Adds keys and values, given in order, as one new file: on disk at once, all or nothing."""
        path, is_empty = self.path / "incoming", True
        writer: Any = rocksdict.SstFileWriter(self._bucket_options)
        moving = rocksdict.IngestExternalFileOptions()
        moving.set_move_files(True)
        with self._failures():
            path.unlink(missing_ok=True)  # A crash can leave it linked to a live file.
            writer.open(str(path))
            for keys, values in runs:
                _run_all(map(writer.__setitem__, keys, values))
                is_empty = is_empty and not keys
            if not is_empty:
                writer.finish()
                _read_through(path)
                self._db.ingest_external_file([str(path)], moving)
        self._fit_filters()

    def disk_bytes(self) -> int:
        """Counts what is on its way to the disk too, or a small index would seem to take no space."""
        return self._property("rocksdb.total-sst-files-size") + self._property("rocksdb.cur-size-all-mem-tables")

    def memory_bytes(self) -> int:
        return self._property("rocksdb.size-all-mem-tables") + self._property("rocksdb.block-cache-usage")

    def flush(self) -> None:
        with self._failures():
            self._db.flush()

    def compact(self, start: bytes | None = None, end: bytes | None = None) -> None:
        """Rewrites the files of a range of keys without what was deleted or replaced. Blocks until it is done."""
        with self._failures():
            self._db.compact_range(start, end)

    def cancel_compaction(self) -> None:
        """Makes `compact` return soon in another thread. The store can then only be closed."""
        self.flush()
        self._is_cancelled = True
        with self._failures():
            self._db.cancel_all_background(False)

    def close(self) -> None:
        if self._db is not None:
            with self._failures():
                try:
                    if not self._is_cancelled:  # Its last flush would be refused, and dropping it closes it too.
                        self._db.close()
                finally:
                    self._db = None

    def clear(self) -> None:
        with contextlib.suppress(StateError):  # Whatever could not be flushed is about to be deleted.
            self.close()
        try:
            rocksdict.Rdict.destroy(str(self.path), rocksdict.Options(raw_mode=True))
        except Exception as error:
            raise self._explained(error) from None
        self._open()

    def _open(self) -> None:
        options = _options(self._memory, _RECORD_BLOCK)
        self._bucket_options = _options(self._memory, _BUCKET_BLOCK)
        self._bucket_options.set_compression_type(rocksdict.DBCompressionType.none())  # Hashes do not compress.
        if self.is_read_only and not self.path.exists():
            raise StateError(f"state directory {self.path.parent} holds no index to read; check --state")
        access = rocksdict.AccessType.read_only() if self.is_read_only else rocksdict.AccessType.read_write()
        try:
            if not self.is_read_only:
                make_private(self.path)
            if not (self.path / "CURRENT").exists() and any(self.path.glob("*.sst")):
                raise CorruptStateError("Corruption: its CURRENT file is missing")
            # Without `column_families`, rocksdict would reopen with options of its own.
            self._db = rocksdict.Rdict(
                str(self.path), options, column_families={"default": options}, access_type=access
            )
        except Exception as error:
            raise self._explained(error) from None
        self._are_filters_whole, self._is_cancelled = True, False
        if not self.is_read_only:
            with self._failures():
                self._db.set_options({"compression_opts": _COMPRESSION})
            self._fit_filters()

    def _fit_filters(self) -> None:
        """Whole filters answer several times as fast, until they outgrow the cache. Then they are written in parts."""
        if self._are_filters_whole and self._property("rocksdb.estimate-num-keys") * _MEMORY_A_KEY > self._memory:
            self._are_filters_whole = False
            with self._failures():
                self._db.set_options({"block_based_table_factory": _IN_PARTS})

    def _property(self, name: str) -> int:
        with self._failures():
            return self._db.property_int_value(name) or 0

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        self.require_open()
        try:
            yield
        except Exception as error:
            if type(error) is not Exception and not isinstance(error, OSError):  # rocksdict raises the bare class.
                raise
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> StateError:
        cause, where = " ".join(str(error).split()), f"state directory {self.path.parent}"
        if "/LOCK" in cause and "Permission denied" not in cause and "Read-only" not in cause:
            return StateError(f"{where} is locked by another process; stop it, or give each its own --state")
        if "No space left" in cause or "quota" in cause:
            return StateError(f"{where} is on a full disk; free space or shorten the window, then start again")
        if not isinstance(error, OSError) and ("Corruption" in cause or "No such file" in cause):
            return CorruptStateError(f"{where} is damaged ({cause}); delete it, and `run` restores it from Kafka")
        return StateError(f"cannot use {where}: {getattr(error, 'strerror', None) or cause}")


os.register_at_fork(after_in_child=Store.abandon_inherited)


def _run_all(calls: Iterator[object]) -> None:
    """Exhausts a `map` in C, which is quicker than a `for` loop."""
    deque(calls, maxlen=0)


def _read_through(path: Path) -> None:
    """RocksDB drops a file written for ingestion from the page cache, and look-ups would wait for the disk."""
    with path.open("rb", buffering=0) as file:
        while file.read(1 << 20):
            pass


def _options(memory: int, block_size: int) -> rocksdict.Options:
    write_buffer = min(memory // 8, _LARGEST_WRITE_BUFFER)
    table = rocksdict.BlockBasedOptions()
    # The LRU cache is cut into 64 shards, each too small to hold on to a whole filter. This one has a few large ones.
    table.set_block_cache(rocksdict.Cache.new_hyper_clock_cache(memory - 3 * write_buffer, 0))
    table.set_block_size(block_size)
    table.set_bloom_filter(10, False)
    # Filters and block indexes grow with the data, so they live in the capped cache.
    table.set_cache_index_and_filter_blocks(True)
    table.set_pin_top_level_index_and_filter(True)
    table.set_pin_l0_filter_and_index_blocks_in_cache(True)

    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(table)
    options.set_write_buffer_size(write_buffer)
    options.set_max_write_buffer_number(3)
    # Each file of buckets spans all the keys, so merging it down rewrites a whole level. Several had best go at once.
    options.set_level_zero_file_num_compaction_trigger(_FILES_MERGED_AT_ONCE)
    options.set_level_zero_slowdown_writes_trigger(2 * _FILES_MERGED_AT_ONCE)
    options.set_level_zero_stop_writes_trigger(3 * _FILES_MERGED_AT_ONCE)
    options.set_max_bytes_for_level_base(2 * _FILES_MERGED_AT_ONCE * write_buffer)
    options.set_target_file_size_base(4 * write_buffer)
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)
    options.set_compression_type(rocksdict.DBCompressionType.zstd())
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(1 << 20)
    options.set_stats_dump_period_sec(0)
    return options
