"""The two ways in which a scan uses the engine: remembering what it reads, or only asking."""

from abc import ABC, abstractmethod
from typing import NamedTuple

from streamdedup.engine.engine import Engine
from streamdedup.engine.preparation import Prepared
from streamdedup.index.changes import Changes
from streamdedup.model import Reading
from streamdedup.scan.batch import Judged, documents_among, with_dead_letters
from streamdedup.scan.journal import Journal


class Pending(NamedTuple):
    """A batch that waits its turn. An interrupted scan judged the first `replayed` readings; `prepared` is the rest."""

    readings: list[Reading]
    replayed: int = 0
    prepared: Prepared | None = None


class Judge(ABC):
    """Any thread may call `prepare`, batches ahead. The scan's own thread calls the rest, in the order given here."""

    @abstractmethod
    def prepare(self, readings: list[Reading], first_record: int) -> Pending:
        """`first_record` counts the scan's records before this batch."""

    @abstractmethod
    def decide(self, pending: Pending) -> Judged:
        """Returns a verdict for each reading, and changes nothing."""

    @abstractmethod
    def commit(self) -> None:
        """Remembers the batch last decided, now that its results are written."""

    @abstractmethod
    def finish(self) -> None:
        """Notes that the scan has ended, and that every output is whole."""


class ReadOnlyJudge(Judge):
    """Compares each record with the index as it stands, and not with the scan's other records."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def prepare(self, readings: list[Reading], first_record: int) -> Pending:
        return Pending(readings)

    def decide(self, pending: Pending) -> Judged:
        verdicts = self._engine.query(documents_among(pending.readings))
        return Judged(with_dead_letters(pending.readings, verdicts), [])

    def commit(self) -> None:
        pass

    def finish(self) -> None:
        pass


class IndexingJudge(Judge):
    """Adds each unique record to the index. An index that is kept has a `journal`, to get past an interruption."""

    def __init__(self, engine: Engine, journal: Journal | None = None) -> None:
        self._engine, self._journal = engine, journal
        self._records_to_replay = journal.records_to_replay if journal else 0
        self._uncommitted: tuple[Judged, Changes | None] | None = None

    def prepare(self, readings: list[Reading], first_record: int) -> Pending:
        replayed = min(max(self._records_to_replay - first_record, 0), len(readings))
        documents = documents_among(readings[replayed:])
        return Pending(readings, replayed, self._engine.prepare(documents) if documents else None)

    def decide(self, pending: Pending) -> Judged:
        readings, replayed, prepared = pending
        decision = self._engine.decide(prepared) if prepared else None
        verdicts = with_dead_letters(readings[replayed:], decision.verdicts if decision else [])
        judged = Judged(verdicts, list(decision.story_records) if decision else [])
        self._uncommitted = judged, decision.changes if decision else None
        if not (replayed and self._journal):
            return judged

        # These records are in the index already, so asking about them gives only their ids and fingerprints.
        asked = self._engine.query(documents_among(readings[:replayed]))
        earlier = self._journal.replay(with_dead_letters(readings[:replayed], asked))
        return Judged(earlier.verdicts + judged.verdicts, earlier.story_updates + judged.story_updates)

    def commit(self) -> None:
        assert self._uncommitted, "`decide` comes first"
        (judged, changes), self._uncommitted = self._uncommitted, None
        position = self._journal.append(judged) if self._journal and judged.verdicts else b""
        if changes is not None:
            self._engine.apply(changes, position)
            self._engine.sweep()

    def finish(self) -> None:
        if not self._journal:
            return
        self._journal.require_all_replayed()
        if self._engine.position:
            nothing = self._engine.decide(self._engine.prepare([]))
            self._engine.apply(nothing.changes, b"")
        self._journal.delete()
