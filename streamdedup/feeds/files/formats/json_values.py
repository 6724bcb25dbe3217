"""Parses JSON of any size with ijson, and shows each outermost value as it grows."""

import codecs
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import ijson
import msgspec

from streamdedup.feeds.records.payloads import parse_json
from streamdedup.feeds.rejections import RecordError

_PIECE_BYTES = 1 << 20
_STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_STRICT_STRING = r'"[^"\\\x00-\x1f]*+(?:\\(?:["\\/bfnrt]|u(?![dD][89a-fA-F])\w{4})[^"\\\x00-\x1f]*+)*+"'
# A stretch that ijson takes as it is, and then what ends it.
_STRETCH = re.compile(
    rf"""
    (?P<strict> (?: [^",;`NI\x00\x1a-]++ | {_STRICT_STRING} | ,(?=\s*+[^\s\]}}]) | -(?=\d) )*+ )
    (?: (?P<lenient> {_STRING} | NaN | -?Infinity )     # A value that only `parse_json` can read.
      | ,\s*+(?=[\]}}]) | [;`\x00\x1a]                  # A comma before a bracket, or litter after the JSON.
      | (?P<unfinished> (?: ".* | ,\s* | [-NI]\w{{0,7}} )? \Z )
      | (?P<broken> . )
    )""",
    re.VERBOSE | re.DOTALL,
)


class BrokenJsonError(Exception):
    """The bytes from here on are not JSON."""


class ParsedValue(NamedTuple):
    """An outermost value. `depth` counts the brackets still open in it, and `position` the bytes parsed so far."""

    value: Any
    depth: int
    position: int


def parse_values(blocks: Iterable[bytes]) -> Iterator[list[ParsedValue]]:
    """For each piece of input, yields the values that it completes, and then the one that is unfinished.

    The caller may take the finished items out of an unfinished value's lists. Raises BrokenJsonError.
    """
    events = ijson.sendable_list()
    parser = ijson.basic_parse_coro(events, multiple_values=True)
    builder = ijson.ObjectBuilder()
    depth = position = 0
    for piece, size in _as_strict_json(blocks):
        position += size
        is_broken = False
        try:
            if piece:  # An empty one would mean the end.
                parser.send(piece)
        except (ijson.JSONError, ValueError, ArithmeticError):
            is_broken = True
        values = []
        for event, value in events:
            builder.event(event, value)
            if event in ("start_map", "start_array"):
                depth += 1
            elif event in ("end_map", "end_array"):
                depth -= 1
            if depth == 0:
                values.append(ParsedValue(builder.value, 0, position))
                builder = ijson.ObjectBuilder()
        events.clear()
        if depth:
            values.append(ParsedValue(builder.value, depth, position))
        yield values
        if is_broken:
            raise BrokenJsonError
    if depth:
        raise BrokenJsonError


def _as_strict_json(blocks: Iterable[bytes]) -> Iterator[tuple[bytes, int]]:
    """Respells what programs write but ijson refuses. Yields each piece with the size of the input that it took."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    unfinished = ""
    for block in blocks:
        start = 0
        while start < len(block):
            # An unfinished string is searched again from its start, so the pieces grow with it.
            piece = block[start : start + max(_PIECE_BYTES, len(unfinished))]
            start += len(piece)
            strict, unfinished = _respell(unfinished + decoder.decode(piece))
            yield strict.encode(), len(piece)
    if unfinished.strip(", \t\r\n"):
        raise BrokenJsonError


def _respell(text: str) -> tuple[str, str]:
    """Returns `text` as strict JSON, and apart from it a last token that may go on in the next piece."""
    parts = []
    for stretch in _STRETCH.finditer(text):
        parts.append(stretch["strict"])
        if stretch["unfinished"] is not None:
            return "".join(parts), stretch["unfinished"]
        parts.append(_respell_value(stretch["lenient"]) if stretch["lenient"] else stretch["broken"] or "")
    return "".join(parts), ""


def _respell_value(value: str) -> str:
    try:
        return msgspec.json.encode(parse_json(value)).decode()
    except RecordError:  # An unknown escape, such as \x. The text between the quotes is kept as it stands.
        return msgspec.json.encode(value[1:-1]).decode()
