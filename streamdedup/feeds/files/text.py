"""Plain text: a message on each line, or one message that fills a file."""

import re
from collections.abc import Iterator

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import is_binary
from streamdedup.feeds.files.archives import OLD_OFFICE_SIGNATURE, ZIP_SIGNATURE
from streamdedup.feeds.files.base import FileFormat, InputFile, RecordBatch
from streamdedup.feeds.files.streams import read_at_most, split_lines
from streamdedup.feeds.html import markup
from streamdedup.feeds.settings import Format
from streamdedup.model import RawRecord

_LINE_OF_JSON = re.compile(rb"^[ \t]*\{.*\}[ \t\r]*$", re.MULTILINE)
_NOT_TEXT = {
    b"%PDF": "a PDF; extract its text first",
    b"<?xml": "XML, but not an RSS or Atom feed; convert it to JSON Lines, or set --format",
    ZIP_SIGNATURE: "an Office document; save it as text",
    OLD_OFFICE_SIGNATURE: "an old or password-protected Office file; save it as .xlsx or text",
    b"Obj\x01": "an Avro container; export it as JSON Lines",
    b"ARROW1\0": "an Arrow file; export it as Parquet",
    b"7z\xbc\xaf": "a 7-Zip archive; unpack it and scan the folder",
    b"Rar!\x1a": "a RAR archive; unpack it and scan the folder",
}


def read_lines(
    file: InputFile, blocks: Iterator[bytes], format: Format, first_number: int = 1
) -> Iterator[RecordBatch]:
    """Yields a record for each line that is not blank. `blocks` start at the line `first_number`."""
    name = file.name
    for lines in split_lines(blocks, file.settings.max_record_size):
        numbered = enumerate(lines, first_number)
        records = [RawRecord(line, f"{name}:{number}") for number, line in numbered if not line.isspace()]
        yield RecordBatch(records, format, settings=file.settings)
        first_number += len(lines)


def refuse_binary(file: InputFile) -> None:
    """Raises InputError if the file starts as binary data, unless a line of JSON shows it to be damaged text."""
    if is_binary(file.opening.decode(errors="replace")) and not _LINE_OF_JSON.search(file.opening):
        raise InputError(
            f"{file.name} is binary data; if it is text after all, such as UTF-16, set --charset or --format"
        )


def _read_text(file: InputFile) -> Iterator[RecordBatch]:
    if file.in_folder:
        return _read_whole_file(file)
    if file.settings.format == "text":
        return read_lines(file, file.utf8_blocks(), "text")
    for signature, description in _NOT_TEXT.items():
        if file.head.startswith(signature) or file.opening.lstrip().startswith(signature):
            raise InputError(f"{file.name} is {description}")
    refuse_binary(file)
    # A log may mix lines of JSON with lines of text.
    may_hold_json = file.suffix != ".txt" or _LINE_OF_JSON.search(file.opening)
    return read_lines(file, file.utf8_blocks(), "auto" if may_hold_json else "text")


def _read_whole_file(file: InputFile) -> Iterator[RecordBatch]:
    # One byte past the limit is enough for the reader to refuse it.
    content = read_at_most(file.stream.blocks(), file.settings.max_record_size + 1)
    # The reader recognises a page in a text too, so pages and texts can share a batch.
    format: Format = "html" if file.settings.format == "html" else "text"
    yield RecordBatch([RawRecord(content, file.name)], format, are_whole_files=True, settings=file.settings)


def _looks_like_a_page(file: InputFile) -> bool:
    return file.opening.lstrip().startswith(b"<") and markup.is_page(file.opening.decode(errors="replace"))


TEXT = FileFormat("text", _read_text)
WHOLE_FILE = FileFormat("whole-file", _read_whole_file)
HTML = FileFormat(
    "html", _read_whole_file, suffixes=(".html", ".htm", ".xhtml", ".shtml"), looks_like=_looks_like_a_page
)
