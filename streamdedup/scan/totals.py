"""What a scan counts, and the summary that it prints."""

from collections import Counter
from dataclasses import dataclass, field

from streamdedup.model import Rejection
from streamdedup.scan.batch import ScannedBatch

_LONGEST_ID_SHOWN = 200


@dataclass
class Totals:
    """`rejections` and `first_rejections` are by a dead letter's code. `skipped` says what was not a record.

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
