"""Checks what a program hands to the library, so that a mistake is named where it was made."""

import numbers
from collections.abc import Iterable
from datetime import UTC, datetime

from msgspec.structs import replace

from streamdedup.errors import InputError, SettingsError
from streamdedup.index.records import LONGEST_LABEL
from streamdedup.model import Document

_SURELY_SHORT = LONGEST_LABEL // 4  # Characters, each of which takes at most four bytes.


def require_type(name: str, value: object, *kinds: type) -> None:
    """Raises `SettingsError` unless `value` is None or of one of the kinds."""
    if value is not None and not isinstance(value, kinds):
        wanted = " or ".join(kind.__name__ for kind in kinds)
        raise SettingsError(f"{name} must be a {wanted}, not {type(value).__name__}")


def checked_documents(documents: Iterable[Document], now: int) -> list[Document]:
    """Returns each as `checked_document` does. An error names the row."""
    if isinstance(documents, str | bytes) or not isinstance(documents, Iterable):
        raise InputError(f"expected a list of Documents, not {type(documents).__name__}")
    checked = []
    for row, document in enumerate(documents):
        try:
            checked.append(checked_document(document, now))
        except InputError as error:
            raise InputError(f"row {row}: {error}") from None
    return checked


def checked_document(document: Document, now: int) -> Document:
    """Returns the document with its time in milliseconds and no later than `now`. Raises `InputError` if malformed."""
    if not isinstance(document, Document):
        raise InputError(f"expected a Document, not {type(document).__name__}")
    if not type(document.id) is type(document.text) is type(document.title) is type(document.scope) is str:
        document = _with_strings(document, "id", "text", "title", "scope")
    if not type(document.source) is type(document.outlet) is type(document.url) is str:
        document = _with_strings(document, "source", "outlet", "url")
    if len(document.id) + len(document.source) > _SURELY_SHORT:
        for label in (document.id, document.source):
            if len(label.encode("utf-8", "surrogatepass")) > LONGEST_LABEL:
                raise InputError(f"a document's id and source may each take at most {LONGEST_LABEL:,} bytes")
    if document.time is None or (type(document.time) is int and document.time <= now):
        return document
    return replace(document, time=in_milliseconds(document.time, now))


def in_milliseconds(time: object, now: int) -> int | None:
    """Returns a time as epoch milliseconds, no later than `now`, or None if it is missing."""
    if _is_missing(time):
        return None
    if isinstance(time, datetime):
        # A time with no zone is local, but the system cannot convert every date, such as one in the year 1.
        is_ordinary = time.tzinfo is not None or 1970 < time.year < 9999
        return min(int(1000 * (time if is_ordinary else time.replace(tzinfo=UTC)).timestamp()), now)
    if isinstance(time, numbers.Real):
        return int(max(min(float(time), now), -now))
    raise InputError(f"a document's time must be a datetime or epoch milliseconds, not {type(time).__name__}")


def _with_strings(document: Document, *names: str) -> Document:
    """Requires these fields to be strings. One that only describes the document may also be missing."""
    for name in names:
        value = getattr(document, name)
        if name in ("title", "outlet", "url") and _is_missing(value):
            document = replace(document, **{name: ""})
        elif not isinstance(value, str):
            raise InputError(f"a document's {name} must be a string, not {type(value).__name__}")
    return document


def _is_missing(value: object) -> bool:
    """Tells None, and the NaN and NaT that pandas puts in an empty cell, which differ from themselves."""
    return value is None or (isinstance(value, float | datetime) and value != value)
