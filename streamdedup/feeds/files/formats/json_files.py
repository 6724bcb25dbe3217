"""JSON files: JSON Lines, an array, objects that span lines, or one object that wraps the records."""

import re
from collections.abc import Iterator
from itertools import chain

from streamdedup.feeds.files.base import FileFormat, InputFile, RecordBatch
from streamdedup.feeds.files.formats.json_records import cut_records, starts_as_wrapper
from streamdedup.feeds.files.formats.json_shapes import item_lists, table_rows
from streamdedup.feeds.files.formats.text import read_lines
from streamdedup.feeds.files.streams import peek
from streamdedup.feeds.records.payloads import parse_json
from streamdedup.feeds.rejections import RecordError
from streamdedup.model import RawRecord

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
            return cut_records(file, blocks)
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
        return line.endswith((b",", b"{", b"[")) or is_large_json_file or starts_as_wrapper(line, file.settings)
    if lists := item_lists(value, file.settings):
        # In JSON Lines, a path through a list means paragraphs.
        return not (lists[0].is_named and file.suffix in _LINES_SUFFIXES)
    return table_rows(value, file.settings) is not None


def _are_separate_records(first: bytes, second: bytes) -> bool:
    """Whether the second line starts a new record of JSON Lines. A broken first line must cost only itself."""
    if not second.startswith((b"{", b"[")) or _LEAVES_A_LIST_OPEN.search(first[-20:]):
        return False
    return first.startswith(b"{") or (first.endswith(b"]") and not _JSON_START.match(first))


JSON = FileFormat("json", _read, suffixes=(".json", *_LINES_SUFFIXES), looks_like=_looks_like_json)
