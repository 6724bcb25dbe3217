"""The index as a whole: its identity, its head, look-ups, and the one write that applies a batch.

The store holds `#identity`, `#head`, a record under `d` + number for each document, and the buckets.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from streamdedup.compiled import Array
from streamdedup.errors import CorruptStateError, StateError
from streamdedup.fingerprints import SearchPlan
from streamdedup.identity import require_same
from streamdedup.index import expiry, timeline
from streamdedup.index.buckets import Buckets, look_up, with_additions
from streamdedup.index.changes import Changes
from streamdedup.index.records import Record, record_keys, unpack_record
from streamdedup.index.settings import IndexSettings
from streamdedup.index.store import Store

_IDENTITY_KEY, _HEAD_KEY = b"#identity", b"#head"
_LEAST_SWEEP = 20_000
_SWEPT_FOR_EACH_WRITTEN = 8


class Head(msgspec.Struct, frozen=True):
    """Where the index stands. It is part of every write, so it always describes the data beside it."""

    clock: int = 0
    last_number: int = 0
    documents: int = 0
    position: bytes = b""
    swept: expiry.Progress = msgspec.field(default_factory=expiry.Progress)


class Index:
    def __init__(
        self, state: Path, settings: IndexSettings, identity: Mapping[str, str], plan: SearchPlan, journal: bool
    ) -> None:
        self.window = timeline.in_milliseconds(settings.window)
        self.dropped_postings = 0
        self.store = Store(state / "index", settings.memory, journal)
        self._identity = dict(identity)
        self._plan = plan
        self._unswept_writes = 0
        try:
            self.head = self._claim()
        except BaseException:
            self.store.close()
            raise

    @property
    def first_live_number(self) -> int:
        return timeline.first_live_number(self.head.clock, self.window)

    def look_up(self, keys: Array) -> Buckets:
        return look_up(self.store, keys, self._plan.sketch_words)

    def records(self, numbers: Sequence[int] | Array) -> list[Record | None]:
        """None for a document that was forgotten or swept."""
        return [unpack_record(packed) if packed else None for packed in self.store.get(record_keys(numbers))]

    def apply(self, changes: Changes, position: bytes, buckets: Buckets | None = None) -> None:
        """`buckets`, with a row for each added document, spares a second look-up."""
        head = self.head
        if changes.last_number < head.last_number or (changes.records and changes.numbers[0] <= head.last_number):
            raise StateError("these changes are older than the index; apply each batch once, before deciding the next")
        clock = max(head.clock, changes.clock)
        keys: list[bytes] = []
        values: list[bytes] = []
        if changes.records:
            buckets = buckets or self.look_up(changes.keys)
            first_live = timeline.first_live_number(clock, self.window)
            keys, values, dropped = with_additions(buckets, changes, first_live, self._plan.bucket_size)
            self.dropped_postings += dropped
            self._unswept_writes += len(keys)
        forgotten = self._present(changes)
        documents = head.documents + len(changes.records) - len(forgotten)
        head = Head(clock, changes.last_number, documents, position, head.swept)
        self._write(head, record_keys(changes.numbers) + keys, changes.records + values, record_keys(forgotten))

    def sweep(self) -> None:
        """Deletes some of what has expired. The work allowed follows the work written, so it keeps up at any rate."""
        budget = max(_LEAST_SWEEP, _SWEPT_FOR_EACH_WRITTEN * self._unswept_writes)
        head, posting_bytes = self.head, 8 * (1 + self._plan.sketch_words)
        found = expiry.find_expired(self.store, head.swept, head.clock, self.window, posting_bytes, budget)
        if found:
            self._unswept_writes = 0
            head = msgspec.structs.replace(head, documents=head.documents - len(found.records), swept=found.progress)
            self._write(head, [], [], found.records + found.buckets)

    def clear(self) -> None:
        self.store.clear()
        self.head = self._claim()

    def _write(self, head: Head, keys: list[bytes], values: list[bytes], deleted: list[bytes]) -> None:
        self.store.write([_HEAD_KEY, *keys], [msgspec.msgpack.encode(head), *values], deleted)
        self.head = head

    def _present(self, changes: Changes) -> list[int]:
        """Those of the forgotten numbers that there is a record for."""
        numbers = sorted(set(changes.forgotten))
        is_added = np.isin(np.array(numbers, np.uint64), changes.numbers) if numbers else ()
        known = zip(numbers, self.records(numbers), is_added, strict=True)
        return [number for number, record, added in known if record or added]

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
