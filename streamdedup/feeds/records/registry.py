"""When a Schema Registry's error is an outage to wait out, and when it is held against a record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from streamdedup.errors import StreamdedupError
from streamdedup.feeds.rejections import UNKNOWN_SCHEMA, RecordError

SchemaId = int | str

_PATIENCE_SECONDS = 30  # With one schema's error, while the registry answers for others.
_UNKNOWN_SECONDS = 10  # Short, since a replica of the registry may not have heard of a new schema yet.
_BROKEN_SECONDS = 60
_MOST_REMEMBERED = 10_000


class RegistryUnavailableError(StreamdedupError):
    """The registry did not answer, or refused us. Nothing is wrong with the records: read them again later."""


class _Refusal(NamedTuple):
    reason: str
    until: float


class SchemaFailures:
    """Remembers the schemas that could not be had, so that they are not asked for with every record. Thread-safe.

    `is_registry_up` asks the registry whether it answers at all, and `clock` gives seconds.
    """

    def __init__(self, is_registry_up: Callable[[], bool], clock: Callable[[], float]) -> None:
        self._is_registry_up, self._clock = is_registry_up, clock
        self._refusals: dict[SchemaId, _Refusal] = {}
        self._failing_since: dict[SchemaId, float] = {}

    @contextmanager
    def asking_for(self, schema: SchemaId) -> Iterator[None]:
        """Surrounds the fetching of a schema. Raises RecordError at once if that failed a moment ago."""
        refusal = self._refusals.get(schema)
        if refusal and self._clock() < refusal.until:
            raise RecordError(UNKNOWN_SCHEMA, refusal.reason)
        try:
            yield
        except RecordError as error:
            raise self._refuse(schema, error.reason, _UNKNOWN_SECONDS) from None
        except RegistryUnavailableError as error:
            if not self._has_lasted(schema):
                raise RegistryUnavailableError(f"schema {schema}: {error}") from None
            raise self._refuse(schema, f"{error}, though it answers for others", _BROKEN_SECONDS) from None
        self._failing_since.pop(schema, None)

    def _has_lasted(self, schema: SchemaId) -> bool:
        """Notes a failure. Time during which the whole registry is down does not count against a schema."""
        if not self._is_registry_up():
            self._failing_since.clear()
            return False
        since = self._failing_since.setdefault(schema, self._clock())
        return self._clock() - since >= _PATIENCE_SECONDS

    def _refuse(self, schema: SchemaId, cause: str, seconds: float) -> RecordError:
        if len(self._refusals) >= _MOST_REMEMBERED:
            self._refusals.clear()
        reason = f"schema {schema}: {cause}"
        self._refusals[schema] = _Refusal(reason, self._clock() + seconds)
        return RecordError(UNKNOWN_SCHEMA, reason)
