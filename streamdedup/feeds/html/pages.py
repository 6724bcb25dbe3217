"""The title and main content of HTML, by Resiliparse.

Some HTML takes the parser minutes or gigabytes, so only a worker process calls this.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.html import HTMLTree

from streamdedup.feeds.html.markup import Extract, Markup, Selectors, has_markup, mentions_tags, unescape
from streamdedup.feeds.records.values import host_of

_plain_text = partial(extract_plain_text, alt_texts=False, list_bullets=False, comments=False, post_meta=False)
_FURNITURE = ["nav", "aside", "footer"]
_TABLE_PARTS = ("thead", "tbody", "tfoot", "tr", "td", "th")
_MEDIA = "img,iframe,video,audio,source,embed,a"
_UNSEEN = "script,style,noscript,template,svg"
# Every page of a site has the same consent dialogue, and it is often longer than the story.
_OVERLAYS = "dialog,[role=dialog],[role=alertdialog]," + ",".join(
    f"[{attribute}*={word} i]" for attribute in ("id", "class") for word in ("cookie", "consent", "gdpr", "onetrust")
)
# Sizes are in UTF-8 bytes, which weigh a Chinese character about as much as the letters that would translate it.
_CAPTION_BYTES = 30
_LABEL_BYTES = 40
_SENTENCE_BYTES = 100
_PARAGRAPH_BYTES = 400
_SMALL_PAGE = 2000
_ARTICLE_SHARE = 0.6
_LINES_WEIGHED = 40
_DEEPEST_ARTICLE = 40
_MOST_HEADINGS = 5
_MOST_ADDRESSES = 5
_MOST_COMPARISONS = 200_000_000


class _Line(NamedTuple):
    """A line of text. `squeezed` has no white space, so that it can be found in an element however that is laid out."""

    text: str
    squeezed: str

    @property
    def weight(self) -> int:
        """How much longer the line is than a mere label."""
        return _size(self.squeezed) - _LABEL_BYTES


def extract(markup: Markup) -> Extract:
    """Returns the plain text of a record's HTML. Raises MemoryError if the parser is refused memory."""
    title = _read_fragment(markup.title)
    if not markup.is_page:
        return Extract(title, _read_fragment(markup.text, markup))
    tree = _parse(markup.text)
    canonical_url = _canonical_url(tree, markup.url)
    if tree.body is None:
        return Extract(title, "", _title(tree), has_story=False)
    selected = _apply_selectors(tree, markup.selectors, markup.url or canonical_url)
    page_title = _title(tree)
    if selected:
        return Extract(title, selected, page_title, True, canonical_url)
    text, has_story = _read_page(tree, page_title, is_small=len(markup.text) <= _SMALL_PAGE)
    return Extract(title, text, page_title, has_story, canonical_url)


def is_valid_selector(css: str) -> bool:
    """Returns whether the parser understands `css`. Any process may call this."""
    try:
        _parse("<p>").document.query_selector_all(css)
    except ValueError:
        return False
    return bool(css)


def _canonical_url(tree: Any, url: str) -> str:
    """Returns the address in `<link rel="canonical">` or else in `og:url`, or nothing if it cannot be this page's own.

    Some sites name their home page on every page, and a syndicated copy names its source on another site.
    """
    link = tree.document.query_selector("link[rel~=canonical i][href]")
    meta = tree.document.query_selector('meta[property="og:url"][content]')
    address = link.getattr("href") if link else meta.getattr("content") if meta else ""
    try:
        canonical = urlsplit(urljoin(url, address.strip()) if address else "")
    except ValueError:
        return ""
    if canonical.scheme not in ("http", "https") or not (canonical.path.strip("/") or canonical.query):
        return ""
    own_host, host = f".{host_of(url)}", f".{host_of(canonical.geturl())}"
    is_same_site = not url or own_host.endswith(host) or host.endswith(own_host)
    return canonical.geturl() if is_same_site else ""


def _apply_selectors(tree: Any, selectors: Selectors, url: str) -> str:
    """Removes the excluded elements from the tree, and returns the text of the included ones, which may be none."""
    include, exclude = selectors.for_host(host_of(url))
    if exclude:
        _remove(tree.body.query_selector_all(exclude).values())
    texts = []
    for element in tree.document.query_selector_all(include).values() if include else ():
        if not _is_inside(element, include):
            # A row or a cell is parsed only inside a table.
            html = f"<table>{element.html}</table>" if element.tag in _TABLE_PARTS else element.html
            texts += _plain_text(_parse(html)).splitlines()
    return "\n".join(filter(None, map(str.strip, texts)))


def _is_inside(element: Any, css: str) -> bool:
    parent = element.parent_element
    return parent is not None and parent.closest(css) is not None


def _remove(nodes: list[Any]) -> None:
    for node in nodes:
        if node.parent:
            node.parent.remove_child(node)


def _parse(html: str) -> Any:
    try:
        return HTMLTree.parse(html)
    except ValueError:  # Every text is some HTML document, so the parser fails only when an allocation does.
        raise MemoryError from None


def _read_fragment(html: str, record: Markup | None = None) -> str:
    """Returns the text of an HTML fragment: a title, or the text of `record`.

    A record with hardly any words also gets the URLs of its pictures and links, which are all that tells it apart.
    """
    if not has_markup(html) or mentions_tags(html):
        return unescape(html).strip()
    tree = _parse(html)
    if record and (selected := _apply_selectors(tree, record.selectors, record.url)):
        return selected
    text = _plain_text(tree, skip_elements=_FURNITURE)
    if 4 * len(text) < len(html) and not html.lstrip().startswith("<"):
        return html.strip()  # Prose that quotes markup, such as the start of a comment, would lose what follows.
    lines = [unescape(text).strip()]
    if record and _size(text) < _CAPTION_BYTES:
        lines += _media_addresses(tree)
    return "\n".join(lines).strip()


def _media_addresses(tree: Any) -> list[str]:
    elements = tree.document.query_selector_all(_MEDIA).values()
    addresses = [
        element.getattr("data-src") or element.getattr("src") or element.getattr("href") for element in elements
    ]
    absolute = [address for address in addresses if address and address.startswith(("http://", "https://", "//"))]
    return list(dict.fromkeys(absolute))[:_MOST_ADDRESSES]


def _read_page(tree: Any, title: str, is_small: bool) -> tuple[str, bool]:
    """Returns the page's main text, and whether that is enough to be a story."""
    body = tree.body
    overlays = [node for node in body.query_selector_all(_OVERLAYS).values() if not node.query_selector("h1,article")]
    _remove(body.query_selector_all(_UNSEEN).values() + overlays)

    # A line that is only a link leads elsewhere, and the title is compared apart.
    left_out = {_squeeze(link.text) for link in body.query_selector_all("a").values()} | {_squeeze(title), ""}
    left_out |= {_squeeze(heading) for heading in _headings(tree) if heading in title}

    main_content = _plain_text(tree, main_content=True)
    for story in _marked_stories(body, title):
        text = _article(story, main_content, left_out)
        if _size(text) >= _PARAGRAPH_BYTES:
            return text, True
    text = _article(body, main_content, left_out)
    if _size(text) >= _SENTENCE_BYTES or (text and is_small):
        return text, True
    text = _article(body, _plain_text(tree, skip_elements=_FURNITURE), left_out)
    return text, _size(text) >= _PARAGRAPH_BYTES


def _title(tree: Any) -> str:
    """Returns the headline without the site's name, where the page shows which part that is."""
    title = _one_line(tree.title)
    meta = tree.document.query_selector('meta[property="og:title"]')
    shared_title = _one_line(meta.getattr("content")) if meta else ""
    candidates = [*_headings(tree), shared_title]
    for candidate in candidates:
        # A heading that is a small part of the title is the site's name.
        if candidate in title and 3 * len(candidate) > len(title):
            return candidate
    return shared_title or title or candidates[0]


def _headings(tree: Any) -> list[str]:
    return [_one_line(heading.text) for heading in tree.document.query_selector_all("h1").values()[:_MOST_HEADINGS]]


def _marked_stories(body: Any, title: str) -> Iterator[Any]:
    """Yields the elements that the page itself marks as its story, the surest first."""
    marked = body.query_selector_all("[itemprop~=articleBody]")
    if len(marked) == 1:
        yield marked[0]
    for heading in body.query_selector_all("article h1").values()[:_MOST_HEADINGS]:
        if _squeeze(heading.text) == _squeeze(title):
            yield heading.closest("article")


def _article(element: Any, text: str, left_out: set[str]) -> str:
    """Keeps the lines of the innermost element that holds most of the prose. Teasers and small print lie outside."""
    lines = [_Line(line.strip(), _squeeze(line)) for line in text.split("\n")]
    lines = [line for line in lines if line.squeezed not in left_out]
    if element.tag != "body":
        lines = _lines_in(element, lines)
    heaviest = sorted(((line.weight, line.squeezed) for line in lines), reverse=True)[:_LINES_WEIGHED]
    prose = [(weight, squeezed) for weight, squeezed in heaviest if weight > 0]
    if len(prose) > 1:
        innermost = _innermost_holding(element, prose)
        if innermost is not element:
            lines = _lines_in(innermost, lines)
    return "\n".join(line.text for line in lines)


def _innermost_holding(element: Any, prose: list[tuple[int, str]]) -> Any:
    """Descends while one child holds most of `prose`, which is the weight and the squeezed text of each line."""
    enough = _ARTICLE_SHARE * sum(weight for weight, _ in prose)
    for _ in range(_DEEPEST_ARTICLE):
        holder = next((child for child in element.children.values() if _holds(child, prose, enough)), None)
        if holder is None:
            break
        element = holder
    return element


def _holds(element: Any, prose: list[tuple[int, str]], enough: float) -> bool:
    content = element.text
    if element.tag == "p" or 3 * len(content) < enough:  # A character is about three bytes at most.
        return False
    content = _squeeze(content)
    held = [weight for weight, squeezed in prose if squeezed in content]
    return len(held) > 1 and sum(held) >= enough


def _lines_in(element: Any, lines: list[_Line]) -> list[_Line]:
    """Returns the lines that lie inside `element`, or all of them if there are too many to search for."""
    content = _squeeze(element.text)
    if len(lines) * len(content) > _MOST_COMPARISONS:
        return lines
    return [line for line in lines if line.squeezed in content]


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


def _squeeze(text: str | None) -> str:
    return "".join((text or "").split())


def _size(text: str) -> int:
    return len(text.encode())
