"""Cuts a JSON array, or objects that span lines, into records without holding the whole file."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from streamdedup.errors import InputError
from streamdedup.feeds.records.fields import LESSER_TEXT, layout_of
from streamdedup.feeds.settings import FeedSettings

_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_TOKEN = re.compile(_STRING + rb'|["\[\]{},]', re.S)
# An object whose last opened field is a list of objects, after nothing but small fields: {"n": 2, "articles": [{
_FIELD = rb"\s*+(" + _STRING + rb")\s*+:\s*+"
_SMALL_VALUE = rb"(?:" + _STRING + rb"|[\w.+-]++|\{[^{}]*+\}|\[[^\[\]{}]*+\])"
_WRAPPER = re.compile(rb"\s*\{((?:" + _FIELD + _SMALL_VALUE + rb"\s*+,)*+)" + _FIELD + rb"(?=\[\s*+\{)", re.S)
_HEAD_BYTES = 1 << 20


def wrapper_length(head: bytes, settings: FeedSettings) -> int:
    """How many bytes precede the list in a file such as `{"status": "ok", "articles": [...]}`; 0 if it is not one."""
    opening = _WRAPPER.match(head, 0, _HEAD_BYTES)
    if not opening:
        return 0
    first = next(split_values([head[opening.end() : _HEAD_BYTES]], "", _HEAD_BYTES, whole=False), [])
    outer = next(split_values([head[:_HEAD_BYTES]], "", _HEAD_BYTES, whole=False), [])
    try:
        # The outer object's later fields count too, where the head holds them.
        names = msgspec.json.decode(outer[0] if outer else opening[0] + b"0}").keys() - set(LESSER_TEXT)
        wrapper, item = layout_of(names, settings), layout_of(msgspec.json.decode(first[0]), settings)
    except (ValueError, IndexError, RecursionError):
        return 0
    # Under a title, items with nothing but text are one story's paragraphs.
    are_records = item.title or (item.text and (item.id or not wrapper.title))
    return opening.end() if are_records and len(outer) < 2 and not wrapper.text else 0


def split_values(
    blocks: Iterable[bytes], name: str, longest: int, *, whole: bool = True, wrapped: bool = False
) -> Iterator[list[bytes]]:
    """Each object, or each item of each outermost array, as its own bytes.

    With `whole`, a file that ends too early is an error. With `wrapped`, the bytes start inside an object,
    at an array, and the rest of that object is passed over.
    """
    buffer = b""
    position = start = depth = count = 0
    in_array = False
    for block in blocks:
        buffer, position, start = buffer[start:] + block, position - start, 0
        values = []
        for token in _TOKEN.finditer(buffer, position):
            symbol = buffer[token.start()]
            if symbol == 0x22 and token.end() - token.start() == 1:  # The string ends in a later block.
                break
            position = token.end()
            if symbol in b"[{":
                if depth == 0:
                    in_array = symbol == 0x5B
                    start = position if in_array else token.start()
                depth += 1
            elif symbol in b"]}" and depth:
                depth -= 1
                if depth == 0:
                    if in_array or not wrapped:
                        values.append(buffer[start : token.start() if in_array else position])
                    start, wrapped, in_array = position, wrapped and in_array, False
                    depth = int(wrapped)
            elif symbol == 0x2C and depth == 1 and in_array:
                values.append(buffer[start : token.start()])
                start = position
        if values := [value for value in values if value.strip()]:
            count += len(values)
            yield values
        if len(buffer) - start > 4 * longest:
            raise InputError(
                f"{name}: record {count + 1} does not end within {4 * longest:,} bytes; "
                "mend its quotes and brackets, or raise --max-record-size"
            )
    if whole and (depth or buffer[start:].strip(b" \t\r\n,;`\0\x1a")):
        raise InputError(f"{name}: the JSON is cut short or broken after record {count}")
