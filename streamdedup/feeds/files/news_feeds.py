"""RSS and Atom. Each item is a record. A JSON Feed is read as any other JSON with a list of items."""

import io
import re
import time
from collections.abc import Iterator
from typing import Any

from streamdedup.errors import InputError
from streamdedup.feeds.decoding import to_text
from streamdedup.feeds.files.base import (
    FileFormat,
    InputFile,
    Item,
    RecordBatch,
    as_record,
    import_extra,
    in_batches,
    with_paths_changed,
)

# Byte-order marks, declarations and comments, and then the root element.
_FEED_START = re.compile(
    rb"(?:[\s\xef\xbb\xbf\xfe\xff]|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>)*+<(?:\w+:)?(?:rss|feed|RDF)[\s>]",
    re.DOTALL,
)
_FEED_END = re.compile(r"</(?:\w+:)?(?:rss|feed|RDF)\s*>")
_ITEM_END = re.compile(r"</(?:\w+:)?(?:item|entry)\s*>")
_START_BYTES = 16 << 10
# The items of every kind of feed get the same fields. An option may name them by the feed's own elements too.
_FIELD_OF_ELEMENT = {
    "guid": "id",
    "link": "url",
    **dict.fromkeys(("description", "summary", "content", "content:encoded"), "text"),
    **dict.fromkeys(("pubdate", "published", "updated", "dc:date"), "date"),
}


def _is_feed(file: InputFile) -> bool:
    # Without its zero bytes, UTF-16 markup is ASCII.
    return _FEED_START.match(file.head[:_START_BYTES].replace(b"\0", b"")) is not None


def _read(file: InputFile) -> Iterator[RecordBatch]:
    settings = with_paths_changed(file.settings, lambda path: _FIELD_OF_ELEMENT.get(path.lower(), path))
    return in_batches(_read_items(file), settings)


def _read_items(file: InputFile) -> Iterator[Item]:
    content = file.stream.read_at_most(file.most_held_bytes + 1)
    if len(content) > file.most_held_bytes:
        raise InputError(f"{file.name}: the feed is over {file.most_held_bytes:,} bytes; raise --max-record-size")
    xml = to_text(content, file.settings.charset).strip()
    if not xml:
        return
    feed = _parse(xml, file)
    entries = feed.entries
    is_cut_short = feed.bozo and not _FEED_END.search(xml)
    if is_cut_short:
        entries = entries[: len(_ITEM_END.findall(xml))]
    for number, entry in enumerate(entries, 1):
        yield as_record(_fields_of(entry), f"{file.name}:{number}")
    if is_cut_short:
        raise InputError(f"{file.name}: the feed is cut short after item {len(entries)}")


def _parse(xml: str, file: InputFile) -> Any:
    feedparser = import_extra("feedparser", "rss", file.name)
    try:
        # A file object, because feedparser would fetch a string that looks like an address.
        feed = feedparser.parse(
            io.BytesIO(xml.encode()),
            response_headers={"content-type": "application/xml; charset=utf-8"},
            resolve_relative_uris=False,
            sanitize_html=False,
        )
    except Exception:  # Its parser of last resort raises whatever the damage leads to.
        raise InputError(f"{file.name}: the feed's XML is damaged") from None
    if not feed.entries and not feed.get("version"):
        raise InputError(f"{file.name} is not an RSS or Atom feed; set --format")
    return feed


def _fields_of(entry: Any) -> dict[str, Any]:
    contents = [content.get("value", "") for content in entry.get("content", ())]
    # `dict.get`, because the entry's own warns when it has no `updated`.
    moment = entry.get("published_parsed") or dict.get(entry, "updated_parsed")
    return {
        "id": entry.get("id") or entry.get("link"),
        "url": entry.get("link"),
        "date": time.strftime("%Y-%m-%dT%H:%M:%SZ", moment) if moment else entry.get("published"),
        "author": entry.get("author"),
        "source": entry.get("source", {}).get("title"),
        "title": entry.get("title", ""),
        "text": max(contents, key=len, default="").strip() or entry.get("summary", ""),
    }


NEWS_FEED = FileFormat("feed", _read, has_signature=_is_feed, suffixes=(".rss", ".atom"))
