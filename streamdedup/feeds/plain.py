"""A shortcut for the commonest record: flat JSON whose fields need no mending. It gives what the full steps would."""

from collections.abc import Sequence
from typing import Any

import msgspec

from streamdedup.feeds import fields, placeholders
from streamdedup.feeds.fields import LONGEST_ID, Layout
from streamdedup.feeds.markup import has_entities, has_markup
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord

_TYPES = {"id": str | int, "scope": str | int, "title": str, "text": str}


class PlainReader:
    """For records with exactly the field `names`, of which `roles` says the ones to read."""

    def __init__(self, names: Sequence[str], roles: dict[str, str], layout: Layout, settings: FeedSettings) -> None:
        others = {f"other_{at}": name for at, name in enumerate(names) if name not in roles.values()}
        shape = msgspec.defstruct(
            "Shape",
            [(role, _TYPES.get(role, Any)) for role in roles | others],
            rename=roles | others,
            namespace=dict.fromkeys(_TYPES.keys() - roles.keys()),
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode = msgspec.json.Decoder(shape).decode
        self._largest, self._has_address = settings.max_record_size, bool(layout.url)
        self._has_other_title = len(layout.title) > 1

    @classmethod
    def for_layout(cls, names: Sequence[str], layout: Layout, settings: FeedSettings) -> "PlainReader | None":
        """None unless each value lies in a field of its own, whatever order the fields come in."""
        roles = {role: paths[0] for role in _TYPES if (paths := getattr(layout, role))}
        is_flat = len(set(roles.values()) & set(names)) == len(roles) and "text" in roles
        is_unambiguous = len(set(map(fields.plain, names))) == len(names) and all(map(_needs_no_escape, names))
        needs_more = layout.envelopes or layout.status or layout.may_be_base64 or settings.base64 or settings.time_field
        lacks_scope = settings.scope_field and not layout.scope
        return (
            cls(names, roles, layout, settings)
            if is_flat and is_unambiguous and not (needs_more or lacks_scope)
            else None
        )

    def read(self, raw: RawRecord, now: int) -> Document | None:
        """None if the record needs the full steps."""
        value, time = raw.value, raw.timestamp
        if len(value) > self._largest or (time is not None and time > now):
            return None
        try:
            record: Any = self._decode(value)
        except (ValueError, RecursionError):
            return None
        name, scope, title, text = record.id, record.scope, record.title or "", record.text
        if name is None:
            name, is_crawled = raw.source, self._has_address
        elif 0 < len(name := str(name)) <= LONGEST_ID and not name.isspace():
            is_crawled = self._has_address or name.startswith("http")
        else:
            return None
        if scope is None:
            scope = ""
        elif not 0 < len(scope := str(scope)) <= LONGEST_ID or scope.isspace():
            return None
        if (
            len(text) <= (placeholders.LONGEST_NOTICE if is_crawled else placeholders.LONGEST_BARE_ERROR)
            or text.isspace()
            or (title.isspace() if title else self._has_other_title)
            or ("<" in title and has_markup(title))
            or ("<" in text and has_markup(text))
            or ("&" in title and has_entities(title))
            or ("&" in text and (has_entities(text) or text[0].isspace() or text[-1].isspace()))
        ):
            return None
        return Document(name, text, title, time, scope, raw.source)


def _needs_no_escape(name: str) -> bool:
    return name.isprintable() and '"' not in name and "\\" not in name
