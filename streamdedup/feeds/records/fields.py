"""Which fields of a record hold its text, title, id, time, scope and origin, and what to advise when none has text.

The choice depends only on the settings and the record's own field names, never on earlier records.
"""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamdedup.feeds.records import alerts
from streamdedup.feeds.settings import FeedSettings

Paths = tuple[str, ...]

TEXT = (
    *("text", "maintext", "content", "body", "article_body", "full_text", "html", "raw_html"),
    *("正文", "内容", "content_text", "content_html", "markdown"),
)
TITLE = ("title", "标题")
# These count only beside one of the above: alone, they would hide that the real text is in a field unknown to us.
LESSER_TEXT = ("description", "summary")
LESSER_TITLE = ("headline",)
ID = ("id", "_id")
URL = ("url", "response_url", "link", "uri")
OUTLET = ("site", "source")
STATUS = ("status_code", "http_status", "status")
# Kafka Connect, Debezium, Elasticsearch, MongoDB, CloudEvents and dumps of a topic keep the record in one of these.
ENVELOPES = ("payload", "after", "_source", "fullDocument", "data", "article", "value")

_SEPARATORS = re.compile(r"[\s_\ufeff-]+")
_MOST_NAMES_LISTED = 20
_LONGEST_NAME_LISTED = 40

_PARAGRAPH_LENGTH = 200
_SENTENCE_LENGTH = 40
_SHORTEST_SUGGESTED = 20
_DEEPEST = 8
_LONGEST_PATH_SHOWN = 200
# An item of a list that has one of these is a record of its own, and not a paragraph.
_RECORD_FIELDS = (*ID, *URL, *TITLE)


@dataclass(frozen=True, slots=True)
class Layout:
    """For each role, the paths worth trying on records with one set of field names, spelled as they spell them.

    `id_without_text` replaces `id` where the field `text` is blank, as news-please leaves it.
    """

    text: Paths
    title: Paths
    id: Paths
    id_without_text: Paths
    time: Paths
    scope: Paths
    key: Paths
    url: Paths
    outlet: Paths
    status: Paths
    envelopes: Paths
    may_be_base64: bool
    is_alert: bool

    def describe(self, names: Iterable[object]) -> str:
        """Returns the choice in words, for the log."""
        roles = {"text": self.text, "title": self.title, "id": self.id, "time": self.time, "scope": self.scope}
        roles["key"] = self.key or (("the alerts' group",) if self.is_alert else ())
        chosen = "; ".join(f"{role} from {' or '.join(paths)}" for role, paths in roles.items() if paths)
        return chosen if self.text else f"{chosen}; no text field among {list_names(names)} (see --text-field)"


class _Names:
    """The field names of one record."""

    def __init__(self, names: Iterable[str]) -> None:
        self.exact = dict.fromkeys(names)
        self._spellings = {plain(name): name for name in reversed(self.exact)}

    def __contains__(self, name: str) -> bool:
        return plain(name) in self._spellings

    def present(self, paths: Paths) -> Paths:
        """Returns those of `paths` that could lead to a value."""
        found = filter(None, map(self._spelling_of, paths))
        return tuple(dict.fromkeys(found))

    def columns(self, paths: Paths) -> set[str]:
        """Returns the top-level fields that `paths` name, alone or joined to others."""
        parts = [part for path in paths for part in ([path] if path in self else parts_of(path))]
        return self.exact.keys() & self.present(tuple(parts))

    def _spelling_of(self, path: str) -> str | None:
        if path in self.exact:
            return path
        if path in self:
            return self._spellings[plain(path)]
        first_step, dot, _ = path.partition(".")
        if is_outside(path) or (dot and first_step in self):
            return path
        parts = parts_of(path)
        return path if len(parts) > 1 and any(map(self._spelling_of, parts)) else None


def layout_of(field_names: Iterable[str], settings: FeedSettings) -> Layout:
    """Returns where each role's value may be in records with these field names."""
    names = _Names(field_names)
    usual_text = names.present(TEXT)
    is_alert = alerts.is_notification(names.exact)
    if settings.text_field:
        text = names.present(settings.text_field)
    elif is_alert:
        text = ("alerts",)
    elif usual_text or names.present(TITLE):
        text = usual_text + names.present(LESSER_TEXT)
    else:
        text = ()

    # A crawler's record is named by its address. Our own format, whose field is `text`, is not.
    has_crawlers_text = any(plain(path) != "text" for path in usual_text)
    is_crawled = has_crawlers_text and "text" not in names
    own_id = names.present(settings.id_field or ID)
    crawlers_id = names.present(settings.id_field or (*ID, "url"))

    url = names.present(URL)
    has_text_at_top = bool(names.columns(text))
    return Layout(
        text=text,
        title=names.present(settings.title_field or _usual_title(names, text)),
        id=crawlers_id if is_crawled else own_id,
        id_without_text=crawlers_id if has_crawlers_text else own_id,
        time=names.present(settings.time_field),
        scope=names.present(settings.scope_field),
        key=names.present(settings.key_field),
        url=url,
        outlet=names.present(settings.outlet_field or OUTLET),
        status=names.present(STATUS) if url else (),
        envelopes=() if has_text_at_top else names.present(ENVELOPES),
        may_be_base64=is_crawled and "url" in names and "body" in names,  # Scrapy Cluster's records.
        is_alert=is_alert,
    )


def columns_used(field_names: Iterable[str], settings: FeedSettings) -> set[str]:
    """Returns the columns that would be read under this header: none, unless one holds the text or the title."""
    names = _Names(field_names)
    layout = layout_of(names.exact, settings)
    content = names.columns(layout.text + layout.title)
    return content and content | names.columns(layout.id + layout.time + layout.scope + layout.key)


def _usual_title(names: _Names, text: Paths) -> Paths:
    if not text:
        return TITLE
    if set(text) <= set(names.present(URL + ID)):
        return ()  # Whoever matches on an address wants a retitled page caught too.
    return TITLE + LESSER_TITLE


def plain(name: str) -> str:
    """Returns one spelling for `Article Body`, `article_body` and `articleBody`."""
    return _SEPARATORS.sub("", name).casefold()


def parts_of(path: str) -> list[str]:
    """Returns the paths that `a+b` joins. A name such as `c++` is one path."""
    parts = [part.strip() for part in path.split("+")]
    return parts if all(parts) else [path]


def is_outside(path: str) -> bool:
    """Returns whether `path` names the message's key or a header."""
    return path == "@key" or path.startswith(("@key.", "@header."))


def follow(value: Any, path: str) -> Any:
    """Returns what lies at a dotted path, or None. A number indexes a list; a name is looked up in each item."""
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        if path in value:
            return value[path]
        found = value[step] if step in value else _ignoring_spelling(value, step)
    elif isinstance(value, list) and step.isdecimal():
        found = value[int(step)] if int(step) < len(value) else None
    elif isinstance(value, list):
        return _follow_each(value, path) or None
    else:
        return None
    return follow(found, rest) if rest else found


def list_names(names: Iterable[object]) -> str:
    """Returns field names for a message: the first few, each shortened and with its control characters escaped."""
    shown = [repr(str(name)[:_LONGEST_NAME_LISTED])[1:-1] for name in names]
    listed = ", ".join(shown[:_MOST_NAMES_LISTED]) or "none"
    left_out = len(shown) - _MOST_NAMES_LISTED
    return f"{listed} and {left_out} more" if left_out > 0 else listed


def _follow_each(items: list[Any], path: str) -> list[Any]:
    found = [follow(item, path) for item in items if isinstance(item, dict | list)]
    if plain(path) == "text" and any(found) and any(isinstance(item, str) for item in items):
        return items  # A paragraph whose plain runs are bare strings. They are text too.
    return [value for value in found if value is not None]


def _ignoring_spelling(record: Mapping[str, Any], name: str) -> Any:
    wanted = plain(name)
    return next((value for key, value in record.items() if plain(key) == wanted), None)


class _Prose(NamedTuple):
    path: str
    length: int
    is_in_list_of_records: bool


def has_paragraph_elsewhere(record: dict[str, Any], layout: Layout) -> bool:
    """Returns whether a paragraph's worth of text lies at any one path but the title's, whole or in sentences."""
    lengths: Counter[str] = Counter()
    for prose in _prose_beside_title(record, layout):
        if prose.length >= _SENTENCE_LENGTH:
            lengths[prose.path] += prose.length
    return any(length >= _PARAGRAPH_LENGTH for length in lengths.values())


def why_no_text(record: dict[str, Any], layout: Layout, settings: FeedSettings) -> str:
    """Returns a dead letter's reason, which names the path with the most prose. It quotes field names only."""
    if layout.text:
        problem = f"no text: {' and '.join(layout.text)} is empty or is not text"
    else:
        problem = f"no field {' or '.join(settings.text_field) or 'text'}"
    reason = f"{problem}; the record has: {list_names(record)}"

    lengths: Counter[tuple[str, bool]] = Counter()
    for prose in _prose_beside_title(record, layout):
        if prose.length >= _SHORTEST_SUGGESTED and prose.path.isprintable() and len(prose.path) < _LONGEST_PATH_SHOWN:
            lengths[prose.path, prose.is_in_list_of_records] += prose.length
    if not lengths:
        return reason if layout.text else f"{reason}; name the right one with --text-field"
    [((path, is_in_list_of_records), _)] = lengths.most_common(1)
    option = f"--text-field {shlex.quote(path)}"
    if is_in_list_of_records:
        return (
            f"{reason}; it holds a list of records: if it is a whole JSON file, try {option}, "
            "and if it is a line or a Kafka message, send each record as one of its own"
        )
    return f"{reason}; try {option}"


def _prose_beside_title(record: dict[str, Any], layout: Layout) -> Iterator[_Prose]:
    for name, value in record.items():
        if name not in layout.title:
            yield from _prose_in(value, name, 0, is_in_list_of_records=False)


def _prose_in(value: Any, path: str, depth: int, is_in_list_of_records: bool) -> Iterator[_Prose]:
    if depth > _DEEPEST:
        return
    if isinstance(value, str) and (" " in value or not value.isascii()):
        yield _Prose(path, len(value), is_in_list_of_records)
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from _prose_in(inner, f"{path}.{name}", depth + 1, is_in_list_of_records)
    elif isinstance(value, list):
        are_records = is_in_list_of_records or (len(value) > 1 and _is_record(value[0]))
        for item in value:
            yield from _prose_in(item, path, depth + 1, are_records)


def _is_record(item: Any) -> bool:
    return isinstance(item, dict) and bool(_Names(item).present(_RECORD_FIELDS))
