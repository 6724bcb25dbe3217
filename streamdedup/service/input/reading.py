"""From an input topic's records to documents."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.rejections import DELETED
from streamdedup.kafka.records import KafkaRecord, Partition
from streamdedup.model import Document, Reading, Rejection
from streamdedup.service.batch import Batch, Size
from streamdedup.service.input.intake import Intake
from streamdedup.service.input.merge import LATEST_TURN, PartitionQueue, due_records, fitting, time_of
from streamdedup.service.outputs import Outputs
from streamdedup.service.runtime import Runtime


class InputReader:
    """Makes batches from the input topics, for a worker or for the owner of an app with no workers."""

    def __init__(self, runtime: Runtime, intake: Intake, reader: RecordReader, outputs: Outputs) -> None:
        self._monitor, self._limits = runtime.monitor, runtime.limits
        self._scopes_each = 1.0  # On average, in the last batch.
        self._emits_text = runtime.config.feed.emit == "text"
        self._intake, self._reader, self._outputs = intake, reader, outputs

    def read(self, records: list[KafkaRecord], most: Size) -> Batch:
        """Reads as many of the intake's next `records` as time and memory allow, and takes those from it.

        Raises `RegistryUnavailableError`, having taken none.
        """
        with self._monitor.stage("read"):
            # A record counts once for each scope. Those are not known until it is read, so go by the last batch.
            records = fitting(
                records[: math.ceil(most.records / self._scopes_each)], int(most.bytes / self._scopes_each)
            )
            readings = self._within_bounds(records, self._read_first(records, most.bytes), most)
            records = records[: len(readings)]
            progress = self._intake.advance(records)
            if len(progress.last_read) > 1 and _has_times_of_its_own(records, readings):
                records, readings = _in_time_order(records, readings)
            self._outputs.screen(records, readings, self._emits_text)
            return Batch(progress, *_in_each_scope(records, readings))

    def _within_bounds(self, records: list[KafkaRecord], readings: list[Reading], most: Size) -> list[Reading]:
        """Leaves readings for the next batch if they have far more scopes than the last batch had."""
        scopes = [1 + len(each.more_scopes) if isinstance(each, Document) else 1 for each in readings]
        if not scopes:
            return readings
        self._scopes_each = sum(scopes) / len(scopes)
        if self._scopes_each == 1:
            return readings
        rows = list(accumulate(scopes))
        sizes = list(accumulate(count * record.size for count, record in zip(scopes, records, strict=False)))
        return readings[: max(min(bisect_right(rows, 2 * most.records), bisect_right(sizes, 2 * most.bytes)), 1)]

    def _read_first(self, records: list[KafkaRecord], most_bytes: int) -> list[Reading]:
        ordinary = [record for record in records if record.quirk is None]
        if not ordinary:
            return [_reading_of_quirk(record) for record in records]
        part = self._reader.read_some(ordinary, most_bytes=most_bytes, seconds=self._limits.read_batch)
        self._monitor.irregular_times("future", part.future_times)
        self._monitor.irregular_times("unreadable", part.unreadable_times)
        if len(ordinary) == len(records):
            return part.results

        readings: list[Reading] = []
        results = iter(part.results)
        for record in records:
            reading = _reading_of_quirk(record) if record.quirk else next(results, None)
            if reading is None:
                break
            readings.append(reading)
        return readings


def _in_each_scope(records: list[KafkaRecord], readings: list[Reading]) -> tuple[list[KafkaRecord], list[Reading]]:
    """Gives a record with a list of scopes one row for each."""
    if not any(isinstance(reading, Document) and reading.more_scopes for reading in readings):
        return records, readings
    rows: list[tuple[KafkaRecord, Reading]] = []
    for record, reading in zip(records, readings, strict=True):
        scoped: Sequence[Reading] = reading.in_each_scope() if isinstance(reading, Document) else [reading]
        rows += [(record, each) for each in scoped]
    return [record for record, _ in rows], [reading for _, reading in rows]


def _has_times_of_its_own(records: list[KafkaRecord], readings: list[Reading]) -> bool:
    """Whether `--time-field` gives other times than the timestamps that the intake went by."""
    return any(
        time_of(reading) not in (None, record.timestamp) for record, reading in zip(records, readings, strict=True)
    )


def _in_time_order(records: list[KafkaRecord], readings: list[Reading]) -> tuple[list[KafkaRecord], list[Reading]]:
    """Merges a batch's partitions again, by the times that were read. Each partition keeps its own order."""
    queues: defaultdict[Partition, PartitionQueue] = defaultdict(lambda: PartitionQueue(0))
    reading_of = {}
    for record, reading in zip(records, readings, strict=True):
        queues[record.topic, record.partition].append(record, time_of(reading))
        reading_of[record.source] = reading
    ordered = due_records(queues.values(), LATEST_TURN, len(records))
    return ordered, [reading_of[record.source] for record in ordered]


def _reading_of_quirk(record: KafkaRecord) -> Rejection:
    if record.quirk == "tombstone":
        return Rejection(record.source, DELETED, "a tombstone, passed on")
    return Rejection(record.source, "bad-headers", "a header's name is not UTF-8, so its headers cannot be forwarded")
