"""A file or standard input as blocks of plain bytes, handed on as soon as they arrive."""

import codecs
import io
import os
import re
import select
import stat
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from streamdedup.errors import InputError
from streamdedup.feeds import charsets
from streamdedup.feeds.compression import DamagedError, decompressed

STANDARD_INPUT = Path("-")
BLOCK_BYTES = 4 << 20
_SAMPLE_BYTES = 64 << 10
_PAUSE_SECONDS = 0.005
_LINE_END = re.compile(rb"\n|\r(?=[^\r\n])")


class Stream:
    """Closes its file when `blocks` ends."""

    def __init__(self, path: Path) -> None:
        # File names need not be valid Unicode, and ids must be.
        self.name = os.fsencode(path).decode(errors="backslashreplace")
        self.bytes_read = 0
        try:
            self._file = io.FileIO(0, closefd=False) if path == STANDARD_INPUT else io.FileIO(path)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self._may_pause = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)

    def blocks(self) -> Iterator[bytes]:
        """Decompressed. A block ends early when the writer pauses. What precedes any damage is still given."""
        parts: list[bytes] = []
        size, cause = 0, None
        with self._file:
            try:
                for part in decompressed(self._arrivals(), BLOCK_BYTES):
                    parts.append(part)
                    size += len(part)
                    if size >= BLOCK_BYTES or (size and self._may_pause and not self._is_ready(_PAUSE_SECONDS)):
                        yield b"".join(parts)
                        parts, size = [], 0
            except (DamagedError, OSError) as error:
                cause = getattr(error, "strerror", error)
        if size:
            yield b"".join(parts)
        if cause:
            raise InputError(f"cannot read all of {self.name}: {cause}")

    def _arrivals(self) -> Iterator[bytes]:
        # Waiting first serves a pipe that its other user has made non-blocking.
        while (not self._may_pause or self._is_ready(None)) and (data := self._file.read(BLOCK_BYTES)):
            self.bytes_read += len(data)
            yield data

    def _is_ready(self, patience: float | None) -> bool:
        return bool(select.select([self._file], [], [], patience)[0])


def as_utf8(blocks: Iterable[bytes], chosen: str | None) -> Iterator[bytes]:
    """Recodes a file that is wholly in another charset. In a mixed file, each record's is detected by itself."""
    blocks = iter(blocks)
    for number, block in enumerate(blocks):
        charset = None if number else charsets.unicode_charset(block)
        if charset == "utf-8-sig":
            block, charset = block.removeprefix(codecs.BOM_UTF8), "utf-8"
        elif chosen and charsets.is_wide(chosen):
            charset = charset or charsets.superset(chosen)
        if charset is None and block.isascii():
            yield block
            continue
        charset = charset or _charset_throughout(block, chosen)
        if charset == "utf-8":
            yield block
            yield from blocks
        else:
            yield from (text.encode() for text in codecs.iterdecode(chain([block], blocks), charset, "replace"))


def _charset_throughout(block: bytes, chosen: str | None) -> str:
    lines, size, in_utf8 = [], 0, 0
    for line in io.BytesIO(block):
        if not line.isascii():
            try:
                codecs.getincrementaldecoder("utf-8")().decode(line)
                in_utf8 += 1
                if charsets.is_conclusive(line):
                    return "utf-8"
            except UnicodeDecodeError:
                lines.append(line)
            if (size := size + len(line)) > _SAMPLE_BYTES:
                break
    if 10 * in_utf8 > len(lines):  # Now and then a few words in another charset are valid UTF-8 by chance.
        return "utf-8"
    if chosen:
        return charsets.superset(chosen)
    telling = {charsets.detect(line) for line in lines[:20] if charsets.is_conclusive(line)}
    return charsets.detect(b"".join(lines)) if len(telling) <= 1 else "utf-8"


def split_lines(blocks: Iterable[bytes], longest: int) -> Iterator[list[bytes]]:
    """The whole lines of each block, with their ends. Of a line past `longest`, only enough is kept to show that."""
    unfinished = bytearray()
    ends_in_cr = None
    for block in blocks:
        if ends_in_cr is None and (first_end := _LINE_END.search(block)):
            ends_in_cr = first_end[0] == b"\r"
        lines = io.BytesIO(block.replace(b"\r", b"\n") if ends_in_cr else block).readlines()
        tail = lines.pop() if lines and not lines[-1].endswith(b"\n") else b""
        if lines:
            lines[0] = bytes(unfinished) + lines[0]
            unfinished.clear()
            yield lines
        if len(unfinished) <= longest:
            unfinished += tail
    if unfinished:
        yield [bytes(unfinished)]
