"""Recognises HTML in a text, and refuses what would take the parser more than linear time."""

import html
import re
from collections import defaultdict

from streamdedup.feeds.rejections import TOO_LARGE, RecordError

DEEPEST = 1000
MOST_TAGS = 250_000
MOST_ATTRIBUTES = 1000
# The extractor visits each element's ancestors, and the parser clones what was left open.
_MOST_ANCESTORS = 10_000_000
_MOST_CLONES = 500_000

# Wire stories write tickers as <P> or <BR>, so an opening tag in capitals is not enough.
_MARKUP = re.compile(
    r"<(?:(?i:/(?:p|div|span|a|b|i|em|strong|h[1-6]|li|td|font|title|article|section|pre|body|html)>"
    r"|!doctype html|html[\s>]|body>|br ?/>|img\s+[a-z-]+=)|(?:p|br|div)>|(?:p|div)\s+[a-z-]+=)"
)
_PAGE = re.compile(r"<(?:!doctype html|html[\s>]|head[\s>]|body[\s>]|title>)", re.I)
_LONGEST_OPENING = 100  # Of a tag, as far as its first attribute. `find` is many times as quick as the pattern.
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
    "",  # A script, a style or a comment.
    *("area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "param", "source", "track", "wbr"),
    *("a", "p", "li", "dd", "dt", "tr", "td", "th", "tbody", "thead", "tfoot", "option", "html", "head", "body"),
}
_FORMATTING = {"b", "big", "code", "em", "font", "i", "nobr", "s", "small", "strike", "strong", "tt", "u"}
_BLOCKS = {
    *("div", "table", "ul", "ol", "dl", "section", "article", "aside"),
    *("nav", "header", "footer", "main", "blockquote", "center", "svg"),
}


def has_markup(text: str) -> bool:
    return _MARKUP.search(text, text.find("<"), text.rfind("<") + _LONGEST_OPENING) is not None


def is_page(text: str) -> bool:
    """A whole page has navigation to leave out; a fragment is all content."""
    starts_with_tag = text[:_LONGEST_PREAMBLE].lstrip("\ufeff \t\r\n").startswith("<")
    return _PAGE.search(text, 0, len(text) if starts_with_tag else _LONGEST_PREAMBLE) is not None


def has_entities(text: str) -> bool:
    return _ENTITY.search(text) is not None


def unescape(text: str) -> str:
    """Only whole entities are replaced: `?a=1&copy=2` stays as it is."""
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def check_structure(markup: str) -> None:
    """Follows the parser's stack of open elements roughly, in one pass, before the parser is given the page."""
    if markup.count("<") > MOST_TAGS:
        raise RecordError(TOO_LARGE, f"the HTML has over {MOST_TAGS:,} tags")
    stack: list[str] = []
    depths: defaultdict[str, list[int]] = defaultdict(list)  # Of each name's open elements.
    block_depths = [-1]
    # Each distinct formatting tag that is left open, such as <font size=2>, is cloned into every later paragraph.
    left_open: dict[str, dict[str, None]] = {name: {} for name in _FORMATTING}
    distinct = clones = ancestors = 0
    for closing, name, attributes in _TAG.findall(markup):
        name = name.lower()
        if name in left_open:
            distinct += _follow_formatting(left_open[name], closing, attributes)
        if not closing:
            clones += distinct
            ancestors += len(stack)
            if len(attributes) > 2 * MOST_ATTRIBUTES and len(_QUOTED.sub(" ", attributes).split()) > MOST_ATTRIBUTES:
                raise RecordError(TOO_LARGE, f"an HTML tag has over {MOST_ATTRIBUTES:,} attributes")
            # Only inside SVG does a trailing slash close a tag.
            if name not in _FLAT and not (depths["svg"] and attributes.endswith("/")):
                depths[name].append(len(stack))
                if name in _BLOCKS:
                    block_depths.append(len(stack))
                stack.append(name)
                if len(stack) > DEEPEST:
                    raise RecordError(TOO_LARGE, f"the HTML is nested over {DEEPEST:,} deep")
        elif depths[name]:
            # An end tag cannot reach out of a table, nor an inline one out of a block.
            depth, barriers = depths[name][-1], depths["table"] if name in _BLOCKS else block_depths
            while len(stack) > depth and not (barriers and barriers[-1] > depth):
                depths[stack.pop()].pop()
                if block_depths[-1] == len(stack):
                    block_depths.pop()
    if clones > _MOST_CLONES or ancestors > _MOST_ANCESTORS:
        raise RecordError(TOO_LARGE, "the HTML has too many tags inside others that are still open")


def _follow_formatting(variants: dict[str, None], closing: str, attributes: str) -> int:
    """By how many the open variants of one tag have grown."""
    before = len(variants)
    if not closing:
        variants[attributes] = None
    elif variants:
        variants.popitem()
    return len(variants) - before
