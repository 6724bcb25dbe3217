"""A message's bytes to a record (a dict of fields) or a bare text."""

import json
import re
from collections.abc import Sequence
from typing import Any

import msgspec

from streamdedup.feeds import charsets
from streamdedup.feeds.compression import decompress
from streamdedup.feeds.records.registry import Registry, framing_of
from streamdedup.feeds.rejections import MALFORMED, NO_TEXT, TOO_LARGE, UNKNOWN_SCHEMA, RecordError
from streamdedup.feeds.settings import FeedSettings, Format

Record = dict[str, Any]
Headers = Sequence[tuple[str, bytes | None]]

decode_strict_json = msgspec.json.Decoder().decode
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|\\)")


class Payloads:
    def __init__(self, settings: FeedSettings) -> None:
        self._settings = settings
        self._registry = (
            Registry(settings.schema_registry, settings.registry_option) if settings.schema_registry else None
        )

    def decode(self, data: bytes, format: Format, headers: Headers = (), part: str = "value") -> Record | str:
        """`part` is `key` or `value`. Raises RecordError, or RegistryUnavailableError."""
        if framed := framing_of(data, headers, part):
            if self._registry:
                record = self._registry.decode(framed)
                return record if isinstance(record, dict | str) else self.decode(record, "json")
            if not framed.payload.startswith(b'{"'):
                reason = "the record is binary, framed as for a Schema Registry; set --schema-registry"
                raise RecordError(UNKNOWN_SCHEMA, reason)
            data = framed.payload
        text = self.text(data, _declared_charset(headers))
        if format in ("text", "html"):
            return text
        return _from_json(text) if format == "json" or text.lstrip().startswith("{") else _from_guess(text)

    def text(self, data: bytes, declared: str | None = None) -> str:
        data = decompress(data, self._settings.max_record_size)
        if charsets.is_binary(data) and not (self._settings.charset and charsets.is_wide(self._settings.charset)):
            raise RecordError(MALFORMED, "the record is binary data, not text")
        return charsets.decode(data, declared, self._settings.charset)

    def close(self) -> None:
        if self._registry:
            self._registry.close()


def parse_json(text: str) -> Any:
    """Also takes what Python and JavaScript programs write: NaN, raw control characters, half a surrogate pair."""
    try:
        try:
            return decode_strict_json(text)
        except ValueError:
            text = _ESCAPE.sub(lambda escape: "\ufffd" if escape[1] else escape[0], text.strip().strip(",\0\x1a\x1e"))
            return json.loads(text, strict=False, parse_constant=lambda _: None)
    except RecursionError:
        raise RecordError(TOO_LARGE, "the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}"
        raise RecordError(MALFORMED, f"not valid JSON: {cause}") from None
    except ValueError:
        raise RecordError(MALFORMED, "not valid JSON: a number has thousands of digits") from None


def _from_json(text: str) -> Record | str:
    value = parse_json(text) if text.strip() else None
    if isinstance(value, str) and value.startswith('{"'):  # Serialised twice.
        value = parse_json(value)
    if value is None:
        raise RecordError(NO_TEXT, "the record is empty")
    if not isinstance(value, dict | str):
        kind = "an array" if isinstance(value, list) else "a bare value"
        raise RecordError(MALFORMED, f"the JSON is {kind}, not an object")
    return value


def _from_guess(text: str) -> Record | str:
    """Headlines start with brackets and quotes too, so only what parses is taken for JSON."""
    if not text.lstrip().startswith(("[", '"', "null")):
        return text
    try:
        parse_json(text)
    except RecordError as error:
        if error.code == MALFORMED:
            return text
    return _from_json(text)


def _declared_charset(headers: Headers) -> str | None:
    for name, value in headers:
        if value and name.lower() == "content-type" and (found := re.search(rb"charset=\"?([\w-]+)", value, re.I)):
            return found[1].decode()
    return None
