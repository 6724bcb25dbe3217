"""WARC and WET files. Each fetched page becomes a JSON object as a crawler would have sent it."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from fastwarc.warc import ArchiveIterator, WarcRecordType

from streamdedup.errors import InputError
from streamdedup.feeds import charsets
from streamdedup.feeds.rejections import MALFORMED, too_large
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import RawRecord, Rejection

_TEXT_TYPES = ("text/html", "application/xhtml", "text/plain")


class _BlockFile:
    """Blocks as the file object that FastWARC reads. It hides our errors behind its own, so the first is kept."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self.error: InputError | None = None
        self._blocks = iter(blocks)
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

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if (offset, whence) not in ((0, io.SEEK_CUR), (self._position, io.SEEK_SET)):
            raise io.UnsupportedOperation("seek")
        return self._position

    def close(self) -> None:
        self._block.close()


def read_pages(blocks: Iterable[bytes], name: str, settings: FeedSettings) -> Iterator[RawRecord | Rejection]:
    """Requests, metadata, redirects, images and the like are not messages, and are passed over."""
    file = _BlockFile(blocks)
    number = 0
    try:
        for number, record in enumerate(ArchiveIterator(file, parse_http=False, stream_detect=False), 1):
            is_content = record.record_type in (
                WarcRecordType.response,
                WarcRecordType.resource,
                WarcRecordType.conversion,
            )
            if is_content and (page := _page(record, f"{name}:{number}", settings)):
                yield page
    except (OSError, ValueError):
        raise file.error or InputError(f"{name}: the WARC file is damaged after record {number}") from None
    if file.error:
        raise file.error


def _page(record: Any, source: str, settings: FeedSettings) -> RawRecord | Rejection | None:
    url = (record.headers.get("WARC-Target-URI") or source).strip("<>")
    content_type, status, charset = record.headers.get("Content-Type"), None, None
    is_encoded = False
    try:
        if record.is_http:
            record.parse_http(auto_decode="all")
            content_type, charset, headers = record.http_content_type, record.http_charset, record.http_headers
            status, is_encoded = headers.status_code, "Content-Encoding" in headers or "Transfer-Encoding" in headers
        if not (content_type or "text/html").lower().startswith(_TEXT_TYPES) or 300 <= (status or 0) < 400:
            return None
        body = bytearray()
        while len(body) <= settings.max_record_size and (part := record.reader.read(1 << 20)):
            body += part
    except (OSError, ValueError):
        return Rejection(url, MALFORMED, "the archived response is damaged")
    if len(body) > settings.max_record_size:
        error = too_large(settings.max_record_size)
        return Rejection(url, error.code, error.reason)
    if len(body) < record.content_length and not is_encoded:
        return Rejection(url, MALFORMED, "the archived response is cut short")
    text = charsets.decode(bytes(body), charset, settings.charset)
    page = {"id": url, "url": url, "date": record.headers.get("WARC-Date"), "status": status, "text": text}
    return RawRecord(msgspec.json.encode(page), source)
