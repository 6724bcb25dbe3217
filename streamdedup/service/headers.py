"""The headers that carry a verdict."""

from streamdedup.model import Document, Reading, Verdict
from streamdedup.service.input.records import HEADER_FRAME_BYTES

Header = tuple[str, bytes | str | None]

# What Kafka's framing and our headers take at most, besides the id, once `fitted` has done all that it may.
HEADROOM = 1500
SHORT_BYTES = 256
_RECORD_FRAME_BYTES = 150
_MAY_BE_CUT = ("dedup-duplicate-of", "dedup-updates", "dedup-reason", "dedup-original-source")
_MAY_BE_LEFT_OUT = ("dedup-nearest", "dedup-scope", "dedup-reason")  # In this order.


def verdict_headers(source: str, reading: Reading, verdict: Verdict) -> list[Header]:
    headers: list[Header] = [
        ("dedup-id", utf8(verdict.id)),
        ("dedup-verdict", verdict.verdict),
        ("dedup-reason", utf8(verdict.reason)),
        ("dedup-source", source),
    ]
    if not isinstance(reading, Document):
        if verdict.verdict == "dead-letter":
            headers.append(("dedup-code", reading.code))
        return headers

    if verdict.fingerprint is not None:
        headers.append(("dedup-fingerprint", verdict.fingerprint))
    if verdict.similarity is not None:
        headers.append(("dedup-similarity", str(verdict.similarity)))
    if verdict.duplicate_of is not None:
        headers.append(("dedup-duplicate-of", utf8(verdict.duplicate_of)))
    if verdict.updates is not None:
        headers.append(("dedup-updates", utf8(verdict.updates)))
    if verdict.original_source and (verdict.duplicate_of is not None or verdict.updates is not None):
        headers.append(("dedup-original-source", utf8(verdict.original_source)))
    if verdict.story is not None:
        headers.append(("dedup-story", verdict.story))
    if verdict.version is not None:
        headers.append(("dedup-version", str(verdict.version)))
    if verdict.nearest is not None:
        headers.append(("dedup-nearest", utf8(verdict.nearest)))
    if verdict.score is not None:
        headers.append(("dedup-score", str(verdict.score)))
    if reading.scope:
        headers.append(("dedup-scope", utf8(reading.scope)))
    return headers


def fitted(headers: list[Header], room: int) -> list[Header]:
    """Shortens our headers to the `room` beside a record. Some were not yet known when its size was checked."""
    if _size(headers) <= room:
        return headers
    headers = [(name, _cut(value) if name in _MAY_BE_CUT else value) for name, value in headers]
    for optional in _MAY_BE_LEFT_OUT:
        if _size(headers) > room:
            headers = [(name, value) for name, value in headers if name != optional]
    return headers


def utf8(text: str) -> bytes:
    return text.encode("utf-8", "replace")


def shortened(text: str) -> str:
    """Cuts text to `SHORT_BYTES`, between two characters."""
    return utf8(text)[:SHORT_BYTES].decode("utf-8", "ignore")


def _cut(value: bytes | str | None) -> bytes | str | None:
    return utf8(shortened(value.decode())) if isinstance(value, bytes) else value


def _size(headers: list[Header]) -> int:
    """A value that is still a `str` is ASCII."""
    return _RECORD_FRAME_BYTES + sum(len(name) + len(value or "") + HEADER_FRAME_BYTES for name, value in headers)
