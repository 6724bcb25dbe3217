"""gzip, zstd, bzip2 and xz, recognised by their first bytes and never by a name."""

import io
from typing import Any, cast

from xopen import xopen

from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large

# pzstd starts its files with a frame for readers to skip, which xopen does not take for zstd.
_SKIPPABLE_FRAME = b"\x50\x2a\x4d\x18"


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
