"""Which method to match with, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from streamdedup.errors import SettingsError
from streamdedup.settings import setting

MethodName = Literal["hybrid", "simhash", "sentences", "exact", "url"]
Strictness = Literal["strict", "balanced", "loose"]


@dataclass(frozen=True)
class MatchSettings:
    """Matching"""

    method: MethodName = setting("hybrid", "How messages are compared.")
    strictness: Strictness = setting("balanced", "hybrid: how sure to be. Changes without a rebuild.")
    bits: Literal[64, 128] = setting(64, "simhash: fingerprint width.")
    distance: int = setting(3, "simhash: greatest Hamming distance of a duplicate.", short="-k")
    expected_documents: int = setting(1_000_000, "simhash: documents in one window; chooses the table layout.")
    blocks: int | None = setting(None, "simhash: cut fingerprints into this many blocks instead.")
    segmenter: Literal["rjieba", "jieba"] = setting("rjieba", "simhash: what cuts text into words.")
    weights: Literal["tfidf", "equal"] = setting("tfidf", "simhash: how words are weighed.")
    top_words: int | None = setting(None, "simhash: use only this many of the heaviest words.")
    user_dictionary: Path | None = setting(None, "simhash: extra words, in jieba's format.")
    stop_words: Path | None = setting(None, "simhash: words to leave out, one a line.")
    idf_table: Path | None = setting(None, "simhash: a table made by `streamdedup idf`.")
    sentences: int = setting(3, "sentences: how many of the longest to compare.")

    def __post_init__(self) -> None:
        for name, choices in (
            ("method", MethodName),
            ("strictness", Strictness),
            ("bits", Literal[64, 128]),
            ("segmenter", Literal["rjieba", "jieba"]),
            ("weights", Literal["tfidf", "equal"]),
        ):
            try:
                msgspec.convert(getattr(self, name), choices)
            except msgspec.ValidationError:
                raise SettingsError(f"{name} cannot be {getattr(self, name)!r}") from None
        for name, least, most in (
            ("distance", 0, self.bits // 2),
            ("expected_documents", 1, 10**12),
            ("blocks", 1, self.bits),
            ("top_words", 1, 10**6),
            ("sentences", 1, 32),
        ):
            value = getattr(self, name)
            is_unset = value is None and name in ("blocks", "top_words")
            if not is_unset and not (isinstance(value, int) and least <= value <= most):
                raise SettingsError(f"{name.replace('_', '-')} must be a whole number from {least} to {most:,}")
