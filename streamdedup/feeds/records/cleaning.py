"""From a title and a text as the record has them to what is judged: without markup, and not a placeholder."""

import hashlib

from msgspec.structs import replace

from streamdedup.feeds.html import markup
from streamdedup.feeds.html.markup import Extract, Markup
from streamdedup.feeds.records import placeholders
from streamdedup.feeds.rejections import NO_TEXT, TOO_LARGE, RecordError
from streamdedup.model import Document, Reading, Rejection

_MOST_TAGS = 250_000


def clean_all(results: list[Reading], are_pages: bool) -> dict[int, Markup]:
    """Finishes the documents in place, but for those with HTML. Returns that by place, for a worker and `complete`.

    `are_pages` says that each text is a page, whatever it looks like.
    """
    pages = {}
    for place, document in enumerate(results):
        if not isinstance(document, Document):
            continue
        title, text = document.title, document.text
        try:
            if are_pages or ("<" in text and markup.has_markup(text)):
                pages[place] = _for_a_worker(title, text, are_pages or markup.is_page(text))
            elif "<" in title and markup.has_markup(title):
                pages[place] = _for_a_worker(title, text, is_page=False)
            else:
                if "&" in title or "&" in text:
                    document = replace(document, title=markup.unescape(title), text=markup.unescape(text).strip())
                    results[place] = document
                _require_story(document)
        except RecordError as error:
            results[place] = Rejection(document.id, error.code, error.reason)
    return pages


def complete(document: Document, html: Markup, outcome: Extract | RecordError) -> Reading:
    """Returns the document with what a worker made of its HTML."""
    if isinstance(outcome, RecordError):
        return Rejection(document.id, outcome.code, outcome.reason)
    try:
        if html.is_page:
            return _with_page(document, outcome)
        document = replace(document, title=outcome.title, text=outcome.text)
        _require_story(document)
        return document
    except RecordError as error:
        return Rejection(document.id, error.code, error.reason)


def digest(text: str) -> str:
    """Returns 32 hex digits that stand for `text`."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def _for_a_worker(title: str, text: str, is_page: bool) -> Markup:
    if text.count("<") > _MOST_TAGS:
        raise RecordError(TOO_LARGE, f"the HTML has over {_MOST_TAGS:,} tags")
    return Markup(title, text, is_page)


def _with_page(document: Document, page: Extract) -> Document:
    placeholders.refuse_page(page.page_title, page.text)
    if page.has_story:
        return replace(document, title=page.title or page.page_title, text=page.text)
    # A site's pages can all share one empty shell. This text matches only the same page at the same address.
    own_id = "" if document.id == document.source else document.id
    return replace(document, title="", text=digest(f"{document.url or own_id}\n{page.title}\n{document.text}"))


def _require_story(document: Document) -> None:
    text = document.text
    if len(text) <= placeholders.LONGEST_BARE_ERROR:
        placeholders.refuse_bare(text)
        if not text.strip() and not document.title.strip():
            raise RecordError(NO_TEXT, "no text: the record has only markup or white space")
    if document.url:  # It was crawled.
        placeholders.refuse_page(document.title, text)
