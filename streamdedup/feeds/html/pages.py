"""The title and main content of HTML, by resiliparse."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.html import HTMLTree

from streamdedup.feeds.html.markup import check_structure

_extract = partial(extract_plain_text, alt_texts=False, list_bullets=False, comments=False, post_meta=False)
_FURNITURE = ["nav", "aside", "footer"]
_UNSEEN = "script,style,noscript,template,svg"
# Every page of a site has the same consent dialogue, and it is often longer than the story.
_OVERLAYS = "dialog,[role=dialog],[role=alertdialog]," + ",".join(
    f"[{attribute}*={word} i]" for attribute in ("id", "class") for word in ("cookie", "consent", "gdpr", "onetrust")
)
# Sizes are in UTF-8 bytes, which weigh a Chinese character about as much as the letters that would translate it.
_LABEL_BYTES = 40
_SENTENCE_BYTES = 100
_PARAGRAPH_BYTES = 400
_SMALL_PAGE = 2000
_ARTICLE_SHARE = 0.6
_LINES_WEIGHED = 40
_DEEPEST_ARTICLE = 40


class Page(NamedTuple):
    """Unless `found`, `text` is only the little that the page shows, and says nothing of which article it is."""

    title: str
    text: str
    found: bool


def read_fragment(markup: str) -> str:
    check_structure(markup)
    text = _extract(markup, skip_elements=_FURNITURE)
    # Prose that only mentions a tag such as <script> would lose all that follows it.
    return markup if 4 * len(text) < len(markup) and not markup.lstrip().startswith("<") else text


def read_page(markup: str) -> Page:
    check_structure(markup)
    tree = HTMLTree.parse(markup)
    title, body = _title(tree), tree.body
    if body is None:
        return Page(title, "", found=False)
    overlays = [node for node in body.query_selector_all(_OVERLAYS).values() if not node.query_selector("h1,article")]
    for node in body.query_selector_all(_UNSEEN).values() + overlays:
        if node.parent:
            node.parent.remove_child(node)
    # A line that is only a link leads elsewhere, and the title is compared apart.
    left_out = {_squeeze(link.text) for link in body.query_selector_all("a").values()} | {_squeeze(title), ""}
    left_out |= {_squeeze(heading) for heading in _headings(tree) if heading in title}
    main = _extract(tree, main_content=True)
    for story in _marked_stories(body, title):
        if _size(text := _article(story, main, left_out)) >= _PARAGRAPH_BYTES:
            return Page(title, text, found=True)
    text = _article(body, main, left_out)
    if _size(text) >= _SENTENCE_BYTES or (text and len(markup) <= _SMALL_PAGE):
        return Page(title, text, found=True)
    text = _article(body, _extract(tree, skip_elements=_FURNITURE), left_out)
    return Page(title, text, found=_size(text) >= _PARAGRAPH_BYTES)


def _title(tree: Any) -> str:
    """The headline without the site's name, where the page shows which part that is."""
    title = " ".join((tree.title or "").split())
    shared = tree.document.query_selector('meta[property="og:title"]')
    candidates = [*_headings(tree), " ".join((shared.getattr("content") or "").split()) if shared else ""]
    # A heading that is a small part of the title is the site's name.
    within = [candidate for candidate in candidates if candidate in title and 3 * len(candidate) > len(title)]
    return (within[0] if within else candidates[-1] or title) or candidates[0]


def _headings(tree: Any) -> list[str]:
    return [" ".join(heading.text.split()) for heading in tree.document.query_selector_all("h1").values()[:5]]


def _marked_stories(body: Any, title: str) -> Iterator[Any]:
    """The elements that the page itself marks as its story, the surest first."""
    marked = body.query_selector_all("[itemprop~=articleBody]")
    if len(marked) == 1:
        yield marked[0]
    for heading in body.query_selector_all("article h1").values()[:5]:
        if _squeeze(heading.text) == _squeeze(title):
            yield heading.closest("article")


def _article(element: Any, text: str, left_out: set[str]) -> str:
    """Keeps the lines of the innermost element that holds most of the prose. Teasers and small print lie outside."""
    lines = [(line.strip(), squeezed) for line in text.split("\n") if (squeezed := _squeeze(line)) not in left_out]
    if element.tag != "body":
        lines = _found_in(_squeeze(element.text), lines)
    weighed = sorted(((_size(squeezed) - _LABEL_BYTES, squeezed) for _, squeezed in lines), reverse=True)
    prose = [(weight, squeezed) for weight, squeezed in weighed[:_LINES_WEIGHED] if weight > 0]
    enough = _ARTICLE_SHARE * sum(weight for weight, _ in prose)
    content = None
    for _ in range(_DEEPEST_ARTICLE if len(prose) > 1 else 0):
        inner = _child_holding(element, prose, enough)
        if inner is None:
            break
        element, content = inner
    return "\n".join(line for line, _ in (lines if content is None else _found_in(content, lines)))


def _child_holding(element: Any, prose: list[tuple[int, str]], enough: float) -> tuple[Any, str] | None:
    for child in element.children.values():
        content = child.text
        if 3 * len(content) >= enough and child.tag != "p":
            content = _squeeze(content)
            held = [weight for weight, squeezed in prose if squeezed in content]
            if len(held) > 1 and sum(held) >= enough:
                return child, content
    return None


def _found_in(content: str, lines: list[tuple[str, str]]) -> list[tuple[str, str]]:
    """Searching for each of very many lines would take quadratic time, so those are all kept."""
    if len(lines) * len(content) > 200_000_000:
        return lines
    return [line for line in lines if line[1] in content]


def _squeeze(text: str | None) -> str:
    return "".join((text or "").split())


def _size(text: str) -> int:
    return len(text.encode())
