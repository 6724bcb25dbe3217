"""Converts a field's value, of whatever shape, to a text, a name or an outlet."""

import hashlib
import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from streamdedup.feeds.records import fields
from streamdedup.feeds.rejections import TOO_LARGE, RecordError

LONGEST_NAME = 1000
_LONGEST_OUTLET = 200
_DEEPEST_TEXT = 100
# In a part of a text, these hold words even if only one. Any other field does if it reads as a phrase.
_PART_TEXT = {fields.plain(name) for name in (*fields.TEXT, *fields.TITLE, "value", "insert", "plain_text", "items")}
_NODE_TYPES = {"type", "nodetype", "insert", "blocks"}
# The fields that Telegram, Atom, Slate, ProseMirror, Quill, Draft.js, Editor.js and Portable Text give a node.
_RICH_TEXT = {
    *_PART_TEXT,
    *_NODE_TYPES,
    *("children", "data", "id", "key", "href", "url", "src", "alt", "caption", "userid", "documentid", "collapsed"),
    *("language", "base", "marks", "markdefs", "style", "attrs", "attributes", "annotations", "bold", "italic"),
    *("depth", "inlinestyleranges", "entityranges", "entitymap", "time", "version"),
}
_OTHER_RENDERINGS = {"html", "rawhtml", "markdown", "plaintext"}
_PHRASE = re.compile(r"[^\W\d]{2}\W? +[^\W\d]|[^\x00-\x7f]")
_SCHEMES = ("http://", "https://")


def is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or value == [] or value == {}


def unwrap(value: Any) -> Any:
    """Returns the value inside `{"string": ...}` (Avro's JSON), `{"$oid": ...}` (MongoDB) or WordPress's `rendered`."""
    while isinstance(value, dict):
        if "rendered" in value:
            value = value["rendered"]
        elif len(value) == 1:
            [value] = value.values()
        else:
            break
    return value


def as_text(value: Any, is_named: bool = False, depth: int = 0) -> str:
    """Returns all the words of a value, which may be given in parts. Raises RecordError if those nest too deeply.

    `is_named` says that the user chose this value as the text, so that an object's every field counts.
    """
    if depth > _DEEPEST_TEXT:
        raise RecordError(TOO_LARGE, f"the parts of the text are nested over {_DEEPEST_TEXT} deep")
    if not (isinstance(value, dict) and "type" in value):  # {"type": "line_break"} wraps nothing.
        value = unwrap(value)
    if isinstance(value, dict):
        is_data = not _is_rich_text(value, is_part=depth > 0) and (is_named or not (depth or _holds_words(value)))
        value, separator = list(_parts_of(value, is_data)), "\n"
    elif isinstance(value, list):
        # Strings among objects are the runs of one paragraph, some of them styled. Other lists are of paragraphs.
        kinds = set(map(type, value))
        separator = "" if kinds >= {str, dict} else "\n"
    else:
        return _scalar_text(value)
    parts = [as_text(part, is_named, depth + 1) for part in value]
    return separator.join(filter(None, parts))


def as_name(value: Any) -> str:
    """Returns a value as an id or an address. A composite key is spelled out, and a long name shortened."""
    name = value if isinstance(value, str) else _spell_out(unwrap(value))
    if len(name) <= LONGEST_NAME:
        return name
    ending = f"#{digest(name)}"
    return name[: LONGEST_NAME - len(ending)] + ending


def as_label(value: Any) -> str:
    """Returns a value as a scope or a key, the same however it is padded or its accents are composed."""
    return unicodedata.normalize("NFC", as_name(value).strip())


def as_url(value: Any, record_id: str) -> str:
    """Returns a record's address, or nothing. An id that is an address stands in for a blank value. Never raises."""
    url = value if type(value) is str else _first_string(value, ("href", "url"))
    if url := url.strip():
        return as_name(url)
    return record_id if record_id.startswith(_SCHEMES) else ""


def as_outlet(value: Any, url: str) -> str:
    """Returns a publisher's name, or else the host of `url`, or nothing. Never raises."""
    if type(value) is not str:
        # Debezium's `source` describes the database that the row came from.
        is_connector = isinstance(value, dict) and "connector" in value
        value = "" if is_connector else _first_string(value, ("name", "title", "domain", "id"))
    outlet: str = value.strip()[:_LONGEST_OUTLET]
    if outlet and "://" not in outlet:
        return outlet
    return host_of(outlet if outlet.startswith(_SCHEMES) else url)[:_LONGEST_OUTLET]


def digest(text: str) -> str:
    """Returns 32 hex digits that stand for `text`."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def host_of(url: str) -> str:
    """Returns an address's host in lower case, without `www.`, or nothing."""
    _, _, rest = url.partition("://")
    return _host_in(rest.partition("/")[0]) if rest else ""


@lru_cache(4096)
def _host_in(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removeprefix("www.")
    except ValueError:
        return ""


def _is_rich_text(node: dict[str, Any], is_part: bool) -> bool:
    """Returns whether an object is a node of an editor's document, whose short fields only say how to show it."""
    names = set(map(fields.plain, node))
    if names.isdisjoint(_NODE_TYPES):
        return False
    if is_part:
        return names <= _RICH_TEXT or ("type" in names and str(node.get("type")) in node)  # Notion nests by type.
    return names <= _RICH_TEXT and any(isinstance(value, list) for value in node.values())


def _holds_words(node: dict[str, Any]) -> bool:
    return any(fields.plain(name) in _PART_TEXT for name in node)


def _parts_of(part: dict[str, Any], is_data: bool) -> Iterator[Any]:
    """Yields the fields that hold words. Of data, such as an alert's labels, it yields the others too, by name."""
    for name, value in part.items():
        plain_name = fields.plain(name)
        if plain_name in _OTHER_RENDERINGS and not is_blank(part.get("text")):
            continue
        if plain_name in _PART_TEXT or (is_data and isinstance(value, dict | list) and len(value) > 1):
            yield value
        elif isinstance(value, dict):
            yield list(_parts_of(value, is_data and not _is_rich_text(value, is_part=True)))
        elif isinstance(value, list):
            yield [list(_parts_of({name: item}, is_data)) for item in value]
        elif isinstance(value, str) and _PHRASE.search(value) and not value.startswith(_SCHEMES):
            yield value
        elif is_data and not is_blank(value) and plain_name not in ("lang", "language"):
            yield f"{name}: {_spell_out(value)}"


def _scalar_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    if value is None or isinstance(value, bool | dict | list):
        return ""
    return str(value)


def _spell_out(value: Any) -> str:
    if isinstance(value, dict):
        return ",".join(f"{name}={_name_part(part)}" for name, part in sorted(value.items()))
    if isinstance(value, bool):
        return str(value).lower()
    return _name_part(value).strip()


def _name_part(value: Any) -> str:
    value = unwrap(value)
    if isinstance(value, list):
        return "\n".join(filter(None, map(_name_part, value)))
    return _scalar_text(value)


def _first_string(value: Any, names: tuple[str, ...]) -> str:
    """Returns a scalar as text, an object's first field among `names`, or the same of a list's first item."""
    if isinstance(value, list) and value:
        value = value[0]
    value = unwrap(value)
    if isinstance(value, dict):
        value = next((value[name] for name in names if value.get(name)), None)
    return _scalar_text(value)
