"""A batch of input records on its way to a commit."""

from dataclasses import dataclass

from streamdedup.engine.analysis import Analysis
from streamdedup.engine.preparation import Prepared
from streamdedup.kafka.records import Positions, Record
from streamdedup.model import Document, Rejection, Verdict

Reading = Document | Rejection
Routed = tuple[Record, Reading, Verdict]


@dataclass(frozen=True)
class Batch:
    """`readings` pairs up with `records`; `documents` are those that can be judged, and pair up with `analysis`.

    `positions` holds the partitions that moved. `has_backlog` says that more input is waiting. A shard's batch also
    has its documents `prepared` for the index.
    """

    records: list[Record]
    readings: list[Reading]
    documents: list[Document]
    analysis: Analysis | None
    positions: Positions
    has_backlog: bool = False
    prepared: Prepared | None = None

    @classmethod
    def empty(cls, positions: Positions) -> "Batch":
        return cls([], [], [], None, positions)
