"""Recognises HTML in a text, in linear time and without parsing it, and defines what workers take and return."""

import html
import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

# Wire stories write tickers as <P> or <BR>, so an opening tag in capitals is not enough.
_TAG = re.compile(
    r"<(?:(?i:/(?:p|div|span|a|b|i|em|strong|h[1-6]|li|td|font|title|article|section|pre|body|html"
    r"|iframe|video|audio|figure)>"
    r"|!doctype html|html[\s>]|body>|br ?/>|img\s+[a-z-]+=)|(?:p|br|div)>|(?:p|div)\s+[a-z-]+=)"
)
_LONGEST_TAG_OPENING = 100  # As far as its first attribute.
_PAGE_TAG = re.compile(r"<(?:!doctype html|html[\s>]|head[\s>]|body[\s>]|title>)", re.I)
_PAGE_START = re.compile(r"<(?:!doctype html|html)\b[^<>]*>\s*<", re.I)
_HIDING_TAG = re.compile(
    r"<(/?(?:script|style|title|textarea|template|noscript|iframe|select|svg|nav|aside|footer))[\s>]"
)
_LONGEST_PREAMBLE = 4096
_HOST_PREFIX = re.compile(r"(?:\*\.?|www\.)?([\w.-]*)\s*=\s*(.*)", re.DOTALL)  # In CSS, = is only inside brackets.
# Feeds often escape an entity again, as in &amp;#8217;.
_ENTITY = re.compile(r"&(?:amp;){0,3}([a-zA-Z][a-zA-Z0-9]{1,15}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")


class Selectors(NamedTuple):
    """The user's CSS selectors, each with the host that it is for, or with "" for all."""

    include: tuple[tuple[str, str], ...] = ()
    exclude: tuple[tuple[str, str], ...] = ()

    @classmethod
    def parse(cls, include: Iterable[str], exclude: Iterable[str]) -> "Selectors":
        """Takes items of the form `CSS` or `HOST=CSS`."""
        return cls(tuple(map(_with_host, include)), tuple(map(_with_host, exclude)))

    def for_host(self, host: str) -> tuple[str, str]:
        """Returns what to include and what to exclude, each as one selector list that may be empty.

        A host's selectors cover its subdomains. Exclusions add up, while only the closest host's inclusions apply.
        """
        include, exclude = (
            [(name, css) for name, css in rules if not name or f".{host}".endswith(f".{name}")] for rules in self
        )
        closest = max((name for name, _ in include), key=len, default="")
        return ",".join(css for name, css in include if name == closest), ",".join(css for _, css in exclude)


class Markup(Struct, frozen=True, gc=False):
    """A record's title and text, of which at least one is HTML. `is_page` says that the text is a whole page."""

    title: str
    text: str
    is_page: bool
    url: str = ""
    selectors: Selectors = Selectors()


class Extract(Struct, frozen=True, gc=False):
    """A `Markup` as plain text. `title` is the record's own, and `page_title` the one found in a whole page.

    Without `has_story`, `text` is only the little that the page shows, and says nothing of which article it is.
    `canonical_url` is the address that the page gives for itself.
    """

    title: str
    text: str
    page_title: str = ""
    has_story: bool = True
    canonical_url: str = ""


def has_markup(text: str) -> bool:
    """Returns whether `text` has a tag that prose would not."""
    start = text.find("<")  # Many times as quick as the pattern.
    return start >= 0 and _TAG.search(text, start, text.rfind("<") + _LONGEST_TAG_OPENING) is not None


def is_page(text: str) -> bool:
    """Returns whether `text` is a whole page, which has navigation to leave out. A fragment is all content."""
    if text[:_LONGEST_PREAMBLE].lstrip("\ufeff \t\r\n").startswith("<"):
        return _PAGE_TAG.search(text) is not None
    # A server's warning may stand before a page. Prose that mentions <head> or <html> goes on in words.
    return _PAGE_START.search(text, 0, _LONGEST_PREAMBLE) is not None


def mentions_tags(text: str) -> bool:
    """Returns whether `text` is prose with an unclosed tag such as <script>, which would hide all that follows."""
    if text.lstrip().startswith("<"):
        return False
    tags = Counter(_HIDING_TAG.findall(text.lower()))
    return any(count > tags[f"/{name}"] for name, count in tags.items() if not name.startswith("/"))


def unescape(text: str) -> str:
    """Replaces whole entities only, so that `?a=1&copy=2` stays as it is."""
    return _ENTITY.sub(lambda entity: _character_named(entity[1]), text) if "&" in text else text


def _with_host(item: str) -> tuple[str, str]:
    match = _HOST_PREFIX.fullmatch(item)
    return (match[1].lower(), match[2]) if match else ("", item)


@lru_cache(4096)
def _character_named(name: str) -> str:
    return html.unescape(f"&{name};")
