"""The internal engine: a method, an index and a story tracker, driven by `prepare`, `decide` and `apply`."""

import os
import re
import threading
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import msgspec

from streamdedup import formats
from streamdedup.decisions.corrections import Correction, Lesson, Lessons
from streamdedup.decisions.entries import DeadLetter
from streamdedup.decisions.log import DecisionLog
from streamdedup.engine import identifiers
from streamdedup.engine.analysis import Analysis, Analyzer
from streamdedup.engine.correcting import Corrector
from streamdedup.engine.decision import Decision, decide, try_each
from streamdedup.engine.forgetting import Forgetter, Trace
from streamdedup.engine.learning import FeedMemory
from streamdedup.engine.preparation import Prepared, prepare
from streamdedup.index.changes import Changes
from streamdedup.index.clock import COUNT_BITS, Arrival
from streamdedup.index.folders import TemporaryFolder, remove_abandoned
from streamdedup.index.head import stored_identity
from streamdedup.index.index import REWRITE_KEY, Index, Shape
from streamdedup.index.packing import pack
from streamdedup.index.records import Records, as_labels
from streamdedup.index.rewrite import Rewriter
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
        remove_abandoned()
        self._temporary = None
        if state is None:
            self._temporary = TemporaryFolder()
            state, access = self._temporary.path, Access.UNLOGGED
        elif read_only:
            access = Access.READ_ONLY
        else:
            access = Access.UNLOGGED if owner else Access.LOGGED
        self.index = Index(Path(state), index or IndexSettings(), identity, shape, access)
        self._tracker = StoryTracker(self.analyzer.stories, self.index.store, keeps_history)
        self._lock = threading.Lock()  # Keeps other threads' questions apart from this one's writes.
        self.log = DecisionLog(self.index, self._lock, identifiers.hash_ids, method.text_of, method.least_score)
        self._keeps_history, self._has_changelog = keeps_history, owner is not None
        self._lessons, self._rewriter = Lessons(self.index.store), Rewriter(self.index)
        self._memory = FeedMemory(method, self.index.store, self._lock, lambda: self._lessons.all)
        self._validated: tuple[object, tuple[float, float] | None] = None, None
        self._postings_examined = self._full_buckets = 0
        self._tracker.warm_up()

    @classmethod
    def open_stored(cls, state: str | os.PathLike[str], read_only: bool = False) -> Self:
        """Opens what `scan --state` or the library stored, with the method and the window that it was made with."""
        return cls(state, MatchSettings.from_identity(stored_identity(Path(state))), read_only=read_only)

    def prepare(
        self, documents: Sequence[Document], analysis: Analysis | None = None, arrival: Arrival | None = None
    ) -> Prepared:
        """Does the part of deciding that can run batches ahead. Given an `analysis`, it needs no document's text."""
        analysis = self.analyzer.analyze(documents) if analysis is None else analysis
        return prepare(self.index, self.analyzer.method, documents, analysis, arrival)

    def decide(self, batch: Prepared, dead_letters: Sequence[DeadLetter] = ()) -> Decision:
        """Judges a batch as if its messages came one at a time, and changes nothing. `dead_letters` are only logged.

        An empty batch can still end stories.
        """
        log = self.log.pages if self._keeps_history else None
        decision = decide(self.analyzer.method, self.index, self._tracker, self._memory, log, batch, dead_letters)
        if not self._has_changelog:
            return decision
        with self._lock:
            return decision._replace(changes=self._rewriter.stepped(decision.changes, time.time()))

    def correct(
        self, corrections: Sequence[Correction], documents: Mapping[Correction, Document] | None = None
    ) -> Decision:
        """Decides what the corrections do, and changes nothing. Apply the decision before deciding anything else.

        One that cannot be made is refused in `Decision.corrected`. A message's document is needed only if the log
        lacks its text or its entry. Any thread may call this to see what would happen.
        """
        corrector = Corrector(self.analyzer, self.index, self.log, self._tracker.ledger, self._lessons, self._memory)
        return self._noted(corrector.correct(corrections, documents or {}))

    def cross_validate(self) -> tuple[float, float] | None:
        """Returns the share of the corrected pairs that are judged rightly with the other corrections, and with none.

        It is None while there are too few. Any thread may call it, and it is worked out once for each change.
        """
        teaching = self._memory.teaching()
        if teaching is not self._validated[0]:
            least_score = self.analyzer.method.least_score
            self._validated = teaching, teaching.cross_validate(least_score) if teaching else None
        return self._validated[1]

    def adopt(self, lessons: Iterable[Lesson]) -> Decision:
        """Decides to store another app's corrections, but for those that this one has. It changes nothing."""
        writes: Writes = {each.key: pack(each) for each in lessons if each.key not in self._lessons.by_key}
        nothing = Changes.without_documents(self.clock, self.last_number, self.index.clock.encode())
        return self._noted(Decision([], replace(nothing, writes=writes)))

    def trace(self, wanted: Collection[str], scope: str | None = None) -> list[Trace]:
        """Reads the whole store for the messages whose id, address or source is wanted, to `forget` them."""
        return self._forgetter().trace(wanted, scope)

    def forget(self, messages: Iterable[Trace | int]) -> Decision:
        """Decides to take these messages out, and changes nothing. A delivered one can be given by its number.

        They are unreadable once the decision is applied. The batches that follow purge the changelog and the disk.
        """
        messages = list(messages)
        indexed = self._describe([each for each in messages if not isinstance(each, Trace)])
        traces = [Trace(each.id, each.source, None, each.number, int(each.story, 16)) for each in indexed]
        traces += [each for each in messages if isinstance(each, Trace)]
        return self._noted(self._forgetter().forget(traces), wants_purge=bool(traces))

    def apply(self, changes: Changes, position: bytes = b"") -> None:
        """Writes `changes` and the caller's `position` together, or neither."""
        clock = self.index.clock_after(changes)
        with self._lock:
            self.index.apply(changes, clock, position)
            if changes.writes:
                self._follow(changes.writes)
        if changes.notes:
            self._postings_examined += changes.notes.postings_examined
            self._full_buckets += changes.notes.full_buckets

    def sweep(self) -> None:
        """Frees some of the space of expired documents. It never changes a verdict."""
        with self._lock:
            self.index.sweep()
            self.log.pages.sweep(self.first_live_number, self.index.window)
            self.index.compact_after(self._rewriter.purged_from)

    def query(self, documents: Sequence[Document]) -> list[Verdict]:
        """Returns the verdict that each document would get if it came next. It holds up `apply` while it judges."""
        batch = prepare(None, self.analyzer.method, documents, self.analyzer.analyze(documents), None)
        with self._lock:
            return try_each(self.analyzer.method, self.index, self._tracker, self._memory, batch)

    def find(self, id_or_url: str, scope: str = "") -> list[IndexedDocument]:
        """Returns the latest live documents with this id or address, newest first."""
        with self._lock:
            return self._describe(self.index.numbers_under(identifiers.key_of(id_or_url, scope)))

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
    def lessons(self) -> tuple[Lesson, ...]:
        """The stored corrections, oldest first. It is the same object until they change."""
        return self._lessons.all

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
        return self._rewriter.first_needed_number(self._tracker.first_needed_number(self.first_live_number))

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
            self._tracker.read_cursors()
            self._rewriter.read_progress()
            self._lessons = Lessons(self.index.store)
            self._memory.load()

    def close(self) -> None:
        """In a forked child it does nothing, since the index is the parent's."""
        if Store.is_forked():
            return
        try:
            with self._lock:
                self.index.close()
        finally:
            if self._temporary:
                self._temporary.remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _forgetter(self) -> Forgetter:
        return Forgetter(self.index, self.log, self._tracker.ledger, self._lessons)

    def _noted(self, decision: Decision, wants_purge: bool = False) -> Decision:
        if not self._has_changelog:
            return decision
        return decision._replace(changes=self._rewriter.noted(decision.changes, wants_purge))

    def _follow(self, writes: Writes) -> None:
        """Brings what is kept in memory up to date with what has just been written."""
        self._tracker.read_cursors()
        self._lessons.follow(writes)
        self._memory.apply(writes)
        if REWRITE_KEY in writes:
            purged_from = self._rewriter.purged_from
            self._rewriter.read_progress()
            if self._rewriter.purged_from != purged_from:
                self._tracker.reread_events()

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
