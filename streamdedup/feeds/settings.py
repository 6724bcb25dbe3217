"""How records are read."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FeedSettings:
    """Reading"""
