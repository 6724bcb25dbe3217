"""Why a record cannot be judged. The codes label a metric, so the set is fixed."""

MALFORMED = "malformed"
TOO_LARGE = "too-large"
NO_TEXT = "no-text"
NO_SCOPE = "no-scope"
BAD_TIME = "bad-time"
PLACEHOLDER = "placeholder"
UNKNOWN_SCHEMA = "unknown-schema"
DELETED = "deleted"

CODES = (MALFORMED, TOO_LARGE, NO_TEXT, NO_SCOPE, BAD_TIME, PLACEHOLDER, UNKNOWN_SCHEMA, DELETED)


class RecordError(Exception):
    """Raised while reading one record, which becomes a `Rejection`. `reason` never quotes message text."""

    def __init__(self, code: str, reason: str) -> None:
        super().__init__(reason)
        self.code = code
        self.reason = reason


def too_large(limit: int) -> RecordError:
    return RecordError(
        TOO_LARGE, f"the record is over the limit of {limit:,} bytes; raise --max-record-size to read it"
    )
