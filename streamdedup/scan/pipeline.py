"""Reads and fingerprints a scan's batches in other threads, ahead of their turn to be decided."""

import math
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from streamdedup.feeds.files.base import RecordBatch
from streamdedup.feeds.reader import RecordReader
from streamdedup.model import RawRecord
from streamdedup.scan.batch import Reading
from streamdedup.scan.judges import Judge, Pending
from streamdedup.scan.prefetch import prefetch


class _Unread(NamedTuple):
    """`first_record` counts the scan's records before these."""

    records: RecordBatch
    first_record: int


class _Part(NamedTuple):
    """The start of a batch, ready to be decided, and the rest of it if there is any."""

    records: RecordBatch
    pending: Pending
    rest: _Unread | None


@contextmanager
def prepared_batches(
    batches: Iterator[RecordBatch], reader: RecordReader, judge: Judge
) -> Iterator[Iterator[tuple[RecordBatch, Pending]]]:
    """Gives the batches in order. One whose texts are large once decompressed comes in parts, to bound memory.

    Leaving the block closes `reader`, so that a stopped scan does not wait for its pages.
    """

    def prepare(unread: _Unread) -> _Part:
        batch, first_record = unread
        readings = _read_start(batch, reader)
        pending = judge.prepare(readings, first_record)
        size = len(readings)
        if size == len(batch.items):
            return _Part(batch, pending, None)
        rest = _Unread(batch.slice(size, len(batch.items) - size), first_record + size)
        return _Part(batch.slice(0, size), pending, rest)

    def with_rests(first_parts: Iterator[_Part]) -> Iterator[tuple[RecordBatch, Pending]]:
        for records, pending, rest in first_parts:
            yield records, pending
            while rest:
                records, pending, rest = prepare(rest)
                yield records, pending

    with prefetch(prepare, _numbered(batches)) as first_parts, closing(reader):
        yield with_rests(first_parts)


def _numbered(batches: Iterator[RecordBatch]) -> Iterator[_Unread]:
    count = 0
    for batch in batches:
        yield _Unread(batch, count)
        count += len(batch.items)


def _read_start(batch: RecordBatch, reader: RecordReader) -> list[Reading]:
    """Returns a reading for each of the batch's first items: usually all, and at least one."""
    raws = [item for item in batch.items if isinstance(item, RawRecord)]
    results = reader.read_some(raws, batch.format, batch.settings, seconds=math.inf).results
    if len(raws) == len(batch.items):
        return results
    remaining = iter(results)
    readings = []
    for item in batch.items:
        reading = next(remaining, None) if isinstance(item, RawRecord) else item
        if reading is None:
            break
        readings.append(reading)
    return readings
