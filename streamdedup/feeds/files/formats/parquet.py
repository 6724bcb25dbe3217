"""Parquet, read a few rows at a time."""

from collections.abc import Iterator
from typing import Any

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.base import FileFormat, InputFile, RecordBatch, as_record, import_extra, is_full
from streamdedup.feeds.files.formats.tables import columns_used

# The file's first page header follows the magic word. No text starts with its byte.
_SIGNATURE = b"PAR1\x15"
# Few, because nothing says how large a row will be until it has been read.
_ROWS_AT_A_TIME = 100
_READ_BUFFER_BYTES = 1 << 20


def _read(file: InputFile) -> Iterator[RecordBatch]:
    arrow = import_extra("pyarrow", "parquet", file.name)
    parquet = import_extra("pyarrow.parquet", "parquet", file.name)
    rows_read = 0
    try:
        with file.stream.random_access() as content:
            reader = parquet.ParquetFile(content, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
            for pieces in _pieces_by_batch(reader):
                table = arrow.Table.from_batches(pieces)
                rows = enumerate(_as_fields(arrow, table, file), rows_read + 1)
                yield RecordBatch([as_record(row, f"{file.name}:{number}") for number, row in rows], arrow_rows=table)
                rows_read += table.num_rows
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{file.name}: the Parquet file is unreadable after row {rows_read}: {cause}") from None


def _pieces_by_batch(reader: Any) -> Iterator[list[Any]]:
    pieces, rows, size = [], 0, 0
    for row_group in range(reader.num_row_groups):
        for piece in reader.iter_batches(_ROWS_AT_A_TIME, row_groups=[row_group], use_threads=False):
            pieces.append(piece)
            rows += piece.num_rows
            size += piece.nbytes
            if is_full(rows, size):
                yield pieces
                pieces, rows, size = [], 0, 0
    if pieces:
        yield pieces


def _as_fields(arrow: Any, table: Any, file: InputFile) -> Iterator[dict[str, Any]]:
    used = columns_used(table.column_names, file.settings)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if arrow.types.is_timestamp(column.type) or arrow.types.is_date(column.type):
            column = column.cast(arrow.string())  # Python's own times lack nanoseconds and the years past 9999.
        values = column.to_pylist(maps_as_pydicts="lossy")
        if name in used and column.type in (arrow.binary(), arrow.large_binary()):
            # Hive and Impala store text as bytes, and crawlers store pages so.
            values = [None if value is None else to_text(value, file.settings.charset) for value in values]
        columns.append(values)
    return (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))


PARQUET = FileFormat(
    "parquet", _read, has_signature=lambda file: file.head.startswith(_SIGNATURE), suffixes=(".parquet",)
)
