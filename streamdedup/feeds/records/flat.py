"""A shortcut for the commonest record: JSON with each value in a top-level field of its own.

It decodes straight into a struct, with no dictionary and no paths to follow. A record that needs more is
left to `DocumentBuilder`, and the documents of both are cleaned by the same rules afterwards.
"""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta

from streamdedup.feeds.records import fields
from streamdedup.feeds.records.deletes import DELETE_FIELDS
from streamdedup.feeds.records.fields import Layout
from streamdedup.feeds.records.payloads import MOST_BRACKETS
from streamdedup.feeds.records.times import parse_time
from streamdedup.feeds.records.values import LONGEST_NAME, as_outlet, as_url, is_blank
from streamdedup.feeds.settings import FeedSettings, zone_named
from streamdedup.model import Document, RawRecord

_MOST_FIELDS = 100
_FILLED = Annotated[str, Meta(min_length=1)]
_NAME = Annotated[str, Meta(min_length=1, max_length=LONGEST_NAME)] | Annotated[int, Meta(ge=0, lt=1 << 62)]
_TYPES = {"text": _FILLED, "title": str, "id": _NAME, "scope": _NAME, "time": str | int, "url": Any, "outlet": Any}


class FlatReader:
    """Reads records that have exactly the fields `names`. Thread-safe."""

    def __init__(self, names: Sequence[str], layout: Layout, settings: FeedSettings) -> None:
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(_record_type(names, layout)).decode
        self._settings = settings
        self._zone = zone_named(settings.time_zone)
        self._roles_with_fallbacks = [role for role in ("title", "url", "outlet") if len(getattr(layout, role)) > 1]
        self._has_url, self._has_outlet = bool(layout.url), bool(layout.outlet)

    @staticmethod
    def suits(names: Sequence[str], layout: Layout, settings: FeedSettings) -> bool:
        """Returns whether each value lies in a field of its own, whatever order the fields come in."""
        chosen = list(_first_choices(layout).values())
        if not layout.text or len(set(chosen) & set(names)) < len(chosen):
            return False
        if len(names) > _MOST_FIELDS or not DELETE_FIELDS.isdisjoint(names):
            return False
        if layout.envelopes or layout.status or layout.may_be_base64 or settings.base64:
            return False
        if layout.id != layout.id_without_text and fields.plain(layout.text[0]) != "text":
            return False
        if (settings.scope_field and not layout.scope) or (settings.time_field and not layout.time):
            return False
        are_distinct = len(set(map(fields.plain, names))) == len(names)
        return are_distinct and all(map(_needs_no_escape, names))

    def read(self, raws: Sequence[RawRecord]) -> list[Document | None]:
        """Returns the documents that `DocumentBuilder` would, with None for each record that is not that simple."""
        # This loop is all the reading that most records get, so it calls as little as it can.
        decode, has_time = self._decode, bool(self._settings.time_field)
        largest = min(self._settings.max_record_size, MOST_BRACKETS)  # Below this, no other limit can be passed.
        has_url, has_outlet, has_fallbacks = self._has_url, self._has_outlet, bool(self._roles_with_fallbacks)
        documents: list[Document | None] = [None] * len(raws)
        for place, raw in enumerate(raws):
            if len(raw.value) > largest:
                continue
            try:
                record = decode(raw.value)
                time = parse_time(record.time, self._zone, self._settings.date_order) if has_time else raw.timestamp
            except (ValueError, RecursionError):
                continue
            name, scope, title, text = f"{record.id}", f"{record.scope}", record.title, record.text
            if text.isspace() or title.isspace() or name.isspace() or scope.isspace():
                continue
            if has_fallbacks and self._needs_a_fallback(record):
                continue
            url = as_url(record.url, name) if has_url or "://" in name else ""
            outlet = as_outlet(record.outlet, url) if has_outlet or url else ""
            documents[place] = Document(name or raw.source, text, title, time, scope, raw.source, outlet, url)
        return documents

    def _needs_a_fallback(self, record: Any) -> bool:
        return any(is_blank(getattr(record, role)) for role in self._roles_with_fallbacks)


def _first_choices(layout: Layout) -> dict[str, str]:
    """Returns the path that is tried first for each role that has one."""
    return {role: getattr(layout, role)[0] for role in _TYPES if getattr(layout, role)}


def _record_type(names: Sequence[str], layout: Layout) -> type:
    """Returns a struct with an attribute for each role, empty if the role has no field."""
    roles = _first_choices(layout)
    others = {f"other_{place}": name for place, name in enumerate(names) if name not in roles.values()}
    return msgspec.defstruct(
        "FlatRecord",
        [(role, _TYPES[role]) for role in roles] + [(other, Any) for other in others],
        rename=roles | others,
        namespace={role: "" for role in _TYPES if role not in roles},
        forbid_unknown_fields=True,
        gc=False,
    )


def _needs_no_escape(name: str) -> bool:
    return name.isprintable() and '"' not in name and "\\" not in name
