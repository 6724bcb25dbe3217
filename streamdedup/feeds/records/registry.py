"""Messages framed for a Schema Registry. The client libraries are an extra, loaded only when a registry is named."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from streamdedup.errors import SettingsError, StreamdedupError
from streamdedup.feeds.charsets import unicode_charset
from streamdedup.feeds.rejections import MALFORMED, RecordError


class RegistryUnavailableError(StreamdedupError):
    """The registry did not answer, or refused us. Nothing is wrong with the records: read them again later."""


class Framed(NamedTuple):
    """`schema` is a numeric id or a GUID, and `frame` the bytes that say so."""

    schema: int | str
    frame: bytes
    payload: bytes


def framing_of(data: bytes, headers: Sequence[tuple[str, bytes | None]], part: str) -> Framed | None:
    """Finds the schema's id in a header, where newer clients put it, or else before the payload."""
    in_header = next((value for name, value in reversed(headers) if name == f"__{part}_schema_id"), None)
    whole = (in_header or b"") + data
    if in_header and whole[0] == 1 and len(in_header) >= 17:
        return Framed(str(uuid.UUID(bytes=whole[1:17])), whole[:17], whole[17:])
    # UTF-16 and UTF-32 can start with a zero byte too.
    if len(whole) >= 5 and whole[0] == 0 and not unicode_charset(whole[:4]):
        return Framed(int.from_bytes(whole[1:5]), whole[:5], whole[5:])
    return None


class Registry:
    """Decodes framed messages. Each schema is fetched once."""

    def __init__(self, url: str, options: Mapping[str, str]) -> None:
        try:
            from streamdedup.feeds.records.schemas import Schemas
        except ImportError:
            raise SettingsError("schema-registry needs an extra: pip install 'streamdedup[registry]'") from None
        self._schemas = Schemas(url, options)

    def decode(self, framed: Framed) -> Any:
        """A record, a text, or the bytes of a JSON document."""
        try:
            return self._schemas.decoder_for(framed)(framed)
        except (RecordError, RegistryUnavailableError):
            raise
        except Exception:  # The decoders raise anything on bad bytes, and may quote them.
            raise RecordError(MALFORMED, f"the record does not fit its schema, {framed.schema}") from None

    def close(self) -> None:
        self._schemas.close()
