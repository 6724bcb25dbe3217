"""Decodes a message's bytes as a record (a dict of fields) or a bare text."""

import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec

from streamdedup.errors import SettingsError
from streamdedup.feeds import decoding
from streamdedup.feeds.records import registry
from streamdedup.feeds.records.registry import Framed, Headers
from streamdedup.feeds.rejections import MALFORMED, NO_TEXT, TOO_LARGE, UNKNOWN_SCHEMA, RecordError, too_large
from streamdedup.feeds.settings import FeedSettings, Format

if TYPE_CHECKING:
    from streamdedup.feeds.records.schemas import SchemaDecoder

Record = dict[str, Any]

# An empty object is two bytes of JSON, and thirty times that in memory.
MOST_BRACKETS = 1_000_000

# A surrogate pair, or half of one (the group), or an escaped backslash, which must not be taken for an escape's start.
_ESCAPE = re.compile(r"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|\\)")
_KAFKA_SOURCE = re.compile(r"([\w.-]+):\d+:\d+")
_RECORD_SEPARATORS = ",\0\x1a\x1e"


class PayloadDecoder:
    """Undoes a value's framing, compression, charset and JSON.

    Thread-safe. Its methods raise RecordError, and with a Schema Registry also RegistryUnavailableError.
    """

    def __init__(self, settings: FeedSettings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._schemas = _open_registry(settings, clock)
        # UTF-16 and UTF-32 are full of the zero bytes that otherwise mark a frame.
        self._may_be_framed = not decoding.is_wide(settings.charset)

    def decode(
        self, data: bytes, format: Format, headers: Headers = (), source: str = "", part: str = "value"
    ) -> Record | str:
        """Returns a message's record or bare text. `source` is the message's, and `part` is `key` or `value`."""
        if len(data) > self._settings.max_record_size:
            raise too_large(self._settings.max_record_size)
        is_text = format in ("text", "html")
        if not is_text:
            _limit_brackets(data)
            if (record := _plain_object(data)) is not None:
                return record
        if self._may_be_framed:
            if framed := registry.confluent_frame(data, headers, part):
                topic = _KAFKA_SOURCE.fullmatch(source)
                return self._decode_framed(framed._replace(subject=f"{topic[1]}-{part}" if topic else None), format)
            data = registry.without_other_frame(data, headers if part == "value" else ())
        data = decoding.decompress(data, self._settings.max_record_size)
        if is_text:
            return self._as_text(data)
        _limit_brackets(data)
        if self._may_be_framed:
            registry.refuse_serialised(data)
        text = self._as_text(data)
        if format == "json" or text.lstrip().startswith("{"):
            return _from_json(text)
        return _from_guess(text)

    def decode_key(self, key: bytes, headers: Headers, source: str) -> Any:
        """Returns a key's record or text. A key is never a reason for a dead letter: a binary one is given in hex."""
        if registry.is_binary_uuid(key) and not registry.confluent_frame(key, headers, "key"):
            return key.hex()
        try:
            value = self.decode(key, "auto", headers, source, "key")
        except RecordError:
            return key.hex()
        if isinstance(value, dict) and value.keys() == {"schema", "payload"}:  # Kafka Connect's JSON.
            return value["payload"]
        return value

    def text(self, data: bytes) -> str:
        """Returns the text of bytes that may be compressed, and in any charset."""
        return self._as_text(decoding.decompress(data, self._settings.max_record_size))

    def close(self) -> None:
        if self._schemas:
            self._schemas.close()

    def _as_text(self, data: bytes) -> str:
        text = decoding.to_text(data, self._settings.charset)
        if decoding.is_binary(text):
            raise RecordError(MALFORMED, "the record is binary data, not text; if it is UTF-16 text, set --charset")
        return text

    def _decode_framed(self, framed: Framed, format: Format) -> Record | str:
        if self._schemas:
            value = self._schemas.decode(framed)
            return _from_json(self.text(value)) if isinstance(value, bytes) else value
        if not framed.payload.startswith(b'{"'):
            reason = "the record is binary, framed as for a Schema Registry; set --schema-registry"
            raise RecordError(UNKNOWN_SCHEMA, reason)
        return self.decode(framed.payload, format)


def _open_registry(settings: FeedSettings, clock: Callable[[], float]) -> "SchemaDecoder | None":
    if not settings.schema_registry:
        return None
    try:
        from streamdedup.feeds.records.schemas import SchemaDecoder
    except ImportError:
        raise SettingsError("schema-registry needs an extra: pip install 'streamdedup[registry]'") from None
    return SchemaDecoder(settings.schema_registry, settings.registry_option, clock)


def _limit_brackets(data: bytes) -> None:
    if len(data) > MOST_BRACKETS and data.count(b"{") + data.count(b"[") > MOST_BRACKETS:
        raise RecordError(TOO_LARGE, f"the record has over {MOST_BRACKETS:,} opening brackets")


def _plain_object(data: bytes) -> Record | None:
    """Returns the usual record, a well-formed JSON object in UTF-8, or None for anything else."""
    try:
        value = msgspec.json.decode(data)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def parse_json(text: str) -> Any:
    """Parses JSON leniently.

    Also takes what Python and JavaScript programs write: NaN, raw control characters, half a surrogate pair. Raises
    RecordError.
    """
    try:
        try:
            return msgspec.json.decode(text)
        except ValueError:
            mended = _ESCAPE.sub(_replace_half_pair, text.strip().strip(_RECORD_SEPARATORS))
            return json.loads(mended, strict=False, parse_constant=lambda _: None)
    except RecursionError:
        raise RecordError(TOO_LARGE, "the JSON is nested too deeply") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at').lower()} at character {error.pos + 1}"
        raise RecordError(MALFORMED, f"not valid JSON: {cause}") from None
    except ValueError:
        raise RecordError(MALFORMED, "not valid JSON: a number has thousands of digits") from None


def _replace_half_pair(escape: re.Match[str]) -> str:
    return "\ufffd" if escape[1] else escape[0]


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
    """Reads a text that may or may not be JSON.

    Headlines start with brackets and quotes too, so only what parses is taken for JSON.
    """
    if not text.lstrip().startswith(("[", '"', "null")):
        return text
    try:
        parse_json(text)
    except RecordError as error:
        if error.code == MALFORMED:
            return text
    return _from_json(text)
