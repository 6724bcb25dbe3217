"""One raw record to one document: the steps, in order."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from streamdedup.errors import StreamdedupError
from streamdedup.feeds.html import markup
from streamdedup.feeds.records import fields, placeholders
from streamdedup.feeds.records.fields import LONGEST_ID, Layout, Paths
from streamdedup.feeds.records.payloads import Payloads, Record, decode_strict_json, parse_json
from streamdedup.feeds.records.plain import PlainReader
from streamdedup.feeds.records.times import AmbiguousDateError, parse_time
from streamdedup.feeds.rejections import BAD_TIME, DELETED, MALFORMED, NO_SCOPE, NO_TEXT, RecordError, too_large
from streamdedup.feeds.settings import FeedSettings, Format, zone_named
from streamdedup.model import Document, RawRecord, Rejection

_CLOCK_SKEW = 60_000
_MOST_LAYOUTS = 1000
_MOST_PLAIN_FIELDS = 100
_DEEPEST_ENVELOPE = 3
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/_-]{16,}+\r?\n?)++[A-Za-z0-9+/_-]*+=*\s*")


@dataclass
class Reading:
    """What came of a batch. `layouts` describes the choices of fields that were new to the builder."""

    results: list[Document | Rejection] = field(default_factory=list)
    layouts: list[str] = field(default_factory=list)
    future_times: int = 0
    unreadable_times: int = 0


class DocumentBuilder:
    def __init__(self, settings: FeedSettings) -> None:
        self._settings = settings
        self._zone = zone_named(settings.time_zone)
        self._payloads = Payloads(settings)
        self._layouts: dict[tuple[str, ...], Layout] = {}
        self._plain_readers: dict[tuple[str, ...], PlainReader | None] = {}

    def read(self, raws: Sequence[RawRecord], format: Format, now: int) -> Reading:
        reading = Reading()
        plain = self._plain_reader(raws[0], reading) if len(raws) > 1 and format not in ("text", "html") else None

        def in_full(raw: RawRecord) -> Document | Rejection:
            return self._build(raw, format, now, reading)

        reading.results = plain.read(raws, now, in_full) if plain else list(map(in_full, raws))
        return reading

    def close(self) -> None:
        self._payloads.close()

    def _plain_reader(self, sample: RawRecord, reading: Reading) -> PlainReader | None:
        """For records with the fields of this one."""
        try:
            record = decode_strict_json(sample.value) if len(sample.value) <= self._settings.max_record_size else None
        except (ValueError, RecursionError):
            return None
        if type(record) is not dict or len(record) > _MOST_PLAIN_FIELDS:
            return None
        names, readers = tuple(record), self._plain_readers
        if names not in readers and len(readers) < _MOST_LAYOUTS:
            layout = self._layouts.get(names) or self._new_layout(record, reading)
            readers[names] = PlainReader.for_layout(names, layout, self._settings)
        return readers.get(names)

    def _build(self, raw: RawRecord, format: Format, now: int, reading: Reading) -> Document | Rejection:
        name = ""
        try:
            record, layout = self._record(raw, format, reading)
            name = self._name(record, layout.id, raw)
            title, text = self._content(record, layout, raw, name, format == "html")
            scope = self._scope(record, layout, raw) if self._settings.scope_field else ""
            time = self._time(record, layout, raw, reading) if self._settings.time_field else raw.timestamp
        except RecordError as error:
            return Rejection(name or raw.source, error.code, error.reason)
        except StreamdedupError:
            raise
        except Exception as error:  # No record may stall the feed, whatever a library makes of it.
            return Rejection(name or raw.source, MALFORMED, f"reading the record failed with {type(error).__name__}")
        if time is not None and time > now:
            reading.future_times += time > now + _CLOCK_SKEW
            time = now
        return Document(name or raw.source, text, title, time, scope, raw.source)

    def _record(self, raw: RawRecord, format: Format, reading: Reading) -> tuple[Record, Layout]:
        if len(raw.value) > self._settings.max_record_size:
            raise too_large(self._settings.max_record_size)
        try:
            record = None if format in ("text", "html") else decode_strict_json(raw.value)
        except (ValueError, RecursionError):
            record = None
        if type(record) is not dict:
            record = self._payloads.decode(raw.value, format, raw.headers)
            if isinstance(record, str):
                record = self._wrap_bare_text(record, format)
        layout = self._layouts.get(tuple(record)) or self._new_layout(record, reading)
        return self._open_envelopes(record, layout, reading) if layout.envelopes else (record, layout)

    def _wrap_bare_text(self, text: str, format: Format) -> Record:
        inside = [path for path in self._settings.text_field if not fields.is_outside(path)]
        if inside and format not in ("text", "html"):
            raise RecordError(MALFORMED, f"not a JSON object, so it has no field {inside[0]}")
        return {inside[0] if inside else "text": text}

    def _new_layout(self, record: Record, reading: Reading) -> Layout:
        if len(self._layouts) >= _MOST_LAYOUTS:
            self._layouts.clear()
        layout = fields.layout_of(record, self._settings)
        if len(record) <= _MOST_LAYOUTS:
            self._layouts[tuple(record)] = layout
        if layout.text or (layout.title and not layout.envelopes):
            reading.layouts.append(layout.describe(record))
        return layout

    def _open_envelopes(self, record: Record, layout: Layout, reading: Reading) -> tuple[Record, Layout]:
        """Lays the inner record over the outer one, so that a path may start at either."""
        opened: list[str] = []
        while len(opened) < _DEEPEST_ENVELOPE:
            name = next((name for name in layout.envelopes if name not in opened and _is_record(record[name])), None)
            if name is None:
                break
            opened.append(name)
            record = record | (parse_json(record[name]) if isinstance(record[name], str) else record[name])
            layout = self._layouts.get(tuple(record)) or self._new_layout(record, reading)
        if record.get("op") in ("d", "t") and not record.get("after"):
            raise RecordError(DELETED, "a change event that deletes its row, and has no text")
        return record, layout

    def _content(self, record: Record, layout: Layout, raw: RawRecord, name: str, is_html: bool) -> tuple[str, str]:
        if layout.status:
            placeholders.refuse_status(self._name(record, layout.status, raw))
        title = self._first(record, layout.title, raw) or ""
        if type(title) is not str:
            title = fields.as_text(title)
        text = self._first(record, layout.text, raw) or ""
        if type(text) is not str or layout.may_be_base64 or self._settings.base64:
            text = self._decode_body(text, record, layout, raw)
        if "<" in title or "&" in title:
            title = _without_markup(title)
        is_crawled = bool(layout.url) or name.startswith("http")
        if is_html or ("<" in text and markup.has_markup(text)):
            if is_html or markup.is_page(text):
                return _from_page(text, title, self._name(record, layout.url, raw) or name)
            text = _without_markup(text)
        elif "&" in text:
            text = markup.unescape(text).strip()
        if len(text) <= placeholders.LONGEST_BARE_ERROR:
            placeholders.refuse_bare(text)
            if not text.strip() and not (title.strip() and _is_title_only(record, layout)):
                raise RecordError(NO_TEXT, self._why_no_text(record, layout))
        if is_crawled:
            placeholders.refuse_page(title, text)
        return title, text

    def _decode_body(self, value: Any, record: Record, layout: Layout, raw: RawRecord) -> str:
        charset = self._name(record, layout.charset, raw)
        if isinstance(value := fields.unwrap(value), bytes):
            return self._payloads.text(value, charset)
        text = fields.as_text(value)
        if self._settings.base64 and text != placeholders.DEBEZIUM:
            return self._payloads.text(_from_base64(text), charset)
        if layout.may_be_base64 and _BASE64.fullmatch(text):
            try:
                return self._payloads.text(_from_base64(text), charset)
            except RecordError as error:
                if error.code != MALFORMED:
                    raise
        return text

    def _why_no_text(self, record: Record, layout: Layout) -> str:
        names = fields.list_names(record)
        if layout.text:
            return f"no text: {' and '.join(layout.text)} is empty or is not text; the record has: {names}"
        wanted = " or ".join(self._settings.text_field) or "text"
        return f"no field {wanted}; the record has: {names}; name the right one with --text-field"

    def _scope(self, record: Record, layout: Layout, raw: RawRecord) -> str:
        scope = self._name(record, layout.scope, raw)
        if not scope:
            wanted = " or ".join(self._settings.scope_field)
            raise RecordError(NO_SCOPE, f"no scope in {wanted}; the record has: {fields.list_names(record)}")
        return scope

    def _time(self, record: Record, layout: Layout, raw: RawRecord, reading: Reading) -> int | None:
        """A time that is missing or unreadable is no reason to lose a story: the record's timestamp stands in."""
        for path in layout.time:
            try:
                value = fields.unwrap(self._first(record, (path,), raw))
                return max(0, parse_time(value, self._zone, self._settings.date_order))
            except AmbiguousDateError as error:
                raise RecordError(BAD_TIME, f"{path}: {error}") from None
            except ValueError:
                continue
        reading.unreadable_times += 1
        return raw.timestamp

    def _name(self, record: Record, paths: Paths, raw: RawRecord) -> str:
        value = self._first(record, paths, raw)
        name = value if type(value) is str else fields.as_name(value)
        return name if len(name) <= LONGEST_ID else f"{name[: LONGEST_ID - 33]}#{_digest(name)}"

    def _first(self, record: Record, paths: Paths, raw: RawRecord) -> Any:
        """The value at the first of `paths` that is not blank."""
        for path in paths:
            value = record[path] if path in record else self._follow(record, path, raw)
            if type(value) is str:
                if value and not value.isspace():
                    return value
            elif value is not None and value != [] and value != {}:
                return value
        return None

    def _follow(self, record: Record, path: str, raw: RawRecord) -> Any:
        if not fields.is_outside(path):
            return fields.follow(record, path)
        part, _, inner = path.partition(".")
        if part == "@header":
            value = next((value for name, value in reversed(raw.headers) if name == inner), None)
            return None if value is None else fields.as_text(value)
        if not raw.key:
            return None
        try:
            key = self._payloads.decode(raw.key, "auto", raw.headers, "key")
        except RecordError:
            return None if inner else raw.key.hex()
        if isinstance(key, dict) and key.keys() == {"schema", "payload"}:
            key = key["payload"]
        return fields.follow(key, inner) if inner else key


def _is_record(value: Any) -> bool:
    return isinstance(value, dict) or (isinstance(value, str) and value.startswith('{"'))


def _is_title_only(record: Record, layout: Layout) -> bool:
    """False if a story lies in a field that we were not told of: judged by titles, different stories would merge."""
    return bool(layout.text) or not fields.has_prose([record[name] for name in record if name not in layout.title])


def _from_base64(text: str) -> bytes:
    digits = "".join(text.split()).rstrip("=")
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", validate=True)
    except ValueError:
        raise RecordError(MALFORMED, "the text field is not base64") from None


def _without_markup(text: str) -> str:
    if "<" in text and markup.has_markup(text):
        from streamdedup.feeds.html.pages import read_fragment

        return read_fragment(text).strip()
    return markup.unescape(text) if "&" in text else text


def _from_page(html: str, title: str, address: str) -> tuple[str, str]:
    from streamdedup.feeds.html.pages import read_page

    page = read_page(html)
    placeholders.refuse_page(page.title, page.text)
    if page.found:
        return title or page.title, page.text
    # A site's pages can all share one empty shell. This text matches only the same page at the same address.
    return "", _digest(f"{address}\n{title}\n{html}")


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()
