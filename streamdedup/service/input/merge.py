"""Merges partitions by time: each one's records wait in a queue until their turn comes."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate

from streamdedup.kafka.records import KafkaRecord
from streamdedup.model import Document, Rejection

EARLIEST_TURN, LATEST_TURN = -(1 << 62), 1 << 62
_MOST_MISDATED = 16  # So many records in a row may be stamped ahead of the rest, and not hold their partition back.
_RECORD_OVERHEAD_BYTES = 300


class PartitionQueue:
    """Each record has a turn: a time at which it is merged with the other partitions. Turns never fall along the queue.

    A record's turn is its time, unless that is out of line with its neighbours'. `fetched` is the next offset
    to fetch. `at_end` says that the broker had nothing beyond it.
    """

    def __init__(self, offset: int) -> None:
        self.records: list[KafkaRecord] = []
        self.turns: list[int] = []
        self.held_bytes = 0
        self.fetched = offset
        self.at_end = False
        self.is_paused = False
        self.reported_position: int | None = None
        self._last_turn_taken = EARLIEST_TURN

    @property
    def position(self) -> int:
        """The first offset that has not been handed out."""
        return self.records[0].offset if self.records else self.fetched

    @property
    def is_sure_of_its_turn(self) -> bool:
        """Whether it holds two records. The last may be stamped ahead, which only the next one can show."""
        return len(self.records) >= 2

    @property
    def reached_turn(self) -> int:
        """The turn that this partition has surely reached: records still to be fetched come after it."""
        return self.turns[-2] if self.is_sure_of_its_turn else self._last_turn_taken

    def append(self, record: KafkaRecord, time: int | None) -> None:
        """A record with no `time` goes with the one before it."""
        turns = self.turns
        turn = time
        if turn is None:
            turn = turns[-1] if turns else self._last_turn_taken
        elif turns and turn < turns[-1]:
            later = len(turns) - bisect_right(turns, turn)
            if later <= _MOST_MISDATED:
                turns[-later:] = [turn] * later  # Those few were stamped ahead, and go with this one.
            else:
                turn = turns[-1]  # This one is late, and goes with those before it.
        turns.append(turn)
        self.records.append(record)
        self.held_bytes += record.size + _RECORD_OVERHEAD_BYTES
        self.fetched, self.at_end = record.offset + 1, False

    def count_due(self, turn: int) -> int:
        """How many records have their turn by then."""
        return bisect_right(self.turns, turn)

    def remove_through(self, offset: int) -> None:
        count = bisect_right(self.records, offset, key=lambda record: record.offset)
        self._last_turn_taken = self.turns[count - 1]
        self.held_bytes -= sum([record.size for record in self.records[:count]]) + count * _RECORD_OVERHEAD_BYTES
        del self.records[:count], self.turns[:count]


def due_records(queues: Iterable[PartitionQueue], horizon: int, most_records: int) -> list[KafkaRecord]:
    """Returns the first records whose turn is no later than `horizon`, earliest first, and leaves them queued."""
    records: list[KafkaRecord] = []
    turns: list[int] = []
    for queue in queues:
        count = min(queue.count_due(horizon), most_records)
        records += queue.records[:count]
        turns += queue.turns[:count]
    order = sorted(range(len(turns)), key=turns.__getitem__)  # Stable, so each partition keeps its own order.
    return [records[at] for at in order[:most_records]]


def fitting(records: list[KafkaRecord], most_bytes: int) -> list[KafkaRecord]:
    """Returns as many of the first records as fit. One that is too large comes alone."""
    count = bisect_right(list(accumulate([record.size for record in records])), most_bytes)
    return records[: max(count, 1)]


def time_of(reading: Document | Rejection) -> int | None:
    """Returns a document's time. A rejection has none, since its timestamp may be far from the feed's own times."""
    return reading.time if isinstance(reading, Document) else None
