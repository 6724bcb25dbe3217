"""Decodes framed values with confluent-kafka's registry client. It needs the `registry` extra."""

import io
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import fastavro
from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.error import SchemaRegistryError
from fastavro.repository import AbstractSchemaRepository, SchemaRepositoryError
from fastavro.schema import load_schema

from streamdedup.errors import SettingsError
from streamdedup.feeds.records.protobuf import ProtobufDecoder
from streamdedup.feeds.records.registry import LARGEST_SCHEMA_ID, Framed, RegistryUnavailableError, SchemaId
from streamdedup.feeds.rejections import MALFORMED, UNKNOWN_SCHEMA, RecordError

Decoder = Callable[[Framed], Any]
_Wanted = tuple[SchemaId, str | None]  # A schema's id, and the subject to look for it under.

# The registry's own codes for a missing subject, version or schema. A bare 404 is a proxy or a wrong URL.
_NOT_REGISTERED = (40401, 40402, 40403)
_NUMERIC_OPTIONS = ("timeout", "cache.", "max.retries", "retries.")
# The caller retries, and must stay responsive meanwhile.
_DEFAULT_OPTIONS = {"timeout": 5, "max.retries": 0}
_ERRORS_WITHOUT_SECRETS = ("Unrecognized properties", "basic.auth", "Missing required")
_PATIENCE_SECONDS = 30  # With one schema's error, while the registry answers for others.
_UNKNOWN_SECONDS = 10  # Short, since a replica of the registry may not have heard of a new schema yet.
_BROKEN_SECONDS = 60
_MOST_REMEMBERED = 10_000


class _ForbiddenError(RegistryUnavailableError):
    """HTTP 403. With access control on, Redpanda also answers so for a schema that does not exist."""


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Raises RecordError for the registry's word that a schema does not exist, and RegistryUnavailableError else."""
    try:
        yield
    except SchemaRegistryError as error:
        if error.error_code in _NOT_REGISTERED:
            raise RecordError(UNKNOWN_SCHEMA, "the Schema Registry does not know it, or one it refers to") from None
        advice = "; check --registry-option" if error.http_status_code in (401, 403) else ""
        kind = _ForbiddenError if error.http_status_code == 403 else RegistryUnavailableError
        raise kind(f"the Schema Registry answered HTTP {error.http_status_code}{advice}") from None
    except Exception as error:  # Its text may hold the URL, and so a password.
        raise RegistryUnavailableError(f"no answer from the Schema Registry ({type(error).__name__})") from None


class _Client(SchemaRegistryClient):
    """A client that raises our errors. It caches each schema that it gets."""

    get_schema = _translating_errors()(SchemaRegistryClient.get_schema)
    get_schema_by_guid = _translating_errors()(SchemaRegistryClient.get_schema_by_guid)
    get_version = _translating_errors()(SchemaRegistryClient.get_version)
    get_subjects = _translating_errors()(SchemaRegistryClient.get_subjects)

    def fetch(self, schema: SchemaId | SchemaReference, subject: str | None = None, form: str | None = None) -> Schema:
        if isinstance(schema, int):
            if subject:
                with suppress(RecordError, _ForbiddenError):  # The producer may name its subjects otherwise.
                    return self.get_schema(schema, subject, fmt=form)
            return self.get_schema(schema, fmt=form)
        if isinstance(schema, str):
            return self.get_schema_by_guid(schema, form)
        return self.get_version(schema.subject or "", schema.version or -1, deleted=True, fmt=form).schema


class _Refusal(NamedTuple):
    reason: str
    until: float


class _SchemaFailures:
    """Remembers the schemas that could not be had, so that they are not asked for with every record. Thread-safe.

    `is_registry_up` asks the registry whether it answers at all, and `clock` gives seconds.
    """

    def __init__(self, is_registry_up: Callable[[], bool], clock: Callable[[], float]) -> None:
        self._is_registry_up, self._clock = is_registry_up, clock
        self._refusals: dict[_Wanted, _Refusal] = {}
        self._failing_since: dict[_Wanted, float] = {}

    @contextmanager
    def asking_for(self, schema: _Wanted) -> Iterator[None]:
        """Wraps the fetching of a schema. Raises RecordError at once if that failed a moment ago."""
        refusal = self._refusals.get(schema)
        if refusal and self._clock() < refusal.until:
            raise RecordError(UNKNOWN_SCHEMA, refusal.reason)
        try:
            yield
        except RecordError as error:
            raise self._refuse(schema, error.reason, _UNKNOWN_SECONDS) from None
        except RegistryUnavailableError as error:
            if not self._has_lasted(schema):
                raise RegistryUnavailableError(f"schema {schema[0]}: {error}") from None
            raise self._refuse(schema, f"{error}, though it answers for others", _BROKEN_SECONDS) from None
        self._failing_since.pop(schema, None)

    def _has_lasted(self, schema: _Wanted) -> bool:
        """Notes a failure. Time during which the whole registry is down does not count against a schema."""
        if not self._is_registry_up():
            self._failing_since.clear()
            return False
        since = self._failing_since.setdefault(schema, self._clock())
        return self._clock() - since >= _PATIENCE_SECONDS

    def _refuse(self, schema: _Wanted, cause: str, seconds: float) -> RecordError:
        if len(self._refusals) >= _MOST_REMEMBERED:
            self._refusals.clear()
        reason = f"schema {schema[0]}: {cause}"
        self._refusals[schema] = _Refusal(reason, self._clock() + seconds)
        return RecordError(UNKNOWN_SCHEMA, reason)


class SchemaDecoder:
    """Keeps a decoder for each schema. Thread-safe. The first record of each schema blocks on the registry."""

    def __init__(self, url: str, options: Mapping[str, str], clock: Callable[[], float]) -> None:
        self._client = _connect(url, options)
        # A client caches by id whatever the form, so Protobuf's binary form needs one of its own.
        self._binary_client = _connect(url, options)
        self._failures = _SchemaFailures(self._is_registry_up, clock)
        self._decoders: dict[_Wanted, Decoder] = {}

    def decode(self, framed: Framed) -> Any:
        """Returns a record, a text, or the bytes of a JSON document. Raises RecordError or RegistryUnavailableError."""
        wanted = framed.schema, framed.subject
        if wanted not in self._decoders:
            with self._failures.asking_for(wanted):
                self._decoders[wanted] = self._new_decoder(*wanted)
        try:
            return self._decoders[wanted](framed)
        except (RecordError, RegistryUnavailableError):
            raise
        except Exception:  # The decoders raise anything on bad bytes, and may quote them.
            raise RecordError(MALFORMED, f"the record does not fit its schema, {framed.schema}") from None

    def close(self) -> None:
        self._client.close()
        self._binary_client.close()

    def _new_decoder(self, schema_id: SchemaId, subject: str | None) -> Decoder:
        schema = self._client.fetch(schema_id, subject)
        kind = schema.schema_type or "AVRO"
        if kind == "PROTOBUF":
            return ProtobufDecoder(self._fetch_protobuf(schema_id, subject), self._fetch_protobuf).decode
        if kind == "AVRO":
            return _AvroDecoder(schema, self._client.fetch).decode
        return lambda framed: framed.payload

    def _fetch_protobuf(self, schema: SchemaId | SchemaReference, subject: str | None = None) -> Schema:
        """Asks for a descriptor, which needs no compiling. Some registries ignore that, and some fail at it."""
        with suppress(RegistryUnavailableError):
            return self._binary_client.fetch(schema, subject, "serialized")
        return self._client.fetch(schema, subject)

    def _is_registry_up(self) -> bool:
        """Asks for a schema that does not exist. If that is forbidden, asks whether we may see any subject at all."""
        try:
            try:
                self._client.fetch(LARGEST_SCHEMA_ID)
            except _ForbiddenError:
                return bool(self._client.get_subjects())
        except RecordError:
            pass
        except RegistryUnavailableError:
            return False
        return True


class _AvroDecoder(AbstractSchemaRepository):
    """Decodes the values of one schema. The constructor raises RecordError if the schema cannot be used."""

    def __init__(self, schema: Schema, fetch: Callable[[SchemaReference], Schema]) -> None:
        self._fetch = fetch
        self._named: dict[str, Any] = {}
        try:
            self._add("", schema)
            self._schema = load_schema("", repo=self)
        except (RecordError, RegistryUnavailableError):
            raise
        except Exception:  # fastavro's errors have no common base.
            raise RecordError(UNKNOWN_SCHEMA, "its Avro schema is not valid") from None

    def decode(self, framed: Framed) -> Any:
        if self._schema in ("bytes", {"type": "bytes"}):  # Serialisers write these with no length.
            return framed.payload
        value = fastavro.schemaless_reader(io.BytesIO(framed.payload), self._schema)
        if not isinstance(value, dict | str):
            raise RecordError(MALFORMED, "the Avro value is neither a record nor a string")
        return value

    def load(self, name: str) -> Any:
        """Gives fastavro a type that the schema refers to."""
        if name not in self._named:
            raise SchemaRepositoryError(name)
        return self._named[name]

    def _add(self, name: str, schema: Schema) -> None:
        for reference in schema.references or ():
            self._add(reference.name or "", self._fetch(reference))
        # Reading needs no defaults, and registries accept some that fastavro refuses, such as null for a string.
        parsed = json.loads(schema.schema_str or "", object_hook=_without_default)
        self._named[name] = parsed
        if isinstance(parsed, dict) and "name" in parsed:
            self._named[fastavro.schema.fullname(parsed)] = parsed


def _without_default(definition: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in definition.items() if name != "default"}


def _connect(url: str, options: Mapping[str, str]) -> _Client:
    try:
        typed = {name: int(value) if name.startswith(_NUMERIC_OPTIONS) else value for name, value in options.items()}
        return _Client({**_DEFAULT_OPTIONS, **typed, "url": url})
    except (ValueError, TypeError, OSError) as error:
        is_safe_to_show = str(error).startswith(_ERRORS_WITHOUT_SECRETS)
        cause = str(error) if is_safe_to_show else "the URL, a number or a certificate file is not valid"
        raise SettingsError(f"schema-registry: {cause}") from None
