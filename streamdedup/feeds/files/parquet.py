"""Reads Parquet a few rows at a time, and writes chosen records as Parquet."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.base import FileFormat, InputFile, RecordBatch, as_record, grouped, import_extra
from streamdedup.feeds.records.fields import columns_used

# The file's first page header follows the magic word. No text starts with its byte.
_SIGNATURE = b"PAR1\x15"
# Few, because nothing says how large a row will be until it has been read.
_ROWS_AT_A_TIME = 100
_READ_BUFFER_BYTES = 1 << 20

_ROW_GROUP_BYTES = 32 << 20


def _read(file: InputFile) -> Iterator[RecordBatch]:
    arrow = import_extra("pyarrow", "parquet", file.name)
    parquet = import_extra("pyarrow.parquet", "parquet", file.name)
    rows_read = 0
    try:
        with file.stream.random_access() as content:
            reader = parquet.ParquetFile(content, buffer_size=_READ_BUFFER_BYTES, pre_buffer=False)
            for pieces in grouped(_pieces_of(reader), lambda piece: piece.nbytes, len):
                table = arrow.Table.from_batches(pieces)
                rows = enumerate(_as_fields(arrow, table, file), rows_read + 1)
                yield RecordBatch([as_record(row, f"{file.name}:{number}") for number, row in rows], arrow_rows=table)
                rows_read += table.num_rows
    except (arrow.ArrowException, OSError, ValueError, OverflowError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{file.name}: the Parquet file is unreadable after row {rows_read}: {cause}") from None


def _pieces_of(reader: Any) -> Iterator[Any]:
    for row_group in range(reader.num_row_groups):
        yield from reader.iter_batches(_ROWS_AT_A_TIME, row_groups=[row_group], use_threads=False)


def _as_fields(arrow: Any, table: Any, file: InputFile) -> Iterator[dict[str, Any]]:
    used = columns_used(table.column_names, file.settings)
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if (plain_type := _with_times_as_text(arrow, column.type)) != column.type:
            column = column.cast(plain_type)
        values = column.to_pylist(maps_as_pydicts="lossy")
        if name in used and column.type in (arrow.binary(), arrow.large_binary()):
            # Hive and Impala store text as bytes, and crawlers store pages so.
            values = [None if value is None else to_text(value, file.settings.charset) for value in values]
        columns.append(values)
    return (dict(zip(table.column_names, row, strict=True)) for row in zip(*columns, strict=True))


def _with_times_as_text(arrow: Any, kind: Any) -> Any:
    """Returns a type with text for each time in it. Python's own times lack nanoseconds and the years past 9999."""

    def converted(field: Any) -> Any:
        return field.with_type(_with_times_as_text(arrow, field.type))

    types = arrow.types
    if types.is_struct(kind):
        return arrow.struct(map(converted, kind))
    if types.is_map(kind):
        return arrow.map_(converted(kind.key_field), converted(kind.item_field))
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        item = converted(kind.value_field)
        return kind if item == kind.value_field else arrow.large_list(item)
    return arrow.string() if types.is_temporal(kind) else kind


class ParquetOutput:
    """Rows from Parquet keep their columns' types. Other records get the types that their values have.

    A Parquet file has one schema, and the last record may still change it. So the rows wait in a temporary file, and
    `close` writes them. For one thread. The methods raise OSError if a disk is full.
    """

    def __init__(self, path: Path) -> None:
        self._arrow = import_extra("pyarrow", "parquet", path)
        self._parquet = import_extra("pyarrow.parquet", "parquet", path)
        self._file = path.open("wb")
        self._waiting = tempfile.TemporaryFile()  # noqa: SIM115
        self._waiting_sizes: list[int] = []
        self._schemas: list[Any] = []

    def write(self, batch: RecordBatch, rows: Sequence[int]) -> None:
        """Takes the records at `rows` of the batch. Even with no rows, it learns a Parquet input's columns."""
        arrow = self._arrow
        if batch.arrow_rows is None:
            table = self._as_table([batch.record(row) for row in rows])
        else:
            table = batch.arrow_rows.take(arrow.array(rows, arrow.int64()))
        if table.num_columns and table.schema not in self._schemas:
            self._schemas.append(table.schema)
        if table.num_rows:
            buffer = arrow.BufferOutputStream()
            with arrow.ipc.new_stream(buffer, table.schema) as writer:
                writer.write_table(table)
            self._waiting_sizes.append(self._waiting.write(buffer.getvalue()))

    def close(self) -> None:
        if self._file.closed:
            return
        schema = self._common_schema()
        with self._file, self._waiting, self._parquet.ParquetWriter(self._file, schema) as writer:
            tables = self._waiting_tables(schema)
            for row_group in grouped(tables, lambda table: table.nbytes, most_bytes=_ROW_GROUP_BYTES):
                writer.write_table(self._arrow.concat_tables(row_group))

    def _as_table(self, records: list[dict[str, Any]]) -> Any:
        columns = {}
        for name in dict.fromkeys(name for record in records for name in record):
            values = [record.get(name) for record in records]
            try:
                columns[name] = self._arrow.array(values)
            except (self._arrow.ArrowException, OverflowError):  # Mixed types, or a number too large.
                columns[name] = self._as_text(values)
        return self._arrow.table(columns)

    def _common_schema(self) -> Any:
        if len(self._schemas) == 1 and self._can_store(self._schemas[0]):
            return self._schemas[0]
        fields: dict[str, list[Any]] = {}
        for schema in self._schemas:
            for field in schema:
                fields.setdefault(field.name, []).append(field)
        return self._arrow.schema([(name, self._common_type(variants)) for name, variants in fields.items()])

    def _common_type(self, fields: list[Any]) -> Any:
        """Returns the type that holds all of these, such as a float for a float and an integer, or else text."""
        arrow = self._arrow
        try:
            schema = arrow.unify_schemas([arrow.schema([field]) for field in fields], promote_options="permissive")
        except arrow.ArrowException:
            return arrow.string()
        return schema.types[0] if self._can_store(schema) else arrow.string()

    def _can_store(self, schema: Any) -> bool:
        """Says whether Parquet can hold the schema. Parquet lacks a few of Arrow's types, such as that of `{}`."""
        try:
            self._parquet.write_table(schema.empty_table(), self._arrow.BufferOutputStream())
        except self._arrow.ArrowException:
            return False
        return True

    def _waiting_tables(self, schema: Any) -> Iterator[Any]:
        self._waiting.seek(0)
        for size in self._waiting_sizes:
            table = self._arrow.ipc.open_stream(self._waiting.read(size)).read_all()
            yield self._arrow.table([self._column(table, field) for field in schema], schema=schema)

    def _column(self, table: Any, field: Any) -> Any:
        if field.name not in table.column_names:
            return self._arrow.nulls(table.num_rows, field.type)
        column = table[field.name]
        if column.type == field.type:
            return column
        if field.type == self._arrow.string():
            return self._as_text(column.to_pylist())
        return column.cast(field.type, safe=False)

    def _as_text(self, values: list[Any]) -> Any:
        """Text stays as it is, and anything else becomes JSON."""
        texts = [
            value if isinstance(value, str | None) else msgspec.json.encode(value, enc_hook=str) for value in values
        ]
        return self._arrow.array(texts, self._arrow.string())


PARQUET = FileFormat(
    "parquet", _read, has_signature=lambda file: file.head.startswith(_SIGNATURE), suffixes=(".parquet",)
)
