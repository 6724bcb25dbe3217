"""Recognises the wire formats of schema registries, and other serialised values that must not be taken for text."""

import codecs
import uuid
from collections.abc import Sequence
from typing import NamedTuple

from streamdedup.errors import StreamdedupError
from streamdedup.feeds import decoding
from streamdedup.feeds.rejections import MALFORMED, UNKNOWN_SCHEMA, RecordError

Headers = Sequence[tuple[str, bytes | None]]

_ID_FRAME_BYTES = 5  # A zero byte, and the schema's id.
_GUID_FRAME_BYTES = 17  # A one byte, and the schema's GUID.
# A registry's ids are signed 32-bit numbers. It answers a larger one with a bare 404, as a wrong URL would.
LARGEST_SCHEMA_ID = (1 << 31) - 1
_APICURIO_FRAME_BYTES = 9  # A zero byte, and an id of eight.
_GLUE_FRAME_BYTES = 18  # The version, the compression and a UUID.
_UUID_BYTES = 16
_GLUE_STARTS = (b"\x03\x00", b"\x03\x05")
_FIXED_WIDTHS = {1: 8, 5: 4}  # By Protobuf's wire type.
_VARINT, _LENGTH_PREFIXED = 0, 2
_MOST_FIELDS_CHECKED = 1000

SchemaId = int | str


class RegistryUnavailableError(StreamdedupError):
    """The registry did not answer, or refused us. Nothing is wrong with the records: read them again later."""


class Framed(NamedTuple):
    """A value in Confluent's wire format. `schema` is a numeric id or a GUID, and `frame` the bytes that say so.

    `subject` is what serialisers call the topic's schemas by default. It tells a registry which context an id is in.
    """

    schema: SchemaId
    frame: bytes
    payload: bytes
    subject: str | None = None


def confluent_frame(data: bytes, headers: Headers, part: str) -> Framed | None:
    """Finds the schema's id in a header, where newer clients put it, or else before the payload.

    `part` is `key` or `value`.
    """
    in_header = dict(headers).get(f"__{part}_schema_id") or b""
    whole = in_header + data
    if in_header.startswith(b"\1") and len(in_header) >= _GUID_FRAME_BYTES:
        frame = whole[:_GUID_FRAME_BYTES]
        return Framed(str(uuid.UUID(bytes=frame[1:])), frame, whole[_GUID_FRAME_BYTES:])
    if not whole.startswith(b"\0") or len(whole) < _ID_FRAME_BYTES or whole.startswith(codecs.BOM_UTF32_BE):
        return None
    frame = whole[:_ID_FRAME_BYTES]
    schema = int.from_bytes(frame)
    return Framed(schema, frame, whole[_ID_FRAME_BYTES:]) if 0 < schema <= LARGEST_SCHEMA_ID else None


def without_other_frame(data: bytes, headers: Headers) -> bytes:
    """Returns a value's JSON if another registry framed it, and an unframed value as it is.

    Raises RecordError for such a registry's other payloads, whose schemas cannot be fetched.
    """
    if data.startswith(_GLUE_STARTS) and len(data) >= _GLUE_FRAME_BYTES:
        registry, payload = "AWS Glue's Schema Registry", data[_GLUE_FRAME_BYTES:]
    elif data.startswith(bytes(_ID_FRAME_BYTES)) and len(data) >= _APICURIO_FRAME_BYTES:
        registry, payload = "Apicurio Registry", data[_APICURIO_FRAME_BYTES:]
    elif any(name.startswith("apicurio.value.") for name, _ in headers):
        registry, payload = "Apicurio Registry", data
    else:
        return data
    if not payload.startswith(b"{"):
        raise RecordError(UNKNOWN_SCHEMA, f"the record is framed for {registry}; only Confluent's framing is decoded")
    return payload


def refuse_serialised(data: bytes) -> None:
    """Raises RecordError for Protobuf or Avro with no frame. A story's bytes are most of it, so it looks like text."""
    if not data or data[0] >= ord(" "):  # Both start with a small number: a field's tag, or a length.
        return
    is_utf8 = decoding.is_utf8(data)
    if (decoding.count_controls(data) or not is_utf8) and _is_protobuf(data):
        raise RecordError(UNKNOWN_SCHEMA, "the record is Protobuf with no schema id; frame it for a Schema Registry")
    if data[0] not in decoding.TEXT_CONTROLS and not is_utf8:
        raise RecordError(MALFORMED, "the record is binary data, such as Avro with no schema id, and not text")


def is_binary_uuid(key: bytes) -> bool:
    """Returns whether a key looks like a UUID's own bytes, which are so few that they would pass for text."""
    return len(key) == _UUID_BYTES and not decoding.is_utf8(key)


def _is_protobuf(data: bytes) -> bool:
    """Returns whether `data` is a row of Protobuf fields, the last of which ends exactly at its end."""
    position = 0
    try:
        for _ in range(_MOST_FIELDS_CHECKED):
            tag, position = _varint_at(data, position)
            field_number, wire_type = divmod(tag, 8)
            if field_number == 0:
                return False
            if wire_type == _VARINT:
                _, position = _varint_at(data, position)
            elif wire_type == _LENGTH_PREFIXED:
                length, position = _varint_at(data, position)
                position += length
            else:
                position += _FIXED_WIDTHS[wire_type]
            if position >= len(data):
                return position == len(data)
    except LookupError:
        return False
    return True


def _varint_at(data: bytes, start: int) -> tuple[int, int]:
    """Returns the number and where it ends. Raises IndexError if it does not end within ten bytes."""
    number = 0
    for place, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << (7 * place)
        if byte < 0x80:
            return number, start + place + 1
    raise IndexError
