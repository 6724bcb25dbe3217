"""The internal engine: a method, an index and a story tracker, driven by `prepare`, `decide` and `apply`."""

import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from streamdedup import formats
from streamdedup.decisions.entries import DeadLetter
from streamdedup.decisions.log import DecisionLog
from streamdedup.engine import identifiers
from streamdedup.engine.analysis import Analysis, Analyzer
from streamdedup.engine.decision import Decision, decide, try_each
from streamdedup.engine.preparation import Prepared, prepare
from streamdedup.index.buckets import distinct_keys
from streamdedup.index.changes import Changes
from streamdedup.index.clock import COUNT_BITS, Arrival
from streamdedup.index.index import Index, Shape
from streamdedup.index.packing import pack
from streamdedup.index.records import Records, as_labels
from streamdedup.index.settings import IndexSettings
from streamdedup.index.store import Access, Store, Writes
from streamdedup.kernels.ragged import Ragged
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.stories.record import TopStory, story_names
from streamdedup.stories.settings import StorySettings
from streamdedup.stories.tracker import StoryTracker

__all__ = ["Arrival", "Decision", "Engine", "IndexStats", "IndexedDocument", "Prepared"]


class IndexStats(NamedTuple):
    """`candidates` (postings examined) and `full_buckets` (met by look-ups) are totals since the index was opened."""

    documents: int
    disk_bytes: int
    memory_bytes: int
    candidates: int
    full_buckets: int


class IndexedDocument(NamedTuple):
    """A delivered message that the index still holds."""

    id: str
    source: str
    time: int | None
    story: str
    version: int
    number: int


class Engine:
    """One thread decides and applies. Any thread may call `prepare`, ask about stories, or read the `log` meanwhile.

    The index is kept in the directory `state`; with none, it is temporary. A caller that keeps its own log of changes
    names itself as `owner`. The directory then opens for no one else, and its writes skip RocksDB's log. Unless it
    `keeps_history`, it stores only what verdicts need: no decision log, and no records of stories.

    Every method may block on RocksDB, and raises `StateError` if that fails.
    """

    def __init__(
        self,
        state: str | os.PathLike[str] | None = None,
        match: MatchSettings | None = None,
        index: IndexSettings | None = None,
        stories: StorySettings | None = None,
        *,
        owner: Mapping[str, str] | None = None,
        read_only: bool = False,
        keeps_history: bool = True,
    ) -> None:
        self.analyzer = Analyzer(match or MatchSettings(), stories)
        method = self.analyzer.method
        shape = Shape(method.plan, len(method.plan.key_rewards) + identifiers.KEY_COUNT, identifiers.hash_ids)
        identity = {**self.analyzer.identity, "format": str(formats.DISK), **(owner or {"command": "scan"})}
        self._remove_temporary = None
        if state is None:
            state, access = tempfile.mkdtemp(prefix="streamdedup-"), Access.UNLOGGED
            self._remove_temporary = weakref.finalize(self, _remove_folder, state, os.getpid())
        elif read_only:
            access = Access.READ_ONLY
        else:
            access = Access.UNLOGGED if owner else Access.LOGGED
        self.index = Index(Path(state), index or IndexSettings(), identity, shape, access)
        self._tracker = StoryTracker(self.analyzer.stories, self.index.store, keeps_history)
        self._lock = threading.Lock()  # Keeps other threads' questions apart from this one's writes.
        self.log = DecisionLog(self.index, self._lock, identifiers.hash_ids, method.text_of, method.least_score)
        self._keeps_history = keeps_history
        self._postings_examined = self._full_buckets = 0
        self._tracker.warm_up()

    def prepare(
        self, documents: Sequence[Document], analysis: Analysis | None = None, arrival: Arrival | None = None
    ) -> Prepared:
        """Does the part of deciding that can run batches ahead. Given an `analysis`, it needs no document's text."""
        analysis = self.analyzer.analyze(documents) if analysis is None else analysis
        return prepare(self.index, self.analyzer.method, documents, analysis, arrival)

    def decide(self, batch: Prepared, release: bool = False, dead_letters: Sequence[DeadLetter] = ()) -> Decision:
        """Judges a batch as if its messages came one at a time, and changes nothing. `dead_letters` are only logged.

        With `release`, every message is unique and opens a story. An empty batch can still end stories.
        """
        log = self.log.pages if self._keeps_history else None
        return decide(self.analyzer.method, self.index, self._tracker, log, batch, dead_letters, release)

    def forget(self, numbers: Iterable[int]) -> Decision:
        """Decides to take these documents out, and changes nothing. `find` and `Changes.documents` tell numbers."""
        forgotten = list(numbers)
        writes: Writes = {}
        records = self._tracker.ledger.remove_titles(
            {int(each.story, 16) for each in self._describe(forgotten)}, writes
        )
        nothing = Changes.without_documents(self.clock, self.last_number, self.index.clock.encode())
        return Decision([], replace(nothing, forgotten=forgotten, writes=writes), records)

    def apply(self, changes: Changes, position: bytes = b"") -> None:
        """Writes `changes` and the caller's `position` together, or neither."""
        clock = self.index.clock_after(changes)
        with self._lock:
            self.index.apply(changes, clock, position)
            if changes.writes:
                self._tracker.read_cursors()
        if changes.notes:
            self._postings_examined += changes.notes.postings_examined
            self._full_buckets += changes.notes.full_buckets

    def sweep(self) -> None:
        """Frees some of the space of expired documents. It never changes a verdict."""
        with self._lock:
            self.index.sweep()
            self.log.pages.sweep(self.first_live_number, self.index.window)

    def query(self, documents: Sequence[Document]) -> list[Verdict]:
        """Returns the verdict that each document would get if it came next. It holds up `apply` while it judges."""
        batch = prepare(None, self.analyzer.method, documents, self.analyzer.analyze(documents), None)
        with self._lock:
            return try_each(self.analyzer.method, self.index, self._tracker, batch)

    def find(self, id_or_url: str, scope: str = "") -> list[IndexedDocument]:
        """Returns the latest live documents with this id or address, newest first."""
        keys, slots = distinct_keys(identifiers.key_of(id_or_url, scope)[:, None])
        with self._lock:
            postings = self.index.look_up(self.index.read_buckets(keys), slots).postings
            return self._describe(postings[::-1, 0].tolist())

    def story(self, story: str) -> bytes | None:
        """Returns a story's record as JSON, or None if none is kept."""
        if not re.fullmatch("[0-9a-f]{16}", story):
            return None
        with self._lock:
            records = self._tracker.ledger.read([int(story, 16)], self.first_live_number)
        return next((pack(record, msgspec.json.encode) for record in records.values()), None)

    def stories(self) -> Iterator[bytes]:
        """Yields the record of every story in the window. Writes may happen between one and the next."""
        records = self._tracker.ledger.read_all(self.first_live_number)
        while True:
            with self._lock:
                record = next(records, None)
            if record is None:
                return
            yield pack(record, msgspec.json.encode)

    def top_stories(self, period: int | None, scope: str | None = None, limit: int = 20) -> list[TopStory]:
        """Returns the stories of two messages or more that drew the most in the last `period` milliseconds.

        The period ends at the feed's clock, and None is the whole window.
        """
        first_number = max(self.clock - period + 1, 0) << COUNT_BITS if period else 0
        counts = dict(self.log.busiest_stories(first_number, scope, limit))
        with self._lock:
            records = self._tracker.ledger.read(counts, self.first_live_number)
        wanted = {story: record for story, record in records.items() if scope in (None, record.scope)}
        headings = self.log.headings([story for story, record in wanted.items() if not record.title])
        return [TopStory(each, counts[story], each.title or headings.get(story, "")) for story, each in wanted.items()]

    @property
    def position(self) -> bytes:
        return self.index.head.position

    @property
    def clock(self) -> int:
        """The latest time that the feed has borne out, in milliseconds."""
        return self.index.clock.time

    @property
    def last_number(self) -> int:
        return self.index.head.last_number

    @property
    def first_live_number(self) -> int:
        return self.index.clock.first_live

    @property
    def first_needed_number(self) -> int:
        """A restore needs every transaction whose last number is this or more."""
        return self._tracker.first_needed_number(self.first_live_number)

    def stats(self) -> IndexStats:
        sizes = self.index.store.disk_bytes(), self.index.memory_bytes()
        return IndexStats(self.index.head.documents, *sizes, self._postings_examined, self._full_buckets)

    def flush(self) -> None:
        """Puts all that was applied on disk."""
        with self._lock:
            self.index.flush()

    def clear(self) -> None:
        with self._lock:
            self.index.clear()
            self.log.pages.forget_progress()
            self._tracker.read_cursors()

    def close(self) -> None:
        """In a forked child it does nothing, since the index is the parent's."""
        if Store.is_forked():
            return
        try:
            with self._lock:
                self.index.close()
        finally:
            if self._remove_temporary:
                self._remove_temporary()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _describe(self, numbers: Sequence[int]) -> list[IndexedDocument]:
        """Leaves out the documents that have expired or were forgotten."""
        live = [number for number in numbers if number >= self.first_live_number]
        packed = self.index.records(live)
        found = list(compress(live, packed))
        if not found:
            return []
        records = Records.of(Ragged.of_bytes(list(filter(None, packed))).spans())
        heads = records.heads
        times = [time if is_timed else None for time, is_timed in heads[["time", "is_timed"]].tolist()]
        labels = as_labels(records.ids), as_labels(records.sources)
        stories, versions = story_names(heads["story"]), heads["version"].tolist()
        return list(map(IndexedDocument, *labels, times, stories, versions, found))


def _remove_folder(folder: str, owner_process: int) -> None:
    if os.getpid() == owner_process:  # A forked child inherits this clean-up, but not the folder.
        shutil.rmtree(folder, ignore_errors=True)
