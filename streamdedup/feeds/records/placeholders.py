"""Text that stands where an article should be. Many URLs share it, and they are not copies of each other."""

import re

from streamdedup.feeds.rejections import PLACEHOLDER, RecordError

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
# What a page says to its visitor, and a story does not.
_NOTICES = {
    "an error page": (
        r"(?:page|url|article|resource) (?:that )?you(?: are|'re|’re| were| have)? (?:looking for|requested|trying to)"
        r"|requested (?:url|page|resource)\b.{0,200}?(?:not|n't) (?:be )?(?:found|retrieved|available)"
        r"|(?:this|that|the) page (?:could not be found|can.{1,3}t be found|does(?: not|n.t) exist|is no longer)"
        r"|(?:we|sorry\W+we) (?:can|could).{1,4}t find (?:the|that|this) page"
        r"|you do(?: not|n.t) have permission to access|please try again later"
        r"|[您你]所?要?(?:访问|查看|查找|找|请求|浏览|訪問)的(?:页面|网页|文章|内容|頁面|網頁)|[该此](?:页面|内容|文章)(?:不存在|已被)"
        r"|お探しのページ|seite (?:wurde )?nicht gefunden|page introuvable|página no encontrada|страница не найдена"
    ),
    "a robot check": (
        r"(?:verify|verifying|confirm|prove) (?:that )?you(?: are|'re|’re) (?:a human|human|not a robot)"
        r"|checking (?:your browser|if the site connection)|unusual (?:traffic|activity) from your"
        r"|(?:please|need to|must) (?:enable|turn on) (?:javascript|js|cookies)|enable javascript (?:and cookies )?to"
        r"|javascript is (?:disabled|required|not available)|disable (?:your|any) ad ?blocker"
        r"|请(?:完成|进行)(?:安全|下方)?验证|请输入验证码|[您你]的访问过于频繁|请(?:开启|启用) ?javascript"
    ),
    "a cookie or subscription wall": (
        r"\b(?:we|and our partners|this (?:web)?site|our (?:web)?site) uses? cookies(?:[.,]| to| and| for| on)"
        r"|we value your privacy"
        r"|accept (?:all )?cookies to|(?:subscribe|sign in|log in|register) to (?:continue|keep) reading"
        r"|(?:article|content) is (?:only )?(?:available (?:only )?to|for) subscribers"
        r"|wir (?:verwenden|nutzen) cookies|nous utilisons des cookies|(?:utilizamos|usamos) cookies"
        r"|(?:我们|本网?站)使用 ?cookie|请先?登录后(?:查看|阅读|继续)"
    ),
}
# Words of the sentences that come with such a notice.
_SMALL_PRINT = re.compile(
    r"cookie|consent|privacy|personali[sz]|partners|\baccept|\breject|\byour?\b|please|browser|home ?page|subscri"
    r"|您|请|首页|浏览器"
)
_SENTENCE = re.compile(r"[^.!?。！？\n]+")
LONGEST_NOTICE = 3000
_LONGEST_ERROR_BODY = 600
LONGEST_BARE_ERROR = 40


def refuse_status(status: str) -> None:
    if len(status) == 3 and status.isdecimal() and status >= "400":
        raise RecordError(PLACEHOLDER, f"an error page, not an article: the crawler got HTTP {status}")


def refuse_bare(text: str) -> None:
    """For a short text of any origin, where only what cannot be a headline is refused."""
    if text == DEBEZIUM:
        raise RecordError(PLACEHOLDER, "Debezium's placeholder for a large value that did not change, not the text")
    if text[:1] in "45" and not text.isdecimal() and _is_error_title(text):
        raise RecordError(PLACEHOLDER, "an error page, not an article")


def refuse_page(title: str, text: str) -> None:
    """For what was crawled. A story that quotes a notice, or ends in one, is mostly other sentences and passes."""
    if len(text) > LONGEST_NOTICE:
        return
    if len(text) <= _LONGEST_ERROR_BODY and any(map(_is_error_title, [text, *_TITLE_PARTS.split(title[:200])])):
        raise RecordError(PLACEHOLDER, "an error page or a robot check, not an article")
    lowered = text.lower()
    for kind, notice in _NOTICES.items():
        if re.search(notice, lowered):
            sentences = _SENTENCE.findall(lowered)
            addressed = (
                sentence for sentence in sentences if _SMALL_PRINT.search(sentence) or re.search(notice, sentence)
            )
            if 2 * sum(map(len, addressed)) >= sum(map(len, sentences)):
                raise RecordError(PLACEHOLDER, f"{kind}, not an article")


def _is_error_title(text: str) -> bool:
    return bool(_ERROR_TITLE.fullmatch(text.lower().strip(" \n.!?…。！")))
