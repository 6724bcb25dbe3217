"""RSS and Atom. Each item is a record. A JSON Feed is read as any other JSON with a list of items."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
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
from streamdedup.feeds.files.streams import read_at_most
from streamdedup.feeds.records.values import digest

# Declarations and comments, and then the root element.
_FEED_START = re.compile(
    rb"(?:\s|<\?.*?\?>|<!--.*?-->|<!DOCTYPE[^\[>]*(?:\[.*?\]\s*)?>)*+<(?:\w+:)?(?:rss|feed|RDF)[\s>]",
    re.DOTALL,
)
_FEED_END = re.compile(r"</(?:\w+:)?(?:rss|feed|RDF)\s*>")
_ITEM_END = re.compile(r"</(?:\w+:)?(?:item|entry)\s*>")
# feedparser takes a picture's caption for the story, so those elements are renamed before it sees them.
_CAPTION_TAG = re.compile(r"(</?)(?!dc:|rss\d*:)\w+:description(?:\s[^<>]*?)?(/?>)")
_MEDIA_FILE = re.compile(r"\.(?:mp[34]|m4[abv]|aac|og[agv]|opus|wav|flac|mov|webm)$", re.IGNORECASE)
_START_BYTES = 16 << 10
# The items of every kind of feed get the same fields. An option may name them by the feed's own elements too.
_FIELD_OF_ELEMENT = {
    "guid": "id",
    "link": "url",
    **dict.fromkeys(("description", "summary", "content", "content:encoded"), "text"),
    **dict.fromkeys(("pubdate", "published", "updated", "dc:date"), "date"),
}


def _is_feed(file: InputFile) -> bool:
    return _FEED_START.match(file.opening[:_START_BYTES]) is not None


def _read(file: InputFile) -> Iterator[RecordBatch]:
    settings = with_paths_changed(file.settings, lambda path: _FIELD_OF_ELEMENT.get(path.lower(), path))
    return in_batches(_read_items(file), replace(settings, key_field=settings.key_field or ("episode",)))


def _read_items(file: InputFile) -> Iterator[Item]:
    content = read_at_most(file.stream.blocks(), file.most_held_bytes + 1)
    if len(content) > file.most_held_bytes:
        raise InputError(f"{file.name}: the feed is over {file.most_held_bytes:,} bytes; raise --max-record-size")
    xml = to_text(content, file.settings.charset).strip()
    if not xml:
        return
    feed = _parse(_CAPTION_TAG.sub(r"\1media-caption\2", xml), file)
    entries = feed.entries
    is_cut_short = feed.bozo and not _FEED_END.search(xml)
    if is_cut_short:
        entries = entries[: len(_ITEM_END.findall(xml))]
    items = [_fields_of(entry) for entry in entries]
    _separate_shared_names(items)
    for number, item in enumerate(items, 1):
        yield as_record(item, f"{file.name}:{number}")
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
    date = entry.get("published") or dict.get(entry, "updated")
    link = entry.get("link")
    if link == entry.get("id") and "://" not in (link or ""):  # feedparser takes any guid for a missing link.
        link = None
    return {
        "id": entry.get("id") or link,
        "url": link,
        "date": date,
        "author": entry.get("author"),
        "source": entry.get("source", {}).get("title"),
        "title": entry.get("title", ""),
        "text": max(contents, key=len, default="").strip() or entry.get("summary") or entry.get("media-caption", ""),
        "episode": _episode_of(entry),
    }


def _episode_of(entry: Any) -> str | None:
    """Returns the address of a podcast's audio or video, which may be all that tells its episodes apart."""
    for enclosure in entry.get("enclosures", ()):
        address: str = enclosure.get("href", "")
        file = address.partition("?")[0]
        if _MEDIA_FILE.search(file):
            return file  # Hosts add a query that differs from one poll to the next.
        if address and enclosure.get("type", "").startswith(("audio/", "video/")):
            return address
    return None


def _separate_shared_names(items: list[dict[str, Any]]) -> None:
    """Mends, in place, a guid or a link that different items share, which would make them versions of one item."""
    contents = [digest(f"{item['title']}\n{item['text']}\n{item['episode']}") for item in items]
    ids, urls = (
        Counter(name for name, _ in {(item[field], content) for item, content in zip(items, contents, strict=True)})
        for field in ("id", "url")
    )
    for item, content in zip(items, contents, strict=True):
        if item["id"] and ids[item["id"]] > 1:
            item["id"] = f"{content[:12]}@{item['id'].rpartition('://')[2]}"
        if item["url"] and urls[item["url"]] > 1:
            item["source"], item["url"] = item["source"] or item["url"], None


NEWS_FEED = FileFormat("feed", _read, has_signature=_is_feed, suffixes=(".rss", ".atom"))
