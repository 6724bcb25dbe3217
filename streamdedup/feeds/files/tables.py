"""CSV, TSV and workbooks, as spreadsheets save them and as people type them. Each row under the header is a record."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import IO, Any

from streamdedup.errors import InputError
from streamdedup.feeds.files.archives import OLD_OFFICE_SIGNATURE, WORKBOOK_SUFFIXES, ZIP_SIGNATURE, is_office_file
from streamdedup.feeds.files.base import FileFormat, InputFile, Item, RecordBatch, as_record, import_extra, in_batches
from streamdedup.feeds.files.streams import refuse_inflation, split_lines
from streamdedup.feeds.files.text import refuse_binary
from streamdedup.feeds.records.fields import columns_used, list_names
from streamdedup.feeds.rejections import MALFORMED
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Rejection

# A title, notes and empty rows may stand above the header.
ROWS_SEARCHED = 50

_SEPARATORS = ",\t;|"
_LONGEST_HEADER = 64 << 10
_LINES_TO_GUESS_BY = 10
# A pasted table may end in a Markdown fence, and one from DOS in its end-of-file mark.
_END_MARKS = ("```", "\x1a")

_PARTS_OF_A_WORKBOOK = (b"xl/workbook", b"xl/worksheets/", b"opendocument.spreadsheet")


def find_header(rows: Sequence[Sequence[str]], settings: FeedSettings) -> int | None:
    """Returns the index of the row that names the most known columns, or None. A tie goes to the first."""
    counts = [len(columns_used(row, settings)) for row in rows[:ROWS_SEARCHED]]
    return counts.index(max(counts)) if any(counts) else None


def no_header_error(
    file_name: str, rows: Iterable[Sequence[str]], settings: FeedSettings, hint: str = ""
) -> InputError:
    filled_rows = [[cell for cell in row if cell] for row in rows]
    likeliest = max(filled_rows, key=len, default=[])
    wanted = " or ".join(settings.text_field) or "text"
    return InputError(
        f"{file_name}: no header row has a column {wanted}; the first full row has: {list_names(likeliest)}; "
        f"name the column with --text-field{hint}"
    )


class HeaderRow:
    """The column names in row `index` of a table's first rows. Raises InputError if the table cannot be read so."""

    def __init__(self, rows: Sequence[list[str]], index: int, place: str, settings: FeedSettings) -> None:
        self.names = rows[index]
        used = columns_used(self.names, settings)
        for column in used:
            if self.names.count(column) > 1:
                raise InputError(f"{place}:{index + 1}: two columns are named {column}; rename one")
        first_cells = [next(filter(None, row), "") for row in rows]
        is_named_downwards = len(columns_used(first_cells, settings)) > len(used)
        if is_named_downwards and len(self.names) > 1 and first_cells[index] in used:
            raise InputError(
                f"{place} has its field names down the first column; transpose it, so each row is a message"
            )

    def record(self, cells: list[str], source: str) -> Item | None:
        """Returns a row as a record, or None if it is blank or repeats the header."""
        width = len(self.names)
        if not any(cells) or self._is_repeated(cells):
            return None
        if any(cells[width:]):
            reason = f"the row has {len(cells)} cells and the header {width}; is a separator unquoted?"
            return Rejection(source, MALFORMED, reason)
        cells = cells + [""] * (width - len(cells))
        return as_record({name: cell for name, cell in zip(self.names, cells, strict=False) if name or cell}, source)

    def _is_repeated(self, cells: list[str]) -> bool:
        if len(cells) != len(self.names):
            return False
        return all(cell.lower() == name.lower() for cell, name in zip(cells, self.names, strict=True))


def _looks_like_csv(file: InputFile) -> bool:
    lines = file.opening.decode(errors="replace").splitlines()[:_LINES_TO_GUESS_BY]
    rows = [_as_header(line, file.settings)[1] for line in lines]
    index = find_header(rows, file.settings)
    return index is not None and len(rows[index]) > 1


def _read_csv(file: InputFile) -> Iterator[RecordBatch]:
    settings = file.settings
    csv.field_size_limit(max(csv.field_size_limit(), settings.max_record_size))
    blocks_of_lines = split_lines(file.utf8_blocks(), settings.max_record_size)
    arrivals = ([line.decode(errors="replace") for line in lines] for lines in blocks_of_lines)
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


def _is_workbook(file: InputFile) -> bool:
    """Checks the first bytes as well as the suffix, since many programs export CSV under the name `.xls`."""
    if file.suffix in WORKBOOK_SUFFIXES:
        return file.head.startswith((ZIP_SIGNATURE, OLD_OFFICE_SIGNATURE))
    return is_office_file(file) and any(part in file.head for part in _PARTS_OF_A_WORKBOOK)


def _read_workbook(file: InputFile) -> Iterator[RecordBatch]:
    calamine = import_extra("python_calamine", "excel", file.name)
    try:
        with file.stream.random_access() as content:
            _refuse_zip_bomb(file, content)
            workbook = calamine.CalamineWorkbook.from_filelike(content)
        with workbook:
            sheet_names = []
            for sheet in workbook.sheets_metadata:
                if sheet.visible != calamine.SheetVisibleEnum.Visible:
                    file.skipped["hidden sheets"] += 1
                elif sheet.typ == calamine.SheetTypeEnum.WorkSheet:
                    sheet_names.append(sheet.name)
            yield from in_batches(_read_sheets(file, workbook, sheet_names))
    except calamine.PasswordError:
        raise InputError(f"{file.name} has a password; save a copy without one") from None
    except (calamine.CalamineError, zipfile.BadZipFile, NotImplementedError, OSError, ValueError) as error:
        raise InputError(f"{file.name} cannot be read as a workbook: {error}") from None


def _refuse_zip_bomb(file: InputFile, content: IO[bytes]) -> None:
    """Raises InputError if the workbook inflates beyond reason. A sheet is held in memory whole."""
    if file.head.startswith(ZIP_SIGNATURE):
        with zipfile.ZipFile(content) as archive:
            parts = archive.infolist()
        refuse_inflation(file.name, sum(part.compress_size for part in parts), sum(part.file_size for part in parts))
        content.seek(0)


def _read_sheets(file: InputFile, workbook: Any, sheet_names: list[str]) -> Iterator[Item]:
    """Reads each sheet that has a header. Raises InputError if there are rows, but no sheet has one."""
    has_table = False
    rows_without_header: list[list[str]] = []
    for sheet_name in sheet_names:
        sheet = workbook.get_sheet_by_name(sheet_name)
        if not sheet.height:
            continue
        rows = _rows_of(sheet)
        first_rows = list(islice(rows, ROWS_SEARCHED))
        top = [row or [] for row in first_rows]
        index = find_header(top, file.settings)
        if index is None:
            rows_without_header += top
            file.skipped[f"the sheet {sheet_name!r}, which has no column of text"] += 1
            continue
        has_table = True
        place = f"{file.name}:{sheet_name}" if len(sheet_names) > 1 else file.name
        header = HeaderRow(top, index, place, file.settings)
        for number, cells in enumerate(chain(first_rows[index + 1 :], rows), index + 2):
            if cells is None:
                yield Rejection(
                    f"{place}:{number}", MALFORMED, "a cell's date or duration is out of range; format it as a number"
                )
            elif record := header.record(cells, f"{place}:{number}"):
                yield record
    if rows_without_header and not has_table:
        raise no_header_error(file.name, rows_without_header, file.settings)


def _rows_of(sheet: Any) -> Iterator[list[str] | None]:
    """Yields each row's cells, or None for a row with a date or a duration that Python cannot hold."""
    rows = sheet.iter_rows()
    for _ in range(sheet.end[0] + 1):
        try:
            yield [_as_text(cell) for cell in next(rows)]
        except StopIteration:
            return
        except BaseException as error:  # A panic in Rust is no Exception, and its class cannot be imported.
            if not isinstance(error, OverflowError | ValueError) and type(error).__name__ != "PanicException":
                raise
            yield None


def _as_text(cell: Any) -> str:
    """Returns the cell as it would be saved in CSV."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # Excel has only floats, and the id 7 is not "7.0".
    return str(cell).strip()


CSV = FileFormat("csv", _read_csv, suffixes=(".csv", ".tsv", ".tab"), looks_like=_looks_like_csv)
WORKBOOK = FileFormat("workbook", _read_workbook, has_signature=_is_workbook)
