"""Which fields of a record hold its text, title, id, time and scope.

The choice depends only on the settings and the record's own field names, never on earlier records.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from streamdedup.feeds.settings import FeedSettings

Paths = tuple[str, ...]

TEXT = ("text", "maintext", "content", "body", "article_body", "full_text", "html", "raw_html", "正文", "内容")
TITLE = ("title", "标题")
# Only beside one of the above: alone, these would hide that the real text is in a field unknown to us.
LESSER_TEXT = ("description", "summary")
LESSER_TITLE = ("headline",)
ID = ("id", "_id")
URL = ("url", "response_url", "link", "uri")
STATUS = ("status_code", "http_status", "status")
CHARSET = ("encoding", "charset")
# Kafka Connect, Debezium, Elasticsearch, MongoDB and CloudEvents keep the record in one of these.
ENVELOPES = ("payload", "after", "_source", "fullDocument", "data", "article")

LONGEST_ID = 1000
_SEPARATORS = re.compile(r"[\s_\ufeff-]+")
_MOST_NAMES_LISTED = 20
_DEEPEST_LIST = 4
_PROSE_LENGTH = 200


@dataclass(frozen=True, slots=True)
class Layout:
    """For each role, the paths worth trying on records with one set of field names, spelled as they spell them."""

    text: Paths
    title: Paths
    id: Paths
    time: Paths
    scope: Paths
    url: Paths
    status: Paths
    charset: Paths
    envelopes: Paths
    may_be_base64: bool

    def describe(self, names: Iterable[object]) -> str:
        roles = {"text": self.text, "title": self.title, "id": self.id, "time": self.time, "scope": self.scope}
        chosen = "; ".join(f"{role} from {' or '.join(paths)}" for role, paths in roles.items() if paths)
        return chosen if self.text else f"{chosen}; no text field among {list_names(names)} (see --text-field)"


def layout_of(names: Iterable[str], settings: FeedSettings) -> Layout:
    names = list(names)
    spelling = {plain(name): name for name in reversed(names)}

    def present(paths: Paths) -> Paths:
        found = (path if path in names else spelling.get(plain(path)) or nested(path) for path in paths)
        return tuple(dict.fromkeys(filter(None, found)))

    def nested(path: str) -> str | None:
        return path if is_outside(path) or ("." in path and plain(path.partition(".")[0]) in spelling) else None

    usual_text = present(TEXT)
    lesser_text = present(LESSER_TEXT) if usual_text or present(TITLE) else ()
    text = present(settings.text_field) if settings.text_field else usual_text + lesser_text
    # Whoever matches on an address wants a retitled page caught too.
    is_address = bool(text) and set(text) <= set(present(URL + ID))
    usual_title = () if is_address else TITLE + LESSER_TITLE if text else TITLE
    is_crawled = bool(usual_text) and "text" not in spelling
    return Layout(
        text=text,
        title=present(settings.title_field or usual_title),
        id=present(settings.id_field or ((*ID, "url") if is_crawled else ID)),
        time=present(settings.time_field),
        scope=present(settings.scope_field),
        url=present(URL),
        status=present(STATUS) if present(URL) else (),
        charset=present(CHARSET),
        envelopes=() if any(path in names for path in text) else present(ENVELOPES),
        may_be_base64=is_crawled and "url" in spelling and "body" in spelling,  # Scrapy Cluster's records.
    )


def has_prose(value: Any, depth: int = 0) -> bool:
    """Whether a paragraph's worth of text lies anywhere in `value`."""
    if isinstance(value, str):
        return len(value) >= _PROSE_LENGTH and (" " in value or not value.isascii())
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return depth < _DEEPEST_LIST and any(has_prose(part, depth + 1) for part in parts)


def plain(name: str) -> str:
    """`Article Body`, `article_body` and `articleBody` are one name."""
    return _SEPARATORS.sub("", name).casefold()


def is_outside(path: str) -> bool:
    """Whether `path` names the message's key or a header."""
    return path == "@key" or path.startswith(("@key.", "@header."))


def follow(value: Any, path: str) -> Any:
    """What lies at a dotted path, or None. A number indexes a list; a name is looked up in each of its items."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, dict):
        found = value[step] if step in value else _ignoring_spelling(value, step)
    elif isinstance(value, list) and step.isdecimal():
        found = value[int(step)] if int(step) < len(value) else None
    elif isinstance(value, list):
        return [follow(item, path) for item in value if isinstance(item, dict)] or None
    else:
        return None
    return follow(found, rest) if rest else found


def unwrap(value: Any) -> Any:
    """The value inside `{"string": ...}` (Avro's JSON), `{"$oid": ...}` (MongoDB) or WordPress's `rendered`."""
    while isinstance(value, dict) and (len(value) == 1 or "rendered" in value):
        value = value["rendered"] if "rendered" in value else next(iter(value.values()))
    return value


def as_text(value: Any, depth: int = 0) -> str:
    """A field's value as text: a list is its paragraphs, and what has no text is empty."""
    value = unwrap(value)
    if isinstance(value, str):
        return value
    if isinstance(value, list):
        parts = (as_text(item, depth + 1) for item in value if depth < _DEEPEST_LIST)
        return "\n".join(filter(None, parts))
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None or isinstance(value, dict | bool) else str(value)


def as_name(value: Any) -> str:
    """A field's value as an id or a scope. A composite key is spelled out."""
    value = unwrap(value)
    if isinstance(value, dict):
        return ",".join(f"{name}={as_text(part)}" for name, part in sorted(value.items()))
    return str(value).lower() if isinstance(value, bool) else as_text(value).strip()


def list_names(names: Iterable[object]) -> str:
    shown = [repr(str(name)[:40])[1:-1] for name in names]
    more = len(shown) - _MOST_NAMES_LISTED
    return (", ".join(shown[:_MOST_NAMES_LISTED]) or "none") + (f" and {more} more" if more > 0 else "")


def _ignoring_spelling(record: Mapping[str, Any], name: str) -> Any:
    wanted = plain(name)
    return next((value for key, value in record.items() if plain(key) == wanted), None)
