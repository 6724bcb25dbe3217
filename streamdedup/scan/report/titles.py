"""Tells when two titles have nothing in common. Under one body, that often means a crawler took the wrong text."""

import re

from streamdedup.text.characters import fold

# What parts a headline from the names of its section and site.
_SEPARATOR = re.compile(r"\s*[|_]\s*|\s+[-–—·»]+\s+|(?<=[\u2e80-\u9fff])[-–—]+")
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff"
_UNSPACED_PAIR = re.compile(f"(?=([{_UNSPACED}]{{2}}))")
_WORD = re.compile(rf"[^\W{_UNSPACED}]+")
_SHORTEST_WORD = 4  # Shorter words are mostly articles and prepositions.
_STEM_LENGTH = 5


def have_nothing_in_common(first: str, second: str) -> bool:
    """Whether the titles share no word, leaving aside a site's name at the end of both. False if either is empty."""
    if first == second:
        return False
    first_parts, second_parts = _SEPARATOR.split(fold(first)), _SEPARATOR.split(fold(second))
    while len(first_parts) > 1 and len(second_parts) > 1 and first_parts[-1] == second_parts[-1]:
        del first_parts[-1], second_parts[-1]
    first_terms, second_terms = _terms(" ".join(first_parts)), _terms(" ".join(second_parts))
    return bool(first_terms and second_terms) and first_terms.isdisjoint(second_terms)


def _terms(title: str) -> set[str]:
    """Returns the starts of words, and pairs of characters in scripts that put no spaces between words."""
    stems = {word[:_STEM_LENGTH] for word in _WORD.findall(title) if len(word) >= _SHORTEST_WORD}
    return stems | set(_UNSPACED_PAIR.findall(title))
