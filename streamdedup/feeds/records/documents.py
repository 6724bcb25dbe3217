"""Makes a document of one raw record, with its title and text as the record has them.

`DocumentBuilder` reads any record. `FlatReader` is its fast path for JSON with each value in a top-level field.
"""

import base64
import re
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Annotated, Any, cast

import msgspec
from msgspec import Meta

from streamdedup.errors import StreamdedupError
from streamdedup.feeds.records import alerts, cleaning, fields, values
from streamdedup.feeds.records.fields import Layout, Paths
from streamdedup.feeds.records.payloads import MOST_BRACKETS, PayloadDecoder, Record, parse_json
from streamdedup.feeds.records.registry import RegistryUnavailableError
from streamdedup.feeds.records.times import AmbiguousDateError, parse_time
from streamdedup.feeds.rejections import BAD_TIME, DELETED, MALFORMED, NO_SCOPE, NO_TEXT, RecordError, unexpected
from streamdedup.feeds.settings import MOST_SCOPES, FeedSettings, Format, zone_named
from streamdedup.model import Document, RawRecord, Reading

_MOST_SHAPES = 1000
_LONGEST_SHAPE = 10_000  # In characters of field names.
_DEEPEST_ENVELOPE = 3
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/_-]{16,}+\r?\n?)++[A-Za-z0-9+/_-]*+=*\s*")

# Only a record with one of these fields can be a delete.
_DELETE_FIELDS = frozenset({"op", "__op", "__deleted", "operationType", "table"})
_DEBEZIUM_OPERATIONS = ("d", "t")  # Delete and truncate.

_MOST_FIELDS = 100
_NAME = Annotated[str, Meta(min_length=1, max_length=values.LONGEST_NAME)] | Annotated[int, Meta(ge=0, lt=1 << 62)]
_TYPES = {
    "text": str | None,
    "title": str,
    "id": _NAME,
    "key": _NAME,
    "scope": _NAME | list[_NAME],
    "time": str | int,
    "url": Any,
    "outlet": Any,
}


class _Shape:
    """The cached layout and fast path for records with one set of field names."""

    def __init__(self, names: tuple[str, ...], settings: FeedSettings) -> None:
        self._names, self._settings = names, settings
        self.layout = fields.layout_of(names, settings)

    @cached_property
    def flat_reader(self) -> "FlatReader | None":
        if FlatReader.suits(self._names, self.layout, self._settings):
            return FlatReader(self._names, self.layout, self._settings)
        return None


class DocumentBuilder:
    """Finds a record's fields and makes a document of them.

    Thread-safe. `on_layout` is told, in words, which fields were chosen for each new kind of record.
    """

    def __init__(self, settings: FeedSettings, payloads: PayloadDecoder, on_layout: Callable[[str], None]) -> None:
        self._settings, self._on_layout = settings, on_layout
        self._zone = zone_named(settings.time_zone)
        self._payloads = payloads
        self._shapes: dict[tuple[str, ...], _Shape] = {}

    def build(self, raw: RawRecord, format: Format) -> tuple[Reading, "FlatReader | None"]:
        """Returns the result, and a quicker reader for records like this one if there is any.

        The document's time is None if the time field gave none. Raises RegistryUnavailableError, never for bad data.
        """
        name = ""
        try:
            record = self._payloads.decode(raw.value, format, raw.headers, raw.source)
            if isinstance(record, str):
                record = self._wrap_bare_text(record, format)
            shape = self._shape_of(record)
            record, layout = self._open_envelopes(record, shape.layout)
            name = self._id(record, layout, raw)
            document = self._document(record, layout, raw, name)
        except RecordError as error:
            return error.rejection(name or raw.source), None
        except RegistryUnavailableError as error:
            raise RegistryUnavailableError(f"cannot read {raw.source}: {error}") from None
        except StreamdedupError:
            raise
        except Exception as cause:
            return unexpected(cause).rejection(name or raw.source), None
        is_bare_json = raw.value.startswith(b"{") and format not in ("text", "html")
        return document, shape.flat_reader if is_bare_json else None

    def _document(self, record: Record, layout: Layout, raw: RawRecord, name: str) -> Document:
        if _is_delete(record):
            raise RecordError(DELETED, "a change event that deletes its row, and has no text")
        if layout.status:
            cleaning.refuse_status(values.as_name(self._first(record, layout.status, raw)))
        title = values.as_text(self._first(record, layout.title, raw))
        key = values.as_label(self._first(record, layout.key, raw))
        if layout.is_alert and not key:
            key = values.as_name(alerts.key_of(record))
        if layout.is_alert and not self._settings.text_field:
            text = alerts.text_of(record)
            title = title if self._settings.title_field else alerts.title_of(record)
        else:
            text = self._text(record, layout, raw)
        if not text:
            # Judged by their titles, different stories would merge if they lie in a field that we were not told of.
            has_hidden_story = not layout.text and fields.has_paragraph_elsewhere(record, layout)
            if has_hidden_story or values.is_blank(title):
                raise RecordError(NO_TEXT, fields.why_no_text(record, layout, self._settings))
        scopes = self._scopes(record, layout, raw) if self._settings.scope_field else ("",)
        time = self._time(record, layout, raw) if self._settings.time_field else raw.timestamp
        url = values.as_url(self._first(record, layout.url, raw), name)
        outlet = values.as_outlet(self._first(record, layout.outlet, raw), url)
        return Document(name or raw.source, text, title, time, scopes[0], raw.source, outlet, url, key, scopes[1:])

    def _wrap_bare_text(self, text: str, format: Format) -> Record:
        inside = [path for path in self._settings.text_field if not fields.is_outside(path)]
        if not inside:
            return {"text": text}
        if format not in ("text", "html"):
            raise RecordError(MALFORMED, f"not a JSON object, so it has no field {inside[0]}")
        return {inside[0]: text}

    def _shape_of(self, record: Record) -> _Shape:
        names = tuple(record)
        if shape := self._shapes.get(names):
            return shape
        shape = _Shape(names, self._settings)
        if len(self._shapes) >= _MOST_SHAPES:
            self._shapes.clear()
        if sum(map(len, names)) <= _LONGEST_SHAPE:
            self._shapes[names] = shape
        layout = shape.layout
        if layout.text or (layout.title and not layout.envelopes):
            self._on_layout(layout.describe(names))
        return shape

    def _open_envelopes(self, record: Record, layout: Layout) -> tuple[Record, Layout]:
        """Merges the fields of a wrapped record into its envelope's, so that a path may start at either."""
        opened: list[str] = []
        while layout.envelopes and len(opened) < _DEEPEST_ENVELOPE:
            name = next((name for name in layout.envelopes if name not in opened and _is_record(record[name])), None)
            if name is None:
                break
            opened.append(name)
            inner = record[name]
            record = record | (parse_json(inner) if isinstance(inner, str) else inner)
            layout = self._shape_of(record).layout
        return record, layout

    def _id(self, record: Record, layout: Layout, raw: RawRecord) -> str:
        paths = layout.id
        if paths != layout.id_without_text and values.is_blank(fields.follow(record, "text")):
            paths = layout.id_without_text
        return values.as_name(self._first(record, paths, raw))

    def _text(self, record: Record, layout: Layout, raw: RawRecord) -> str:
        """Returns the text of the first path that has any."""
        for path in layout.text:
            texts = [self._as_text(value, layout) for value in self._values_at(record, path, raw)]
            if filled := [text for text in texts if not values.is_blank(text)]:
                return "\n".join(filled)
        return ""

    def _as_text(self, value: Any, layout: Layout) -> str:
        if isinstance(body := values.unwrap(value), bytes):
            return self._payloads.text(body)
        text = values.as_text(value, is_named=bool(self._settings.text_field))
        return self._from_base64(text) if self._settings.base64 or layout.may_be_base64 else text

    def _from_base64(self, text: str) -> str:
        """Decodes the text. Without `--base64` this is only a guess, and a text that does not decode stays as it is."""
        is_certain = self._settings.base64 and text != cleaning.DEBEZIUM
        if not is_certain and not _BASE64.fullmatch(text):
            return text
        try:
            return self._payloads.text(_decode_base64(text))
        except RecordError as error:
            if is_certain or error.code != MALFORMED:
                raise
            return text

    def _scopes(self, record: Record, layout: Layout, raw: RawRecord) -> tuple[str, ...]:
        scopes = _distinct_scopes(values.unwrap(self._first(record, layout.scope, raw)))
        wanted = " or ".join(self._settings.scope_field)
        if not scopes:
            raise RecordError(NO_SCOPE, f"no scope in {wanted}; the record has: {fields.list_names(record)}")
        if len(scopes) > MOST_SCOPES:
            reason = f"{wanted} lists {len(scopes):,} scopes, over the limit of {MOST_SCOPES:,}; send it in parts"
            raise RecordError(NO_SCOPE, reason)
        return scopes

    def _time(self, record: Record, layout: Layout, raw: RawRecord) -> int | None:
        """Returns the time of the first path that has a readable one."""
        for path in layout.time:
            value = values.unwrap(self._value_at(record, path, raw))
            try:
                return parse_time(value, self._zone, self._settings.date_order)
            except AmbiguousDateError as error:
                raise RecordError(BAD_TIME, f"{path}: {error}") from None
            except ValueError:
                continue
        return None

    def _first(self, record: Record, paths: Paths, raw: RawRecord) -> Any:
        """Returns the value at the first of `paths` that is not blank, or None."""
        for path in paths:
            value = self._value_at(record, path, raw)
            if not values.is_blank(value):
                return value
        return None

    def _value_at(self, record: Record, path: str, raw: RawRecord) -> Any:
        """Returns the value at a path. Those of `a+b` are joined by a space, as a date and a time of day would be."""
        found = self._values_at(record, path, raw)
        return found[0] if len(found) == 1 else " ".join(map(values.as_name, found))

    def _values_at(self, record: Record, path: str, raw: RawRecord) -> list[Any]:
        value = self._follow(record, path, raw)
        if "+" not in path or not values.is_blank(value):
            return [value]
        return [self._follow(record, part, raw) for part in fields.parts_of(path)]

    def _follow(self, record: Record, path: str, raw: RawRecord) -> Any:
        if path in record:
            return record[path]
        if not fields.is_outside(path):
            return fields.follow(record, path)
        part, _, inner_path = path.partition(".")
        if part == "@header":
            return values.as_text(dict(raw.headers).get(inner_path))  # The last of a repeated name counts.
        key = self._payloads.decode_key(raw.key, raw.headers, raw.source) if raw.key else None
        return fields.follow(key, inner_path) if inner_path else key


def _distinct_scopes(value: Any) -> tuple[str, ...]:
    """Returns the names in a value or a list of them, in order, without blanks and repeats."""
    if not isinstance(value, list):
        return (name,) if (name := values.as_label(value)) else ()
    return tuple(dict.fromkeys(name for item in value for name in _distinct_scopes(item)))


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith('{"'))


def _decode_base64(text: str) -> bytes:
    """Takes either alphabet, with or without padding and line breaks."""
    digits = "".join(text.split()).rstrip("=")
    padding = "=" * (-len(digits) % 4)
    try:
        return base64.b64decode(digits + padding, b"-_", validate=True)
    except ValueError:
        raise RecordError(MALFORMED, "the text field is not base64") from None


def _is_delete(record: dict[str, Any]) -> bool:
    """Returns whether a record, with its envelopes opened, is a delete from Debezium, MongoDB, Maxwell or Canal."""
    if _DELETE_FIELDS.isdisjoint(record):
        return False
    if record.get("op") in _DEBEZIUM_OPERATIONS and ("before" in record or "after" in record):
        return not record.get("after")
    # Debezium's events once flattened, by its ExtractNewRecordState transform.
    if values.unwrap(record.get("__deleted")) in (True, "true", "True", "TRUE"):
        return True
    if values.unwrap(record.get("__op")) in _DEBEZIUM_OPERATIONS:
        return True
    if record.get("operationType") in ("delete", "drop", "dropDatabase"):
        return True
    return record.get("type") in ("delete", "DELETE") and record.keys() >= {"database", "table", "data"}


class FlatReader:
    """Decodes records that have exactly the fields `names` straight into a struct, with no dictionary. Thread-safe."""

    def __init__(self, names: Sequence[str], layout: Layout, settings: FeedSettings) -> None:
        self._decode: Callable[[bytes], Any] = msgspec.json.Decoder(_record_type(names, layout)).decode
        self._settings, self._layout = settings, layout
        self._zone = zone_named(settings.time_zone)
        self._roles_with_fallbacks = [role for role in ("title", "url", "outlet") if len(getattr(layout, role)) > 1]

    @staticmethod
    def suits(names: Sequence[str], layout: Layout, settings: FeedSettings) -> bool:
        """Returns whether each value lies in a field of its own, whatever order the fields come in."""
        chosen = list(_first_choices(layout).values())
        if not layout.text or len(set(chosen) & set(names)) < len(chosen):
            return False
        if len(names) > _MOST_FIELDS or not _DELETE_FIELDS.isdisjoint(names):
            return False
        if layout.is_alert or layout.envelopes or layout.status or layout.may_be_base64 or settings.base64:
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
        decode, settings, layout = self._decode, self._settings, self._layout
        largest = min(settings.max_record_size, MOST_BRACKETS)  # Below this, no other limit can be passed.
        has_time, has_scope, has_key = bool(settings.time_field), bool(layout.scope), bool(layout.key)
        has_url, has_outlet, has_fallbacks = bool(layout.url), bool(layout.outlet), bool(self._roles_with_fallbacks)
        title_is_enough = len(layout.text) == 1 and layout.id == layout.id_without_text
        scope, key, more_scopes = "", "", cast(tuple[str, ...], ())
        documents: list[Document | None] = [None] * len(raws)
        for place, raw in enumerate(raws):
            if len(raw.value) > largest:
                continue
            try:
                record = decode(raw.value)
                time = parse_time(record.time, self._zone, settings.date_order) if has_time else raw.timestamp
            except (ValueError, RecursionError):
                continue
            name, title, text = f"{record.id}", record.title, record.text or ""
            if not (text or (title and title_is_enough)) or text.isspace() or title.isspace() or name.isspace():
                continue
            if has_fallbacks and any(values.is_blank(getattr(record, role)) for role in self._roles_with_fallbacks):
                continue
            if has_scope:
                scopes = _distinct_scopes(record.scope)
                if not 0 < len(scopes) <= MOST_SCOPES:
                    continue
                scope, more_scopes = scopes[0], scopes[1:]
            if has_key and not (key := values.as_label(record.key)):
                continue
            url = values.as_url(record.url, name) if has_url or "://" in name else ""
            outlet = values.as_outlet(record.outlet, url) if has_outlet or url else ""
            source = raw.source
            documents[place] = Document(name or source, text, title, time, scope, source, outlet, url, key, more_scopes)
        return documents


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
