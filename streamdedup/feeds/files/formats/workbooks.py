"""Excel and OpenDocument workbooks. Each sheet is a table."""

import zipfile
from collections.abc import Iterator
from itertools import chain, islice
from typing import IO, Any

from streamdedup.errors import InputError
from streamdedup.feeds.files.base import FileFormat, InputFile, Item, RecordBatch, import_extra, in_batches
from streamdedup.feeds.files.formats.archives import is_office_file
from streamdedup.feeds.files.formats.tables import ROWS_SEARCHED, HeaderRow, find_header, no_header_error
from streamdedup.feeds.files.streams import refuse_inflation

_OLD_OFFICE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURE = b"PK\x03\x04"
_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARTS_OF_A_WORKBOOK = (b"xl/workbook", b"xl/worksheets/", b"opendocument.spreadsheet")


def _is_workbook(file: InputFile) -> bool:
    """The suffix alone is not enough: many programs export CSV under the name `.xls`."""
    if file.suffix in _SUFFIXES:
        return file.head.startswith((_ZIP_SIGNATURE, _OLD_OFFICE_SIGNATURE))
    return is_office_file(file) and any(part in file.head for part in _PARTS_OF_A_WORKBOOK)


def _read(file: InputFile) -> Iterator[RecordBatch]:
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
    if file.head.startswith(_ZIP_SIGNATURE):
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
        rows = ([_as_text(cell) for cell in row] for row in sheet.iter_rows())
        top = list(islice(rows, ROWS_SEARCHED))
        index = find_header(top, file.settings)
        if index is None:
            rows_without_header += top
            file.skipped[f"the sheet {sheet_name!r}, which has no column of text"] += 1
            continue
        has_table = True
        place = f"{file.name}:{sheet_name}" if len(sheet_names) > 1 else file.name
        header = HeaderRow(top, index, place, file.settings)
        for number, cells in enumerate(chain(top[index + 1 :], rows), index + 2):
            if record := header.record(cells, f"{place}:{number}"):
                yield record
    if rows_without_header and not has_table:
        raise no_header_error(file.name, rows_without_header, file.settings)


def _as_text(cell: Any) -> str:
    """Returns the cell as it would be saved in CSV."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))  # Excel has only floats, and the id 7 is not "7.0".
    return str(cell).strip()


WORKBOOK = FileFormat("workbook", _read, has_signature=_is_workbook)
