"""One made-up feed, and ways to save it."""

import csv
import io
from xml.sax.saxutils import escape

import openpyxl
import pyarrow
import pyarrow.parquet

from streamdedup.feeds.files.reading import InputFiles
from streamdedup.feeds.settings import FeedSettings
from tests.feeds.samples import METRO, ORCHARD, PORT, json_lines

RECORDS = [
    {"id": "a", "title": 'Port "reopens"; at last', "text": PORT},
    {"id": "b", "title": "地铁开通", "text": METRO},
    {"id": "c", "title": "Drones [trial], {1} \\", "text": ORCHARD},
]
LINES = json_lines(RECORDS)
ROWS = [["id", "title", "text"], *(list(record.values()) for record in RECORDS)]


def as_records(documents):
    return [{"id": document.id, "title": document.title, "text": document.text} for document in documents]


def skipped_in(path):
    files = InputFiles([path], FeedSettings())
    list(files.batches())
    return files.describe_skipped()


def table(separator=",", header=ROWS[0], **options):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, **options).writerows([header, *ROWS[1:]])
    return text.getvalue()


def parquet(records, **options):
    content = io.BytesIO()
    rows = records if isinstance(records, pyarrow.Table) else pyarrow.Table.from_pylist(records)
    pyarrow.parquet.write_table(rows, content, **options)
    return content.getvalue()


def workbook(sheets, hidden=()):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def rss(records, charset="UTF-8"):
    items = "".join(
        f"<item><guid>{record['id']}</guid><title>{escape(record['title'])}</title>"
        f"<description>{escape(record['text'])}</description></item>\n"
        for record in records
    )
    return (
        f'<?xml version="1.0" encoding="{charset}"?>\n<!-- made up -->\n'
        f'<rss version="2.0"><channel><title>Courier</title>\n{items}</channel></rss>\n'
    )


def warc_record(kind, url, payload, content_type="application/http; msgtype=response"):
    head = f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {url}\r\nWARC-Date: 2024-05-01T00:00:00Z\r\n"
    head += f"Content-Type: {content_type}\r\nContent-Length: {len(payload)}\r\n\r\n"
    return head.encode() + payload + b"\r\n\r\n"


def warc_response(url, body, status=200, headers="Content-Type: text/html"):
    return warc_record("response", url, f"HTTP/1.1 {status} X\r\n{headers}\r\n\r\n".encode() + body)
