"""jieba's algorithm and dictionary, from rjieba or from jieba itself, with a user's own words added."""

import re
import warnings
from collections.abc import Callable
from pathlib import Path

from streamdedup.text.characters import fold
from streamdedup.text.word_lists import read_lines

Segmenter = Callable[[str], list[str]]

_PIECE = re.compile(r"[\w+#&.%-]{1,500}|[^\w+#&.%-]+")


def build_segmenter(name: str, user_dictionary: Path | None) -> Segmenter:
    """Returns a function that cuts text into words. Joined again, they give the same text."""
    words = [_parse_entry(line) for line in read_lines(user_dictionary)]
    return _jieba(words) if name == "jieba" else _rjieba(words)


def _parse_entry(line: str) -> tuple[str, int | None]:
    """Reads a line in jieba's format: a word, then perhaps its frequency, then perhaps its tag."""
    word, *rest = line.split()
    return fold(word), int(rest[0][:9]) if rest and rest[0].isdecimal() else None


def _rjieba(words: list[tuple[str, int | None]]) -> Segmenter:
    import rjieba

    if not words:
        return rjieba.cut
    cutter = rjieba.Jieba()
    for word, frequency in words:
        cutter.add_word(word, frequency, None)
    return cutter.cut


def _jieba(words: list[tuple[str, int | None]]) -> Segmenter:
    with warnings.catch_warnings(action="ignore"):
        import jieba

    # jieba's own start-up logs to standard error and trusts a cache file in the shared temporary folder.
    cutter = jieba.Tokenizer()
    with cutter.get_dict_file() as dictionary:
        cutter.FREQ, cutter.total = cutter.gen_pfdict(dictionary)
    cutter.initialized = True
    for word, frequency in words:
        cutter.add_word(word, frequency)

    def cut(text: str) -> list[str]:
        """Feeds jieba short pieces, since its hidden Markov model is quadratic in a run without punctuation."""
        return [word for piece in _PIECE.findall(text) for word in cutter.cut(piece)]

    return cut
