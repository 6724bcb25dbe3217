"""Reads labelled pairs from files in any format that `scan` reads. Each side is read as a feed's record is."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import RecordBatch, as_record
from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.fields import plain
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord, Rejection
from streamdedup.scan.evaluation.columns import PairColumns, SplitRow
from streamdedup.scan.evaluation.labels import Label, parse_label

_TIME_FIELDS = ("time", "timestamp", "date", "published", "publishedat", "createdat")
_LONGEST_LABEL_SHOWN = 40


class LabelledPair(NamedTuple):
    earlier: Document
    later: Document
    label: Label


class _Row(NamedTuple):
    source: str
    sides: SplitRow
    label: Label


class PairReader:
    """Counts the rows that it leaves out: those with no label, and those that it cannot read."""

    def __init__(self, paths: Sequence[Path], columns: PairColumns, feed: FeedSettings) -> None:
        self._unlabelled = self._unreadable = 0
        self.first_problem = ""
        self._columns = columns
        self._feed = replace(feed, scope_field=())
        # A table's header, and a wrapper's list, are found by the text field. Here the label's column serves.
        self._files = InputFiles(paths, replace(self._feed, text_field=columns.label_names))
        self.paths = self._files.paths

    def batches(self) -> Iterator[list[LabelledPair]]:
        """Raises InputError at a file that cannot be read, or at a label that has no known meaning."""
        with RecordReader(self._feed) as reader:
            for batch in self._record_batches():
                yield self._read_sides(list(self._labelled_rows(batch)), reader)

    def describe_left_out(self) -> list[str]:
        lines = []
        if self._unlabelled:
            lines.append(f"{self._unlabelled:,} left out with no label")
        if self._unreadable:
            lines.append(f"{self._unreadable:,} left out as unreadable, first at {self.first_problem}")
        return lines

    def _record_batches(self) -> Iterator[RecordBatch]:
        try:
            yield from self._files.batches()
        except InputError as error:
            # Advice about the text field is here about the label's, and a file of plain lines holds no pairs.
            message = str(error).replace("--text-field", "--label-field").partition(", or use --format text")[0]
            raise InputError(message) from None

    def _labelled_rows(self, batch: RecordBatch) -> Iterator[_Row]:
        for number, item in enumerate(batch.items):
            if isinstance(item, Rejection):
                self._note_unreadable(item.id, item.reason)
                continue
            try:
                sides = self._columns.split(batch.record(number))
            except InputError as error:
                self._note_unreadable(item.source, str(error))
                continue
            label = parse_label(sides.label)
            if label is None:
                raise InputError(
                    f"{item.source}: the label {str(sides.label)[:_LONGEST_LABEL_SHOWN]!r} has no known meaning; "
                    "write copy, different or update, or leave it empty"
                )
            if label is Label.UNLABELLED:
                self._unlabelled += 1
            else:
                yield _Row(item.source, sides, label)

    def _read_sides(self, rows: list[_Row], reader: RecordReader) -> list[LabelledPair]:
        records: list[RawRecord] = []
        for source, sides, _ in rows:
            records += [as_record(sides.earlier, f"{source} (earlier)"), as_record(sides.later, f"{source} (later)")]
        readings = RecordBatch(records, settings=self._with_time_field(rows)).read(reader)

        pairs = []
        for row, earlier, later in zip(rows, readings[::2], readings[1::2], strict=True):
            if isinstance(earlier, Rejection):
                self._note_unreadable(row.source, f"in the earlier message, {earlier.reason}")
            elif isinstance(later, Rejection):
                self._note_unreadable(row.source, f"in the later message, {later.reason}")
            else:
                pairs.append(LabelledPair(earlier, later, row.label))
        return pairs

    def _with_time_field(self, rows: list[_Row]) -> FeedSettings:
        """Returns the settings to read these rows by.

        The time between two messages is evidence, so a column that plainly holds it is used unasked.
        """
        if self._feed.time_field:
            return self._feed
        names = {plain(name) for row in rows for name in row.sides.earlier}
        return replace(self._feed, time_field=tuple(name for name in _TIME_FIELDS if name in names))

    def _note_unreadable(self, source: str, reason: str) -> None:
        self._unreadable += 1
        self.first_problem = self.first_problem or f"{source}: {reason}"
