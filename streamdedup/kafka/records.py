"""Input records, and a batch of them ready to be decided."""

from dataclasses import dataclass
from typing import Literal

from streamdedup.fingerprints import Fingerprints
from streamdedup.model import Document, RawRecord, Rejection, Verdict
from streamdedup.preparation import Prepared

Partition = tuple[str, int]
Positions = dict[Partition, int]  # The next offset to read.
Reading = Document | Rejection


class Record(RawRecord, frozen=True, gc=False, array_like=True):
    """A record of an input topic.

    `size` is what its key, value and headers take. `rank` is the greatest timestamp in its partition so far. A
    `quirk` is what the other fields cannot say: the value is null, or the headers could not be read.
    """

    topic: str = ""
    partition: int = 0
    offset: int = 0
    size: int = 0
    rank: int = 0
    quirk: Literal["tombstone", "bad-headers"] | None = None


Routed = tuple[Record, Reading, Verdict]


@dataclass(frozen=True)
class Batch:
    """`readings` pairs up with `records`; `documents` are those that can be judged, and pair up with `fingerprints`.

    `positions` holds the partitions that moved. `has_backlog` says that more input is waiting. A shard's batch also
    has its documents `prepared` for the index.
    """

    records: list[Record]
    readings: list[Reading]
    documents: list[Document]
    fingerprints: Fingerprints | None
    positions: Positions
    has_backlog: bool = False
    prepared: Prepared | None = None

    @classmethod
    def empty(cls, positions: Positions) -> "Batch":
        return cls([], [], [], None, positions)
