"""Messages framed by a Schema Registry."""

from streamdedup.errors import StreamdedupError


class RegistryUnavailableError(StreamdedupError):
    """The registry did not answer. Nothing is wrong with the records: read them again later."""
