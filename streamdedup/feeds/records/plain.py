"""A shortcut for the commonest record: flat JSON whose fields need no mending. It gives what the full steps would."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import msgspec

from streamdedup.feeds.html.markup import has_entities, has_markup
from streamdedup.feeds.records import fields
from streamdedup.feeds.records.fields import LONGEST_ID, Layout
from streamdedup.feeds.records.placeholders import LONGEST_BARE_ERROR, LONGEST_NOTICE
from streamdedup.feeds.settings import FeedSettings
from streamdedup.model import Document, RawRecord, Rejection

_Name = (
    Annotated[str, msgspec.Meta(min_length=1, max_length=LONGEST_ID)] | Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]
)
_TYPES = {"id": _Name, "scope": _Name, "title": str, "text": str}


class PlainReader:
    """For records with exactly the field `names`, of which `roles` says the ones to read."""

    def __init__(self, names: Sequence[str], roles: dict[str, str], layout: Layout, settings: FeedSettings) -> None:
        spelling = roles | {f"other_{at}": name for at, name in enumerate(names) if name not in roles.values()}
        shape = msgspec.defstruct(
            "Shape",
            [(role, _TYPES.get(role, Any)) for role in spelling],
            rename=spelling,
            namespace=dict.fromkeys(_TYPES.keys() - roles.keys(), ""),
            forbid_unknown_fields=True,
            gc=False,
        )
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(shape).decode
        self._largest, self._has_other_title = settings.max_record_size, len(layout.title) > 1
        self._too_short = LONGEST_NOTICE if layout.url else LONGEST_BARE_ERROR

    @classmethod
    def for_layout(cls, names: Sequence[str], layout: Layout, settings: FeedSettings) -> "PlainReader | None":
        """None unless each value lies in a field of its own, whatever order the fields come in."""
        roles = {role: paths[0] for role in _TYPES if (paths := getattr(layout, role))}
        is_flat = "text" in roles and len(set(roles.values()) & set(names)) == len(roles)
        is_unambiguous = len(set(map(fields.plain, names))) == len(names) and all(map(_needs_no_escape, names))
        needs_more = layout.envelopes or layout.status or layout.may_be_base64 or settings.base64 or settings.time_field
        if not (is_flat and is_unambiguous) or needs_more or (settings.scope_field and not layout.scope):
            return None
        return cls(names, roles, layout, settings)

    def read(
        self, raws: Sequence[RawRecord], now: int, in_full: Callable[[RawRecord], Document | Rejection]
    ) -> list[Document | Rejection]:
        """Leaves each record that is not plain to `in_full`."""
        decode, largest, too_short, has_other_title = (
            self._decode,
            self._largest,
            self._too_short,
            self._has_other_title,
        )
        results = []
        for raw in raws:
            try:
                record = decode(raw.value) if len(raw.value) <= largest else None
            except (ValueError, RecursionError):
                record = None
            if record is None:
                results.append(in_full(raw))
                continue
            name, scope, title, text = f"{record.id}", f"{record.scope}", record.title, record.text
            needs_mending = (
                len(text) <= (LONGEST_NOTICE if "http" in name else too_short)
                or name.isspace()
                or scope.isspace()
                or text.isspace()
                or (title.isspace() if title else has_other_title)
                or ("<" in title and has_markup(title))
                or ("<" in text and has_markup(text))
                or ("&" in title and has_entities(title))
                or ("&" in text and (has_entities(text) or text[0].isspace() or text[-1].isspace()))
                or (raw.timestamp or 0) > now
            )
            results.append(
                in_full(raw)
                if needs_mending
                else Document(name or raw.source, text, title, raw.timestamp, scope, raw.source)
            )
        return results


def _needs_no_escape(name: str) -> bool:
    return name.isprintable() and '"' not in name and "\\" not in name
