"""From a method's name to its class. Only the one in use is imported."""

import importlib
import re

from streamdedup.methods.base import Method
from streamdedup.methods.settings import MatchSettings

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
    method.ignored = [re.compile(pattern) for pattern in settings.ignore_pattern]
    return method
