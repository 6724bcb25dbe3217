"""Reads and fingerprints a scan's batches in other threads, ahead of their turn to be decided."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

from streamdedup.feeds.files.base import RecordBatch
from streamdedup.feeds.reader import RecordReader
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
        readings = batch.read_some(reader)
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
