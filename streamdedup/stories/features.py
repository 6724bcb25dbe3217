"""What stories need of a message's text. It is stateless, so a fingerprint worker does it."""

from collections.abc import Sequence

from streamdedup.model import Document
from streamdedup.stories.settings import StorySettings

LENGTH_BYTES = 4


def describe(documents: Sequence[Document], settings: StorySettings) -> list[bytes]:
    """Returns each document's features, which begin with the length of its text. Any thread may call it."""
    return [len(document.text).to_bytes(LENGTH_BYTES, "little") for document in documents]


def text_length(features: bytes) -> int:
    """Returns the number of characters in the text, or 0 if the message came without features."""
    return int.from_bytes(features[:LENGTH_BYTES], "little")
