"""Compressed bytes, recognised by their first bytes and never by a name."""

import io
import sys
from importlib import import_module
from typing import cast

from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large

_MODULES = {
    b"\x1f\x8b\x08": "gzip",
    b"\x28\xb5\x2f\xfd": "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    b"\xfd7zXZ\x00": "lzma",
    **{b"BZh%d1AY&SY" % level: "bz2" for level in range(1, 10)},
}
SIGNATURES = tuple(_MODULES)


def decompressing(stream: io.BufferedIOBase, head: bytes) -> io.BufferedIOBase:
    """`stream`, which starts with `head`, as plain bytes. Each codec raises its own errors on damage."""
    for signature, module in _MODULES.items():
        if head.startswith(signature):
            return cast(io.BufferedIOBase, import_module(module).open(stream))
    return stream


def decompress(data: bytes, limit: int) -> bytes:
    """Inflates no more than `limit` bytes, whatever `data` holds."""
    if not data.startswith(SIGNATURES):
        return data
    stream = decompressing(io.BytesIO(data), data)
    try:
        plain = stream.read(limit + 1)
    except Exception:
        raise RecordError(MALFORMED, "the record is compressed, and damaged or cut short") from None
    if len(plain) > limit:
        raise too_large(limit)
    return plain
