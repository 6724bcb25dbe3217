"""A field's value, of whatever shape, as a text, a name or an outlet."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

from streamdedup.feeds.records import fields
from streamdedup.feeds.records.cleaning import digest
from streamdedup.feeds.rejections import TOO_LARGE, RecordError

LONGEST_NAME = 1000
_LONGEST_OUTLET = 200
_DEEPEST_TEXT = 100
# In a part of a text, these hold words even if only one. Any other field does if it reads as a phrase.
_PART_TEXT = {fields.plain(name) for name in (*fields.TEXT, *fields.TITLE, "value", "insert", "plain_text", "items")}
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


def as_text(value: Any, depth: int = 0) -> str:
    """Returns all the words of a value, which may be given in parts. Raises RecordError if those nest too deeply."""
    if depth > _DEEPEST_TEXT:
        raise RecordError(TOO_LARGE, f"the parts of the text are nested over {_DEEPEST_TEXT} deep")
    if not (isinstance(value, dict) and "type" in value):  # {"type": "line_break"} wraps nothing.
        value = unwrap(value)
    if isinstance(value, dict):
        value, separator = list(_parts_of(value)), "\n"
    elif isinstance(value, list):
        # Strings among objects are the runs of one paragraph, some of them styled. Other lists are of paragraphs.
        kinds = set(map(type, value))
        separator = "" if kinds >= {str, dict} else "\n"
    else:
        return _scalar_text(value)
    parts = [as_text(part, depth + 1) for part in value]
    return separator.join(filter(None, parts))


def as_name(value: Any) -> str:
    """Returns a value as an id, a scope or an address. A composite key is spelled out, and a long name shortened."""
    name = value if isinstance(value, str) else _spell_out(unwrap(value))
    if len(name) <= LONGEST_NAME:
        return name
    ending = f"#{digest(name)}"
    return name[: LONGEST_NAME - len(ending)] + ending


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
    return _host_of(outlet if outlet.startswith(_SCHEMES) else url)[:_LONGEST_OUTLET]


def _parts_of(part: dict[str, Any]) -> Iterator[Any]:
    """Yields the fields that hold words, and not those that say how to show them, such as `type` or `href`."""
    for name, value in part.items():
        name = fields.plain(name)
        if name in _OTHER_RENDERINGS and not is_blank(part.get("text")):
            continue
        if name in _PART_TEXT:
            yield value
        elif isinstance(value, dict):
            yield list(_parts_of(value))
        elif isinstance(value, list):
            yield [list(_parts_of({name: item})) for item in value]
        elif isinstance(value, str) and _PHRASE.search(value) and not value.startswith(_SCHEMES):
            yield value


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


def _host_of(url: str) -> str:
    _, _, rest = url.partition("://")
    return _host_in(rest.partition("/")[0]) if rest else ""


@lru_cache(4096)
def _host_in(authority: str) -> str:
    try:
        return (urlsplit(f"//{authority}").hostname or "").removeprefix("www.")
    except ValueError:
        return ""
