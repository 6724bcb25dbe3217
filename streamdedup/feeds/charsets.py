"""The former name of `decoding.to_text`."""

from streamdedup.feeds.decoding import to_text as decode

__all__ = ["decode"]
