"""Blocks of a text file: recoded to UTF-8, and cut into lines."""

import codecs
import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain

from streamdedup.feeds.decoding import detect_charset, is_utf8, is_wide, to_text

_LINE_END = re.compile(rb"\n|\r(?=[^\r\n])")
_WIDE_BYTE_ORDER_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# In any charset but UTF-16 and UTF-32, a byte below these is a character of its own.
_MAY_BE_PART_OF_A_CHARACTER = bytes(range(0x30, 0x100))
_MOST_BYTES_HELD_BACK = 1 << 20


def as_utf8(blocks: Iterator[bytes], charset: str | None) -> Iterator[bytes]:
    """Recodes a file, whose first block must hold its first line. `charset` is the user's setting.

    Once a file has shown itself to be UTF-8 the rest passes unchecked, and a stray line is left to `to_text`.
    """
    head = next(blocks, b"")
    if head.startswith(_WIDE_BYTE_ORDER_MARKS):
        is_utf32 = head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE))
        return _recode_wide(head, blocks, "utf-32" if is_utf32 else "utf-16")
    if charset and is_wide(charset):
        # Python's incremental decoders refuse the names that expect a byte-order mark.
        codec = codecs.lookup(charset).name
        return _recode_wide(head, blocks, f"{codec}-le" if codec in ("utf-16", "utf-32") else codec)
    return _recode_lines(chain([head.removeprefix(codecs.BOM_UTF8)], blocks), charset)


def _recode_wide(head: bytes, blocks: Iterator[bytes], codec: str) -> Iterator[bytes]:
    for text in codecs.iterdecode(chain([head], blocks), codec, "replace"):
        yield text.encode()


def _recode_lines(blocks: Iterator[bytes], charset: str | None) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        block = rest + block
        if block.isascii():
            rest = b""
            yield block
            continue
        whole = block.rstrip(_MAY_BE_PART_OF_A_CHARACTER)
        if len(block) - len(whole) > _MOST_BYTES_HELD_BACK:
            whole = block
        if not whole.isascii() and is_utf8(whole):
            yield block
            yield from blocks
            return
        rest = block[len(whole) :]
        yield _recode_block(whole, charset)
    if rest:
        yield _recode_block(rest, charset)


def _recode_block(block: bytes, charset: str | None) -> bytes:
    """Returns whole lines in UTF-8.

    Lines in UTF-8 stay as they are. The others are decoded together, since one line says little of its charset.
    """
    lines = block.splitlines(keepends=True)
    others = [number for number, line in enumerate(lines) if not is_utf8(line)]
    if others:
        charset = charset or detect_charset(b"".join(lines[number] for number in others))
    for number in others:
        lines[number] = to_text(lines[number], charset).encode()
    return b"".join(lines)


def split_lines(blocks: Iterable[bytes], longest: int) -> Iterator[list[bytes]]:
    """Yields the whole lines of each block, with their ends. Of a line past `longest`, only the start is kept."""
    unfinished = bytearray()
    line_end = None
    for block in blocks:
        if line_end is None and (first_end := _LINE_END.search(block)):
            line_end = first_end[0]
        if line_end == b"\r":
            block = block.replace(b"\r", b"\n")
        lines = io.BytesIO(block).readlines()
        tail = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        if lines:
            lines[0] = bytes(unfinished) + lines[0]
            unfinished.clear()
            yield lines
        if len(unfinished) <= longest:
            unfinished += tail
    if unfinished:
        yield [bytes(unfinished)]
