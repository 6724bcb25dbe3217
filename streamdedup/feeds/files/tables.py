"""CSV and TSV as spreadsheets save them. Each row becomes a JSON object, keyed by the header."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from streamdedup.errors import InputError
from streamdedup.feeds import charsets
from streamdedup.feeds.records import fields
from streamdedup.feeds.rejections import MALFORMED
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord, Rejection

_SEPARATORS = ",\t;|"
_LINES_SEARCHED = 50
_SEPARATOR_HINT = re.compile(r'"?sep=(.)"?\s*', re.I)


class Header(NamedTuple):
    line: int
    separator: str
    names: list[str]


def find_header(lines: list[bytes], settings: FeedSettings) -> Header | None:
    """The first of the rows that name the most fields we know, one of them the text or the title."""
    best, best_score = None, (0, 0)
    for number, line in enumerate(lines[:_LINES_SEARCHED], 1):
        text = charsets.decode(line[: 1 << 16], None, settings.charset).strip("\r\n")
        for separator in _SEPARATORS:
            try:
                names = [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True))]
            except (csv.Error, StopIteration):
                continue
            layout = fields.layout_of(names, settings)
            known = len({*layout.text, *layout.title, *layout.id, *layout.time, *layout.scope} & {*names})
            is_better = known > best_score[0] or (best and best.line == number and (known, len(names)) > best_score)
            if is_better and {*layout.text, *layout.title} & {*names}:
                best, best_score = Header(number, separator, names), (known, len(names))
    return best


def read_rows(
    line_batches: Iterable[list[bytes]], name: str, settings: FeedSettings
) -> Iterator[list[RawRecord | Rejection]]:
    csv.field_size_limit(max(csv.field_size_limit(), settings.max_record_size))
    header = None
    waiting: list[bytes] = []
    first_number = 1
    for lines in line_batches:
        waiting += lines
        if header is None:
            header = find_header(waiting, settings)
            if len(waiting) < _LINES_SEARCHED and not (header and all(header.names)):
                header = None  # What has arrived may be only a title above the header.
                continue
            header = _checked(header, waiting, name, settings)
            waiting, first_number = waiting[header.line :], header.line + 1
        rows, used = _rows(waiting, first_number, header, name, settings, is_last=False)
        waiting, first_number = waiting[used:], first_number + used
        yield rows
    if any(line.strip() for line in waiting):
        if header is None:
            header = _checked(find_header(waiting, settings), waiting, name, settings)
            waiting, first_number = waiting[header.line :], header.line + 1
        yield _rows(waiting, first_number, header, name, settings, is_last=True)[0]


def _checked(header: Header | None, lines: list[bytes], name: str, settings: FeedSettings) -> Header:
    if header is None:
        texts = [charsets.decode(line[:2000], None, settings.charset) for line in lines[:_LINES_SEARCHED]]
        rows = [re.split(f"[{_SEPARATORS}]", text.strip()) for text in texts if not _SEPARATOR_HINT.fullmatch(text)]
        names = next((row for row in rows if sum(map(bool, row)) > 1), rows[0] if rows else [])
        wanted = " or ".join(settings.text_field) or "text"
        raise InputError(
            f"{name}: no header row has a column {wanted}; the first row has: {fields.list_names(names)}; "
            "name the column with --text-field, or use --format text if each line is a message"
        )
    layout = fields.layout_of(header.names, settings)
    for column in (*layout.text, *layout.title, *layout.id, *layout.time, *layout.scope):
        if header.names.count(column) > 1:
            raise InputError(f"{name}:{header.line}: two columns are named {column}; rename one")
    return header


def _rows(
    lines: list[bytes], first_number: int, header: Header, name: str, settings: FeedSettings, *, is_last: bool
) -> tuple[list[RawRecord | Rejection], int]:
    """The rows in `lines`, and how many lines they took: a quoted cell may go on in lines yet to come."""
    texts = [charsets.decode(line, None, settings.charset) for line in lines]
    rows: list[RawRecord | Rejection] = []
    start = 0
    while start < len(texts):
        source = f"{name}:{first_number + start}"
        rest = map(texts.__getitem__, range(start, len(texts)))
        reader = csv.reader(rest, delimiter=header.separator, skipinitialspace=True, strict=True)
        try:
            cells, taken = next(reader), reader.line_num
        except csv.Error as error:
            if "end of data" in str(error) and not is_last:
                break
            cells, taken = _loose_cells(texts[start], header), 1
        start += taken
        if row := _row(cells, header, source):
            rows.append(row)
    return rows, start


def _loose_cells(line: str, header: Header) -> list[str]:
    """For a line whose quotes are not CSV's: padded, escaped by backslashes, or just part of the text."""
    cells = line.rstrip("\r\n").split(header.separator)
    if len(cells) > len(header.names):
        try:
            return next(csv.reader([line], delimiter=header.separator, skipinitialspace=True, escapechar="\\"))
        except csv.Error:
            pass
    return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in map(str.strip, cells)]


def _row(cells: list[str], header: Header, source: str) -> RawRecord | Rejection | None:
    cells = [cell.strip() for cell in cells]
    if not any(cell.strip("`\x1a") for cell in cells) or cells == header.names:
        return None
    if any(cells[len(header.names) :]):
        reason = f"the row has {len(cells)} cells and the header {len(header.names)}; is a separator unquoted?"
        return Rejection(source, MALFORMED, reason)
    cells += [""] * (len(header.names) - len(cells))
    record = {name: cell for name, cell in zip(header.names, cells, strict=False) if name or cell}
    return RawRecord(msgspec.json.encode(record), source)
