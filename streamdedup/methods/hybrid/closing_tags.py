"""A hashtag or a mention after a post's last word is noise to the tokenizer. This finds those that are the news."""

import re

import numpy as np

from streamdedup.kernels.jit import Array
from streamdedup.text import uses
from streamdedup.text.marking import mark_texts

_LONGEST_POST = 400  # Characters.
# It has words, then its only tag, which credits nobody. A post with a link is about what it links to.
_ONE_CLOSING_TAG = re.compile(r"(?:[^#@/]|/(?!/))+(?<!\bvia )(?<!\bcc )([#@][^\W\d]\w*#?)[\s.!?。！？]*", re.IGNORECASE)


def closing_tag(text: str) -> str:
    """Returns a post's only hashtag or mention, if it ends with it, or else nothing."""
    may_have_one = len(text) <= _LONGEST_POST and ("#" in text or "@" in text)
    found = _ONE_CLOSING_TAG.fullmatch(text) if may_have_one else None
    return found[1] if found else ""


def have_telling_tags(texts: list[str], new_parts: Array, old_parts: Array) -> Array:
    """Returns whether each new text's tag replaces the old one's, as #production does #staging, or gives a state."""
    are_telling = np.zeros(len(new_parts), np.bool_)
    added = {}
    for row, (new, old) in enumerate(zip(new_parts.tolist(), old_parts.tolist(), strict=True)):
        if not (tag := closing_tag(texts[new])):
            continue
        old_tag = closing_tag(texts[old])
        if _name(tag) != _name(old_tag) and not _has_word(texts[old].replace(old_tag, ""), _name(tag)):
            are_telling[row] = bool(old_tag)
            if tag.startswith("#"):
                added[row] = _name(tag)
    if added:
        marked = mark_texts(list(added.values()))
        states = np.concatenate([[0], np.cumsum(np.isin(marked.uses, (uses.NEGATION, uses.TURN)))])
        are_telling[list(added)] |= np.diff(states[marked.units.starts]) > 0
    return are_telling


def _name(tag: str) -> str:
    return tag.strip("#@").lower()


def _has_word(text: str, word: str) -> bool:
    return re.search(rf"(?<![a-z0-9]){re.escape(word)}(?![a-z0-9])", text.lower()) is not None
