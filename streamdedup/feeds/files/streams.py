"""Reads a file, a pipe or an archive's member as blocks of bytes, recodes them to UTF-8, and cuts them into lines."""

import codecs
import io
import os
import re
import select
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import IO, Any

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import charset_of, describe_damage, open_decompressed

STANDARD_INPUT = Path("-")
BLOCK_BYTES = 4 << 20
_PIPE_READ_BYTES = 64 << 10
_PAUSE_SECONDS = 0.005
# Text shrinks to a tenth or so. What shrinks far more, and is large, would only fill the disk or the memory.
_HIGHEST_INFLATION = 200
_HARMLESS_BYTES = 256 << 20

_LINE_END = re.compile(rb"\n|\r(?=[^\r\n])")
_NOT_ASCII = re.compile(rb"[^\t\n\r -~]")
_CHARSET_SAMPLE_BYTES = 256 << 10


class Stream:
    """Reads `source` once, on one thread. Its methods block until bytes arrive, and raise InputError."""

    def __init__(self, source: IO[bytes], name: str, block_bytes: int = BLOCK_BYTES) -> None:
        self.name = name
        self.block_bytes = block_bytes
        self._source = _CountedSource(source)
        self._file = io.BufferedReader(self._source)
        self._is_compressed = False
        self._blocks = self._read_blocks()

    @property
    def bytes_read(self) -> int:
        """The bytes read so far, before decompression. Any thread may ask."""
        return self._source.bytes_read

    def peek(self) -> bytes:
        """Returns the start, which holds the first line unless that is longer than a block. `blocks` repeats it."""
        head, self._blocks = peek(self._blocks, lambda head: b"\n" in head.lstrip(), BLOCK_BYTES)
        return head

    def blocks(self) -> Iterator[bytes]:
        """Yields the decompressed bytes, as far as any damage. A block ends early when the writer pauses."""
        return self._blocks

    @contextmanager
    def random_access(self) -> Iterator[IO[bytes]]:
        """Gives a seekable file. Anything but a plain file on disk is copied to a temporary one."""
        self.peek()
        if self._source.seekable() and not self._is_compressed:
            self._file.seek(0)
            yield self._file
            return
        with tempfile.TemporaryFile() as copy:
            try:
                for block in self._blocks:
                    copy.write(block)
                    refuse_inflation(self.name, self.bytes_read, copy.tell())
                copy.seek(0)
            except OSError as error:
                raise InputError(f"cannot copy {self.name} to TMPDIR: {error.strerror}") from None
            yield copy

    def _read_blocks(self) -> Iterator[bytes]:
        parts: list[bytes] = []
        size = 0
        try:
            for part in self._read_parts():
                parts.append(part)
                size += len(part)
                if size >= self.block_bytes or self._source.has_paused():
                    yield b"".join(parts)
                    parts, size = [], 0
        except Exception as error:  # Each codec has its own error class.
            yield b"".join(parts)
            raise InputError(f"cannot read all of {self.name}: {describe_damage(error)}") from None
        if parts:
            yield b"".join(parts)

    def _read_parts(self) -> Iterator[bytes]:
        plain = open_decompressed(self._file)
        self._is_compressed = plain is not self._file
        size = self.block_bytes if self._source.seekable() else min(self.block_bytes, _PIPE_READ_BYTES)
        delivered = 0
        try:
            while part := plain.read1(size):
                delivered += len(part)
                yield part
        except Exception:
            # The read that met the damage dropped what it had inflated before it, so go back for that.
            with suppress(Exception):
                dropped = plain.tell() - delivered
                plain.seek(delivered)
                yield plain.read1(dropped)
            raise


class _CountedSource(io.RawIOBase):
    """Counts the bytes read from a file, and hides its name."""

    def __init__(self, file: Any) -> None:
        self.bytes_read = 0
        self._file = file
        is_from_system = isinstance(file, io.FileIO)
        self._is_on_disk = is_from_system and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
        self._is_pipe = is_from_system and not self._is_on_disk

    def has_paused(self) -> bool:
        return self._is_pipe and not select.select([self._file], [], [], _PAUSE_SECONDS)[0]

    def readinto(self, buffer: Any) -> int:
        if self._is_pipe:
            select.select([self._file], [], [])  # The pipe's other user may have made it non-blocking.
        count: int = self._file.readinto(buffer)
        self.bytes_read += count
        return count

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._is_on_disk

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if not self._is_on_disk:
            raise io.UnsupportedOperation("seek")
        return int(self._file.seek(offset, whence))


def read_at_most(blocks: Iterable[bytes], size: int) -> bytes:
    content = bytearray()
    for block in blocks:
        content += block
        if len(content) >= size:
            break
    return bytes(content[:size])


def peek(blocks: Iterator[bytes], is_enough: Callable[[bytes], bool], limit: int) -> tuple[bytes, Iterator[bytes]]:
    """Reads until `is_enough` or past `limit`. Returns what was read, and all the blocks, with that as the first."""
    head = b""
    try:
        for block in blocks:
            head += block
            if len(head) > limit or is_enough(head):
                break
    except InputError as error:
        blocks = _fail_later(error)
    return head, chain([head], blocks)


def _fail_later(error: InputError) -> Iterator[bytes]:
    yield b""
    raise error


def refuse_inflation(name: str, packed_bytes: int, unpacked_bytes: int) -> None:
    """Raises InputError for a likely decompression bomb. Call it on data that must be held or copied whole."""
    if unpacked_bytes > max(_HARMLESS_BYTES, _HIGHEST_INFLATION * packed_bytes):
        raise InputError(
            f"{name} inflates to over {_HIGHEST_INFLATION} times its size; if it is sound, unpack it first"
        )


def as_utf8(blocks: Iterator[bytes], charset: str | None) -> Iterator[bytes]:
    """Recodes a file to UTF-8. One charset, `charset` or else detected at the first non-ASCII text, serves for all."""
    for block in blocks:
        if not block.isascii() or ((charset or b"\x1b" in block) and _NOT_ASCII.search(block)):
            break
        yield block
    else:
        return
    head, blocks = peek(chain([block], blocks), lambda head: b"\n" in head[-4:], _CHARSET_SAMPLE_BYTES)
    first = _NOT_ASCII.search(head)
    start = max(first.start() - _CHARSET_SAMPLE_BYTES // 2, 0) if first else 0
    sample = head[start : start + _CHARSET_SAMPLE_BYTES]
    if len(head) >= _CHARSET_SAMPLE_BYTES:
        sample = sample.rstrip(bytes(range(0x80, 0x100))) or sample  # It may end inside a character.
    codec = charset_of(sample, charset)
    if codec != "utf-8":
        blocks = (text.encode() for text in codecs.iterdecode(blocks, codec, "replace"))
    yield next(blocks, b"").removeprefix(codecs.BOM_UTF8)
    yield from blocks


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
