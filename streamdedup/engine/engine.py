"""The internal engine: prepare, decide, apply."""

import tempfile
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import NamedTuple, Self

from streamdedup.engine.analysis import Analysis, Analyzer
from streamdedup.engine.decision import Decision, decide
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import Changes
from streamdedup.index.index import Index
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document


class IndexStats(NamedTuple):
    """`candidates` (postings examined) and `full_buckets` (met by look-ups) are totals since the index was opened."""

    documents: int
    disk_bytes: int
    memory_bytes: int
    candidates: int
    full_buckets: int


class Engine:
    def __init__(
        self,
        state: str | PathLike[str] | None = None,
        match: MatchSettings | None = None,
        index: IndexSettings | None = None,
        *,
        owner: Mapping[str, str] | None = None,
    ) -> None:
        self.analyzer = Analyzer(match or MatchSettings())
        self._temporary = tempfile.TemporaryDirectory(prefix="streamdedup-") if state is None else None
        directory = Path(self._temporary.name if self._temporary else state or "")
        identity = {**self.analyzer.identity, **(owner or {"command": "scan"})}
        journal = state is not None and owner is None
        self._index = Index(directory, index or IndexSettings(), identity, self.analyzer.method.plan, journal)
        self._postings_examined = self._full_buckets = 0

    def prepare(self, documents: Sequence[Document], analysis: Analysis | None = None) -> Prepared:
        """Does the part of deciding that may run in other threads, batches ahead."""
        return Prepared(self._index, documents, self.analyzer.analyze(documents) if analysis is None else analysis)

    def decide(self, batch: Prepared) -> Decision:
        """Judges each document against the index and the batch's earlier members, and changes nothing."""
        return decide(self.analyzer.method, self._index, batch) if batch.ids else self.forget(())

    def forget(self, numbers: Iterable[int]) -> Decision:
        """The changes that take these documents out. `Changes.documents` tells their numbers."""
        return Decision([], Changes.without_documents(self.clock, self.last_number, list(numbers)))

    def apply(self, changes: Changes, position: bytes = b"") -> None:
        """Writes `changes` and the caller's `position` together, or neither."""
        self._index.apply(changes, position, changes.is_new)
        self._postings_examined += changes.effort[0]
        self._full_buckets += changes.effort[1]

    @property
    def last_number(self) -> int:
        return self._index.head.last_number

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
