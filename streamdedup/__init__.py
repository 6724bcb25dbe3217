"""Near-duplicate detection for news and crawler feeds. What is exported here is the public library."""

import importlib
from typing import TYPE_CHECKING, Any

from streamdedup.errors import InputError, SettingsError, StateError, StreamdedupError
from streamdedup.index.settings import IndexSettings
from streamdedup.methods.settings import MatchSettings
from streamdedup.model import Document, Verdict
from streamdedup.stories.settings import StorySettings

if TYPE_CHECKING:
    from streamdedup.engine.deduplicator import Deduplicator
    from streamdedup.feeds.reader import extract
    from streamdedup.methods.simhash.method import hamming_distance, simhash, similarity

__all__ = [
    "Deduplicator",
    "Document",
    "IndexSettings",
    "InputError",
    "MatchSettings",
    "SettingsError",
    "StateError",
    "StorySettings",
    "StreamdedupError",
    "Verdict",
    "extract",
    "hamming_distance",
    "simhash",
    "similarity",
]


def __getattr__(name: str) -> Any:
    """The engine loads on first use, so that `--help` need not wait for Numba."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    module = {"Deduplicator": "engine.deduplicator", "extract": "feeds.reader"}.get(name, "methods.simhash.method")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)
