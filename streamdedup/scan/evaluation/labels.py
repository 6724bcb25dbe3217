"""What a pair can be labelled, and the ways in which people spell that."""

from enum import Enum

from streamdedup.feeds.records.fields import plain

# In order of preference.
LABEL_COLUMNS = (
    *("label", "is_duplicate", "is_dup", "is_copy", "is_same", "gold_label", "gold", "expected", "truth"),
    *("duplicate", "same", "match", "verdict", "relation", "class", "标签", "是否重复"),
)


class Label(Enum):
    """How the later message of a pair stands to the earlier one."""

    COPY = "copy"
    DIFFERENT = "different"
    UPDATE = "update"
    UNLABELLED = "unlabelled"


_SPELLINGS = {
    Label.COPY: """
        copy duplicate dup dupe nearduplicate same exact identical repost match positive yes y true t 1 1.0
        是 重复 相同 转载
    """,
    Label.DIFFERENT: """
        different diff distinct unique new unrelated lookalike notduplicate nonduplicate notaduplicate notcopy
        notacopy notsame nomatch nonmatch negative no n false f 0 0.0 否 不重复 不同
    """,
    Label.UPDATE: "update updated correction 更新",
    Label.UNLABELLED: "unlabelled unlabeled unjudged unsure unknown skip ? n/a na nan null none",
}
_LABELS = {spelling: label for label, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def parse_label(value: object) -> Label | None:
    """Returns None for a value that is no known spelling. Letter case, spaces and hyphens do not matter."""
    if value is None or not str(value).strip():
        return Label.UNLABELLED
    if str(value).strip().startswith("-1"):  # It means "different" in some data sets and "unlabelled" in others.
        return None
    return _LABELS.get(plain(str(value)))
