"""The interface of a file format: it is given an `InputFile`, and yields each `RecordBatch`."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from itertools import takewhile
from pathlib import PurePath
from types import ModuleType
from typing import Any, NamedTuple, TypeVar, cast

import msgspec

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.streams import BLOCK_BYTES, Stream, as_utf8
from streamdedup.feeds.reader import RecordReader
from streamdedup.feeds.records.payloads import parse_json
from streamdedup.feeds.rejections import RecordError
from streamdedup.feeds.settings import ROLES, FeedSettings, Format
from streamdedup.model import RawRecord, Reading, Rejection

MOST_BATCH_RECORDS = 4000
COMPRESSION_OF_SUFFIX = {".gz": "gz", ".zst": "zst", ".zstd": "zst", ".bz2": "bz2", ".xz": "xz"}
_OPENING_BYTES = 64 << 10
_encoder = msgspec.json.Encoder(enc_hook=str, decimal_format="number")

# A Rejection stands for a record that could not even be cut out of its file.
Item = RawRecord | Rejection
_Part = TypeVar("_Part")


class RecordBatch(NamedTuple):
    """Records that are all read in one way.

    `settings` are the user's, with the field paths adapted to these records where that was needed.
    `arrow_rows` holds the same records as a `pyarrow.Table`, if they came from Parquet.
    """

    items: Sequence[Item]
    format: Format = "json"
    are_whole_files: bool = False
    settings: FeedSettings | None = None
    arrow_rows: Any = None

    def read(self, reader: RecordReader) -> list[Reading]:
        """Returns a reading for each item, in order. Any thread may call it."""
        return self._among_rejections(reader.read(self._raw_records(), self.format, self.settings))

    def read_some(self, reader: RecordReader) -> list[Reading]:
        """Returns readings for the first items: at least one, and all unless they are large once decompressed."""
        part = reader.read_some(self._raw_records(), self.format, self.settings, seconds=math.inf)
        return self._among_rejections(part.results)

    def record(self, row: int) -> dict[str, Any]:
        """Returns one item's fields, for writing as a row of a table."""
        item = self.items[row]
        if isinstance(item, Rejection):
            return {"id": item.id}
        text = to_text(item.value, self.settings.charset if self.settings else None)
        if self.are_whole_files:
            return {"id": item.source, "text": text}
        try:
            fields = parse_json(text)
        except RecordError:
            fields = None
        return fields if isinstance(fields, dict) else {"text": text.strip()}

    def slice(self, start: int, size: int) -> "RecordBatch":
        arrow_rows = None if self.arrow_rows is None else self.arrow_rows.slice(start, size)
        return self._replace(items=self.items[start : start + size], arrow_rows=arrow_rows)

    def take(self, rows: list[int]) -> "RecordBatch":
        """Returns the items at `rows`, which may repeat."""
        arrow_rows = None if self.arrow_rows is None else self.arrow_rows.take(rows)
        return self._replace(items=[self.items[row] for row in rows], arrow_rows=arrow_rows)

    def _raw_records(self) -> list[RawRecord]:
        return [item for item in self.items if isinstance(item, RawRecord)]

    def _among_rejections(self, results: list[Reading]) -> list[Reading]:
        """Interleaves the raw records' results with the items that are rejections, up to the last result."""
        if len(results) == len(self.items):
            return results
        remaining = iter(results)
        readings = (next(remaining, None) if isinstance(item, RawRecord) else item for item in self.items)
        return cast("list[Reading]", list(takewhile(lambda reading: reading is not None, readings)))


@dataclass
class InputFile:
    """One open file. `in_folder` is also true inside an archive. `skipped` counts what is no message, by kind."""

    stream: Stream
    settings: FeedSettings
    skipped: Counter[str]
    in_folder: bool

    @property
    def name(self) -> str:
        return self.stream.name

    @cached_property
    def suffix(self) -> str:
        return content_suffix(PurePath(self.name))

    @cached_property
    def head(self) -> bytes:
        """The first bytes, decompressed."""
        return self.stream.peek()

    @cached_property
    def opening(self) -> bytes:
        """The first lines, in UTF-8."""
        return b"".join(as_utf8(iter([self.head[:_OPENING_BYTES]]), self.settings.charset))

    @property
    def most_held_bytes(self) -> int:
        """The size limit for content that cannot be streamed, such as a feed or a table laid out by columns."""
        return 4 * self.settings.max_record_size

    def utf8_blocks(self) -> Iterator[bytes]:
        return as_utf8(self.stream.blocks(), self.settings.charset)


def _never(file: InputFile) -> bool:
    return False


@dataclass(frozen=True)
class FileFormat:
    """One way to cut a file into records.

    `read` yields batches, or the files inside an archive. It raises InputError if the file as a whole is unreadable.
    Three things can say that a file is of this format. In order of trust: `has_signature`, which tests bytes that no
    other format starts with; one of the `suffixes`; and `looks_like`, a guess from the first lines.
    """

    name: str
    read: Callable[[InputFile], Iterator[RecordBatch | InputFile]]
    has_signature: Callable[[InputFile], bool] = _never
    suffixes: tuple[str, ...] = ()
    looks_like: Callable[[InputFile], bool] = _never
    is_archive: bool = False


def as_record(fields: Any, source: str) -> RawRecord:
    """Encodes a row, an item or a page as the JSON object that a crawler would have sent."""
    return RawRecord(_encoder.encode(fields), source)


def in_batches(items: Iterable[Item], settings: FeedSettings | None = None) -> Iterator[RecordBatch]:
    """Groups JSON records into batches."""
    return (RecordBatch(group, settings=settings) for group in grouped(items, size_of))


def grouped(
    parts: Iterable[_Part],
    bytes_of: Callable[[_Part], int],
    records_of: Callable[[_Part], int] = lambda _: 1,
    most_bytes: int = BLOCK_BYTES,
) -> Iterator[list[_Part]]:
    """Yields lists of parts that fill a batch. If `parts` raises InputError, those before the error are given first."""
    group: list[_Part] = []
    size = records = 0
    try:
        for part in parts:
            group.append(part)
            size, records = size + bytes_of(part), records + records_of(part)
            if size >= most_bytes or records >= MOST_BATCH_RECORDS:
                yield group
                group, size, records = [], 0, 0
    except InputError:
        if group:
            yield group
        raise
    if group:
        yield group


def size_of(item: Item) -> int:
    return len(item.value) if isinstance(item, RawRecord) else 0


def with_paths_changed(settings: FeedSettings, change: Callable[[str], str]) -> FeedSettings:
    """Returns the settings with `change` applied to each path of each field option."""
    changed: dict[str, Any] = {}
    for role in ROLES:
        paths = getattr(settings, f"{role}_field")
        changed[f"{role}_field"] = tuple("+".join(map(change, path.split("+"))) for path in paths)
    return replace(settings, **changed)


def content_suffix(path: PurePath) -> str:
    """Returns the suffix that names the format, in lower case: `.csv` for `clean.CSV.gz`."""
    inner = PurePath(path.stem) if path.suffix.lower() in COMPRESSION_OF_SUFFIX else path
    return inner.suffix.lower()


def printable_name(name: str | PurePath) -> str:
    """Escapes what is not UTF-8. A file's name need not be valid Unicode, but the ids made from it must be."""
    return os.fsencode(name).decode(errors="backslashreplace")


def import_extra(module: str, extra: str, needed_by: object) -> ModuleType:
    """Imports a library that is not installed by default, or raises InputError with the command that installs it."""
    try:
        return import_module(module)
    except ImportError:
        raise InputError(f"{needed_by} needs the {extra} extra: pip install 'streamdedup[{extra}]'") from None
