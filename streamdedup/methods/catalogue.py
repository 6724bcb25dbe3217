"""From a method's name to its class. Only the one in use is imported."""

import functools
import importlib
import itertools
import logging

import regex

from streamdedup.methods.base import Method
from streamdedup.methods.settings import MatchSettings

log = logging.getLogger(__name__)

PATTERN_SECONDS = 0.25
_CLASSES = {
    "hybrid": ("hybrid.method", "Hybrid"),
    "simhash": ("simhash.method", "SimHash"),
    "sentences": ("sentences", "Sentences"),
    "exact": ("exact", "Exact"),
    "url": ("url", "Url"),
}


def build_method(settings: MatchSettings) -> Method:
    """Returns the method that the settings name."""
    module, name = _CLASSES[settings.method]
    method: Method = getattr(importlib.import_module(f"streamdedup.methods.{module}"), name)(settings)
    if settings.ignore_pattern:
        method.clean = functools.partial(_without_patterns, list(map(regex.compile, settings.ignore_pattern)))
    return method


def _without_patterns(patterns: list["regex.Pattern[str]"], texts: list[str]) -> list[str]:
    """Takes matches out of a title and a body. If nothing would be left they stay, or all such would be copies.

    A pattern that takes too long is not applied to that text, so that no record can hold up the feed.
    """
    cleaned = texts.copy()
    for pattern, part in itertools.product(patterns, range(len(texts))):
        try:
            cleaned[part] = pattern.sub(" ", cleaned[part], timeout=PATTERN_SECONDS, concurrent=True)
        except TimeoutError:
            log.warning(
                "ignore-pattern %r took over %s s on a text, and was not applied to it",
                pattern.pattern,
                PATTERN_SECONDS,
            )
    return cleaned if any(text.strip() for text in cleaned) else texts
