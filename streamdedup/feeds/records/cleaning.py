"""Turns a record's title and text into what is judged: removes markup, and rejects placeholders.

A placeholder, such as an error page or a cookie wall, stands where an article should be. Many URLs share its text,
and they are not copies of each other.
"""

import re

from msgspec.structs import replace

from streamdedup.feeds.html import markup
from streamdedup.feeds.html.markup import Extract, Markup, Selectors
from streamdedup.feeds.records import values
from streamdedup.feeds.rejections import NO_TEXT, PLACEHOLDER, TOO_LARGE, RecordError
from streamdedup.model import Document, Reading

_MOST_TAGS = 250_000
_SHELL_MARK = "\ufffc"  # Starts the hash that is judged in place of a page with no text.

DEBEZIUM = "__debezium_unavailable_value"

_ERROR_TITLE = re.compile(
    r"40[34]|(?:http |error |http error )[45]\d\d|[45]\d\d error"
    r"|(?:[45]\d\d\W{1,3}(?:error\W{1,3})?)?(?:oops\W{1,3}|sorry\W{1,3})?"
    r"(?:(?:page |file |article )?not found|page (?:unavailable|not available)|forbidden|access denied|unauthorized"
    r"|bad gateway|bad request|too many requests|internal server error|service (?:temporarily )?unavailable"
    r"|gateway time-?out|just a moment|attention required|are you a (?:robot|human)|robot check|security check"
    r"|before you continue(?: to \w+)?|loading|redirecting)(?: \(?[45]\d\d\)?)?"
    r"|(?:404\W{0,3})?(?:页面|頁面|网页|文章|内容)(?:不存在|未找到|找不到了?|没有找到|已删除|已被删除)|404页面|出错[了啦]"
    r"|访问验证|安全验证|ページが見つかりません"
)
_TITLE_PARTS = re.compile(r" [|–—·:-] |[_|｜]")
# What a page says to its visitor, and a story does not. Each pattern is filed under words, one of which is in every
# match. Looking for those first is many times as quick, and most stories have none.
_NOTICES: dict[str, dict[tuple[str, ...], str]] = {
    "an error page": {
        ("looking for", "requested", "trying to"): (
            r"(?:page|url|article|resource) (?:that )?you(?: are|'re|’re| were| have)? "
            r"(?:looking for|requested|trying to)"
            r"|requested (?:url|page|resource)\b.{0,200}?(?:not|n't) (?:be )?(?:found|retrieved|available)"
        ),
        ("page",): (
            r"(?:this|that|the) page (?:could not be found|can.{1,3}t be found|does(?: not|n.t) exist|is no longer)"
            r"|(?:we|sorry\W+we) (?:can|could).{1,4}t find (?:the|that|this) page|page introuvable"
        ),
        ("permission to", "try again"): r"you do(?: not|n.t) have permission to access|please try again later",
        ("您", "你"): r"[您你]所?要?(?:访问|查看|查找|找|请求|浏览|訪問)的(?:页面|网页|文章|内容|頁面|網頁)",
        ("不存在", "已被"): r"[该此](?:页面|内容|文章)(?:不存在|已被)",
        ("ページ", "nicht gefunden", "no encontrada", "не найдена"): (
            r"お探しのページ|seite (?:wurde )?nicht gefunden|página no encontrada|страница не найдена"
        ),
    },
    "a robot check": {
        ("re human", "re a human", "not a robot"): (
            r"(?:verify|verifying|confirm|prove) (?:that )?you(?: are|'re|’re) (?:a human|human|not a robot)"
        ),
        ("checking ", "from your"): (
            r"checking (?:your browser|if the site connection)|unusual (?:traffic|activity) from your"
        ),
        ("javascript", " js", "cookies", "blocker"): (
            r"(?:please|need to|must) (?:enable|turn on) (?:javascript|js|cookies)"
            r"|enable javascript (?:and cookies )?to"
            r"|javascript is (?:disabled|required|not available)|disable (?:your|any) ad ?blocker"
            r"|请(?:开启|启用) ?javascript"
        ),
        ("验证", "过于频繁"): r"请(?:完成|进行)(?:安全|下方)?验证|请输入验证码|[您你]的访问过于频繁",
    },
    "a cookie or subscription wall": {
        ("cookie",): (
            r"\b(?:we|and our partners|this (?:web)?site|our (?:web)?site) uses? cookies(?:[.,]| to| and| for| on)"
            r"|accept (?:all )?cookies to|(?:我们|本网?站)使用 ?cookie"
            r"|wir (?:verwenden|nutzen) cookies|nous utilisons des cookies|(?:utilizamos|usamos) cookies"
        ),
        ("your privacy",): r"we value your privacy",
        (" reading", " subscribers"): (
            r"(?:subscribe|sign in|log in|register) to (?:continue|keep) reading"
            r"|(?:article|content) is (?:only )?(?:available (?:only )?to|for) subscribers"
        ),
        ("登录后",): r"请先?登录后(?:查看|阅读|继续)",
    },
}
_NOTICE_BY_WORD = [
    (word, kind, re.compile(pattern))
    for kind, patterns in _NOTICES.items()
    for words, pattern in patterns.items()
    for word in words
]
# Words of the sentences that come with such a notice.
_SMALL_PRINT = re.compile(
    r"cookie|consent|privacy|personali[sz]|partners|\baccept|\breject|\byour?\b|please|browser|home ?page|subscri"
    r"|您|请|首页|浏览器"
)
_SENTENCE = re.compile(r"[^.!?。！？\n]+")
_LONGEST_NOTICE = 3000
_LONGEST_ERROR_BODY = 600
_LONGEST_TITLE = 200
_LONGEST_BARE_ERROR = 40


def clean_all(results: list[Reading], are_pages: bool, selectors: Selectors) -> dict[int, Markup]:
    """Cleans, in place, the documents that have no HTML. Returns the HTML of the others, by their index in `results`.

    A worker process then reads that, and `complete` takes the outcome. With `are_pages`, every text counts as a page.
    """
    pages = {}
    for place, document in enumerate(results):
        if not isinstance(document, Document):
            continue
        title, text = document.title, document.text
        try:
            if are_pages or ("<" in text and markup.has_markup(text)):
                pages[place] = _for_a_worker(document, are_pages or markup.is_page(text), selectors)
            elif "<" in title and markup.has_markup(title):
                pages[place] = _for_a_worker(document, False, selectors)
            else:
                if "&" in title or "&" in text:
                    document = replace(document, title=markup.unescape(title), text=markup.unescape(text).strip())
                    results[place] = document
                elif len(text) > _LONGEST_BARE_ERROR and not document.url:
                    continue  # The commonest case, in which there is nothing to check.
                _require_story(document)
        except RecordError as error:
            results[place] = error.rejection(document.id)
    return pages


def complete(document: Document, html: Markup, outcome: Extract | RecordError) -> Reading:
    """Returns the document with what a worker made of its HTML."""
    if isinstance(outcome, RecordError):
        return outcome.rejection(document.id)
    try:
        if html.is_page:
            return _with_page(document, outcome)
        document = replace(document, title=outcome.title, text=outcome.text)
        _require_story(document)
        return document
    except RecordError as error:
        return error.rejection(document.id)


def readable_text(document: Document) -> str:
    """Returns the document's text, or nothing for a page that had none, and is judged by a hash."""
    return "" if re.fullmatch(_SHELL_MARK + "[0-9a-f]{32}", document.text) else document.text.strip()


def _for_a_worker(document: Document, is_page: bool, selectors: Selectors) -> Markup:
    if document.text.count("<") > _MOST_TAGS:
        raise RecordError(TOO_LARGE, f"the HTML has over {_MOST_TAGS:,} tags")
    return Markup(document.title, document.text, is_page, document.url, selectors)


def _with_page(document: Document, page: Extract) -> Document:
    _refuse_page(page.page_title, page.text)
    if page.has_story:
        url = values.as_name(page.canonical_url) or document.url
        outlet = document.outlet or values.as_outlet("", url)
        return replace(document, title=page.title or page.page_title, text=page.text, url=url, outlet=outlet)
    # A site's pages can all share one empty shell. This text matches only the same page at the same address.
    own_id = "" if document.id == document.source else document.id
    digest = values.digest(f"{document.url or own_id}\n{page.title}\n{document.text}")
    return replace(document, title="", text=_SHELL_MARK + digest)


def _require_story(document: Document) -> None:
    text = document.text
    if len(text) <= _LONGEST_BARE_ERROR:
        _refuse_bare(text)
        if not text.strip() and not document.title.strip():
            raise RecordError(NO_TEXT, "no text: the record has only markup or white space")
    if document.url:  # It was crawled.
        _refuse_page(document.title, text)


def refuse_status(status: str) -> None:
    """Raises RecordError for an HTTP status of 400 or more."""
    if len(status) == 3 and status.isdecimal() and int(status) >= 400:
        raise RecordError(PLACEHOLDER, f"an error page, not an article: the crawler got HTTP {status}")


def _refuse_bare(text: str) -> None:
    """Raises RecordError for a short text of any origin, but only if it cannot be a headline."""
    if text == DEBEZIUM:
        raise RecordError(PLACEHOLDER, "Debezium's placeholder for a large value that did not change, not the text")
    if text.startswith(("4", "5")) and not text.isdecimal() and _is_error_title(text):
        raise RecordError(PLACEHOLDER, "an error page, not an article")


def _refuse_page(title: str, text: str) -> None:
    """Raises RecordError for a crawled page that is a notice. A story that quotes one, or ends in one, passes."""
    if len(text) > _LONGEST_NOTICE:
        return
    if len(text) <= _LONGEST_ERROR_BODY:
        title_parts = _TITLE_PARTS.split(title[:_LONGEST_TITLE])
        if any(map(_is_error_title, [text, *title_parts])):
            raise RecordError(PLACEHOLDER, "an error page or a robot check, not an article")
    text = text.lower()
    for word, kind, notice in _NOTICE_BY_WORD:
        if word in text and notice.search(text) and _is_mostly_notice(text, kind):
            raise RecordError(PLACEHOLDER, f"{kind}, not an article")


def _is_mostly_notice(text: str, kind: str) -> bool:
    notice = re.compile("|".join(_NOTICES[kind].values()))
    sentences = _SENTENCE.findall(text)
    to_the_visitor = [sentence for sentence in sentences if _SMALL_PRINT.search(sentence) or notice.search(sentence)]
    return 2 * sum(map(len, to_the_visitor)) >= sum(map(len, sentences))


def _is_error_title(text: str) -> bool:
    return bool(_ERROR_TITLE.fullmatch(text.lower().strip(" \n.!?…。！")))
