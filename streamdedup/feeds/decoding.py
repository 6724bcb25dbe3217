"""Bytes to text: undoes compression, which is recognised by its first bytes, and charsets."""

import io
from typing import Any, cast

from w3lib.encoding import html_encoding, resolve_encoding, to_unicode
from xopen import xopen

from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large

TEXT_CONTROLS = b"\t\n\f\r\x1b"
_CONTROL_BYTES = bytes(set(range(32)) - set(TEXT_CONTROLS))
_SAMPLE_LENGTH = 4096

# pzstd starts its files with a frame for readers to skip, which xopen does not take for zstd.
_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"


def to_text(data: bytes, charset: str | None = None) -> str:
    """Decodes `data` in the charset that `charset_of` gives. Never raises: a byte that does not fit becomes U+FFFD."""
    return to_unicode(data, charset_of(data, charset)).removeprefix("\ufeff")


def charset_of(data: bytes, named: str | None = None) -> str:
    """Returns the codec for `data`, which is UTF-8 if it reads as that, and otherwise what a browser would choose.

    A browser goes by a byte-order mark, then the `named` charset, then what the HTML or XML declares, then the bytes.
    UTF-8 comes first because crawlers save pages in it, and leave the old declaration in place.
    """
    if _reads_as_utf8(data):
        return "utf-8"
    if named and not resolve_encoding(named):  # A codec that the web lacks, such as cp850.
        return named
    codec = html_encoding(named and f"charset={resolve_encoding(named)}", data)
    return "gb18030" if codec == "gbk" else codec  # Browsers decode GBK with this superset.


def _reads_as_utf8(data: bytes) -> bool:
    """Returns whether `data` is UTF-8, but for a few stray bytes."""
    if data.isascii():
        return not count_controls(data) and b"\x1b" not in data  # UTF-16 and ISO-2022-JP can be all ASCII.
    text = data.decode(errors="replace")
    stray = text.count("\ufffd") - data.count("\ufffd".encode())
    return stray == 0 or len(text) - len(text.encode("ascii", "ignore")) >= 4 * stray


def is_utf8(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True


def is_wide(charset: str | None) -> bool:
    """Whether this is UTF-16 or UTF-32, in which even ASCII takes several bytes."""
    return charset is not None and b"\0" in "a".encode(charset)


def is_binary(text: str) -> bool:
    """Whether `text` was decoded from bytes that are no text at all.

    One in nine random bytes is a control character, while a real text has a stray few at most.
    """
    sample = text[:_SAMPLE_LENGTH].rstrip("\0")
    return count_controls(sample.encode("ascii", "ignore")) > 2 + len(sample) // 25


def count_controls(data: bytes) -> int:
    """Counts the control characters that text does not have."""
    return len(data) - len(data.translate(None, _CONTROL_BYTES))


def open_decompressed(file: "io.BufferedReader[Any]") -> io.BufferedIOBase:
    """Returns a reader of what `file` holds, or `file` itself if it is not compressed. Blocks until bytes arrive.

    `file` must have no name, or xopen would go by its suffix.
    """
    codec = "zst" if file.peek(len(_SKIPPABLE_FRAME)).startswith(_SKIPPABLE_FRAME) else None
    return cast(io.BufferedIOBase, xopen(file, "rb", threads=0, format=codec))


def decompress(data: bytes, limit: int) -> bytes:
    """Returns what one record holds. Raises RecordError if it is damaged, or as soon as it passes `limit` bytes."""
    file = io.BufferedReader(io.BytesIO(data))
    with open_decompressed(file) as reader:
        if reader is file:
            return data
        try:
            plain = reader.read(limit + 1)
        except Exception as error:  # Each codec has its own error class.
            raise RecordError(MALFORMED, f"the record is compressed, and {describe_damage(error)}") from None
    if len(plain) > limit:
        raise too_large(limit)
    return plain


def describe_damage(error: Exception) -> str:
    """Says why a read failed, without quoting the data as a codec's own message may."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "it is cut short" if isinstance(error, EOFError) else "it is damaged"
