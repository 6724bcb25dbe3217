"""One batch on its way through a scan."""

from collections.abc import Sequence
from typing import NamedTuple

from streamdedup.feeds.files.base import RecordBatch
from streamdedup.model import Document, Reading, Verdict
from streamdedup.stories.links import RecordUpdate


class Judged(NamedTuple):
    """A verdict for each of some records, and the stories that they changed."""

    verdicts: list[Verdict]
    story_updates: list[RecordUpdate]


class ScannedBatch(NamedTuple):
    """What the outputs are given. `records.items`, `readings` and `verdicts` run in step."""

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
