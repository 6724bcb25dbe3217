"""JSON files: JSON Lines, an array, objects that span lines, or one object that wraps the records.

Anything but JSON Lines is parsed by ijson as it arrives, so that a large file is never held whole.
"""

import codecs
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, groupby
from operator import itemgetter
from typing import Any, NamedTuple

import ijson
import msgspec

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import FileFormat, InputFile, Item, RecordBatch, as_record, in_batches
from streamdedup.feeds.files.json_shapes import ItemList, item_lists, table_rows
from streamdedup.feeds.files.streams import peek
from streamdedup.feeds.files.text import read_lines
from streamdedup.feeds.records.payloads import parse_json
from streamdedup.feeds.rejections import TOO_LARGE, RecordError
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord, Rejection

_FENCE = b"```"
_LINES_SUFFIXES = (".jsonl", ".ndjson")
# Comments or the fence of a pasted block, and then perhaps JavaScript's `name = `.
_PREAMBLE = re.compile(rb"(?:\s*+(?:```|//|#)[^\n]*+\n)*+(?:\s*+(?:(?:var|let|const) )?[\w.$]++ ?= ?(?=\[|\{\s*\n))?")
_JSON_START = re.compile(
    rb"""\s* (?: (?:\[\s*)? \{ \s* (?:["}]|$)   # An object, or an array of objects.
               | \[ \s* (?:\]\s*)? $            # An empty array, or one whose items have yet to arrive.
               | \[ \s* "[^"]*" \s* ,           # An array of texts.
             )""",
    re.VERBOSE,
)
_LEAVES_A_LIST_OPEN = re.compile(rb"(?:\[|\}\s*,)\Z")

# This much of a large object is parsed before deciding whether it wraps the records.
_SAMPLE_BYTES = 1 << 20

_PIECE_BYTES = 1 << 20
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_STRICT_STRING = r'"[^"\\\x00-\x1f]*+(?:\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])\w{4})[^"\\\x00-\x1f]*+)*+"'
# A stretch that ijson takes as it is, and then what ends it.
_STRETCH = re.compile(
    rf"""
    (?P<strict> (?: [^",;`NI\x00\x1a-]++ | {_STRICT_STRING} | ,(?=\s*+[^\s\]}}]) | -(?=\d) )*+ )
    (?: (?P<lenient> {_STRING} | NaN | -?Infinity )     # A value that only `parse_json` can read.
      | ,\s*+(?=[\]}}]) | [;`\x00\x1a]                  # A comma before a bracket, or litter after the JSON.
      | (?P<unfinished> (?: ".* | ,\s* | [-NI]\w{{0,7}} )? \Z )
      | (?P<broken> . )
    )""",
    re.VERBOSE | re.DOTALL,
)


class BrokenJsonError(Exception):
    """The bytes from here on are not JSON."""


class ParsedValue(NamedTuple):
    """An outermost value. `depth` counts the brackets still open in it, and `position` the bytes parsed so far."""

    value: Any
    depth: int
    position: int


def _looks_like_json(file: InputFile) -> bool:
    return _JSON_START.match(_without_preamble(file.opening)) is not None


def _without_preamble(head: bytes) -> bytes:
    preamble = _PREAMBLE.match(head)
    return head[preamble.end() :] if preamble else head


def _read(file: InputFile) -> Iterator[RecordBatch]:
    limit = file.settings.max_record_size
    head, blocks = peek(file.utf8_blocks(), lambda head: b"\n" in _without_preamble(head).lstrip(), limit)
    start = _without_preamble(next(blocks))
    preamble, blocks = head.removesuffix(start), chain([start], blocks)
    first_line, _ = _two_lines(head)
    # The first line settles most files, so a pipe's first record does not wait for its second.
    if _may_hold_many_records(first_line, file):
        head, blocks = peek(blocks, lambda head: bool(_two_lines(head)[1]), limit)
        if not _are_separate_records(*_two_lines(head)):
            return _cut_records(file, blocks)
    batches = read_lines(file, blocks, "json", first_number=1 + preamble.count(b"\n"))
    return map(_without_fence, batches) if _FENCE in preamble else batches


def _without_fence(batch: RecordBatch) -> RecordBatch:
    """Drops the line that closes a pasted block."""
    items = [item for item in batch.items if not (isinstance(item, RawRecord) and item.value.strip() == _FENCE)]
    return batch._replace(items=items)


def _two_lines(head: bytes) -> tuple[bytes, bytes]:
    """Returns the first line that is not blank, and the start of the next."""
    head = _without_preamble(head).lstrip()
    first, _, rest = head.partition(b"\n" if b"\n" in head else b"\r")
    return first.rstrip(), rest.lstrip()[:100]


def _may_hold_many_records(line: bytes, file: InputFile) -> bool:
    """Whether this first line is an array, a wrapper or a table, or starts a value that goes on below."""
    if not line.startswith(b"{"):
        return line.startswith(b"[")
    try:
        value = parse_json(line.decode(errors="replace"))
    except RecordError:
        is_large_json_file = file.suffix == ".json" and len(line) > file.settings.max_record_size
        return line.endswith((b",", b"{", b"[")) or is_large_json_file or _starts_as_wrapper(line, file.settings)
    if lists := item_lists(value, file.settings):
        # In JSON Lines, a path through a list means paragraphs.
        return not (lists[0].is_named and file.suffix in _LINES_SUFFIXES)
    return table_rows(value, file.settings) is not None


def _are_separate_records(first: bytes, second: bytes) -> bool:
    """Whether the second line starts a new record of JSON Lines. A broken first line must cost only itself."""
    if not second.startswith((b"{", b"[")) or _LEAVES_A_LIST_OPEN.search(first[-20:]):
        return False
    return first.startswith(b"{") or (first.endswith(b"]") and not _JSON_START.match(first))


def _starts_as_wrapper(start: bytes, settings: FeedSettings) -> bool:
    """Whether the start of an object, which is cut short or too large to hold, shows a list of records."""
    value = None
    with suppress(BrokenJsonError):
        for parsed in _parse_values([start[:_SAMPLE_BYTES]]):
            value = parsed[0].value if parsed else value
    return isinstance(value, dict) and bool(item_lists(value, settings))


def _cut_records(file: InputFile, blocks: Iterator[bytes]) -> Iterator[RecordBatch]:
    """Yields the records that each piece of input completes. Raises InputError after the last whole one."""
    cutter = _RecordCutter(file)
    try:
        for values in _parse_values(blocks):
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
        """Yields the whole records of a file that broke off before its list of records was found."""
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


def _parse_values(blocks: Iterable[bytes]) -> Iterator[list[ParsedValue]]:
    """For each piece of input, yields the values that it completes, and then the one that is unfinished.

    The caller may take the finished items out of an unfinished value's lists. Raises BrokenJsonError.
    """
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    builder = ijson.ObjectBuilder()
    depth = position = 0
    for piece, size in _as_strict_json(blocks):
        position += size
        is_broken = False
        try:
            if piece:  # An empty one would mean the end.
                parser.send(piece)
        except (ijson.JSONError, ValueError, ArithmeticError):
            is_broken = True
        values = []
        for event, value in events:
            builder.event(event, value)
            if event in ("start_map", "start_array"):
                depth += 1
            elif event in ("end_map", "end_array"):
                depth -= 1
            if depth == 0:
                values.append(ParsedValue(builder.value, 0, position))
                builder = ijson.ObjectBuilder()
        events.clear()
        if depth:
            values.append(ParsedValue(builder.value, depth, position))
        yield values
        if is_broken:
            raise BrokenJsonError
    if depth:
        raise BrokenJsonError


def _as_strict_json(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Respells what programs write but ijson refuses. Yields each piece with the size of the input that it took."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    unfinished = ""
    for block in blocks:
        start = 0
        while start < len(block):
            # An unfinished string is searched again from its start, so the pieces grow with it.
            piece = block[start : start + max(_PIECE_BYTES, len(unfinished))]
            start += len(piece)
            strict, unfinished = _respell(unfinished + decoder.decode(piece))
            yield strict.encode(), len(piece)
    if unfinished.strip(", \t\r\n"):
        raise BrokenJsonError


def _respell(text: str) -> tuple[str, str]:
    """Returns `text` as strict JSON, and apart from it a last token that may go on in the next piece."""
    parts = []
    for stretch in _STRETCH.finditer(text):
        parts.append(stretch["strict"])
        if stretch["unfinished"] is not None:
            return "".join(parts), stretch["unfinished"]
        parts.append(_respell_value(stretch["lenient"]) if stretch["lenient"] else stretch["broken"] or "")
    return "".join(parts), ""


def _respell_value(value: str) -> str:
    try:
        return msgspec.json.encode(parse_json(value)).decode()
    except RecordError:  # An unknown escape, such as \x. The text between the quotes is kept as it stands.
        return msgspec.json.encode(value[1:-1]).decode()


JSON = FileFormat("json", _read, suffixes=(".json", *_LINES_SUFFIXES), looks_like=_looks_like_json)
