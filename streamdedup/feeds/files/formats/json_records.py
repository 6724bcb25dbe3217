"""Cuts the records out of JSON that is not one record a line, without holding the whole file."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import groupby
from operator import itemgetter
from typing import Any

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import InputFile, Item, RecordBatch, as_record, in_batches
from streamdedup.feeds.files.formats.json_shapes import ItemList, item_lists, table_rows
from streamdedup.feeds.files.formats.json_values import BrokenJsonError, ParsedValue, parse_values
from streamdedup.feeds.rejections import TOO_LARGE
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Rejection

# This much of a large object is parsed before deciding whether it wraps the records.
_SAMPLE_BYTES = 1 << 20


def starts_as_wrapper(start: bytes, settings: FeedSettings) -> bool:
    """Whether the start of an object, which is cut short or too large to hold, shows a list of records."""
    value = None
    with suppress(BrokenJsonError):
        for parsed in parse_values([start[:_SAMPLE_BYTES]]):
            value = parsed[0].value if parsed else value
    return isinstance(value, dict) and bool(item_lists(value, settings))


def cut_records(file: InputFile, blocks: Iterator[bytes]) -> Iterator[RecordBatch]:
    """Yields the records that each piece of input completes. Raises InputError after the last whole one."""
    cutter = _RecordCutter(file)
    try:
        for values in parse_values(blocks):
            yield from cutter.cut(values)
    except BrokenJsonError:
        yield from cutter.cut_what_is_left()
        raise InputError(f"{file.name}: the JSON is cut short or broken after record {cutter.count}") from None


class _RecordCutter:
    """Takes the finished records out of the values that the parser is building."""

    def __init__(self, file: InputFile) -> None:
        self.count = 0
        self._file = file
        self._unfinished: ParsedValue | None = None
        self._list: ItemList | None = None  # Where the unfinished value keeps its records, once that is known.
        self._position_of_last_record = 0

    def cut(self, values: list[ParsedValue]) -> Iterator[RecordBatch]:
        records = [record for parsed in values for record in self._take(parsed)]
        yield from self._as_batches(records)
        limit = max(self._file.most_held_bytes, 2 * _SAMPLE_BYTES)
        if self._unfinished and self._held_bytes(self._unfinished) > limit:
            raise InputError(
                f"{self._file.name}: record {self.count + 1} does not end within {limit:,} bytes. "
                "If the file is a table laid out by columns, save it as JSON Lines; "
                "otherwise mend its quotes and brackets, or raise --max-record-size"
            )

    def cut_what_is_left(self) -> Iterator[RecordBatch]:
        """For a file that breaks off before it was decided where its records are."""
        if self._unfinished and not self._list:
            self._list = self._find_list(self._unfinished.value)
            yield from self._as_batches(self._take(self._unfinished))

    def _take(self, parsed: ParsedValue) -> list[tuple[Any, FeedSettings]]:
        """Returns the records that are finished, each with the settings to read it by."""
        is_whole = parsed.depth == 0
        if not self._list and (is_whole or isinstance(parsed.value, list) or self._held_bytes(parsed) >= _SAMPLE_BYTES):
            self._list = self._find_list(parsed.value)
        if not self._list and is_whole and isinstance(parsed.value, dict):
            self._list = table_rows(parsed.value, self._file.settings)
        if self._list:
            records = [(item, self._list.settings) for item in _pop_finished(self._list, parsed.depth)]
        elif is_whole:
            records = [(parsed.value, self._file.settings)]
        else:
            records = []

        if records:
            self._position_of_last_record = parsed.position
        if is_whole and self._list and self._list.path:
            self._count_other_lists(parsed.value)
        self._unfinished = None if is_whole else parsed
        self._list = None if is_whole else self._list
        return records

    def _held_bytes(self, parsed: ParsedValue) -> int:
        return parsed.position - self._position_of_last_record

    def _find_list(self, value: Any) -> ItemList | None:
        if isinstance(value, list):
            return ItemList(value, (), self._file.settings, is_named=False)
        lists = item_lists(value, self._file.settings) if isinstance(value, dict) else []
        return lists[0] if lists else None

    def _count_other_lists(self, wrapper: dict[str, Any]) -> None:
        for other in item_lists(wrapper, self._file.settings):
            path = ascii(".".join(other.path)[:100])
            self._file.skipped[f"items of a second list, {path}"] += len(other.items)

    def _as_batches(self, records: list[tuple[Any, FeedSettings]]) -> Iterator[RecordBatch]:
        for settings, group in groupby(records, key=itemgetter(1)):
            yield from in_batches((self._encode(value) for value, _ in group), settings)

    def _encode(self, value: Any) -> Item:
        self.count += 1
        source = f"{self._file.name}:{self.count}"
        try:
            return as_record(value, source)
        except RecursionError:
            return Rejection(source, TOO_LARGE, "the JSON is nested too deeply")


def _pop_finished(item_list: ItemList, open_brackets: int) -> list[Any]:
    """Empties the list, but for a last item that the parser may still be inside."""
    items = item_list.items
    is_inside_an_item = open_brackets > len(item_list.path) + 1
    finished = items[:-1] if is_inside_an_item else items[:]
    del items[: len(finished)]
    return finished
