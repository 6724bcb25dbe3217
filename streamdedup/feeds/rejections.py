"""Why a record cannot be judged. The codes label a metric, so the set is fixed."""

from streamdedup.model import Reading, Rejection, Verdict

MALFORMED = "malformed"
TOO_LARGE = "too-large"
NO_TEXT = "no-text"
NO_SCOPE = "no-scope"
BAD_TIME = "bad-time"
PLACEHOLDER = "placeholder"
UNKNOWN_SCHEMA = "unknown-schema"
DELETED = "deleted"
TOO_SLOW = "too-slow"
CRASHED = "crashed"

CODES = (MALFORMED, TOO_LARGE, NO_TEXT, NO_SCOPE, BAD_TIME, PLACEHOLDER, UNKNOWN_SCHEMA, DELETED, TOO_SLOW, CRASHED)


class RecordError(Exception):
    """Raised while reading one record, which becomes a `Rejection`. `reason` never quotes message text."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(code, reason)  # Both, so that it can be sent between processes.
        self.code = code
        self.reason = reason

    def __str__(self) -> str:
        return self.reason

    def rejection(self, id: str) -> Rejection:
        return Rejection(id, self.code, self.reason)


def is_dead_letter(reading: Reading) -> bool:
    """Says whether `run` sends it to the dead-letter topic. A delete is not judged either, but goes on to `unique`."""
    return isinstance(reading, Rejection) and reading.code != DELETED


def verdict_of(rejection: Rejection) -> Verdict:
    """Returns the verdict that `run` gives a record which cannot be judged."""
    return Verdict(rejection.id, "dead-letter" if is_dead_letter(rejection) else "unique", reason=rejection.reason)


def unexpected(error: Exception) -> RecordError:
    """Turns a library's exception into a dead letter. Its message is left out, since it may quote the record."""
    return RecordError(MALFORMED, f"reading the record failed with {type(error).__name__}")


def too_large(limit: int) -> RecordError:
    return RecordError(
        TOO_LARGE, f"the record is over the limit of {limit:,} bytes; raise --max-record-size to read it"
    )
