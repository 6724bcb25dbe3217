"""A file or standard input as blocks of plain bytes, handed on as soon as they arrive."""

import codecs
import io
import os
import re
import select
import stat
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from streamdedup.errors import InputError
from streamdedup.feeds import charsets
from streamdedup.feeds.compression import SIGNATURES, decompressing

STANDARD_INPUT = Path("-")
BLOCK_BYTES = 4 << 20
_SAMPLE_BYTES = 64 << 10
_PAUSE_SECONDS = 0.005
_LINE_END = re.compile(rb"\n|\r(?=[^\r\n])")


class _Arrivals(io.RawIOBase):
    """A file descriptor that can be looked into before it is read, pipes too, and that counts what it has given."""

    def __init__(self, file: io.FileIO) -> None:
        self.given = 0
        self._file = file
        self._ahead = b""

    def head(self) -> bytes:
        """Waits only for as many bytes as it takes to rule compression in or out."""
        while any(signature.startswith(self._ahead) and signature != self._ahead for signature in SIGNATURES):
            if not (more := self._file.read(16)):
                break
            self._ahead += more
        return self._ahead

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1, /) -> bytes:
        data, self._ahead = self._ahead[:size], self._ahead[size:]
        data = data or self._file.read(size)
        self.given += len(data)
        return data


class Stream:
    """Closes its file when `blocks` ends."""

    def __init__(self, path: Path) -> None:
        # File names need not be valid Unicode, and ids must be.
        self.name = os.fsencode(path).decode(errors="backslashreplace")
        try:
            self._file = io.FileIO(sys.stdin.fileno(), closefd=False) if path == STANDARD_INPUT else io.FileIO(path)
        except OSError as error:
            raise InputError(f"cannot read {self.name}: {error.strerror}") from None
        self._may_pause = not stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        self._arrivals = _Arrivals(self._file)

    @property
    def bytes_read(self) -> int:
        return self._arrivals.given

    def blocks(self) -> Iterator[bytes]:
        """Decompressed. A block ends early when the writer pauses. What precedes any damage is still given."""
        parts: list[bytes] = []
        size = 0
        with self._file:
            try:
                plain = decompressing(self._arrivals, self._arrivals.head())  # type: ignore[arg-type]
                read = getattr(plain, "read1", plain.read)
                while part := read(BLOCK_BYTES):
                    parts.append(part)
                    size += len(part)
                    if size >= BLOCK_BYTES or (self._may_pause and not self._is_ready()):
                        yield b"".join(parts)
                        parts, size = [], 0
                damage = None
            except Exception as error:  # Each codec has its own.
                damage = error
        if parts:
            yield b"".join(parts)
        if damage:
            cause = "it is cut short" if isinstance(damage, EOFError) else getattr(damage, "strerror", None) or damage
            raise InputError(f"cannot read all of {self.name}: {cause}")

    def _is_ready(self) -> bool:
        return bool(select.select([self._file], [], [], _PAUSE_SECONDS)[0])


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
