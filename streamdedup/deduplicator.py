"""The engine: a method and an index, behind `check` for programs and `decide` then `apply` for the service."""

import tempfile
import time as wall
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from streamdedup.decision import Decision
from streamdedup.errors import InputError
from streamdedup.fingerprints import Fingerprints
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.catalogue import build_method
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.preparation import Prepared

_BATCH = 4096


class IndexStats(NamedTuple):
    """`candidates` (postings examined) and `full_buckets` (met by look-ups) are totals since the index was opened."""

    documents: int
    disk_bytes: int
    memory_bytes: int
    candidates: int
    full_buckets: int


class Deduplicator:
    """Tells whether each text repeats an earlier one. Use it from one thread at a time.

    >>> with Deduplicator() as dedup:
    ...     first = dedup.check("Marlow Bay port reopens after the storm", id="a")
    ...     dedup.check("MARLOW BAY PORT REOPENS AFTER THE STORM!", id="b").duplicate_of
    'a'

    The index is kept in the directory `state`; with none, it is temporary. A caller that keeps its own log of changes
    names itself as `owner`. The directory then opens for no one else, and its writes skip RocksDB's log.
    """

    def __init__(
        self,
        state: str | PathLike[str] | None = None,
        match: MatchSettings | None = None,
        index: IndexSettings | None = None,
        owner: Mapping[str, str] | None = None,
    ) -> None:
        self.method = build_method(match or MatchSettings())
        self._temporary = tempfile.TemporaryDirectory(prefix="streamdedup-") if state is None else None
        directory = Path(self._temporary.name if self._temporary else state or "")
        identity = {**self.method.identity, **(owner or {"command": "scan"})}
        journal = state is not None and owner is None
        self._index = Index(directory, index or IndexSettings(), identity, self.method.plan, journal)
        self._decision: Decision | None = None
        self._postings_examined = self._full_buckets = 0

    def check(
        self, text: str, *, id: str | None = None, title: str = "", time: datetime | None = None, scope: str = ""
    ) -> Verdict:
        """Judges one text and, if it is unique, remembers it. `time` defaults to now, and `id` to a running number."""
        now = wall.time()
        milliseconds = int(1000 * min(time.timestamp() if time else now, now))
        id = str(self._index.head.last_number + 1) if id is None else id
        return self.check_many([Document(id, text, title, milliseconds, scope)])[0]

    def check_many(self, documents: Iterable[Document]) -> list[Verdict]:
        """As `check` on each in turn, and many times faster."""
        waiting = list(documents)
        for document in waiting:
            if not type(document.id) is type(document.text) is type(document.title) is type(document.scope) is str:
                _require_strings(document)
        verdicts: list[Verdict] = []
        for start in range(0, len(waiting), _BATCH):
            decided, changes = self.decide(waiting[start : start + _BATCH])
            self.apply(changes, self.position)
            self.sweep()
            verdicts += decided
        return verdicts

    def prepare(self, documents: Sequence[Document], fingerprints: Fingerprints | None = None) -> Prepared:
        """Does the first half of `decide`. Unlike the other methods, it may run in other threads, batches ahead.

        With `fingerprints` from `method.fingerprint`, only each document's id, time and source are read.
        """
        prints = self.method.fingerprint(documents) if fingerprints is None else fingerprints
        if prints.keys.shape != (len(documents), len(self.method.plan.key_rewards)):
            raise InputError("these fingerprints were made of other documents, or with other settings")
        return Prepared(self._index, documents, prints)

    def decide(self, batch: Sequence[Document] | Prepared) -> tuple[list[Verdict], Changes]:
        """Judges each document against the index and the batch's earlier members, and changes nothing."""
        prepared = batch if isinstance(batch, Prepared) else self.prepare(batch)
        if not prepared.ids:
            return [], self.forget(())
        self._decision = Decision(self.method, self._index, prepared)
        self._postings_examined += self._decision.postings_examined
        self._full_buckets += self._decision.full_buckets
        return self._decision.verdicts, self._decision.changes

    def forget(self, numbers: Iterable[int]) -> Changes:
        """The changes that take these documents out. `Changes.documents` tells their numbers."""
        return Changes.without_documents(self.clock, self._index.head.last_number, list(numbers))

    def apply(self, changes: Changes, position: bytes = b"") -> None:
        """Writes `changes` and the caller's `position` together, or neither."""
        decision, self._decision = self._decision, None
        self._index.apply(changes, position, decision.is_new if decision and decision.changes is changes else None)

    def sweep(self) -> None:
        """Frees some of the space of expired documents. It never changes a verdict."""
        self._index.sweep()

    @property
    def position(self) -> bytes:
        return self._index.head.position

    @property
    def clock(self) -> int:
        """The greatest time so far, in milliseconds."""
        return self._index.head.clock

    @property
    def first_live_number(self) -> int:
        return self._index.first_live_number

    def stats(self) -> IndexStats:
        index = self._index
        sizes = index.store.disk_bytes(), index.memory_bytes()
        return IndexStats(index.head.documents, *sizes, self._postings_examined, self._full_buckets)

    def flush(self) -> None:
        """Puts all that was applied on disk."""
        self._index.store.flush()

    def clear(self) -> None:
        self._decision = None
        self._index.clear()

    def close(self) -> None:
        try:
            self._index.close()
        finally:
            if self._temporary:
                self._temporary.cleanup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _require_strings(document: Document) -> None:
    for name in ("id", "text", "title", "scope"):
        value = getattr(document, name)
        if not isinstance(value, str):
            raise InputError(f"a document's {name} must be a string, not {type(value).__name__}")
