"""Which method to match with, and how."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Literal, get_origin

import msgspec

from streamdedup.errors import SettingsError
from streamdedup.settings import setting

MethodName = Literal["hybrid", "simhash", "sentences", "exact", "url"]
Strictness = Literal["strict", "balanced", "loose"]

THRESHOLDS: dict[Strictness, float] = {"strict": 0.9, "balanced": 0.5, "loose": 0.15}


@dataclass(frozen=True)
class MatchSettings:
    """Matching"""

    method: MethodName = setting("hybrid", "How messages are compared.")
    strictness: Strictness = setting("balanced", "hybrid: names a threshold. Changes without a rebuild.")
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
    threshold: float | None = setting(
        None,
        "hybrid: the least score of a duplicate, above 0 and up to 1. Overrides --strictness.",
        metavar="SCORE",
        shown_default=", ".join(f"{score} if {name}" for name, score in THRESHOLDS.items()),
    )
    ignore_pattern: tuple[str, ...] = setting(
        (),
        "Leave out what this regular expression matches. Repeatable; changes without a rebuild.",
        metavar="REGEX",
        parse=str,
    )

    @classmethod
    def from_identity(cls, identity: Mapping[str, str], others: "MatchSettings | None" = None) -> "MatchSettings":
        """Returns the settings that a stored identity names. The rest, and any files, are those of `others`."""
        named: dict[str, Any] = {
            name: identity[name] for name in ("method", "segmenter", "weights") if name in identity
        }
        for name in ("bits", "distance", "blocks", "sentences", "top-words"):
            if identity.get(name, "").isdecimal():
                named[name.replace("-", "_")] = int(identity[name])
        return replace(others or cls(), **named)

    @property
    def least_score(self) -> float:
        """The score from which the hybrid method takes a message for a copy."""
        return THRESHOLDS[self.strictness] if self.threshold is None else self.threshold

    def __post_init__(self) -> None:
        self._check_choices()
        self._check_numbers()
        self._check_patterns()

    def _check_choices(self) -> None:
        for field in fields(self):
            if get_origin(field.type) is not Literal:
                continue
            value = getattr(self, field.name)
            try:
                msgspec.convert(value, field.type)
            except msgspec.ValidationError:
                raise SettingsError(f"{field.name} cannot be {value!r}") from None

    def _check_numbers(self) -> None:
        if self.threshold is not None and not (isinstance(self.threshold, int | float) and 0 < self.threshold <= 1):
            raise SettingsError("threshold must be a number above 0 and up to 1, such as 0.7")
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

    def _check_patterns(self) -> None:
        if not isinstance(self.ignore_pattern, tuple | list) or not all(type(p) is str for p in self.ignore_pattern):
            raise SettingsError("ignore-pattern must be a list of strings")
        for pattern in self.ignore_pattern:
            try:
                matches_nothing = re.match(pattern, "") is not None
            except (re.error, OverflowError) as error:
                raise SettingsError(f"ignore-pattern {pattern!r} is not a regular expression: {error}") from None
            if matches_nothing:
                raise SettingsError(f"ignore-pattern {pattern!r} matches empty text; make it need a character")
