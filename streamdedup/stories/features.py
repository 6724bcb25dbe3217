"""What stories need of a message's text. It is stateless, so a fingerprint worker does it.

A message's features are the length of its text and then, with `--stories events`, its terms. All are little-endian
32-bit words. A message without features is valid: it has no length, and joins no story by event.
"""

from collections.abc import Sequence

from streamdedup.model import Document
from streamdedup.stories.settings import StorySettings

_LENGTH_BYTES = 4


def describe(documents: Sequence[Document], settings: StorySettings) -> list[bytes]:
    """Returns each document's features. Any thread may call it."""
    lengths = [len(document.text).to_bytes(_LENGTH_BYTES, "little") for document in documents]
    if settings.stories != "events":
        return lengths
    from streamdedup.stories.events.terms import terms_of  # Its kernels are loaded only when they are needed.

    return [length + terms for length, terms in zip(lengths, terms_of(documents), strict=True)]


def text_lengths(features: Sequence[bytes]) -> list[int]:
    from_bytes = int.from_bytes
    return [from_bytes(each[:_LENGTH_BYTES], "little") for each in features]


def packed_terms(features: bytes) -> bytes:
    return features[_LENGTH_BYTES:]
