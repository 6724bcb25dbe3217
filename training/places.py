"""Turns a real pair of Chinese copies into look-alikes, as when a rumour is passed on with another town in it."""

import random
import re

from msgspec.structs import replace

from streamdedup import Document
from streamdedup.text.phrases import listed_phrases

_NAMES = [phrase for phrase, use, _ in listed_phrases() if use == "name"]
_EIGHT_CHARACTERS = re.compile(r"(?=([\u4e00-\u9fff]{8}))")


def with_places_swapped(earlier: Document, later: Document, rng: random.Random) -> tuple[Document, Document] | None:
    """Returns the two with different names amid a run that they share, or None if they have titles or no such run."""
    if later.title and later.text:
        return None
    texts = [document.text or document.title for document in (earlier, later)]
    middle = texts[0][len(texts[0]) // 8 : len(texts[0]) * 3 // 4 + 7]
    runs = [run for run in _EIGHT_CHARACTERS.findall(middle) if run in texts[1]]
    if not runs:
        return None
    run, names = rng.choice(runs), rng.sample(_NAMES, 2)
    if rng.random() < 0.5:  # Most small places are not listed.
        names[0] = "".join(rng.choices("".join(_NAMES), k=2))
    if rng.random() < 0.3:
        names.reverse()
    first, second = (text.replace(run, run[:4] + name + run[4:], 1) for text, name in zip(texts, names, strict=True))
    return replace(earlier, title="", text=first), replace(later, title="", text=second)
