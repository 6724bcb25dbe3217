"""Every error that streamdedup raises on purpose. The message is one line: the cause, then the way forward."""


class StreamdedupError(Exception):
    """Base of all expected failures. The command line prints the message alone and exits non-zero."""


class SettingsError(StreamdedupError, ValueError):
    """A setting is unknown, malformed or at odds with another."""


class InputError(StreamdedupError):
    """A whole input cannot be read. One bad record is a dead letter instead."""


class StateError(StreamdedupError):
    """The state directory cannot be used: it is locked, foreign, unwritable or built with other settings."""


class CorruptStateError(StateError):
    """Stored data is damaged. A state directory that mirrors a changelog can be deleted and restored."""


class BrokerError(StreamdedupError):
    """Kafka is in a state that a retry will not mend."""
