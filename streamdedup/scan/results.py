"""What a scan hands to its outputs, what it counts, and the helpers that outputs write with."""

import sqlite3
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple

from xopen import xopen

from streamdedup.errors import StreamdedupError
from streamdedup.feeds.files.base import COMPRESSION_OF_SUFFIX, RecordBatch
from streamdedup.model import Document, Reading, Rejection, Verdict
from streamdedup.stories.links import RecordUpdate

_LONGEST_ID_SHOWN = 200


class Judged(NamedTuple):
    """A verdict for each of some records, and the stories that they changed."""

    verdicts: list[Verdict]
    story_updates: list[RecordUpdate]


class ScannedBatch(NamedTuple):
    """One batch with its verdicts, as the outputs get it.

    `records.items`, `readings` and `verdicts` run in step, so a record with several scopes is there once for each.
    """

    records: RecordBatch
    readings: list[Reading]
    verdicts: list[Verdict]
    story_updates: list[RecordUpdate]


def documents_among(readings: Sequence[Reading]) -> list[Document]:
    return [reading for reading in readings if isinstance(reading, Document)]


def with_dead_letters(readings: Sequence[Reading], verdicts: list[Verdict]) -> list[Verdict]:
    """Returns a verdict for each reading, given those of the documents among them."""
    if len(verdicts) == len(readings):
        return verdicts
    remaining = iter(verdicts)
    return [
        next(remaining) if isinstance(reading, Document) else Verdict(reading.id, "dead-letter", reason=reading.reason)
        for reading in readings
    ]


@dataclass
class Totals:
    """The counts of a scan.

    `rejections` and `first_rejections` are by a dead letter's code, and `skipped` describes what was not a record.
    `scanned_before` counts the duplicates whose original is the same record of the same file.
    """

    outcomes: Counter[str] = field(default_factory=Counter)
    updates: int = 0
    scanned_before: int = 0
    rejections: Counter[str] = field(default_factory=Counter)
    first_rejections: dict[str, Rejection] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
    future_times: int = 0
    unreadable_times: int = 0
    seconds: float = 0

    @property
    def records(self) -> int:
        return self.outcomes.total()

    @property
    def duplicate_share(self) -> float:
        return self.outcomes["duplicate"] / max(self.records, 1)

    def add(self, batch: ScannedBatch) -> None:
        self.outcomes.update([verdict.verdict for verdict in batch.verdicts])
        self.updates += len([verdict for verdict in batch.verdicts if verdict.updates is not None])
        for reading, verdict in zip(batch.readings, batch.verdicts, strict=True):
            if verdict.verdict == "unique":
                continue
            if isinstance(reading, Rejection):
                self.rejections[reading.code] += 1
                self.first_rejections.setdefault(reading.code, reading)
            elif (verdict.duplicate_of, verdict.original_source) == (reading.id, reading.source):
                self.scanned_before += 1

    def describe(self) -> str:
        unique, duplicate, dead = (self.outcomes[outcome] for outcome in ("unique", "duplicate", "dead-letter"))
        headline = (
            f"{self.records:,} read in {self.seconds:.1f} s: {unique:,} unique ({self.updates:,} updating another), "
            f"{duplicate:,} duplicate ({self.duplicate_share:.1%}), {dead:,} dead-letter"
        )
        details = []
        for code, count in self.rejections.most_common():
            first = self.first_rejections[code]
            details.append(f"{count:,} {code}, first at {first.id[:_LONGEST_ID_SHOWN]!r}: {first.reason}")
        details += self.skipped
        if self.scanned_before:
            details.append(f"{self.scanned_before:,} are duplicates of themselves: an earlier scan put them in --state")
        if self.unreadable_times:
            details.append(f"{self.unreadable_times:,} with no readable time took the latest time before them")
        if self.future_times:
            details.append(f"{self.future_times:,} dated in the future took the present time")
        return "\n  ".join([headline, *details])


class Output(ABC):
    """A destination for results, called by the scan's own thread. Each method may block, and raise StreamdedupError."""

    @abstractmethod
    def write(self, batch: ScannedBatch) -> None:
        """Takes the next batch."""

    def finish(self) -> None:  # noqa: B027
        """Writes whatever had to wait for the last batch. A scan that fails does not call it."""

    def close(self) -> None:  # noqa: B027
        """Frees what it holds, however the scan ended."""


@contextmanager
def writing(name: object) -> Iterator[None]:
    """Turns an OSError into a StreamdedupError about `name`. A closed pipe is no failure, and passes through."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise StreamdedupError(f"cannot write {name}: {error.strerror or error}") from None


def create(path: Path) -> BinaryIO:
    """Opens an empty file, compressed if its name says so."""
    codec = COMPRESSION_OF_SUFFIX.get(path.suffix.lower())
    with writing(path):
        return xopen(path, "wb", threads=0, format=codec) if codec else path.open("wb")


def open_scratch_database(schema: str) -> sqlite3.Connection:
    """Opens a temporary database under TMPDIR, which SQLite deletes even if the process is killed."""
    database = sqlite3.connect("")
    database.executescript(schema)
    return database


@contextmanager
def keeping(what: str) -> Iterator[None]:
    """Explains a failure of a scratch database, which in practice is a full disk."""
    try:
        yield
    except sqlite3.OperationalError as error:
        raise StreamdedupError(f"cannot keep {what}: {error}; set TMPDIR to a larger disk") from None
