"""Recognises HTML in a text, and refuses what would take the parser more than linear time."""

import html
import re
from collections import Counter

from streamdedup.feeds.rejections import TOO_LARGE, RecordError

DEEPEST = 1000
MOST_ATTRIBUTES = 1000
_MOST_REOPENED = 200_000

# Wire stories write tickers as <P> or <BR>, so an opening tag in capitals is not enough.
_MARKUP = re.compile(
    r"<(?:(?i:/(?:p|div|span|a|b|i|em|strong|h[1-6]|li|td|font|title|article|section|pre|body|html)>"
    r"|!doctype html|html[\s>]|body>|br ?/>|img\s+[a-z-]+=)|(?:p|br|div)>|(?:p|div)\s+[a-z-]+=)"
)
_PAGE = re.compile(r"<(?:!doctype html|html[\s>]|head[\s>]|body[\s>]|title>)", re.I)
_LONGEST_PREAMBLE = 4096
_ENTITY = re.compile(r"&(?:[a-zA-Z][a-zA-Z0-9]{1,15}|#\d{1,7}|#[xX][0-9a-fA-F]{1,6});")
_TAG = re.compile(
    r"<(?:(?:script|style)\b[^<]*+(?:<(?!/(?:script|style))[^<]*+)*+|!--[^-]*+(?:-(?!->)[^-]*+)*+"
    r"|(/?)([a-z][^\s/>]*+)([^>]*+))",
    re.I | re.A,
)
_QUOTED = re.compile(r"\"[^\"]*+\"?|'[^']*+'?")
# These have no content, or are closed by the next of their kind.
_FLAT = {
    *("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"),
    *("a", "p", "li", "dd", "dt", "tr", "td", "th", "tbody", "thead", "tfoot", "option", "html", "head", "body"),
}
_FORMATTING = {"b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"}
_BLOCKS = {
    *("div", "table", "ul", "ol", "dl", "section", "article", "aside"),
    *("nav", "header", "footer", "main", "blockquote", "center", "svg"),
}


def has_markup(text: str) -> bool:
    return _MARKUP.search(text) is not None


def is_page(text: str) -> bool:
    """A whole page has navigation to leave out; a fragment is all content."""
    starts_with_tag = text[:_LONGEST_PREAMBLE].lstrip("\ufeff \t\r\n").startswith("<")
    return _PAGE.search(text, 0, len(text) if starts_with_tag else _LONGEST_PREAMBLE) is not None


def unescape(text: str) -> str:
    """Only whole entities are replaced: `?a=1&copy=2` stays as it is."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def check_structure(markup: str) -> None:
    """Follows the parser's stack of open elements roughly, in one pass, before the parser is given the page."""
    stack: list[str] = []
    open_count: Counter[str] = Counter()
    # The parser clones each distinct formatting tag that was left open into every later paragraph.
    left_open: dict[str, dict[str, None]] = {name: {} for name in _FORMATTING}
    distinct = reopened = 0
    for closing, name, attributes in _TAG.findall(markup):
        if len(attributes) > 2 * MOST_ATTRIBUTES and len(_QUOTED.sub(" ", attributes).split()) > MOST_ATTRIBUTES:
            raise RecordError(TOO_LARGE, f"an HTML tag has over {MOST_ATTRIBUTES:,} attributes")
        name = name.lower()
        if distinct > 8:
            reopened += distinct
        if name in _FLAT or not name:
            continue
        if name in _FORMATTING:
            variants = left_open[name]
            distinct -= len(variants)
            if not closing:
                variants[attributes] = None
            elif variants:
                variants.popitem()
            distinct += len(variants)
        if not closing:
            # Only inside SVG does a trailing slash close a tag.
            if not (open_count["svg"] and attributes.endswith("/")):
                stack.append(name)
                open_count[name] += 1
                if len(stack) > DEEPEST:
                    raise RecordError(TOO_LARGE, f"the HTML is nested over {DEEPEST:,} deep")
        elif open_count[name] and (name in _BLOCKS or stack[-1] not in _BLOCKS):
            while (closed := stack.pop()) != name:
                open_count[closed] -= 1
            open_count[name] -= 1
    if reopened > _MOST_REOPENED + len(markup):
        raise RecordError(TOO_LARGE, "the HTML leaves too many formatting tags open")
