"""WARC and WET files. Each fetched page becomes a JSON object, as a crawler would have sent it."""

import io
from collections.abc import Iterator
from typing import Any

from w3lib.encoding import http_content_type_encoding

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import decompress, is_binary, to_text
from streamdedup.feeds.files.base import FileFormat, InputFile, Item, as_record, in_batches
from streamdedup.feeds.files.streams import read_at_most
from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large
from streamdedup.model import Rejection

_CONTENT_RECORDS = ("response", "resource", "conversion")
_TEXT_TYPES = ("text/html", "application/xhtml", "text/plain")
_READ_BYTES = 1 << 20
# Some crawlers store a body decoded, wholly or partly, and keep the headers that say it is not. These are FastWARC's
# names for undoing both of Transfer-Encoding and Content-Encoding, one of them, or neither.
_DECODINGS = ("all", "content", "transfer", "none")


def _read_pages(file: InputFile) -> Iterator[Item]:
    from fastwarc.warc import ArchiveIterator

    source = _BlocksAsFile(file.stream.blocks())
    number = 0
    try:
        for number, record in enumerate(ArchiveIterator(source, parse_http=False, stream_detect=False), 1):
            if page := _page_of(record, f"{file.name}:{number}", file):
                yield page
    except (OSError, ValueError):
        raise source.error or InputError(f"{file.name}: the WARC file is damaged after record {number}") from None
    if source.error:
        raise source.error


def _page_of(record: Any, source: str, file: InputFile) -> Item | None:
    """Returns None for a record that is no message, and counts it as skipped."""
    kind = (record.headers.get("WARC-Type") or "untyped").lower()
    url = (record.headers.get("WARC-Target-URI") or source).strip("<>")
    if url.startswith("metadata:"):  # Wget stores its own log as a resource.
        kind = "metadata"
    if kind not in _CONTENT_RECORDS:
        file.skipped[f"WARC {_label(kind)} records"] += 1
        return None

    content_type, status = record.headers.get("Content-Type"), None
    limit = file.settings.max_record_size
    try:
        content = _content_of(record, limit + 1)
        if record.is_http:
            response = _parse_response(content, "none")
            content_type, status = response.http_headers.get("Content-Type"), response.http_headers.status_code
        if status is not None and 300 <= status < 400:
            file.skipped["redirects in a WARC"] += 1
            return None
        if content_type and not content_type.lower().startswith(_TEXT_TYPES):
            file.skipped[f"{_label(content_type)} content in a WARC"] += 1
            return None
        if len(content) > limit:
            raise too_large(limit)
        if len(content) < record.content_length:
            raise RecordError(MALFORMED, "the archived response is cut short")
        body = _body_of(content, limit) if record.is_http else content
    except RecordError as error:
        return error.rejection(url)
    except (OSError, ValueError):
        return Rejection(url, MALFORMED, "the archived response is damaged")
    text = to_text(body, file.settings.charset or http_content_type_encoding(content_type))
    if is_binary(text):
        return Rejection(url, MALFORMED, "the archived response is binary data, not text")
    date = record.headers.get("WARC-Date")
    return as_record({"id": url, "url": url, "date": date, "status": status, "text": text}, source)


def _body_of(response: bytes, limit: int) -> bytes:
    """Returns the body, undoing as many of the encodings that the headers name as it really has."""
    for decoding in _DECODINGS:
        try:
            body = _content_of(_parse_response(response, decoding), limit + 1)
        except (OSError, ValueError):
            continue
        if len(body) > limit:
            raise too_large(limit)
        if body:
            return decompress(body, limit)  # It may also be compressed with no header that says so.
    return b""


def _parse_response(response: bytes, decoding: Any) -> Any:
    """Returns a new FastWARC record of the bytes. A record can be read only once, so each try needs a new one."""
    from fastwarc.warc import WarcRecord

    record = WarcRecord()
    record.set_bytes_content(response)
    record.is_http = True
    record.parse_http(auto_decode=decoding)
    return record


def _content_of(record: Any, size: int) -> bytes:
    return read_at_most(iter(lambda: record.reader.read(_READ_BYTES), b""), size)


def _label(header: str) -> str:
    """Returns a header's value as it is safe to print, and short."""
    return ascii(header.partition(";")[0].strip().lower()[:40])[1:-1]


class _BlocksAsFile(io.IOBase):
    """The file object that FastWARC reads. FastWARC hides our errors behind its own, so `error` keeps the first."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.error: InputError | None = None
        self._blocks = filter(None, blocks)
        self._block = io.BytesIO()
        self._position = 0

    def read(self, size: int = -1) -> bytes:
        data = self._block.read(size)
        if not data:
            try:
                self._block = io.BytesIO(next(self._blocks, b""))
            except InputError as error:
                self.error = error
            data = self._block.read(size)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset, whence) not in ((0, io.SEEK_CUR), (self._position, io.SEEK_SET)):
            raise io.UnsupportedOperation("seek")
        return self._position


WARC = FileFormat(
    "warc", lambda file: in_batches(_read_pages(file)), has_signature=lambda file: file.head.startswith(b"WARC/")
)
