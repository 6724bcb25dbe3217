"""Which fields of a record hold its text, title, id, time, scope and origin, and how a path finds one.

The choice depends only on the settings and the record's own field names, never on earlier records.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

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
    url: Paths
    outlet: Paths
    status: Paths
    envelopes: Paths
    may_be_base64: bool

    def describe(self, names: Iterable[object]) -> str:
        """Returns the choice in words, for the log."""
        roles = {"text": self.text, "title": self.title, "id": self.id, "time": self.time, "scope": self.scope}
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

    def _spelling_of(self, path: str) -> str | None:
        if path in self.exact:
            return path
        if path in self:
            return self._spellings[plain(path)]
        first_step, dot, _ = path.partition(".")
        if is_outside(path) or (dot and first_step in self):
            return path
        return None


def layout_of(field_names: Iterable[str], settings: FeedSettings) -> Layout:
    """Returns where each role's value may be in records with these field names."""
    names = _Names(field_names)
    usual_text = names.present(TEXT)
    if settings.text_field:
        text = names.present(settings.text_field)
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
    has_text_at_top = any(path in names.exact for path in text)
    return Layout(
        text=text,
        title=names.present(settings.title_field or _usual_title(names, text)),
        id=crawlers_id if is_crawled else own_id,
        id_without_text=crawlers_id if has_crawlers_text else own_id,
        time=names.present(settings.time_field),
        scope=names.present(settings.scope_field),
        url=url,
        outlet=names.present(settings.outlet_field or OUTLET),
        status=names.present(STATUS) if url else (),
        envelopes=() if has_text_at_top else names.present(ENVELOPES),
        may_be_base64=is_crawled and "url" in names and "body" in names,  # Scrapy Cluster's records.
    )


def _usual_title(names: _Names, text: Paths) -> Paths:
    if not text:
        return TITLE
    if set(text) <= set(names.present(URL + ID)):
        return ()  # Whoever matches on an address wants a retitled page caught too.
    return TITLE + LESSER_TITLE


def plain(name: str) -> str:
    """Returns one spelling for `Article Body`, `article_body` and `articleBody`."""
    return _SEPARATORS.sub("", name).casefold()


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
