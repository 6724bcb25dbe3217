"""Compressed bytes, recognised by their first bytes and never by a name."""

import sys
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain
from typing import Any

from streamdedup.feeds.rejections import MALFORMED, RecordError, too_large

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
# Not the modules' file objects: those work 8 KB at a time, and wait for the interpreter's lock after each piece.
_DECOMPRESSORS: dict[tuple[bytes, ...], Callable[[], Any]] = {
    (b"\x1f\x8b\x08",): lambda: import_module("zlib").decompressobj(wbits=31),
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): lambda: import_module(_ZSTD).ZstdDecompressor(),
    (b"\xfd7zXZ\x00",): lambda: import_module("lzma").LZMADecompressor(),
    tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)): lambda: import_module("bz2").BZ2Decompressor(),
}
_SIGNATURES = tuple(chain.from_iterable(_DECOMPRESSORS))
# The end of each member copies the input that is left, and a WARC has a member for each record.
_INPUT_BYTES = 256 << 10


class DamagedError(Exception):
    """The message says how."""


def decompressed(blocks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Blocks that are not compressed pass as they are. Others come in pieces of at most `size` bytes."""
    blocks, head = iter(blocks), b""
    for block in blocks:
        head += block
        if not any(signature.startswith(head) for signature in _SIGNATURES):
            break
    start = next((start for signatures, start in _DECOMPRESSORS.items() if head.startswith(signatures)), None)
    blocks = chain([head], blocks)
    if start is None:
        return blocks
    pieces = (block[at : at + _INPUT_BYTES] for block in blocks for at in range(0, len(block), _INPUT_BYTES))
    return _inflate(pieces, start, size)


def decompress(data: bytes, limit: int) -> bytes:
    """Stops as soon as `limit` is passed, whatever `data` holds."""
    if not data.startswith(_SIGNATURES):
        return data
    plain = bytearray()
    try:
        for piece in decompressed([data], limit + 1):
            plain += piece
            if len(plain) > limit:
                raise too_large(limit)
    except DamagedError as error:
        raise RecordError(MALFORMED, f"the record is compressed, and {error}") from None
    return bytes(plain)


def _inflate(pieces: Iterable[bytes], start: Callable[[], Any], size: int) -> Iterator[bytes]:
    member = None
    for data in pieces:
        # Zeros may pad the space between members.
        while member or (data := data.lstrip(b"\0")):
            member = member or start()
            try:
                plain = member.decompress(data, size)
            except Exception:  # Each codec has its own.
                raise DamagedError("it is damaged") from None
            yield plain
            if member.eof:
                data, member = member.unused_data, None
            elif not (data := getattr(member, "unconsumed_tail", b"")) and len(plain) < size:
                break
    if member:
        raise DamagedError("it is cut short")
