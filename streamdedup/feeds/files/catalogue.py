"""The table of file formats. To add one, write a module in `formats/` that defines a FileFormat, and list it here."""

from streamdedup.feeds.files.base import FileFormat, InputFile
from streamdedup.feeds.files.formats.archives import TAR, ZIP
from streamdedup.feeds.files.formats.delimited import CSV
from streamdedup.feeds.files.formats.json_files import JSON
from streamdedup.feeds.files.formats.news_feeds import NEWS_FEED
from streamdedup.feeds.files.formats.parquet import PARQUET
from streamdedup.feeds.files.formats.text import HTML, TEXT, WHOLE_FILE
from streamdedup.feeds.files.formats.warc import WARC
from streamdedup.feeds.files.formats.workbooks import WORKBOOK

# Where two formats would take a file, the earlier one does.
FORMATS = (TAR, ZIP, WORKBOOK, PARQUET, WARC, NEWS_FEED, JSON, HTML, CSV, TEXT, WHOLE_FILE)


def format_of(file: InputFile) -> FileFormat:
    """Blocks until the file's first line has arrived."""
    by_signature = next((format for format in FORMATS if format.has_signature(file)), None)
    if by_signature and by_signature.is_archive:
        return by_signature  # `--format` is then meant for the files inside.
    if file.settings.format != "auto":
        return next(format for format in FORMATS if format.name == file.settings.format)

    by_suffix = next((format for format in FORMATS if file.suffix in format.suffixes), None)
    if known := by_signature or by_suffix:
        return known
    if file.in_folder:
        return WHOLE_FILE
    return next((format for format in FORMATS if format.looks_like(file)), TEXT)
