"""Every reason that a verdict can give, in English and in Chinese. Verdicts carry the English."""

import functools
import re

# `{new}` and `{old}` are quotations from the two messages.
CATALOGUE = {
    "nothing_close": ("nothing like it came before", "此前没有相似的消息"),
    "forgotten": ("compared with a message that has been forgotten", "与之比较的消息已被删除"),
    "corrected": ("corrected by an editor", "已由编辑纠正"),
    "repeated": ("the same text as an earlier copy", "与此前的一份转载文字相同"),
    "same": ("the same text", "文字相同"),
    "other": ("not the same text", "文字不同"),
    "same_address": ("the same address", "网址相同"),
    "other_address": ("not the same address", "网址不同"),
    "bits": (
        "the fingerprints differ in {distance} of {bits} bits; a copy differs in at most {limit}",
        "{bits} 位指纹中有 {distance} 位不同；转载至多相差 {limit} 位",
    ),
    "sentences": (
        "{shared} of its {total} longest sentences came before",
        "最长的 {total} 句中有 {shared} 句此前出现过",
    ),
    "same_words": (
        "the same words, apart from such things as punctuation, links, tags or the publisher's name",
        "除标点、链接、标签或媒体名称等之外，文字相同",
    ),
    "boilerplate": (
        'the same words, apart from lines that come and go in this feed, such as "{new}"',
        "除“{new}”等在此信息流中反复出现的内容之外，文字相同",
    ),
    "light_edits": ("{known} of it came before, with only light edits", "{known} 的内容此前出现过，仅有少量改动"),
    "light_edit": (
        '{known} of it came before, with only light edits such as "{new}"',
        "{known} 的内容此前出现过，仅有“{new}”等少量改动",
    ),
    "excerpt": (
        "an excerpt: {known} of it came before, in a longer message",
        "节选：{known} 的内容出自此前一条更长的消息",
    ),
    "swapped": (
        '{known} of it came before, but with "{new}" in place of "{old}"',
        "{known} 的内容此前出现过，但“{old}”变成了“{new}”",
    ),
    "added": ('{known} of it came before, but it adds "{new}"', "{known} 的内容此前出现过，但新增了“{new}”"),
    "dropped": ('{known} of it came before, but it leaves out "{old}"', "{known} 的内容此前出现过，但删去了“{old}”"),
    "exchanged": ('the same words came before, but in another order: "{new}"', "用词此前出现过，但顺序不同：“{new}”"),
    "other_title": (
        '{known} of it came before, but under another title: "{new}" in place of "{old}"',
        "{known} 的内容此前出现过，但标题不同：“{old}”变成了“{new}”",
    ),
    "corrects": ('marked as a correction of an earlier message: "{new}"', "标明是对此前消息的更正：“{new}”"),
    "other_link": (
        "little but a link or a picture, and not the same one as before",
        "几乎只有链接或图片，且与此前的不同",
    ),
    "recurs": (
        "{known} of it came before, but with another link, like the next of a series of automatic posts",
        "{known} 的内容此前出现过，但链接不同，像是系列自动消息中的下一条",
    ),
    "unsure": ("{known} of it came before, but it may be news again", "{known} 的内容此前出现过，但可能是新的消息"),
    "little_shared": ("only {known} of it came before", "只有 {known} 的内容此前出现过"),
    "too_long": ("too long to be compared in full, and not identical", "过长，无法完整比较，且文字不完全相同"),
    "codes": (
        "{known} of it came before, in a message that was stored without its text",
        "{known} 的内容此前出现过，那条消息未保存原文",
    ),
    # These go before another reason.
    "version": ("a new version: {reason}", "新版本：{reason}"),
    "taught": ("decided by an editor's corrections: {reason}", "依编辑的纠正判定：{reason}"),
}


def reason(name: str, **values: object) -> str:
    """Returns a reason in English."""
    return CATALOGUE[name][0].format(**values)


def translate(english: str, language: str) -> str:
    """Returns a reason in Chinese if `language` is `zh` and it is in the catalogue; otherwise as it is."""
    if language != "zh":
        return english
    for pattern, chinese in _patterns():
        if found := pattern.fullmatch(english):
            values = found.groupdict()
            return chinese.format(
                **values | {"reason": translate(values.get("reason", ""), language)} if values else {}
            )
    return english


@functools.cache
def _patterns() -> list[tuple[re.Pattern[str], str]]:
    def group(name: str) -> str:
        return f"(?P<{name}>.*)" if name in ("new", "old", "reason") else rf"(?P<{name}>\d+%?)"

    return [
        (re.compile(re.sub(r"\\\{(\w+)\\\}", lambda field: group(field[1]), re.escape(english)), re.DOTALL), chinese)
        for english, chinese in CATALOGUE.values()
    ]
