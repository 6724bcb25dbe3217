"""Bytes to text: undoes compression, which is recognised by its first bytes, and charsets."""

import io
from typing import Any, cast

from xopen import xopen

from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large

_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\f\r\x1b"))
_SAMPLE_LENGTH = 4096
_DETECTED_BYTES = 1 << 20
# The detector's answer for English in Windows-1252, whose curly quotes are letters in this code page.
_DOS_NORDIC = "cp865"

# pzstd starts its files with a frame for readers to skip, which xopen does not take for zstd.
_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"


def to_text(data: bytes, charset: str | None = None) -> str:
    """Decodes `data`. Valid UTF-8 is read as UTF-8, and anything else in `charset` or else in the detected one.

    Never raises: a byte that does not fit becomes U+FFFD.
    """
    try:
        text = data.decode()
    except UnicodeDecodeError:
        text = data.decode(_codec_for(charset or detect_charset(data)), "replace")
    else:
        # UTF-16 can be valid UTF-8 too, with a control character beside each letter.
        if charset and is_wide(charset) and _count_controls(data):
            text = data.decode(_codec_for(charset), "replace")
    return text.removeprefix("\ufeff")


def detect_charset(data: bytes) -> str:
    """Returns the charset that Resiliparse's detector, uchardet, finds likeliest."""
    from resiliparse.parse.encoding import detect_encoding

    charset = detect_encoding(data, max_len=_DETECTED_BYTES, html5_compatible=False)
    return charset if charset and charset != _DOS_NORDIC else "cp1252"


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
    return _count_controls(sample.encode("ascii", "ignore")) > 2 + len(sample) // 25


def _count_controls(data: bytes) -> int:
    return len(data) - len(data.translate(None, _CONTROL_BYTES))


def _codec_for(charset: str) -> str:
    """Returns the codec that browsers use for a charset's name: GB18030 for GB2312, Windows-1252 for Latin-1."""
    from w3lib.encoding import resolve_encoding

    return resolve_encoding(charset) or charset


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
