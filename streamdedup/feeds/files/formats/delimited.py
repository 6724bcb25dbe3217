"""CSV and TSV, as spreadsheets save them and as people type them."""

import csv
from collections.abc import Iterator
from itertools import chain

from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.base import FileFormat, InputFile, Item, RecordBatch
from streamdedup.feeds.files.formats.tables import ROWS_SEARCHED, HeaderRow, columns_used, find_header, no_header_error
from streamdedup.feeds.files.formats.text import refuse_binary
from streamdedup.feeds.files.lines import split_lines
from streamdedup.feeds.settings import FeedSettings

_SEPARATORS = ",\t;|"
_LONGEST_HEADER = 64 << 10
_LINES_TO_GUESS_BY = 10
# A pasted table may end in a Markdown fence, and one from DOS in its end-of-file mark.
_END_MARKS = ("```", "\x1a")


def _looks_like_csv(file: InputFile) -> bool:
    lines = file.opening.decode(errors="replace").splitlines()[:_LINES_TO_GUESS_BY]
    rows = [_as_header(line, file.settings)[1] for line in lines]
    index = find_header(rows, file.settings)
    return index is not None and len(rows[index]) > 1


def _read(file: InputFile) -> Iterator[RecordBatch]:
    settings = file.settings
    csv.field_size_limit(max(csv.field_size_limit(), settings.max_record_size))
    blocks_of_lines = split_lines(file.utf8_blocks(), settings.max_record_size)
    arrivals = ([to_text(line, settings.charset) for line in lines] for lines in blocks_of_lines)
    top = _read_down_to_header(arrivals, settings)
    if not any(line.strip() for line in top):
        return
    separators, rows = zip(*(_as_header(line, settings) for line in top[:ROWS_SEARCHED]), strict=True)
    index = find_header(rows, settings)
    if index is None:
        refuse_binary(file)
        raise no_header_error(file.name, rows, settings, ", or use --format text if each line is a message")

    header = HeaderRow(rows, index, file.name, settings)
    cutter = _RowCutter(file.name, header, separators[index], first_line_number=index + 2)
    for lines in chain([top[index + 1 :]], arrivals):
        yield RecordBatch(cutter.cut(lines))
    yield RecordBatch(cutter.cut([], is_last=True))


def _read_down_to_header(arrivals: Iterator[list[str]], settings: FeedSettings) -> list[str]:
    """Returns the first lines. From a pipe, what has arrived so far may be only a title above the header."""
    top: list[str] = []
    for lines in arrivals:
        top += lines
        rows = [_as_header(line, settings)[1] for line in top[:ROWS_SEARCHED]]
        index = find_header(rows, settings)
        is_found = index is not None and all(rows[index])
        if is_found or (len(top) >= ROWS_SEARCHED and any(line.strip() for line in top)):
            break
    return top


def _as_header(line: str, settings: FeedSettings) -> tuple[str, list[str]]:
    """Returns the separator that makes the best header of this line, and the cells that it gives."""
    line = line[:_LONGEST_HEADER].strip("\r\n")
    choices = []
    for separator in _SEPARATORS:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            cells = []
        choices.append((separator, [cell.strip() for cell in cells]))
    return max(choices, key=lambda choice: (len(columns_used(choice[1], settings)), len(choice[1])))


class _RowCutter:
    """Cuts lines into rows. A quoted cell may go on in lines that have not arrived, so its row waits for them."""

    def __init__(self, file_name: str, header: HeaderRow, separator: str, first_line_number: int) -> None:
        self._file_name = file_name
        self._header = header
        self._separator = separator
        self._waiting: list[str] = []
        self._first_line_number = first_line_number

    def cut(self, new_lines: list[str], *, is_last: bool = False) -> list[Item]:
        lines = self._waiting + new_lines
        records = []
        start = 0
        while start < len(lines):
            # A reader for each row, so that a row with a stray quote can give back the lines that it swallowed.
            rest = (lines[index] for index in range(start, len(lines)))
            reader = csv.reader(rest, delimiter=self._separator, skipinitialspace=True, strict=True)
            try:
                cells, lines_taken = next(reader), reader.line_num
            except csv.Error as error:
                if "end of data" in str(error) and not is_last:
                    break
                cells, lines_taken = self._loose_cells(lines[start]), 1
            cells = [cell.strip() for cell in cells]
            is_end_mark = len(cells) == 1 and cells[0] in _END_MARKS
            source = f"{self._file_name}:{self._first_line_number + start}"
            if not is_end_mark and (record := self._header.record(cells, source)):
                records.append(record)
            start += lines_taken
        self._waiting = lines[start:]
        self._first_line_number += start
        return records

    def _loose_cells(self, line: str) -> list[str]:
        """Cuts a line whose quotes are not CSV's: padded with spaces, escaped by backslashes, or part of the text."""
        cells = [cell.strip() for cell in line.split(self._separator)]
        if len(cells) > len(self._header.names):
            try:
                return next(csv.reader([line], delimiter=self._separator, skipinitialspace=True, escapechar="\\"))
            except csv.Error:
                pass
        return [cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell for cell in cells]


CSV = FileFormat("csv", _read, suffixes=(".csv", ".tsv", ".tab"), looks_like=_looks_like_csv)
